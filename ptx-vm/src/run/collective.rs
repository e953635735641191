//! Shuffles, votes and reductions across a warp.

use super::warp::{Path, State, Warp};
use crate::code::{Collective, Instruction, Op, Operands, Program};
use crate::registers::{LANES, Mask, Registers, Row, Slot, first_lane, lanes, lanes_where};

/// What the lanes have brought. They need not be at the same instruction.
#[derive(Default)]
pub(super) struct Meeting {
    present: Mask,
    /// The member mask that each lane named.
    members: Row,
    values: [u64; LANES],
}

impl Meeting {
    pub fn offer(&mut self, registers: &Registers<'_>, operands: &Operands, mask: Mask) {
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

    pub fn complete(&self, registers: &mut Registers<'_>, instruction: &Instruction, mask: Mask) {
        let Op::Collective(kind) = instruction.op else {
            return;
        };
        let [to, flag, _, _, source] = instruction.operands.slots;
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
                Collective::Shuffle => return self.shuffle(registers, [to, flag, source], mask),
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

    fn shuffle(&self, registers: &mut Registers<'_>, [to, flag, source]: [Slot; 3], mask: Mask) {
        let sources = *registers.row(source);
        let value = |lane: usize| {
            *self
                .values
                .get(sources[lane] as usize)
                .unwrap_or(&self.values[lane]) as u32
        };
        registers.set_row(to, &std::array::from_fn(value), mask);
        registers.set_predicate(flag, lanes_where(|lane| sources[lane] < LANES as u32), mask);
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
