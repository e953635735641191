//! Execution. A [`Machine`] schedules blocks, a block its warps, and a warp the paths into
//! which its lanes have diverged.

mod access;
mod block;
mod call;
mod collective;
mod interpret;
mod machine;
mod printf;
mod special;
mod warp;

pub use self::machine::{Machine, Progress};
use crate::error::FaultKind;
use crate::limits;
use crate::memory::Memory;
use crate::module::{Kernel, LaunchShape};

/// What the blocks of a launch share.
#[derive(Default)]
struct Grid {
    shape: LaunchShape,
    parameters: Vec<u8>,
    /// Cooperative groups keep a size and a counter here.
    barrier: [u8; 8],
    output: String,
    /// Instructions left in the current slice. Checked only where a warp can loop.
    fuel: i64,
    /// Host memory that all warps hold, in use or spare.
    state_bytes: usize,
}

impl Grid {
    fn print(&mut self, text: &str) {
        if self.output.len() + text.len() <= limits::OUTPUT_BYTES {
            self.output.push_str(text);
        }
    }
}

/// Everything outside a warp that its instructions can reach.
struct Surroundings<'a> {
    kernel: &'a Kernel,
    memory: &'a mut Memory,
    grid: &'a mut Grid,
    block_index: [u32; 3],
    shared: &'a mut [u8],
}

/// A fault, before the layers above have said where it happened.
struct Mishap {
    kind: FaultKind,
    /// The lane, and after leaving the warp, the thread's rank in its block.
    thread: u32,
    pc: u32,
}

type Outcome<T> = Result<T, Box<Mishap>>;

#[cold]
fn mishap<T>(kind: FaultKind, lane: usize) -> Outcome<T> {
    Err(Box::new(Mishap {
        kind,
        thread: lane as u32,
        pc: 0,
    }))
}

/// The point of a box that has this rank, where x varies fastest.
fn coordinates(rank: u64, extent: [u32; 3]) -> [u32; 3] {
    let [width, height, _] = extent.map(u64::from);
    if rank < width {
        return [rank as u32, 0, 0];
    }
    [rank % width, rank / width % height, rank / width / height].map(|value| value as u32)
}
