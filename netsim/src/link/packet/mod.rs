//! The link under real TCP.
//!
//! ```text
//! client ─ relay ═ TCP ═ TUN ─ delay, loss ─ TUN ═ TCP ═ relay ─ upstream
//!                └ namespace ┘             └ namespace ┘
//! ```
//!
//! The relays add no delay. They let both ends stay in the host's namespace, so that packet mode
//! looks like any other link from outside.

mod carrier;
mod namespace;

use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use super::config::{Direction, LinkConfig};
use super::meter::Meter;
use super::stream::{Dial, Proxy, Report, Shared};
use super::wait::Stop;
use carrier::Carrier;
use namespace::Namespace;

// From a range set aside for documentation; they exist only inside the two namespaces.
const NEAR: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const FAR: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);

/// Long enough for a lost handshake to be tried five times.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(40);

/// What a relay holds, on top of TCP's own buffers.
const RELAY_WINDOW: u64 = 1 << 20;

/// Everything behind the relay that clients connect to.
pub(super) struct Tunnel {
    _exit: Proxy,
    stop: Arc<Stop>,
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.stop.raise();
    }
}

/// Returns the tunnel, and the settings for the relay at its entrance.
pub(super) fn open(
    config: &LinkConfig,
    dial_upstream: Dial,
    on_unreachable: Report,
    meter: &Arc<Meter>,
) -> io::Result<(Tunnel, Shared)> {
    let (near, near_device) = Namespace::create(NEAR, FAR, config.window)?;
    let (far, far_device) = Namespace::create(FAR, NEAR, config.window)?;
    let listener = far.enter(|| TcpListener::bind((FAR, 0)))?;
    let exit_address = listener.local_addr()?;

    let relay = LinkConfig {
        window: RELAY_WINDOW,
        ..LinkConfig::default()
    };
    let exit = Shared::new(relay.clone(), dial_upstream, on_unreachable, Arc::default());
    let tunnel = Tunnel {
        _exit: Proxy::start(listener, exit)?,
        stop: Arc::new(Stop::new()?),
    };
    for (direction, source, sink) in [
        (Direction::Up, &near_device, &far_device),
        (Direction::Down, &far_device, &near_device),
    ] {
        let carrier = Carrier {
            config: config.clone(),
            direction,
            source: source.try_clone()?,
            sink: sink.try_clone()?,
            meter: meter.clone(),
            stop: tunnel.stop.clone(),
            travelling: 0.into(),
        };
        carrier.start()?;
    }

    let timeout = HANDSHAKE_TIMEOUT + config.rtt;
    let dial = move || near.enter(|| TcpStream::connect_timeout(&exit_address, timeout));
    let relay = LinkConfig {
        cut_every: config.cut_every,
        ..relay
    };
    let entrance = Shared::new(relay, Box::new(dial), Box::new(|_| {}), meter.clone());
    Ok((tunnel, entrance.into_relay()))
}
