//! A GPU in this process: plain cudarc, with event tracking off.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cudarc::driver::sys::{self, CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{
    CudaContext, CudaEvent, CudaFunction, CudaGraph, CudaSlice, CudaStream, LaunchConfig,
    PushKernelArg,
};
use cudarc::nvrtc::Ptx;

use super::{Arg, Gpu, Grid};

#[derive(Clone)]
pub struct Cuda(Arc<CudaContext>);

impl Cuda {
    pub fn open(ordinal: usize) -> Result<Self> {
        // SAFETY: this only tries to open the driver's library. cudarc panics without it.
        let present = unsafe { sys::is_culib_present() };
        ensure!(present, "this machine has no CUDA driver");
        let context = CudaContext::new(ordinal).context("cannot open the GPU for native runs")?;
        // SAFETY: no buffer exists yet, and `Gpu` leaves ordering across streams to its callers.
        unsafe { context.disable_event_tracking() };
        Ok(Self(context))
    }

    pub fn context(&self) -> &Arc<CudaContext> {
        &self.0
    }
}

impl Gpu for Cuda {
    shared_with_cudarc!();

    fn upload(&self, stream: &Self::Stream, floats: &[f32]) -> Result<Self::Buffer> {
        let buffer = stream.clone_htod(floats)?;
        stream.synchronize()?;
        Ok(buffer)
    }

    fn download(&self, stream: &Self::Stream, buffers: &[&Self::Buffer]) -> Result<Vec<Vec<f32>>> {
        let read = |buffer: &&Self::Buffer| {
            let floats = stream.clone_dtoh(*buffer)?;
            stream.synchronize()?;
            Ok(floats)
        };
        buffers.iter().map(read).collect()
    }

    fn finish_all(&self) -> Result<()> {
        Ok(self.0.synchronize()?)
    }

    fn replay(&self, _: &Self::Stream, graph: &CudaGraph) -> Result<()> {
        Ok(graph.launch()?)
    }

    fn pause(&self) {
        std::hint::spin_loop();
    }
}
