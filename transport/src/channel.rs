//! The side of a channel that its own thread drives.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use farwarp_protocol::control::Goodbye;
use farwarp_protocol::{Code, WireError};
use tungstenite::protocol::frame::coding;

use crate::engine::Engine;
use crate::loan::{Helper, Loan};
use crate::reader::Incoming;
use crate::sender::{Sender, Shared};
use crate::{Role, Socket, spin};

const NORMAL_CLOSURE: [u8; 2] = 1000u16.to_be_bytes();
/// The channel is taken back from helpers that have had no turn for this long. It covers what
/// they do between two waits: queueing a launch, or handing one to the driver.
const LOAN_PATIENCE: Duration = Duration::from_micros(25);

/// Makes a channel with no socket yet. Messages sent meanwhile wait for one.
pub fn channel(role: Role) -> io::Result<(Channel, Sender)> {
    let shared = Arc::new(Shared::new(role)?);
    let channel = Channel {
        loan: Arc::new(Loan::new(Engine::new(shared.clone()))),
        review_loan_at: shared.origin,
        events: polling::Events::with_capacity(std::num::NonZero::new(4).expect("4 is not 0")),
        just_delivered: false,
        is_connected: false,
        shared: shared.clone(),
    };
    Ok((channel, Sender(shared)))
}

#[derive(Debug)]
pub enum Event {
    /// The peer's next numbered message.
    Message(Incoming),
    /// Somebody called [`Sender::wake`].
    Woken,
    TimedOut,
    /// The socket failed or fell silent, and is closed. [`Channel::attach`] carries on.
    Lost(io::Error),
    /// The peer said goodbye, or broke the protocol. [`Channel::goodbye`] tells it of the latter.
    Ended {
        code: Code,
        message: String,
    },
}

impl From<WireError> for Event {
    fn from(error: WireError) -> Self {
        Self::Ended {
            code: Code::PROTOCOL_VIOLATION,
            message: error.to_string(),
        }
    }
}

pub struct Channel {
    shared: Arc<Shared>,
    loan: Arc<Loan>,
    review_loan_at: Instant,
    events: polling::Events,
    just_delivered: bool,
    is_connected: bool,
}

impl Channel {
    /// Carries on over `socket`, in place of any other. `already_read` holds the bytes that came
    /// with the end of the upgrade.
    pub fn attach(&mut self, socket: Box<dyn Socket>, already_read: &[u8]) -> io::Result<()> {
        let mut engine = self.loan.take_back();
        // The loss of the old socket is no news about this one.
        engine
            .left_over
            .take_if(|event| matches!(event, Event::Lost(_)));
        let attached = engine.attach(socket, already_read);
        self.is_connected = attached.is_ok();
        attached
    }

    /// As far as the events so far have told.
    pub fn is_connected(&self) -> bool {
        self.is_connected
    }

    pub fn set_heartbeat(&mut self, interval: Duration) {
        self.loan.take_back().heartbeat =
            interval.clamp(Duration::from_millis(1), Duration::from_secs(3600));
    }

    /// Whether threads spin before they sleep. With `None`, the number of cores decides.
    pub fn set_spin(&mut self, choice: Option<bool>) {
        let limit = spin::limit(choice).as_nanos() as u64;
        self.shared.spin_ns.store(limit, Relaxed);
    }

    pub fn helper(&self) -> Helper {
        Helper(self.loan.clone())
    }

    /// Writes, reads and keeps the connection alive until there is something to tell.
    pub fn next(&mut self, deadline: Option<Instant>) -> Event {
        loop {
            if let Some(event) = self.stand_by(deadline).or_else(|| self.drive(deadline)) {
                return event;
            }
        }
    }

    /// Keeps off the socket for as long as helpers have it.
    fn stand_by(&mut self, deadline: Option<Instant>) -> Option<Event> {
        while self.loan.is_open() {
            let now = Instant::now();
            if now >= self.review_loan_at {
                self.review_loan_at = now + LOAN_PATIENCE;
                if !self.loan.was_wanted() {
                    break;
                }
            }
            if let Some(event) = self.shared.own_event(now, deadline) {
                return Some(event);
            }
            spin::pause();
        }
        None
    }

    /// Returns `None` once it has lent the channel.
    fn drive(&mut self, deadline: Option<Instant>) -> Option<Event> {
        let mut engine = self.loan.take_back();
        let event = loop {
            if let Some(event) = engine.left_over.take() {
                break event;
            }
            let now = Instant::now();
            // Messages and the caller's own events take turns, so that neither starves the other.
            if std::mem::take(&mut self.just_delivered)
                && let Some(event) = self.shared.own_event(now, deadline)
            {
                break event;
            }
            let moved = match engine.turn(now) {
                Ok(moved) => moved,
                Err(event) => break event,
            };
            if let Some(event) = self.shared.own_event(now, deadline) {
                break event;
            }
            if self.loan.open_if_wanted(&engine, now) {
                self.review_loan_at = now + LOAN_PATIENCE;
                return None;
            }
            if moved {
                continue;
            }
            if engine.is_worth_spinning(now) {
                spin::pause();
                continue;
            }
            let until = deadline.into_iter().chain(engine.next_timer()).min();
            if let Err(error) = sleep(&self.shared, &engine, &mut self.events, until) {
                break engine.lose(error);
            }
        };
        match event {
            Event::Message(_) => self.just_delivered = true,
            Event::Woken => engine.last_active = Instant::now(),
            _ => {}
        }
        self.is_connected = engine.connection.is_some();
        Some(event)
    }

    /// Sends what is queued, tells the peer that the session is over, and closes the socket.
    /// Gives up after `patience`.
    pub fn goodbye(&mut self, code: Code, message: &str, patience: Duration) {
        let deadline = Instant::now() + patience;
        let mut farewell = Some(Goodbye {
            code,
            message: message.into(),
        });
        let (shared, engine) = (&*self.shared, &mut *self.loan.take_back());
        engine.collect_mail();
        while let now = Instant::now()
            && now < deadline
            && let Some(connection) = &mut engine.connection
        {
            let Ok(moved) = connection.write(&engine.kept, now) else {
                break;
            };
            if !connection.has_output(&engine.kept) {
                if let Some(farewell) = farewell.take() {
                    engine.send_control(Some(farewell.into()));
                    engine.send_bare(coding::Control::Close, &NORMAL_CLOSURE);
                    continue;
                }
                // The gateway stays until the client hangs up: closing with bytes unread would
                // reset the connection, which can destroy the goodbye on its way.
                if shared.role == Role::Client {
                    break;
                }
            }
            if !connection.discard()
                || !moved && sleep(shared, engine, &mut self.events, Some(deadline)).is_err()
            {
                break;
            }
            shared.woken.store(false, Relaxed);
            shared.has_mail.store(false, Relaxed);
        }
        engine.connection = None;
        self.is_connected = false;
    }
}

impl Drop for Channel {
    /// Helpers may outlive the channel, and its socket and messages must not.
    fn drop(&mut self) {
        *self.loan.take_back() = Engine::new(self.shared.clone());
    }
}

fn sleep(
    shared: &Shared,
    engine: &Engine,
    events: &mut polling::Events,
    until: Option<Instant>,
) -> io::Result<()> {
    if let Some(connection) = &engine.connection {
        connection.arm(connection.has_output(&engine.kept))?;
    }
    shared.asleep.store(true, SeqCst);
    events.clear();
    let waited = match until {
        _ if shared.has_mail.load(SeqCst) || shared.woken.load(SeqCst) => Ok(0),
        Some(until) => shared.poller.wait_deadline(events, until),
        None => shared.poller.wait(events, None),
    };
    shared.asleep.store(false, SeqCst);
    waited.map(drop)
}
