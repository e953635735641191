//! Predicts a run at other round trips, by replaying each wait as it happens at several of them.
//!
//! For each trial round trip, the replay tracks the *shift*: how much later than in the real run
//! the program would reach the same point. A wait moves the shift only as far as its answer would
//! then be late, so overlapping waits and work done meanwhile count as they should.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Session;

/// In seconds. Predictions between them are interpolated, which is exact for waits made in turn.
const TRIALS: [f64; 11] = [
    0.0, 0.001, 0.003, 0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.25, 0.5,
];

/// How many past waits a request can be in flight across and still be placed exactly.
const HISTORY: usize = 4096;

/// What Linux lets a TCP connection send in one round trip.
const WINDOW_BYTES: u64 = 4 << 20;

/// Below this round trip, copying limits a transfer and the window does not.
const WINDOW_COPY_SECONDS: f64 = 0.002;

type PerTrial = [f64; TRIALS.len()];

/// How a stretch of a session depends on the round trip.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Forecast {
    /// Seconds that each trial round trip would add.
    shift: PerTrial,
    connect_trips: u64,
    full_windows: u64,
}

impl Forecast {
    pub fn add(&mut self, next: &Self) {
        self.shift = std::array::from_fn(|trial| self.shift[trial] + next.shift[trial]);
        self.connect_trips = self.connect_trips.saturating_add(next.connect_trips);
        self.full_windows = self.full_windows.saturating_add(next.full_windows);
    }

    fn extra_seconds(&self, measured: f64, wanted: f64) -> f64 {
        let mut points: Vec<_> = TRIALS.into_iter().zip(self.shift).collect();
        // The measured point is known exactly; a trial beside it would only add noise to slopes.
        points.retain(|&(rtt, _)| rtt == 0.0 || (rtt - measured).abs() > 0.05 * measured);
        if measured > 0.0 {
            let place = points.partition_point(|&(rtt, _)| rtt < measured);
            points.insert(place, (measured, 0.0));
        }
        let above = points.partition_point(|&(rtt, _)| rtt < wanted);
        let above = above.clamp(1, points.len() - 1);
        let ((x0, y0), (x1, y1)) = (points[above - 1], points[above]);
        let waits = y0 + (y1 - y0) * (wanted - x0) / (x1 - x0);
        let per_window = wanted.max(WINDOW_COPY_SECONDS) - measured.max(WINDOW_COPY_SECONDS);
        waits
            + self.connect_trips as f64 * (wanted - measured)
            + self.full_windows as f64 * per_window
    }
}

/// How much longer the sessions would take at `rtt`. A session is taken to depend on those that
/// ended before it began, and on no others.
pub(super) fn extra_seconds(sessions: &[Session], rtt: Duration) -> f64 {
    let mut by_end: Vec<_> = sessions.iter().collect();
    by_end.sort_by_key(|session| session.end_ns);
    let origin = by_end.first().map_or(0, |session| session.end_ns);
    // For each session in that order: the latest predicted end so far, less its own real end.
    let mut shifts: Vec<f64> = Vec::with_capacity(by_end.len());
    let mut latest_end = f64::MIN;
    for (index, session) in by_end.iter().enumerate() {
        let earlier = by_end[..index].partition_point(|other| other.end_ns <= session.start_ns);
        let inherited = earlier.checked_sub(1).map_or(0.0, |last| shifts[last]);
        let own = session.rtt_ns.map_or(0.0, |measured| {
            (session.forecast).extra_seconds(measured as f64 / 1e9, rtt.as_secs_f64())
        });
        let end = (session.end_ns - origin) as f64 / 1e9;
        latest_end = latest_end.max(end + inherited + own);
        shifts.push(latest_end - end);
    }
    shifts.last().copied().unwrap_or(0.0)
}

/// One request's times, in seconds on any one clock.
pub(super) struct Exchange {
    pub asked: f64,
    pub began: f64,
    pub answered: f64,
    pub held: f64,
}

#[derive(Default)]
pub(super) struct Replay {
    /// When each recent wait ended, and the shift from then on.
    history: VecDeque<(f64, PerTrial)>,
    forgotten: PerTrial,
    /// The latest answer's real time, and its time in each trial.
    last_answer: Option<(f64, PerTrial)>,
    reported: PerTrial,
    connect_trips: u64,
    full_windows: u64,
    bytes_seen: u64,
}

impl Replay {
    pub fn connect(&mut self, round_trips: u32) {
        self.connect_trips += u64::from(round_trips);
    }

    /// Notes the session's traffic so far, at a wait that emptied the link.
    pub fn traffic(&mut self, bytes: u64) {
        self.full_windows += bytes.saturating_sub(self.bytes_seen) / WINDOW_BYTES;
        self.bytes_seen = self.bytes_seen.max(bytes);
    }

    pub fn exchange(&mut self, exchange: &Exchange, rtt: f64) {
        let &Exchange {
            asked,
            began,
            answered,
            held,
        } = exchange;
        // Device times are expressed as the time at which their news would reach the client.
        let arrived = answered - held;
        let previous = self.last_answer.filter(|&(at, _)| at <= answered);
        let service = answered - previous.map_or(arrived, |(at, _)| at.max(arrived));
        let (at_ask, at_begin) = (self.shift_at(asked), self.shift_at(began));
        let answers: PerTrial = std::array::from_fn(|trial| {
            let arrived = arrived + at_ask[trial] + TRIALS[trial] - rtt;
            previous.map_or(arrived, |(_, busy_until)| arrived.max(busy_until[trial])) + service
        });
        if previous.is_some() || self.last_answer.is_none() {
            self.last_answer = Some((answered, answers));
        }

        let ended = answered.max(began);
        let meanwhile = self.history.back().filter(|&&(at, _)| at > began).copied();
        let shift = std::array::from_fn(|trial| {
            let own = answers[trial].max(began + at_begin[trial]) - ended;
            // Of threads that wait side by side, follow the one that distance affects most.
            match meanwhile {
                Some((_, other)) if other[trial].abs() > own.abs() => other[trial],
                _ => own,
            }
        });
        if self.history.len() == HISTORY
            && let Some((_, oldest)) = self.history.pop_front()
        {
            self.forgotten = oldest;
        }
        let ended = meanwhile.map_or(ended, |(at, _)| at.max(ended));
        self.history.push_back((ended, shift));
    }

    fn shift_at(&self, time: f64) -> PerTrial {
        // The usual case, which spares a search through cold memory.
        if let Some(&(ended, shift)) = self.history.back()
            && ended <= time
        {
            return shift;
        }
        let waits_before = self.history.partition_point(|&(ended, _)| ended <= time);
        (waits_before.checked_sub(1)).map_or(self.forgotten, |last| self.history[last].1)
    }

    /// What has been added since the last call.
    pub fn take(&mut self) -> Forecast {
        let now = self.shift_at(f64::MAX);
        let before = std::mem::replace(&mut self.reported, now);
        Forecast {
            shift: std::array::from_fn(|trial| now[trial] - before[trial]),
            connect_trips: std::mem::take(&mut self.connect_trips),
            full_windows: std::mem::take(&mut self.full_windows),
        }
    }
}
