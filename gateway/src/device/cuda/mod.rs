//! An NVIDIA GPU, through the driver API that cudarc loads at run time.
//!
//! cudarc's safe layer has no virtual memory, explicit graph nodes or parameter sizes, and adds
//! events of its own to every launch, so this module calls its raw bindings. The context is made
//! current once, on the one thread that may hold these types.

mod blas;
mod driver;
mod graph;
mod handles;
mod image;
mod memory;
mod module;
mod output;

use std::cell::OnceCell;
use std::ptr;
use std::rc::Rc;
use std::thread::Thread;

use cudarc::driver::sys::{self, CUevent_flags, CUlimit, CUresult};
use farwarp_protocol::Code;
use farwarp_protocol::handshake::capability;
use farwarp_protocol::reply::DeviceFacts;

use super::{
    Device, DeviceError, DeviceResult, Global, GraphSpec, Kernel, Launch, Loaded, Shape, Work,
};
use blas::{Blas, WORKSPACE_BYTES};
pub use driver::{Gpu, probe};
use driver::{check, output};
use graph::Graph;
use handles::{Event, RawModule, RawStream, Scratch};
use image::Image;
use memory::{AddressRange, Staging};
use module::{Function, param_pointers};
use output::Capture;

/// What a context takes of the card: 526 MiB on an H200, and cuBLAS's handle.
pub const CONTEXT_BYTES: u64 = 600 << 20;

/// By number. The session passes no other.
const LIMITS: [CUlimit; 7] = [
    CUlimit::CU_LIMIT_STACK_SIZE,
    CUlimit::CU_LIMIT_PRINTF_FIFO_SIZE,
    CUlimit::CU_LIMIT_MALLOC_HEAP_SIZE,
    CUlimit::CU_LIMIT_DEV_RUNTIME_SYNC_DEPTH,
    CUlimit::CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT,
    CUlimit::CU_LIMIT_MAX_L2_FETCH_GRANULARITY,
    CUlimit::CU_LIMIT_PERSISTING_L2_CACHE_SIZE,
];

/// If loading a module takes this much more than its listed variables, it has others.
const UNLISTED_BYTES: u64 = 32 << 20;

pub struct Stream {
    raw: RawStream,
    workspace: OnceCell<Scratch>,
}

pub struct CudaDevice {
    facts: DeviceFacts,
    context: sys::CUcontext,
    addresses: AddressRange,
    staging: Staging,
    /// For zeroing new memory and for capturing cuBLAS calls.
    own_stream: RawStream,
    /// Its failure concerns only sessions that build a loop.
    loop_step: DeviceResult<Rc<Kernel<Function>>>,
    blas: Option<Rc<Blas>>,
    capture: Capture,
    /// Whether any loaded kernel can print.
    may_print: bool,
}

impl CudaDevice {
    /// Creates the context. From then on, the process's standard output and error are the device's.
    pub fn open(ordinal: u32) -> DeviceResult<Self> {
        let driver_version = driver::initialize()?;
        let (gpu, device) = driver::describe(ordinal)?;
        // SAFETY: each call writes one value. The context is never released.
        let (context, uuid) = unsafe {
            let context = output(|context| sys::cuDevicePrimaryCtxRetain(context, device))?;
            check(sys::cuCtxSetCurrent(context))?;
            (
                context,
                output(|uuid| sys::cuDeviceGetUuid_v2(uuid, device))?,
            )
        };
        let addresses = AddressRange::reserve(device)?;
        let facts = DeviceFacts {
            kind: "cuda".into(),
            name: gpu.name,
            ordinal,
            count: 1,
            uuid: uuid.bytes.map(|byte| byte.to_ne_bytes()[0]),
            driver_version,
            total_memory: gpu.total_memory,
            address_base: addresses.base,
            address_len: addresses.len,
            granule: addresses.granule,
            attributes: driver::attributes(device),
        };
        Ok(Self {
            facts,
            context,
            addresses,
            staging: Staging::new()?,
            own_stream: RawStream::new(0)?,
            // This also loads the PTX compiler before any client waits for it.
            loop_step: load_loop_step(),
            blas: None,
            capture: Capture::begin().map_err(|error| {
                DeviceError::new(
                    Code::UNAVAILABLE,
                    format!("cannot capture device output: {error}"),
                )
            })?,
            may_print: false,
        })
    }

    fn blas(&mut self) -> DeviceResult<Rc<Blas>> {
        Ok(match &self.blas {
            Some(blas) => blas.clone(),
            None => self.blas.insert(Rc::new(Blas::new()?)).clone(),
        })
    }

    /// `device_bytes` is by how much the card's free memory fell meanwhile.
    fn load_measured(&mut self, image: &Image) -> DeviceResult<Loaded<Self>> {
        let free = self.free_memory()?;
        let module = module::load(image)?;
        let kernels = module::kernels(&module)?;
        let found = image
            .symbols
            .iter()
            .filter_map(|name| module::global(&module, name).transpose());
        let globals = found.collect::<DeviceResult<_>>()?;
        Ok(Loaded {
            module,
            kernels,
            globals,
            device_bytes: free.saturating_sub(self.free_memory()?),
        })
    }
}

fn load_loop_step() -> DeviceResult<Rc<Kernel<Function>>> {
    let module = module::load(&Image::check(include_bytes!("loop_step.ptx"))?)?;
    let kernel = module::kernels(&module)?.pop();
    kernel
        .map(Rc::new)
        .ok_or_else(|| DeviceError::new(Code::DRIVER, "the gateway's loop kernel is missing"))
}

impl Device for CudaDevice {
    type Stream = Stream;
    type Event = Event;
    type Module = Rc<RawModule>;
    type Function = Function;
    type Graph = Graph;

    const GEMM_WORKSPACE_BYTES: u64 = WORKSPACE_BYTES as u64;
    /// The driver's smallest allocation.
    const LOOP_BYTES: u64 = 512;

    fn facts(&self) -> &DeviceFacts {
        &self.facts
    }

    fn capabilities(&self) -> Vec<&'static str> {
        // Looking for cuBLAS would mean loading it. The first product says so if it is missing.
        vec![capability::BINARY_MODULES, capability::GEMM]
    }

    fn wake_on_progress(&mut self, _: Thread) -> bool {
        false
    }

    fn free_memory(&mut self) -> DeviceResult<u64> {
        // SAFETY: the call writes two integers.
        unsafe { output(|free| sys::cuMemGetInfo_v2(free, &mut 0)) }.map(|free| free as u64)
    }

    fn limit(&mut self, limit: u32) -> DeviceResult<u64> {
        // SAFETY: the call writes one integer.
        unsafe { output(|value| sys::cuCtxGetLimit(value, LIMITS[limit as usize])) }
            .map(|value| value as u64)
    }

    fn set_limit(&mut self, limit: u32, value: u64) -> DeviceResult<()> {
        // SAFETY: the call takes no pointer.
        check(unsafe { sys::cuCtxSetLimit(LIMITS[limit as usize], value as usize) })
    }

    fn map(&mut self, address: u64, len: u64) -> DeviceResult<()> {
        self.addresses.map(address, len, &self.own_stream)
    }

    fn unmap(&mut self, address: u64, len: u64) -> DeviceResult<()> {
        self.addresses.unmap(address, len)
    }

    fn create_stream(&mut self, priority: i32) -> DeviceResult<Stream> {
        Ok(Stream {
            raw: RawStream::new(priority)?,
            workspace: OnceCell::new(),
        })
    }

    fn create_event(&mut self, timing: bool) -> DeviceResult<Event> {
        let flags = if timing {
            CUevent_flags::CU_EVENT_DEFAULT
        } else {
            CUevent_flags::CU_EVENT_DISABLE_TIMING
        };
        // SAFETY: the call writes one handle.
        unsafe { output(|event| sys::cuEventCreate(event, flags as u32)) }.map(Event)
    }

    fn record(&mut self, stream: &Stream, event: &Event) -> DeviceResult<()> {
        // SAFETY: both handles are alive.
        check(unsafe { sys::cuEventRecord(event.0, stream.raw.0) })
    }

    fn wait(&mut self, stream: &Stream, event: &Event) -> DeviceResult<()> {
        // SAFETY: both handles are alive.
        check(unsafe { sys::cuStreamWaitEvent(stream.raw.0, event.0, 0) })
    }

    fn is_done(&mut self, event: &Event) -> DeviceResult<bool> {
        // SAFETY: the event is alive.
        match unsafe { sys::cuEventQuery(event.0) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            CUresult::CUDA_SUCCESS if !self.may_print => Ok(true),
            // Only a wait makes the driver print. This one returns at once.
            // SAFETY: the event is alive.
            status => check(unsafe { sys::cuEventSynchronize(event.0) })
                .and(check(status))
                .map(|()| true),
        }
    }

    fn elapsed_ns(&mut self, start: &Event, end: &Event) -> DeviceResult<i64> {
        // SAFETY: both events are alive, and the call writes one float.
        let milliseconds =
            unsafe { output(|time| sys::cuEventElapsedTime_v2(time, start.0, end.0))? };
        Ok((f64::from(milliseconds) * 1e6).round() as i64)
    }

    fn load_module(&mut self, image: &[u8]) -> DeviceResult<Loaded<Self>> {
        let image = Image::check(image)?;
        self.may_print |= image.may_print;
        let loaded = self.load_measured(&image)?;
        let listed: u64 = loaded.globals.iter().map(|global| global.len).sum();
        if loaded.device_bytes <= listed + UNLISTED_BYTES {
            return Ok(Loaded {
                device_bytes: listed,
                ..loaded
            });
        }
        // Or else another process allocated meanwhile. Only the module's own memory comes back
        // when it is unloaded.
        let (taken, free) = (loaded.device_bytes, self.free_memory()?);
        drop(loaded);
        let returned = self.free_memory()?.saturating_sub(free);
        let device_bytes = taken.min(returned).max(listed);
        Ok(Loaded {
            device_bytes,
            ..self.load_measured(&image)?
        })
    }

    fn global(&mut self, module: &Self::Module, name: &str) -> DeviceResult<Option<Global>> {
        module::global(module, name)
    }

    fn set_function_attribute(
        &mut self,
        function: &Function,
        attribute: usize,
        value: i32,
    ) -> DeviceResult<()> {
        // SAFETY: the function keeps its module alive.
        check(unsafe {
            sys::cuFuncSetAttribute(function.raw, module::ATTRIBUTES[attribute], value)
        })
    }

    fn occupancy(
        &mut self,
        function: &Function,
        block_threads: u32,
        shared_bytes: u32,
    ) -> DeviceResult<u32> {
        let (threads, shared) = (block_threads as i32, shared_bytes as usize);
        // SAFETY: the function keeps its module alive, and the call writes one integer.
        unsafe {
            output(|blocks| {
                sys::cuOccupancyMaxActiveBlocksPerMultiprocessor(
                    blocks,
                    function.raw,
                    threads,
                    shared,
                )
            })
        }
        .map(|blocks| blocks as u32)
    }

    fn launch(&mut self, stream: &Stream, launch: &Launch<Function>) -> DeviceResult<()> {
        let Shape {
            grid: [gx, gy, gz],
            block: [bx, by, bz],
            shared_bytes,
            cooperative,
        } = launch.shape;
        let (function, stream) = (launch.kernel.function.raw, stream.raw.0);
        let mut pointers = param_pointers(launch);
        let params = pointers.as_mut_ptr();
        // SAFETY: the pointers cover each of the kernel's parameters, which the driver copies now.
        // What the kernel then does can harm only this session's context.
        check(unsafe {
            if cooperative {
                sys::cuLaunchCooperativeKernel(
                    function,
                    gx,
                    gy,
                    gz,
                    bx,
                    by,
                    bz,
                    shared_bytes,
                    stream,
                    params,
                )
            } else {
                sys::cuLaunchKernel(
                    function,
                    gx,
                    gy,
                    gz,
                    bx,
                    by,
                    bz,
                    shared_bytes,
                    stream,
                    params,
                    ptr::null_mut(),
                )
            }
        })
    }

    fn submit(&mut self, stream: &Stream, work: &Work) -> DeviceResult<()> {
        let raw = stream.raw.0;
        match *work {
            Work::Nothing => Ok(()),
            Work::Fill {
                address,
                count,
                value,
                width,
            } => {
                // SAFETY: the session has checked the range and its alignment.
                check(unsafe {
                    match width {
                        1 => sys::cuMemsetD8Async(address, value as u8, count as usize, raw),
                        2 => sys::cuMemsetD16Async(address, value as u16, count as usize, raw),
                        _ => sys::cuMemsetD32Async(address, value, count as usize, raw),
                    }
                })
            }
            Work::Copy { from, to, len } => {
                // SAFETY: the session has checked both ranges.
                check(unsafe { sys::cuMemcpyDtoDAsync_v2(to, from, len as usize, raw) })
            }
            Work::Gemm(ref gemm) => {
                let workspace = match stream.workspace.get() {
                    Some(workspace) => workspace,
                    None => Scratch::new(WORKSPACE_BYTES)
                        .map(|fresh| stream.workspace.get_or_init(|| fresh))?,
                };
                self.blas()?.gemm(&stream.raw, workspace, gemm)
            }
        }
    }

    fn write_staging(&mut self, offset: usize, bytes: &[u8]) {
        self.staging.write(offset, bytes);
    }

    fn read_staging(&mut self, offset: usize, len: usize, out: &mut Vec<u8>) {
        self.staging.read(offset, len, out);
    }

    fn upload(
        &mut self,
        stream: &Stream,
        offset: usize,
        address: u64,
        len: usize,
    ) -> DeviceResult<()> {
        // SAFETY: both ranges are checked, and the staging memory is never freed.
        check(unsafe {
            sys::cuMemcpyHtoDAsync_v2(address, self.staging.part(offset, len), len, stream.raw.0)
        })
    }

    fn download(
        &mut self,
        stream: &Stream,
        address: u64,
        offset: usize,
        len: usize,
    ) -> DeviceResult<()> {
        // SAFETY: both ranges are checked, and the staging memory is never freed.
        check(unsafe {
            sys::cuMemcpyDtoHAsync_v2(self.staging.part(offset, len), address, len, stream.raw.0)
        })
    }

    fn instantiate(&mut self, spec: &GraphSpec<Function>) -> DeviceResult<Graph> {
        Graph::build(self, spec)
    }

    fn launch_graph(&mut self, stream: &Stream, graph: &Graph) -> DeviceResult<()> {
        // SAFETY: both handles are alive, and the graph holds all that its nodes need.
        check(unsafe { sys::cuGraphLaunch(graph.executable.0, stream.raw.0) })
    }

    fn set_node_params(
        &mut self,
        graph: &mut Graph,
        node: usize,
        launch: &Launch<Function>,
    ) -> DeviceResult<()> {
        graph.set_params(node, launch)
    }

    fn take_output(&mut self) -> Vec<u8> {
        if self.may_print {
            self.capture.take().unwrap_or_default()
        } else {
            Vec::new()
        }
    }

    fn take_last_output(&mut self) -> Vec<u8> {
        // A failed assert is printed by the first wait after it, which a faulted context ends at once.
        // SAFETY: the call takes no pointer.
        unsafe { sys::cuCtxSynchronize() };
        self.capture.take().unwrap_or_default()
    }
}
