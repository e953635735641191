//! Measurements that are no netsim rows. `scripts/bench.py` runs them; each prints one JSON object.

mod allocations;
mod loopback;
mod memory;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::{Parser, Subcommand};
use farwarp::driver::CudaContext;
use farwarp::steering::Steering;
use farwarp::{ContextBuilder, DeviceKind, SyncPolicy};
use farwarp_benches::gpu::{Gpu, Remote};
use farwarp_benches::launch::{CPU_FLOATS, Call, GPU_FLOATS, Job, KERNELS, Rig};
use farwarp_benches::steering::GPU_WIDTH;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

/// Calls in one timed burst: few enough that the queue never holds the program back.
const BURST: u64 = 4096;
const BURSTS: usize = 25;

#[derive(Parser)]
#[command(version)]
struct Cli {
    /// A gateway that nothing else is using, and that keeps no worker warm
    #[arg(long)]
    url: String,
    /// Its process, for `memory`
    #[arg(long, value_name = "PID")]
    gateway_pid: Option<u32>,
    #[command(subcommand)]
    case: Case,
}

#[derive(Subcommand)]
enum Case {
    /// Time and heap allocations for queueing one launch
    Queue,
    /// Time for one steering call, whether or not it merges
    Detection,
    /// A bare TCP round trip on loopback, with both ends spinning
    Loopback,
    /// Launches of random kernels and sizes, with automatic graphs on and off
    NeverRepeat {
        #[arg(long, default_value_t = 250_000)]
        launches: u64,
    },
    /// Peak memory after so many launches, and after ten times as many
    Memory {
        #[arg(long, default_value_t = 1_000_000)]
        launches: u64,
    },
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    let builder = CudaContext::builder()
        .url(&cli.url)
        .sync(SyncPolicy::Deferred);
    let gpu = Remote::new(
        builder
            .clone()
            .auto_graphs(true)
            .merge_steering(true)
            .connect()?,
    );
    let mut report = match (cli.case, cli.gateway_pid) {
        (Case::Queue, _) => queue(&gpu)?,
        (Case::Detection, _) => detection(&gpu, builder)?,
        (Case::Loopback, _) => json!({"seconds": loopback::round_trip()?.as_secs_f64()}),
        (Case::NeverRepeat { launches }, _) => never_repeat(&gpu, builder, launches)?,
        (Case::Memory { launches }, Some(supervisor)) => growth(&gpu, supervisor, launches)?,
        (Case::Memory { .. }, None) => bail!("`memory` needs --gateway-pid"),
    };
    let context = gpu.context();
    report["device"] =
        json!({"kind": context.session_info().device_kind().to_string(), "name": context.name()?});
    println!("{report}");
    Ok(())
}

/// The cost of `call` on the calling thread: the median over bursts, with the device idle before each.
fn cost(gpu: &Remote, mut call: impl FnMut(u64) -> Result<()>) -> Result<Value> {
    let mut burst = |number: usize| -> Result<(Duration, u64)> {
        gpu.finish_all()?;
        let first = number as u64 * BURST;
        let (before, started) = (allocations::on_this_thread(), Instant::now());
        (first..first + BURST).try_for_each(&mut call)?;
        Ok((started.elapsed(), allocations::on_this_thread() - before))
    };
    // The SDK's buffers grow to their working size in the first half.
    let bursts: Vec<_> = (0..2 * BURSTS).map(&mut burst).collect::<Result<_>>()?;
    gpu.finish_all()?;
    let mut bursts = bursts[BURSTS..].to_vec();
    bursts.sort();
    let allocations: u64 = bursts.iter().map(|burst| burst.1).sum();
    let calls = BURSTS as u64 * BURST;
    Ok(json!({
        "nanoseconds": bursts[BURSTS / 2].0.as_nanos() as f64 / BURST as f64,
        "calls": calls,
        "allocations": allocations,
    }))
}

fn repeated(_: u64) -> Call {
    Call {
        kernel: 0,
        scalar: 1,
    }
}

fn varying(launch: u64) -> Call {
    Call {
        kernel: launch as usize % KERNELS.len(),
        scalar: launch as u32,
    }
}

fn verify(rig: &Rig<Remote>, jobs: &[Job<Remote>], call: impl Fn(u64) -> Call) -> Result<()> {
    match rig.check(jobs, |_, launch| call(launch))? {
        Some(flaw) => bail!("wrong result: {flaw}"),
        None => Ok(()),
    }
}

fn queue(gpu: &Remote) -> Result<Value> {
    let measure = |call: fn(u64) -> Call| {
        let (rig, mut jobs) = Rig::new(gpu.clone(), 1, 1)?;
        let cost = cost(gpu, |launch| rig.launch(&mut jobs[0], call(launch)))?;
        verify(&rig, &jobs, call).map(|()| cost)
    };
    Ok(json!({"repeated": measure(repeated)?, "varying": measure(varying)?}))
}

fn detection(merging: &Remote, builder: ContextBuilder) -> Result<Value> {
    const REQUESTS: usize = 32;
    let plain = Remote::new(builder.merge_steering(false).connect()?);
    let width = if is_cpu(merging) {
        1
    } else {
        GPU_WIDTH as usize
    };
    // `choose` gives a request's row and vector.
    let measure = |gpu: &Remote, choose: fn(usize) -> (usize, usize)| {
        let stream = gpu.stream()?;
        let steering = Steering::new(stream.clone())?;
        let mut hidden = gpu.zeros(&stream, REQUESTS * width)?;
        let bank = gpu.zeros(&stream, REQUESTS * width)?;
        cost(gpu, |call| {
            let (row, vector) = choose(call as usize % REQUESTS);
            let vector = bank.slice(vector * width..(vector + 1) * width);
            Ok(steering.add(&mut hidden, row..row + 1, &vector, 0.5)?)
        })
    };
    Ok(json!({
        "homogeneous": measure(merging, |request| (request, 0))?,
        "heterogeneous": measure(merging, |request| (request, request))?,
        "overlapping": measure(merging, |request| (0, request))?,
        "unbatched": measure(&plain, |request| (0, request))?,
    }))
}

fn never_repeat(on: &Remote, builder: ContextBuilder, launches: u64) -> Result<Value> {
    // Short turns share out any drift in the machine's speed.
    const TURNS: u64 = 10;
    let off = Remote::new(builder.auto_graphs(false).connect()?);
    let floats = if is_cpu(on) { CPU_FLOATS } else { GPU_FLOATS };
    let random = |launch: u64| Xoshiro256PlusPlus::seed_from_u64(launch).next_u64();
    let call = |launch| Call {
        kernel: random(launch) as usize % KERNELS.len(),
        scalar: launch as u32,
    };
    let mut sides = Vec::new();
    for gpu in [on, &off] {
        sides.push((Rig::new(gpu.clone(), floats, 1)?, Duration::ZERO));
    }
    for _ in 0..TURNS {
        for ((rig, jobs), spent) in &mut sides {
            let (job, started) = (&mut jobs[0], Instant::now());
            for launch in job.launches..job.launches + launches.div_ceil(TURNS) {
                let covered = 1 + (random(launch) >> 32) as u32 % floats;
                rig.launch_over(job, call(launch), covered)?;
            }
            rig.gpu.finish_all()?;
            *spent += started.elapsed();
        }
    }
    for ((rig, jobs), _) in &mut sides {
        // One launch over everything gives the output a value that the host can check.
        let last = call(jobs[0].launches);
        rig.launch(&mut jobs[0], last)?;
        verify(rig, jobs, call)?;
    }
    Ok(json!({"seconds_on": sides[0].1.as_secs_f64(), "seconds_off": sides[1].1.as_secs_f64()}))
}

fn growth(gpu: &Remote, supervisor: u32, launches: u64) -> Result<Value> {
    let (rig, mut jobs) = Rig::new(gpu.clone(), 1, 1)?;
    let mut peaks_after = |total: u64| {
        let job = &mut jobs[0];
        for launch in job.launches..total {
            rig.launch(job, repeated(launch))?;
            gpu.synchronize(&job.stream)?;
        }
        gpu.finish_all()?;
        anyhow::Ok(
            json!({"client": memory::own_peak()?, "worker": memory::worker_peak(supervisor)?}),
        )
    };
    let report =
        json!({"early": peaks_after(launches)?, "late": peaks_after(launches.saturating_mul(10))?});
    verify(&rig, &jobs, repeated).map(|()| report)
}

fn is_cpu(gpu: &Remote) -> bool {
    gpu.context().session_info().device_kind() == DeviceKind::Cpu
}
