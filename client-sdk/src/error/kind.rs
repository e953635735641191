use farwarp_protocol::Code;

/// What went wrong, for programs that react to errors. The error's text has the details.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument makes no sense for the call.
    InvalidValue,
    /// A buffer, stream, event, function or graph belongs to another session.
    WrongSession,
    /// A copy, view or matrix reaches past the end of its buffer.
    OutOfRange,
    /// The card is full, or the session has reached its memory ceiling.
    OutOfMemory,
    /// The tenant has used up a share that its sessions have in common.
    QuotaExceeded,
    /// The PTX, cubin or fatbin does not load. The text holds the compiler's log.
    InvalidModule,
    /// CUDA C++ source does not compile. The text holds the compiler's log.
    CompileFailed,
    /// The module has no kernel or global of that name.
    NotFound,
    /// A launch's arguments differ from the kernel's parameters in count or size.
    InvalidArguments,
    /// A launch's grid, block or shared memory is impossible.
    InvalidLaunch,
    /// A graph has a cycle, or was given a part of another graph.
    InvalidGraph,
    /// The call is forbidden during a capture, or needs one.
    Capture,
    /// This gateway or device cannot do that.
    Unsupported,
    /// The CUDA driver refused for another reason.
    Driver,
    /// A local file cannot be read or written, or the system is out of threads or descriptors.
    Io,

    /// A kernel faulted: a bad address, a trap, a failed assert.
    Fault,
    /// The session's worker process died.
    Crashed,
    /// The gateway ended the session because its work made no progress.
    Stalled,
    /// The gateway ended the session because it was idle.
    Idle,
    /// The connection broke and could not be resumed, or the gateway is gone.
    ConnectionLost,
    /// The gateway's operator ended the session.
    EndedByOperator,
    /// The gateway is shutting down.
    ShuttingDown,
    /// The session's token was revoked.
    Revoked,
    /// One side sent something that the other cannot accept.
    Protocol,
    /// The program closed the session.
    Closed,
    /// Connecting or closing took longer than its limit.
    TimedOut,

    /// A builder setting or environment variable is wrong.
    Settings,
    /// No gateway answers at that address.
    Unreachable,
    /// The TLS handshake failed, for instance on an untrusted certificate.
    Tls,
    /// The token is missing or wrong.
    Unauthorized,
    /// The gateway speaks another version of the protocol.
    UnknownVersion,
    /// The gateway, or the tenant's share of it, has no room for another session.
    Full,
    /// The gateway has no GPU with that ordinal.
    NoSuchDevice,
    /// The gateway could not start a worker.
    Unavailable,
    /// A reason that this version of the SDK has no name for.
    Other,
}

impl ErrorKind {
    pub(crate) fn of(code: Code) -> Self {
        match code {
            Code::INVALID_VALUE | Code::INVALID_HANDLE => Self::InvalidValue,
            Code::OUT_OF_RANGE => Self::OutOfRange,
            Code::OUT_OF_MEMORY => Self::OutOfMemory,
            Code::QUOTA_EXCEEDED => Self::QuotaExceeded,
            Code::INVALID_MODULE => Self::InvalidModule,
            Code::COMPILE_FAILED => Self::CompileFailed,
            Code::NOT_FOUND => Self::NotFound,
            Code::INVALID_ARGUMENTS => Self::InvalidArguments,
            Code::INVALID_LAUNCH => Self::InvalidLaunch,
            Code::UNSUPPORTED => Self::Unsupported,
            Code::DRIVER => Self::Driver,
            Code::FAULT => Self::Fault,
            Code::CRASHED => Self::Crashed,
            Code::STALLED => Self::Stalled,
            Code::IDLE => Self::Idle,
            Code::ABANDONED | Code::NO_SUCH_SESSION => Self::ConnectionLost,
            Code::ENDED_BY_OPERATOR => Self::EndedByOperator,
            Code::SHUTTING_DOWN => Self::ShuttingDown,
            Code::PROTOCOL_VIOLATION | Code::BAD_REQUEST => Self::Protocol,
            Code::CLOSED => Self::Closed,
            Code::REVOKED => Self::Revoked,
            Code::UNAUTHORIZED | Code::ORIGIN_REFUSED => Self::Unauthorized,
            Code::UNKNOWN_VERSION => Self::UnknownVersion,
            Code::FULL => Self::Full,
            Code::NO_SUCH_DEVICE => Self::NoSuchDevice,
            Code::UNAVAILABLE => Self::Unavailable,
            _ => Self::Other,
        }
    }
}
