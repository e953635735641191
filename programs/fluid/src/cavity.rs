//! The solver, with its two ways of deciding when the pressure has converged.

use std::sync::Arc;

use anyhow::{Context, Result};
use farwarp::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use farwarp::driver::{
    CudaFunction, CudaGraph, CudaSlice, CudaStream, LaunchConfig, PushKernelArg,
};
use farwarp::nvrtc::Ptx;

use crate::scheme::{KERNELS, MAX_PASSES, PTX, STATUS_WORDS, SWEEPS_PER_PASS, TOLERANCE};
use crate::{Field, Scheme};

/// Who decides whether the pressure needs another pass. The field is the same, bit for bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Convergence {
    /// A loop inside the graph, with no round trip
    OnDevice,
    /// The host, with a round trip for each pass
    Readback,
}

/// A cavity on the device.
pub struct Cavity {
    state: State,
    before: CudaGraph,
    pass: CudaGraph,
    after: CudaGraph,
    /// The three together, with `pass` in a loop.
    step: CudaGraph,
}

impl Cavity {
    /// Fluid at rest. Does not wait.
    pub fn new(stream: Arc<CudaStream>, scheme: Scheme) -> Result<Self> {
        let mut state = State::new(stream, scheme)?;
        let before = state.capture(State::advect_and_diffuse)?;
        let pass = state.capture(State::improve_pressure)?;
        let after = state.capture(State::correct_velocity)?;

        let mut builder = state.stream.graph_builder();
        let predicted = builder.child(&before, &[])?;
        let solved = builder.repeat_while(&pass, &state.status, MAX_PASSES, &[predicted])?;
        builder.child(&after, &[solved])?;
        let step = builder.build()?;
        Ok(Self {
            state,
            before,
            pass,
            after,
            step,
        })
    }

    /// Advances by one time step. Only [`Convergence::Readback`] waits.
    pub fn step(&self, convergence: Convergence) -> Result<()> {
        if convergence == Convergence::OnDevice {
            return Ok(self.step.launch()?);
        }
        let State { stream, status, .. } = &self.state;
        self.before.launch()?;
        for _ in 0..MAX_PASSES {
            self.pass.launch()?;
            if stream.clone_dtoh(&status.slice(..1))? == [0] {
                break;
            }
        }
        Ok(self.after.launch()?)
    }

    /// Reads the field, in one round trip.
    pub fn field(&self) -> Result<Field> {
        let state = &self.state;
        let velocity = state.stream.clone_dtoh_async(&state.velocity)?;
        let status = state.stream.clone_dtoh(&state.status)?;
        Ok(Field::new(state.scheme.side, velocity.wait()?, &status))
    }
}

struct State {
    stream: Arc<CudaStream>,
    scheme: Scheme,
    predict: CudaFunction,
    diverge: CudaFunction,
    relax: CudaFunction,
    assess: CudaFunction,
    correct: CudaFunction,
    velocity: CudaSlice<f32>,
    predicted: CudaSlice<f32>,
    outflow: CudaSlice<f32>,
    pressure: CudaSlice<f32>,
    status: CudaSlice<u32>,
}

impl State {
    fn new(stream: Arc<CudaStream>, scheme: Scheme) -> Result<Self> {
        let module = stream.context().load_module(Ptx::from_src(PTX))?;
        let [predict, diverge, relax, assess, correct] =
            KERNELS.map(|name| module.load_function(name));
        let cells = scheme.cells() as usize;
        Ok(Self {
            scheme,
            predict: predict?,
            diverge: diverge?,
            relax: relax?,
            assess: assess?,
            correct: correct?,
            velocity: stream.alloc_zeros(2 * cells)?,
            predicted: stream.alloc_zeros(2 * cells)?,
            outflow: stream.alloc_zeros(cells)?,
            pressure: stream.alloc_zeros(cells)?,
            status: stream.alloc_zeros(STATUS_WORDS)?,
            stream,
        })
    }

    fn capture(&mut self, work: fn(&mut Self) -> Result<()>) -> Result<CudaGraph> {
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        self.stream.begin_capture(mode)?;
        work(self)?;
        let graph = self.stream.end_capture(CUgraphInstantiate_flags(0))?;
        graph.context("nothing was captured")
    }

    fn advect_and_diffuse(&mut self) -> Result<()> {
        let (scheme, every_cell) = (self.scheme, covering(self.scheme.cells()));
        (self.stream.launch_builder(&self.predict))
            .arg(&mut self.predicted)
            .arg(&self.velocity)
            .arg(&scheme.side)
            .arg(&scheme.advection)
            .arg(&scheme.diffusion)
            .launch(every_cell)?;
        (self.stream.launch_builder(&self.diverge))
            .arg(&mut self.outflow)
            .arg(&mut self.status)
            .arg(&self.predicted)
            .arg(&scheme.side)
            .launch(every_cell)?;
        Ok(())
    }

    fn improve_pressure(&mut self) -> Result<()> {
        let scheme = self.scheme;
        for half_sweep in 0..2 * SWEEPS_PER_PASS {
            (self.stream.launch_builder(&self.relax))
                .arg(&mut self.pressure)
                .arg(&mut self.status)
                .arg(&self.outflow)
                .arg(&scheme.side)
                .arg(&(half_sweep % 2))
                .arg(&scheme.relaxation)
                .launch(covering(scheme.half_cells()))?;
        }
        (self.stream.launch_builder(&self.assess))
            .arg(&mut self.status)
            .arg(&self.pressure)
            .arg(&self.outflow)
            .arg(&scheme.side)
            .arg(&TOLERANCE)
            .launch(covering(scheme.cells()))?;
        Ok(())
    }

    fn correct_velocity(&mut self) -> Result<()> {
        (self.stream.launch_builder(&self.correct))
            .arg(&mut self.velocity)
            .arg(&mut self.status)
            .arg(&self.predicted)
            .arg(&self.pressure)
            .arg(&self.scheme.side)
            .launch(covering(self.scheme.cells()))?;
        Ok(())
    }
}

fn covering(count: u32) -> LaunchConfig {
    let (blocks, threads) = Scheme::covering(count);
    LaunchConfig {
        grid_dim: (blocks, 1, 1),
        block_dim: (threads, 1, 1),
        shared_mem_bytes: 0,
    }
}
