//! What a link has carried.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::config::Direction;

/// Recording stops here, at about 10 MiB.
const MAX_RECORDS: usize = 200_000;

/// Sends this close together are recorded as one transit.
const BURST: Duration = Duration::from_micros(200);

/// Totals since a link started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkStats {
    pub connections: u64,
    /// Connections that were cut, on schedule or on demand.
    pub cuts: u64,
    /// Payload bytes that the link took from clients.
    pub bytes_up: u64,
    /// Payload bytes that the link took from the upstream.
    pub bytes_down: u64,
    /// Times that loss struck: stalls, or dropped packets in packet mode.
    pub losses: u64,
}

/// Something that happened on a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// Bytes were on their way.
    Transit {
        direction: Direction,
        sent: Instant,
        arrived: Instant,
        bytes: u64,
    },
    Connect(Instant),
    Cut(Instant),
    Loss(Instant),
}

#[derive(Default)]
pub(super) struct Meter {
    connections: AtomicU64,
    cuts: AtomicU64,
    bytes: [AtomicU64; 2],
    losses: AtomicU64,
    log: Option<Mutex<Vec<Activity>>>,
}

impl Meter {
    pub fn new(record: bool) -> Self {
        Self {
            log: record.then(Mutex::default),
            ..Self::default()
        }
    }

    pub fn connected(&self) {
        self.connections.fetch_add(1, Relaxed);
        self.record(Activity::Connect(Instant::now()));
    }

    pub fn cut(&self) {
        self.cuts.fetch_add(1, Relaxed);
        self.record(Activity::Cut(Instant::now()));
    }

    pub fn lost(&self, at: Instant) {
        self.losses.fetch_add(1, Relaxed);
        self.record(Activity::Loss(at));
    }

    pub fn took(&self, direction: Direction, bytes: usize) {
        self.bytes[direction as usize].fetch_add(bytes as u64, Relaxed);
    }

    pub fn transit(&self, direction: Direction, sent: Instant, arrived: Instant, bytes: usize) {
        let Some(log) = &self.log else { return };
        if let Some(Activity::Transit {
            direction: last_direction,
            sent: burst_start,
            arrived: burst_end,
            bytes: burst_bytes,
        }) = log.lock().last_mut()
            && *last_direction == direction
            && sent < *burst_start + BURST
        {
            *burst_end = arrived.max(*burst_end);
            *burst_bytes += bytes as u64;
            return;
        }
        self.record(Activity::Transit {
            direction,
            sent,
            arrived,
            bytes: bytes as u64,
        });
    }

    fn record(&self, activity: Activity) {
        if let Some(mut log) = self.log.as_ref().map(Mutex::lock)
            && log.len() < MAX_RECORDS
        {
            log.push(activity);
        }
    }

    pub fn stats(&self) -> LinkStats {
        LinkStats {
            connections: self.connections.load(Relaxed),
            cuts: self.cuts.load(Relaxed),
            bytes_up: self.bytes[Direction::Up as usize].load(Relaxed),
            bytes_down: self.bytes[Direction::Down as usize].load(Relaxed),
            losses: self.losses.load(Relaxed),
        }
    }

    pub fn take_activity(&self) -> Vec<Activity> {
        let log = self.log.as_ref();
        log.map_or_else(Vec::new, |log| std::mem::take(&mut log.lock()))
    }
}
