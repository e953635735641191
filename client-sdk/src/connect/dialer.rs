//! Reaches one gateway, for the first time or again.

use std::io::{self, ErrorKind as Io};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use farwarp_protocol::handshake::{DEVICE_HEADER, NAME_HEADER, SESSION_HEADER};
use farwarp_transport::{Channel, Socket};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::tls::{self, TlsSocket};
use super::upgrade::upgrade;
use super::{Address, Failure, time_left};
use crate::error::{DriverError, ErrorKind, Result};
use crate::settings::Settings;

/// An address that drops packets should not use up the whole time limit.
const TCP_PATIENCE: Duration = Duration::from_secs(10);
/// Sessions die with their gateway, so a port that stays closed this long settles it.
const GONE_AFTER: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const FIRST_HANDSHAKE_TRIES: u32 = 6;
const LONGEST_NAME_CHARS: usize = 128;

pub(crate) struct Dialer {
    address: Address,
    connect_to: Option<String>,
    tls: Option<Arc<rustls::ClientConfig>>,
    headers: Vec<(&'static str, String)>,
    has_ticket: bool,
    timeout: Duration,
    /// How long the latest upgrade took: at least a round trip.
    pub upgrade_time: Duration,
}

impl Dialer {
    pub fn new(address: &Address, settings: &Settings) -> Result<Self> {
        let name = settings.name.as_ref().map(|name| {
            let short: String = name.chars().take(LONGEST_NAME_CHARS).collect();
            utf8_percent_encode(&short, NON_ALPHANUMERIC).to_string()
        });
        let bearer = (settings.token.as_ref()).map(|token| format!("Bearer {token}"));
        let headers = [
            ("Authorization", bearer),
            (DEVICE_HEADER, settings.device.map(|n| n.to_string())),
            (NAME_HEADER, name),
        ];
        Ok(Self {
            address: address.clone(),
            connect_to: settings.connect_to.clone(),
            tls: (address
                .secure
                .then(|| tls::config(settings.ca_file.as_deref())))
            .transpose()?,
            headers: (headers.into_iter())
                .filter_map(|(name, value)| Some((name, value?)))
                .collect(),
            has_ticket: false,
            timeout: settings.connect_timeout,
            upgrade_time: Duration::ZERO,
        })
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Opens a new session and attaches `channel` to it.
    pub fn open(&mut self, channel: &mut Channel, deadline: Instant) -> Result<()> {
        let mut tries = 1;
        loop {
            match self.attach(channel, deadline) {
                Ok(()) => return Ok(()),
                Err(failure) if failure.is_cut() && tries < FIRST_HANDSHAKE_TRIES => tries += 1,
                Err(failure) => return Err(failure.into_error(&self.address.url)),
            }
            thread::sleep(Duration::from_millis(2 << tries));
        }
    }

    /// Attaches `channel` to the same session again, trying for as long as the session may live.
    pub fn resume(
        &mut self,
        channel: &mut Channel,
        cause: io::Error,
        grace: Duration,
        is_wanted: impl Fn() -> bool,
    ) -> Result<()> {
        let lost = Instant::now();
        let mut failure = Failure::Io(cause);
        let mut refused_since = None;
        let mut pause = Duration::from_millis(2);
        while self.has_ticket && is_wanted() {
            // Even with no grace period left, one try may learn why the session ended.
            let patience = grace.saturating_sub(lost.elapsed()).max(GONE_AFTER);
            failure = match self.attach(channel, Instant::now() + patience.min(self.timeout)) {
                Ok(()) => return Ok(()),
                Err(Failure::Refused { code, message }) => {
                    return Err(DriverError::new(ErrorKind::of(code), message));
                }
                Err(failure) => failure,
            };
            let is_refused =
                matches!(&failure, Failure::Io(e) if e.kind() == Io::ConnectionRefused);
            refused_since = is_refused.then(|| refused_since.unwrap_or_else(Instant::now));
            if lost.elapsed() >= grace || refused_since.is_some_and(|at| at.elapsed() >= GONE_AFTER)
            {
                break;
            }
            thread::sleep(pause);
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
        let message = format!(
            "the connection to the gateway at {} was lost and could not be resumed: {failure}",
            self.address.url
        );
        Err(DriverError::new(ErrorKind::ConnectionLost, message))
    }

    fn attach(&mut self, channel: &mut Channel, deadline: Instant) -> Result<(), Failure> {
        let tcp = self.dial(deadline)?;
        tcp.set_nodelay(true)?;
        tcp.set_read_timeout(Some(time_left(deadline)?))?;
        tcp.set_write_timeout(Some(time_left(deadline)?))?;
        let mut socket: Box<dyn Socket> = match &self.tls {
            None => Box::new(tcp),
            Some(config) => Box::new(
                TlsSocket::handshake(config.clone(), &self.address.host, tcp).map_err(|error| {
                    match error.kind() {
                        Io::InvalidData => Failure::Tls(error),
                        _ => Failure::Io(error),
                    }
                })?,
            ),
        };
        let began = Instant::now();
        let upgraded = upgrade(&mut *socket, &self.address, &self.headers, deadline)?;
        self.upgrade_time = began.elapsed();
        if let Some(ticket) = upgraded.ticket {
            self.headers.retain(|(name, _)| *name != SESSION_HEADER);
            self.headers.push((SESSION_HEADER, ticket));
            self.has_ticket = true;
        }
        Ok(channel.attach(socket, &upgraded.rest)?)
    }

    fn dial(&self, deadline: Instant) -> io::Result<TcpStream> {
        let candidates: Vec<SocketAddr> = match &self.connect_to {
            Some(target) => target.to_socket_addrs().map_err(|error| {
                io::Error::new(error.kind(), format!("cannot dial {target:?}: {error}"))
            })?,
            None => (self.address.host.as_str(), self.address.port).to_socket_addrs()?,
        }
        .collect();
        let mut result = Err(io::Error::other("the name has no address"));
        for candidate in candidates {
            result = TcpStream::connect_timeout(&candidate, time_left(deadline)?.min(TCP_PATIENCE));
            if result.is_ok() {
                break;
            }
        }
        result
    }
}
