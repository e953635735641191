//! The loop that runs one path's instructions.

use std::time::{Duration, Instant};

use super::access::{self, Spaces};
use super::warp::{Path, State, Warp};
use super::{Outcome, Surroundings, collective, mishap, special};
use crate::code::Op;
use crate::error::FaultKind;
use crate::registers::{first_lane, lanes};

/// A path steps aside at its next loop once the warp has made this many polling accesses.
const PATIENCE: u32 = 32;
/// PTX's own limit.
const LONGEST_SLEEP: Duration = Duration::from_millis(1);
/// A shorter sleep only lets the other threads run.
const SHORTEST_SLEEP: Duration = Duration::from_micros(10);

impl Warp {
    /// Runs a path until it diverges, waits, ends or reaches `meet_at`, and puts what is left of
    /// it back among the warp's paths. After a fault, `path` is at the guilty instruction.
    pub fn interpret(
        &mut self,
        path: &mut Path,
        meet_at: u32,
        around: &mut Surroundings<'_>,
    ) -> Outcome<()> {
        let kernel = around.kernel;
        let program = &*kernel.program;
        let (mut registers, stacks) = self.storage.split(program, path.frame);
        while path.pc < meet_at {
            let instruction = &program.instructions[path.pc as usize];
            let operands = &instruction.operands;
            let to = operands.slots[0];
            let mask = path.mask & registers.predicate(instruction.guard);
            around.grid.fuel -= 1;
            match instruction.op {
                _ if mask == 0 => {}
                Op::Vector(function) => function(&mut registers, operands, mask),
                Op::Scalar(function) => registers.each_lane(operands, mask, function),
                Op::Special(which) => {
                    special::read(which, self.index, around, &mut registers, to, mask)
                }
                Op::Parameter(offset) => {
                    let value = access::decode(
                        &around.grid.parameters[offset as usize..],
                        operands.mode.ty,
                    );
                    registers.broadcast(to, value, mask);
                }
                Op::FrameAddress(offset) => {
                    registers.broadcast(to, (path.frame.first_byte + offset).into(), mask)
                }
                Op::SharedAddress(variable) => {
                    registers.broadcast(to, kernel.shared.offset_of(variable).into(), mask)
                }
                Op::Load(access) => {
                    self.polls = self.polls.saturating_add(access.polls.into());
                    Spaces { around, stacks }.load(&mut registers, operands, access, mask)?;
                }
                Op::Store(access) => {
                    Spaces { around, stacks }.store(&registers, operands, access, mask)?
                }
                Op::Atomic(access, function) => {
                    self.polls = self.polls.saturating_add(access.polls.into());
                    Spaces { around, stacks }.update(
                        &mut registers,
                        operands,
                        access,
                        mask,
                        function,
                    )?;
                }
                Op::Branch(target) => {
                    let loops = target <= path.pc;
                    let staying = Path {
                        pc: path.pc + 1,
                        mask: path.mask & !mask,
                        ..*path
                    };
                    (path.pc, path.mask) = (target, mask);
                    if loops && self.polls >= PATIENCE {
                        self.polls = 0;
                        path.state = State::SteppedAside;
                    }
                    if staying.mask != 0 {
                        self.paths.push(staying);
                    } else if !loops || (path.state == State::Ready && around.grid.fuel > 0) {
                        continue;
                    }
                    break;
                }
                Op::Collective(_) if path.mask == self.alive => {
                    collective::complete_converged(&mut registers, instruction, mask);
                }
                Op::Collective(_) => {
                    path.state = State::AtCollective;
                    break;
                }
                Op::Barrier(_) => {
                    path.state = State::AtBarrier;
                    break;
                }
                Op::Sleep => {
                    let longest = lanes(mask)
                        .map(|lane| registers.get(to, lane))
                        .max()
                        .unwrap_or(0);
                    let sleep = Duration::from_nanos(longest).min(LONGEST_SLEEP);
                    self.wake = self
                        .wake
                        .max((sleep >= SHORTEST_SLEEP).then(|| Instant::now() + sleep));
                    path.state = State::SteppedAside;
                    path.pc += 1;
                    break;
                }
                Op::Call(site) => return self.call(*path, site, to, around),
                Op::Return(function) => {
                    self.leave(*path, function, program);
                    return Ok(());
                }
                Op::Exit => {
                    self.alive &= !mask;
                    return Ok(());
                }
                Op::Trap => return mishap(FaultKind::Trap, first_lane(mask)),
            }
            path.pc += 1;
        }
        self.paths.push(*path);
        Ok(())
    }
}
