use rkyv::{Archive, Deserialize, Serialize};

/// Why a command failed, an upgrade was refused or a session ended.
///
/// The set is open: a reader shows the message of a code that it does not know.
#[derive(Archive, Serialize, Deserialize, Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Code(pub u16);

impl Code {
    pub fn ends_session(self) -> bool {
        (100..200).contains(&self.0)
    }
}

macro_rules! codes {
    ($($(#[$doc:meta])* $constant:ident = $number:literal $name:literal;)*) => {
        impl Code {
            $($(#[$doc])* pub const $constant: Self = Self($number);)*

            /// The spelling used in HTTP headers, logs and metrics.
            pub fn name(self) -> &'static str {
                match self.0 {
                    $($number => $name,)*
                    _ => "unknown",
                }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$constant),)*
                    _ => None,
                }
            }
        }
    };
}

codes! {
    // A command failed. The session goes on once the error is cleared.
    INVALID_VALUE = 1 "invalid_value";
    INVALID_HANDLE = 2 "invalid_handle";
    OUT_OF_RANGE = 3 "out_of_range";
    /// The card is full.
    OUT_OF_MEMORY = 4 "out_of_memory";
    QUOTA_EXCEEDED = 5 "quota_exceeded";
    INVALID_MODULE = 6 "invalid_module";
    COMPILE_FAILED = 7 "compile_failed";
    /// No kernel or global has that name.
    NOT_FOUND = 8 "not_found";
    /// A launch's arguments differ from the kernel's parameters in count or size.
    INVALID_ARGUMENTS = 9 "invalid_arguments";
    /// A launch's grid, block or shared memory is impossible.
    INVALID_LAUNCH = 10 "invalid_launch";
    UNSUPPORTED = 11 "unsupported";
    /// The driver refused for a reason that has no code of its own.
    DRIVER = 12 "driver";

    // The session ended.
    /// A kernel faulted: a bad address, a trap, a failed assert.
    FAULT = 100 "fault";
    /// The worker process died.
    CRASHED = 101 "crashed";
    /// Submitted work made no progress for too long.
    STALLED = 102 "stalled";
    IDLE = 103 "idle";
    /// The client stayed away for longer than the grace period.
    ABANDONED = 104 "abandoned";
    ENDED_BY_OPERATOR = 105 "ended_by_operator";
    SHUTTING_DOWN = 106 "shutting_down";
    PROTOCOL_VIOLATION = 107 "protocol_violation";
    /// The client closed it.
    CLOSED = 108 "closed";
    REVOKED = 109 "revoked";

    // An upgrade was refused.
    UNAUTHORIZED = 200 "unauthorized";
    UNKNOWN_VERSION = 201 "unknown_version";
    /// The gateway, or the tenant's share of it, has no room for another session.
    FULL = 202 "full";
    ORIGIN_REFUSED = 203 "origin_refused";
    NO_SUCH_DEVICE = 204 "no_such_device";
    /// Also the answer to a wrong secret, or to another tenant.
    NO_SUCH_SESSION = 205 "no_such_session";
    /// A worker could not be started.
    UNAVAILABLE = 206 "unavailable";
    BAD_REQUEST = 207 "bad_request";
}
