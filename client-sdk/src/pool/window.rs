use std::time::Duration;

use crate::Counters;

/// Before any step has been timed. It covers 70 ms with steps of about a millisecond.
const FIRST_STEPS: usize = 64;
const MOST_STEPS: usize = 1 << 15;

/// Flush timers and waking threads add about this to a round trip.
const SLACK: Duration = Duration::from_millis(2);

/// How many steps to keep in flight: twice what the device gets through in a round trip.
pub(super) struct Window {
    pub steps: usize,
    least: usize,
    finished: usize,
    busy_before: Duration,
}

impl Window {
    pub fn new(streams: usize, counters: &Counters) -> Self {
        // Each stream needs a step behind the one that is running.
        let least = streams.saturating_mul(2).min(MOST_STEPS);
        Self {
            steps: FIRST_STEPS.max(least),
            least,
            finished: 0,
            busy_before: counters.device_busy,
        }
    }

    pub fn step_finished(&mut self, counters: impl FnOnce() -> Counters) {
        self.finished += 1;
        // Steps on different streams finish in bursts, so a few say nothing about their pace.
        if self.finished < self.least.max(self.steps / 2) {
            return;
        }
        let counters = counters();
        let busy = counters.device_busy.saturating_sub(self.busy_before);
        if busy.is_zero() {
            return;
        }
        let each_round_trip = (counters.round_trip_time + SLACK).div_duration_f64(busy);
        let wanted = (2.0 * each_round_trip * self.finished as f64) as usize;
        self.steps = wanted.saturating_add(self.least).min(MOST_STEPS);
        (self.finished, self.busy_before) = (0, counters.device_busy);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_settles_at_two_round_trips_of_steps() {
        for (round_trip_ms, step_us, expected) in [
            (70, 1800, 96),
            (70, 20, 7216),
            (0, 1800, 18),
            (500, 1, MOST_STEPS),
        ] {
            let mut counters = Counters {
                round_trip_time: Duration::from_millis(round_trip_ms),
                ..Counters::default()
            };
            let mut window = Window::new(8, &counters);
            for _ in 0..FIRST_STEPS {
                counters.device_busy += Duration::from_micros(step_us);
                window.step_finished(|| counters.clone());
            }
            assert!(
                window.steps.abs_diff(expected) <= 1,
                "{} steps",
                window.steps
            );
        }
    }
}
