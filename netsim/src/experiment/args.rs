//! The flags that say what to run, shared by an experiment and a sweep.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::builder::{PossibleValue, PossibleValuesParser};
use farwarp_benches::{Pattern, Size, WORKLOADS, Workload, grouped};
use farwarp_netsim::units::{parse_period, parse_size};

use super::export::Format;
use super::row::Policy;
use crate::site::SiteArgs;

pub const DEFAULT_KERNELS: u64 = 1000;
pub const DEFAULT_JOBS: u64 = 8;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Run")]
pub struct RunArgs {
    #[command(flatten)]
    pub site: SiteArgs,
    /// What to run [default: launch, or those of the patterns]
    #[arg(long, value_name = "W,…", value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(|workload| workload.name)))]
    workload: Vec<String>,
    /// Only these ways of writing the workload [default: all]
    #[arg(long, value_name = "P,…", value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = pattern_names())]
    pattern: Vec<String>,
    /// Sync policies
    #[arg(long, value_name = "S,…", value_delimiter = ',', ignore_case = true)]
    #[arg(default_value = "strict,deferred")]
    sync: Vec<Policy>,
    /// Steps at full size
    #[arg(
        long,
        value_name = "N",
        default_value = "1000",
        allow_hyphen_values = true
    )]
    #[arg(value_parser = parse_count::<1_000_000_000>)]
    steps: u64,
    /// Floats that one kernel covers [default: 500000, or 4096 a request; fewer on the CPU device]
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    #[arg(value_parser = parse_count::<250_000_000>)]
    floats: Option<u64>,
    /// Requests in a steering batch
    #[arg(
        long,
        value_name = "N",
        default_value = "32",
        allow_hyphen_values = true
    )]
    #[arg(value_parser = parse_count::<4096>)]
    requests: u64,
    /// Size of a transfer
    #[arg(
        long,
        value_name = "SIZE",
        default_value = "256MiB",
        allow_hyphen_values = true
    )]
    #[arg(value_parser = parse_bytes)]
    bytes: u64,
    /// A row that would take longer runs fewer launches; `none` runs all at full size
    #[arg(
        long,
        value_name = "TIME",
        default_value = "2s",
        allow_hyphen_values = true
    )]
    #[arg(value_parser = parse_budget)]
    pub budget: Budget,
    /// Leave out the native runs
    #[arg(long)]
    pub no_native: bool,
    /// Write the rows as JSON; `-` is standard output
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    json: Option<PathBuf>,
    /// Write the rows as CSV
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    csv: Option<PathBuf>,
    /// Write each row's waits as an HdrHistogram log
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    hdr_log: Option<PathBuf>,
}

#[derive(Clone, Copy)]
pub struct Budget(pub Option<Duration>);

pub type Choice = (&'static Workload, &'static Pattern);

impl RunArgs {
    /// The chosen patterns, in the catalog's order. A named workload with no named pattern gives
    /// all of its own.
    pub fn patterns(&self) -> Result<Vec<Choice>> {
        let among = |names: &[String], name| names.iter().any(|one| one.eq_ignore_ascii_case(name));
        let by_default = self.workload.is_empty() && self.pattern.is_empty();
        let mut chosen = Vec::new();
        for (index, &workload) in WORKLOADS.iter().enumerate() {
            let all = workload.patterns.iter();
            let named: Vec<_> =
                (all.clone().filter(|one| among(&self.pattern, one.name))).collect();
            let wanted = among(&self.workload, workload.name) || (by_default && index == 0);
            match named.first() {
                Some(stray) if !wanted && !self.workload.is_empty() => bail!(
                    "the pattern `{}` belongs to the workload `{}`, which --workload leaves out",
                    stray.name,
                    workload.name
                ),
                Some(_) => chosen.extend(named.into_iter().map(|pattern| (workload, pattern))),
                None if wanted => chosen.extend(all.map(|pattern| (workload, pattern))),
                None => {}
            }
        }
        Ok(chosen)
    }

    /// Strict first.
    pub fn policies(&self) -> Vec<Policy> {
        ascending(&self.sync)
    }

    /// The device is not known yet, so the runner fills in `interpreted`.
    pub fn size(&self, kernels: u64, jobs: u64) -> Size {
        Size {
            steps: self.steps,
            kernels,
            jobs,
            floats: self.floats.map(|floats| floats as u32),
            requests: self.requests as u32,
            bytes: self.bytes,
            interpreted: false,
        }
    }

    pub fn outputs(&self) -> Vec<(Format, Option<PathBuf>)> {
        vec![
            (Format::JSON, self.json.clone()),
            (Format::CSV, self.csv.clone()),
            (Format::HDR_LOG, self.hdr_log.clone()),
        ]
    }
}

/// Sorted, and each value once.
pub fn ascending<T: Ord + Copy>(values: &[T]) -> Vec<T> {
    let mut values = values.to_vec();
    values.sort();
    values.dedup();
    values
}

fn pattern_names() -> PossibleValuesParser {
    let values = WORKLOADS.iter().flat_map(|workload| {
        workload.patterns.iter().map(|pattern| {
            PossibleValue::new(pattern.name).help(format!("{}: {}", workload.name, pattern.about))
        })
    });
    PossibleValuesParser::new(values)
}

pub fn parse_kernels(text: &str) -> Result<u64, String> {
    parse_count::<1_000_000>(text)
}

pub fn parse_jobs(text: &str) -> Result<u64, String> {
    parse_count::<1024>(text)
}

fn parse_count<const MOST: u64>(text: &str) -> Result<u64, String> {
    match text.trim().replace('_', "").parse() {
        Ok(count) if (1..=MOST).contains(&count) => Ok(count),
        _ if text.contains(',') => Err(format!(
            "`{text}` is not one number; write it like 1000, or give a list to `netsim sweep`"
        )),
        _ => Err(format!(
            "`{text}` is not a whole number from 1 to {}; write it like 100",
            grouped(MOST)
        )),
    }
}

fn parse_bytes(text: &str) -> Result<u64, String> {
    match parse_size(text)? {
        0 => Err(format!("`{text}` would move nothing; write it like 256MiB")),
        bytes => Ok(bytes),
    }
}

fn parse_budget(text: &str) -> Result<Budget, String> {
    if matches!(text.trim(), "none" | "unlimited" | "off") {
        return Ok(Budget(None));
    }
    match parse_period(text) {
        Ok(budget) => Ok(Budget(Some(budget))),
        Err(problem) => Err(format!("{problem}, or `none` for full size")),
    }
}
