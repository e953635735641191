//! One interface over the two devices.
//!
//! The session validates every id, range, count and argument size before it calls a device, and
//! calls it from one thread only. A device reports just what could not be foreseen.

pub mod cpu;
pub mod cuda;
mod error;
mod work;

use std::thread::Thread;

use farwarp_protocol::reply::DeviceFacts;

pub use error::{DeviceError, DeviceResult};
pub use work::{GraphSpec, Kernel, Launch, Loop, Node, Param, Params, Shape, Step, Work};

/// Host memory that a device can copy to and from while the session goes on. Copies name a part
/// of it by offset; the session leaves that part alone until the stream has passed the copy.
pub const STAGING_BYTES: usize = 16 << 20;

/// How many of one graph's matrix products may run at the same time.
pub const GEMM_LANES: usize = 4;

/// The `CUdevice_attribute`s that launches are checked against. Every device reports them.
pub mod attribute {
    pub const MAX_THREADS_PER_BLOCK: u32 = 1;
    pub const MAX_BLOCK_DIM: [u32; 3] = [2, 3, 4];
    pub const MAX_GRID_DIM: [u32; 3] = [5, 6, 7];
    pub const MULTIPROCESSOR_COUNT: u32 = 16;
    pub const MAX_THREADS_PER_MULTIPROCESSOR: u32 = 39;
    pub const COMPUTE_CAPABILITY_MAJOR: u32 = 75;
    pub const COMPUTE_CAPABILITY_MINOR: u32 = 76;
    pub const MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: u32 = 97;
}

/// The `CUfunction_attribute`s that the session reads or lets a client set.
pub mod function_attribute {
    pub const MAX_THREADS_PER_BLOCK: usize = 0;
    pub const SHARED_SIZE_BYTES: usize = 1;
    pub const LOCAL_SIZE_BYTES: usize = 3;
    pub const MAX_DYNAMIC_SHARED_SIZE_BYTES: usize = 8;
    pub const PREFERRED_SHARED_MEMORY_CARVEOUT: usize = 9;
    /// Every kernel reports the attributes below this number.
    pub const COUNT: usize = 10;
}

/// A module variable, in device memory outside the client's address range.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Global {
    pub name: String,
    pub address: u64,
    pub len: u64,
}

/// What loading a module gives.
pub struct Loaded<D: Device> {
    pub module: D::Module,
    pub kernels: Vec<Kernel<D::Function>>,
    /// As many as the device can list. [`Device::global`] finds the rest.
    pub globals: Vec<Global>,
    /// The device memory that its variables take.
    pub device_bytes: u64,
}

/// A GPU, or the CPU standing in for one.
///
/// Streams are asynchronous and independent of each other. Any handle may be dropped while queued
/// work still uses it. After a fault, every call that touches a stream or event returns it.
pub trait Device: Sized {
    type Stream;
    type Event;
    type Module;
    /// Keeps its module loaded.
    type Function;
    /// Launches of one graph never overlap.
    type Graph;

    /// The device memory that a stream, or one lane of a graph, needs for its matrix products.
    const GEMM_WORKSPACE_BYTES: u64 = 0;
    /// The same for one loop's counter.
    const LOOP_BYTES: u64 = 0;

    fn facts(&self) -> &DeviceFacts;

    /// Which of the protocol's capabilities depend on the device and are present.
    fn capabilities(&self) -> Vec<&'static str>;

    /// Asks the device to unpark `thread` whenever an event completes or a fault happens.
    /// Returns false if it cannot, and must be polled.
    fn wake_on_progress(&mut self, thread: Thread) -> bool;

    /// Free bytes on the whole device.
    fn free_memory(&mut self) -> DeviceResult<u64>;

    /// `limit` is a `CUlimit`.
    fn limit(&mut self, limit: u32) -> DeviceResult<u64>;
    fn set_limit(&mut self, limit: u32, value: u64) -> DeviceResult<()>;

    /// Backs an unmapped part of the address range. It reads as zero to all later work.
    fn map(&mut self, address: u64, len: u64) -> DeviceResult<()>;
    /// Returns one whole mapping. No work is in flight.
    fn unmap(&mut self, address: u64, len: u64) -> DeviceResult<()>;

    fn create_stream(&mut self, priority: i32) -> DeviceResult<Self::Stream>;
    fn create_event(&mut self, timing: bool) -> DeviceResult<Self::Event>;
    /// Overwrites the event. Waits queued earlier keep to the record that they saw.
    fn record(&mut self, stream: &Self::Stream, event: &Self::Event) -> DeviceResult<()>;
    fn wait(&mut self, stream: &Self::Stream, event: &Self::Event) -> DeviceResult<()>;
    /// Never blocks.
    fn is_done(&mut self, event: &Self::Event) -> DeviceResult<bool>;
    /// Both events are done and were created with timing.
    fn elapsed_ns(&mut self, start: &Self::Event, end: &Self::Event) -> DeviceResult<i64>;

    /// Loads PTX text, a cubin or a fatbin. The image is untrusted.
    fn load_module(&mut self, image: &[u8]) -> DeviceResult<Loaded<Self>>;
    fn global(&mut self, module: &Self::Module, name: &str) -> DeviceResult<Option<Global>>;
    fn set_function_attribute(
        &mut self,
        function: &Self::Function,
        attribute: usize,
        value: i32,
    ) -> DeviceResult<()>;
    /// How many such blocks fit on one multiprocessor at once.
    fn occupancy(
        &mut self,
        function: &Self::Function,
        block_threads: u32,
        shared_bytes: u32,
    ) -> DeviceResult<u32>;

    fn launch(
        &mut self,
        stream: &Self::Stream,
        launch: &Launch<Self::Function>,
    ) -> DeviceResult<()>;
    fn submit(&mut self, stream: &Self::Stream, work: &Work) -> DeviceResult<()>;

    fn write_staging(&mut self, offset: usize, bytes: &[u8]);
    /// Appends to `out`.
    fn read_staging(&mut self, offset: usize, len: usize, out: &mut Vec<u8>);
    fn upload(
        &mut self,
        stream: &Self::Stream,
        offset: usize,
        address: u64,
        len: usize,
    ) -> DeviceResult<()>;
    fn download(
        &mut self,
        stream: &Self::Stream,
        address: u64,
        offset: usize,
        len: usize,
    ) -> DeviceResult<()>;

    /// The graph may have no nodes.
    fn instantiate(&mut self, spec: &GraphSpec<Self::Function>) -> DeviceResult<Self::Graph>;
    fn launch_graph(&mut self, stream: &Self::Stream, graph: &Self::Graph) -> DeviceResult<()>;
    /// Gives a top-level kernel node new parameters, for later launches only. The kernel and the
    /// shape are the node's own.
    fn set_node_params(
        &mut self,
        graph: &mut Self::Graph,
        node: usize,
        launch: &Launch<Self::Function>,
    ) -> DeviceResult<()>;

    /// Takes the `printf` and `assert` text of work that [`is_done`](Self::is_done) has shown to
    /// be finished or faulted. Cheap when there is none.
    fn take_output(&mut self) -> Vec<u8>;

    /// Takes what is left of that text after a fault.
    fn take_last_output(&mut self) -> Vec<u8> {
        self.take_output()
    }
}
