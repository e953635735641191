//! Carries IP packets from one TUN device to the other.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use crate::link::config::{Direction, LinkConfig};
use crate::link::meter::Meter;
use crate::link::path::{Path, Wire};
use crate::link::wait::{Stop, Stopped, sharpen_timers};

const MTU: usize = 1500;

/// Packets on their way at once: 300 MB.
const MAX_TRAVELLING: usize = 200_000;

/// The bottleneck queues a round trip's worth, as routers do, and at least this much.
const MIN_QUEUE: Duration = Duration::from_millis(20);

type Packet = (Instant, Vec<u8>);

/// One direction. Its threads end when `stop` is raised.
pub(super) struct Carrier {
    pub config: LinkConfig,
    pub direction: Direction,
    pub source: File,
    pub sink: File,
    pub meter: Arc<Meter>,
    pub stop: Arc<Stop>,
    pub travelling: AtomicUsize,
}

impl Carrier {
    pub fn start(self) -> io::Result<()> {
        let (load, loaded) = mpsc::channel();
        let near = Arc::new(self);
        let far = near.clone();
        let named = |name: &str| thread::Builder::new().name(name.into());
        named("packets-in").spawn(move || near.take_in(&load))?;
        named("packets-out").spawn(move || far.deliver(&loaded))?;
        Ok(())
    }

    fn take_in(&self, load: &Sender<Packet>) -> Result<(), Stopped> {
        let mut wire = Wire::new(self.config.bandwidth(self.direction), Instant::now());
        let mut path = Path::new(&self.config, 0, self.direction);
        let queue_limit = self.config.rtt.max(MIN_QUEUE);
        let mut buffer = [0; MTU];
        loop {
            let packet = match (&self.source).read(&mut buffer) {
                Ok(length) => &buffer[..length],
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    self.stop.wait_readable(&self.source)?;
                    continue;
                }
                Err(_) => return Err(Stopped),
            };
            // The kernel's IPv6 chatter would use up the seed's draws at random moments.
            if packet.first().is_none_or(|byte| byte >> 4 != 4) {
                continue;
            }
            let now = Instant::now();
            let is_full =
                wire.backlog(now) > queue_limit || self.travelling.load(Relaxed) >= MAX_TRAVELLING;
            if is_full || path.loses_packet() {
                self.meter.lost(now);
                continue;
            }
            let arrival = path.arrival(wire.send(now, packet.len()));
            self.meter
                .transit(self.direction, now, arrival, packet.len());
            self.travelling.fetch_add(1, Relaxed);
            load.send((arrival, packet.to_vec())).map_err(|_| Stopped)?;
        }
    }

    fn deliver(&self, loaded: &Receiver<Packet>) -> Result<(), Stopped> {
        sharpen_timers();
        let mut next = None;
        while let Some((arrival, packet)) = next.or_else(|| loaded.recv().ok()) {
            next = loaded.try_recv().ok();
            (self.stop).sleep_until_arrival(arrival, next.as_ref().map(|next| next.0))?;
            // A packet that the kernel refuses is one more loss, which TCP repairs.
            _ = (&self.sink).write(&packet);
            self.travelling.fetch_sub(1, Relaxed);
        }
        Ok(())
    }
}
