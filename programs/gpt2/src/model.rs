//! A model's weights and kernels on the device.

use std::sync::Arc;

use anyhow::Result;
use farwarp::cublas::CudaBlas;
use farwarp::driver::{CudaFunction, CudaSlice, CudaStream, UploadReport};
use farwarp::nvrtc::Ptx;
use farwarp::steering::Steering;

use crate::checkpoint::{Checkpoint, Layout};
use crate::config::Config;

pub struct Model {
    pub config: Config,
    /// How much of the weights crossed the network.
    pub upload: UploadReport,
    pub(crate) stream: Arc<CudaStream>,
    pub(crate) blas: CudaBlas,
    pub(crate) steering: Steering,
    pub(crate) kernels: Kernels,
    pub(crate) layout: Layout,
    pub(crate) tensors: Vec<CudaSlice<f32>>,
    /// A row of zeros.
    pub(crate) no_bias: CudaSlice<f32>,
}

/// Those of `kernels.cu`.
pub(crate) struct Kernels {
    pub embed: CudaFunction,
    pub normalize: CudaFunction,
    pub remember: CudaFunction,
    pub attend: CudaFunction,
    pub activate: CudaFunction,
    pub choose: CudaFunction,
}

impl Model {
    /// Sends the weights that the gateway does not have from an earlier run. Waits once.
    pub fn upload(stream: Arc<CudaStream>, checkpoint: Checkpoint) -> Result<Self> {
        let ptx = Ptx::from_src(include_str!("kernels.ptx"));
        let module = stream.context().load_module(ptx)?;
        let kernels = Kernels {
            embed: module.load_function("embed")?,
            normalize: module.load_function("normalize")?,
            remember: module.load_function("remember")?,
            attend: module.load_function("attend")?,
            activate: module.load_function("activate")?,
            choose: module.load_function("choose")?,
        };

        let sources = &checkpoint.tensors;
        let buffers = sources.iter().map(|source| stream.alloc(source.len()));
        let mut tensors = buffers.collect::<Result<Vec<_>, _>>()?;
        let mut set = stream.upload_set();
        for (source, tensor) in sources.iter().zip(&mut tensors) {
            set.add(source, tensor)?;
        }
        Ok(Self {
            upload: set.send()?,
            blas: CudaBlas::new(stream.clone())?,
            steering: Steering::new(stream.clone())?,
            no_bias: stream.alloc_zeros(checkpoint.config.width)?,
            config: checkpoint.config,
            layout: checkpoint.layout,
            kernels,
            tensors,
            stream,
        })
    }
}
