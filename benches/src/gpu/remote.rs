//! A device behind a gateway, through the public SDK.

use std::sync::Arc;

use anyhow::{Context, Result};
use farwarp::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use farwarp::driver::{
    CudaContext, CudaEvent, CudaFunction, CudaGraph, CudaSlice, CudaStream, LaunchConfig,
    PushKernelArg,
};
use farwarp::nvrtc::Ptx;

use super::{Arg, Gpu, Grid};

#[derive(Clone)]
pub struct Remote(Arc<CudaContext>);

impl Remote {
    pub fn new(context: Arc<CudaContext>) -> Self {
        Self(context)
    }

    pub fn context(&self) -> &Arc<CudaContext> {
        &self.0
    }
}

impl Gpu for Remote {
    shared_with_cudarc!();

    fn upload(&self, stream: &Self::Stream, floats: &[f32]) -> Result<Self::Buffer> {
        Ok(stream.clone_htod(floats)?)
    }

    fn download(&self, stream: &Self::Stream, buffers: &[&Self::Buffer]) -> Result<Vec<Vec<f32>>> {
        let reads = buffers
            .iter()
            .map(|&buffer| stream.clone_dtoh_async(buffer));
        let reads: Vec<_> = reads.collect::<Result<_, _>>()?;
        reads.into_iter().map(|read| Ok(read.wait()?)).collect()
    }

    fn replay(&self, stream: &Self::Stream, graph: &CudaGraph) -> Result<()> {
        Ok(graph.launch_on(stream)?)
    }

    fn finish_all(&self) -> Result<()> {
        Ok(self.0.synchronize_async()?.wait()?)
    }
}
