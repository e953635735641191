//! The `netsim` command.

mod exec;
mod experiment;
mod output_file;
mod probe;
mod proxy;
mod site;
mod sweep;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Shows what distance costs a program whose GPU is on another machine.
#[derive(Parser)]
#[command(name = "netsim", version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    experiment: experiment::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Run experiments at several round trips, and plot them on one HTML page
    Sweep(Box<sweep::Args>),
    /// Put the link in front of any TCP service
    Proxy(proxy::Args),
    /// Run your program behind the link, and show which of its lines wait
    Exec(exec::Args),
    /// Check a real gateway and token, and measure the path to it
    Probe(probe::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    farwarp_gateway::run_helper_if_asked();
    run(Cli::parse()).unwrap_or_else(|error| {
        eprintln!("netsim: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    match cli.command {
        Some(Command::Sweep(args)) => sweep::run(&args),
        Some(Command::Proxy(args)) => proxy::run(&args),
        Some(Command::Exec(args)) => exec::run(&args),
        Some(Command::Probe(args)) => probe::run(&args),
        Some(Command::Completions { shell }) => {
            // The generator panics when a write fails, as it does into a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "netsim", &mut script);
            std::io::stdout().write_all(&script)?;
            Ok(ExitCode::SUCCESS)
        }
        None => experiment::run(&cli.experiment),
    }
}
