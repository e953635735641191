//! The round trip, and the peer's clock, from pings.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A ping that queued behind data reads long, so the shortest of the latest few is taken.
const SAMPLES: usize = 8;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Sample {
    pub round_trip: Duration,
    /// What the peer's clock read in the middle of the round trip, and when that was here.
    peer_ns: u64,
    at: Instant,
}

impl Sample {
    pub fn instant_of(&self, peer_ns: u64) -> Option<Instant> {
        let apart = Duration::from_nanos(peer_ns.abs_diff(self.peer_ns));
        if peer_ns >= self.peer_ns {
            self.at.checked_add(apart)
        } else {
            self.at.checked_sub(apart)
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Samples(VecDeque<Sample>);

impl Samples {
    pub fn add(&mut self, sent: Instant, answered: Instant, peer_ns: u64) {
        if self.0.len() == SAMPLES {
            self.0.pop_front();
        }
        let round_trip = answered.saturating_duration_since(sent);
        self.0.push_back(Sample {
            round_trip,
            peer_ns,
            at: sent + round_trip / 2,
        });
    }

    pub fn best(&self) -> Option<Sample> {
        self.0
            .iter()
            .copied()
            .min_by_key(|sample| sample.round_trip)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}
