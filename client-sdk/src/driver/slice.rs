use std::marker::PhantomData;
use std::sync::Arc;

use super::pointer::Place;
use super::{CudaContext, CudaStream, DeviceRepr, DeviceSlice, ValidAsZeroBits};
use crate::call::Call;
use crate::error::{DriverError, ErrorKind, Result};
use crate::queue::ResourceId;

/// A buffer of `T` on the device, aligned to at least 256 bytes.
///
/// Dropping it never waits. Queued work and graphs that use it keep it alive, and its memory can
/// be allocated again at once.
#[derive(Debug)]
pub struct CudaSlice<T> {
    pub(super) place: Place,
    pub(super) stream: Arc<CudaStream>,
    element: PhantomData<fn() -> T>,
}

impl CudaStream {
    /// A buffer with no elements, which a kernel sees as a null pointer. Local.
    pub fn null<T>(self: &Arc<Self>) -> Result<CudaSlice<T>> {
        Ok(CudaSlice::at(Place::new(ResourceId::NONE, 0, 0), self))
    }

    /// Allocates `len` elements, which hold zeros or whatever this session left there. Queues.
    ///
    /// Passing the session's ceiling fails here. A full card or tenant quota fails at the next wait.
    #[track_caller]
    pub fn alloc<T: DeviceRepr>(self: &Arc<Self>, len: usize) -> Result<CudaSlice<T>> {
        self.allocate(Call::here(&"alloc"), len)
    }

    /// Allocates `len` zeroed elements. Queues. In a capture, each replay zeroes them.
    #[track_caller]
    pub fn alloc_zeros<T: DeviceRepr + ValidAsZeroBits>(
        self: &Arc<Self>,
        len: usize,
    ) -> Result<CudaSlice<T>> {
        let call = Call::here(&"alloc_zeros");
        let mut buffer = self.allocate(call, len)?;
        self.zero(call, &mut buffer)?;
        Ok(buffer)
    }

    pub(crate) fn allocate<T>(self: &Arc<Self>, call: Call, len: usize) -> Result<CudaSlice<T>> {
        let Some(bytes) = (len as u64).checked_mul(size_of::<T>() as u64) else {
            let message = format!("{len} elements of {} bytes overflow", size_of::<T>());
            return Err(call.error(ErrorKind::OutOfMemory, message));
        };
        let (resource, address) = self.session().begin(call)?.allocate(call, self.id, bytes)?;
        Ok(CudaSlice::at(Place::new(resource, address, len), self))
    }
}

impl<T> CudaSlice<T> {
    fn at(place: Place, stream: &Arc<CudaStream>) -> Self {
        Self {
            place,
            stream: stream.clone(),
            element: PhantomData,
        }
    }

    /// The size in bytes.
    pub fn num_bytes(&self) -> usize {
        DeviceSlice::num_bytes(self)
    }

    /// The ordinal of its device.
    pub fn ordinal(&self) -> usize {
        self.context().ordinal()
    }

    /// Its session.
    pub fn context(&self) -> &Arc<CudaContext> {
        self.stream.context()
    }

    /// The stream that allocated it.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }
}

impl<T: DeviceRepr> CudaSlice<T> {
    /// Copies it into a new buffer, on its own stream. Queues.
    #[track_caller]
    pub fn try_clone(&self) -> Result<Self> {
        self.stream.clone_dtod(self)
    }
}

/// As [`CudaSlice::try_clone`]. If that fails, the clone is empty and any call that uses it
/// returns the error.
impl<T: DeviceRepr> Clone for CudaSlice<T> {
    #[track_caller]
    fn clone(&self) -> Self {
        (self.try_clone()).unwrap_or_else(|error| Self::at(Place::flawed(error), &self.stream))
    }
}

/// Reads the buffer on its own stream. **Waits**.
impl<T: DeviceRepr> TryFrom<CudaSlice<T>> for Vec<T> {
    type Error = DriverError;

    #[track_caller]
    fn try_from(buffer: CudaSlice<T>) -> Result<Self> {
        buffer.stream.clone_dtoh(&buffer)
    }
}

impl<T> Drop for CudaSlice<T> {
    fn drop(&mut self) {
        self.stream.session().lock().release(self.place.resource);
    }
}
