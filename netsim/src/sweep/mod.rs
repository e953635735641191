//! `netsim sweep`: experiments over round trips, step lengths and job counts, as one page.

mod chart;
mod enough;
mod page;
mod plots;
mod view;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use farwarp_benches::Size;
use farwarp_netsim::link::ConditionArgs;
use farwarp_netsim::units::parse_duration;

use crate::experiment::args::{
    Choice, DEFAULT_JOBS, DEFAULT_KERNELS, RunArgs, ascending, parse_jobs, parse_kernels,
};
use crate::experiment::conduct;
use crate::experiment::export::Format;
use crate::experiment::row::{Case, Policy};
use view::Knob;

/// A timeline covers this many round trips, and at least [`SHORTEST_TIMELINE`].
const TIMELINE_TRIPS: u32 = 5;
const SHORTEST_TIMELINE: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
#[command(mut_arg("budget", |arg| arg.default_value("500ms")))]
pub struct Args {
    /// Round-trip times
    #[arg(long, value_name = "TIME,…", value_delimiter = ',', value_parser = parse_duration)]
    #[arg(default_value = "0,1ms,10ms,70ms", allow_hyphen_values = true)]
    rtt: Vec<Duration>,
    /// Launches between syncs, for `reduced` and `graph` [default: 1,10,100,1000]
    #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = parse_kernels)]
    #[arg(allow_hyphen_values = true)]
    kernels: Vec<u64>,
    /// Numbers of jobs, for `interleaved` and `pool` [default: 1,2,8,16]
    #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = parse_jobs)]
    #[arg(allow_hyphen_values = true)]
    jobs: Vec<u64>,
    /// Write the page, which needs no other file and no network
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    report: Option<PathBuf>,
    /// Write the plot of slowdown against round trip as SVG
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    run: RunArgs,
    #[command(flatten)]
    link: ConditionArgs,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let rtts = ascending(&args.rtt);
    let patterns = args.run.patterns()?;
    let kernels = values(Knob::Kernels, &args.kernels, &[1, 10, 100, 1000], &patterns)?;
    let jobs = values(Knob::Jobs, &args.jobs, &[1, 2, 8, 16], &patterns)?;
    let base = (args.run).size(usual(&kernels, DEFAULT_KERNELS), usual(&jobs, DEFAULT_JOBS));
    let policies = args.run.policies();

    let mut cases = Vec::new();
    for &rtt in &rtts {
        let window = (rtt * TIMELINE_TRIPS).max(SHORTEST_TIMELINE);
        let timeline = (Some(&rtt) == rtts.last()).then_some(window);
        let mut add = |size: Size, policies: &[Policy], knob: Option<Knob>| {
            for &(workload, pattern) in &patterns {
                if knob.is_none_or(|knob| knob.patterns().contains(&pattern.name)) {
                    cases.extend(policies.iter().map(|&policy| Case {
                        workload,
                        pattern,
                        policy,
                        size,
                        rtt,
                        timeline,
                    }));
                }
            }
        };
        add(base, &policies, None);
        for &kernels in kernels.iter().filter(|&&kernels| kernels != base.kernels) {
            // The same launches, cut into steps of another length.
            let steps = (base.steps * base.kernels).div_ceil(kernels);
            add(
                Size {
                    steps,
                    kernels,
                    ..base
                },
                &policies,
                Some(Knob::Kernels),
            );
        }
        for &jobs in jobs.iter().filter(|&&jobs| jobs != base.jobs) {
            // These patterns never synchronize, so one policy tells all.
            add(Size { jobs, ..base }, &policies[..1], Some(Knob::Jobs));
        }
    }

    let mut outputs = args.run.outputs();
    outputs.push((Format::new("--report", page::render), args.report.clone()));
    outputs.push((Format::new("--plot", plots::standalone), args.plot.clone()));
    conduct(
        &args.run,
        args.link.config(rtts[0]),
        cases,
        outputs,
        enough::as_text,
    )
}

/// The knob's values: those given, or else `default`.
fn values(knob: Knob, given: &[u64], default: &[u64], patterns: &[Choice]) -> Result<Vec<u64>> {
    let given = ascending(given);
    let applies = (patterns.iter()).any(|(_, pattern)| knob.patterns().contains(&pattern.name));
    if given.len() > 1 && !applies {
        let (flag, names) = (knob.flag(), knob.patterns().join("` or `"));
        bail!("a list for {flag} needs the pattern `{names}`; add one, or give one number");
    }
    Ok(if given.is_empty() {
        default.to_vec()
    } else {
        given
    })
}

/// The value at which every pattern runs: an experiment's own if it is listed, or the largest.
fn usual(values: &[u64], default: u64) -> u64 {
    match values.last() {
        Some(&largest) if !values.contains(&default) => largest,
        _ => default,
    }
}
