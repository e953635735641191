//! Runs the warps of one block, and keeps its barriers.

use std::collections::VecDeque;
use std::time::Instant;

use super::warp::{Arrival, Warp, WarpStop};
use super::{Grid, Outcome, Surroundings};
use crate::memory::Memory;
use crate::module::{Kernel, LaunchShape, volume};
use crate::registers::LANES;

pub(super) const BARRIERS: usize = 16;

pub(super) enum BlockStop {
    Finished,
    OutOfFuel,
    /// Its warps seem to wait for another block, or all that can run sleep until then.
    Waiting(Option<Instant>),
}

/// Who has come to a barrier.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    warps: u32,
    /// Zero stands for all that have not ended.
    warps_expected: u32,
    pub threads: u32,
    pub votes: u32,
}

#[derive(Default)]
pub(super) struct Block {
    pub index: [u32; 3],
    shared: Vec<u8>,
    /// A warp starts only when those before it have ended or wait. In a kernel without barriers
    /// they all use the same registers in turn, which stay in the cache.
    warps_started: u32,
    warps: u32,
    warps_alive: u32,
    ready: VecDeque<Warp>,
    /// With the number of the barrier.
    blocked: VecDeque<(Warp, usize)>,
    barriers: [Tally; BARRIERS],
}

impl Block {
    pub fn reset(&mut self, kernel: &Kernel, shape: &LaunchShape, index: [u32; 3]) {
        let shared_bytes = match shape.dynamic_shared_bytes {
            0 => kernel.shared.static_bytes,
            dynamic => kernel.shared.dynamic_offset + dynamic,
        };
        self.shared.clear();
        self.shared.resize(shared_bytes as usize, 0);
        self.index = index;
        self.warps = volume(shape.block).div_ceil(LANES as u64) as u32;
        self.warps_alive = self.warps;
        self.warps_started = 0;
        self.barriers = Default::default();
    }

    pub fn run(
        &mut self,
        kernel: &Kernel,
        memory: &mut Memory,
        grid: &mut Grid,
        spare: &mut Vec<Warp>,
    ) -> Outcome<BlockStop> {
        // The warps found waiting since one last got anywhere, and when the first of them wakes.
        let (mut waiting, mut first_wake) = (0, None);
        let mut unfinished = BlockStop::OutOfFuel;
        while grid.fuel > 0 {
            let mut warp = if self.warps_started < self.warps {
                let mut warp = spare.pop().unwrap_or_default();
                warp.reset(kernel, grid, self.warps_started)?;
                self.warps_started += 1;
                warp
            } else if waiting > 0 && waiting >= self.ready.len() {
                return Ok(BlockStop::Waiting(first_wake));
            } else if let Some(warp) = self.ready.pop_front() {
                warp
            } else {
                return self
                    .blocked
                    .front()
                    .map_or(Ok(BlockStop::Finished), |(warp, _)| warp.deadlock());
            };
            let mut around = Surroundings {
                kernel,
                memory,
                grid,
                block_index: self.index,
                shared: &mut self.shared,
            };
            match warp.run(&mut around)? {
                WarpStop::Waiting(wake) => {
                    // `None`, for a warp that is awake, is less than any time.
                    first_wake = if waiting == 0 {
                        wake
                    } else {
                        first_wake.min(wake)
                    };
                    waiting += 1;
                    unfinished = BlockStop::Waiting(None);
                    self.ready.push_back(warp);
                    continue;
                }
                WarpStop::OutOfFuel => self.ready.push_back(warp),
                WarpStop::Finished => {
                    self.warps_alive -= 1;
                    spare.push(warp);
                    if !self.blocked.is_empty() {
                        (0..BARRIERS).for_each(|number| self.release_if_complete(kernel, number));
                    }
                }
                WarpStop::Barrier(arrival) => self.arrive(kernel, warp, arrival),
            }
            waiting = 0;
        }
        Ok(if self.warps_alive == 0 {
            BlockStop::Finished
        } else {
            unfinished
        })
    }

    fn arrive(&mut self, kernel: &Kernel, mut warp: Warp, arrival: Arrival) {
        let tally = &mut self.barriers[arrival.barrier];
        tally.warps += 1;
        tally.warps_expected = arrival.threads_expected.div_ceil(LANES as u32);
        tally.threads += arrival.threads;
        tally.votes += arrival.votes;
        if arrival.waits {
            self.blocked.push_back((warp, arrival.barrier));
        } else {
            warp.pass_barrier(&kernel.program, *tally);
            self.ready.push_back(warp);
        }
        self.release_if_complete(kernel, arrival.barrier);
    }

    fn release_if_complete(&mut self, kernel: &Kernel, number: usize) {
        let tally = self.barriers[number];
        let expected = match tally.warps_expected {
            0 => self.warps_alive,
            // Warps that have ended count as arrived, and no more can come than the block has.
            expected if expected >= self.warps && tally.warps >= self.warps_alive => 0,
            expected => expected,
        };
        if tally.warps < expected {
            return;
        }
        self.barriers[number] = Tally::default();
        for _ in 0..self.blocked.len() {
            match self.blocked.pop_front() {
                Some((mut warp, barrier)) if barrier == number => {
                    warp.pass_barrier(&kernel.program, tally);
                    self.ready.push_back(warp);
                }
                other => self.blocked.extend(other),
            }
        }
    }
}
