//! Device work that can go onto a stream or into a graph.

use farwarp_protocol::command::{AddChild, AddLoop, DeviceCopy, Fill, Gemm, Launch, LaunchGraph};
use farwarp_protocol::{FunctionId, GraphId, Op, Queue as Target, Site};

use super::Wire;
use crate::driver::LaunchConfig;

/// A launch, but for its arguments and where it goes.
#[derive(Clone, Copy)]
pub(crate) struct Kernel {
    pub function: FunctionId,
    pub config: LaunchConfig,
    pub cooperative: bool,
}

impl Kernel {
    #[inline(always)]
    pub(super) fn command(self, site: Site, queue: Target) -> Launch {
        Launch {
            site,
            queue,
            function: self.function,
            grid: self.config.grid_dim.into(),
            block: self.config.block_dim.into(),
            shared_bytes: self.config.shared_mem_bytes,
            cooperative: self.cooperative,
        }
    }
}

pub(crate) enum Work {
    Launch(Kernel),
    Fill {
        address: u64,
        count: u64,
        value: u32,
        width: u8,
    },
    Copy {
        from: u64,
        to: u64,
        len: u64,
    },
    /// Its site and queue are filled in when it is pushed.
    Gemm(Gemm),
    Graph(GraphId),
    /// Only for the graph that it names.
    Loop(AddLoop),
}

impl Wire {
    /// `args` is a launch's, and otherwise empty.
    #[inline]
    pub fn push_work(&mut self, site: Site, queue: Target, work: &Work, args: &[u8]) -> Op {
        match *work {
            Work::Launch(kernel) => self.push_launch(&kernel.command(site, queue), args),
            Work::Fill {
                address,
                count,
                value,
                width,
            } => {
                let fill = Fill {
                    site,
                    queue,
                    address,
                    count,
                    value,
                    width,
                };
                self.push(&fill, &[])
            }
            Work::Copy { from, to, len } => {
                let copy = DeviceCopy {
                    site,
                    queue,
                    from,
                    to,
                    len,
                };
                self.push(&copy, &[])
            }
            Work::Gemm(ref gemm) => self.push(
                &Gemm {
                    site,
                    queue,
                    ..*gemm
                },
                &[],
            ),
            Work::Graph(child) => match queue.graph() {
                Ok(graph) => self.push(&AddChild { site, graph, child }, &[]),
                Err(stream) => {
                    let graph = child;
                    self.push(
                        &LaunchGraph {
                            site,
                            stream,
                            graph,
                        },
                        &[],
                    )
                }
            },
            Work::Loop(ref repeat) => self.push(&AddLoop { site, ..*repeat }, &[]),
        }
    }
}
