//! Work whose result shows whether every command ran exactly once, in order.

use std::sync::Arc;
use std::time::Duration;

use farwarp::driver::DriverError;
use farwarp::driver::{
    CudaContext, CudaFunction, CudaModule, CudaSlice, CudaStream, LaunchConfig, PushKernelArg,
};
use farwarp::nvrtc::Ptx;

use super::random_bytes;

pub const ONE_THREAD: LaunchConfig = LaunchConfig {
    grid_dim: (1, 1, 1),
    block_dim: (1, 1, 1),
    shared_mem_bytes: 0,
};

pub struct Job {
    pub stream: Arc<CudaStream>,
    module: Arc<CudaModule>,
    fold: CudaFunction,
    hash: CudaSlice<u64>,
    expected: u64,
}

impl Job {
    pub fn new(gpu: &Arc<CudaContext>) -> Result<Self, DriverError> {
        let module = gpu.load_module(Ptx::from_src(include_str!("../kernels.ptx")))?;
        let stream = gpu.new_stream()?;
        Ok(Self {
            fold: module.load_function("fold")?,
            hash: stream.alloc_zeros(1)?,
            expected: 0,
            module,
            stream,
        })
    }

    /// Queues one launch for each step, and expects them to run once.
    pub fn fold(&mut self, steps: impl IntoIterator<Item = u32>) -> Result<(), DriverError> {
        for step in steps {
            let mut launch = self.stream.launch_builder(&self.fold);
            launch.arg(&mut self.hash).arg(&step).launch(ONE_THREAD)?;
            self.expect([step]);
        }
        Ok(())
    }

    /// Expects these steps to run without queueing them, as a replay does.
    pub fn expect(&mut self, steps: impl IntoIterator<Item = u32>) {
        for step in steps {
            let mixed = self.expected ^ u64::from(step);
            self.expected = mixed.wrapping_mul(1_099_511_628_211).wrapping_add(1);
        }
    }

    #[track_caller]
    pub fn verify(&self) -> Result<(), DriverError> {
        assert_eq!(self.stream.clone_dtoh(&self.hash)?, [self.expected]);
        Ok(())
    }

    /// Launches, a transfer each way, and a check of both.
    #[track_caller]
    pub fn exercise(&mut self, seed: u32, bytes: usize) -> Result<(), DriverError> {
        let data = random_bytes(seed.into(), bytes);
        let buffer = self.stream.clone_htod(&data)?;
        self.fold(seed..seed + 20)?;
        assert!(self.stream.clone_dtoh(&buffer)? == data, "the data changed");
        self.verify()
    }

    pub fn fault(&self) -> Result<(), DriverError> {
        self.launch("store_to", 8)
    }

    pub fn spin(&self, time: Duration) -> Result<(), DriverError> {
        self.launch("spin", time.as_nanos() as u64)
    }

    fn launch(&self, kernel: &str, argument: u64) -> Result<(), DriverError> {
        let kernel = self.module.load_function(kernel)?;
        let mut launch = self.stream.launch_builder(&kernel);
        launch.arg(&argument).launch(ONE_THREAD).map(drop)
    }
}

/// Fails unless the session does a little of everything correctly.
#[track_caller]
pub fn assert_works(gpu: &Arc<CudaContext>) {
    Job::new(gpu).unwrap().exercise(1, 300_000).unwrap();
}
