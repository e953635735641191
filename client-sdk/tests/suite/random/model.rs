//! What a program means: each step in turn, with no streams at all.

use super::program::*;
use crate::support::{fold, stirred};

/// Which allocation each slot holds.
type Slots = [usize; BUFFERS];

/// Returns what each read gives.
pub fn run(program: &[Step]) -> Vec<Vec<u32>> {
    let (mut memory, mut slots, mut reads) = (Vec::new(), Slots::default(), Vec::new());
    let mut graphs = [(&[][..], slots); GRAPHS];
    for step in program {
        match step {
            Step::Work(_, work) => apply(&mut memory, &slots, work),
            Step::Read { from, .. } => reads.push(memory[slots[*from]].clone()),
            Step::Renew { slot, .. } => {
                slots[*slot] = memory.len();
                memory.push(fresh_values(*slot));
            }
            Step::Capture { graph, work, .. } => graphs[*graph] = (work, slots),
            Step::Replay { graph, .. } => {
                let (work, slots) = &graphs[*graph];
                work.iter()
                    .for_each(|(_, work)| apply(&mut memory, slots, work));
            }
            &Step::Relay { to, key, .. } => {
                for (key, rounds) in [(key, RELAY_ROUNDS), (!key, 1)] {
                    apply(&mut memory, &slots, &Work::Stir { to, key, rounds });
                }
            }
            _ => {}
        }
    }
    reads
}

fn apply(memory: &mut [Vec<u32>], slots: &Slots, work: &Work) {
    match work.clone() {
        Work::Stir { to, key, rounds } => {
            for value in &mut memory[slots[to]] {
                *value = stirred(*value, key, rounds);
            }
        }
        Work::Mix { to, from, key } => {
            let [to, from] = memory.get_disjoint_mut([slots[to], slots[from]]).unwrap();
            for (value, other) in to.iter_mut().zip(from) {
                *value = fold(*value, other.wrapping_add(key));
            }
        }
        Work::Copy { to, from, part } => {
            let [to, from] = memory.get_disjoint_mut([slots[to], slots[from]]).unwrap();
            to[..part.len()].copy_from_slice(&from[part]);
        }
        Work::Fill { to, value, part } => memory[slots[to]][part].fill(value),
        Work::Upload { to, values } => memory[slots[to]][..values.len()].copy_from_slice(&values),
        Work::Steer {
            to,
            rows,
            from,
            row,
            scale,
        } => {
            let [to, from] = memory.get_disjoint_mut([slots[to], slots[from]]).unwrap();
            for at in rows.start * WIDTH..rows.end * WIDTH {
                let along = f32::from_bits(from[row * WIDTH + at % WIDTH]);
                to[at] = scale.mul_add(along, f32::from_bits(to[at])).to_bits();
            }
        }
    }
}
