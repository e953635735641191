//! From settings to a channel that has been greeted.

mod address;
mod dialer;
mod tls;
mod upgrade;

use std::fmt;
use std::io::{self, ErrorKind as Io};
use std::time::{Duration, Instant};

use farwarp_protocol::Code;
use farwarp_protocol::record::{Record, Scratch};
use farwarp_protocol::reply::{Greeting, Reply};
use farwarp_transport::{Channel, Event, Incoming, Role, Sender};

pub(crate) use address::Address;
pub(crate) use dialer::Dialer;

use crate::error::{DriverError, ErrorKind, Result};
use crate::settings::Settings;

pub(crate) struct Connected {
    pub dialer: Dialer,
    pub channel: Channel,
    pub sender: Sender,
    pub greeting: Greeting,
    /// The message that began with the greeting. It may hold more.
    pub first_message: Incoming,
}

/// Opens a session on the first gateway that takes it.
pub(crate) fn connect(settings: &Settings) -> Result<Connected> {
    let mut errors = Vec::new();
    for address in &settings.gateways {
        match connect_to(address, settings) {
            Ok(connected) => return Ok(connected),
            Err(error) => errors.push(error),
        }
    }
    let reasons: Vec<_> = errors.iter().map(DriverError::message).collect();
    let message = match reasons[..] {
        [only] => only.to_owned(),
        _ => format!("no gateway took the session:\n  {}", reasons.join("\n  ")),
    };
    // A gateway that answered says more than one that did not.
    let mut kinds = errors.iter().map(DriverError::kind);
    let kind = kinds.find(|&kind| kind != ErrorKind::Unreachable);
    Err(DriverError::new(
        kind.unwrap_or(ErrorKind::Unreachable),
        message,
    ))
}

fn connect_to(address: &Address, settings: &Settings) -> Result<Connected> {
    let deadline = Instant::now() + settings.connect_timeout;
    let (mut channel, sender) = farwarp_transport::channel(Role::Client)
        .map_err(|error| DriverError::new(ErrorKind::Io, error))?;
    channel.set_spin(settings.spin);
    let mut dialer = Dialer::new(address, settings)?;
    dialer.open(&mut channel, deadline)?;
    let first_message = loop {
        let failure = match channel.next(Some(deadline)) {
            Event::Message(message) => break message,
            Event::Woken => continue,
            Event::Lost(cause) => {
                let left = deadline.saturating_duration_since(Instant::now());
                dialer.resume(&mut channel, cause, left, || Instant::now() < deadline)?;
                continue;
            }
            Event::TimedOut => Failure::Io(Io::TimedOut.into()),
            Event::Ended { code, message } => Failure::Refused { code, message },
        };
        return Err(failure.into_error(&address.url));
    };
    let greeting = read_greeting(&first_message).ok_or_else(|| {
        let message = format!("the gateway at {} sent no valid greeting", address.url);
        DriverError::new(ErrorKind::Protocol, message)
    })?;
    channel.set_heartbeat(Duration::from_millis(greeting.heartbeat_ms.into()));
    Ok(Connected {
        dialer,
        channel,
        sender,
        greeting,
        first_message,
    })
}

/// Checks what the allocator and the queue go on to compute with.
fn read_greeting(mut message: &[u8]) -> Option<Greeting> {
    let record = Record::take(&mut message).ok()?;
    let Reply::Greeting(greeting) = Reply::decode(&record, &mut Scratch::default()).ok()? else {
        return None;
    };
    let device = &greeting.device;
    let is_sound = device.granule.is_power_of_two()
        && (256..=1 << 32).contains(&device.granule)
        && device.address_base.is_multiple_of(device.granule)
        && device.address_base <= 1 << 62
        && device.address_len <= 1 << 62
        && greeting.window_ops > 0;
    is_sound.then_some(greeting)
}

/// Why one try to reach a gateway failed.
enum Failure {
    Io(io::Error),
    Tls(io::Error),
    /// Something else answered, such as a proxy whose gateway is down.
    NotAGateway(String),
    Refused {
        code: Code,
        message: String,
    },
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl Failure {
    fn is_cut(&self) -> bool {
        matches!(self, Self::Io(error) if matches!(
            error.kind(),
            Io::ConnectionReset | Io::ConnectionAborted | Io::BrokenPipe | Io::UnexpectedEof | Io::NotConnected
        ))
    }

    fn into_error(self, url: &str) -> DriverError {
        let (kind, what) = match &self {
            Self::Refused { code, .. } => (ErrorKind::of(*code), "refused the session"),
            Self::Tls(_) => (ErrorKind::Tls, "failed the TLS handshake"),
            Self::Io(error) if is_timeout(error) => (ErrorKind::TimedOut, "cannot be reached"),
            Self::Io(_) | Self::NotAGateway(_) => (ErrorKind::Unreachable, "cannot be reached"),
        };
        DriverError::new(kind, format!("the gateway at {url} {what}: {self}"))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) if error.kind() == Io::ConnectionRefused => {
                f.write_str("nothing is listening there (connection refused)")
            }
            Self::Io(error) if error.kind() == Io::UnexpectedEof => {
                f.write_str("the other side closed the connection")
            }
            Self::Io(error) if is_timeout(error) => f.write_str("no answer came in time"),
            Self::Io(error) => error.fmt(f),
            Self::Tls(error) => write!(f, "{error}{}", tls::advice(error)),
            Self::NotAGateway(message) | Self::Refused { message, .. } => f.write_str(message),
        }
    }
}

/// A socket's own time limit shows as `WouldBlock` on Unix.
fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), Io::TimedOut | Io::WouldBlock)
}

fn time_left(deadline: Instant) -> io::Result<Duration> {
    (deadline.checked_duration_since(Instant::now()))
        .filter(|left| !left.is_zero())
        .ok_or_else(|| Io::TimedOut.into())
}
