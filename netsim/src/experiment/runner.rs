//! Measures cases one at a time, with nothing else of ours on the device.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::mpsc::Sender;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use farwarp::SyncPolicy;
use farwarp::profile::{Detail, Profile, Span};
use farwarp_benches::gpu::{Cuda, Local, Remote};
use farwarp_benches::pace::{self, Fit, Pace};
use farwarp_benches::{Size, Waits};
use farwarp_netsim::link::LinkConfig;
use farwarp_netsim::units::format_duration;
use hdrhistogram::Histogram;

use super::row::{Case, Device, Policy, Row, Timeline};
use super::twins::Twins;
use crate::site::{Gateway, Route};

/// What the runner tells whoever shows the results.
pub enum News {
    /// It comes once, before any row.
    Device(Device),
    Doing(String),
    Row(Box<Row>),
    Ended(Result<()>),
}

/// What a session is set up for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Settings {
    policy: Policy,
    merging: bool,
    traced: bool,
}

impl Settings {
    fn of(case: &Case) -> Self {
        Self {
            policy: case.policy,
            merging: case.pattern.merging,
            traced: case.timeline.is_some(),
        }
    }
}

pub struct Runner<'a> {
    gateway: &'a Gateway,
    link: LinkConfig,
    budget: Option<Duration>,
    wants_native: bool,
    news: &'a Sender<News>,
    device: Option<Device>,
    twins: Option<Twins>,
    /// Rows share sessions, since one that starts or ends keeps the device busy for a while.
    sessions: HashMap<Settings, Remote>,
    /// Units that fit in the budget on this link, for patterns to which the policy is all one.
    fits: HashMap<(&'static str, Size), Fit>,
}

impl<'a> Runner<'a> {
    pub fn new(
        gateway: &'a Gateway,
        link: LinkConfig,
        budget: Option<Duration>,
        wants_native: bool,
        news: &'a Sender<News>,
    ) -> Self {
        Self {
            gateway,
            link,
            budget,
            wants_native,
            news,
            device: None,
            twins: None,
            sessions: HashMap::new(),
            fits: HashMap::new(),
        }
    }

    pub fn run(mut self, cases: &[Case]) -> Result<()> {
        for cases in cases.chunk_by(|a, b| a.rtt == b.rtt) {
            self.link.rtt = cases[0].rtt;
            self.fits.clear();
            let route = self.gateway.route(&self.link)?;
            let measured = cases.iter().try_for_each(|case| {
                let row = Box::new(self.measure(*case, &route)?);
                self.news.send(News::Row(row)).ok().context("stopped")
            });
            // Also after a failure, which a dropped session would report a second time.
            let closed = self.sessions.drain().map(|(_, gpu)| gpu.context().close());
            let closed: Vec<_> = closed.collect();
            measured?;
            closed.into_iter().collect::<Result<(), _>>()?;
        }
        Ok(())
    }

    /// Opens a session in place of any with these settings. The old one's worker is gone by the
    /// time that the new one's has started.
    fn connect(&mut self, route: &Route, settings: Settings) -> Result<Remote> {
        if let Some(old) = self.sessions.remove(&settings) {
            old.context().close()?;
        }
        _ = self.news.send(News::Doing("connecting".into()));
        let context = (route.builder())
            .sync(match settings.policy {
                Policy::Strict => SyncPolicy::Strict,
                Policy::Deferred => SyncPolicy::Deferred,
            })
            .merge_steering(settings.merging)
            .profile(if settings.traced {
                Detail::Timeline
            } else {
                Detail::Lines
            })
            .connect()?;
        if self.device.is_none() {
            let device = Device {
                kind: context.session_info().device_kind().to_string(),
                name: context.name()?,
            };
            _ = self.news.send(News::Device(device.clone()));
            if self.wants_native {
                self.twins = Some(Twins::new(match device.is_cpu() {
                    true => Local::Cpu,
                    false => Local::Cuda(Cuda::open(context.ordinal())?),
                }));
            }
            self.device = Some(device);
        }
        let gpu = Remote::new(context);
        self.sessions.insert(settings, gpu.clone());
        Ok(gpu)
    }

    fn measure(&mut self, mut case: Case, route: &Route) -> Result<Row> {
        let settings = Settings::of(&case);
        let mut gpu = match self.sessions.get(&settings) {
            Some(gpu) => gpu.clone(),
            None => self.connect(route, settings)?,
        };
        case.size.interpreted = self.device.as_ref().is_some_and(Device::is_cpu);
        _ = self
            .news
            .send(News::Doing(format!("{}: sizing", label(&case))));
        let fit = self.fit(&case, &gpu).with_context(|| label(&case))?;
        if !case.pattern.reloads && gpu.context().counters().launches() > 0 {
            gpu = self.connect(route, settings)?;
        }
        self.time(case, &gpu, fit).with_context(|| label(&case))
    }

    fn time(&mut self, case: Case, gpu: &Remote, fit: Fit) -> Result<Row> {
        let news = self.news;
        let doing = |part| _ = news.send(News::Doing(format!("{}: {part}", label(&case))));
        let context = gpu.context();

        doing("preparing");
        let mut program = (case.pattern.remote)(gpu, &case.size)?;
        program.ready(fit.units)?;

        doing("remote");
        let before = context.counters();
        context.take_profile();
        let started = SystemTime::now();
        let mut pace = Pace::start(fit.units, self.budget.filter(|_| !case.runs_ahead()));
        program.run(&mut pace)?;
        let mut remote = pace.timed();
        let profile = context.take_profile().unwrap_or_default();
        let counts = context.counters().since(&before);

        if case.runs_ahead() {
            remote = remote.with_estimate(self.latency(gpu) + fit.set_up);
        }

        let mut row = Row {
            case,
            started,
            units: pace.units(),
            launches: program.launches(),
            bytes: program.bytes(),
            remote,
            native: None,
            busy: counts.device_busy().min(remote.time),
            counts,
            waits: waits(&profile)?,
            timeline: timeline(&profile, case.timeline.unwrap_or_default()),
            flaw: program.check()?,
        };
        // The program is dropped only after this, since the gateway's clearing up would disturb it.
        if let Some(twins) = &mut self.twins {
            doing("native");
            let (timed, flaw) = twins.run(&case, &self.link, row.units)?;
            row.native = Some(timed);
            row.flaw = row.flaw.or(flaw);
        }
        Ok(row)
    }

    /// The most units that the case may run, so that neither side outlasts the budget.
    fn fit(&mut self, case: &Case, gpu: &Remote) -> Result<Fit> {
        let full = case.full_units();
        let mut fit = Fit {
            units: full,
            set_up: Duration::ZERO,
        };
        let Some(budget) = self.budget else {
            return Ok(fit);
        };
        let key = (case.pattern.name, case.size);
        if let Some(&fit) = self.fits.get(&key) {
            return Ok(fit);
        }
        if case.runs_ahead() {
            let mut program = (case.pattern.remote)(gpu, &case.size)?;
            let pilot = |units| Ok(pace::time(&mut *program, units)?.time);
            fit = pace::fit(pilot, case.pattern.pilot, full, budget, self.latency(gpu))?;
        }
        if let Some(twins) = &mut self.twins {
            fit.units = fit.units.min(twins.fit(case, &self.link, budget)?);
        }
        if case.pattern.waits == Waits::AtTheEnd {
            self.fits.insert(key, fit);
        }
        Ok(fit)
    }

    /// The whole path's round trip, a real network's included.
    fn latency(&self, gpu: &Remote) -> Duration {
        match self.gateway.is_embedded() {
            true => self.link.rtt,
            false => gpu
                .context()
                .counters()
                .round_trip_time()
                .max(self.link.rtt),
        }
    }
}

fn label(case: &Case) -> String {
    let (pattern, policy) = (case.pattern.name, case.policy.name());
    format!("{pattern} ({policy}) at {}", format_duration(case.rtt))
}

fn waits(profile: &Profile) -> Result<Histogram<u64>> {
    let mut histogram = Histogram::new(3)?;
    for line in profile.lines().filter(|line| line.kind() != "queue") {
        for (wait, count) in line.distribution() {
            histogram.record_n(wait.as_nanos() as u64, count)?;
        }
    }
    Ok(histogram)
}

/// The spans within `window` of the profile's start.
fn timeline(profile: &Profile, window: Duration) -> Timeline {
    let origin = profile.start();
    let clip = |span: &Span| -> Option<Range<f64>> {
        let [start, end] = [span.start(), span.start() + span.duration()].map(|moment| {
            moment
                .duration_since(origin)
                .unwrap_or_default()
                .min(window)
        });
        (start < end).then_some(start.as_secs_f64()..end.as_secs_f64())
    };
    let spans = |wanted: fn(&Span) -> bool| {
        let spans = profile.timeline().filter(|span| wanted(span));
        spans.filter_map(clip).collect()
    };
    Timeline {
        busy: spans(Span::is_gpu),
        waiting: spans(Span::is_wait),
    }
}
