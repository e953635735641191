//! Native runs, each made once however many rows are compared with it.

use std::any::Any;
use std::cell::Cell;
use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use farwarp_benches::gpu::Local;
use farwarp_benches::pace::{self, Fit, Timed};
use farwarp_benches::{Native, Program, Size};
use farwarp_netsim::link::{Link, LinkConfig};

use super::row::Case;

/// A twin's name and size, and the round trip of its link if it uses one.
type Key = (&'static str, Size, Option<Duration>);

pub struct Twins {
    device: Local,
    /// Units that fit in the budget.
    fits: HashMap<Key, u64>,
    runs: HashMap<(Key, u64), (Timed, Option<String>)>,
}

impl Twins {
    pub fn new(device: Local) -> Self {
        Self {
            device,
            fits: HashMap::new(),
            runs: HashMap::new(),
        }
    }

    /// How many units the case's twin does within `budget`.
    pub fn fit(&mut self, case: &Case, link: &LinkConfig, budget: Duration) -> Result<u64> {
        if let Some(&units) = keys(case).iter().find_map(|key| self.fits.get(key)) {
            return Ok(units);
        }
        let (mut program, key) = self.prepare(case, link)?;
        let pilot = |units| Ok(pace::time(&mut *program, units)?.time);
        let latency = key.2.unwrap_or_default();
        let Fit { units, .. } = pace::fit(
            pilot,
            case.pattern.pilot,
            case.full_units(),
            budget,
            latency,
        )?;
        self.fits.insert(key, units);
        Ok(units)
    }

    /// Times exactly `units`, and says what was wrong with the result, if anything.
    pub fn run(
        &mut self,
        case: &Case,
        link: &LinkConfig,
        units: u64,
    ) -> Result<(Timed, Option<String>)> {
        if let Some(run) = keys(case)
            .iter()
            .find_map(|&key| self.runs.get(&(key, units)))
        {
            return Ok(run.clone());
        }
        let (mut program, key) = self.prepare(case, link)?;
        let mut timed = pace::time(&mut *program, units)?;
        if let Some(rtt) = key.2 {
            timed = timed.with_estimate(rtt);
        }
        let run = (
            timed,
            program.check()?.map(|flaw| format!("natively, {flaw}")),
        );
        self.runs.insert((key, units), run.clone());
        Ok(run)
    }

    fn prepare(&self, case: &Case, link: &LinkConfig) -> Result<(Box<dyn Program>, Key)> {
        let uses_link = Cell::new(false);
        let detour = |service| -> Result<(_, Box<dyn Any>)> {
            uses_link.set(true);
            // Bare TCP would not survive a cut.
            let uncut = LinkConfig {
                cut_every: None,
                ..link.clone()
            };
            if link.is_direct() {
                return Ok((service, Box::new(())));
            }
            let link = Link::start(uncut, service)?;
            Ok((link.local_addr(), Box::new(link)))
        };
        let native = Native {
            device: &self.device,
            detour: &detour,
        };
        let program = (case.pattern.native)(&native, &case.size)?;
        Ok((program, keys(case)[usize::from(uses_link.get())]))
    }
}

fn keys(case: &Case) -> [Key; 2] {
    [None, Some(case.rtt)].map(|rtt| (case.pattern.twin, case.size, rtt))
}
