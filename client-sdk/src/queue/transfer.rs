//! Copies between host and device, in chunks.

use farwarp_protocol::StreamId;
use farwarp_protocol::command::{Download, Upload};
use farwarp_protocol::limits::CHUNK_BYTES;

use super::{Queue, Use};
use crate::bytes::HostBytes;
use crate::call::Call;
use crate::session::Goal;

/// Bytes of one buffer, and what some work does with them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub used: Use,
    pub address: u64,
    pub len: u64,
}

impl Span {
    /// The same, from `offset` bytes on.
    pub fn skip(self, offset: usize) -> Self {
        Self {
            address: self.address + offset as u64,
            len: self.len - offset as u64,
            ..self
        }
    }
}

impl Queue {
    /// Writes `bytes` to the start of `to`, on the stream itself even during a capture.
    pub fn upload(
        &mut self,
        call: Call,
        stream: StreamId,
        to: Span,
        bytes: HostBytes<'_>,
        cache: bool,
    ) {
        let site = self.site(call);
        self.order(stream, &[to.used]);
        for (index, chunk) in bytes.chunks(CHUNK_BYTES).enumerate() {
            let upload = Upload {
                site,
                stream,
                address: to.skip(index * CHUNK_BYTES).address,
                cache,
            };
            let op = self.wire.push_bulk(&upload, chunk);
            self.mark(stream, &[to.used], op);
        }
    }

    pub fn download(&mut self, call: Call, stream: StreamId, from: Span) -> Goal {
        if from.len == 0 {
            return Goal::nothing();
        }
        let site = self.site(call);
        self.order(stream, &[from.used]);
        let goal = self.expect(from.len.div_ceil(CHUNK_BYTES as u64));
        for offset in (0..from.len).step_by(CHUNK_BYTES) {
            let download = Download {
                site,
                stream,
                address: from.address + offset,
                len: (from.len - offset).min(CHUNK_BYTES as u64) as u32,
            };
            self.wire.push(&download, &[]);
        }
        self.mark(stream, &[from.used], self.wire.op());
        goal
    }
}
