use std::fmt::Display;
use std::panic::Location;

use crate::error::{DriverError, ErrorKind};

/// A call into the SDK: which operation, and where the program made it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub operation: &'static str,
    pub location: &'static Location<'static>,
}

impl Call {
    #[inline]
    #[track_caller]
    pub fn here(operation: &'static str) -> Self {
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
