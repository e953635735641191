//! One connection's life: dialling, its two lanes, and how it ends.

use std::io;
use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::lane::{End, Lane};
use super::{Shared, socket};
use crate::link::config::Direction;
use crate::link::wait::Stop;

/// How long a reset waits for the receiver to take the data before it.
const DRAIN_LIMIT: Duration = Duration::from_secs(5);

/// Carries `client`'s connection until it ends or `stop` is raised.
pub(super) fn serve(link: &Shared, client: &TcpStream, flow: u64, stop: &Stop) {
    let closed_cleanly = match (link.dial)() {
        Ok(upstream) => {
            let clean = carry(link, client, &upstream, flow, stop).unwrap_or(false);
            if !clean {
                socket::reset_on_close(&upstream);
            }
            clean
        }
        Err(error) => {
            (link.on_unreachable)(&error);
            false
        }
    };
    if !closed_cleanly {
        socket::reset_on_close(client);
    }
}

/// Returns whether both sides closed and everything was delivered.
fn carry(
    link: &Shared,
    client: &TcpStream,
    upstream: &TcpStream,
    flow: u64,
    stop: &Stop,
) -> io::Result<bool> {
    socket::prepare(client)?;
    socket::prepare(upstream)?;
    // TCP's handshake: the client may send after one round trip, and the server hears of the
    // connection half a trip later.
    let start = Instant::now();
    let rtt = link.config.rtt;
    let up = Lane::new(link, Direction::Up, stop);
    let down = Lane::new(link, Direction::Down, stop);
    let routes = [
        (&up, client, upstream, start + rtt),
        (&down, upstream, client, start + rtt * 3 / 2),
    ];
    thread::scope(|scope| {
        let (report, ends) = mpsc::channel();
        let started = routes.into_iter().try_for_each(|route| {
            let (lane, source, sink, opens) = route;
            let report = report.clone();
            let named = |name: &str| thread::Builder::new().name(name.into());
            named("link-in").spawn_scoped(scope, move || {
                if lane.take_in(source, flow, opens).is_err() {
                    lane.wake();
                }
            })?;
            named("link-out").spawn_scoped(scope, move || {
                _ = report.send(lane.deliver(sink).ok());
            })?;
            io::Result::Ok(())
        });
        let cut_at = link.config.cut_every.map(|age| start + age);
        let clean = started.is_ok() && supervise(link, &ends, cut_at, stop);
        if !clean {
            drain([client, upstream], stop);
        }
        stop.raise();
        up.wake();
        down.wake();
        started.map(|()| clean)
    })
}

/// Waits for the lanes to end, and returns whether both did so with a close.
fn supervise(
    link: &Shared,
    ends: &Receiver<Option<End>>,
    cut_at: Option<Instant>,
    stop: &Stop,
) -> bool {
    let mut clean = true;
    for _ in [Direction::Up, Direction::Down] {
        let patience = cut_at.map_or(Duration::MAX, |at| at - Instant::now());
        match ends.recv_timeout(patience) {
            Ok(Some(End::Closed)) => {}
            // What the receiver sent before it went is still due to the other side.
            Ok(Some(End::Refused)) => clean = false,
            Err(RecvTimeoutError::Timeout) => {
                link.cut(stop);
                return false;
            }
            Ok(Some(End::Reset) | None) | Err(RecvTimeoutError::Disconnected) => return false,
        }
    }
    clean
}

/// A reset discards what the kernel has not yet sent, so that goes first.
fn drain(sockets: [&TcpStream; 2], stop: &Stop) {
    let limit = Instant::now() + DRAIN_LIMIT;
    let pause = || stop.sleep_until(Instant::now() + Duration::from_millis(1));
    while sockets.into_iter().any(socket::has_unacknowledged) && Instant::now() < limit {
        if pause().is_err() {
            return;
        }
    }
}
