use std::fmt::Debug;
use std::process::Command;
use std::sync::Arc;

use farwarp::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
pub use farwarp::driver::{
    CudaContext, CudaFunction, CudaGraph, CudaModule, CudaSlice, CudaStream, DevicePtr,
    DevicePtrMut, DriverError, LaunchConfig, PushKernelArg,
};
pub use farwarp::{ContextBuilder, Counters, ErrorKind, SyncPolicy};
pub use farwarp_testkit::{Gateway, eventually, is_cuda};

pub type Result<T = ()> = std::result::Result<T, DriverError>;

pub const BASIC: &str = include_str!("kernels/basic.ptx");
pub const TALK: &str = include_str!("kernels/talk.ptx");
pub const SCALE: &str = include_str!("../../examples/scale.ptx");

pub const SPIN: &str = "workers.spin = true";

/// The length of the buffers that `stir` and `mix` work on.
pub const LEN: usize = 32;
pub const WARP: LaunchConfig = threads(LEN as u32);
pub const ONE: LaunchConfig = threads(1);

/// Rounds of `stir` that take long enough for unordered work to overtake them.
pub const SLOW: u32 = 50_000;

pub const fn threads(count: u32) -> LaunchConfig {
    LaunchConfig {
        grid_dim: (1, 1, 1),
        block_dim: (count, 1, 1),
        shared_mem_bytes: 0,
    }
}

/// Settings for the shared gateway that no variable of the developer's can change.
pub fn builder() -> ContextBuilder {
    builder_for(Gateway::shared())
}

pub fn builder_for(gateway: &Gateway) -> ContextBuilder {
    (CudaContext::builder().url(gateway.url()).token(""))
        .sync(SyncPolicy::Strict)
        .auto_graphs(true)
        .merge_steering(true)
        .pinpoint_faults(false)
        .connect_timeout(farwarp_testkit::PATIENCE)
}

/// A session with the basic kernels loaded.
pub struct Rig {
    pub gpu: Arc<CudaContext>,
    pub stream: Arc<CudaStream>,
    pub module: Arc<CudaModule>,
    pub stir: CudaFunction,
    pub mix: CudaFunction,
}

impl Rig {
    pub fn new() -> Result<Self> {
        Self::with(builder())
    }

    pub fn with(builder: ContextBuilder) -> Result<Self> {
        let gpu = builder.connect()?;
        let module = gpu.load_module(BASIC.into())?;
        Ok(Self {
            stream: gpu.default_stream(),
            stir: module.load_function("stir")?,
            mix: module.load_function("mix")?,
            module,
            gpu,
        })
    }

    pub fn zeros(&self) -> Result<CudaSlice<u32>> {
        self.stream.alloc_zeros(LEN)
    }

    #[track_caller]
    pub fn stir(&self, values: &mut CudaSlice<u32>, key: u32) -> Result {
        self.stir_on(&self.stream, values, key, 1)
    }

    #[track_caller]
    pub fn stir_on(
        &self,
        on: &CudaStream,
        values: &mut CudaSlice<u32>,
        key: u32,
        rounds: u32,
    ) -> Result {
        let mut args = on.launch_builder(&self.stir);
        args.arg(values)
            .arg(&key)
            .arg(&rounds)
            .launch(WARP)
            .map(drop)
    }

    /// Stirs through a bare address, which orders nothing.
    pub fn stir_raw(&self, on: &CudaStream, address: u64, key: u32, rounds: u32) -> Result {
        let mut args = on.launch_builder(&self.stir);
        args.arg(&address)
            .arg(&key)
            .arg(&rounds)
            .launch(WARP)
            .map(drop)
    }

    pub fn mix_on(
        &self,
        on: &CudaStream,
        to: &mut CudaSlice<u32>,
        from: &CudaSlice<u32>,
    ) -> Result {
        let mut args = on.launch_builder(&self.mix);
        args.arg(to).arg(from).arg(&0u32).launch(WARP).map(drop)
    }

    /// The one value that all of the buffer's elements have.
    #[track_caller]
    pub fn value(&self, buffer: &CudaSlice<u32>) -> Result<u32> {
        let values = self.stream.clone_dtoh(buffer)?;
        assert!(values.iter().all(|&value| value == values[0]), "{values:?}");
        Ok(values[0])
    }

    /// What the counters gain while `work` runs.
    pub fn cost(&self, work: impl FnOnce() -> Result) -> Result<Counters> {
        let before = self.gpu.counters();
        work()?;
        Ok(self.gpu.counters().since(&before))
    }

    /// Checks that the session can still compute.
    pub fn assert_works(&self) -> Result {
        let mut values = self.zeros()?;
        self.stir(&mut values, 9)?;
        assert_eq!(self.value(&values)?, fold(0, 9));
        Ok(())
    }
}

pub fn fold(hash: u32, key: u32) -> u32 {
    (hash ^ key).wrapping_mul(16_777_619).wrapping_add(1)
}

pub fn stirred(hash: u32, key: u32, rounds: u32) -> u32 {
    (0..rounds).fold(hash, |hash, _| fold(hash, key))
}

pub fn address<T>(buffer: &CudaSlice<T>) -> u64 {
    buffer.device_ptr(buffer.stream()).0
}

pub fn capture(stream: &Arc<CudaStream>, work: impl FnOnce() -> Result) -> Result<CudaGraph> {
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    work()?;
    Ok(stream.end_capture(CUgraphInstantiate_flags(0))?.unwrap())
}

/// Checks the error's kind and that its text has all of these words.
#[track_caller]
pub fn fails<T: Debug>(result: Result<T>, kind: ErrorKind, words: &[&str]) -> DriverError {
    let error = match result {
        Ok(value) => panic!("expected {kind:?}, and got {value:?}"),
        Err(error) => error,
    };
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "no {word:?} in: {error}");
    }
    error
}

/// What a test printed in a process of its own.
pub struct Printed {
    pub out: String,
    pub err: String,
}

/// Runs `body` in a new process that runs only the calling test, with `FARWARP_URL` and these
/// variables set. Returns what it printed, or `None` inside that process.
pub fn in_own_process(
    gateway: impl FnOnce() -> &'static Gateway,
    variables: &[(&str, &str)],
    body: impl FnOnce() -> Result,
) -> Option<Printed> {
    const INSIDE: &str = "FARWARP_TEST_INSIDE";
    if std::env::var_os(INSIDE).is_some() {
        body().unwrap();
        return None;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("FARWARP_") && !text.starts_with("FARWARP_TEST_") {
            command.env_remove(&name);
        }
    }
    let thread = std::thread::current();
    let output = (command.args([thread.name().unwrap(), "--exact", "--nocapture"]))
        .envs([(INSIDE, "1"), ("FARWARP_URL", gateway().url())])
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(
        output.status.success() && out.contains("1 passed"),
        "{out}\n{err}"
    );
    Some(Printed { out, err })
}
