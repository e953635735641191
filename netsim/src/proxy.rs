//! `netsim proxy`: the link alone, in front of any TCP service.

use std::io::Write;
use std::net::TcpListener;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Context;
use farwarp_netsim::link::{Link, LinkArgs};
use farwarp_netsim::{interrupt, units};

#[derive(clap::Args)]
#[command(mut_arg("rtt", |arg| arg.help("Round-trip time, such as 70ms or 200us [default: 0]")))]
pub struct Args {
    /// Where clients connect, such as 127.0.0.1:9000; port 0 picks a free one
    #[arg(long, value_name = "ADDR")]
    listen: String,
    /// The service behind the link, such as 127.0.0.1:5432
    #[arg(long, value_name = "ADDR")]
    upstream: String,
    #[command(flatten)]
    link: LinkArgs,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (stop, stopped) = mpsc::channel();
    interrupt::watch(move || _ = stop.send(()))?;

    let config = args.link.config_or(Duration::ZERO);
    let listener = TcpListener::bind(&args.listen).with_context(|| {
        format!(
            "cannot listen on `{}` (--listen takes HOST:PORT, such as 127.0.0.1:9000)",
            args.listen
        )
    })?;
    let upstream = args.upstream.clone();
    let link = Link::builder(config.clone())
        .listener(listener)
        .on_unreachable(move |error| eprintln!("netsim: cannot reach {upstream}: {error}"))
        .start(args.upstream.as_str())?;
    eprintln!("link to {}: {config}", args.upstream);
    writeln!(std::io::stdout(), "listening on {}", link.local_addr())?;

    stopped.recv()?;
    let stats = link.stop();
    eprintln!(
        "{} connections, {} cut; {} up, {} down",
        stats.connections,
        stats.cuts,
        units::format_size(stats.bytes_up),
        units::format_size(stats.bytes_down),
    );
    Ok(ExitCode::SUCCESS)
}
