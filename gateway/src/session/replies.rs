//! Gathers replies into messages, each of which opens with the session's totals.

use std::time::{Duration, Instant};

use farwarp_protocol::Op;
use farwarp_protocol::limits::CHUNK_BYTES;
use farwarp_protocol::record::{Kind, Scratch};
use farwarp_protocol::reply::{Answer, Greeting, Output, Progress};
use farwarp_transport::{Outgoing, Sender};

use super::{Status, WAIT_BUCKETS};
use crate::device::STAGING_BYTES;

/// A message leaves at once when it holds this much.
const FULL_BYTES: usize = CHUNK_BYTES * 3 / 4;
/// Credit goes back unasked once this part of a window has been freed.
const CREDIT_STEPS: u64 = 16;
/// Reads in flight take the replies past the window by at most the staging memory. Only device
/// text takes them this far.
const OUTPUT_MARGIN: u64 = 2 * STAGING_BYTES as u64;
const OUTPUT_DROPPED: &[u8] =
    b"\n[farwarp: device output was dropped, as the client was too far behind]\n";

/// A command, for the purpose of answering it later.
#[derive(Debug, Clone, Copy)]
pub(super) struct Asked {
    pub op: Op,
    pub arrived: Instant,
}

pub(super) struct Replies {
    sender: Sender,
    scratch: Scratch,
    open: Option<Outgoing>,
    pub progress: Progress,
    told: Progress,
    pub status: Status,
    window_ops: u64,
    window_bytes: u64,
    dropping_output: bool,
}

impl Replies {
    pub fn new(sender: Sender, greeting: &Greeting) -> Self {
        let mut scratch = Scratch::default();
        let mut message = sender.buffer();
        scratch.write(message.records(), greeting, &[]);
        sender.send(message);
        let progress = Progress {
            ops: 0,
            bytes: 0,
            submissions: 0,
            auto_graphs_built: 0,
            auto_graph_replays: 0,
            auto_graph_launches: 0,
            busy_ns: 0,
        };
        Self {
            sender,
            scratch,
            open: None,
            told: progress.clone(),
            progress,
            status: Status::default(),
            window_ops: greeting.window_ops,
            window_bytes: greeting.window_bytes,
            dropping_output: false,
        }
    }

    pub fn push(&mut self, reply: &impl Kind) {
        self.push_with(reply, 0, |_| {});
    }

    /// `write_tail` appends exactly `tail_len` bytes.
    pub fn push_with(
        &mut self,
        reply: &impl Kind,
        tail_len: usize,
        write_tail: impl FnOnce(&mut Vec<u8>),
    ) {
        // A small open message may share a buffer with a chunk. A larger one would outgrow it.
        if self
            .open
            .as_ref()
            .is_some_and(|open| open.len() + tail_len > CHUNK_BYTES + 4096)
        {
            self.send();
        }
        self.tell_progress();
        let message = self.open.get_or_insert_with(|| self.sender.buffer());
        self.scratch.write_head(message.records(), reply, tail_len);
        write_tail(message.records());
        if message.len() >= FULL_BYTES {
            self.send();
        }
    }

    pub fn answer(&mut self, asked: Asked, values: [u64; 2]) {
        let held_ns = self.held_ns(asked);
        self.push(&Answer {
            op: asked.op,
            held_ns,
            values,
        });
    }

    /// Sends the device's text. Kernels in flight go on printing for a client that takes nothing,
    /// so, as with CUDA's own buffer, what does not fit is lost.
    pub fn output(&mut self, text: &[u8]) {
        for mut text in text.chunks(CHUNK_BYTES) {
            let is_full = self.sender.unacknowledged_bytes() > self.window_bytes + OUTPUT_MARGIN;
            match (
                is_full,
                std::mem::replace(&mut self.dropping_output, is_full),
            ) {
                (true, true) => return,
                (true, false) => text = OUTPUT_DROPPED,
                (false, _) => {}
            }
            self.push_with(&Output {}, text.len(), |out| out.extend_from_slice(text));
        }
    }

    /// How long the gateway has had the command. Counts it as a wait.
    pub fn held_ns(&mut self, asked: Asked) -> u64 {
        let held: Duration = asked.arrived.elapsed();
        self.status.waits[WAIT_BUCKETS.partition_point(|&bound| bound < held)] += 1;
        self.status.waited += held;
        held.as_nanos() as u64
    }

    /// Sends what has gathered, and credit if enough is due.
    pub fn flush(&mut self) {
        if self.progress.ops - self.told.ops >= self.window_ops / CREDIT_STEPS
            || self.progress.bytes - self.told.bytes >= self.window_bytes / CREDIT_STEPS
        {
            self.tell_progress();
        }
        self.send();
    }

    /// Sends everything, so that the client's totals are exact.
    pub fn flush_all(&mut self) {
        self.tell_progress();
        self.send();
    }

    /// Whether the client is so far behind with its replies that no more may be produced.
    pub fn is_backed_up(&self) -> bool {
        self.sender.unacknowledged_bytes() > self.window_bytes
    }

    fn tell_progress(&mut self) {
        if self.progress != self.told {
            self.told = self.progress.clone();
            let message = self.open.get_or_insert_with(|| self.sender.buffer());
            self.scratch.write(message.records(), &self.told, &[]);
        }
    }

    fn send(&mut self) {
        if let Some(message) = self.open.take() {
            self.sender.send(message);
        }
    }
}

#[cfg(test)]
mod tests {
    use farwarp_transport::Role;

    use super::*;
    use crate::device::Device;
    use crate::session::audit::device::AuditDevice;

    #[test]
    fn device_text_that_nobody_takes_is_bounded() {
        let (_, sender) = farwarp_transport::channel(Role::Gateway).unwrap();
        let greeting = Greeting {
            gateway_version: String::new(),
            capabilities: Vec::new(),
            tenant: String::new(),
            session: 0,
            device: AuditDevice::new(Default::default()).facts().clone(),
            memory_ceiling: 0,
            module_bytes: 0,
            window_ops: 1 << 10,
            window_bytes: 2 << 20,
            grace_ms: 0,
            heartbeat_ms: 0,
        };
        let mut replies = Replies::new(sender.clone(), &greeting);
        let text = vec![b'x'; 1 << 20];
        for _ in 0..100 {
            replies.output(&text);
            replies.flush();
        }
        assert_eq!(sender.unacknowledged_bytes() >> 20, 34);
    }
}
