//! Lets a thread that spins for an answer work the socket itself.
//!
//! Passing each message between two threads costs about as much as loopback does. So the channel's
//! own thread lends the channel while small messages go to and fro on a near link. It lends only
//! from inside [`Channel::next`](crate::Channel::next), when it has dealt with every earlier
//! message, so their order holds. It takes the channel back as soon as the helpers stop.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};

use crate::engine::Engine;
use crate::{Event, Incoming, Padded};

/// The lock orders everything. The flags only spare threads from trying it.
pub(crate) struct Loan {
    engine: Padded<Mutex<Engine>>,
    /// Rises only under the lock.
    is_open: Padded<AtomicBool>,
    is_wanted: Padded<AtomicBool>,
}

impl Loan {
    pub fn new(engine: Engine) -> Self {
        Self {
            engine: Padded(Mutex::new(engine)),
            is_open: Padded::default(),
            is_wanted: Padded::default(),
        }
    }

    pub fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    /// Whether a helper has asked for a turn since the last call.
    pub fn was_wanted(&self) -> bool {
        self.is_wanted.load(Relaxed) && self.is_wanted.swap(false, Relaxed)
    }

    pub fn open_if_wanted(&self, engine: &Engine, now: Instant) -> bool {
        let opens = self.was_wanted() && is_lendable(engine, now);
        if opens {
            self.is_open.store(true, Relaxed);
        }
        opens
    }

    pub fn take_back(&self) -> MutexGuard<'_, Engine> {
        self.close();
        self.engine.lock()
    }

    fn close(&self) {
        if self.is_open() {
            self.is_open.store(false, Relaxed);
        }
    }
}

/// Bulk data stays with the channel's own thread, where moving it overlaps with using it.
fn is_lendable(engine: &Engine, now: Instant) -> bool {
    engine.is_worth_spinning(now)
        && engine.left_over.is_none()
        && (engine.connection.as_ref()).is_some_and(|connection| !connection.is_streaming(now))
}

/// Works a [`Channel`](crate::Channel) from another thread, whenever the channel's own allows it.
pub struct Helper(pub(crate) Arc<Loan>);

impl Helper {
    /// Writes and reads once, or else asks to be allowed to. It never waits.
    ///
    /// `receive` gets the next message, if one came. It may return it, and then the channel's own
    /// thread gets it. No later message is delivered until either is done with it.
    pub fn turn(&self, receive: impl FnOnce(Incoming) -> Option<Incoming>) {
        let loan = &*self.0;
        if !loan.is_wanted.load(Relaxed) {
            loan.is_wanted.store(true, Relaxed);
        }
        if loan.is_open()
            && let Some(mut engine) = loan.engine.try_lock()
            && loan.is_open()
        {
            let now = Instant::now();
            engine.left_over = match engine.turn(now) {
                Ok(true) => None,
                Ok(false) => {
                    engine.keep_warm(now);
                    None
                }
                Err(Event::Message(message)) => receive(message).map(Event::Message),
                Err(event) => Some(event),
            };
            if !is_lendable(&engine, now) {
                loan.close();
            }
        }
    }
}
