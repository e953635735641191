//! The `fluid` workload: the lid-driven cavity of `farwarp-fluid`, from rest.

mod conditional;
mod twin;

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use farwarp_fluid::{Cavity, Convergence, Field, Scheme, ghia, scheme};

use crate::catalog::counted;
use crate::gpu::{Cpu, Gpu, Local, Remote};
use crate::pace::Pace;
use crate::{Native, Pattern, Program, Size, Waits, Workload};
use twin::Twin;

const GPU_SIDE: u32 = 256;
const CPU_SIDE: u32 = 16;

pub(crate) static WORKLOAD: Workload = Workload {
    name: "fluid",
    describe,
    patterns: &[
        Pattern {
            name: "readback",
            about: "the host reads a flag after each pass of the pressure solver",
            twin: "readback",
            waits: Waits::Always,
            remote: |gpu, size| remote(gpu, size, Convergence::Readback),
            native: |native, size| twin(native, size, Convergence::Readback),
            ..ON_DEVICE
        },
        ON_DEVICE,
    ],
};

const ON_DEVICE: Pattern = Pattern {
    name: "on-device",
    about: "one graph a step, which loops until the pressure has converged",
    twin: "on-device",
    waits: Waits::AtTheEnd,
    merging: true,
    reloads: true,
    units: |size| size.steps,
    pilot: 1,
    remote: |gpu, size| remote(gpu, size, Convergence::OnDevice),
    native: |native, size| twin(native, size, Convergence::OnDevice),
};

fn side(size: &Size) -> u32 {
    let usual = if size.interpreted { CPU_SIDE } else { GPU_SIDE };
    let side = size.floats.map_or(usual, u32::isqrt);
    side.clamp(*scheme::SIDES.start(), *scheme::SIDES.end())
}

fn describe(size: &Size) -> String {
    let fewer = match (size.interpreted, size.floats) {
        (true, None) => format!(" (a GPU gets {GPU_SIDE} by {GPU_SIDE})"),
        _ => String::new(),
    };
    let (steps, side) = (counted(size.steps, "time step", "time steps"), side(size));
    format!("{steps} of a lid-driven cavity, on {side} by {side} cells{fewer}")
}

/// The solver, through the SDK or without it.
trait Solver {
    fn step(&self, convergence: Convergence) -> Result<()>;
    fn field(&self) -> Result<Field>;
}

impl Solver for Cavity {
    fn step(&self, convergence: Convergence) -> Result<()> {
        self.step(convergence)
    }

    fn field(&self) -> Result<Field> {
        self.field()
    }
}

fn remote(gpu: &Remote, size: &Size, convergence: Convergence) -> Result<Box<dyn Program>> {
    let gpu = gpu.clone();
    Flow::boxed(size, convergence, move |scheme| {
        Cavity::new(gpu.stream()?, scheme)
    })
}

fn twin(native: &Native, size: &Size, convergence: Convergence) -> Result<Box<dyn Program>> {
    match native.device {
        Local::Cuda(gpu) => {
            let gpu = gpu.clone();
            Flow::boxed(size, convergence, move |it| Twin::new(gpu.clone(), it))
        }
        Local::Cpu => Flow::boxed(size, convergence, |it| Twin::new(Cpu::open()?, it)),
    }
}

struct Flow<S, F> {
    at_rest: F,
    scheme: Scheme,
    convergence: Convergence,
    solver: S,
    steps: u64,
    field: Field,
}

impl<S: Solver + 'static, F: Fn(Scheme) -> Result<S> + 'static> Flow<S, F> {
    fn boxed(size: &Size, convergence: Convergence, at_rest: F) -> Result<Box<dyn Program>> {
        let scheme = Scheme::new(side(size), ghia::REYNOLDS)?;
        let solver = at_rest(scheme)?;
        Ok(Box::new(Self {
            field: solver.field()?,
            at_rest,
            scheme,
            convergence,
            solver,
            steps: 0,
        }))
    }
}

impl<S: Solver, F: Fn(Scheme) -> Result<S>> Program for Flow<S, F> {
    fn run(&mut self, pace: &mut Pace) -> Result<()> {
        while pace.allows(pace.units()) {
            self.solver.step(self.convergence)?;
            self.steps += 1;
        }
        // Only the device knows how many passes it made, so the closing wait is this read.
        self.field = self.solver.field()?;
        Ok(())
    }

    fn launches(&self) -> u64 {
        self.field.launches()
    }

    fn check(&mut self) -> Result<Option<String>> {
        let (field, steps) = (&self.field, self.steps);
        if u64::from(field.steps) != steps {
            return Ok(Some(format!("{} steps ran, not {steps}", field.steps)));
        }
        if self.convergence == Convergence::Readback {
            let other = (self.at_rest)(self.scheme).context("checking against on-device")?;
            (0..steps).try_for_each(|_| other.step(Convergence::OnDevice))?;
            if other.field()?.bits() != field.bits() {
                return Ok(Some("the field differs from that of on-device".into()));
            }
        }
        Ok(field.flaw().or_else(|| disagreement(self.scheme, field)))
    }
}

/// The host is too slow to redo a long run, so runs of equal length check each other: a remote one
/// and its native twin, and those at other round trips.
fn disagreement(scheme: Scheme, field: &Field) -> Option<String> {
    static SEEN: Mutex<BTreeMap<(u32, u32), Vec<u32>>> = Mutex::new(BTreeMap::new());
    let mut seen = SEEN.lock().unwrap_or_else(PoisonError::into_inner);
    let first = seen.entry((scheme.side, field.steps));
    let differs = *first.or_insert_with(|| field.bits()) != field.bits();
    differs.then(|| "the field differs from that of an earlier run of as many steps".into())
}
