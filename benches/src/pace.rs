//! Keeping a run within its time budget.
//!
//! A run that waits for the device watches the clock ([`Pace`]). One that queues far ahead of the
//! device cannot, so its length is chosen beforehand from short pilot runs ([`fit`]).

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::Program;

/// Decides how many units a run does.
pub struct Pace {
    limit: u64,
    granted: u64,
    started: Instant,
    budget: Option<Duration>,
}

impl Pace {
    /// Starts the clock on a run of at most `limit` units, and at least one.
    pub fn start(limit: u64, budget: Option<Duration>) -> Self {
        Self {
            limit: limit.max(1),
            granted: 0,
            started: Instant::now(),
            budget,
        }
    }

    /// Whether to do another unit after `done` of them. Jobs that ask in turn all get the same
    /// answer for the same count.
    #[inline]
    pub fn allows(&mut self, done: u64) -> bool {
        if done < self.granted {
            return true;
        }
        if done >= self.limit || (done > 0 && self.next_overruns(done)) {
            self.limit = self.granted;
            return false;
        }
        self.granted = done + 1;
        true
    }

    fn next_overruns(&self, done: u64) -> bool {
        self.budget.is_some_and(|budget| {
            let elapsed = self.started.elapsed().as_secs_f64();
            elapsed + elapsed / done as f64 > budget.as_secs_f64()
        })
    }

    /// Takes every unit at once.
    pub fn take_all(&mut self) -> u64 {
        self.granted = self.limit;
        self.limit
    }

    /// For a run in `parts` equal parts, of which the first settles the count for all.
    pub fn divide(&mut self, parts: u32) {
        self.budget = self.budget.map(|budget| budget / parts);
    }

    /// Units allowed so far.
    pub fn units(&self) -> u64 {
        self.granted
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }
}

/// Runs exactly `units` units and says how long that took.
pub fn time(program: &mut dyn Program, units: u64) -> Result<Duration> {
    program.ready(units)?;
    let mut pace = Pace::start(units, None);
    program.run(&mut pace)?;
    Ok(pace.elapsed())
}

/// How many of `full` units fit in `budget`, judged from ever longer runs of `pilot` that begin
/// with `first` units. Each run takes `latency` on top of its work.
pub fn fit(
    mut pilot: impl FnMut(u64) -> Result<Duration>,
    first: u64,
    full: u64,
    budget: Duration,
    latency: Duration,
) -> Result<u64> {
    let room = budget.saturating_sub(latency).max(budget / 4);
    // Shorter work is lost in the noise of the round trip.
    let least = latency / 16 + Duration::from_micros(20);
    let mut units = first.clamp(1, full);
    // The first run also builds the graphs.
    let mut warm = false;
    loop {
        let work = pilot(units)?.saturating_sub(latency).max(least);
        let fitting = (units as f64 * room.div_duration_f64(work)) as u64;
        let settled = if warm { room / 20 } else { room };
        if fitting >= full || work >= settled || (warm && units == full) {
            return Ok(fitting.clamp(1, full));
        }
        let shortest = units + u64::from(warm);
        units = (fitting / 12).clamp(shortest, units * 32).min(full);
        warm = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUDGET: Duration = Duration::from_secs(2);
    const RTT: Duration = Duration::from_millis(70);

    /// Fits a program that takes `unit` for each unit, and gives the pilots' total time too.
    fn fit_steady(unit: Duration, full: u64) -> (u64, Duration) {
        let mut building = Duration::from_millis(60);
        let mut spent = Duration::ZERO;
        let pilot = |units| {
            let time = RTT + unit * units as u32 + std::mem::take(&mut building);
            spent += time;
            Ok(time)
        };
        (fit(pilot, 1, full, BUDGET, RTT).unwrap(), spent)
    }

    #[test]
    fn a_long_run_is_cut_to_the_budget_by_short_pilots() {
        for unit in [2, 40, 1_800, 14_000].map(Duration::from_micros) {
            let (units, spent) = fit_steady(unit, 100_000_000);
            let time = RTT + unit * units as u32;
            assert!(time <= BUDGET && time > BUDGET.mul_f64(0.98), "{time:?}");
            assert!(spent < BUDGET / 2, "{spent:?}");
        }
    }

    #[test]
    fn a_run_that_fits_keeps_its_full_size() {
        assert_eq!(fit_steady(Duration::from_micros(1_800), 1000).0, 1000);
        assert_eq!(fit_steady(Duration::ZERO, 1).0, 1);
    }

    #[test]
    fn one_unit_runs_even_if_it_outlasts_the_budget() {
        assert_eq!(fit_steady(Duration::from_secs(5), 1000).0, 1);
        let mut pace = Pace::start(1000, Some(Duration::ZERO));
        assert!(pace.allows(0));
        assert!(!pace.allows(1));
        assert_eq!(pace.units(), 1);
    }

    #[test]
    fn jobs_that_lag_may_catch_up_after_time_has_run_out() {
        let mut pace = Pace::start(1000, None);
        assert!((0..3).all(|done| pace.allows(done)));
        pace.budget = Some(Duration::ZERO);
        assert!(!pace.allows(3));
        pace.budget = None;
        assert!(pace.allows(2));
        assert!(!pace.allows(3));
    }
}
