use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use farwarp_protocol::command::AddLoop;
use farwarp_protocol::limits::MESSAGE_BYTES;

use super::ports::{InputPort, Ports};
use super::{Input, Node, Output, Owner, order};
use crate::call::Call;
use crate::driver::{
    CudaGraph, CudaStream, DevicePtr, DevicePtrMut, DeviceRepr, LaunchArgs, LaunchConfig,
    copy_work, fill_work,
};
use crate::error::{ErrorKind, Result};
use crate::queue::{Access, GraphBody, Nodes, Span, Use, Uses, Work};

/// A node's dependencies travel in one message.
const MOST_DEPENDENCIES: usize = MESSAGE_BYTES / 8;

/// A graph being built, from [`CudaStream::graph_builder`].
///
/// A node runs after the nodes in its `after` list and is ordered by nothing else, so independent
/// branches run concurrently. The graph keeps a node's buffers alive from the moment that it is
/// added. The lifetime is that of the child graphs.
#[must_use]
pub struct GraphBuilder<'a> {
    stream: Arc<CudaStream>,
    owner: Owner,
    drafts: Vec<Draft>,
    ports: Ports,
    children: PhantomData<&'a CudaGraph>,
}

struct Draft {
    call: Call,
    /// `None` for a copy or fill of no bytes, which only passes its dependencies on.
    work: Option<Work>,
    args: Vec<u8>,
    uses: Uses,
    after: Vec<usize>,
}

impl CudaStream {
    /// Starts an empty graph that launches on this stream. Local.
    pub fn graph_builder<'a>(self: &Arc<Self>) -> GraphBuilder<'a> {
        GraphBuilder {
            stream: self.clone(),
            owner: Owner::of(self, self.session().lock().new_graph_id()),
            drafts: Vec::new(),
            ports: Ports::default(),
            children: PhantomData,
        }
    }
}

impl<'a> GraphBuilder<'a> {
    /// Adds a launch of a kernel with those arguments. Local.
    #[track_caller]
    pub fn kernel(
        &mut self,
        args: &LaunchArgs<'_>,
        cfg: LaunchConfig,
        after: &[Node],
    ) -> Result<Node> {
        let call = Call::here(&"kernel node");
        args.check(call, &self.stream)?;
        let work = Work::Launch(args.kernel(call, cfg, false)?);
        let node = self.add(call, Some(work), &args.uses, after)?;
        self.drafts[node.index as usize].args = args.args().into();
        Ok(node)
    }

    /// Adds a copy of `src` to the start of `dst`, which must be at least as long. Local.
    #[track_caller]
    pub fn copy<T>(
        &mut self,
        src: &impl DevicePtr<T>,
        dst: &mut impl DevicePtrMut<T>,
        after: &[Node],
    ) -> Result<Node> {
        let call = Call::here(&"copy node");
        let from = self.stream.span(call, src, Access::Read)?;
        let to = self.stream.destination(call, src.len(), dst)?;
        self.add_copy(call, from, to, after)
    }

    /// Adds a node that sets every element of `dst` to `value`, as [`CudaStream::fill`] does.
    /// Local.
    #[track_caller]
    pub fn fill<T: DeviceRepr>(
        &mut self,
        dst: &mut impl DevicePtrMut<T>,
        value: T,
        after: &[Node],
    ) -> Result<Node> {
        let call = Call::here(&"fill node");
        let to = self.stream.span(call, dst, Access::Write)?;
        self.add(call, fill_work(call, to, value)?, &[to.used], after)
    }

    /// Adds a node that overwrites `dst` with the values given to each [`CudaGraph::replay`].
    /// Queues.
    #[track_caller]
    pub fn upload<T: DeviceRepr>(
        &mut self,
        dst: &mut impl DevicePtrMut<T>,
        after: &[Node],
    ) -> Result<Input<T>> {
        let call = Call::here(&"upload node");
        let to = self.stream.span(call, dst, Access::Write)?;
        let buffer = self.stream.allocate::<T>(call, dst.len())?;
        let from = self.stream.span(call, &buffer, Access::Read)?;
        let node = self.add_copy(call, from, to, after)?;
        self.ports.inputs.push(InputPort {
            node,
            staging: self.stream.span(call, &buffer, Access::Write)?,
            was_fed: false.into(),
        });
        let element = PhantomData;
        Ok(Input { node, element })
    }

    /// Adds a node that reads `src`, as it is at that point, for each [`CudaGraph::replay`].
    /// Queues.
    #[track_caller]
    pub fn download<T: DeviceRepr>(
        &mut self,
        src: &impl DevicePtr<T>,
        after: &[Node],
    ) -> Result<Output<T>> {
        let call = Call::here(&"download node");
        let from = self.stream.span(call, src, Access::Read)?;
        let buffer = self.stream.allocate::<T>(call, src.len())?;
        let to = self.stream.span(call, &buffer, Access::Write)?;
        let node = self.add_copy(call, from, to, after)?;
        let staging = self.stream.span(call, &buffer, Access::Read)?;
        self.ports.outputs.push((node, staging));
        Ok(Output {
            node,
            len: src.len(),
            element: PhantomData,
        })
    }

    /// Adds a node that runs another graph, which must have no upload or download nodes. Local.
    ///
    /// Capture a child to bring in matrix products, steering or cooperative launches.
    #[track_caller]
    pub fn child(&mut self, graph: &'a CudaGraph, after: &[Node]) -> Result<Node> {
        let call = Call::here(&"child node");
        let (child, uses) = graph.as_child(call, &self.stream)?;
        self.add(call, Some(Work::Graph(child)), uses, after)
    }

    /// Adds a loop on the device that runs `body` so many times. Local.
    #[track_caller]
    pub fn repeat(&mut self, body: &'a CudaGraph, times: u32, after: &[Node]) -> Result<Node> {
        self.add_loop(Call::here(&"loop node"), body, times, [None, None], after)
    }

    /// Adds a loop on the device that runs `body` until a kernel clears `flag`, with no round trip
    /// for each pass. Local.
    ///
    /// The first element of `flag` is read before each pass, the first included, and 0 ends the
    /// loop. So does reaching `max_passes`.
    #[track_caller]
    pub fn repeat_while(
        &mut self,
        body: &'a CudaGraph,
        flag: &impl DevicePtr<u32>,
        max_passes: u32,
        after: &[Node],
    ) -> Result<Node> {
        let call = Call::here(&"loop node");
        let flag = self.stream.span(call, flag, Access::Read)?;
        self.add_loop(call, body, max_passes, [Some(flag), None], after)
    }

    /// As [`repeat_while`](Self::repeat_while), and the first element of `passes` receives the
    /// number of passes made. Local.
    #[track_caller]
    pub fn repeat_while_counted(
        &mut self,
        body: &'a CudaGraph,
        flag: &impl DevicePtr<u32>,
        max_passes: u32,
        passes: &mut impl DevicePtrMut<u32>,
        after: &[Node],
    ) -> Result<Node> {
        let call = Call::here(&"loop node");
        let flag = self.stream.span(call, flag, Access::Read)?;
        let passes = self.stream.span(call, passes, Access::Write)?;
        self.add_loop(call, body, max_passes, [Some(flag), Some(passes)], after)
    }

    /// Makes `later` run after `earlier`, whichever was added first. Local.
    #[track_caller]
    pub fn add_dependency(&mut self, earlier: Node, later: Node) -> Result<()> {
        let call = Call::here(&"add_dependency");
        let earlier = self.owner.index(call, earlier)?;
        let later = self.owner.index(call, later)?;
        self.drafts[later].after.push(earlier);
        Ok(())
    }

    /// Finishes the graph. Queues. A cycle fails here, naming its nodes' source lines.
    #[track_caller]
    pub fn build(mut self) -> Result<CudaGraph> {
        let call = Call::here(&"build");
        let sorted = order::sort(self.drafts.len(), |node| &self.drafts[node].after);
        let sorted = sorted.map_err(|cycle| {
            let describe = |&node: &usize| {
                let added = self.drafts[node].call;
                format!("the {} at {}", added.operation, added.location)
            };
            let nodes: Vec<_> = cycle.iter().chain(&cycle[..1]).map(describe).collect();
            let message = format!("the graph has a cycle: {}", nodes.join(" runs after "));
            call.error(ErrorKind::InvalidGraph, message)
        })?;

        let mut body = GraphBody::new(self.owner.graph);
        let mut numbers = vec![None; self.drafts.len()];
        // For each node, the gateway's nodes that finish it.
        let mut ends = vec![Nodes::new(); self.drafts.len()];
        let mut queue = self.stream.session().begin(call)?;
        queue.begin_graph(call, body.id);
        for index in sorted {
            let draft = &self.drafts[index];
            let mut after: Nodes =
                (draft.after.iter().flat_map(|&at| &ends[at]).copied()).collect();
            after.sort_unstable();
            after.dedup();
            if after.len() > MOST_DEPENDENCIES {
                queue.destroy_graph(&body);
                let message = format!("a node has at most {MOST_DEPENDENCIES} dependencies");
                return Err(draft.call.error(ErrorKind::InvalidGraph, message));
            }
            if let Some(work) = &draft.work {
                let site = queue.site(draft.call);
                let number =
                    queue.add_node(&mut body, site, (work, &draft.args), &draft.uses, after);
                (numbers[index], after) = (Some(number), Nodes::from_elem(number, 1));
            }
            ends[index] = after;
        }
        queue.end_graph(call, body.id);
        drop(queue);
        let ports = std::mem::take(&mut self.ports);
        Ok(CudaGraph::new(&self.stream, body, Some(numbers), ports))
    }

    fn add_copy(&mut self, call: Call, from: Span, to: Span, after: &[Node]) -> Result<Node> {
        self.add(call, copy_work(from, to), &[from.used, to.used], after)
    }

    fn add_loop(
        &mut self,
        call: Call,
        body: &CudaGraph,
        max_passes: u32,
        words: [Option<Span>; 2],
        after: &[Node],
    ) -> Result<Node> {
        if words.iter().flatten().any(|word| word.len == 0) {
            let message = "the loop's flag and count each need one element";
            return Err(call.error(ErrorKind::OutOfRange, message));
        }
        let (body, uses) = body.as_child(call, &self.stream)?;
        let own = words.iter().flatten().map(|word| word.used);
        let uses: Vec<_> = uses.iter().copied().chain(own).collect();
        let [flag, passes] = words.map(|word| word.map_or(0, |word| word.address));
        let repeat = AddLoop {
            site: Default::default(),
            graph: self.owner.graph,
            body,
            max_passes,
            flag,
            passes,
        };
        self.add(call, Some(Work::Loop(repeat)), &uses, after)
    }

    fn add(
        &mut self,
        call: Call,
        work: Option<Work>,
        uses: &[Use],
        after: &[Node],
    ) -> Result<Node> {
        let after = after.iter().map(|&node| self.owner.index(call, node));
        let after = after.collect::<Result<_>>()?;
        let mut queue = self.stream.session().lock();
        queue.check_mapped(call, uses)?;
        queue.retain(uses);
        self.drafts.push(Draft {
            call,
            work,
            args: Vec::new(),
            uses: uses.into(),
            after,
        });
        Ok(Node {
            owner: self.owner,
            index: self.drafts.len() as u32 - 1,
        })
    }
}

impl fmt::Debug for GraphBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("GraphBuilder");
        (fields.field("nodes", &self.drafts.len())).finish_non_exhaustive()
    }
}

impl Drop for GraphBuilder<'_> {
    fn drop(&mut self) {
        let mut queue = self.stream.session().lock();
        (self.drafts.iter()).for_each(|draft| queue.release_all(&draft.uses));
    }
}
