//! `netsim exec`: the user's own program behind the link, and then its profile.

mod child;
mod trace;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use farwarp::profile::Profile;
use farwarp_gateway::DeviceKind;
use farwarp_netsim::link::{DEFAULT_RTT, Link, LinkArgs, LinkConfig};
use farwarp_netsim::terminal::plain;
use farwarp_netsim::units::format_size;

use crate::site::{Gateway, SiteArgs};
use child::Ending;
use trace::TraceFile;

#[derive(clap::Args)]
#[command(mut_arg("rtt", |arg| {
    arg.help("Round-trip time, such as 70ms or 200us [default: 70ms, or 0 with --gateway]")
}))]
pub struct Args {
    /// The program and its arguments. It finds the gateway through FARWARP_URL
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    program: Vec<OsString>,
    /// Write client, link and device activity as a trace for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    site: SiteArgs,
    #[command(flatten)]
    link: LinkArgs,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    // Ending by the program's signal runs no destructor, so it comes after all else.
    Ok(run_and_report(args)?.pass_on())
}

fn run_and_report(args: &Args) -> Result<Ending> {
    let mut signals = child::catch_signals()?;
    let trace = args.trace.as_deref().map(TraceFile::open).transpose()?;
    let folder = tempfile::tempdir().context("cannot make a temporary folder for the profile")?;
    let profile_path = std::path::absolute(folder.path().join("profile.jsonl"))?;
    std::fs::File::create(&profile_path)?;

    let gateway = args.site.open_warm()?;
    let default_rtt = if gateway.is_embedded() {
        DEFAULT_RTT
    } else {
        Duration::ZERO
    };
    let config = args.link.config_or(default_rtt);
    let route = gateway.route_with(&config, trace.is_some())?;

    let mut program = Command::new(&args.program[0]);
    program.args(&args.program[1..]);
    program.env("FARWARP_PROFILE", &profile_path);
    program.env(
        "FARWARP_PROFILE_TIMELINE",
        if trace.is_some() { "1" } else { "0" },
    );
    route.direct(&mut program);
    let start = Instant::now();
    let ending = child::run(program, &mut signals)?;
    let run_time = start.elapsed();
    if matches!(ending, Ending::NeverRan(_)) {
        return Ok(ending);
    }

    let mut report = format!("\n{}", describe(&gateway, &config, route.link()));
    let outcome = conclude(&profile_path, run_time, trace, route.link(), &mut report);
    // A closed standard error must not replace the program's exit status.
    _ = io::stderr().write_all(report.as_bytes());
    match outcome {
        Err(error) if ending.is_success() => return Err(error),
        Err(error) => _ = writeln!(io::stderr(), "netsim: {error:#}"),
        Ok(()) => {}
    }
    Ok(ending)
}

fn describe(gateway: &Gateway, config: &LinkConfig, link: Option<&Link>) -> String {
    let mut text = match link.map(Link::stats) {
        None => "Link: none added\n".into(),
        Some(stats) => {
            let (up, down) = (format_size(stats.bytes_up), format_size(stats.bytes_down));
            let cuts = config.cut_every.map(|_| format!(", cuts: {}", stats.cuts));
            let cuts = cuts.unwrap_or_default();
            format!("Link: {config}; carried {up} up, {down} down{cuts}\n")
        }
    };
    if let (Some(DeviceKind::Cpu), Some(why)) = (gateway.device_kind(), gateway.why_this_device()) {
        let why = plain(why);
        text += &format!("Device: the CPU ({why}). \"GPU\" times below are the interpreter's.\n");
    }
    text
}

fn conclude(
    profile_path: &Path,
    run_time: Duration,
    trace: Option<TraceFile>,
    link: Option<&Link>,
    report: &mut String,
) -> Result<()> {
    let profile = Profile::load(profile_path)?;
    if profile.run_time().is_zero() {
        *report += "The program opened no Farwarp session, so there is no profile.\n";
        return Ok(());
    }
    let profile = profile.with_run_time(run_time);
    *report += &profile.to_string();
    if link.is_some_and(|link| link.stats().connections == 0) {
        *report += "\nThe program did not use the link. Connect with `CudaContext::new(0)`, or to \
                    the URL in FARWARP_URL.\n";
    }
    if let Some(trace) = trace {
        let name = trace.name();
        trace.write(&profile, &link.map(Link::take_activity).unwrap_or_default())?;
        *report += &format!("\nThe trace is in {name}; open it at ui.perfetto.dev.\n");
    }
    Ok(())
}
