//! Graphs that are built node by node, with inputs, outputs and loops on the device.
//!
//! A captured graph and a built one are the same [`CudaGraph`](crate::driver::CudaGraph), and
//! either can be a child or a loop's body in another.
//!
//! ```
//! use farwarp::driver::{LaunchConfig, PushKernelArg};
//! # let gateway = farwarp_testkit::Gateway::start();
//! # let gpu = farwarp::driver::CudaContext::connect(gateway.url())?;
//! # let module = gpu.load_module(include_str!("../../examples/scale.ptx").into())?;
//! # let scale = module.load_function("scale")?;
//!
//! let stream = gpu.default_stream();
//! let (mut x, mut y) = (stream.alloc::<f32>(2)?, stream.alloc::<f32>(2)?);
//!
//! let mut builder = stream.graph_builder();
//! let input = builder.upload(&mut x, &[])?;
//! let scaled = builder.kernel(
//!     stream.launch_builder(&scale).arg(&mut y).arg(&x).arg(&2),
//!     LaunchConfig::for_num_elems(2),
//!     &[input.node()],
//! )?;
//! let output = builder.download(&y, &[scaled])?;
//! let graph = builder.build()?;
//!
//! // Both replays are in flight together.
//! let first = graph.replay(&[input.with(&[1.0, 2.0])])?.output(&output)?;
//! let second = graph.replay(&[input.with(&[3.0, 4.0])])?.output(&output)?;
//! assert_eq!([first.wait()?, second.wait()?], [[2.0, 4.0], [6.0, 8.0]]);
//! # Ok::<(), farwarp::driver::DriverError>(())
//! ```

mod builder;
mod capture;
mod order;
mod ports;
pub(crate) mod replay;

use std::sync::Arc;

use farwarp_protocol::GraphId;

pub use builder::GraphBuilder;
pub use ports::{Feed, Input, Output, Outputs};

use crate::call::Call;
use crate::driver::CudaStream;
use crate::error::{ErrorKind, Result};

/// A node of one graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    owner: Owner,
    index: u32,
}

/// Tells graphs apart, those of different sessions included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Owner {
    session: u64,
    graph: GraphId,
}

impl Owner {
    fn of(stream: &Arc<CudaStream>, graph: GraphId) -> Self {
        let session = stream.session().serial;
        Self { session, graph }
    }

    /// The node's index, if it is this graph's.
    fn index(self, call: Call, node: Node) -> Result<usize> {
        if node.owner != self {
            let message = "the node belongs to another graph";
            return Err(call.error(ErrorKind::InvalidGraph, message));
        }
        Ok(node.index as usize)
    }
}
