use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use farwarp::driver::CudaContext;
use farwarp_fluid::{Cavity, Convergence, Scheme, ghia, picture};
use serde_json::json;

/// Simulates a lid-driven cavity on the GPU at FARWARP_URL, and draws it.
#[derive(Parser)]
#[command(version, allow_negative_numbers = true)]
struct Args {
    /// Cells along a side
    #[arg(long, default_value_t = 64)]
    side: u32,
    /// Lid speed times width, over viscosity
    #[arg(long, default_value_t = ghia::REYNOLDS)]
    reynolds: f32,
    /// How long the lid moves, in widths travelled
    #[arg(long, default_value_t = 20.0)]
    time: f32,
    /// Who tests the pressure for convergence
    #[arg(long, value_enum, default_value_t = Convergence::OnDevice)]
    pattern: Convergence,
    /// The PNG to write
    #[arg(long, value_name = "FILE", default_value = "cavity.png")]
    picture: PathBuf,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

fn main() -> ExitCode {
    if let Err(error) = run(&Args::parse()) {
        eprintln!("farwarp-fluid: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(args: &Args) -> Result<()> {
    let scheme = Scheme::new(args.side, args.reynolds)?;
    let steps = (args.time / scheme.time_step).ceil();
    ensure!(
        (1.0..=1e9).contains(&steps),
        "--time {} makes {steps} steps, and a run has from 1 to a billion",
        args.time
    );
    let cannot_write = || format!("cannot write {}", args.picture.display());
    let gpu = CudaContext::new(0)?;
    // Fails before the long run, and spares an earlier picture until there is a new one.
    (OpenOptions::new().create(true).append(true))
        .open(&args.picture)
        .with_context(cannot_write)?;

    let started = Instant::now();
    let cavity = Cavity::new(gpu.default_stream(), scheme)?;
    (0..steps as u32).try_for_each(|_| cavity.step(args.pattern))?;
    let field = cavity.field()?;
    let (seconds, round_trips) = (
        started.elapsed().as_secs_f64(),
        gpu.counters().round_trips(),
    );
    let device = gpu.name()?;
    gpu.close()?;
    if let Some(flaw) = field.flaw() {
        bail!("the simulation failed: {flaw}");
    }

    let mut png = Vec::new();
    picture::write(&field, &mut png)?;
    fs::write(&args.picture, png).with_context(cannot_write)?;

    let is_comparable = args.reynolds == ghia::REYNOLDS && args.time >= ghia::STEADY_TIME;
    let errors = is_comparable.then(|| ghia::errors(&field));
    let (steps, passes, mut out) = (field.steps, field.passes, io::stdout());
    if args.json {
        let summary = json!({
            "device": device, "steps": steps, "passes": passes, "seconds": seconds,
            "round_trips": round_trips, "ghia_errors": errors,
        });
        return Ok(writeln!(out, "{summary}")?);
    }
    writeln!(out, "device       {device}")?;
    writeln!(out, "work         {steps} steps, {passes} pressure passes")?;
    writeln!(out, "time         {seconds:.2} s")?;
    writeln!(out, "round trips  {round_trips}")?;
    if let Some([u, v]) = errors.map(|errors| errors.map(|error| 100.0 * error)) {
        let source = "Ghia, Ghia and Shin (1982)";
        writeln!(
            out,
            "error        u {u:.2}%, v {v:.2}% of lid speed, against {source}"
        )?;
    }
    Ok(writeln!(out, "picture      {}", args.picture.display())?)
}
