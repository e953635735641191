//! Shuffles, votes and reductions across a warp.

use super::warp::{Path, State, Warp};
use crate::code::{Collective, Instruction, Op, Operands, Program};
use crate::registers::{LANES, Mask, Registers, Row, first_lane, lanes, lanes_where};

/// What the lanes have brought. They need not be at the same instruction.
#[derive(Default)]
struct Meeting {
    present: Mask,
    /// The member mask that each lane named.
    members: Row,
    values: [u64; LANES],
}

impl Meeting {
    fn offer(&mut self, registers: &Registers<'_>, operands: &Operands, mask: Mask) {
        let [_, _, members, value, _] = operands.slots;
        self.present |= mask;
        let members = registers.row(members);
        for lane in lanes(mask) {
            self.members[lane] = members[lane];
            self.values[lane] = registers.get(value, lane);
        }
    }

    /// The lanes whose members have all come with the same mask, or have ended.
    fn satisfied(&self, alive: Mask) -> Mask {
        let (mut satisfied, mut rest) = (0, self.present);
        while rest != 0 {
            let members = self.members[first_lane(rest)];
            let agreeing = self.present & lanes_where(|lane| self.members[lane] == members);
            if members & alive & !agreeing == 0 {
                satisfied |= agreeing;
            }
            rest &= !agreeing;
        }
        satisfied
    }

    fn complete(&self, registers: &mut Registers<'_>, instruction: &Instruction, mask: Mask) {
        let Op::Collective(kind) = instruction.op else {
            return;
        };
        let [to, flag, ..] = instruction.operands.slots;
        let voters = lanes_where(|lane| self.values[lane] != 0);
        let mut rest = mask;
        while rest != 0 {
            let lane = first_lane(rest);
            let members = self.members[lane];
            let group = members & self.present;
            let alike = || lanes_where(|other| self.values[other] == self.values[lane]) & group;
            // Most results are the same for every lane that named these members.
            let mut served = rest & lanes_where(|other| self.members[other] == members);
            let value = match kind {
                Collective::Sync => return,
                Collective::Shuffle => {
                    let values = self.values.map(|value| value as u32);
                    return shuffle(registers, &instruction.operands, &values, mask);
                }
                Collective::Ballot => voters & group,
                Collective::All => (group & !voters == 0).into(),
                Collective::Any => (group & voters != 0).into(),
                Collective::Uniform => (alike() == group).into(),
                Collective::MatchAny => {
                    served &= alike() | 1 << lane;
                    alike()
                }
                Collective::MatchAll => {
                    registers.broadcast(flag, (alike() == group).into(), served);
                    if alike() == group { group } else { 0 }
                }
                Collective::Elect => {
                    let leader = first_lane(group);
                    registers.set_predicate(flag, 1 << leader, served);
                    leader as u32
                }
                Collective::Reduce(function) => {
                    let values = lanes(group).map(|member| self.values[member]);
                    values
                        .reduce(|a, b| function(instruction.operands.mode, [a, b, 0, 0]))
                        .unwrap_or(0) as u32
                }
            };
            registers.broadcast(to, value.into(), served);
            rest &= !served;
        }
    }
}

/// Gives each lane of `mask` the value that its source lane offers, or else its own.
fn shuffle(registers: &mut Registers<'_>, operands: &Operands, values: &Row, mask: Mask) {
    let [to, flag, _, _, source] = operands.slots;
    let sources = registers.row(source);
    let mut received = *values;
    for (value, &source) in received.iter_mut().zip(sources) {
        *value = *values.get(source as usize).unwrap_or(value);
    }
    registers.set_predicate(flag, lanes_where(|lane| sources[lane] < LANES as u32), mask);
    registers.set_row(to, &received, mask);
}

/// Carries out an instruction that every living lane of the warp is at.
pub(super) fn complete_converged(
    registers: &mut Registers<'_>,
    instruction: &Instruction,
    mask: Mask,
) {
    let operands = &instruction.operands;
    match instruction.op {
        Op::Collective(Collective::Sync) => {}
        Op::Collective(Collective::Shuffle) => {
            let values = *registers.row(operands.slots[3]);
            shuffle(registers, operands, &values, mask);
        }
        _ => {
            let mut meeting = Meeting::default();
            meeting.offer(registers, operands, mask);
            meeting.complete(registers, instruction, mask);
        }
    }
}

impl Warp {
    /// Lets the lanes go on whose members are all there. Returns whether any could.
    pub fn complete_collectives(&mut self, program: &Program) -> bool {
        let mut meeting = Meeting::default();
        for path in self
            .paths
            .iter()
            .filter(|path| path.state == State::AtCollective)
        {
            let operands = &program.instructions[path.pc as usize].operands;
            meeting.offer(
                &self.storage.registers(program, path.frame),
                operands,
                path.mask,
            );
        }
        let satisfied = meeting.satisfied(self.alive);
        for index in 0..self.paths.len() {
            let path = self.paths[index];
            let mask = path.mask & satisfied;
            if mask != 0 {
                let mut registers = self.storage.registers(program, path.frame);
                meeting.complete(
                    &mut registers,
                    &program.instructions[path.pc as usize],
                    mask,
                );
                self.paths[index] = Path {
                    pc: path.pc + 1,
                    mask,
                    state: State::Ready,
                    ..path
                };
                self.paths.extend((mask != path.mask).then_some(Path {
                    mask: path.mask & !mask,
                    ..path
                }));
            }
        }
        satisfied != 0
    }
}
