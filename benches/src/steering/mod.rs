//! The `steering` workload: layer by layer, each request's row gets a scaled vector added.

mod batch;

use anyhow::Result;
use farwarp::steering::Steering;

use crate::catalog::counted;
use crate::gpu::{Arg, Cpu, Gpu, Grid, Local, Remote};
use crate::pace::Pace;
use crate::{Native, Pattern, Program, Size, Waits, Workload, grouped};
pub use batch::{Batch, GPU_WIDTH};

pub(crate) static WORKLOAD: Workload = Workload {
    name: "steering",
    describe,
    patterns: &[
        Pattern {
            name: "homogeneous",
            about: "one call a request; a batch shares its vector and scale",
            twin: "homogeneous",
            remote: |gpu, size| remote(gpu, Batch::new(size, true)),
            native: |native, size| twin(native, Batch::new(size, true)),
            ..HETEROGENEOUS
        },
        HETEROGENEOUS,
        Pattern {
            name: "unbatched",
            about: "like heterogeneous, with the SDK's merging off",
            merging: false,
            ..HETEROGENEOUS
        },
    ],
};

const HETEROGENEOUS: Pattern = Pattern {
    name: "heterogeneous",
    about: "one call a request, each with its own vector and scale",
    twin: "heterogeneous",
    waits: Waits::InSyncs,
    merging: true,
    reloads: false,
    units: |size| size.steps,
    pilot: 1,
    remote: |gpu, size| remote(gpu, Batch::new(size, false)),
    native: |native, size| twin(native, Batch::new(size, false)),
};

fn describe(size: &Size) -> String {
    let batch = Batch::new(size, false);
    let fewer = match (size.interpreted, size.floats) {
        (true, None) => format!(" (a GPU gets {})", grouped(GPU_WIDTH.into())),
        _ => String::new(),
    };
    format!(
        "{} of {}, each {} of {}{fewer}",
        counted(size.steps, "step", "steps"),
        counted(batch.layers, "batch", "batches"),
        counted(batch.requests.into(), "request", "requests"),
        counted(batch.width.into(), "float", "floats"),
    )
}

/// One request's call: its row, its vector's row in the bank, and the scale.
struct Request {
    row: u32,
    vector: u32,
    scale: f32,
}

fn remote(gpu: &Remote, batch: Batch) -> Result<Box<dyn Program>> {
    let stream = gpu.stream()?;
    let steering = Steering::new(stream.clone())?;
    let width = batch.width as usize;
    Layers::boxed(
        gpu.clone(),
        stream,
        batch,
        move |_, hidden, bank, request| {
            let (row, start) = (request.row as usize, request.vector as usize * width);
            let vector = bank.slice(start..start + width);
            Ok(steering.add(hidden, row..row + 1, &vector, request.scale)?)
        },
    )
}

fn twin(native: &Native, batch: Batch) -> Result<Box<dyn Program>> {
    match native.device {
        Local::Cuda(gpu) => one_launch_a_request(gpu.clone(), batch),
        Local::Cpu => one_launch_a_request(Cpu::open()?, batch),
    }
}

fn one_launch_a_request<G: Gpu>(gpu: G, batch: Batch) -> Result<Box<dyn Program>> {
    let kernels = gpu.load(include_str!("native.ptx"), &["steer"])?;
    let grid = Grid::covering(batch.width);
    Layers::boxed(
        gpu.clone(),
        gpu.stream()?,
        batch,
        move |stream, hidden, bank, request| {
            let mut args = [
                Arg::Write(hidden),
                Arg::Read(bank),
                Arg::U32(request.row),
                Arg::U32(request.vector),
                Arg::U32(batch.width),
                Arg::F32(request.scale),
            ];
            // SAFETY: these are the parameters in native.cu. Both rows are below `batch.requests`,
            // which is how many each buffer holds, and `Layers` finishes its work before it is dropped.
            unsafe { gpu.launch(stream, &kernels[0], grid, &mut args) }
        },
    )
}

struct Layers<G: Gpu, F> {
    gpu: G,
    stream: G::Stream,
    hidden: G::Buffer,
    bank: G::Buffer,
    batch: Batch,
    steps: u64,
    steer: F,
}

impl<G: Gpu, F> Layers<G, F>
where
    F: Fn(&G::Stream, &mut G::Buffer, &G::Buffer, Request) -> Result<()> + 'static,
{
    fn boxed(gpu: G, stream: G::Stream, batch: Batch, steer: F) -> Result<Box<dyn Program>> {
        let [hidden, bank] = batch.data()?;
        let mut layers = Self {
            hidden: gpu.zeros(&stream, hidden.len())?,
            bank: gpu.upload(&stream, &bank)?,
            gpu,
            stream,
            batch,
            steps: 0,
            steer,
        };
        // One batch on a scratch matrix loads the kernels, and is too short to be learned.
        layers.layer(0)?;
        let hidden = layers.gpu.upload(&layers.stream, &hidden)?;
        layers.gpu.finish_all()?;
        layers.hidden = hidden;
        Ok(Box::new(layers))
    }

    fn layer(&mut self, layer: u64) -> Result<()> {
        (0..self.batch.requests).try_for_each(|row| {
            let (vector, scale) = self.batch.choice(layer, row);
            let request = Request { row, vector, scale };
            (self.steer)(&self.stream, &mut self.hidden, &self.bank, request)
        })
    }
}

impl<G: Gpu, F> Program for Layers<G, F>
where
    F: Fn(&G::Stream, &mut G::Buffer, &G::Buffer, Request) -> Result<()> + 'static,
{
    fn run(&mut self, pace: &mut Pace) -> Result<()> {
        while pace.allows(pace.units()) {
            (0..self.batch.layers).try_for_each(|layer| self.layer(layer))?;
            self.gpu.synchronize(&self.stream)?;
            self.steps += 1;
        }
        self.gpu.finish_all()
    }

    fn launches(&self) -> u64 {
        self.steps * self.batch.layers * u64::from(self.batch.requests)
    }

    fn check(&mut self) -> Result<Option<String>> {
        let hidden = self.gpu.download(&self.stream, &[&self.hidden])?;
        Ok(self.batch.flaw(self.steps, &hidden[0]))
    }
}
