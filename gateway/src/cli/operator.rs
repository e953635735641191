//! The commands that talk to a running gateway.

use std::io::{self, Read};
use std::net::{Shutdown, SocketAddr};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::{Args, Subcommand};

use super::{ConfigFile, print, print_table};
use crate::config::parse_address;
use crate::supervisor::admin::{self, Answer, Listed, Question};
use crate::text;

/// Which gateway. Give what its `serve` was given.
#[derive(Args)]
pub struct Target {
    #[command(flatten)]
    file: ConfigFile,
    /// The gateway's admin socket, unless the config names it
    #[arg(long, global = true, value_name = "PATH")]
    admin_socket: Option<PathBuf>,
    /// The address of a gateway that has the default admin socket [default: 127.0.0.1:7400]
    #[arg(long, global = true, value_name = "ADDR", value_parser = parse_address)]
    listen: Option<SocketAddr>,
}

#[derive(Args)]
pub struct SessionsArgs {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Action {
    /// List the open sessions
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// End a session, telling its client, and wait until its memory is back
    End {
        /// The id that `sessions list` shows
        id: u64,
    },
}

pub fn sessions(args: &SessionsArgs) -> Result<()> {
    match args.action {
        Action::List { json } => {
            let sessions = args.target.ask(&Question::ListSessions)?.sessions;
            if json {
                return print(&serde_json::to_string_pretty(&sessions)?);
            }
            let headings = [
                "ID", "TENANT", "STATE", "DEVICE", "AGE", "MEMORY", "LAUNCHES", "PEER", "NAME",
            ];
            print_table(headings, sessions.into_iter().map(row).collect())
        }
        Action::End { id } => {
            args.target.ask(&Question::EndSession(id))?;
            print(&format!("ended session {id}"))
        }
    }
}

fn row(session: Listed) -> [String; 9] {
    [
        session.id.to_string(),
        session.tenant,
        session.state,
        session.device.to_string(),
        humantime::format_duration(Duration::from_secs(session.age_seconds)).to_string(),
        text::size(session.gpu_memory_bytes),
        session.launches.to_string(),
        session.peer,
        session.name,
    ]
}

pub fn reload(target: &Target) -> Result<()> {
    let answer = target.ask(&Question::Reload);
    for note in answer.context("nothing was reloaded")?.notes {
        eprintln!("warning: {note}");
    }
    print("reloaded")
}

impl Target {
    fn socket(&self) -> Result<PathBuf> {
        if let Some(path) = &self.admin_socket {
            return Ok(path.clone());
        }
        let config = self.file.load()?;
        let port = self.listen.unwrap_or(config.listen).port();
        config
            .admin_socket
            .map_or_else(|| admin::default_path(port), Ok)
    }

    fn ask(&self, question: &Question) -> Result<Answer> {
        let path = self.socket()?;
        let answer = exchange(&path, question).with_context(|| {
            format!(
                "no gateway answers at {} (run this as the gateway's user, with the --config, \
                 --listen or --admin-socket that it has)",
                path.display()
            )
        })?;
        answer.map_err(|why| anyhow!(why))
    }
}

fn exchange(path: &Path, question: &Question) -> io::Result<Result<Answer, String>> {
    let mut socket = UnixStream::connect(path)?;
    socket.set_read_timeout(Some(Duration::from_secs(30)))?;
    serde_json::to_writer(&socket, question)?;
    socket.shutdown(Shutdown::Write)?;
    let mut answer = Vec::new();
    socket.read_to_end(&mut answer)?;
    Ok(serde_json::from_slice(&answer)?)
}
