//! `netsim probe`: checks a real gateway and token, and measures the path to it.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use farwarp::driver::CudaContext;
use farwarp::{DeviceKind, SyncPolicy};
use farwarp_netsim::terminal::plain;
use farwarp_netsim::units::{format_duration, format_rate, format_size};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

/// Pings stop, and transfers stop growing, once they have taken this long.
const ENOUGH: Duration = Duration::from_millis(750);
const PINGS: std::ops::Range<usize> = 5..200;
const TRANSFER_BYTES: std::ops::Range<usize> = 64 << 10..128 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The gateway, such as wss://gpu.example:7400
    #[arg(value_name = "URL", env = "FARWARP_URL", hide_env_values = true)]
    url: String,
    /// Read the token from this file [default: the value of FARWARP_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Trust the certificates in this file [default: FARWARP_CA_FILE, or the system's]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut builder = CudaContext::builder().url(&args.url).name("netsim probe");
    if let Some(path) = &args.token_file {
        let token = std::fs::read_to_string(path);
        builder = builder.token(token.with_context(|| format!("cannot read {}", path.display()))?);
    }
    if let Some(path) = &args.ca_file {
        builder = builder.ca_file(path);
    }
    let start = Instant::now();
    let gpu = builder.sync(SyncPolicy::Strict).connect()?;
    describe(&gpu, start.elapsed())?;

    let pings = ping(&gpu)?;
    let [least, median, most] = [0, pings.len() / 2, pings.len() - 1].map(|rank| pings[rank]);
    let [least_text, median, most] = [least, median, most].map(format_duration);
    let count = pings.len();
    say(
        "RTT",
        &format!("{median} (median of {count}, from {least_text} to {most})"),
    )?;
    bandwidth(&gpu, least)?;
    gpu.close()?;
    Ok(ExitCode::SUCCESS)
}

fn describe(gpu: &Arc<CudaContext>, connect_time: Duration) -> Result<()> {
    let info = gpu.session_info();
    let (url, version, time) = (
        info.url(),
        info.gateway_version(),
        format_duration(connect_time),
    );
    say(
        "Gateway",
        &format!("{url}, version {version}, connected in {time}"),
    )?;
    match info.tenant() {
        Some(tenant) => say("Token", &format!("accepted for the tenant {tenant}"))?,
        None => say("Token", "none needed")?,
    }
    let (name, memory) = (gpu.name()?, format_size(gpu.total_mem()? as u64));
    let place = format!("device {} of {}", gpu.ordinal(), info.device_count());
    let device = match (info.device_kind(), info.driver_version()) {
        (DeviceKind::Cuda, Some(version)) => {
            let (major, minor) = (version / 1000, version % 1000 / 10);
            format!("{name}, {memory}, CUDA {major}.{minor}, {place}")
        }
        (DeviceKind::Cpu, _) => format!("none; it serves {name}, {memory}"),
        _ => format!("{name}, {memory}, {place}"),
    };
    say("GPU", &device)?;
    let ceiling = format_size(info.memory_ceiling());
    let free = format_size(gpu.mem_get_info()?.0 as u64);
    Ok(say(
        "Quota",
        &format!("{ceiling} of device memory, {free} free now"),
    )?)
}

/// Round trips that the gateway answers without device work, shortest first.
fn ping(gpu: &Arc<CudaContext>) -> Result<Vec<Duration>> {
    let (start, mut pings) = (Instant::now(), Vec::new());
    while pings.len() < PINGS.start || (pings.len() < PINGS.end && start.elapsed() < ENOUGH) {
        let sent = Instant::now();
        gpu.mem_get_info()?;
        pings.push(sent.elapsed());
    }
    pings.sort();
    Ok(pings)
}

/// Transfers grow step by step, which also takes TCP past its slow start.
fn bandwidth(gpu: &Arc<CudaContext>, rtt: Duration) -> Result<()> {
    let largest = (gpu.mem_get_info()?.0 / 2).min(TRANSFER_BYTES.end);
    if largest < TRANSFER_BYTES.start {
        return Ok(say(
            "Bandwidth",
            "not measured, for want of free device memory",
        )?);
    }
    let stream = gpu.default_stream();
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
    let mut length = TRANSFER_BYTES.start;
    let [up, down] = loop {
        let (mut sent, mut received) = (vec![0u8; length], vec![1u8; length]);
        rng.fill_bytes(&mut sent);
        let mut buffer = stream.alloc_zeros::<u8>(length)?;
        stream.synchronize()?;
        let start = Instant::now();
        stream.memcpy_htod(&sent, &mut buffer)?;
        stream.synchronize()?;
        let up = start.elapsed();
        stream.memcpy_dtoh(&buffer, &mut received)?;
        let down = start.elapsed() - up;
        ensure!(sent == received, "data came back from the gateway changed");
        // The slower direction sets the size, so that a lopsided link takes no longer.
        if up.max(down) > ENOUGH.max(rtt * 8) || length == largest {
            break [up, down];
        }
        let growth = if up.max(down) < ENOUGH / 4 { 4 } else { 2 };
        length = (length * growth).min(largest);
    };
    let [up, down] = [up, down].map(|time| {
        // The last byte's way out and the answer's way back move no data.
        let moving = time.saturating_sub(rtt).max(time / 4);
        format_rate((length as f64 * 8.0 / moving.as_secs_f64()) as u64)
    });
    let size = format_size(length as u64);
    Ok(say(
        "Bandwidth",
        &format!("{up} up, {down} down ({size} each way)"),
    )?)
}

fn say(label: &str, text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{label:<11}{}", plain(text))
}
