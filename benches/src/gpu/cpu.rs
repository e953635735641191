//! The CPU device in this process, with no session in front of it.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use farwarp_gateway::device::cpu::CpuDevice;
use farwarp_gateway::device::{
    Device, GraphSpec, Kernel, Launch, Loop, Node, Params, STAGING_BYTES, Shape, Step,
};

use super::{Arg, Gpu, Grid};

type Function = <CpuDevice as Device>::Function;
type Event = <CpuDevice as Device>::Event;

/// How long a wait polls before it sleeps, so that waking up is not charged to short kernels.
const SPIN: Duration = Duration::from_micros(200);

/// Its memory is returned when the last clone is dropped.
#[derive(Clone)]
pub struct Cpu(Rc<RefCell<State>>);

struct State {
    device: CpuDevice,
    unused_address: u64,
    streams: Vec<Rc<Stream>>,
}

pub struct Stream {
    stream: <CpuDevice as Device>::Stream,
    marker: Event,
    captured: RefCell<Option<Vec<Node<Function>>>>,
}

pub struct Buffer {
    address: u64,
    len: usize,
}

impl Cpu {
    pub fn open() -> Result<Self> {
        let mut device = CpuDevice::new(Default::default());
        device.wake_on_progress(std::thread::current());
        let unused_address = device.facts().address_base;
        Ok(Self(Rc::new(RefCell::new(State {
            device,
            unused_address,
            streams: Vec::new(),
        }))))
    }

    /// Within a capture, makes what `body` launches a loop that runs while the first word of the
    /// buffer that it returns is not 0.
    pub fn capture_loop<'a>(
        &self,
        stream: &Stream,
        max_passes: u32,
        body: impl FnOnce() -> Result<&'a Buffer>,
    ) -> Result<()> {
        let outer = stream.captured.replace(Some(Vec::new()));
        let passes = Loop {
            max_passes,
            flag: Some(body()?.address),
            passes: None,
        };
        let nodes = stream.captured.replace(outer).unwrap_or_default();
        let step = Step::Loop(Rc::new(GraphSpec { nodes }), passes);
        let mut captured = stream.captured.borrow_mut();
        append(
            captured.as_mut().context("nothing is being captured")?,
            step,
        );
        Ok(())
    }

    /// The device itself, for what [`Gpu`] does not cover.
    pub fn device(&self) -> std::cell::RefMut<'_, CpuDevice> {
        std::cell::RefMut::map(self.0.borrow_mut(), |state| &mut state.device)
    }
}

impl Gpu for Cpu {
    type Stream = Rc<Stream>;
    type Buffer = Buffer;
    type Kernel = Rc<Kernel<Function>>;
    type Graph = <CpuDevice as Device>::Graph;
    type Event = Event;

    fn load(&self, ptx: &str, names: &[&str]) -> Result<Vec<Self::Kernel>> {
        let loaded = self.device().load_module(ptx.as_bytes())?;
        let kernels: Vec<_> = loaded.kernels.into_iter().map(Rc::new).collect();
        let find = |name: &&str| {
            let kernel = kernels.iter().find(|kernel| kernel.name == *name);
            kernel.cloned().with_context(|| format!("no kernel {name}"))
        };
        names.iter().map(find).collect()
    }

    fn stream(&self) -> Result<Rc<Stream>> {
        let marker = self.event()?;
        let stream = Rc::new(Stream {
            stream: self.device().create_stream(0)?,
            marker,
            captured: RefCell::default(),
        });
        self.0.borrow_mut().streams.push(stream.clone());
        Ok(stream)
    }

    fn zeros(&self, _: &Rc<Stream>, len: usize) -> Result<Buffer> {
        let state = &mut *self.0.borrow_mut();
        let address = state.unused_address;
        let bytes = (len.max(1) as u64 * 4).next_multiple_of(state.device.facts().granule);
        state.device.map(address, bytes)?;
        state.unused_address += bytes;
        Ok(Buffer { address, len })
    }

    fn upload(&self, stream: &Rc<Stream>, floats: &[f32]) -> Result<Buffer> {
        let buffer = self.zeros(stream, floats.len())?;
        let addresses = (buffer.address..).step_by(STAGING_BYTES);
        for (chunk, address) in floats.chunks(STAGING_BYTES / 4).zip(addresses) {
            let bytes: Vec<u8> = chunk.iter().flat_map(|float| float.to_le_bytes()).collect();
            self.device().write_staging(0, &bytes);
            self.device()
                .upload(&stream.stream, 0, address, bytes.len())?;
            self.synchronize(stream)?;
        }
        Ok(buffer)
    }

    fn download(&self, stream: &Rc<Stream>, buffers: &[&Buffer]) -> Result<Vec<Vec<f32>>> {
        let read = |buffer: &&Buffer| {
            let mut bytes = Vec::new();
            while bytes.len() < buffer.len * 4 {
                let address = buffer.address + bytes.len() as u64;
                let len = STAGING_BYTES.min(buffer.len * 4 - bytes.len());
                self.device().download(&stream.stream, address, 0, len)?;
                self.synchronize(stream)?;
                self.device().read_staging(0, len, &mut bytes);
            }
            let floats = bytes.as_chunks().0.iter();
            Ok(floats.copied().map(f32::from_le_bytes).collect())
        };
        buffers.iter().map(read).collect()
    }

    unsafe fn launch(
        &self,
        stream: &Rc<Stream>,
        kernel: &Self::Kernel,
        grid: Grid,
        args: &mut [Arg<Buffer>],
    ) -> Result<()> {
        let mut params = Params::new();
        for (arg, param) in args.iter().zip(&kernel.params) {
            let bits = match arg {
                Arg::Read(buffer) => buffer.address,
                Arg::Write(buffer) => buffer.address,
                Arg::U32(value) => u64::from(*value),
                Arg::F32(value) => u64::from(value.to_bits()),
            };
            params.resize(param.offset, 0);
            params.extend_from_slice(&bits.to_le_bytes()[..param.size]);
        }
        let launch = Launch {
            kernel: kernel.clone(),
            shape: Shape {
                grid: [grid.blocks, 1, 1],
                block: [grid.threads, 1, 1],
                shared_bytes: 0,
                cooperative: false,
            },
            params,
        };
        match &mut *stream.captured.borrow_mut() {
            Some(nodes) => append(nodes, Step::Launch(launch)),
            None => self.device().launch(&stream.stream, &launch)?,
        }
        Ok(())
    }

    fn synchronize(&self, stream: &Rc<Stream>) -> Result<()> {
        self.record(stream, &stream.marker)?;
        let started = Instant::now();
        while !self.is_done(&stream.marker)? {
            if started.elapsed() < SPIN {
                std::thread::yield_now();
            } else {
                std::thread::park_timeout(Duration::from_millis(1));
            }
        }
        Ok(())
    }

    fn finish_all(&self) -> Result<()> {
        let streams = self.0.borrow().streams.clone();
        streams
            .iter()
            .try_for_each(|stream| self.synchronize(stream))
    }

    fn begin_capture(&self, stream: &Rc<Stream>) -> Result<()> {
        stream.captured.replace(Some(Vec::new()));
        Ok(())
    }

    fn end_capture(&self, stream: &Rc<Stream>) -> Result<Self::Graph> {
        let nodes = stream.captured.take().context("nothing was captured")?;
        Ok(self.device().instantiate(&GraphSpec { nodes })?)
    }

    fn replay(&self, stream: &Rc<Stream>, graph: &Self::Graph) -> Result<()> {
        Ok(self.device().launch_graph(&stream.stream, graph)?)
    }

    fn event(&self) -> Result<Event> {
        Ok(self.device().create_event(false)?)
    }

    fn record(&self, stream: &Rc<Stream>, event: &Event) -> Result<()> {
        Ok(self.device().record(&stream.stream, event)?)
    }

    fn is_done(&self, event: &Event) -> Result<bool> {
        Ok(self.device().is_done(event)?)
    }

    fn pause(&self) {
        std::thread::park_timeout(Duration::from_millis(1));
    }
}

/// Adds a step after all the others.
fn append(nodes: &mut Vec<Node<Function>>, step: Step<Function>) {
    nodes.push(Node {
        site: Default::default(),
        after: (nodes.len() as u32).checked_sub(1).into_iter().collect(),
        step,
    });
}
