use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use farwarp_protocol::GraphId;
use farwarp_protocol::command::{PrepareGraph, SetNodeArgs};

use super::ports::{InputPort, Ports};
use super::{Feed, Node, Outputs, Owner};
use crate::call::Call;
use crate::driver::{CudaStream, DeviceSlice, LaunchArgs};
use crate::error::{ErrorKind, Result};
use crate::profile::WaitKind;
use crate::queue::{Access, GraphBody, Use, Work, arg_sizes};
use crate::session::Ticket;

/// Work that is recorded once and launched as a whole: from [`CudaStream::end_capture`] or a
/// [`GraphBuilder`](crate::graph::GraphBuilder).
///
/// It keeps its buffers and modules alive. A launch counts as reading and writing all that its
/// nodes do. Dropping it leaves queued launches unharmed.
pub struct CudaGraph {
    stream: Arc<CudaStream>,
    body: GraphBody,
    /// For a built graph, the gateway's number for each node that has work.
    numbers: Option<Vec<Option<u32>>>,
    ports: Ports,
    footprint: OnceLock<Vec<Use>>,
}

impl CudaGraph {
    pub(super) fn new(
        stream: &Arc<CudaStream>,
        body: GraphBody,
        numbers: Option<Vec<Option<u32>>>,
        ports: Ports,
    ) -> Self {
        Self {
            stream: stream.clone(),
            body,
            numbers,
            ports,
            footprint: OnceLock::new(),
        }
    }

    /// Launches it on the stream that captured or built it. Queues.
    ///
    /// If that stream is being captured, the graph becomes a child of the new one.
    #[track_caller]
    pub fn launch(&self) -> Result<()> {
        self.launch_on(&self.stream)
    }

    /// Launches it on any stream of its session. Queues.
    #[track_caller]
    pub fn launch_on(&self, stream: &CudaStream) -> Result<()> {
        self.run(Call::here(&"graph launch"), stream, &[], &[])
            .map(drop)
    }

    /// Launches it with fresh values for its upload nodes, and starts its downloads. Queues.
    ///
    /// An input that is left out keeps its last values. Any number of replays can be in flight.
    #[track_caller]
    pub fn replay(&self, inputs: &[Feed<'_>]) -> Result<Outputs> {
        self.replay_on(&self.stream, inputs)
    }

    /// As [`replay`](Self::replay), on any stream of its session. Queues.
    #[track_caller]
    pub fn replay_on(&self, stream: &CudaStream, inputs: &[Feed<'_>]) -> Result<Outputs> {
        self.run(Call::here(&"replay"), stream, inputs, &self.ports.outputs)
    }

    /// Readies it on the device now, which otherwise happens at its first launch. Queues.
    #[track_caller]
    pub fn upload(&self) -> Result<()> {
        let call = Call::here(&"graph upload");
        let mut queue = self.stream.session().begin(call)?;
        let (site, graph) = (queue.site(call), self.body.id);
        queue.push_fallible(&PrepareGraph { site, graph }, &[]);
        Ok(())
    }

    /// Gives a kernel node new arguments for later launches, without rebuilding. Queues.
    ///
    /// `args` must be for the node's own kernel, with the same count and sizes. The order of the
    /// nodes stays as it is, whichever buffers they now share. Graphs that hold this one as a child
    /// keep the old arguments.
    #[track_caller]
    pub fn set_kernel_args(&mut self, node: Node, args: &LaunchArgs<'_>) -> Result<()> {
        let call = Call::here(&"set_kernel_args");
        let function = args.check(call, &self.stream)?;
        let index = Owner::of(&self.stream, self.body.id).index(call, node)?;
        let number = (self.numbers.as_ref()).map_or(Some(node.index), |numbers| numbers[index]);
        let Some(node) = number.filter(|&n| self.body.nodes[n as usize].function == Some(function))
        else {
            let message = "the node does not launch that kernel";
            return Err(call.error(ErrorKind::InvalidGraph, message));
        };

        // Were the gateway to refuse them, the node would go on using buffers that it no longer holds.
        let (has, given) = (
            &self.body.nodes[node as usize].arg_sizes,
            arg_sizes(args.args()),
        );
        if *has != given {
            let message =
                format!("the node's arguments have {has:?} bytes, and these have {given:?}");
            return Err(args.error(call, ErrorKind::InvalidArguments, &message));
        }
        let mut queue = self.stream.session().begin(call)?;
        queue.check_mapped(call, &args.uses)?;
        let (site, graph) = (queue.site(call), self.body.id);
        queue.push_fallible(&SetNodeArgs { site, graph, node }, args.args());
        let uses = &mut self.body.nodes[node as usize].uses;
        if uses[..] != args.uses[..] {
            queue.retain(&args.uses);
            queue.release_all(&std::mem::replace(uses, args.uses[..].into()));
            self.footprint.take();
        }
        Ok(())
    }

    /// Keeps alive a buffer that the graph reaches only through a pointer. Local.
    ///
    /// Launches count as reading it, so work on other streams that writes it waits for them.
    #[track_caller]
    pub fn keep_alive<T>(&mut self, buffer: &impl DeviceSlice<T>) -> Result<()> {
        let span = (self.stream).span(Call::here(&"keep_alive"), buffer, Access::Read)?;
        self.stream.session().lock().retain(&[span.used]);
        self.body.kept.push(span.used);
        self.footprint.take();
        Ok(())
    }

    /// Its id and uses, for a graph in the session of `stream` to hold it.
    pub(super) fn as_child(&self, call: Call, stream: &CudaStream) -> Result<(GraphId, &[Use])> {
        stream.check_session(call, self.stream.context(), "graph")?;
        if !self.ports.is_empty() {
            let message = "a graph with upload or download nodes cannot be part of another";
            return Err(call.error(ErrorKind::InvalidGraph, message));
        }
        Ok((self.body.id, self.footprint()))
    }

    fn footprint(&self) -> &[Use] {
        self.footprint.get_or_init(|| self.body.footprint())
    }

    /// Queues a whole replay under one hold of the lock, so that threads can share a graph.
    fn run(
        &self,
        call: Call,
        stream: &CudaStream,
        feeds: &[Feed<'_>],
        outputs: &[(Node, crate::queue::Span)],
    ) -> Result<Outputs> {
        stream.check_session(call, self.stream.context(), "graph")?;
        let fed = feeds.iter().map(|feed| self.port(call, feed));
        let fed = fed.collect::<Result<Vec<_>>>()?;
        let lacks_values = |port: &InputPort| {
            !port.was_fed.load(Relaxed) && !feeds.iter().any(|feed| feed.node == port.node)
        };
        if self.ports.inputs.iter().any(lacks_values) {
            let message = "an upload node has never been given values; pass them to `replay`";
            return Err(call.error(ErrorKind::InvalidGraph, message));
        }

        let uses = self.footprint();
        let mut queue = stream.session().begin(call)?;
        if queue.is_capturing(stream.id) {
            self.as_child(call, stream)?;
        }
        queue.check_mapped(call, uses)?;
        for (port, feed) in fed.into_iter().zip(feeds) {
            queue.upload(call, stream.id, port.staging, feed.bytes, false);
            port.was_fed.store(true, Relaxed);
        }
        queue.submit(call, stream.id, (&Work::Graph(self.body.id), &[]), uses)?;
        let tickets = outputs.iter().map(|&(node, staging)| {
            let goal = queue.download(call, stream.id, staging);
            (
                node,
                Ticket::new(stream.context().clone(), call, WaitKind::Read, goal),
            )
        });
        Ok(Outputs(tickets.collect()))
    }

    fn port(&self, call: Call, feed: &Feed<'_>) -> Result<&InputPort> {
        let Some(port) = self.ports.inputs.iter().find(|port| port.node == feed.node) else {
            let message = "an input belongs to another graph";
            return Err(call.error(ErrorKind::InvalidGraph, message));
        };
        let (given, wanted) = (feed.bytes.len() as u64, port.staging.len);
        if given != wanted {
            let message = format!("an input takes {wanted} bytes, and was given {given}");
            return Err(call.error(ErrorKind::OutOfRange, message));
        }
        Ok(port)
    }
}

impl fmt::Debug for CudaGraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("CudaGraph");
        (fields.field("nodes", &self.body.nodes.len())).finish_non_exhaustive()
    }
}

impl Drop for CudaGraph {
    fn drop(&mut self) {
        self.stream.session().lock().destroy_graph(&self.body);
    }
}
