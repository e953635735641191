//! The session's own thread: it drains replies, flushes on time and reconnects.

use std::cell::Cell;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use farwarp_protocol::Code;
use farwarp_transport::{Channel, Event, Incoming};

use super::inbox::closed;
use super::{OutputHandler, Session};
use crate::connect::Dialer;
use crate::error::{DriverError, ErrorKind, Result};
use crate::queue::Pace;

/// Queued calls must leave within 1 ms, and steering calls may sit out one tick.
const TICK: Duration = Duration::from_micros(250);
/// How long a session is idle before it gives back the memory that it keeps for reuse.
const IDLE: Duration = Duration::from_secs(2);
const GOODBYE_PATIENCE: Duration = Duration::from_millis(250);

thread_local!(static IS_SESSION_THREAD: Cell<bool> = const { Cell::new(false) });

/// Output handlers and wakers run here, where a wait would keep its own answer from being read.
pub(crate) fn is_session_thread() -> bool {
    IS_SESSION_THREAD.get()
}

pub(super) struct Io {
    pub session: Arc<Session>,
    pub channel: Channel,
    pub dialer: Dialer,
    pub on_output: Option<OutputHandler>,
}

impl Io {
    pub fn run(mut self, first_message: Incoming) {
        IS_SESSION_THREAD.set(true);
        // Whatever happens here, no waiter may be left hanging.
        let served = catch_unwind(AssertUnwindSafe(|| self.serve(first_message)));
        let error = match served {
            Ok(Err(error)) => error,
            Ok(Ok(())) => closed(),
            Err(_) => DriverError::new(ErrorKind::Other, "the session's thread panicked"),
        };
        let (code, words) = match error.kind() {
            ErrorKind::Protocol => (Code::PROTOCOL_VIOLATION, error.message()),
            _ => (Code::CLOSED, ""),
        };
        self.channel.goodbye(code, words, GOODBYE_PATIENCE);
        self.session.shared.end(error);
    }

    fn serve(&mut self, first_message: Incoming) -> Result<()> {
        let shared = self.session.shared.clone();
        shared.receive(first_message, &self.on_output)?;
        let mut next_tick: Option<Instant> = None;
        loop {
            let close_by = self.session.close_by.get().copied();
            let event = (self.channel).next(next_tick.into_iter().chain(close_by).min());
            shared.check_helpers()?;
            match event {
                Event::Message(message) => shared.receive(message, &self.on_output)?,
                Event::Woken | Event::TimedOut
                    if close_by.is_some() && !self.session.is_wanted() =>
                {
                    return Ok(());
                }
                Event::Woken => next_tick = next_tick.into_iter().chain([after(Pace::Busy)]).min(),
                Event::TimedOut => {}
                Event::Lost(cause) => self.resume(cause)?,
                Event::Ended { code, message } => {
                    return Err(match ErrorKind::of(code) {
                        ErrorKind::Closed => closed(),
                        kind => DriverError::new(kind, message),
                    });
                }
            }
            if next_tick.is_some_and(|due| Instant::now() >= due) {
                next_tick = self.session.tick().map(after);
            }
        }
    }

    fn resume(&mut self, cause: io::Error) -> Result<()> {
        let session = &self.session;
        let grace = Duration::from_millis(session.info.greeting.grace_ms.into());
        (self.dialer).resume(&mut self.channel, cause, grace, || session.is_wanted())?;
        session.shared.inbox.lock().reconnects += 1;
        Ok(())
    }
}

fn after(pace: Pace) -> Instant {
    match pace {
        Pace::Busy => Instant::now() + TICK,
        Pace::Idle => Instant::now() + IDLE,
    }
}
