//! The `farwarp-gateway` command.

mod operator;
mod serve;
mod token;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::config::Config;
use crate::tokens::without_tokens;

/// Serves this machine's GPUs to Farwarp clients.
#[derive(Parser)]
#[command(name = "farwarp-gateway", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway
    Serve(serve::ServeArgs),
    /// Check the config, the tokens and the certificate, without serving
    Check(serve::ServeArgs),
    /// Create, list and revoke tokens
    Token(token::TokenArgs),
    /// List and end the sessions of a running gateway
    Sessions(operator::SessionsArgs),
    /// Make a running gateway read its config, tokens and certificate again
    Reload(operator::Target),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Args, Clone)]
struct ConfigFile {
    /// The gateway's TOML config file
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        env = "FARWARP_GATEWAY_CONFIG"
    )]
    config: Option<PathBuf>,
}

impl ConfigFile {
    fn load(&self) -> Result<Config> {
        let path = self.config.as_deref();
        path.map_or_else(|| Ok(Config::default()), Config::load)
    }
}

pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Serve(args) => serve::run(args),
        Command::Check(args) => serve::check(&args),
        Command::Token(args) => token::run(&args),
        Command::Sessions(args) => operator::sessions(&args),
        Command::Reload(target) => operator::reload(&target),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "farwarp-gateway", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", without_tokens(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

/// A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn print_table<const N: usize>(headings: [&str; N], rows: Vec<[String; N]>) -> Result<()> {
    let lines: Vec<_> = [headings.map(String::from)]
        .into_iter()
        .chain(rows)
        .collect();
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let mut table = String::new();
    for line in &lines {
        let cells = line.iter().zip(widths);
        let line: String = cells
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        table.extend([line.trim_end(), "\n"]);
    }
    print(&table)
}
