//! The client's own graphs: built as data, then instantiated at their first launch.

use std::rc::Rc;

use farwarp_protocol::command::{LaunchGraph, SetNodeArgs};
use farwarp_protocol::limits::GRAPH_DEPTH;
use farwarp_protocol::{Code, GraphId, Site};
use smallvec::SmallVec;

use super::Executor;
use super::completion::Then;
use super::failure::{Culprit, Suspects};
use super::launches::pack_args;
use crate::device::{
    Device, DeviceError, DeviceResult, GEMM_LANES, GraphSpec, Launch, Loop, Node, Step,
};
use crate::session::Resource;

/// Children multiply, so even a gateway without quotas needs a limit.
const MOST_NODES: u64 = 1 << 20;
/// About what a node takes here and in the driver, its arguments and edges aside.
const NODE_BYTES: u64 = 512;

/// What a graph costs, with its children written out.
#[derive(Debug, Default, Clone, Copy)]
struct Size {
    nodes: u64,
    host_bytes: u64,
    /// What its instance has been charged for workspaces and loop counters.
    device_bytes: u64,
    loops: u64,
    depth: u32,
}

pub(super) struct Graph<D: Device> {
    spec: Rc<GraphSpec<D::Function>>,
    size: Size,
    /// What the next node runs after, if not the one before it.
    after: Option<SmallVec<[u32; 2]>>,
    /// Set once the graph is finished.
    suspects: Option<Rc<Suspects>>,
    instance: Option<D::Graph>,
    /// The memory's generation when the graph's ranges were known to be good.
    checked: u64,
}

impl<D: Device> Graph<D> {
    fn check_open(&self, open: bool) -> DeviceResult<()> {
        match (open, self.suspects.is_none()) {
            (true, false) => Err(DeviceError::new(
                Code::INVALID_HANDLE,
                "the graph is finished already",
            )),
            (false, true) => Err(DeviceError::new(
                Code::INVALID_HANDLE,
                "the graph is not finished yet",
            )),
            _ => Ok(()),
        }
    }
}

impl<D: Device> Executor<D> {
    /// Runs one step of building a graph. If it fails, so does every later use of the graph.
    pub(super) fn building(
        &mut self,
        site: Site,
        id: GraphId,
        step: impl FnOnce(&mut Self) -> DeviceResult<()>,
    ) -> DeviceResult<()> {
        self.always(site, |this| {
            step(this).inspect_err(|cause| this.spoil_graph(id, cause))
        })
    }

    pub(super) fn spoil_graph(&mut self, id: GraphId, cause: &DeviceError) {
        if self
            .graphs
            .get(id)
            .is_ok_and(|graph| graph.check_open(true).is_ok())
        {
            self.remove_graph(id);
        }
        self.graphs.note_failure(id, cause);
    }

    pub(super) fn begin_graph(&mut self, id: GraphId) -> DeviceResult<()> {
        self.graphs.check_unused(id)?;
        self.ledger.take(Resource::Handles, 1)?;
        let graph = Graph {
            spec: Rc::new(GraphSpec { nodes: Vec::new() }),
            size: Size::default(),
            after: None,
            suspects: None,
            instance: None,
            checked: self.memory.generation(),
        };
        self.graphs.insert(id, graph);
        Ok(())
    }

    pub(super) fn set_after(&mut self, id: GraphId, mut nodes: Vec<u32>) -> DeviceResult<()> {
        let graph = self.graphs.get_mut(id)?;
        graph.check_open(true)?;
        nodes.sort_unstable();
        nodes.dedup();
        let next = graph.spec.nodes.len();
        if let Some(last) = nodes.last().filter(|&&last| last as usize >= next) {
            let message =
                format!("node {next} cannot run after node {last}, which does not come before it");
            return Err(DeviceError::new(Code::INVALID_VALUE, message));
        }
        graph.after = Some(SmallVec::from_slice(&nodes));
        Ok(())
    }

    pub(super) fn add_node(
        &mut self,
        site: Site,
        id: GraphId,
        step: Step<D::Function>,
    ) -> DeviceResult<()> {
        let params = if let Step::Launch(launch) = &step {
            launch.params.len() as u64
        } else {
            0
        };
        self.push_node(
            site,
            id,
            step,
            Size {
                nodes: 0,
                host_bytes: 2 * params,
                ..Size::default()
            },
        )
    }

    pub(super) fn nest(
        &mut self,
        site: Site,
        id: GraphId,
        inner: GraphId,
        passes: Option<Loop>,
    ) -> DeviceResult<()> {
        let inner = self.graphs.get(inner)?;
        inner.check_open(false)?;
        self.memory.check_graph(&inner.spec)?;
        let size = Size {
            depth: inner.size.depth + 1,
            loops: inner.size.loops + u64::from(passes.is_some()),
            ..inner.size
        };
        let step = match passes {
            Some(passes) => self
                .memory
                .check_loop(&passes)
                .map(|()| Step::Loop(inner.spec.clone(), passes))?,
            None => Step::Child(inner.spec.clone()),
        };
        self.push_node(site, id, step, size)
    }

    /// `inside` is what the node holds beyond itself.
    fn push_node(
        &mut self,
        site: Site,
        id: GraphId,
        step: Step<D::Function>,
        inside: Size,
    ) -> DeviceResult<()> {
        let graph = self.graphs.get_mut(id)?;
        graph.check_open(true)?;
        let previous = (graph.spec.nodes.len() as u32).checked_sub(1);
        let after = graph
            .after
            .take()
            .unwrap_or_else(|| previous.into_iter().collect());
        let nodes = inside.nodes + 1;
        let host_bytes = inside.host_bytes + NODE_BYTES + 32 * after.len() as u64;
        if graph.size.nodes + nodes > MOST_NODES || inside.depth > GRAPH_DEPTH {
            let message = format!(
                "a graph holds at most {MOST_NODES} nodes, nested at most {GRAPH_DEPTH} deep"
            );
            return Err(DeviceError::new(Code::INVALID_VALUE, message));
        }
        self.ledger.take(Resource::GraphNodes, nodes)?;
        graph.size.nodes += nodes;
        self.ledger.take(Resource::HostMemory, host_bytes)?;
        graph.size.host_bytes += host_bytes;
        graph.size.loops += inside.loops;
        graph.size.depth = graph.size.depth.max(inside.depth);
        Rc::make_mut(&mut graph.spec)
            .nodes
            .push(Node { site, after, step });
        Ok(())
    }

    pub(super) fn end_graph(&mut self, id: GraphId) -> DeviceResult<()> {
        let graph = self.graphs.get_mut(id)?;
        graph.check_open(true)?;
        graph.suspects = Some(Rc::new(Suspects::of_graph(&graph.spec)));
        Ok(())
    }

    pub(super) fn prepare_graph(&mut self, id: GraphId) -> DeviceResult<()> {
        let graph = self.graphs.get_mut(id)?;
        graph.check_open(false)?;
        if graph.checked != self.memory.generation() {
            self.memory.check_graph(&graph.spec)?;
            graph.checked = self.memory.generation();
        }
        if graph.instance.is_none() && !self.switches.pinpoint_faults {
            let lanes = graph.spec.gemms().min(GEMM_LANES) as u64;
            let device_bytes = lanes * D::GEMM_WORKSPACE_BYTES + graph.size.loops * D::LOOP_BYTES;
            self.ledger.take(
                Resource::DeviceMemory,
                device_bytes - graph.size.device_bytes,
            )?;
            graph.size.device_bytes = device_bytes;
            graph.instance = Some(self.device.instantiate(&graph.spec)?);
        }
        Ok(())
    }

    pub(super) fn launch_graph(&mut self, launch: &LaunchGraph) -> DeviceResult<()> {
        let slot = self.slot(launch.stream)?;
        self.prepare_graph(launch.graph)?;
        let graph = self.graphs.get(launch.graph)?;
        let (Some(instance), Some(suspects), false) = (
            &graph.instance,
            &graph.suspects,
            self.switches.pinpoint_faults,
        ) else {
            return self.run_node_by_node(slot, &graph.spec.clone());
        };
        // A launch can fault before its own call returns, so it is a suspect even then.
        let launched = self
            .device
            .launch_graph(&self.streams[slot].handle, instance);
        let (op, nodes, culprit) = (
            self.current.op,
            graph.size.nodes,
            Culprit::Graph(suspects.clone()),
        );
        let span = self.begin_work(slot);
        span.add(op, launch.site, culprit);
        span.launches += nodes.max(1);
        launched?;
        self.replies.progress.submissions += 1;
        self.mark(slot, false, Then::Nothing)?;
        self.after_work(slot)
    }

    pub(super) fn set_node_args(&mut self, set: &SetNodeArgs, tail: &[u8]) -> DeviceResult<()> {
        let graph = self.graphs.get_mut(set.graph)?;
        graph.check_open(false)?;
        let index = set.node as usize;
        let Some(Step::Launch(old)) = graph.spec.nodes.get(index).map(|node| &node.step) else {
            return Err(DeviceError::new(
                Code::INVALID_HANDLE,
                format!("node {index} of the graph is no kernel"),
            ));
        };
        let launch = Launch {
            params: pack_args(&old.kernel, tail)?,
            kernel: old.kernel.clone(),
            shape: old.shape,
        };
        if let Some(instance) = &mut graph.instance {
            match self.device.set_node_params(instance, index, &launch) {
                // The old arguments may point at freed buffers, so the next launch builds anew.
                Err(error) if !error.is_fault() => graph.instance = None,
                result => result?,
            }
        }
        // A parent keeps the nodes that it was given, and was charged for them.
        Rc::make_mut(&mut graph.spec).nodes[index].step = Step::Launch(launch);
        Ok(())
    }

    pub(super) fn destroy_graph(&mut self, id: GraphId) -> DeviceResult<()> {
        // Freeing its memory waits for the device, and completions must go on meanwhile.
        if self
            .graphs
            .get(id)
            .is_ok_and(|graph| graph.size.device_bytes > 0)
        {
            self.drain()?;
        }
        self.remove_graph(id);
        self.release_modules()
    }

    fn remove_graph(&mut self, id: GraphId) {
        if let Some(graph) = self.graphs.remove(id) {
            self.ledger.give(Resource::Handles, 1);
            self.ledger
                .give(Resource::DeviceMemory, graph.size.device_bytes);
            self.ledger.give(Resource::GraphNodes, graph.size.nodes);
            self.ledger
                .give(Resource::HostMemory, graph.size.host_bytes);
        }
    }
}
