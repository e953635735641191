//! What buffers and views have in common.

use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use super::CudaStream;
use super::sys::CUdeviceptr;
use crate::call::Call;
use crate::error::{DriverError, ErrorKind, Result};
use crate::queue::{Access, ResourceId, Span, Use};

/// Where some elements are. It is public only because the sealed trait names it.
#[derive(Clone, Debug)]
pub struct Place {
    pub(crate) resource: ResourceId,
    pub(crate) address: u64,
    pub(crate) len: usize,
    /// Why it has no elements, where the call that made it could not return an error.
    pub(crate) flaw: Option<DriverError>,
}

pub trait Placed {
    fn device_place(&self) -> &Place;
}

impl Place {
    pub(crate) fn new(resource: ResourceId, address: u64, len: usize) -> Self {
        Self {
            resource,
            address,
            len,
            flaw: None,
        }
    }

    pub(crate) fn flawed(flaw: DriverError) -> Self {
        Self {
            flaw: Some(flaw),
            ..Self::new(ResourceId::NONE, 0, 0)
        }
    }

    #[inline]
    #[track_caller]
    pub(crate) fn part<T>(&self, bounds: impl RangeBounds<usize>) -> Self {
        let start = match bounds.start_bound() {
            Bound::Included(&start) => start as u128,
            Bound::Excluded(&start) => start as u128 + 1,
            Bound::Unbounded => 0,
        };
        let end = match bounds.end_bound() {
            Bound::Included(&end) => end as u128 + 1,
            Bound::Excluded(&end) => end as u128,
            Bound::Unbounded => self.len as u128,
        };
        if self.flaw.is_some() {
            self.clone()
        } else if start <= end && end <= self.len as u128 {
            let address = self.address + start as u64 * size_of::<T>() as u64;
            Self::new(self.resource, address, (end - start) as usize)
        } else {
            let message = format!(
                "the range {start}..{end} is outside a buffer of {} elements",
                self.len
            );
            Self::flawed(Call::here(&"slice").error(ErrorKind::OutOfRange, message))
        }
    }

    pub(crate) fn sound(self) -> Option<Self> {
        self.flaw.is_none().then_some(self)
    }

    /// The same bytes as `len` elements of `S`.
    pub(crate) fn cast<T, S>(&self, len: usize) -> Option<Self> {
        let has = self.len as u64 * size_of::<T>() as u64;
        let fits = (len as u64).checked_mul(size_of::<S>() as u64)? <= has;
        self.clone()
            .sound()
            .filter(|_| fits)
            .map(|place| Self { len, ..place })
    }
}

/// Elements on the device: a [`CudaSlice`](super::CudaSlice) or a view of one.
pub trait DeviceSlice<T>: Placed {
    /// The number of elements.
    fn len(&self) -> usize {
        self.device_place().len
    }

    /// The size in bytes.
    fn num_bytes(&self) -> usize {
        self.len().saturating_mul(size_of::<T>())
    }

    /// Whether there are no elements.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The stream that allocated the buffer.
    fn stream(&self) -> &Arc<CudaStream>;
}

/// Elements that the device may read.
pub trait DevicePtr<T>: DeviceSlice<T> {
    /// The address, for a struct or a pointer table. Never waits.
    ///
    /// Work queued on `stream` while the guard lives counts as reading the buffer. If the stream
    /// is being captured, the graph keeps the buffer alive.
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        SyncOnDrop::begin(self, stream, Access::Read)
    }
}

/// Elements that the device may write.
pub trait DevicePtrMut<T>: DeviceSlice<T> {
    /// As [`device_ptr`](DevicePtr::device_ptr), for work that writes the buffer. Never waits.
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        SyncOnDrop::begin(self, stream, Access::Write)
    }
}

/// Spans the work that reaches a buffer through its address, so that other streams order after it.
#[derive(Debug)]
#[must_use]
pub struct SyncOnDrop<'a>(Option<(&'a CudaStream, Use)>);

impl<'a> SyncOnDrop<'a> {
    fn begin<T>(
        buffer: &(impl DeviceSlice<T> + ?Sized),
        stream: &'a CudaStream,
        access: Access,
    ) -> (CUdeviceptr, Self) {
        let span = stream.span(Call::here(&"device_ptr"), buffer, access).ok();
        if let Some(span) = span {
            stream.session().lock().begin_raw_use(stream.id, span.used);
        }
        let guard = Self(span.map(|span| (stream, span.used)));
        (buffer.device_place().address, guard)
    }
}

impl Drop for SyncOnDrop<'_> {
    fn drop(&mut self) {
        if let Some((stream, used)) = self.0 {
            stream.session().lock().end_raw_use(stream.id, used);
        }
    }
}

impl CudaStream {
    /// The buffer's bytes, if work on this stream may use them.
    #[inline]
    pub(crate) fn span<T>(
        &self,
        call: Call,
        buffer: &(impl DeviceSlice<T> + ?Sized),
        access: Access,
    ) -> Result<Span> {
        let place = buffer.device_place();
        if let Some(flaw) = &place.flaw {
            return Err(flaw.clone());
        }
        self.check_session(call, buffer.stream().context(), "buffer")?;
        Ok(Span {
            used: Use {
                resource: place.resource,
                access,
            },
            address: place.address,
            len: place.len as u64 * size_of::<T>() as u64,
        })
    }
}
