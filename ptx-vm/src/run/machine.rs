//! Runs the blocks of one launch at a time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use super::block::{Block, BlockStop};
use super::warp::Warp;
use super::{Grid, Mishap, coordinates};
use crate::error::{Fault, LaunchError};
use crate::limits;
use crate::memory::Memory;
use crate::module::{Kernel, LaunchShape, volume};

/// Registers and stacks up to this size are kept for the next launch.
const SPARE_STATE_BYTES: usize = 16 << 20;

/// How far a launch has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// Every thread has ended.
    Finished,
    /// There is more to do.
    Paused,
    /// Every thread is in `nanosleep` until then, or waits for one that is.
    Asleep(Instant),
}

/// Runs kernels. It keeps its buffers between launches, so a small launch allocates nothing.
#[derive(Default)]
pub struct Machine {
    kernel: Option<Arc<Kernel>>,
    grid: Grid,
    blocks_started: u64,
    /// Blocks run to their end in order. Another starts early only when one seems to be waiting.
    resident: VecDeque<Block>,
    spare_blocks: Vec<Block>,
    spare_warps: Vec<Warp>,
}

impl Machine {
    /// Warp instructions that take about a millisecond at most.
    pub const SLICE: u32 = 20_000;

    /// Begins a launch, in place of any that is unfinished.
    ///
    /// `parameters` is laid out as [`Kernel::parameters`] says.
    pub fn start(
        &mut self,
        kernel: &Arc<Kernel>,
        shape: LaunchShape,
        parameters: &[u8],
    ) -> Result<(), LaunchError> {
        kernel.check(&shape, parameters.len())?;
        self.end();
        self.kernel = Some(Arc::clone(kernel));
        self.blocks_started = 0;
        self.grid.shape = shape;
        self.grid.barrier = [0; 8];
        self.grid.parameters.clear();
        self.grid.parameters.extend_from_slice(parameters);
        Ok(())
    }

    /// Runs about `fuel` warp instructions of the launch. A fault ends it.
    pub fn resume(&mut self, memory: &mut Memory, fuel: u32) -> Result<Progress, Fault> {
        let Some(kernel) = self.kernel.take() else {
            return Ok(Progress::Finished);
        };
        self.grid.fuel = fuel.max(1).into();
        let progress = self.run_blocks(&kernel, memory);
        match progress {
            Ok(Progress::Paused | Progress::Asleep(_)) => self.kernel = Some(kernel),
            Ok(Progress::Finished) | Err(_) => self.end(),
        }
        progress
    }

    /// Runs the launch until it finishes, or pauses it soon after another thread sets `stop`.
    pub fn finish(&mut self, memory: &mut Memory, stop: &AtomicBool) -> Result<Progress, Fault> {
        while !stop.load(Ordering::Relaxed) {
            match self.resume(memory, Self::SLICE)? {
                Progress::Finished => return Ok(Progress::Finished),
                Progress::Paused => {}
                Progress::Asleep(until) => {
                    std::thread::sleep(until.saturating_duration_since(Instant::now()))
                }
            }
        }
        Ok(Progress::Paused)
    }

    /// Takes the text that `printf` and `assert` have produced.
    pub fn take_output(&mut self) -> String {
        std::mem::take(&mut self.grid.output)
    }

    fn end(&mut self) {
        self.kernel = None;
        if !self.resident.is_empty() || self.grid.state_bytes > SPARE_STATE_BYTES {
            self.resident.clear();
            self.spare_warps.clear();
            self.grid.state_bytes = 0;
        }
    }

    fn run_blocks(&mut self, kernel: &Kernel, memory: &mut Memory) -> Result<Progress, Fault> {
        // The blocks found asleep since one last did anything, and the first of them to wake.
        let mut asleep: Option<(usize, Instant)> = None;
        while self.grid.fuel > 0 {
            if self.resident.is_empty() && !self.admit(kernel) {
                return Ok(Progress::Finished);
            }
            let block = &mut self.resident[0];
            let stop = block.run(kernel, memory, &mut self.grid, &mut self.spare_warps);
            let index = block.index;
            match stop.map_err(|mishap| self.locate(kernel, index, *mishap))? {
                BlockStop::Finished => {
                    self.spare_blocks.extend(self.resident.pop_front());
                    asleep = None;
                }
                BlockStop::OutOfFuel => self.resident.rotate_left(1),
                BlockStop::Waiting(wake) => {
                    self.resident.rotate_left(1);
                    self.admit(kernel);
                    asleep = wake.map(|wake| {
                        asleep.map_or((1, wake), |(count, first)| (count + 1, first.min(wake)))
                    });
                    if let Some((_, first)) =
                        asleep.filter(|&(count, _)| count >= self.resident.len())
                    {
                        return Ok(Progress::Asleep(first));
                    }
                }
            }
        }
        let is_over =
            self.resident.is_empty() && self.blocks_started == volume(self.grid.shape.grid);
        Ok(if is_over {
            Progress::Finished
        } else {
            Progress::Paused
        })
    }

    /// Makes the next block resident, if there is one and it fits.
    fn admit(&mut self, kernel: &Kernel) -> bool {
        let shape = &self.grid.shape;
        let is_crowded = !shape.cooperative
            && !self.resident.is_empty()
            && self.grid.state_bytes > limits::THREAD_STATE_BYTES / 8;
        if self.blocks_started == volume(shape.grid)
            || self.resident.len() == limits::RESIDENT_BLOCKS as usize
            || is_crowded
        {
            return false;
        }
        let mut block = self.spare_blocks.pop().unwrap_or_default();
        block.reset(kernel, shape, coordinates(self.blocks_started, shape.grid));
        self.resident.push_back(block);
        self.blocks_started += 1;
        true
    }

    fn locate(&self, kernel: &Kernel, block: [u32; 3], mishap: Mishap) -> Fault {
        Fault {
            kind: mishap.kind,
            kernel: kernel.name.clone(),
            line: kernel.program.lines[mishap.pc as usize],
            block,
            thread: coordinates(mishap.thread.into(), self.grid.shape.block),
        }
    }
}
