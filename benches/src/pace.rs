//! Keeping a run within its time budget.
//!
//! A run that waits for the device watches the clock ([`Pace`]). One that queues far ahead of the
//! device cannot, so its length is chosen beforehand from short pilot runs ([`fit`]).

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::Program;

/// A budget never cuts a run below this, since the first unit also pays for building graphs.
const FEWEST_UNITS: u64 = 2;

/// How long a run took.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timed {
    pub time: Duration,
    /// The part of that which a longer run would not pay again.
    pub once: Duration,
}

impl Timed {
    /// Seconds for a run `scale` times as long.
    pub fn projected(self, scale: f64) -> f64 {
        self.once.as_secs_f64() + self.time.saturating_sub(self.once).as_secs_f64() * scale
    }

    /// Takes `once` from an estimate made outside the run. If that is most of the time, too little
    /// is known of the rest, so at least half is left to scale.
    pub fn with_estimate(self, once: Duration) -> Self {
        let once = once.min(self.time / 2);
        Self { once, ..self }
    }
}

/// Decides how many units a run does.
pub struct Pace {
    limit: u64,
    granted: u64,
    started: Instant,
    budget: Option<Duration>,
    parts: u32,
    /// When the first unit was done, and when the last was.
    first: Option<Duration>,
    last: Option<Duration>,
}

impl Pace {
    /// Starts the clock on a run of at most `limit` units.
    pub fn start(limit: u64, budget: Option<Duration>) -> Self {
        Self {
            limit: limit.max(1),
            granted: 0,
            started: Instant::now(),
            budget,
            parts: 1,
            first: None,
            last: None,
        }
    }

    /// Whether to do another unit after `done` of them. Jobs that ask in turn all get the same
    /// answer for the same count.
    #[inline]
    pub fn allows(&mut self, done: u64) -> bool {
        if done < self.granted {
            return true;
        }
        if done >= self.limit || (done >= FEWEST_UNITS && self.next_overruns(done)) {
            self.limit = self.granted;
            self.last.get_or_insert_with(|| self.started.elapsed());
            return false;
        }
        if done == 1 {
            self.first = Some(self.started.elapsed());
        }
        self.granted = done + 1;
        true
    }

    fn next_overruns(&self, done: u64) -> bool {
        self.budget.is_some_and(|budget| {
            let elapsed = self.started.elapsed().as_secs_f64();
            elapsed + elapsed / done as f64 > (budget / self.parts).as_secs_f64()
        })
    }

    /// Takes every unit at once.
    pub fn take_all(&mut self) -> u64 {
        self.granted = self.limit;
        self.limit
    }

    /// For a run in `parts` equal parts, of which the first settles the count for all.
    pub fn divide(&mut self, parts: u32) {
        self.parts = parts.max(1);
    }

    /// Units allowed so far.
    pub fn units(&self) -> u64 {
        self.granted
    }

    /// The time so far. What the first unit took beyond the others counts as paid once, which
    /// means something only for a run that kept in step with the device.
    pub fn timed(&self) -> Timed {
        self.timed_at(self.started.elapsed())
    }

    fn timed_at(&self, time: Duration) -> Timed {
        let once = self.first.zip(self.last).map(|(first, last)| {
            let usual = (last - first).div_f64((self.granted - 1) as f64);
            let share = first.saturating_sub(usual).as_secs_f64() / last.as_secs_f64().max(1e-9);
            // The later parts may have gone faster than the first.
            (last * self.parts).min(time).mul_f64(share)
        });
        Timed {
            time,
            once: once.unwrap_or_default(),
        }
    }
}

/// Runs exactly `units` units.
pub fn time(program: &mut dyn Program, units: u64) -> Result<Timed> {
    program.ready(units)?;
    let mut pace = Pace::start(units, None);
    program.run(&mut pace)?;
    Ok(pace.timed())
}

/// What pilot runs have shown.
#[derive(Clone, Copy, Debug)]
pub struct Fit {
    /// How many units fit in the budget.
    pub units: u64,
    /// What the first run took beyond its work and the latency, mostly to build graphs.
    pub set_up: Duration,
}

/// How many of `full` units fit in `budget`, judged from ever longer runs of `pilot` that begin
/// with `first` units. Each run takes `latency` on top of its work.
pub fn fit(
    mut pilot: impl FnMut(u64) -> Result<Duration>,
    first: u64,
    full: u64,
    budget: Duration,
    latency: Duration,
) -> Result<Fit> {
    let room = budget.saturating_sub(latency).max(budget / 4);
    // Shorter work is lost in the noise of the round trip.
    let least = latency / 16 + Duration::from_micros(20);
    let first = first.clamp(1, full);
    let (mut units, mut cold) = (first, None);
    loop {
        let work = pilot(units)?.saturating_sub(latency).max(least);
        let fitting = (units as f64 * room.div_duration_f64(work)) as u64;
        let is_warm = cold.is_some();
        let cold = *cold.get_or_insert(work);
        let settled = if is_warm { room / 20 } else { room };
        if fitting >= full || work >= settled || (is_warm && units == full) {
            return Ok(Fit {
                units: fitting.max(FEWEST_UNITS).min(full),
                set_up: cold.saturating_sub(work.mul_f64(first as f64 / units as f64)),
            });
        }
        let shortest = units + u64::from(is_warm);
        units = (fitting / 12)
            .clamp(shortest, units.saturating_mul(32))
            .min(full);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUDGET: Duration = Duration::from_secs(2);
    const RTT: Duration = Duration::from_millis(70);
    const BUILDING: Duration = Duration::from_millis(60);

    /// Fits a program that takes `unit` for each unit, and gives the pilots' total time too.
    fn fit_steady(unit: Duration, full: u64) -> (Fit, Duration) {
        let (mut building, mut spent) = (BUILDING, Duration::ZERO);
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
            let (fit, spent) = fit_steady(unit, 100_000_000);
            let time = RTT + unit * fit.units as u32;
            assert!(time <= BUDGET && time > BUDGET.mul_f64(0.98), "{time:?}");
            assert!(fit.set_up.abs_diff(BUILDING) < Duration::from_micros(1));
            assert!(spent < BUDGET / 2, "{spent:?}");
        }
    }

    #[test]
    fn a_run_that_fits_keeps_its_full_size() {
        assert_eq!(fit_steady(Duration::from_micros(1_800), 1000).0.units, 1000);
        assert_eq!(fit_steady(Duration::ZERO, 1).0.units, 1);
    }

    #[test]
    fn two_units_run_even_if_they_outlast_the_budget() {
        assert_eq!(fit_steady(Duration::from_secs(5), 1000).0.units, 2);
        let mut pace = Pace::start(1000, Some(Duration::ZERO));
        assert!(pace.allows(0) && pace.allows(1) && !pace.allows(2));
        assert_eq!(pace.units(), 2);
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

    #[test]
    fn building_graphs_is_not_scaled_with_the_steps() {
        // Eight jobs in turn, each building for 8 ms and then doing three steps of 2 ms.
        let millis = Duration::from_millis;
        let pace = Pace {
            granted: 3,
            parts: 8,
            first: Some(millis(10)),
            last: Some(millis(14)),
            ..Pace::start(3, None)
        };
        let seconds = pace.timed_at(millis(8 * 14)).projected(1000.0 / 3.0);
        assert!((seconds - 8.0 * 2.008).abs() < 1e-4, "{seconds}");
    }
}
