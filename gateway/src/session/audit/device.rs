//! A device that runs nothing, and panics at anything that should not have reached a driver.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::thread::Thread;

use farwarp_protocol::Code;
use farwarp_protocol::reply::{Attribute, DeviceFacts};

use crate::device::{
    Device, DeviceError, DeviceResult, Global, GraphSpec, Kernel, Launch, Loaded, Param,
    STAGING_BYTES, Step, Work,
};

/// Small numbers, so that random bytes often name real memory.
pub const GRANULE: u64 = 256;
pub const ADDRESS_LEN: u64 = 1 << 20;

/// The only image that loads. Its kernels `a` and `b` each take one `u32`.
pub const IMAGE: &[u8] = b"image";

/// One launch as the device ran it: its stream, grid width and argument.
pub type Ran = (usize, u32, u32);

#[derive(Default)]
pub struct Log {
    pub launches: Vec<Ran>,
    /// Calls that put anything on a stream, markers aside.
    pub submissions: usize,
    pub graphs_built: usize,
}

pub struct AuditDevice {
    facts: DeviceFacts,
    mapped: BTreeMap<u64, u64>,
    streams: usize,
    log: Rc<RefCell<Log>>,
}

impl AuditDevice {
    pub fn new(log: Rc<RefCell<Log>>) -> Self {
        let attributes = [
            (1, 1024),
            (2, 1024),
            (3, 1024),
            (4, 64),
            (5, i32::MAX),
            (6, 65535),
            (7, 65535),
            (97, 4096),
        ];
        let facts = DeviceFacts {
            kind: "audit".into(),
            name: "audit".into(),
            ordinal: 0,
            count: 1,
            uuid: [0; 16],
            driver_version: 0,
            total_memory: ADDRESS_LEN,
            address_base: GRANULE,
            address_len: ADDRESS_LEN,
            granule: GRANULE,
            attributes: attributes.map(|(id, value)| Attribute { id, value }).into(),
        };
        Self {
            facts,
            mapped: BTreeMap::new(),
            streams: 0,
            log,
        }
    }

    fn assert_mapped(&self, address: u64, len: u128) {
        let inside = |(&start, &size): (&u64, &u64)| {
            start <= address && u128::from(address) + len <= u128::from(start + size)
        };
        assert!(
            len == 0 || self.mapped.iter().any(inside),
            "{len} bytes at {address:#x} are not mapped"
        );
    }

    fn assert_copy(&self, offset: usize, address: u64, len: usize) -> DeviceResult<()> {
        assert!(offset + len <= STAGING_BYTES);
        self.assert_mapped(address, len as u128);
        self.log.borrow_mut().submissions += 1;
        Ok(())
    }

    fn assert_work(&self, work: &Work) {
        match work {
            Work::Nothing => {}
            &Work::Fill {
                address,
                count,
                width,
                ..
            } => {
                assert!([1, 2, 4].contains(&width) && address.is_multiple_of(width.into()));
                self.assert_mapped(address, u128::from(count) * u128::from(width));
            }
            &Work::Copy { from, to, len } => {
                assert!(from.abs_diff(to) >= len);
                self.assert_mapped(from, len.into());
                self.assert_mapped(to, len.into());
            }
            Work::Gemm(gemm) => {
                let width = u128::from(gemm.element.bytes().unwrap());
                let a = if gemm.transpose_a {
                    [gemm.k, gemm.m]
                } else {
                    [gemm.m, gemm.k]
                };
                let b = if gemm.transpose_b {
                    [gemm.n, gemm.k]
                } else {
                    [gemm.k, gemm.n]
                };
                for (matrix, shape) in [(gemm.a, a), (gemm.b, b), (gemm.c, [gemm.m, gemm.n])] {
                    let [rows, columns] = shape.map(u128::from);
                    assert!(u128::from(matrix.leading) >= rows);
                    if rows * columns > 0 {
                        let last = u128::from(gemm.batch - 1) * u128::from(matrix.stride)
                            + (columns - 1) * u128::from(matrix.leading);
                        self.assert_mapped(matrix.address, (last + rows) * width);
                    }
                }
            }
        }
    }

    fn run(&self, stream: usize, launch: &Launch<()>) {
        assert!(
            launch
                .shape
                .grid
                .iter()
                .chain(&launch.shape.block)
                .all(|&size| size > 0)
        );
        assert!(
            launch.shape.block.iter().product::<u32>() <= 1024 && launch.shape.shared_bytes <= 4096
        );
        let argument = u32::from_le_bytes(launch.params[..].try_into().unwrap());
        self.log
            .borrow_mut()
            .launches
            .push((stream, launch.shape.grid[0], argument));
    }

    fn run_graph(&self, stream: usize, graph: &GraphSpec<()>) {
        for (node, index) in graph.nodes.iter().zip(0..) {
            assert!(node.after.iter().all(|&earlier| earlier < index));
            match &node.step {
                Step::Launch(launch) => self.run(stream, launch),
                Step::Work(work) => self.assert_work(work),
                Step::Child(child) => self.run_graph(stream, child),
                Step::Loop(body, passes) => {
                    passes
                        .flag
                        .into_iter()
                        .chain(passes.passes)
                        .for_each(|address| self.assert_mapped(address, 4));
                    self.run_graph(stream, body);
                }
            }
        }
    }
}

impl Device for AuditDevice {
    type Stream = usize;
    /// Whether it has timing.
    type Event = bool;
    type Module = ();
    type Function = ();
    type Graph = GraphSpec<()>;

    fn facts(&self) -> &DeviceFacts {
        &self.facts
    }

    fn capabilities(&self) -> Vec<&'static str> {
        Vec::new()
    }

    fn wake_on_progress(&mut self, _: Thread) -> bool {
        false
    }

    fn free_memory(&mut self) -> DeviceResult<u64> {
        Ok(ADDRESS_LEN - self.mapped.values().sum::<u64>())
    }

    fn limit(&mut self, limit: u32) -> DeviceResult<u64> {
        self.set_limit(limit, 0).map(|()| 0)
    }

    fn set_limit(&mut self, limit: u32, _: u64) -> DeviceResult<()> {
        assert!(limit <= 6);
        Ok(())
    }

    fn map(&mut self, address: u64, len: u64) -> DeviceResult<()> {
        assert!(len > 0 && (address | len).is_multiple_of(GRANULE));
        assert!(address >= GRANULE && address + len <= GRANULE + ADDRESS_LEN);
        assert!(
            self.mapped
                .iter()
                .all(|(&start, &size)| start + size <= address || address + len <= start)
        );
        self.mapped.insert(address, len);
        Ok(())
    }

    fn unmap(&mut self, address: u64, len: u64) -> DeviceResult<()> {
        assert_eq!(self.mapped.remove(&address), Some(len));
        Ok(())
    }

    fn create_stream(&mut self, _: i32) -> DeviceResult<usize> {
        self.streams += 1;
        Ok(self.streams - 1)
    }

    fn create_event(&mut self, timing: bool) -> DeviceResult<bool> {
        Ok(timing)
    }

    fn record(&mut self, _: &usize, _: &bool) -> DeviceResult<()> {
        Ok(())
    }

    fn wait(&mut self, _: &usize, _: &bool) -> DeviceResult<()> {
        Ok(())
    }

    fn is_done(&mut self, _: &bool) -> DeviceResult<bool> {
        Ok(true)
    }

    fn elapsed_ns(&mut self, start: &bool, end: &bool) -> DeviceResult<i64> {
        assert!(*start && *end);
        Ok(0)
    }

    fn load_module(&mut self, image: &[u8]) -> DeviceResult<Loaded<Self>> {
        if image != IMAGE {
            return Err(DeviceError::new(Code::INVALID_MODULE, "not the image"));
        }
        let kernel = |name: &str| Kernel {
            name: name.into(),
            params: vec![Param { offset: 0, size: 4 }],
            attributes: [1024, 0, 0, 0, 0, 0, 0, 0, 1024, -1].map(Cell::new),
            function: (),
        };
        Ok(Loaded {
            module: (),
            kernels: vec![kernel("a"), kernel("b")],
            globals: Vec::new(),
            device_bytes: 0,
        })
    }

    fn global(&mut self, (): &(), _: &str) -> DeviceResult<Option<Global>> {
        Ok(None)
    }

    fn set_function_attribute(&mut self, (): &(), attribute: usize, _: i32) -> DeviceResult<()> {
        assert!([8, 9].contains(&attribute));
        Ok(())
    }

    fn occupancy(&mut self, (): &(), block_threads: u32, _: u32) -> DeviceResult<u32> {
        Ok(2048 / block_threads)
    }

    fn launch(&mut self, stream: &usize, launch: &Launch<()>) -> DeviceResult<()> {
        self.run(*stream, launch);
        self.log.borrow_mut().submissions += 1;
        Ok(())
    }

    fn submit(&mut self, _: &usize, work: &Work) -> DeviceResult<()> {
        self.assert_work(work);
        self.log.borrow_mut().submissions += 1;
        Ok(())
    }

    fn write_staging(&mut self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= STAGING_BYTES);
    }

    fn read_staging(&mut self, _: usize, len: usize, out: &mut Vec<u8>) {
        out.resize(out.len() + len, 0);
    }

    fn upload(&mut self, _: &usize, offset: usize, address: u64, len: usize) -> DeviceResult<()> {
        self.assert_copy(offset, address, len)
    }

    fn download(&mut self, _: &usize, address: u64, offset: usize, len: usize) -> DeviceResult<()> {
        self.assert_copy(offset, address, len)
    }

    fn instantiate(&mut self, spec: &GraphSpec<()>) -> DeviceResult<GraphSpec<()>> {
        self.log.borrow_mut().graphs_built += 1;
        Ok(spec.clone())
    }

    fn launch_graph(&mut self, stream: &usize, graph: &GraphSpec<()>) -> DeviceResult<()> {
        self.run_graph(*stream, graph);
        self.log.borrow_mut().submissions += 1;
        Ok(())
    }

    fn set_node_params(
        &mut self,
        graph: &mut GraphSpec<()>,
        node: usize,
        launch: &Launch<()>,
    ) -> DeviceResult<()> {
        let Step::Launch(old) = &mut graph.nodes[node].step else {
            panic!("node {node} is no kernel")
        };
        assert!(Rc::ptr_eq(&old.kernel, &launch.kernel) && old.shape == launch.shape);
        old.params.copy_from_slice(&launch.params);
        Ok(())
    }

    fn take_output(&mut self) -> Vec<u8> {
        Vec::new()
    }
}
