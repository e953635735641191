//! The session's own thread: it drains replies, flushes on time and reconnects.

use std::cell::Cell;
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use farwarp_protocol::record::{Record, Scratch};
use farwarp_protocol::reply::Reply;
use farwarp_protocol::{Code, WireError};
use farwarp_transport::{Channel, Event, Incoming};
use parking_lot::MutexGuard;

use super::inbox::{Payload, closed, violation};
use super::{OutputHandler, Session, flag};
use crate::connect::Dialer;
use crate::error::{DriverError, ErrorKind, Result};
use crate::queue::Pace;

/// Queued calls must leave within 1 ms, and steering calls may sit out one tick.
const TICK: Duration = Duration::from_micros(250);
/// How long a session is idle before it gives back the memory that it keeps for reuse.
const IDLE: Duration = Duration::from_secs(2);
const GOODBYE_PATIENCE: Duration = Duration::from_millis(250);
const SHORT_DATA_BYTES: usize = 64 * 1024;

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
    pub scratch: Scratch,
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
        self.receive(first_message)?;
        let mut next_tick: Option<Instant> = None;
        loop {
            let close_by = self.session.close_by.get().copied();
            match self
                .channel
                .next(next_tick.into_iter().chain(close_by).min())
            {
                Event::Message(message) => self.receive(message)?,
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

    fn receive(&mut self, message: Incoming) -> Result<()> {
        let message = Arc::new(message);
        let shared = &*self.session.shared;
        let malformed = |error: WireError| violation(format!("sends a bad reply ({error})"));
        let mut inbox = shared.inbox.lock();
        let mut rest: &[u8] = &message;
        while !rest.is_empty() {
            let record = Record::take(&mut rest).map_err(malformed)?;
            let reply = Reply::decode(&record, &mut self.scratch).map_err(malformed)?;
            match &reply {
                Reply::Progress(progress) => shared.return_credit(progress.bytes),
                Reply::MapRefused(_) => shared.raise(flag::REFUSALS),
                Reply::Output(_) => {
                    MutexGuard::unlocked(&mut inbox, || print(&self.on_output, record.tail));
                }
                _ => {}
            }
            shared.profile_reply(&reply);
            let end = message.len() - rest.len();
            let tail = || match record.tail.len() {
                ..SHORT_DATA_BYTES => Payload::Copied(record.tail.to_vec()),
                len => Payload::InMessage(message.clone(), end - len..end),
            };
            inbox.receive(reply, tail, message.arrived())?;
        }
        shared.announce(inbox);
        Ok(())
    }
}

fn after(pace: Pace) -> Instant {
    match pace {
        Pace::Busy => Instant::now() + TICK,
        Pace::Idle => Instant::now() + IDLE,
    }
}

fn print(handler: &Option<OutputHandler>, text: &[u8]) {
    if let Some(handler) = handler {
        // The panic hook has had its say, and the session can go on.
        _ = catch_unwind(AssertUnwindSafe(|| handler(text)));
    } else if let Err(error) = write_to_stdout(text)
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        _ = writeln!(io::stderr(), "farwarp: cannot print device output: {error}");
    }
}

/// Goes around the lock of `io::stdout()`, which a thread that waits for this very work may hold.
fn write_to_stdout(text: &[u8]) -> io::Result<()> {
    #[cfg(unix)]
    let handle = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?;
    #[cfg(windows)]
    let handle = std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned()?;
    std::fs::File::from(handle).write_all(text)
}
