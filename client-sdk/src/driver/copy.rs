//! Copies and fills.

use std::sync::Arc;

use farwarp_protocol::limits::CHUNK_BYTES;

use super::host::host_vec;
use super::{
    CudaSlice, CudaStream, DevicePtr, DevicePtrMut, DeviceRepr, HostSlice, ValidAsZeroBits,
};
use crate::bytes::{self, Filler, HostBytes};
use crate::call::Call;
use crate::error::{ErrorKind, Result};
use crate::pending::Pending;
use crate::profile::WaitKind;
use crate::queue::{Access, Span, Work};
use crate::session::{Part, Ticket, violation};

impl CudaStream {
    /// Zeroes `dst`. Queues.
    #[track_caller]
    pub fn memset_zeros<T: DeviceRepr + ValidAsZeroBits, Dst: DevicePtrMut<T>>(
        self: &Arc<Self>,
        dst: &mut Dst,
    ) -> Result<()> {
        self.zero(Call::here(&"memset_zeros"), dst)
    }

    /// Sets every element of `dst` to `value`, whose type must have 1, 2 or 4 bytes. Queues.
    #[track_caller]
    pub fn fill<T: DeviceRepr, Dst: DevicePtrMut<T>>(
        self: &Arc<Self>,
        dst: &mut Dst,
        value: T,
    ) -> Result<()> {
        let call = Call::here(&"fill");
        let to = self.span(call, dst, Access::Write)?;
        self.submit_if_any(call, fill_work(call, to, value)?, &[to])
    }

    /// Allocates a buffer and uploads `src` to it. Queues, as [`memcpy_htod`](Self::memcpy_htod).
    #[track_caller]
    pub fn clone_htod<T: DeviceRepr, Src: HostSlice<T> + ?Sized>(
        self: &Arc<Self>,
        src: &Src,
    ) -> Result<CudaSlice<T>> {
        let call = Call::here(&"clone_htod");
        let mut buffer = self.allocate(call, src.len())?;
        self.upload_values(call, src.host_values(), &mut buffer)?;
        Ok(buffer)
    }

    /// Uploads `src` to the start of `dst`, which must be at least as long. Queues.
    ///
    /// `src` is free again on return, so a large upload returns only once most of it has left.
    /// In a capture, every replay writes the bytes that `src` holds now.
    #[track_caller]
    pub fn memcpy_htod<T: DeviceRepr, Src: HostSlice<T> + ?Sized, Dst: DevicePtrMut<T>>(
        self: &Arc<Self>,
        src: &Src,
        dst: &mut Dst,
    ) -> Result<()> {
        self.upload_values(Call::here(&"memcpy_htod"), src.host_values(), dst)
    }

    /// Reads `src` into a new vector. **Waits**, under either sync policy.
    #[track_caller]
    pub fn clone_dtoh<T: DeviceRepr, Src: DevicePtr<T>>(
        self: &Arc<Self>,
        src: &Src,
    ) -> Result<Vec<T>> {
        self.clone_dtoh_async(src)?.block()
    }

    /// Starts reading `src` as it is at this point of the stream. Queues.
    ///
    /// Later work may change or free the buffer straight away.
    #[track_caller]
    pub fn clone_dtoh_async<T: DeviceRepr, Src: DevicePtr<T>>(
        self: &Arc<Self>,
        src: &Src,
    ) -> Result<Pending<Vec<T>>> {
        let ticket = self.download(Call::here(&"clone_dtoh"), src)?;
        Ok(Pending::new(ticket, src.len(), read_vec))
    }

    /// Reads `src` into the start of `dst`, which must be at least as long. **Waits**, under either
    /// sync policy. [`clone_dtoh_async`](Self::clone_dtoh_async) does not.
    #[track_caller]
    pub fn memcpy_dtoh<T: DeviceRepr, Src: DevicePtr<T>, Dst: HostSlice<T> + ?Sized>(
        self: &Arc<Self>,
        src: &Src,
        dst: &mut Dst,
    ) -> Result<()> {
        let call = Call::here(&"memcpy_dtoh");
        check_fit(call, src.len(), dst.len())?;
        let mut filler = Filler::over(&mut dst.host_values_mut()[..src.len()]);
        read_into(&mut self.download(call, src)?.blocking(), &mut filler)
    }

    /// Copies `src` to the start of `dst`, which must be at least as long. Queues.
    #[track_caller]
    pub fn memcpy_dtod<T, Src: DevicePtr<T>, Dst: DevicePtrMut<T>>(
        self: &Arc<Self>,
        src: &Src,
        dst: &mut Dst,
    ) -> Result<()> {
        self.copy(Call::here(&"memcpy_dtod"), src, dst)
    }

    /// Allocates a buffer and copies `src` to it. Queues.
    #[track_caller]
    pub fn clone_dtod<T: DeviceRepr, Src: DevicePtr<T>>(
        self: &Arc<Self>,
        src: &Src,
    ) -> Result<CudaSlice<T>> {
        let call = Call::here(&"clone_dtod");
        let mut buffer = self.allocate(call, src.len())?;
        self.copy(call, src, &mut buffer)?;
        Ok(buffer)
    }

    pub(crate) fn zero<T>(&self, call: Call, dst: &mut impl DevicePtrMut<T>) -> Result<()> {
        let to = self.span(call, dst, Access::Write)?;
        self.submit_if_any(call, fill_work(call, to, 0u8)?, &[to])
    }

    fn copy<T>(
        &self,
        call: Call,
        src: &impl DevicePtr<T>,
        dst: &mut impl DevicePtrMut<T>,
    ) -> Result<()> {
        let from = self.span(call, src, Access::Read)?;
        let to = self.destination(call, src.len(), dst)?;
        self.submit_if_any(call, copy_work(from, to), &[from, to])
    }

    fn submit_if_any<const N: usize>(
        &self,
        call: Call,
        work: Option<Work>,
        spans: &[Span; N],
    ) -> Result<()> {
        let mut queue = self.session().begin(call)?;
        let uses = spans.map(|span| span.used);
        work.map_or(Ok(()), |work| {
            queue.submit(call, self.id, (&work, &[]), &uses)
        })
    }

    /// The bytes of `dst`, if it can take `len` elements.
    pub(crate) fn destination<T>(
        &self,
        call: Call,
        len: usize,
        dst: &mut impl DevicePtrMut<T>,
    ) -> Result<Span> {
        let to = self.span(call, dst, Access::Write)?;
        check_fit(call, len, dst.len())?;
        Ok(to)
    }

    fn upload_values<T: DeviceRepr>(
        self: &Arc<Self>,
        call: Call,
        values: &[T],
        dst: &mut impl DevicePtrMut<T>,
    ) -> Result<()> {
        let to = self.destination(call, values.len(), dst)?;
        if !self.session().begin(call)?.is_capturing(self.id) {
            return self.upload(call, bytes::of(values), to, false);
        }
        // The bytes go up once, into a buffer that the graph keeps and copies from.
        let snapshot = self.allocate::<T>(call, values.len())?;
        let held = self.span(call, &snapshot, Access::Write)?;
        self.upload(call, bytes::of(values), held, false)?;
        self.copy(call, &snapshot, dst)
    }

    /// Waits for room between chunks, so that the queue stays bounded.
    pub(super) fn upload(
        &self,
        call: Call,
        bytes: HostBytes<'_>,
        to: Span,
        cache: bool,
    ) -> Result<()> {
        for (index, chunk) in bytes.chunks(CHUNK_BYTES).enumerate() {
            let mut queue = self.session().begin(call)?;
            queue.check_mapped(call, &[to.used])?;
            queue.upload(call, self.id, to.skip(index * CHUNK_BYTES), chunk, cache);
        }
        Ok(())
    }

    fn download<T>(&self, call: Call, src: &impl DevicePtr<T>) -> Result<Ticket> {
        let from = self.span(call, src, Access::Read)?;
        self.context().ticket(call, WaitKind::Read, |queue| {
            queue.forbid_capture(call, self.id, "be read from; give a graph a download node")?;
            queue.check_mapped(call, &[from.used])?;
            Ok(queue.download(call, self.id, from))
        })
    }
}

fn check_fit(call: Call, src: usize, dst: usize) -> Result<()> {
    if src > dst {
        let message = format!("the source has {src} elements, and the destination only {dst}");
        return Err(call.error(ErrorKind::OutOfRange, message));
    }
    Ok(())
}

/// `None` if there is nothing to copy.
pub(crate) fn copy_work(from: Span, to: Span) -> Option<Work> {
    (from.len > 0).then_some(Work::Copy {
        from: from.address,
        to: to.address,
        len: from.len,
    })
}

/// `None` if there is nothing to fill.
pub(crate) fn fill_work<T: DeviceRepr>(call: Call, to: Span, value: T) -> Result<Option<Work>> {
    let mut pattern = [0; 16];
    bytes::write(&mut pattern, bytes::of(&[value]));
    let width = match size_of::<T>() {
        width @ (1 | 2 | 4) => width,
        ..=16 if pattern == [0; 16] => 1,
        size => {
            let message =
                format!("a fill takes elements of 1, 2 or 4 bytes, and these have {size}");
            return Err(call.error(ErrorKind::InvalidValue, message));
        }
    };
    Ok((to.len > 0).then_some(Work::Fill {
        address: to.address,
        count: to.len / width as u64,
        value: u128::from_le_bytes(pattern) as u32,
        width: width as u8,
    }))
}

pub(crate) fn read_vec<T: DeviceRepr>(ticket: &mut Ticket, len: usize) -> Result<Vec<T>> {
    let mut values = host_vec(ticket.call, len)?;
    bytes::fill_vec(&mut values, len, |filler| read_into(ticket, filler))?;
    Ok(values)
}

fn read_into(ticket: &mut Ticket, filler: &mut Filler<'_>) -> Result<()> {
    let mismatch = || violation("answers a read with the wrong number of bytes");
    ticket.collect(|part| match part {
        Part::Data(data) if filler.push(data.bytes()) => Ok(()),
        _ => Err(mismatch()),
    })?;
    filler.is_full().then_some(()).ok_or_else(mismatch)
}
