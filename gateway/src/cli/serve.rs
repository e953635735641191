//! `serve` and `check`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::Level;

use super::{ConfigFile, print};
use crate::config::{Config, DeviceKind, Log, LogFormat, LogLevel, Tls, parse_address};
use crate::supervisor::{self, Policy, Supervisor, admin};

/// A flag overrides the config file.
#[derive(Args)]
pub struct ServeArgs {
    /// The address to listen on; port 0 takes a free port [default: 127.0.0.1:7400]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    /// What runs the kernels [default: auto]
    #[arg(long)]
    device: Option<DeviceKind>,
    #[command(flatten)]
    file: ConfigFile,
    /// The certificate chain, in PEM format; serves wss://
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM format
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The file that `token create` writes; every client then needs a token
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The socket for `sessions` and `reload` [default: /tmp/farwarp-UID/gateway-PORT.sock]
    #[arg(long, value_name = "PATH")]
    admin_socket: Option<PathBuf>,
    /// Serve plain ws:// off loopback, for use behind a TLS proxy
    #[arg(long)]
    allow_plaintext: bool,
    /// Serve tenants even where workers cannot be confined
    #[arg(long)]
    allow_unconfined: bool,
    /// How logs are written to standard error [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
    /// The least severe events that are logged [default: info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<LogLevel>,
}

impl ServeArgs {
    fn config(&self) -> Result<Config> {
        let mut config = self.file.load()?;
        config.listen = self.listen.unwrap_or(config.listen);
        config.device = self.device.unwrap_or(config.device);
        if let (Some(cert), Some(key)) = (self.tls_cert.clone(), self.tls_key.clone()) {
            config.tls = Some(Tls { cert, key });
        }
        config.token_file = self.token_file.clone().or(config.token_file);
        config.admin_socket = self.admin_socket.clone().or(config.admin_socket);
        config.allow_plaintext |= self.allow_plaintext;
        config.allow_unconfined |= self.allow_unconfined;
        config.log.format = self.log_format.unwrap_or(config.log.format);
        config.log.level = self.log_level.unwrap_or(config.log.level);
        Ok(config)
    }
}

pub fn check(args: &ServeArgs) -> Result<()> {
    let policy = Policy::load(args.config()?)?;
    policy.check_exposure()?;
    for doubt in policy.doubts() {
        eprintln!("warning: {doubt}");
    }
    print("ok")
}

pub fn run(args: ServeArgs) -> Result<()> {
    start_logging(args.config()?.log);
    // Each session and each pending connection needs descriptors, and 1024 is a common default.
    let mut descriptors = getrlimit(Resource::Nofile);
    descriptors.current = Some(descriptors.maximum.unwrap_or(u64::MAX).min(65_536));
    let _ = setrlimit(Resource::Nofile, descriptors);
    supervisor::runtime()?.block_on(serve(args))
}

async fn serve(args: ServeArgs) -> Result<()> {
    let mut hangups = signal(SignalKind::hangup())?;
    let mut stops = Stops(
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let supervisor = tokio::select! {
        started = Supervisor::start(Box::new(move || args.config())) => started?,
        () = stops.next() => return Ok(()),
    };
    let socket = match &supervisor.policy().config.admin_socket {
        Some(path) => Some(admin::Socket::bind(path)?),
        // Nobody asked for it, so its absence must not stop the gateway.
        None => admin::default_path(supervisor.address.port())
            .and_then(|path| admin::Socket::bind(&path))
            .inspect_err(|why| tracing::warn!(why = format!("{why:#}"), "no admin socket"))
            .ok(),
    };
    if let Some(socket) = socket {
        tokio::spawn(socket.serve(supervisor.clone()));
    }
    tokio::spawn({
        let supervisor = supervisor.clone();
        async move {
            while hangups.recv().await.is_some() {
                // The outcome is logged.
                let _ = supervisor.reload();
            }
        }
    });
    print(&format!("listening on {}", supervisor.url()))?;

    stops.next().await;
    let limit = supervisor.policy().config.timeouts.drain;
    let (sessions, deadline) = (
        supervisor.session_count(),
        humantime::format_duration(limit),
    );
    tracing::info!(sessions, %deadline, "draining; a second signal stops at once");
    tokio::select! {
        _ = tokio::time::timeout(limit, supervisor.drain()) => {}
        () = stops.next() => {}
    }
    supervisor.stop().await;
    tracing::info!("stopped");
    Ok(())
}

/// SIGTERM and SIGINT.
struct Stops(Signal, Signal);

impl Stops {
    async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}

fn start_logging(log: Log) {
    let level = match log.level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    let logger = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        // A closed standard error must not make logging panic.
        .log_internal_errors(false)
        .with_max_level(level)
        .with_target(false);
    match log.format {
        LogFormat::Text => logger.init(),
        LogFormat::Json => logger.json().flatten_event(true).init(),
    }
}
