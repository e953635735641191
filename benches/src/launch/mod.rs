//! The `launch` workload: one short kernel, launched very many times.

mod check;
mod job;
mod patterns;

pub use check::{Call, KERNELS};
pub use job::{Job, Rig};

use crate::catalog::counted;
use crate::gpu::{Cpu, Local};
use crate::{Pattern, Size, Waits, Workload, grouped};
use patterns::Launches;

pub const GPU_FLOATS: u32 = 500_000;
/// Few enough that an interpreted launch takes microseconds, as a GPU's does.
pub const CPU_FLOATS: u32 = 256;

/// A pattern whose two sides run these methods of [`Launches`], on `$jobs` jobs.
macro_rules! pattern {
    ($name:ident / $twin:ident, $jobs:expr, $waits:ident, $about:literal) => {
        Pattern {
            name: stringify!($name),
            about: $about,
            twin: stringify!($twin),
            waits: Waits::$waits,
            merging: true,
            reloads: true,
            units: |size| size.steps,
            pilot: 1,
            remote: |gpu, size| Launches::boxed(gpu.clone(), size, $jobs(size), Launches::$name),
            native: |native, size| match native.device {
                Local::Cuda(gpu) => {
                    Launches::boxed(gpu.clone(), size, $jobs(size), Launches::$twin)
                }
                Local::Cpu => Launches::boxed(Cpu::open()?, size, $jobs(size), Launches::$twin),
            },
        }
    };
}

pub(crate) static WORKLOAD: Workload = Workload {
    name: "launch",
    describe,
    patterns: &[
        Pattern {
            units: |size| size.steps * size.kernels,
            pilot: 256,
            ..pattern!(
                naive / naive,
                one,
                InSyncs,
                "synchronize after every launch"
            )
        },
        pattern!(
            reduced / reduced,
            one,
            InSyncs,
            "synchronize after every step"
        ),
        pattern!(
            graph / graph,
            one,
            InSyncs,
            "capture a step once; replay it and synchronize"
        ),
        pattern!(
            varying / varying,
            one,
            InSyncs,
            "like reduced, but kernel and scalar change at every launch"
        ),
        pattern!(
            sequential / sequential,
            all,
            InSyncs,
            "the jobs one after another, each like graph"
        ),
        pattern!(
            interleaved / interleaved,
            all,
            Always,
            "the jobs together; each polls for its last step, then queues the next"
        ),
        Pattern {
            remote: Launches::for_pool,
            ..pattern!(
                pool / interleaved,
                all,
                AtTheEnd,
                "the jobs in the SDK's job pool, which keeps the round trip full"
            )
        },
    ],
};

fn one(_: &Size) -> u64 {
    1
}

fn all(size: &Size) -> u64 {
    size.jobs
}

fn floats(size: &Size) -> u32 {
    let usual = if size.interpreted {
        CPU_FLOATS
    } else {
        GPU_FLOATS
    };
    size.floats.unwrap_or(usual)
}

fn describe(size: &Size) -> String {
    let fewer = match (size.interpreted, size.floats) {
        (true, None) => format!(" (a GPU gets {})", grouped(GPU_FLOATS.into())),
        _ => String::new(),
    };
    format!(
        "{} of {} over {}{fewer}; {}",
        counted(size.steps, "step", "steps"),
        counted(size.kernels, "launch", "launches"),
        counted(floats(size).into(), "float", "floats"),
        counted(size.jobs, "job", "jobs"),
    )
}
