//! Which lines of a program wait for the GPU, and how much of that is the network's doing.
//!
//! Profiling is off by default, and then costs one branch in each wait. Turn it on with
//! [`ContextBuilder::profile`](crate::ContextBuilder::profile):
//!
//! ```
//! use std::time::Duration;
//! use farwarp::{driver::CudaContext, profile::Detail};
//! # farwarp_testkit::doctest();
//!
//! let gpu = CudaContext::builder().profile(Detail::Lines).connect()?;
//! let stream = gpu.default_stream();
//! let values = stream.clone_htod(&[1, 2, 3])?;
//! for _ in 0..5 {
//!     stream.clone_dtoh(&values)?;
//! }
//!
//! let profile = gpu.take_profile().expect("profiling is on");
//! let reads = profile.lines().find(|line| line.kind() == "read").unwrap();
//! assert_eq!(reads.count(), 5);
//! println!("{profile}");
//! println!("70 ms away: {:?}", profile.predict(Duration::from_millis(70)));
//! # Ok::<(), farwarp::driver::DriverError>(())
//! ```
//!
//! Or leave the program as it is and set a variable:
//!
//! | Variable | Effect |
//! |---|---|
//! | `FARWARP_PROFILE=-` | Each session prints its report on standard error when it ends. |
//! | `FARWARP_PROFILE=FILE` | Each session appends its report to the file. |
//! | `FARWARP_PROFILE=FILE.jsonl` | Sessions append data as they run, for [`Profile::load`]. |
//! | `FARWARP_PROFILE_TIMELINE=1` | That data includes the timeline. |

mod advice;
mod export;
mod forecast;
mod line;
mod recorder;
mod report;
mod store;
mod tally;
mod timeline;

#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime};

pub use line::Line;
pub use timeline::Span;

pub(crate) use line::WaitKind;
pub(crate) use recorder::{Recorder, Wait};

use forecast::Forecast;

/// How much a profile records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Detail {
    /// Totals and percentiles for each source line that waits.
    Lines,
    /// Also when each wait happened and when the GPU had work, up to 200,000 spans.
    Timeline,
}

/// The waits of one or more sessions. Printing it gives the report: the lines that waited,
/// advice, and the predicted run time at other round trips.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    sessions: Vec<Session>,
    /// The most time first.
    lines: Vec<Line>,
    spans: Vec<Span>,
    spans_omitted: u64,
    run_time: Option<Duration>,
}

/// A stretch of one session. Times are nanoseconds since the Unix epoch.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
struct Session {
    id: SessionId,
    start_ns: u64,
    end_ns: u64,
    rtt_ns: Option<u64>,
    busy_ns: u64,
    forecast: Forecast,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
struct SessionId {
    process: u32,
    /// Counts the sessions of that process.
    number: u32,
}

impl Profile {
    /// Every source line that waited, the one that lost the most time first.
    pub fn lines(&self) -> impl Iterator<Item = &Line> {
        self.lines.iter().filter(|line| line.count() > 0)
    }

    /// Waits and GPU activity, if recorded with [`Detail::Timeline`].
    pub fn timeline(&self) -> impl Iterator<Item = &Span> {
        self.spans.iter()
    }

    /// When the profile begins.
    pub fn start(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.start_ns())
    }

    /// The time that the profile covers.
    pub fn run_time(&self) -> Duration {
        let end_ns = self.sessions.iter().map(|session| session.end_ns).max();
        let covered = end_ns.unwrap_or(0).saturating_sub(self.start_ns());
        self.run_time.unwrap_or(Duration::from_nanos(covered))
    }

    /// Bases the report and predictions on the whole program's run time, which may be longer than
    /// its sessions'.
    #[must_use]
    pub fn with_run_time(mut self, run_time: Duration) -> Self {
        self.run_time = Some(run_time);
        self
    }

    /// The shortest round trip to the gateway that was measured.
    pub fn rtt(&self) -> Option<Duration> {
        let rtts = self.sessions.iter().filter_map(|session| session.rtt_ns);
        rtts.min().map(Duration::from_nanos)
    }

    /// How long the GPU had unfinished work, added up over the sessions.
    pub fn gpu_busy(&self) -> Duration {
        let each = self.sessions.iter().map(|session| session.busy_ns);
        Duration::from_nanos(each.fold(0, u64::saturating_add))
    }

    /// The run time of the same program, were the round trip `rtt`.
    ///
    /// It accounts for waits that overlap, and for bulk transfers moving one TCP window of 4 MiB
    /// per round trip. Time spent polling counts as the program's own, so a program that polls in
    /// a loop suffers more from distance than predicted.
    pub fn predict(&self, rtt: Duration) -> Duration {
        let run_time = self.run_time();
        let seconds = run_time.as_secs_f64() + forecast::extra_seconds(&self.sessions, rtt);
        let network = self.lines().map(Line::network);
        let floor = run_time.saturating_sub(network.fold(Duration::ZERO, Duration::saturating_add));
        Duration::try_from_secs_f64(seconds.max(floor.as_secs_f64())).unwrap_or(Duration::MAX)
    }

    fn start_ns(&self) -> u64 {
        let starts = self.sessions.iter().map(|session| session.start_ns);
        starts.min().unwrap_or(0)
    }

    fn absorb(&mut self, other: Self) {
        for part in other.sessions {
            match self.sessions.iter_mut().rfind(|known| known.id == part.id) {
                // A process id can be used again, but only a session's own parts meet exactly.
                Some(known) if known.end_ns == part.start_ns => known.extend(&part),
                _ => self.sessions.push(part),
            }
        }
        for line in other.lines {
            match self
                .lines
                .iter_mut()
                .find(|known| known.is_same_call(&line))
            {
                Some(known) => known.absorb(line),
                None => self.lines.push(line),
            }
        }
        self.lines.sort_by(Line::most_time_first);
        let room = timeline::MAX_SPANS.saturating_sub(self.spans.len());
        let omitted = other.spans.len().saturating_sub(room) as u64;
        self.spans_omitted =
            (self.spans_omitted.saturating_add(other.spans_omitted)).saturating_add(omitted);
        self.spans.extend(other.spans.into_iter().take(room));
    }
}

impl Session {
    fn extend(&mut self, next: &Self) {
        self.end_ns = next.end_ns;
        self.rtt_ns = next.rtt_ns.or(self.rtt_ns);
        self.busy_ns = self.busy_ns.saturating_add(next.busy_ns);
        self.forecast.add(&next.forecast);
    }
}

fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}
