//! A loaded module, its kernels, and the rules for launching them.

use std::sync::Arc;

use crate::code::Program;
use crate::error::{LaunchError, LoadError};
use crate::memory::Memory;
use crate::{limits, parse};

/// Where a parameter lies among the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    /// Its first byte.
    pub offset: u32,
    /// Its length in bytes.
    pub size: u32,
}

impl Span {
    pub(crate) fn range(self) -> std::ops::Range<usize> {
        self.offset as usize..(self.offset + self.size) as usize
    }
}

/// A `.global` or `.const` variable.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Global {
    /// Its name in the PTX text.
    pub name: String,
    /// Its device address.
    pub address: u64,
    /// Its length in bytes.
    pub size: u64,
    /// Whether it is a `.const` variable.
    pub is_constant: bool,
}

/// Checked and decoded PTX, with its variables in device memory.
pub struct Module {
    pub(crate) kernels: Vec<Arc<Kernel>>,
    pub(crate) globals: Vec<Global>,
    pub(crate) data_address: u64,
}

impl Module {
    /// Decodes PTX text, and gives its variables memory and their first values.
    pub fn load(text: &str, memory: &mut Memory) -> Result<Self, LoadError> {
        parse::load(text, memory)
    }

    /// Releases the module's variables. A kernel that uses them afterwards faults.
    pub fn unload(&self, memory: &mut Memory) {
        memory.remove(self.data_address);
    }

    /// The kernels, in the order of the text.
    pub fn kernels(&self) -> &[Arc<Kernel>] {
        &self.kernels
    }

    /// The kernel with this name.
    pub fn kernel(&self, name: &str) -> Option<&Arc<Kernel>> {
        self.kernels.iter().find(|kernel| kernel.name == name)
    }

    /// The `.global` and `.const` variables, in the order of the text.
    pub fn globals(&self) -> &[Global] {
        &self.globals
    }
}

/// The size of a launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct LaunchShape {
    /// Blocks along each axis.
    pub grid: [u32; 3],
    /// Threads of a block along each axis.
    pub block: [u32; 3],
    /// Shared memory beyond what the kernel declares.
    pub dynamic_shared_bytes: u32,
    /// Whether the blocks may synchronize with each other.
    pub cooperative: bool,
}

impl LaunchShape {
    /// A launch along one axis, without dynamic shared memory.
    pub fn linear(blocks: u32, threads: u32) -> Self {
        Self {
            grid: [blocks, 1, 1],
            block: [threads, 1, 1],
            ..Self::default()
        }
    }
}

/// The number of points in a box, or `u64::MAX` if that is less.
pub(crate) fn volume(extent: [u32; 3]) -> u64 {
    extent
        .iter()
        .fold(1, |volume, &side| volume.saturating_mul(side.into()))
}

/// What `.maxntid` and `.reqntid` say about a kernel's blocks.
#[derive(Clone, Copy, Default)]
pub(crate) struct BlockBounds {
    pub at_most: Option<[u32; 3]>,
    pub exactly: Option<[u32; 3]>,
}

/// The places of the shared variables that one kernel can reach.
#[derive(Default)]
pub(crate) struct SharedLayout {
    /// Pairs of a variable and its offset, sorted.
    pub offsets: Vec<(u32, u32)>,
    pub static_bytes: u32,
    pub dynamic_offset: u32,
}

impl SharedLayout {
    /// Every `.extern` array, which has no place of its own, starts where dynamic memory does.
    pub fn offset_of(&self, variable: u32) -> u32 {
        match self
            .offsets
            .binary_search_by_key(&variable, |&(variable, _)| variable)
        {
            Ok(index) => self.offsets[index].1,
            Err(_) => self.dynamic_offset,
        }
    }
}

/// An entry point of a module.
pub struct Kernel {
    pub(crate) name: String,
    pub(crate) program: Arc<Program>,
    pub(crate) function: usize,
    pub(crate) entry: u32,
    pub(crate) bounds: BlockBounds,
    pub(crate) shared: SharedLayout,
}

impl Kernel {
    /// Its name in the PTX text.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where each parameter lies in the bytes that a launch passes.
    pub fn parameters(&self) -> &[Span] {
        &self.program.functions[self.function].parameters
    }

    /// The number of bytes that a launch passes.
    pub fn parameter_bytes(&self) -> usize {
        self.parameters().last().map_or(0, |last| last.range().end)
    }

    /// Bytes of shared memory that the kernel and the functions it calls declare.
    pub fn static_shared_bytes(&self) -> u32 {
        self.shared.static_bytes
    }

    /// Bytes of local memory in the kernel's own frame.
    pub fn local_bytes(&self) -> u32 {
        self.program.functions[self.function].frame_bytes
    }

    /// The most threads that a block may have.
    pub fn max_threads_per_block(&self) -> u32 {
        let bound = self
            .bounds
            .exactly
            .or(self.bounds.at_most)
            .map_or(u64::MAX, volume);
        bound.min(limits::BLOCK_THREADS.into()) as u32
    }

    /// Checks a launch of this shape with this many bytes of parameters.
    pub fn check(&self, shape: &LaunchShape, parameter_bytes: usize) -> Result<(), LaunchError> {
        let LaunchShape { grid, block, .. } = *shape;
        let fits = |extent: [u32; 3], most: [u32; 3]| {
            (0..3).all(|axis| (1..=most[axis]).contains(&extent[axis]))
        };
        let threads = self.max_threads_per_block();
        let shared = u64::from(self.shared.static_bytes) + u64::from(shape.dynamic_shared_bytes);
        let problem = if parameter_bytes != self.parameter_bytes() {
            format!(
                "takes {} bytes of parameters, not {parameter_bytes}",
                self.parameter_bytes()
            )
        } else if !fits(grid, limits::GRID_DIM) {
            format!(
                "cannot run a grid of {grid:?}; the most is {:?}",
                limits::GRID_DIM
            )
        } else if !fits(block, limits::BLOCK_DIM) || volume(block) > threads.into() {
            format!("cannot run blocks of {block:?}; the most is {threads} threads")
        } else if let Some(required) = self.bounds.exactly.filter(|&required| required != block) {
            format!("requires blocks of {required:?}, not {block:?}")
        } else if shared > limits::SHARED_BYTES.into() {
            format!(
                "cannot have {shared} bytes of shared memory; the most is {}",
                limits::SHARED_BYTES
            )
        } else if shape.cooperative && volume(grid) > limits::RESIDENT_BLOCKS.into() {
            let most = limits::RESIDENT_BLOCKS;
            format!(
                "cannot run {} blocks cooperatively; the most is {most}",
                volume(grid)
            )
        } else {
            return Ok(());
        };
        Err(LaunchError(format!("kernel `{}` {problem}", self.name)))
    }
}
