//! Validated work, as a device receives it. `F` is the device's function handle.

use std::cell::Cell;
use std::rc::Rc;

use farwarp_protocol::Site;
use farwarp_protocol::command::Gemm;
use smallvec::SmallVec;

use super::function_attribute;

/// An entry point of a loaded module.
pub struct Kernel<F> {
    pub name: String,
    pub params: Vec<Param>,
    /// Indexed by `CUfunction_attribute`.
    pub attributes: [Cell<i32>; function_attribute::COUNT],
    pub function: F,
}

/// Where one parameter lies in a launch's [`Params`]. Offsets ascend.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Param {
    pub offset: usize,
    pub size: usize,
}

/// A kernel's parameters in its own layout, up to the end of the last one.
pub type Params = SmallVec<[u8; 64]>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Dynamic shared memory.
    pub shared_bytes: u32,
    pub cooperative: bool,
}

pub struct Launch<F> {
    pub kernel: Rc<Kernel<F>>,
    pub shape: Shape,
    pub params: Params,
}

impl<F> Clone for Launch<F> {
    fn clone(&self) -> Self {
        Self {
            kernel: self.kernel.clone(),
            shape: self.shape,
            params: self.params.clone(),
        }
    }
}

/// Device work that is no kernel of the client's.
#[derive(Debug, Clone)]
pub enum Work {
    /// Stands in for work on zero bytes, so that a graph's nodes keep their numbers.
    Nothing,
    /// `width` is 1, 2 or 4, and `address` is a multiple of it.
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
    /// `m`, `n` and `batch` are not 0. With a `beta` of 0, `c` is not read.
    Gemm(Box<Gemm>),
}

/// A graph as data. A node depends on earlier nodes only, so this order is a valid one to run.
pub struct GraphSpec<F> {
    pub nodes: Vec<Node<F>>,
}

impl<F> GraphSpec<F> {
    /// How many matrix products it holds, those of its children and loops included.
    pub fn gemms(&self) -> usize {
        let of_node = |node: &Node<F>| match &node.step {
            Step::Work(Work::Gemm(_)) => 1,
            Step::Child(inner) | Step::Loop(inner, _) => inner.gemms(),
            Step::Launch(_) | Step::Work(_) => 0,
        };
        self.nodes.iter().map(of_node).sum()
    }
}

impl<F> Clone for GraphSpec<F> {
    fn clone(&self) -> Self {
        Self {
            nodes: self.nodes.clone(),
        }
    }
}

pub struct Node<F> {
    /// For the session's error reports.
    pub site: Site,
    /// Distinct indices of earlier nodes.
    pub after: SmallVec<[u32; 2]>,
    pub step: Step<F>,
}

impl<F> Clone for Node<F> {
    fn clone(&self) -> Self {
        let step = match &self.step {
            Step::Launch(launch) => Step::Launch(launch.clone()),
            Step::Work(work) => Step::Work(work.clone()),
            Step::Child(child) => Step::Child(child.clone()),
            Step::Loop(body, passes) => Step::Loop(body.clone(), *passes),
        };
        Self {
            site: self.site,
            after: self.after.clone(),
            step,
        }
    }
}

pub enum Step<F> {
    Launch(Launch<F>),
    Work(Work),
    Child(Rc<GraphSpec<F>>),
    Loop(Rc<GraphSpec<F>>, Loop),
}

/// How often a loop's body runs.
#[derive(Debug, Clone, Copy)]
pub struct Loop {
    pub max_passes: u32,
    /// A `u32` that is read before each pass. 0 there ends the loop.
    pub flag: Option<u64>,
    /// A `u32` that receives the number of passes made.
    pub passes: Option<u64>,
}
