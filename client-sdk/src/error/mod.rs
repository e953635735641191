mod kind;

use std::fmt::{self, Display};
use std::panic::Location;
use std::sync::Arc;

use farwarp_protocol::Site;
use farwarp_protocol::reply::Failed;

pub use kind::ErrorKind;

use crate::call::Call;

pub(crate) type Result<T, E = DriverError> = std::result::Result<T, E>;

/// Any failure of the SDK, the gateway or the device.
///
/// What the client can know fails at the call. The rest fails at the next wait, poll or query, and
/// names the call that queued the work. `Debug` prints the same text as `Display`, so that an error
/// returned from `main` reads well.
#[derive(Clone)]
pub struct DriverError(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    call: Option<Call>,
    kernel: String,
    driver_code: u32,
    suspects: Vec<Suspect>,
    suspects_omitted: u32,
    fatal: bool,
}

/// Work from one source line that was unfinished when the device faulted.
#[derive(Clone, Debug)]
pub struct Suspect {
    call: Call,
    kernel: String,
    count: u64,
}

impl DriverError {
    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause in words, without the operation, source line and suspects.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The SDK method that failed, such as `launch`.
    ///
    /// For a fault, this and the next two are known only if a single line's kernel is suspected.
    pub fn operation(&self) -> Option<&'static str> {
        self.0.call.map(|call| *call.operation)
    }

    /// Where the program made the call that failed.
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.0.call.map(|call| call.location)
    }

    /// The kernel concerned.
    pub fn kernel(&self) -> Option<&str> {
        named(&self.0.kernel)
    }

    /// For a fault, the work that may be guilty, oldest first.
    pub fn suspects(&self) -> &[Suspect] {
        &self.0.suspects
    }

    /// The `CUresult`, where the failure came from the device.
    pub fn driver_code(&self) -> Option<u32> {
        Some(self.0.driver_code).filter(|&code| code != 0)
    }

    /// Whether the session is over. Only a new one can go on after such an error.
    pub fn is_fatal(&self) -> bool {
        self.0.fatal
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self(Arc::new(Details {
            kind,
            message: printable(&message.to_string()),
            call: None,
            kernel: String::new(),
            driver_code: 0,
            suspects: Vec::new(),
            suspects_omitted: 0,
            fatal: false,
        }))
    }

    /// `calls` gives the calls behind a site: several for a merged launch.
    pub(crate) fn from_gateway<'a>(failed: &Failed, calls: impl Fn(Site) -> &'a [Call]) -> Self {
        let suspects: Vec<_> = (failed.suspects.iter())
            .flat_map(|suspect| {
                calls(suspect.site).iter().map(|&call| Suspect {
                    call,
                    kernel: printable(&suspect.kernel),
                    count: suspect.count,
                })
            })
            .collect();
        // A graph's launch is listed beside its nodes, and only a kernel can be guilty.
        let kernels: Vec<_> = suspects.iter().filter(|s| s.kernel().is_some()).collect();
        let (call, kernel) = match kernels[..] {
            [] => (calls(failed.site).first().copied(), &failed.kernel),
            [only] => (Some(only.call), &only.kernel),
            _ => (None, &failed.kernel),
        };
        Self(Arc::new(Details {
            kind: ErrorKind::of(failed.code),
            message: printable(&failed.message),
            call,
            kernel: printable(kernel),
            driver_code: failed.driver_code,
            suspects_omitted: failed.suspects_omitted,
            suspects,
            fatal: failed.fatal,
        }))
    }

    pub(crate) fn during(mut self, call: Call) -> Self {
        Arc::make_mut(&mut self.0).call = Some(call);
        self
    }

    pub(crate) fn in_kernel(mut self, kernel: &str) -> Self {
        Arc::make_mut(&mut self.0).kernel = printable(kernel);
        self
    }

    pub(crate) fn fatal(mut self) -> Self {
        Arc::make_mut(&mut self.0).fatal = true;
        self
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Suspect {
    /// The SDK method that queued the work.
    pub fn operation(&self) -> &'static str {
        self.call.operation
    }

    /// Where the program queued it.
    pub fn location(&self) -> &'static Location<'static> {
        self.call.location
    }

    /// The kernel, unless the work is the launch of a graph, whose nodes follow it.
    pub fn kernel(&self) -> Option<&str> {
        named(&self.kernel)
    }

    /// How many pieces of work from this line were unfinished.
    pub fn count(&self) -> u64 {
        self.count
    }
}

fn named(kernel: &str) -> Option<&str> {
    Some(kernel).filter(|name| !name.is_empty())
}

/// Text from the network must not steer the terminal that an error is printed on.
fn printable(text: &str) -> String {
    let harmful = |c: char| c.is_control() && c != '\n' && c != '\t';
    text.trim_end()
        .replace("\r\n", "\n")
        .replace(harmful, "\u{fffd}")
}

fn write_call(f: &mut fmt::Formatter<'_>, call: Call, kernel: &str) -> fmt::Result {
    f.write_str(call.operation)?;
    if let Some(kernel) = named(kernel) {
        write!(f, " of `{kernel}`")?;
    }
    write!(f, " at {}", call.location)
}

impl Display for Suspect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_call(f, self.call, &self.kernel)?;
        match self.count {
            0 | 1 => Ok(()),
            count => write!(f, " ({count} times)"),
        }
    }
}

impl Display for DriverError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let details = &*self.0;
        if let Some(call) = details.call {
            write_call(f, call, &details.kernel)?;
            f.write_str(": ")?;
        }
        f.write_str(&details.message)?;
        if matches!(details.suspects[..], [] | [Suspect { count: 0 | 1, .. }]) {
            return Ok(());
        }
        f.write_str("\nThe fault is in this work:")?;
        for suspect in &details.suspects {
            write!(f, "\n  {suspect}")?;
        }
        if details.suspects_omitted > 0 {
            write!(f, "\n  and {} more lines", details.suspects_omitted)?;
        }
        let kernels = details.suspects.iter().filter(|s| s.kernel().is_some());
        if kernels.map(Suspect::count).fold(0, u64::saturating_add) <= 1 {
            return Ok(());
        }
        f.write_str("\nRun with FARWARP_PINPOINT_FAULTS=1 to find the exact launch.")
    }
}

impl fmt::Debug for DriverError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl std::error::Error for DriverError {}

/// Defines an error type that cudarc keeps apart, so that `From` impls for each do not collide.
macro_rules! distinct_error {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        ///
        /// It dereferences to a [`DriverError`](crate::driver::DriverError).
        #[derive(Clone)]
        pub struct $name(pub(crate) $crate::error::DriverError);

        impl std::ops::Deref for $name {
            type Target = $crate::error::DriverError;

            fn deref(&self) -> &Self::Target {
                &self.0
            }
        }

        // Not `From`: cudarc programs count on `?` inferring `DriverError` as its only source.
        impl $name {
            /// The same error, for a function that returns that type.
            pub fn into_driver_error(self) -> $crate::error::DriverError {
                self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(&self.0, f)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Debug::fmt(&self.0, f)
            }
        }

        impl std::error::Error for $name {}
    };
}
pub(crate) use distinct_error;
