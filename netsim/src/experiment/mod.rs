//! The default command: workloads run natively and through the link, side by side.

pub mod args;
mod console;
pub mod export;
mod output;
pub mod row;
mod runner;
pub mod table;
mod twins;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use farwarp_netsim::interrupt;
use farwarp_netsim::link::{LinkArgs, LinkConfig};

use crate::site::Gateway;
use args::{RunArgs, ascending, parse_jobs, parse_kernels};
use console::Console;
use export::Format;
use output::Outputs;
use row::{Case, Results};
use runner::{News, Runner};
use table::Table;

/// How soon Ctrl-C is noticed, and how often the progress line is drawn.
const TICK: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[group(id = "experiment")]
pub struct Args {
    #[command(flatten)]
    link: LinkArgs,
    #[command(flatten)]
    run: RunArgs,
    /// Launches in a step
    #[arg(long, value_name = "N", default_value_t = args::DEFAULT_KERNELS, value_parser = parse_kernels)]
    #[arg(allow_hyphen_values = true)]
    kernels: u64,
    /// Independent jobs, for the patterns that run several
    #[arg(long, value_name = "N", default_value_t = args::DEFAULT_JOBS, value_parser = parse_jobs)]
    #[arg(allow_hyphen_values = true)]
    jobs: u64,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let link = args.link.config();
    let mut cases = Vec::new();
    for (workload, pattern) in args.run.patterns()? {
        cases.extend(args.run.policies().into_iter().map(|policy| Case {
            workload,
            pattern,
            policy,
            size: args.run.size(args.kernels, args.jobs),
            rtt: link.rtt,
            timeline: None,
        }));
    }
    conduct(&args.run, link, cases, args.run.outputs(), |_| {
        String::new()
    })
}

/// Measures the cases, printing each as it comes, then what `conclude` says, and writes the outputs.
/// Whatever ends the run early, the rows so far are kept.
pub fn conduct(
    args: &RunArgs,
    link: LinkConfig,
    cases: Vec<Case>,
    outputs: Vec<(Format, Option<PathBuf>)>,
    conclude: impl Fn(&Results) -> String,
) -> Result<ExitCode> {
    interrupt::watch(|| {})?;
    let only_table = outputs.iter().all(|(_, path)| path.is_none());
    let outputs = Outputs::open(outputs)?;
    let console = Console::new(outputs.uses_stdout());
    console.progress(0, cases.len(), "starting");
    let gateway = Arc::new(args.site.open().inspect_err(|_| console.clear())?);

    let rtts = ascending(&cases.iter().map(|case| case.rtt).collect::<Vec<_>>());
    let mut watcher = Watcher {
        table: Table::new(&cases, console.has_colour()),
        console,
        link_text: table::describe_link(&link, &rtts),
        link: link.clone(),
        why_this_device: gateway.why_this_device().map(String::from),
        total: cases.len(),
        only_table,
        results: None,
    };
    let news = spawn(gateway.clone(), args, link, cases)?;
    let outcome = watcher.follow(&news);
    watcher.console.clear();
    gateway.stop();

    let written = match &watcher.results {
        Some(results) if !results.rows.is_empty() => {
            let ending = watcher.table.legend(results) + &conclude(results);
            watcher.console.print(&ending);
            outputs.write(results)
        }
        _ => {
            drop(outputs);
            Ok(())
        }
    };
    let rows = watcher.results.map_or(Vec::new(), |results| results.rows);
    if interrupt::requested() {
        eprintln!(
            "netsim: interrupted after {} of {} rows",
            rows.len(),
            watcher.total
        );
    }
    outcome.and(written)?;
    if let Some((case, flaw)) = (rows.iter()).find_map(|row| Some((row.case, row.flaw.as_ref()?))) {
        let (pattern, policy) = (case.pattern.name, case.policy.name());
        bail!("{pattern} ({policy}) gave a wrong result: {flaw}");
    }
    interrupt::exit_if_requested();
    Ok(ExitCode::SUCCESS)
}

/// Measures on a thread of its own, so that Ctrl-C need not wait for a row to end.
fn spawn(
    gateway: Arc<Gateway>,
    args: &RunArgs,
    link: LinkConfig,
    cases: Vec<Case>,
) -> Result<Receiver<News>> {
    let (sender, news) = mpsc::channel();
    let (budget, native) = (args.budget.0, !args.no_native && gateway.is_embedded());
    let measure = move || {
        let outcome = Runner::new(&gateway, link, budget, native, &sender).run(&cases);
        _ = sender.send(News::Ended(outcome));
    };
    (std::thread::Builder::new().name("experiment".into()))
        .spawn(measure)
        .context("cannot start a thread")?;
    Ok(news)
}

struct Watcher {
    console: Console,
    table: Table,
    link: LinkConfig,
    link_text: String,
    why_this_device: Option<String>,
    total: usize,
    /// With no file to write, there is no point in going on once the table's reader has gone.
    only_table: bool,
    results: Option<Results>,
}

impl Watcher {
    fn follow(&mut self, news: &Receiver<News>) -> Result<()> {
        let mut activity = "connecting".to_owned();
        while !(self.only_table && self.console.is_closed()) {
            let done = self.results.as_ref().map_or(0, |all| all.rows.len());
            self.console.progress(done, self.total, &activity);
            match news.recv_timeout(TICK) {
                Ok(News::Device(device)) => {
                    self.console.print(&self.table.preamble(
                        &device,
                        self.why_this_device.as_deref(),
                        &self.link_text,
                    ));
                    self.results = Some(Results {
                        device,
                        link: self.link.clone(),
                        rows: Vec::new(),
                        complete: false,
                    });
                }
                Ok(News::Row(row)) => {
                    self.console.print(&self.table.row(&row));
                    let results = self
                        .results
                        .as_mut()
                        .context("a row came before its device")?;
                    results.rows.push(*row);
                    results.complete = results.rows.len() == self.total;
                }
                // Ctrl-C may have reached a worker first, and failed the row that way.
                _ if interrupt::requested() => break,
                Ok(News::Doing(text)) => activity = text,
                Ok(News::Ended(outcome)) => return outcome,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => bail!("the experiment's thread panicked"),
            }
        }
        Ok(())
    }
}
