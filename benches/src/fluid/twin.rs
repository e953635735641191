//! The launches of `farwarp_fluid::Cavity`, without the SDK.

use anyhow::{Result, anyhow};
use farwarp_fluid::scheme::{KERNELS, MAX_PASSES, PTX, STATUS_WORDS, SWEEPS_PER_PASS, TOLERANCE};
use farwarp_fluid::{Convergence, Field, Scheme};

use super::Solver;
use crate::gpu::Arg::{self, F32, Read, U32, Write};
use crate::gpu::{Cpu, Gpu, Grid};

/// A device whose graphs can loop.
pub trait Loops: Gpu {
    /// What must exist before the capture begins, and for as long as its graph does.
    type Helper;

    fn helper(&self) -> Result<Self::Helper>;

    /// Within a capture on `stream`, repeats what `pass` launches on the stream that it is given.
    /// `pass` returns the solver's status, which ends the loop.
    fn capture_until_converged<'a>(
        &self,
        helper: &Self::Helper,
        stream: &Self::Stream,
        pass: impl FnOnce(&Self::Stream) -> Result<&'a Self::Buffer>,
    ) -> Result<()>;
}

impl Loops for Cpu {
    type Helper = ();

    fn helper(&self) -> Result<()> {
        Ok(())
    }

    fn capture_until_converged<'a>(
        &self,
        (): &(),
        stream: &Self::Stream,
        pass: impl FnOnce(&Self::Stream) -> Result<&'a Self::Buffer>,
    ) -> Result<()> {
        self.capture_loop(stream, MAX_PASSES, || pass(stream))
    }
}

/// Launches on a stream that is being captured.
type Work<'a, G> = &'a dyn Fn(&mut State<G>, &<G as Gpu>::Stream) -> Result<()>;

pub struct Twin<G: Loops> {
    before: G::Graph,
    pass: G::Graph,
    after: G::Graph,
    step: G::Graph,
    stream: G::Stream,
    state: State<G>,
    _helper: G::Helper,
}

impl<G: Loops> Twin<G> {
    pub fn new(gpu: G, scheme: Scheme) -> Result<Self> {
        let (stream, helper, cells) = (gpu.stream()?, gpu.helper()?, scheme.cells() as usize);
        let kernels = gpu.load(PTX, &KERNELS)?.try_into();
        let mut state = State {
            gpu: gpu.clone(),
            scheme,
            kernels: kernels.map_err(|_| anyhow!("a kernel is missing"))?,
            velocity: gpu.zeros(&stream, 2 * cells)?,
            predicted: gpu.zeros(&stream, 2 * cells)?,
            outflow: gpu.zeros(&stream, cells)?,
            pressure: gpu.zeros(&stream, cells)?,
            status: gpu.zeros(&stream, STATUS_WORDS)?,
        };
        let mut capture = |work: Work<G>| {
            gpu.begin_capture(&stream)?;
            work(&mut state, &stream)?;
            gpu.end_capture(&stream)
        };
        Ok(Self {
            before: capture(&State::before)?,
            pass: capture(&State::pass)?,
            after: capture(&State::after)?,
            step: capture(&|state, stream| {
                state.before(stream)?;
                gpu.capture_until_converged(&helper, stream, |inner| {
                    state.pass(inner)?;
                    Ok(&state.status)
                })?;
                state.after(stream)
            })?,
            stream,
            state,
            _helper: helper,
        })
    }

    fn status(&self) -> Result<Vec<u32>> {
        let words = (self.state.gpu).download(&self.stream, &[&self.state.status])?;
        Ok(words[0].iter().map(|word| word.to_bits()).collect())
    }
}

impl<G: Loops> Solver for Twin<G> {
    fn step(&self, convergence: Convergence) -> Result<()> {
        let replay = |graph| self.state.gpu.replay(&self.stream, graph);
        if convergence == Convergence::OnDevice {
            return replay(&self.step);
        }
        replay(&self.before)?;
        for _ in 0..MAX_PASSES {
            replay(&self.pass)?;
            if self.status()?[0] == 0 {
                break;
            }
        }
        replay(&self.after)
    }

    fn field(&self) -> Result<Field> {
        let state = &self.state;
        let velocity = state.gpu.download(&self.stream, &[&state.velocity])?;
        let side = state.scheme.side;
        Ok(Field::new(side, velocity.concat(), &self.status()?))
    }
}

impl<G: Loops> Drop for Twin<G> {
    fn drop(&mut self) {
        // After an error, work may still be using the buffers.
        _ = self.state.gpu.synchronize(&self.stream);
    }
}

struct State<G: Gpu> {
    gpu: G,
    scheme: Scheme,
    kernels: [G::Kernel; KERNELS.len()],
    velocity: G::Buffer,
    predicted: G::Buffer,
    outflow: G::Buffer,
    pressure: G::Buffer,
    status: G::Buffer,
}

impl<G: Gpu> State<G> {
    fn before(&mut self, stream: &G::Stream) -> Result<()> {
        let (scheme, [predict, diverge, ..]) = (self.scheme, &self.kernels);
        let args = &mut [
            Write(&mut self.predicted),
            Read(&self.velocity),
            U32(scheme.side),
            F32(scheme.advection),
            F32(scheme.diffusion),
        ];
        launch(&self.gpu, stream, predict, scheme.cells(), args)?;
        let args = &mut [
            Write(&mut self.outflow),
            Write(&mut self.status),
            Read(&self.predicted),
            U32(scheme.side),
        ];
        launch(&self.gpu, stream, diverge, scheme.cells(), args)
    }

    fn pass(&mut self, stream: &G::Stream) -> Result<()> {
        let (scheme, [_, _, relax, assess, _]) = (self.scheme, &self.kernels);
        for half_sweep in 0..2 * SWEEPS_PER_PASS {
            let args = &mut [
                Write(&mut self.pressure),
                Write(&mut self.status),
                Read(&self.outflow),
                U32(scheme.side),
                U32(half_sweep % 2),
                F32(scheme.relaxation),
            ];
            launch(&self.gpu, stream, relax, scheme.half_cells(), args)?;
        }
        let args = &mut [
            Write(&mut self.status),
            Read(&self.pressure),
            Read(&self.outflow),
            U32(scheme.side),
            F32(TOLERANCE),
        ];
        launch(&self.gpu, stream, assess, scheme.cells(), args)
    }

    fn after(&mut self, stream: &G::Stream) -> Result<()> {
        let (scheme, [.., correct]) = (self.scheme, &self.kernels);
        let args = &mut [
            Write(&mut self.velocity),
            Write(&mut self.status),
            Read(&self.predicted),
            Read(&self.pressure),
            U32(scheme.side),
        ];
        launch(&self.gpu, stream, correct, scheme.cells(), args)
    }
}

/// Only for [`State`]'s own kernels and buffers.
fn launch<G: Gpu>(
    gpu: &G,
    stream: &G::Stream,
    kernel: &G::Kernel,
    count: u32,
    args: &mut [Arg<G::Buffer>],
) -> Result<()> {
    let (blocks, threads) = Scheme::covering(count);
    // SAFETY: `State` passes the parameters of the solver's kernels.cu, with buffers sized for the
    // side that it passes. `Twin` holds them as long as its graphs, and finishes before it drops.
    unsafe { gpu.launch(stream, kernel, Grid { blocks, threads }, args) }
}
