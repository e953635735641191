//! Builds CUDA graphs. Children are written out in place, since CUDA allows no loop in a child.

use std::ffi::c_void;
use std::ptr;
use std::rc::Rc;

use cudarc::driver::sys::{self, CUgraph, CUgraphNode};
use farwarp_protocol::command::Gemm;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::CudaDevice;
use super::blas::WORKSPACE_BYTES;
use super::driver::{check, output};
use super::handles::{Executable, RawGraph, Scratch};
use super::module::{Function, param_pointers};
use crate::device::{
    DeviceResult, GEMM_LANES, GraphSpec, Kernel, Launch, Loop, Params, Shape, Step, Work,
};

type Nodes = SmallVec<[CUgraphNode; 2]>;

pub struct Graph {
    pub(super) executable: Executable,
    /// The last CUDA node of each top-level node. Updates name nodes of the original graph.
    nodes: Vec<CUgraphNode>,
    _original: RawGraph,
    _scratch: Vec<Scratch>,
    _kernels: Vec<Rc<Kernel<Function>>>,
}

impl Graph {
    pub(super) fn build(device: &mut CudaDevice, spec: &GraphSpec<Function>) -> DeviceResult<Self> {
        // SAFETY: the call writes one handle.
        let original = RawGraph(unsafe { output(|graph| sys::cuGraphCreate(graph, 0))? });
        let mut builder = Builder {
            device,
            workspaces: Vec::new(),
            counters: Vec::new(),
            kernels: Vec::new(),
        };
        let nodes = builder.add_all(&mut Level::new(original.0), spec, &[])?;
        // SAFETY: the graph is alive, and the call writes one handle.
        let executable = unsafe {
            output(|executable| sys::cuGraphInstantiateWithFlags(executable, original.0, 0))?
        };
        builder.counters.append(&mut builder.workspaces);
        Ok(Self {
            executable: Executable(executable),
            nodes,
            _original: original,
            _scratch: builder.counters,
            _kernels: builder.kernels,
        })
    }

    pub(super) fn set_params(
        &mut self,
        node: usize,
        launch: &Launch<Function>,
    ) -> DeviceResult<()> {
        let mut pointers = param_pointers(launch);
        let params = kernel_params(launch, &mut pointers);
        // SAFETY: the node is this launch's, and the pointers cover each of the kernel's parameters.
        check(unsafe {
            sys::cuGraphExecKernelNodeSetParams_v2(self.executable.0, self.nodes[node], &params)
        })
    }
}

/// The top graph or a loop's body.
struct Level {
    graph: CUgraph,
    /// For each cuBLAS workspace, the latest node that uses it. The next user runs after that.
    lanes: [Option<CUgraphNode>; GEMM_LANES],
    /// The lane that each node leaves to the first node after it, so that a chain keeps to one.
    offered: FxHashMap<CUgraphNode, usize>,
    lanes_begun: usize,
}

impl Level {
    fn new(graph: CUgraph) -> Self {
        Self {
            graph,
            lanes: [None; GEMM_LANES],
            offered: Default::default(),
            lanes_begun: 0,
        }
    }

    fn begin_lane(&mut self) -> usize {
        self.lanes_begun += 1;
        (self.lanes_begun - 1) % GEMM_LANES
    }

    /// One node that completes when all of `after` have.
    fn join(&self, after: &[CUgraphNode]) -> DeviceResult<CUgraphNode> {
        match after {
            [only] => Ok(*only),
            // SAFETY: the nodes are distinct and of this graph.
            _ => unsafe {
                output(|node| sys::cuGraphAddEmptyNode(node, self.graph, list(after), after.len()))
            },
        }
    }
}

struct Builder<'a> {
    device: &'a mut CudaDevice,
    workspaces: Vec<Scratch>,
    counters: Vec<Scratch>,
    kernels: Vec<Rc<Kernel<Function>>>,
}

impl Builder<'_> {
    /// Returns the last CUDA node of each node. Those that depend on no other run after `entry`.
    fn add_all(
        &mut self,
        level: &mut Level,
        spec: &GraphSpec<Function>,
        entry: &[CUgraphNode],
    ) -> DeviceResult<Vec<CUgraphNode>> {
        let mut ends: Vec<CUgraphNode> = Vec::with_capacity(spec.nodes.len());
        for node in &spec.nodes {
            let after = match node.after.as_slice() {
                [] => Nodes::from_slice(entry),
                earlier => distinct(earlier.iter().map(|&index| ends[index as usize])),
            };
            let mut lane = after.iter().find_map(|node| level.offered.remove(node));
            let end = match &node.step {
                Step::Launch(launch) => self.add_launch(level, &after, launch)?,
                Step::Work(Work::Nothing) => level.join(&after)?,
                &Step::Work(Work::Fill {
                    address,
                    count,
                    value,
                    width,
                }) => self.add_fill(level, &after, address, count, value, width)?,
                &Step::Work(Work::Copy { from, to, len }) => {
                    self.add_copy(level, &after, from, to, len)?
                }
                Step::Work(Work::Gemm(gemm)) => {
                    let lane = *lane.get_or_insert_with(|| level.begin_lane());
                    self.add_gemm(level, &after, lane, gemm)?
                }
                Step::Child(child) => self.add_whole(level, child, &after)?,
                Step::Loop(body, passes) => self.add_loop(level, &after, body, passes)?,
            };
            level.offered.extend(lane.map(|lane| (end, lane)));
            ends.push(end);
        }
        Ok(ends)
    }

    /// Returns one node that completes when the whole of `spec` has.
    fn add_whole(
        &mut self,
        level: &mut Level,
        spec: &GraphSpec<Function>,
        entry: &[CUgraphNode],
    ) -> DeviceResult<CUgraphNode> {
        let ends = self.add_all(level, spec, entry)?;
        let mut is_last = vec![true; ends.len()];
        spec.nodes
            .iter()
            .flat_map(|node| &node.after)
            .for_each(|&index| is_last[index as usize] = false);
        let last = distinct(
            ends.into_iter()
                .zip(is_last)
                .filter_map(|(end, is_last)| is_last.then_some(end)),
        );
        level.join(if last.is_empty() { entry } else { &last })
    }

    fn add_launch(
        &mut self,
        level: &Level,
        after: &[CUgraphNode],
        launch: &Launch<Function>,
    ) -> DeviceResult<CUgraphNode> {
        if !self
            .kernels
            .last()
            .is_some_and(|last| Rc::ptr_eq(last, &launch.kernel))
        {
            self.kernels.push(launch.kernel.clone());
        }
        let mut pointers = param_pointers(launch);
        let params = kernel_params(launch, &mut pointers);
        // SAFETY: the nodes are distinct and of this graph, and the pointers cover each of the
        // kernel's parameters. The attribute's value is a union of plain data.
        unsafe {
            let node = output(|node| {
                sys::cuGraphAddKernelNode_v2(node, level.graph, list(after), after.len(), &params)
            })?;
            if launch.shape.cooperative {
                let mut value: sys::CUkernelNodeAttrValue = std::mem::zeroed();
                value.cooperative = 1;
                check(sys::cuGraphKernelNodeSetAttribute(
                    node,
                    sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
                    &value,
                ))?;
            }
            Ok(node)
        }
    }

    fn add_fill(
        &self,
        level: &Level,
        after: &[CUgraphNode],
        address: u64,
        count: u64,
        value: u32,
        width: u8,
    ) -> DeviceResult<CUgraphNode> {
        let fill = sys::CUDA_MEMSET_NODE_PARAMS {
            dst: address,
            pitch: 0,
            value,
            elementSize: width.into(),
            width: count as usize,
            height: 1,
        };
        // SAFETY: the nodes are distinct and of this graph, and the session has checked the range.
        unsafe {
            output(|node| {
                sys::cuGraphAddMemsetNode(
                    node,
                    level.graph,
                    list(after),
                    after.len(),
                    &fill,
                    self.device.context,
                )
            })
        }
    }

    fn add_copy(
        &self,
        level: &Level,
        after: &[CUgraphNode],
        from: u64,
        to: u64,
        len: u64,
    ) -> DeviceResult<CUgraphNode> {
        let copy = sys::CUDA_MEMCPY3D {
            srcXInBytes: 0,
            srcY: 0,
            srcZ: 0,
            srcLOD: 0,
            srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            srcHost: ptr::null(),
            srcDevice: from,
            srcArray: ptr::null_mut(),
            reserved0: ptr::null_mut(),
            srcPitch: 0,
            srcHeight: 0,
            dstXInBytes: 0,
            dstY: 0,
            dstZ: 0,
            dstLOD: 0,
            dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstHost: ptr::null_mut(),
            dstDevice: to,
            dstArray: ptr::null_mut(),
            reserved1: ptr::null_mut(),
            dstPitch: 0,
            dstHeight: 0,
            WidthInBytes: len as usize,
            Height: 1,
            Depth: 1,
        };
        // SAFETY: the nodes are distinct and of this graph, and the session has checked the ranges.
        unsafe {
            output(|node| {
                sys::cuGraphAddMemcpyNode(
                    node,
                    level.graph,
                    list(after),
                    after.len(),
                    &copy,
                    self.device.context,
                )
            })
        }
    }

    /// cuBLAS only works on a stream, so its calls are captured into the graph.
    fn add_gemm(
        &mut self,
        level: &mut Level,
        after: &[CUgraphNode],
        lane: usize,
        gemm: &Gemm,
    ) -> DeviceResult<CUgraphNode> {
        while self.workspaces.len() <= lane {
            self.workspaces.push(Scratch::new(WORKSPACE_BYTES)?);
        }
        let after = distinct(after.iter().copied().chain(level.lanes[lane]));
        let blas = self.device.blas()?;
        let stream = &self.device.own_stream;
        let relaxed = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the nodes are distinct and of this graph. The driver's list of the latest nodes
        // is copied before the capture ends, and the capture ends whatever cuBLAS did.
        let ends = unsafe {
            check(sys::cuStreamBeginCaptureToGraph(
                stream.0,
                level.graph,
                list(&after),
                ptr::null(),
                after.len(),
                relaxed,
            ))?;
            let (mut nodes, mut edges, mut count) = (ptr::null(), ptr::null(), 0);
            let ends = blas
                .gemm(stream, &self.workspaces[lane], gemm)
                .and_then(|()| {
                    output(|status| {
                        sys::cuStreamGetCaptureInfo_v3(
                            stream.0,
                            status,
                            ptr::null_mut(),
                            ptr::null_mut(),
                            &mut nodes,
                            &mut edges,
                            &mut count,
                        )
                    })?;
                    Ok(distinct((0..count).map(|index| *nodes.add(index))))
                });
            let ended = output(|graph| sys::cuStreamEndCapture(stream.0, graph));
            ends.and_then(|ends| ended.map(|_| ends))?
        };
        Ok(*level.lanes[lane].insert(level.join(&ends)?))
    }

    fn add_loop(
        &mut self,
        level: &mut Level,
        after: &[CUgraphNode],
        body: &GraphSpec<Function>,
        passes: &Loop,
    ) -> DeviceResult<CUgraphNode> {
        let context = self.device.context;
        let counter = Scratch::new(size_of::<u32>())?;
        // SAFETY: the graph is alive, and the call writes one handle.
        let condition = unsafe {
            output(|handle| {
                sys::cuGraphConditionalHandleCreate(handle, level.graph, context, 0, 0)
            })?
        };
        let kernel = self.device.loop_step.clone()?;
        let addresses = [
            condition,
            counter.0,
            passes.flag.unwrap_or(0),
            passes.passes.unwrap_or(0),
        ];
        self.counters.push(counter);
        let step = |first: bool| {
            let numbers = [passes.max_passes, first.into()].map(u32::to_ne_bytes);
            let params: Params = addresses
                .map(u64::to_ne_bytes)
                .into_iter()
                .flatten()
                .chain(numbers.into_iter().flatten())
                .collect();
            let shape = Shape {
                grid: [1; 3],
                block: [1; 3],
                shared_bytes: 0,
                cooperative: false,
            };
            Launch {
                kernel: kernel.clone(),
                shape,
                params,
            }
        };

        // The body may use any workspace, so a loop with products keeps out every other product.
        let has_gemm = body.gemms() > 0;
        let held = if has_gemm {
            level.lanes
        } else {
            [None; GEMM_LANES]
        };
        let after = distinct(after.iter().copied().chain(held.into_iter().flatten()));
        let start = self.add_launch(level, &after, &step(true))?;
        // SAFETY: zero is valid for each field, and required where unused. On success the driver
        // points it at the body's graph, which the node owns.
        let (node, inner) = unsafe {
            let mut params: sys::CUgraphNodeParams = std::mem::zeroed();
            params.type_ = sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL;
            params.__bindgen_anon_1.conditional = sys::CUDA_CONDITIONAL_NODE_PARAMS {
                handle: condition,
                type_: sys::CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_WHILE,
                size: 1,
                phGraph_out: ptr::null_mut(),
                ctx: context,
            };
            let node = output(|node| {
                sys::cuGraphAddNode_v2(node, level.graph, &start, ptr::null(), 1, &mut params)
            })?;
            (node, *params.__bindgen_anon_1.conditional.phGraph_out)
        };
        let mut inner = Level::new(inner);
        let end = self.add_whole(&mut inner, body, &[])?;
        self.add_launch(&inner, &[end], &step(false))?;
        if has_gemm {
            level.lanes = [Some(node); GEMM_LANES];
        }
        Ok(node)
    }
}

fn kernel_params(
    launch: &Launch<Function>,
    pointers: &mut [*mut c_void],
) -> sys::CUDA_KERNEL_NODE_PARAMS {
    let Shape {
        grid,
        block,
        shared_bytes,
        ..
    } = launch.shape;
    sys::CUDA_KERNEL_NODE_PARAMS {
        func: launch.kernel.function.raw,
        gridDimX: grid[0],
        gridDimY: grid[1],
        gridDimZ: grid[2],
        blockDimX: block[0],
        blockDimY: block[1],
        blockDimZ: block[2],
        sharedMemBytes: shared_bytes,
        kernelParams: if pointers.is_empty() {
            ptr::null_mut()
        } else {
            pointers.as_mut_ptr()
        },
        extra: ptr::null_mut(),
        kern: ptr::null_mut(),
        ctx: ptr::null_mut(),
    }
}

/// The driver refuses a dependency that is named twice.
fn distinct(nodes: impl Iterator<Item = CUgraphNode>) -> Nodes {
    let mut nodes: Nodes = nodes.collect();
    nodes.sort_unstable();
    nodes.dedup();
    nodes
}

/// The driver wants null for no nodes.
fn list(nodes: &[CUgraphNode]) -> *const CUgraphNode {
    if nodes.is_empty() {
        ptr::null()
    } else {
        nodes.as_ptr()
    }
}
