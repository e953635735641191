use std::sync::Arc;

use super::{CudaContext, DeviceRepr, ValidAsZeroBits};
use crate::call::Call;
use crate::error::{DriverError, ErrorKind, Result};

mod sealed {
    pub trait Host<T> {
        fn host_values(&self) -> &[T];
        fn host_values_mut(&mut self) -> &mut [T];
    }
}

/// Host memory that a copy can read or write: a slice, array, `Vec` or [`PinnedHostSlice`].
pub trait HostSlice<T>: sealed::Host<T> {
    /// The number of elements.
    fn len(&self) -> usize {
        self.host_values().len()
    }

    /// Whether there are none.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

macro_rules! host_slices {
    ($([$($generics:tt)*] $type:ty $(, .$field:ident)?;)*) => {$(
        impl<$($generics)*> sealed::Host<T> for $type {
            fn host_values(&self) -> &[T] {
                &self$(.$field)?[..]
            }

            fn host_values_mut(&mut self) -> &mut [T] {
                &mut self$(.$field)?[..]
            }
        }

        impl<$($generics)*> HostSlice<T> for $type {}
    )*};
}

host_slices! {
    [T] [T];
    [T] Vec<T>;
    [T, const N: usize] [T; N];
    [T] PinnedHostSlice<T>, .values;
}

/// Ordinary host memory, for source that also builds against cudarc. The gateway does the pinning.
#[derive(Debug)]
pub struct PinnedHostSlice<T> {
    values: Vec<T>,
    context: Arc<CudaContext>,
}

impl CudaContext {
    /// Allocates zeroed host memory. Local.
    #[track_caller]
    pub fn alloc_pinned<T: DeviceRepr + ValidAsZeroBits>(
        self: &Arc<Self>,
        len: usize,
    ) -> Result<PinnedHostSlice<T>> {
        let mut values = host_vec(Call::here(&"alloc_pinned"), len)?;
        // SAFETY: `ValidAsZeroBits` promises that zero bytes are a `T`.
        values.resize_with(len, || unsafe { std::mem::zeroed() });
        Ok(PinnedHostSlice {
            values,
            context: self.clone(),
        })
    }
}

/// An empty vector with room for `len` values.
pub(super) fn host_vec<T>(call: Call, len: usize) -> Result<Vec<T>, DriverError> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| {
        let message = format!("this machine has no room for {len} elements");
        call.error(ErrorKind::OutOfMemory, message)
    })?;
    Ok(values)
}

impl<T> PinnedHostSlice<T> {
    /// The context that allocated it.
    pub fn context(&self) -> &Arc<CudaContext> {
        &self.context
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// The size in bytes.
    pub fn num_bytes(&self) -> usize {
        size_of_val(&self.values[..])
    }

    /// The elements. Local, and it never fails: no copy is in flight once its call has returned.
    pub fn as_slice(&self) -> Result<&[T]> {
        Ok(&self.values)
    }

    /// The elements, to change. Local, and it never fails.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        Ok(&mut self.values)
    }
}
