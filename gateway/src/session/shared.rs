//! What a session's threads share.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{OnceLock, mpsc};
use std::time::Instant;

use farwarp_protocol::Code;
use farwarp_protocol::credit::message_cost;
use farwarp_transport::{Helper, Incoming, Sender};
use parking_lot::Mutex;

use super::{Ending, Status};

/// What the executor is doing, and since when.
#[derive(Debug, Clone, Copy)]
pub(super) enum Doing {
    /// It has no work in flight and waits for the client.
    Nothing(Instant),
    /// The oldest unfinished piece of work became the oldest at this time.
    Working(Instant),
}

pub(super) struct Shared {
    pub sender: Sender,
    pub helper: Helper,
    inbox: mpsc::Sender<Incoming>,
    pub new_socket: Mutex<Option<OwnedFd>>,
    pub connected: AtomicBool,
    /// The cost of the messages that wait for the executor.
    pub queued_bytes: AtomicU64,
    /// What the executor last made known.
    pub report: Mutex<(Doing, Status)>,
    /// The first reason to end.
    reason: OnceLock<Ending>,
    /// That reason, once both threads are to stop.
    pub ending: OnceLock<Ending>,
    /// Set once the client has been told as well.
    pub over: OnceLock<Ending>,
}

impl Shared {
    pub fn new(sender: Sender, helper: Helper, inbox: mpsc::Sender<Incoming>) -> Self {
        Self {
            sender,
            helper,
            inbox,
            new_socket: Mutex::default(),
            connected: AtomicBool::default(),
            queued_bytes: AtomicU64::default(),
            report: Mutex::new((Doing::Nothing(Instant::now()), Status::default())),
            reason: OnceLock::new(),
            ending: OnceLock::new(),
            over: OnceLock::new(),
        }
    }

    /// Queues a message for the executor, if the client had credit for it.
    pub fn admit(&self, message: Incoming, window: u64) {
        let cost = message_cost(message.len());
        if self.queued_bytes.fetch_add(cost, Relaxed) + cost > window {
            let message = format!("the client sent more than its credit of {window} bytes");
            self.finish(Ending::new(Code::PROTOCOL_VIOLATION, message));
        } else if self.ending.get().is_none() {
            // The executor is gone only once the session is ending.
            let _ = self.inbox.send(message);
        }
    }

    /// Settles why the session ends, unless that is settled, and stops nothing yet.
    pub fn decide(&self, reason: Ending) -> &Ending {
        self.reason.get_or_init(|| reason)
    }

    pub fn finish(&self, reason: Ending) {
        self.ending.get_or_init(|| self.decide(reason).clone());
        self.sender.wake();
    }

    /// While the guard lives, a panic of this thread ends the session instead of hanging it.
    pub fn finish_on_panic(&self) -> impl Drop {
        struct Guard<'a>(&'a Shared);
        impl Drop for Guard<'_> {
            fn drop(&mut self) {
                if std::thread::panicking() {
                    let ending = Ending::new(Code::CRASHED, "the worker panicked");
                    self.0.finish(ending.clone());
                    self.0.over.get_or_init(|| ending);
                }
            }
        }
        Guard(self)
    }

    pub fn status(&self) -> Status {
        let (doing, mut status) = self.report.lock().clone();
        let stats = self.sender.stats();
        status.connected = self.connected.load(Relaxed);
        status.bytes_received = stats.bytes_received;
        status.bytes_sent = stats.bytes_sent;
        if let Doing::Working(since) = doing
            && self.ending.get().is_none()
        {
            status.stalled_for = since.elapsed();
        }
        status
    }
}
