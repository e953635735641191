//! The CPU standing in for a GPU: the same PTX, interpreted on a thread of its own.

mod action;
mod engine;
mod facts;
mod gemm;
mod graph;
mod module;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::sync::Arc;
use std::thread::{JoinHandle, Thread};

use farwarp_protocol::Code;
use farwarp_protocol::handshake::capability;
use farwarp_protocol::reply::DeviceFacts;
use farwarp_ptx_vm::MemoryError;

use self::action::{Action, KernelCall, Mark};
use self::engine::Shared;
use self::graph::Plan;
use self::module::Loader;
pub use self::module::{CpuFunction, CpuModule};
use super::{Device, DeviceError, DeviceResult, Global, GraphSpec, Launch, Loaded, Work};

/// How a [`CpuDevice`] presents itself and orders its work.
#[derive(Debug, Clone, Copy)]
pub struct CpuOptions {
    /// Interleaves independent work at random, which exposes missing synchronization.
    /// Without it, streams take turns.
    pub seed: Option<u64>,
    pub ordinal: u32,
    /// How many devices the gateway serves.
    pub count: u32,
    /// The most that can be mapped. The host provides a page when it is first touched.
    pub memory_bytes: u64,
}

impl Default for CpuOptions {
    fn default() -> Self {
        Self {
            seed: None,
            ordinal: 0,
            count: 1,
            memory_bytes: 8 << 30,
        }
    }
}

/// Dropping it stops whatever is running.
pub struct CpuDevice {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    facts: DeviceFacts,
    loader: Loader,
    limits: [u64; facts::DEFAULT_LIMITS.len()],
    mapped_bytes: u64,
    streams_created: u64,
}

pub struct CpuStream(u64);

/// Holds its latest record.
#[derive(Default)]
pub struct CpuEvent(RefCell<Option<Arc<Mark>>>);

pub struct CpuGraph {
    plan: Arc<Plan>,
    /// The end of its latest launch, which the next one waits for.
    finished: CpuEvent,
}

impl CpuDevice {
    pub fn new(options: CpuOptions) -> Self {
        let shared = Arc::new(Shared::new());
        Self {
            thread: engine::spawn(&shared, options.seed),
            shared,
            facts: facts::device(&options),
            loader: Loader::default(),
            limits: facts::DEFAULT_LIMITS,
            mapped_bytes: 0,
            streams_created: 0,
        }
    }

    fn queue(&self, stream: &CpuStream, action: Action) -> DeviceResult<()> {
        self.shared.send(stream.0, action)
    }

    fn mark(&self, stream: &CpuStream, event: &CpuEvent, wakes_host: bool) -> DeviceResult<()> {
        let mark = Arc::new(Mark::new());
        event.0.replace(Some(mark.clone()));
        self.queue(stream, Action::Record { mark, wakes_host })
    }

    fn limit_mut(&mut self, limit: u32) -> DeviceResult<&mut u64> {
        let unknown = || {
            DeviceError::new(
                Code::UNSUPPORTED,
                format!("the CPU device has no limit {limit}"),
            )
        };
        self.limits.get_mut(limit as usize).ok_or_else(unknown)
    }
}

impl Drop for CpuDevice {
    fn drop(&mut self) {
        self.shared.stop();
        // A panic there has already been reported as a fault.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn mapping_error(error: MemoryError) -> DeviceError {
    let code = match error {
        MemoryError::OutOfMemory(_) => Code::OUT_OF_MEMORY,
        MemoryError::Unmapped(_) | MemoryError::BadRange { .. } => Code::OUT_OF_RANGE,
    };
    DeviceError::new(code, error.to_string())
}

impl Device for CpuDevice {
    type Stream = CpuStream;
    type Event = CpuEvent;
    type Module = Arc<CpuModule>;
    type Function = CpuFunction;
    type Graph = CpuGraph;

    fn facts(&self) -> &DeviceFacts {
        &self.facts
    }

    fn capabilities(&self) -> Vec<&'static str> {
        vec![capability::GEMM]
    }

    fn wake_on_progress(&mut self, thread: Thread) -> bool {
        *self.shared.host.lock() = Some(thread);
        true
    }

    fn free_memory(&mut self) -> DeviceResult<u64> {
        Ok(self.facts.total_memory - self.mapped_bytes)
    }

    fn limit(&mut self, limit: u32) -> DeviceResult<u64> {
        self.limit_mut(limit).copied()
    }

    fn set_limit(&mut self, limit: u32, value: u64) -> DeviceResult<()> {
        facts::check_limit(limit, value)?;
        self.limit_mut(limit).map(|stored| *stored = value)
    }

    fn map(&mut self, address: u64, len: u64) -> DeviceResult<()> {
        let free = self.free_memory()?;
        if len > free {
            let message = format!("the CPU device has {free} bytes free, and {len} were asked for");
            return Err(DeviceError::new(Code::OUT_OF_MEMORY, message));
        }
        self.shared
            .memory
            .lock()
            .map(address, len)
            .map_err(mapping_error)?;
        self.mapped_bytes += len;
        Ok(())
    }

    fn unmap(&mut self, address: u64, len: u64) -> DeviceResult<()> {
        self.shared
            .memory
            .lock()
            .unmap(address, len)
            .map_err(mapping_error)?;
        self.mapped_bytes -= len;
        Ok(())
    }

    fn create_stream(&mut self, _priority: i32) -> DeviceResult<CpuStream> {
        self.streams_created += 1;
        self.shared
            .health()
            .map(|()| CpuStream(self.streams_created))
    }

    fn create_event(&mut self, _timing: bool) -> DeviceResult<CpuEvent> {
        self.shared.health().map(|()| CpuEvent::default())
    }

    fn record(&mut self, stream: &CpuStream, event: &CpuEvent) -> DeviceResult<()> {
        self.mark(stream, event, true)
    }

    fn wait(&mut self, stream: &CpuStream, event: &CpuEvent) -> DeviceResult<()> {
        match &*event.0.borrow() {
            Some(mark) if mark.get().is_none() => self.queue(stream, Action::Wait(mark.clone())),
            _ => self.shared.health(),
        }
    }

    fn is_done(&mut self, event: &CpuEvent) -> DeviceResult<bool> {
        self.shared.health()?;
        Ok(event
            .0
            .borrow()
            .as_ref()
            .is_none_or(|mark| mark.get().is_some()))
    }

    fn elapsed_ns(&mut self, start: &CpuEvent, end: &CpuEvent) -> DeviceResult<i64> {
        self.shared.health()?;
        let time = |event: &CpuEvent| {
            let passed = event
                .0
                .borrow()
                .as_ref()
                .and_then(|mark| mark.get().copied());
            passed.ok_or_else(|| {
                DeviceError::new(Code::INVALID_HANDLE, "the event has not been recorded")
            })
        };
        let (start, end) = (time(start)?, time(end)?);
        // One of the two differences saturates at zero.
        Ok((end - start).as_nanos() as i64 - (start - end).as_nanos() as i64)
    }

    fn load_module(&mut self, image: &[u8]) -> DeviceResult<Loaded<Self>> {
        self.loader.load(image, &mut self.shared.memory.lock())
    }

    fn global(&mut self, module: &Arc<CpuModule>, name: &str) -> DeviceResult<Option<Global>> {
        Ok(module.globals().find(|global| global.name == name))
    }

    fn set_function_attribute(
        &mut self,
        function: &CpuFunction,
        attribute: usize,
        value: i32,
    ) -> DeviceResult<()> {
        facts::check_function_attribute(&function.kernel, attribute, value)
    }

    fn occupancy(
        &mut self,
        function: &CpuFunction,
        block_threads: u32,
        shared_bytes: u32,
    ) -> DeviceResult<u32> {
        Ok(facts::occupancy(
            &function.kernel,
            block_threads,
            shared_bytes,
        ))
    }

    fn launch(&mut self, stream: &CpuStream, launch: &Launch<CpuFunction>) -> DeviceResult<()> {
        self.queue(stream, Action::Kernel(KernelCall::new(launch)?))
    }

    fn submit(&mut self, stream: &CpuStream, work: &Work) -> DeviceResult<()> {
        self.queue(stream, Action::Work(work.clone()))
    }

    fn write_staging(&mut self, offset: usize, bytes: &[u8]) {
        self.shared.staging.lock()[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    fn read_staging(&mut self, offset: usize, len: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.shared.staging.lock()[offset..][..len]);
    }

    fn upload(
        &mut self,
        stream: &CpuStream,
        offset: usize,
        address: u64,
        len: usize,
    ) -> DeviceResult<()> {
        self.queue(
            stream,
            Action::Upload {
                staged: offset..offset + len,
                address,
            },
        )
    }

    fn download(
        &mut self,
        stream: &CpuStream,
        address: u64,
        offset: usize,
        len: usize,
    ) -> DeviceResult<()> {
        self.queue(
            stream,
            Action::Download {
                address,
                staged: offset..offset + len,
            },
        )
    }

    fn instantiate(&mut self, spec: &GraphSpec<CpuFunction>) -> DeviceResult<CpuGraph> {
        Ok(CpuGraph {
            plan: Plan::build(spec)?,
            finished: CpuEvent::default(),
        })
    }

    fn launch_graph(&mut self, stream: &CpuStream, graph: &CpuGraph) -> DeviceResult<()> {
        self.wait(stream, &graph.finished)?;
        self.queue(stream, Action::once(graph.plan.clone()))?;
        self.mark(stream, &graph.finished, false)
    }

    fn set_node_params(
        &mut self,
        graph: &mut CpuGraph,
        node: usize,
        launch: &Launch<CpuFunction>,
    ) -> DeviceResult<()> {
        // Launches that are already queued keep the plan that they have.
        Arc::make_mut(&mut graph.plan).replace(node, Action::Kernel(KernelCall::new(launch)?))
    }

    fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.shared.output.lock())
    }
}
