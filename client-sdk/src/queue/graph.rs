//! Graphs as the gateway builds them, node by node.

use farwarp_protocol::command::{After, BeginGraph, DestroyGraph, EndGraph};
use farwarp_protocol::{FunctionId, GraphId, Site};
use smallvec::SmallVec;

use super::{Queue, Use, Work};
use crate::call::Call;

/// Numbers of nodes, in the order that the gateway got them.
pub(crate) type Nodes = SmallVec<[u32; 4]>;
pub(crate) type Uses = SmallVec<[Use; 4]>;

type ArgSizes = SmallVec<[u16; 8]>;

/// What the client remembers of a graph. It holds each resource once for every use.
pub(crate) struct GraphBody {
    pub id: GraphId,
    pub nodes: Vec<NodeFacts>,
    /// Uses that belong to no node.
    pub kept: Vec<Use>,
}

pub(crate) struct NodeFacts {
    pub uses: Uses,
    pub function: Option<FunctionId>,
    pub arg_sizes: ArgSizes,
}

pub(crate) fn arg_sizes(args: &[u8]) -> ArgSizes {
    let each = farwarp_protocol::args::split(args).flatten();
    each.map(|arg| arg.len() as u16).collect()
}

impl GraphBody {
    pub fn new(id: GraphId) -> Self {
        Self {
            id,
            nodes: Vec::new(),
            kept: Vec::new(),
        }
    }

    fn uses(&self) -> impl Iterator<Item = &Use> {
        (self.nodes.iter().flat_map(|node| &node.uses)).chain(&self.kept)
    }

    /// Each resource once, with its strongest access.
    pub fn footprint(&self) -> Vec<Use> {
        let mut uses: Vec<_> = self.uses().copied().collect();
        uses.sort_unstable();
        uses.dedup_by_key(|used| used.resource);
        uses
    }
}

impl Queue {
    pub fn new_graph_id(&mut self) -> GraphId {
        GraphId(self.new_id())
    }

    pub fn begin_graph(&mut self, call: Call, graph: GraphId) {
        let site = self.site(call);
        self.push_fallible(&BeginGraph { site, graph }, &[]);
    }

    pub fn add_node(
        &mut self,
        body: &mut GraphBody,
        site: Site,
        (work, args): (&Work, &[u8]),
        uses: &[Use],
        mut after: Nodes,
    ) -> u32 {
        let (graph, number) = (body.id, body.nodes.len() as u32);
        after.sort_unstable();
        after.dedup();
        if after[..] != *number.checked_sub(1).as_slice() {
            let nodes = after.into_vec();
            self.wire.push(&After { site, graph, nodes }, &[]);
        }
        self.last_fallible = self.wire.push_work(site, graph.into(), work, args);
        self.retain(uses);
        body.nodes.push(NodeFacts {
            uses: uses.into(),
            arg_sizes: arg_sizes(args),
            function: match work {
                Work::Launch(kernel) => Some(kernel.function),
                _ => None,
            },
        });
        number
    }

    pub fn end_graph(&mut self, call: Call, graph: GraphId) {
        let site = self.site(call);
        self.push_fallible(&EndGraph { site, graph }, &[]);
    }

    pub fn destroy_graph(&mut self, body: &GraphBody) {
        self.wire.push(&DestroyGraph { graph: body.id }, &[]);
        body.uses().for_each(|used| self.release(used.resource));
    }
}
