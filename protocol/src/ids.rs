//! Names that the client chooses, so that it never waits to learn one.

use rkyv::{Archive, Deserialize, Serialize};

/// A command's place in its session. Every command counts, repeats included, starting from 1.
pub type Op = u64;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Archive, Serialize, Deserialize)]
        #[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);
    )*};
}

ids! {
    /// Stands for the call that queued a command: its operation and source line. Only the client
    /// knows which. The gateway hands it back in errors.
    Site;
    /// Below 2^31. Stream 0 exists from the start.
    StreamId;
    EventId;
    ModuleId;
    FunctionId;
    /// Below 2^31.
    GraphId;
    /// Where device work goes: onto a stream, or into an open graph as its next node.
    Queue;
}

const GRAPH_BIT: u32 = 1 << 31;

impl Queue {
    /// The graph that this names, or else the stream.
    pub fn graph(self) -> Result<GraphId, StreamId> {
        match self.0 & GRAPH_BIT {
            0 => Err(StreamId(self.0)),
            _ => Ok(GraphId(self.0 & !GRAPH_BIT)),
        }
    }
}

impl From<StreamId> for Queue {
    fn from(stream: StreamId) -> Self {
        Self(stream.0)
    }
}

impl From<GraphId> for Queue {
    fn from(graph: GraphId) -> Self {
        Self(graph.0 | GRAPH_BIT)
    }
}
