//! The calls that the workloads make, over the SDK and over both native devices.
//!
//! Each pattern is written once against [`Gpu`], so a remote run and its native twin cannot differ
//! in what they launch.

#[macro_use]
mod shared;

mod cpu;
mod cuda;
mod remote;

use std::time::Duration;

use anyhow::Result;

pub use cpu::Cpu;
pub use cuda::Cuda;
pub use remote::Remote;

/// The device that a gateway on this machine serves, used without the gateway.
pub enum Local {
    Cuda(Cuda),
    /// Each program makes its own [`Cpu`].
    Cpu,
}

/// A kernel's argument.
pub enum Arg<'a, B> {
    Read(&'a B),
    Write(&'a mut B),
    U32(u32),
    F32(f32),
}

/// A one-dimensional launch.
#[derive(Clone, Copy)]
pub struct Grid {
    pub blocks: u32,
    pub threads: u32,
}

impl Grid {
    /// One thread for each of `count` elements.
    pub fn covering(count: u32) -> Self {
        let threads = count.next_multiple_of(32).min(512);
        Self {
            blocks: count.div_ceil(threads),
            threads,
        }
    }
}

/// A device. Streams do not order each other: finish one before another uses its buffers.
pub trait Gpu: Clone + 'static {
    type Stream: Clone;
    /// Holds floats.
    type Buffer;
    type Kernel;
    type Graph;
    type Event;

    /// Loads a new copy of the module, about which nothing can have been learned or cached.
    fn load(&self, ptx: &str, names: &[&str]) -> Result<Vec<Self::Kernel>>;
    fn stream(&self) -> Result<Self::Stream>;
    fn zeros(&self, stream: &Self::Stream, len: usize) -> Result<Self::Buffer>;
    fn upload(&self, stream: &Self::Stream, floats: &[f32]) -> Result<Self::Buffer>;
    fn download(&self, stream: &Self::Stream, buffers: &[&Self::Buffer]) -> Result<Vec<Vec<f32>>>;

    /// # Safety
    /// The arguments are the ones that the kernel declares, and keep it inside its buffers. Those
    /// outlive the launch, and any graph that captures it.
    unsafe fn launch(
        &self,
        stream: &Self::Stream,
        kernel: &Self::Kernel,
        grid: Grid,
        args: &mut [Arg<Self::Buffer>],
    ) -> Result<()>;

    /// An ordinary `synchronize`, which a remote session may defer.
    fn synchronize(&self, stream: &Self::Stream) -> Result<()>;
    /// Returns only when the work on every stream is done.
    fn finish_all(&self) -> Result<()>;

    fn begin_capture(&self, stream: &Self::Stream) -> Result<()>;
    fn end_capture(&self, stream: &Self::Stream) -> Result<Self::Graph>;
    /// Natively, `stream` must be the one that captured the graph.
    fn replay(&self, stream: &Self::Stream, graph: &Self::Graph) -> Result<()>;

    fn event(&self) -> Result<Self::Event>;
    fn record(&self, stream: &Self::Stream, event: &Self::Event) -> Result<()>;
    /// Never blocks.
    fn is_done(&self, event: &Self::Event) -> Result<bool>;

    /// Passes the time between polls. Spinning would take a core from the link or the CPU device.
    fn pause(&self) {
        std::thread::sleep(Duration::from_micros(20));
    }
}

/// Describes the first place where `found` is not bit for bit what was `expected`.
pub(crate) fn first_difference(
    found: &[f32],
    expected: impl Iterator<Item = f32>,
) -> Option<String> {
    let mut pairs = found.iter().zip(expected).enumerate();
    let (index, (found, expected)) = pairs.find(|(_, (a, b))| a.to_bits() != b.to_bits())?;
    Some(format!("element {index} is {found}, not {expected}"))
}
