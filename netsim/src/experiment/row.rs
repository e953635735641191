//! What is to be measured, what was measured, and what follows from it.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use farwarp::Counters;
use farwarp_benches::pace::Timed;
use farwarp_benches::{Pattern, Size, Waits, Workload};
use farwarp_netsim::link::LinkConfig;
use hdrhistogram::Histogram;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, clap::ValueEnum)]
pub enum Policy {
    /// `synchronize` waits for the device
    Strict,
    /// `synchronize` returns at once, and only reads wait
    Deferred,
}

impl Policy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Strict => "strict",
            Self::Deferred => "deferred",
        }
    }
}

/// One row to measure.
#[derive(Clone, Copy)]
pub struct Case {
    pub workload: &'static Workload,
    pub pattern: &'static Pattern,
    pub policy: Policy,
    pub size: Size,
    pub rtt: Duration,
    /// How much of the run's beginning to keep as a timeline.
    pub timeline: Option<Duration>,
}

impl Case {
    /// Whether it queues ahead of the device, and so pays the round trip only once.
    pub fn runs_ahead(&self) -> bool {
        match self.pattern.waits {
            Waits::InSyncs => self.policy == Policy::Deferred,
            Waits::Always => false,
            Waits::AtTheEnd => true,
        }
    }

    pub fn full_units(&self) -> u64 {
        (self.pattern.units)(&self.size)
    }
}

/// Everything that a run has measured.
pub struct Results {
    pub device: Device,
    /// Its round trip is that of the first row.
    pub link: LinkConfig,
    pub rows: Vec<Row>,
    /// False when the run was interrupted or failed.
    pub complete: bool,
}

#[derive(Clone, serde::Serialize)]
pub struct Device {
    pub kind: String,
    pub name: String,
}

impl Device {
    pub fn is_cpu(&self) -> bool {
        self.kind == "cpu"
    }
}

/// One measured case. Every figure covers the same span.
pub struct Row {
    pub case: Case,
    pub started: SystemTime,
    /// How many of the pattern's units ran.
    pub units: u64,
    pub launches: u64,
    pub bytes: Option<u64>,
    pub remote: Timed,
    pub native: Option<Timed>,
    pub counts: Counters,
    pub busy: Duration,
    /// In nanoseconds. Waits for room in the queue are left out.
    pub waits: Histogram<u64>,
    pub timeline: Timeline,
    /// What the check found wrong, on either side.
    pub flaw: Option<String>,
}

/// In seconds from the row's start.
#[derive(Default)]
pub struct Timeline {
    pub busy: Vec<Range<f64>>,
    pub waiting: Vec<Range<f64>>,
}

impl Row {
    /// Whether it ran less than the full size.
    pub fn is_projected(&self) -> bool {
        self.units < self.case.full_units()
    }

    /// Seconds at full size.
    pub fn full_time(&self) -> f64 {
        self.remote.projected(self.scale())
    }

    pub fn full_native_time(&self) -> Option<f64> {
        self.native.map(|native| native.projected(self.scale()))
    }

    pub fn slowdown(&self) -> Option<f64> {
        Some(self.full_time() / self.full_native_time().filter(|&native| native > 0.0)?)
    }

    /// The share of the time at full size in which the device has work, from 0 to 1.
    pub fn busy_share(&self) -> f64 {
        let busy = self.busy.as_secs_f64() * self.scale();
        (busy / self.full_time().max(f64::MIN_POSITIVE)).min(1.0)
    }

    /// The time that this share of the waits stayed within.
    pub fn wait(&self, quantile: f64) -> Option<Duration> {
        let nanos = self.waits.value_at_quantile(quantile);
        (!self.waits.is_empty()).then(|| Duration::from_nanos(nanos))
    }

    fn scale(&self) -> f64 {
        self.case.full_units() as f64 / self.units as f64
    }
}

#[cfg(test)]
pub mod samples {
    use farwarp_benches::WORKLOADS;

    use super::*;

    /// A row at 70 ms that ran `units` in `millis`, of which the device was busy for `busy_millis`.
    pub fn row(pattern: &str, policy: Policy, units: u64, millis: u64, busy_millis: u64) -> Row {
        let workload = WORKLOADS[0];
        let rtt = Duration::from_millis(70);
        let busy = Duration::from_millis(busy_millis);
        Row {
            case: Case {
                workload,
                pattern: (workload.patterns.iter().find(|one| one.name == pattern)).unwrap(),
                policy,
                size: Size {
                    steps: 1000,
                    kernels: 1000,
                    jobs: 8,
                    floats: None,
                    requests: 32,
                    bytes: 1,
                    interpreted: false,
                },
                rtt,
                timeline: None,
            },
            started: SystemTime::UNIX_EPOCH,
            units,
            launches: units * 1000,
            bytes: None,
            remote: Timed {
                time: Duration::from_millis(millis),
                once: if policy == Policy::Deferred {
                    rtt
                } else {
                    Duration::ZERO
                },
            },
            native: Some(Timed {
                time: busy,
                once: Duration::ZERO,
            }),
            counts: Counters::default(),
            busy,
            waits: Histogram::new(3).unwrap(),
            timeline: Timeline::default(),
            flaw: None,
        }
    }

    pub fn results(device: &str, rows: Vec<Row>) -> Results {
        Results {
            device: Device {
                kind: "cuda".into(),
                name: device.into(),
            },
            link: LinkConfig::default(),
            rows,
            complete: true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::samples::row;
    use super::*;

    #[test]
    fn a_projection_scales_all_but_what_is_paid_once() {
        let strict = row("graph", Policy::Strict, 10, 720, 20);
        assert!((strict.full_time() - 72.0).abs() < 1e-9);
        assert!((strict.slowdown().unwrap() - 36.0).abs() < 1e-9);

        let deferred = row("graph", Policy::Deferred, 100, 270, 200);
        assert!((deferred.full_time() - 2.07).abs() < 1e-9);
        assert!((deferred.busy_share() - 2.0 / 2.07).abs() < 1e-9);
    }

    #[test]
    fn a_full_size_row_is_shown_as_measured() {
        let whole = row("graph", Policy::Deferred, 1000, 1870, 1800);
        assert!(!whole.is_projected());
        assert!((whole.full_time() - 1.87).abs() < 1e-9);
    }
}
