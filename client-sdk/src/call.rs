use std::fmt::Display;
use std::panic::Location;

use crate::error::{DriverError, ErrorKind};

/// A call into the SDK: which operation, and where the program made it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    /// A thin reference, so that a call travels in two registers.
    pub operation: &'static &'static str,
    pub location: &'static Location<'static>,
}

impl Call {
    #[inline]
    #[track_caller]
    pub fn here(operation: &'static &'static str) -> Self {
        Self {
            operation,
            location: Location::caller(),
        }
    }

    #[cold]
    pub fn error(self, kind: ErrorKind, message: impl Display) -> DriverError {
        DriverError::new(kind, message).during(self)
    }
}
