//! Fuses multiplications into the additions that use them.
//!
//! PTX allows this where neither instruction names a rounding, and nvcc relies on it for
//! `a * b - c`. A GPU's assembler does it when every use of the product is a sum or difference in
//! the same basic block, and prefers a sum's first term. Doing the same gives the same last bit.

use std::collections::{HashMap, HashSet};

use super::float::{NEGATE_ADDEND, NEGATE_PRODUCT, fused_multiply_add};
use crate::code::{Fusion, Instruction, Op};
use crate::registers::Slot;

/// `code` is one function, and `start` the address of its first instruction.
pub(crate) fn fuse(code: &mut [Instruction], start: u32) {
    let mut mentions = HashMap::<Slot, usize>::new();
    for &slot in code
        .iter()
        .flat_map(|instruction| &instruction.operands.slots)
    {
        *mentions.entry(slot.low()).or_default() += 1;
    }
    let uses = fusable_uses(code, start);
    let mut use_counts = HashMap::<usize, usize>::new();
    for found in &uses {
        *use_counts.entry(found.product).or_default() += 1;
    }
    for Use { product, sum, term } in uses {
        let [result, a, b, ..] = code[product].operands.slots;
        let has_other_uses = mentions[&result.low()] != 1 + use_counts[&product]
            || (result.is_wide() && mentions.contains_key(&result.high()));
        let Instruction { op, operands, .. } = &mut code[sum];
        if has_other_uses || operands.mode.fusion == Fusion::Never {
            continue;
        }
        operands.mode.immediate = match (operands.mode.fusion, term) {
            (Fusion::Difference, 1) => NEGATE_ADDEND,
            (Fusion::Difference, _) => NEGATE_PRODUCT,
            _ => 0,
        };
        operands.mode.fusion = Fusion::Never;
        operands.slots = [
            operands.slots[0],
            a,
            b,
            operands.slots[3 - term],
            Slot::ZERO,
        ];
        *op = fused_multiply_add(operands.mode);
    }
}

/// The instruction `sum` has the result of the instruction `product` in the slot `term`.
struct Use {
    product: usize,
    sum: usize,
    term: usize,
}

fn fusable_uses(code: &[Instruction], start: u32) -> Vec<Use> {
    let target = |instruction: &Instruction| match instruction.op {
        Op::Branch(target) => Some((target - start) as usize),
        _ => None,
    };
    let targets: HashSet<usize> = code.iter().filter_map(target).collect();
    let mut last_write = HashMap::<Slot, usize>::new();
    let (mut uses, mut block_start) = (Vec::new(), 0);
    for (index, instruction) in code.iter().enumerate() {
        if targets.contains(&index) || matches!(instruction.op, Op::Branch(_) | Op::Call(_)) {
            block_start = index;
        }
        let (slots, mode) = (&instruction.operands.slots, instruction.operands.mode);
        let fits = |&product: &usize| {
            let Instruction {
                guard, operands, ..
            } = &code[product];
            let is_unchanged = |factor: &Slot| {
                last_write
                    .get(&factor.low())
                    .is_none_or(|&write| write < product)
            };
            product >= block_start
                && *guard == Slot::TRUE
                && (
                    operands.mode.fusion,
                    operands.mode.ty,
                    operands.mode.flush_subnormals,
                ) == (Fusion::Product, mode.ty, mode.flush_subnormals)
                && operands.slots[1..3].iter().all(is_unchanged)
        };
        if matches!(mode.fusion, Fusion::Sum | Fusion::Difference) && slots[1] != slots[2] {
            for term in [1, 2] {
                let product = last_write.get(&slots[term].low()).copied().filter(fits);
                uses.extend(product.map(|product| Use {
                    product,
                    sum: index,
                    term,
                }));
            }
        }
        let written = match instruction.op {
            Op::Load(access) => &slots[1..=access.elements.into()],
            Op::Atomic(..) => &slots[1..2],
            Op::Store(_)
            | Op::Branch(_)
            | Op::Call(_)
            | Op::Return(_)
            | Op::Exit
            | Op::Trap
            | Op::Sleep => &[],
            _ => &slots[..1],
        };
        last_write.extend(written.iter().map(|slot| (slot.low(), index)));
    }
    uses
}
