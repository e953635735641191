//! What the program's threads share with the session's own.
//!
//! Locks are taken in the order queue, channel, inbox, outbox. No thread sleeps while it holds one,
//! except the session's own with the channel's, which other threads only ever try.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use farwarp_protocol::credit::{Window, message_cost};
use farwarp_protocol::reply::Greeting;
use farwarp_transport::{Helper, Outgoing, Padded, Sender};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::inbox::{Inbox, Problem};
use crate::error::{DriverError, ErrorKind};
use crate::profile::Recorder;

/// Reasons for the next call to leave its fast path.
pub(crate) mod flag {
    /// The session is over, and calls fail.
    pub const OVER: u8 = 1;
    /// The inbox holds refused mappings.
    pub const REFUSALS: u8 = 2;
    /// The flush timer has run out.
    pub const OVERDUE: u8 = 4;
    /// Messages are waiting for credit.
    pub const BACKLOG: u8 = 8;
}

pub(crate) struct Shared {
    pub inbox: Mutex<Inbox>,
    changed: Condvar,
    /// Counts changes to the inbox, for waiters that spin.
    generation: AtomicU64,
    /// Every launch reads them.
    flags: Padded<AtomicU8>,
    outbox: Mutex<Outbox>,
    pub sender: Sender,
    pub(super) helper: Helper,
    /// What ends the session, if a waiting thread read it. The session's own acts on it.
    pub(super) helper_error: OnceLock<DriverError>,
    pub recorder: Option<Arc<Recorder>>,
    pub window_ops: u64,
    /// Stands in for the round trip until a ping is answered.
    upgrade_time: Duration,
}

struct Outbox {
    window: Window,
    window_bytes: u64,
    backlog: VecDeque<Outgoing>,
}

impl Shared {
    pub fn new(
        sender: Sender,
        helper: Helper,
        greeting: &Greeting,
        upgrade_time: Duration,
        recorder: Option<Arc<Recorder>>,
    ) -> Self {
        Self {
            inbox: Mutex::default(),
            changed: Condvar::new(),
            generation: AtomicU64::new(0),
            flags: Padded(AtomicU8::new(0)),
            outbox: Mutex::new(Outbox {
                window: Window::new(greeting.window_bytes),
                window_bytes: greeting.window_bytes,
                // Every message passes through, so no launch should be the one to allocate it.
                backlog: VecDeque::with_capacity(1),
            }),
            sender,
            helper,
            helper_error: OnceLock::new(),
            recorder,
            window_ops: greeting.window_ops,
            upgrade_time,
        }
    }

    #[inline]
    pub fn has_flag(&self, flags: u8) -> bool {
        self.flags.load(Acquire) & flags != 0
    }

    pub fn raise(&self, flag: u8) {
        self.flags.fetch_or(flag, Release);
    }

    /// Returns whether it was raised.
    pub fn lower(&self, flag: u8) -> bool {
        self.has_flag(flag) && self.flags.fetch_and(!flag, Acquire) & flag != 0
    }

    pub fn round_trip(&self) -> Duration {
        self.sender.stats().round_trip.unwrap_or(self.upgrade_time)
    }

    /// Sends the message once there is credit for it. It never waits, so that one call's commands
    /// stay together; the next call is held back instead.
    pub fn send(&self, message: Outgoing) {
        let mut outbox = self.outbox.lock();
        outbox.backlog.push_back(message);
        self.send_backlog(&mut outbox);
    }

    pub fn return_credit(&self, total_bytes: u64) {
        let mut outbox = self.outbox.lock();
        outbox.window.returned(total_bytes);
        self.send_backlog(&mut outbox);
    }

    fn send_backlog(&self, outbox: &mut Outbox) {
        while let Some(message) = outbox.backlog.pop_front() {
            let (cost, room) = (message_cost(message.len()), outbox.window.room());
            // A message larger than the whole window goes alone, or it would wait for ever.
            if cost > room && room < outbox.window_bytes {
                outbox.backlog.push_front(message);
                return self.raise(flag::BACKLOG);
            }
            outbox.window.spend(cost);
            self.sender.send(message);
        }
        self.lower(flag::BACKLOG);
    }

    /// Tells every waiter that the inbox has changed.
    pub fn announce(&self, mut inbox: MutexGuard<'_, Inbox>) {
        let wakers = std::mem::take(&mut inbox.wakers);
        drop(inbox);
        self.generation.fetch_add(1, Release);
        self.changed.notify_all();
        wakers.into_values().for_each(std::task::Waker::wake);
    }

    /// Ends the session, unless it has ended already.
    pub fn end(&self, error: DriverError) {
        let mut inbox = self.inbox.lock();
        if inbox.ending.is_none() {
            // A fault first reaches the program at a wait, however early it is known here.
            if error.kind() != ErrorKind::Fault {
                self.raise(flag::OVER);
            }
            inbox.ending = Some(Problem {
                error: error.fatal(),
                reported: false,
            });
        }
        self.announce(inbox);
    }

    /// Notes that the program is about to be given `error`.
    pub fn report(&self, inbox: &mut Inbox, error: DriverError) -> DriverError {
        for problem in inbox.failure.iter_mut().chain(&mut inbox.ending) {
            problem.reported |= problem.error.is(&error);
        }
        if error.is_fatal() {
            self.raise(flag::OVER);
        }
        error
    }

    /// Fails with what any wait would report now.
    pub fn check(&self, inbox: &mut Inbox) -> Result<(), DriverError> {
        match inbox.problem().cloned() {
            Some(error) => Err(self.report(inbox, error)),
            None => Ok(()),
        }
    }

    /// Blocks until `ready` gives something, or else until the deadline.
    pub fn block_until<R>(
        &self,
        deadline: Option<Instant>,
        mut ready: impl FnMut(&mut Inbox) -> Option<R>,
    ) -> Option<R> {
        let mut spin = self.sender.spin_for_peer();
        let is_late = || deadline.is_some_and(|deadline| Instant::now() >= deadline);
        let mut inbox = self.inbox.lock();
        loop {
            if let Some(result) = ready(&mut inbox) {
                return Some(result);
            }
            if is_late() {
                return None;
            }
            if let Some(spinning) = spin {
                let seen = self.generation.load(Relaxed);
                MutexGuard::unlocked(&mut inbox, || {
                    while spin.is_some() {
                        self.help();
                        if self.generation.load(Acquire) != seen {
                            break;
                        }
                        spin = spin.filter(|_| spinning.again() && !is_late());
                    }
                });
            } else if let Some(deadline) = deadline {
                self.changed.wait_until(&mut inbox, deadline);
            } else {
                self.changed.wait(&mut inbox);
            }
        }
    }
}
