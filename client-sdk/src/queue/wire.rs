//! The open command buffer.

use std::sync::Arc;

use farwarp_protocol::command::Launch;
use farwarp_protocol::limits::{CHUNK_BYTES, HISTORY_RECORD_BYTES};
use farwarp_protocol::record::{Kind, Scratch};
use farwarp_protocol::{Encoder, Op};
use farwarp_transport::Outgoing;

use crate::bytes::{self, HostBytes};
use crate::session::Shared;

/// A buffer is full at either of these. Repeats take no bytes, so commands are counted too.
const FULL_BYTES: usize = 64 * 1024;
const FULL_OPS: Op = 4096;

/// What a buffer holds without growing.
const ROOMY_BYTES: usize = CHUNK_BYTES + 4096;

pub(crate) struct Wire {
    shared: Arc<Shared>,
    encoder: Encoder,
    scratch: Scratch,
    short_tail: Vec<u8>,
    message: Outgoing,
    op: Op,
    sent: Op,
    /// While the timer runs, a command need not wake the session's thread.
    is_ticking: bool,
    op_at_last_tick: Op,
    is_closed: bool,
}

impl Wire {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            encoder: Encoder::default(),
            scratch: Scratch::default(),
            short_tail: Vec::new(),
            message: shared.sender.buffer(),
            op: 0,
            sent: 0,
            is_ticking: false,
            op_at_last_tick: 0,
            is_closed: false,
            shared,
        }
    }

    /// The latest command's number.
    #[inline]
    pub fn op(&self) -> Op {
        self.op
    }

    #[inline]
    pub fn push(&mut self, command: &impl Kind, tail: &[u8]) -> Op {
        self.encoder.push(self.message.records(), command, tail);
        self.count()
    }

    #[inline]
    pub fn push_launch(&mut self, launch: &Launch, args: &[u8]) -> Op {
        (self.encoder).push_launch(self.message.records(), launch, args);
        self.count()
    }

    /// Pushes a command with up to a chunk of the program's bytes.
    pub fn push_bulk(&mut self, command: &impl Kind, tail: HostBytes<'_>) -> Op {
        if tail.len() <= HISTORY_RECORD_BYTES {
            self.short_tail.clear();
            bytes::append(&mut self.short_tail, tail);
            (self.encoder).push(self.message.records(), command, &self.short_tail);
        } else {
            if self.message.len() + tail.len() > ROOMY_BYTES {
                self.flush();
            }
            // It is too long for the encoder's history, so it can go straight into the message.
            let out = self.message.records();
            self.encoder.finish(out);
            self.scratch.write_head(out, command, tail.len());
            bytes::append(out, tail);
        }
        self.count()
    }

    #[inline]
    fn count(&mut self) -> Op {
        self.op += 1;
        if self.message.len() >= FULL_BYTES || self.op - self.sent >= FULL_OPS {
            self.flush();
        } else {
            self.start_timer();
        }
        self.op
    }

    #[inline]
    pub fn start_timer(&mut self) {
        if !self.is_ticking {
            self.is_ticking = true;
            self.shared.sender.wake();
        }
    }

    pub fn is_ticking(&self) -> bool {
        self.is_ticking
    }

    /// Stops the timer after a tick in which nothing was queued. Returns whether it goes on.
    pub fn keep_ticking(&mut self, has_more: bool) -> bool {
        self.is_ticking = has_more || self.op != self.op_at_last_tick;
        self.op_at_last_tick = self.op;
        self.is_ticking
    }

    pub fn flush(&mut self) {
        if self.sent == self.op {
            return;
        }
        self.sent = self.op;
        self.encoder.finish(self.message.records());
        let message = std::mem::replace(&mut self.message, self.shared.sender.buffer());
        if !self.is_closed {
            self.shared.send(message);
        }
    }

    /// Sends what is queued. Later commands, which only drops make, go nowhere.
    pub fn close(&mut self) {
        self.flush();
        self.is_closed = true;
    }
}
