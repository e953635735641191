//! Copies between the wire and the device, through staging memory so that the two overlap.

use farwarp_protocol::command::{Download, Upload, UploadCached};
use farwarp_protocol::limits::CHUNK_BYTES;
use farwarp_protocol::{Code, Site, StreamId};

use super::Executor;
use super::completion::Then;
use super::failure::Culprit;
use crate::device::{Device, DeviceError, DeviceResult};
use crate::session::staging::Slot;

/// Uploads share a marker, but not so many that the staging memory runs out before one completes.
const UPLOADS_PER_MARKER: usize = 8;

impl<D: Device> Executor<D> {
    pub(super) fn upload(&mut self, upload: &Upload, bytes: &[u8]) -> DeviceResult<()> {
        let slot = self.check_transfer("the upload", upload.stream, upload.address, bytes.len())?;
        self.copy_up(slot, upload.site, upload.address, bytes)?;
        if upload.cache {
            self.ledger.host.cache(bytes);
        }
        Ok(())
    }

    pub(super) fn upload_cached(&mut self, upload: &UploadCached) -> DeviceResult<[u64; 2]> {
        let len = upload.len as usize;
        let slot = self.check_transfer("the upload", upload.stream, upload.address, len)?;
        match self.ledger.host.cached(&upload.hash) {
            Some(bytes) if bytes.len() == len => self
                .copy_up(slot, upload.site, upload.address, &bytes)
                .map(|()| [1, 0]),
            _ => Ok([0, 0]),
        }
    }

    pub(super) fn download(&mut self, download: &Download) -> DeviceResult<()> {
        let len = download.len as usize;
        let slot = self.check_transfer("the download", download.stream, download.address, len)?;
        let staged = self.copy_down(slot, download.site, download.address, len)?;
        self.mark(slot, false, Then::Deliver(staged, len)).map(drop)
    }

    /// Starts a copy into staging memory.
    pub(super) fn copy_down(
        &mut self,
        slot: usize,
        site: Site,
        address: u64,
        len: usize,
    ) -> DeviceResult<Slot> {
        let staged = self.stage(len)?;
        let op = self.current.op;
        self.begin_work(slot).add(op, site, Culprit::Checked);
        if len > 0
            && let Err(error) =
                self.device
                    .download(&self.streams[slot].handle, address, staged.offset, len)
        {
            self.staging.release(staged);
            return Err(error);
        }
        Ok(staged)
    }

    fn copy_up(&mut self, slot: usize, site: Site, address: u64, bytes: &[u8]) -> DeviceResult<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let staged = self.stage(bytes.len())?;
        let (op, offset) = (self.current.op, staged.offset);
        self.device.write_staging(offset, bytes);
        self.begin_work(slot).add(op, site, Culprit::Checked);
        self.streams[slot].uploads.push(staged);
        self.device
            .upload(&self.streams[slot].handle, offset, address, bytes.len())?;
        if self.streams[slot].uploads.len() >= UPLOADS_PER_MARKER {
            self.mark(slot, false, Then::Nothing)?;
        }
        self.after_work(slot)
    }

    fn check_transfer(
        &self,
        what: &str,
        stream: StreamId,
        address: u64,
        len: usize,
    ) -> DeviceResult<usize> {
        if len > CHUNK_BYTES {
            let message =
                format!("{what} has {len} bytes, and a chunk holds at most {CHUNK_BYTES}");
            return Err(DeviceError::new(Code::INVALID_VALUE, message));
        }
        self.memory.check(what, address, len as u64)?;
        self.slot(stream)
    }

    fn stage(&mut self, len: usize) -> DeviceResult<Slot> {
        let mut staged = self.staging.take(len);
        loop {
            if let Some(staged) = staged {
                return Ok(staged);
            }
            self.mark_all()?;
            self.wait_until(|this| {
                staged = this.staging.take(len);
                staged.is_some()
            })?;
        }
    }
}
