//! One warp: its registers, and the paths into which its lanes have diverged.
//!
//! The path in the deepest call, and then at the lowest address, runs first. It stops where it
//! meets another, and the two go on as one. A path that seems to spin steps aside for the others,
//! so that, as on any GPU since Volta, a lane can wait for a lock that its neighbour holds.

use std::cmp::Reverse;
use std::time::Instant;

use super::block::{BARRIERS, Tally};
use super::{Grid, Mishap, Outcome, Surroundings, mishap};
use crate::code::{Barrier, Op, Program};
use crate::error::FaultKind;
use crate::limits;
use crate::module::{Kernel, volume};
use crate::registers::{ALL_LANES, LANES, Mask, Registers, Row, first_lane};

pub(super) enum WarpStop {
    Finished,
    OutOfFuel,
    /// It seems to wait for another warp, or it sleeps until then.
    Waiting(Option<Instant>),
    Barrier(Arrival),
}

#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub barrier: usize,
    pub threads_expected: u32,
    pub threads: u32,
    pub votes: u32,
    pub waits: bool,
}

/// Where a call's registers and local memory start.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Frame {
    pub first_row: u32,
    pub first_byte: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Ready,
    SteppedAside,
    AtCollective,
    AtBarrier,
}

/// Lanes that are at the same instruction.
#[derive(Clone, Copy)]
pub(super) struct Path {
    pub pc: u32,
    pub mask: Mask,
    pub frame: Frame,
    pub state: State,
}

/// The memory that belongs to a warp's threads.
#[derive(Default)]
pub(super) struct Storage {
    pub rows: Vec<Row>,
    pub predicates: Vec<Mask>,
    /// The local memory of each lane, all of one length. Boxed to keep a warp cheap to move.
    pub stacks: Box<[Vec<u8>; LANES]>,
}

impl Storage {
    pub fn registers<'a>(&'a mut self, program: &'a Program, frame: Frame) -> Registers<'a> {
        self.split(program, frame).0
    }

    pub fn split<'a>(
        &'a mut self,
        program: &'a Program,
        frame: Frame,
    ) -> (Registers<'a>, &'a mut [Vec<u8>; LANES]) {
        let first = frame.first_row as usize;
        let (rows, predicates) = (&mut self.rows[first..], &mut self.predicates[first..]);
        (
            Registers {
                rows,
                predicates,
                literals: &program.literals,
            },
            &mut self.stacks,
        )
    }

    /// Makes room for frames that end at `end`. Returns false if that passes a limit.
    pub fn reserve(&mut self, end: Frame, grid: &mut Grid) -> bool {
        let more_rows = (end.first_row as usize).saturating_sub(self.rows.len());
        let more_bytes = (end.first_byte as usize).saturating_sub(self.stacks[0].len());
        if more_rows == 0 && more_bytes == 0 {
            return true;
        }
        let state_bytes = grid.state_bytes + more_rows * size_of::<Row>() + more_bytes * LANES;
        if end.first_row > limits::STACK_REGISTERS
            || end.first_byte > limits::STACK_BYTES
            || state_bytes > limits::THREAD_STATE_BYTES
        {
            return false;
        }
        grid.state_bytes = state_bytes;
        self.rows.resize(self.rows.len() + more_rows, [0; LANES]);
        self.predicates.resize(self.rows.len(), 0);
        self.stacks
            .iter_mut()
            .for_each(|stack| stack.resize(stack.len() + more_bytes, 0));
        true
    }
}

#[derive(Default)]
pub(super) struct Warp {
    /// Its place in the block.
    pub index: u32,
    /// The lanes that have not ended.
    pub alive: Mask,
    /// All but the one that is running.
    pub paths: Vec<Path>,
    pub storage: Storage,
    /// Accesses that may be part of a wait, since a path last stepped aside.
    pub polls: u32,
    pub wake: Option<Instant>,
}

impl Warp {
    pub fn reset(&mut self, kernel: &Kernel, grid: &mut Grid, index: u32) -> Outcome<()> {
        let threads = volume(grid.shape.block) as u32 - index * LANES as u32;
        self.index = index;
        self.alive = !ALL_LANES.unbounded_shl(threads);
        self.polls = 0;
        self.wake = None;
        self.paths.clear();
        self.paths.push(Path {
            pc: kernel.entry,
            mask: self.alive,
            frame: Frame::default(),
            state: State::Ready,
        });
        let function = &kernel.program.functions[kernel.function];
        if self.storage.reserve(
            Frame {
                first_row: function.rows,
                first_byte: function.frame_bytes,
            },
            grid,
        ) {
            return Ok(());
        }
        mishap(FaultKind::StackOverflow, 0).map_err(|mishap| self.locate(mishap, kernel.entry))
    }

    pub fn run(&mut self, around: &mut Surroundings<'_>) -> Outcome<WarpStop> {
        if self.wake.is_some_and(|wake| Instant::now() < wake) {
            return Ok(WarpStop::Waiting(self.wake));
        }
        self.wake = None;
        let program = &around.kernel.program;
        while self.alive != 0 {
            if around.grid.fuel <= 0 {
                return Ok(WarpStop::OutOfFuel);
            }
            if let Some((mut path, meet_at)) = self.next_path() {
                self.interpret(&mut path, meet_at, around)
                    .map_err(|mishap| self.locate(mishap, path.pc))?;
            } else if self.complete_collectives(program) {
                around.grid.fuel -= 1;
            } else if self
                .paths
                .iter()
                .any(|path| path.state == State::SteppedAside)
            {
                let stepped_aside = self
                    .paths
                    .iter_mut()
                    .filter(|path| path.state == State::SteppedAside);
                stepped_aside.for_each(|path| path.state = State::Ready);
                return Ok(WarpStop::Waiting(self.wake));
            } else {
                return self
                    .arrival(program)
                    .map_or_else(|| self.deadlock(), |arrival| Ok(WarpStop::Barrier(arrival)));
            }
        }
        Ok(WarpStop::Finished)
    }

    /// Takes out the path to run, with the address at which it may meet another.
    fn next_path(&mut self) -> Option<(Path, u32)> {
        let ready = self.paths.iter().filter(|path| path.state == State::Ready);
        let mut next = *ready.min_by_key(|path| (Reverse(path.frame.first_row), path.pc))?;
        let mut meet_at = u32::MAX;
        self.paths.retain(|path| {
            let is_near = path.state == State::Ready && path.frame == next.frame;
            if is_near && path.pc == next.pc {
                next.mask |= path.mask;
                return false;
            }
            if is_near {
                meet_at = meet_at.min(path.pc);
            }
            true
        });
        Some((next, meet_at))
    }

    /// What the warp brings to a barrier, if all its lanes are at the same one.
    fn arrival(&mut self, program: &Program) -> Option<Arrival> {
        let mut all: Option<Arrival> = None;
        for path in &self.paths {
            let instruction = &program.instructions[path.pc as usize];
            let Op::Barrier(kind) = instruction.op else {
                return None;
            };
            let [_, barrier, threads_expected, vote, _] = instruction.operands.slots;
            let (registers, lane) = (
                self.storage.registers(program, path.frame),
                first_lane(path.mask),
            );
            let barrier = registers.get(barrier, lane) as usize % BARRIERS;
            let all = all.get_or_insert(Arrival {
                barrier,
                threads_expected: registers.get(threads_expected, lane) as u32,
                threads: self.alive.count_ones(),
                votes: 0,
                waits: kind != Barrier::Arrive,
            });
            if all.barrier != barrier {
                return None;
            }
            all.votes += (registers.predicate(vote) & path.mask).count_ones();
        }
        all
    }

    pub fn pass_barrier(&mut self, program: &Program, tally: Tally) {
        for path in &mut self.paths {
            let instruction = &program.instructions[path.pc as usize];
            let result = match instruction.op {
                Op::Barrier(Barrier::Count) => Some(tally.votes),
                Op::Barrier(Barrier::All) => Some((tally.votes == tally.threads).into()),
                Op::Barrier(Barrier::Any) => Some(tally.votes.min(1)),
                _ => None,
            };
            if let Some(result) = result {
                let to = instruction.operands.slots[0];
                self.storage
                    .registers(program, path.frame)
                    .broadcast(to, result.into(), path.mask);
            }
            path.pc += 1;
            path.state = State::Ready;
        }
    }

    pub fn deadlock<T>(&self) -> Outcome<T> {
        let (pc, mask) = self
            .paths
            .first()
            .map_or((0, 0), |path| (path.pc, path.mask));
        mishap(FaultKind::Deadlock, first_lane(mask)).map_err(|mishap| self.locate(mishap, pc))
    }

    fn locate(&self, mut mishap: Box<Mishap>, pc: u32) -> Box<Mishap> {
        mishap.thread += self.index * LANES as u32;
        mishap.pc = pc;
        mishap
    }
}
