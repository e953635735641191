//! The waits of one source line.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::nanos;

/// What a program waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum WaitKind {
    Connect,
    /// A strict `synchronize`.
    Sync,
    /// Data from the device.
    Read,
    /// The time between two events.
    Timing,
    /// Room in the command queue.
    Queue,
    /// An event or handle that was polled and not ready.
    Poll,
    Close,
    /// Any other answer, such as a module's facts or free memory.
    #[serde(other)]
    Query,
}

impl WaitKind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Connect => "connect",
            Self::Sync => "sync",
            Self::Read => "read",
            Self::Timing => "timing",
            Self::Queue => "queue",
            Self::Poll => "poll",
            Self::Close => "close",
            Self::Query => "query",
        }
    }
}

/// One source line that waited.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Line {
    file: String,
    line: u32,
    pub(super) kind: WaitKind,
    network_ns: u64,
    gpu_ns: u64,
    /// The part of `network_ns` that went to moving bulk data, beyond the round trips.
    pub(super) transfer_ns: u64,
    /// How many waits took each time, rounded to [`PRECISION_BITS`].
    waits_ns: BTreeMap<u64, u64>,
    /// Waits that a single round trip could have shared with a neighbour: syncs just before a read,
    /// and reads just after another.
    pub(super) avoidable: u64,
    /// Waits for a request that was in flight together with an earlier one.
    pub(super) overlapped: u64,
    pub(super) polls: u64,
}

/// Waits are kept to one part in 500 or better, so a line needs at most 512 entries for each
/// doubling of time that its waits cover.
const PRECISION_BITS: u32 = 10;

impl Line {
    pub(super) fn new(file: &str, line: u32, kind: WaitKind) -> Self {
        Self {
            file: file.into(),
            line,
            kind,
            network_ns: 0,
            gpu_ns: 0,
            transfer_ns: 0,
            waits_ns: BTreeMap::new(),
            avoidable: 0,
            overlapped: 0,
            polls: 0,
        }
    }

    /// The source file, as the compiler named it.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// The line number, from 1.
    pub fn line(&self) -> u32 {
        self.line
    }

    /// What it waited for: `connect`, `sync`, `read`, `timing`, `query`, `queue` (room in the
    /// command queue) or `close`. More may be added.
    pub fn kind(&self) -> &str {
        self.kind.name()
    }

    /// How many times it waited.
    pub fn count(&self) -> u64 {
        self.waits_ns.values().copied().fold(0, u64::saturating_add)
    }

    /// All of its waits together: [`network`](Self::network) plus [`gpu`](Self::gpu).
    pub fn total(&self) -> Duration {
        self.network() + self.gpu()
    }

    /// The share of its waits in which a request or its answer was on the way.
    pub fn network(&self) -> Duration {
        Duration::from_nanos(self.network_ns)
    }

    /// The share of its waits in which the gateway held the request, until the GPU had finished.
    pub fn gpu(&self) -> Duration {
        Duration::from_nanos(self.gpu_ns)
    }

    /// The time that `percent` of its waits stayed within: 50.0 gives the median.
    pub fn percentile(&self, percent: f64) -> Duration {
        let rank = (self.count() as f64 * percent / 100.0).ceil() as u64;
        let mut seen = 0u64;
        let mut reached = Duration::ZERO;
        for (wait, count) in self.distribution() {
            reached = wait;
            seen = seen.saturating_add(count);
            if seen >= rank {
                break;
            }
        }
        reached
    }

    /// Each length of wait, shortest first and within 0.1%, with how often it occurred.
    pub fn distribution(&self) -> impl Iterator<Item = (Duration, u64)> {
        (self.waits_ns.iter()).map(|(&wait, &count)| (Duration::from_nanos(wait), count))
    }

    /// What would shorten these waits, if anything stands out.
    pub fn advice(&self) -> Option<String> {
        super::advice::for_line(self)
    }

    pub(super) fn add_wait(&mut self, total: Duration, gpu: Duration) {
        let (total, gpu) = (nanos(total), nanos(gpu.min(total)));
        self.network_ns = self.network_ns.saturating_add(total - gpu);
        self.gpu_ns = self.gpu_ns.saturating_add(gpu);
        let dropped_bits = (u64::BITS - total.leading_zeros()).saturating_sub(PRECISION_BITS);
        let bucket_middle = (total >> dropped_bits << dropped_bits) + (1 << dropped_bits >> 1);
        *self.waits_ns.entry(bucket_middle).or_default() += 1;
    }

    pub(super) fn is_same_call(&self, other: &Self) -> bool {
        (self.line, self.kind, &self.file) == (other.line, other.kind, &other.file)
    }

    pub(super) fn absorb(&mut self, other: Self) {
        self.network_ns = self.network_ns.saturating_add(other.network_ns);
        self.gpu_ns = self.gpu_ns.saturating_add(other.gpu_ns);
        self.transfer_ns = self.transfer_ns.saturating_add(other.transfer_ns);
        self.avoidable = self.avoidable.saturating_add(other.avoidable);
        self.overlapped = self.overlapped.saturating_add(other.overlapped);
        self.polls = self.polls.saturating_add(other.polls);
        for (wait, count) in other.waits_ns {
            let known = self.waits_ns.entry(wait).or_default();
            *known = known.saturating_add(count);
        }
    }

    pub(super) fn most_time_first(&self, other: &Self) -> Ordering {
        let by_place = || (&self.file, self.line).cmp(&(&other.file, other.line));
        other.total().cmp(&self.total()).then_with(by_place)
    }
}
