//! Copies between registers, packing and unpacking, and address conversion.

use super::access::take_space;
use super::decoder::{Decoded, Decoder};
use super::integer;
use crate::code::{Op, Space};
use crate::parse::statement::Operand;
use crate::registers::{Halves, Slot};
use crate::types::Type;

pub(super) const PACK_HALVES: Op = vector!(|low: u32, high: u32| low & 0xffff | high << 16);

pub(super) fn copy(decoder: &mut Decoder<'_, '_>, to: Slot, from: Slot) -> Decoded {
    let op = if to.is_wide() {
        vector!(|a: Halves| a)
    } else {
        vector!(|a: u32| a)
    };
    decoder.emit(op, &[to, from])
}

pub(super) fn copy_predicate(decoder: &mut Decoder<'_, '_>, to: Slot, from: Slot) -> Decoded {
    let op = Op::Vector(|registers, operands, mask| {
        let [to, from, ..] = operands.slots;
        registers.set_predicate(to, registers.predicate(from), mask);
    });
    decoder.emit(op, &[to, from])
}

pub(super) fn mov(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let ty = decoder.take_type(|ty| ty.bits() != 8)?;
    match decoder.exactly()? {
        [Operand::Vector(parts), whole] => unpack(decoder, ty, parts, whole),
        [whole, Operand::Vector(parts)] => pack(decoder, ty, whole, parts),
        [to, from] => {
            let start = decoder.builder.program.instructions.len();
            let (to, from) = (decoder.write(to, ty)?, decoder.read(from, ty)?);
            match decoder.builder.program.instructions[start..].last_mut() {
                // A special register or an address can go straight to where it is wanted.
                Some(last) if last.operands.slots[0] == from => {
                    last.operands.slots[0] = to;
                    Ok(())
                }
                _ if ty == Type::Pred => copy_predicate(decoder, to, from),
                _ => copy(decoder, to, from),
            }
        }
    }
}

fn part_type(whole: Type, parts: usize) -> Decoded<Type> {
    let part = matches!(parts, 2 | 4).then(|| Type::untyped(whole.bits() / parts as u32));
    part.flatten()
        .ok_or_else(|| format!("the type does not split into {parts} parts"))
}

fn pack<'t>(
    decoder: &mut Decoder<'_, 't>,
    ty: Type,
    whole: &Operand<'t>,
    parts: &[Operand<'t>],
) -> Decoded {
    let part = part_type(ty, parts.len())?;
    let mut slots = vec![decoder.write(whole, ty)?];
    for operand in parts {
        slots.push(decoder.read(operand, part)?);
    }
    decoder.mode.from = part;
    let op = match (ty.bits(), parts.len()) {
        (64, 2) => vector!(|low: u32, high: u32| (low, high)),
        (32, 2) => PACK_HALVES,
        _ => Op::Scalar(|mode, parts| {
            parts.iter().rev().fold(0, |whole, &part| {
                whole << mode.from.bits() | mode.from.truncate(part)
            })
        }),
    };
    decoder.emit(op, &slots)
}

fn unpack<'t>(
    decoder: &mut Decoder<'_, 't>,
    ty: Type,
    parts: &[Operand<'t>],
    whole: &Operand<'t>,
) -> Decoded {
    let part = part_type(ty, parts.len())?;
    let whole = decoder.read(whole, ty)?;
    for (operand, start) in parts.iter().zip((0..).step_by(part.bits() as usize)) {
        let to = decoder.write(operand, part)?;
        decoder.mode.immediate = start % 32;
        let from = if start < 32 {
            whole.low()
        } else {
            whole.high()
        };
        decoder.emit(vector!(mode, |a: u32| a >> mode.immediate), &[to, from])?;
    }
    Ok(())
}

pub(super) fn convert_address(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let from_generic = decoder.take("to");
    let offset = take_space(decoder).generic_offset();
    let ty = decoder.take_type(|ty| ty == Type::U64)?;
    let slots = decoder.slots(ty, &[ty])?;
    if offset == 0 {
        return copy(decoder, slots[0], slots[1]);
    }
    let offset = decoder.builder.literal(
        if from_generic {
            offset.wrapping_neg()
        } else {
            offset
        },
        64,
    )?;
    decoder.emit(integer::add(64), &[slots[0], slots[1], offset])
}

pub(super) fn test_space(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let space = match decoder.require_any(&["global", "shared", "shared::cta", "local", "param"])? {
        "global" => Space::Global,
        "local" => Space::Local,
        "param" => Space::Parameter,
        _ => Space::Shared,
    };
    decoder.mode.immediate = space as u8;
    let op =
        Op::Scalar(|mode, [address, ..]| u64::from(Space::of(address) as u8 == mode.immediate));
    decoder.emit_plain(op, Type::Pred, &[Type::U64])
}
