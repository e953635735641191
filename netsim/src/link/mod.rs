//! A simulated network link in front of any TCP service.
//!
//! ```
//! use std::net::{TcpListener, TcpStream};
//! use std::time::Duration;
//! use farwarp_netsim::link::{Link, LinkConfig};
//!
//! let service = TcpListener::bind("127.0.0.1:0")?;
//! let config = LinkConfig::with_rtt(Duration::from_millis(70));
//! let link = Link::start(config, service.local_addr()?)?;
//! let client = TcpStream::connect(link.local_addr())?;
//! # Ok::<(), std::io::Error>(())
//! ```

mod args;
mod config;
mod meter;
#[cfg_attr(not(target_os = "linux"), path = "packet/unsupported.rs")]
mod packet;
mod path;
mod stream;
mod wait;

use std::fmt::Display;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

pub use args::{ConditionArgs, DEFAULT_RTT, LinkArgs, Preset};
pub use config::{DEFAULT_WINDOW, Direction, JitterShape, LIFTED_WINDOW, LinkConfig};
pub use meter::{Activity, LinkStats};

use meter::Meter;
use stream::{Proxy, Report, Shared};

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);

/// A running link. Dropping it stops it and resets the connections still open.
pub struct Link {
    local_addr: SocketAddr,
    meter: Arc<Meter>,
    entrance: Proxy,
    _tunnel: Option<packet::Tunnel>,
}

impl Link {
    /// Starts a link on a free loopback port, in front of `upstream`.
    pub fn start(config: LinkConfig, upstream: impl ToSocketAddrs + Display) -> io::Result<Self> {
        Self::builder(config).start(upstream)
    }

    pub fn builder(config: LinkConfig) -> LinkBuilder {
        LinkBuilder {
            config,
            listener: None,
            record: false,
            on_unreachable: Box::new(|_| {}),
        }
    }

    /// Where clients connect.
    pub fn local_addr(&self) -> SocketAddr {
        self.local_addr
    }

    /// Resets every open connection, losing what is in flight, and returns how many there were.
    pub fn cut(&self) -> usize {
        self.entrance.cut()
    }

    pub fn stats(&self) -> LinkStats {
        self.meter.stats()
    }

    /// What happened since the last call; nothing unless [`LinkBuilder::record`] is on.
    pub fn take_activity(&self) -> Vec<Activity> {
        self.meter.take_activity()
    }

    /// Stops the link and returns its totals.
    pub fn stop(self) -> LinkStats {
        self.stats()
    }
}

/// The less common ways to start a [`Link`].
pub struct LinkBuilder {
    config: LinkConfig,
    listener: Option<TcpListener>,
    record: bool,
    on_unreachable: Report,
}

impl LinkBuilder {
    /// Accepts clients here instead of on a free loopback port.
    pub fn listener(mut self, listener: TcpListener) -> Self {
        self.listener = Some(listener);
        self
    }

    /// Keeps a bounded log for [`Link::take_activity`].
    pub fn record(mut self, record: bool) -> Self {
        self.record = record;
        self
    }

    /// Calls `report` whenever the upstream cannot be reached. The client only sees a reset.
    pub fn on_unreachable(mut self, report: impl Fn(&io::Error) + Send + Sync + 'static) -> Self {
        self.on_unreachable = Box::new(report);
        self
    }

    pub fn start(self, upstream: impl ToSocketAddrs + Display) -> io::Result<Link> {
        let addresses = upstream.to_socket_addrs().map_err(|error| {
            let hint = "an upstream is HOST:PORT, such as 127.0.0.1:7400";
            let message = format!("cannot find `{upstream}` ({hint}): {error}");
            io::Error::new(error.kind(), message)
        })?;
        let addresses: Vec<_> = addresses.collect();
        let listener = match self.listener {
            Some(listener) => listener,
            None => TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?,
        };
        let local_addr = listener.local_addr()?;
        if addresses
            .iter()
            .any(|&address| reaches(address, local_addr))
        {
            let message = format!("the upstream `{upstream}` is the link's own address");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let meter = Arc::new(Meter::new(self.record));
        let dial = Box::new(move || dial(&addresses));
        let (tunnel, shared) = if self.config.packets {
            let (tunnel, shared) = packet::open(&self.config, dial, self.on_unreachable, &meter)?;
            (Some(tunnel), shared)
        } else {
            (
                None,
                Shared::new(self.config, dial, self.on_unreachable, meter.clone()),
            )
        };
        Ok(Link {
            local_addr,
            meter,
            entrance: Proxy::start(listener, shared)?,
            _tunnel: tunnel,
        })
    }
}

fn reaches(address: SocketAddr, listener: SocketAddr) -> bool {
    let on_any_interface = listener.ip().is_unspecified() && address.ip().is_loopback();
    address.port() == listener.port() && (address.ip() == listener.ip() || on_any_interface)
}

/// Connects to the first of `addresses` that answers, as a link does for each client.
pub fn dial(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in addresses {
        outcome = TcpStream::connect_timeout(address, DIAL_TIMEOUT);
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}
