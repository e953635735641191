//! Logic, shifts and bit fields.

use super::decoder::{Decoded, Decoder, unsupported_form};
use super::integer::is_register_integer;
use super::moves;
use crate::code::{Mode, Op, ScalarFn};
use crate::parse::lexer::Literal;
use crate::parse::statement::Operand;
use crate::registers::Halves;
use crate::types::Type;

/// `and`, `or` or `xor` of two predicates.
pub(super) fn predicate_logic(name: &str) -> Op {
    macro_rules! combine {
        ($operator:tt) => {
            Op::Vector(|registers, operands, mask| {
                let [to, a, b, ..] = operands.slots;
                registers.set_predicate(to, registers.predicate(a) $operator registers.predicate(b), mask);
            })
        };
    }
    match name {
        "and" => combine!(&),
        "or" => combine!(|),
        _ => combine!(^),
    }
}

pub(super) fn logic(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let ty = decoder.take_type(|ty| ty == Type::Pred || is_register_integer(ty))?;
    let op = match (decoder.name, ty.bits()) {
        ("cnot", 1) => return unsupported_form(),
        ("not", 1) => {
            let slots = decoder.slots(ty, &[ty])?;
            return moves::copy_predicate(decoder, slots[0], slots[1].negated());
        }
        (name, 1) => predicate_logic(name),
        ("cnot", _) => Op::Scalar(|mode, [a, ..]| u64::from(mode.ty.truncate(a) == 0)),
        ("not", 64) => vector!(|a: Halves| (!a.0, !a.1)),
        ("and", 64) => vector!(|a: Halves, b: Halves| (a.0 & b.0, a.1 & b.1)),
        ("or", 64) => vector!(|a: Halves, b: Halves| (a.0 | b.0, a.1 | b.1)),
        (_, 64) => vector!(|a: Halves, b: Halves| (a.0 ^ b.0, a.1 ^ b.1)),
        ("not", _) => vector!(|a: u32| !a),
        ("and", _) => vector!(|a: u32, b: u32| a & b),
        ("or", _) => vector!(|a: u32, b: u32| a | b),
        _ => vector!(|a: u32, b: u32| a ^ b),
    };
    let sources = if decoder.name.ends_with("not") { 1 } else { 2 };
    decoder.emit_plain(op, ty, &[ty; 2][..sources])
}

pub(super) fn shift(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let ty = decoder.take_type(is_register_integer)?;
    let is_left = decoder.name == "shl";
    let op = match *decoder.operands {
        // One count for all lanes is what baseline SIMD can do.
        [_, _, Operand::Literal(Literal::Integer(count))] if count < ty.bits().into() => {
            decoder.mode.immediate = count as u8;
            match (is_left, ty.is_wide()) {
                (true, false) => vector!(mode, |a: u32| a << mode.immediate),
                (true, true) => vector!(mode, |a: u64| a << mode.immediate),
                (false, _) => for_integer!(ty, T => vector!(mode, |a: T| a >> mode.immediate)),
            }
        }
        _ if is_left => Op::Scalar(|_, [a, count, ..]| a.unbounded_shl(count as u32)),
        _ => Op::Scalar(|mode, [a, count, ..]| (mode.ty.integer(a) >> count.min(64)) as u64),
    };
    decoder.emit_plain(op, ty, &[ty, Type::U32])
}

fn is_word(ty: Type) -> bool {
    ty.is_integer() && ty.bits() >= 32
}

/// The place of the highest bit that differs from the sign.
fn highest_bit(ty: Type, bits: u64) -> Option<u32> {
    let value = ty.integer(bits);
    value.max(!value).checked_ilog2()
}

pub(super) fn count(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let ty = decoder.take_type(is_word)?;
    let as_shift = decoder.name == "bfind" && decoder.take("shiftamt");
    let function: ScalarFn = match decoder.name {
        "popc" => |_, [a, ..]| a.count_ones().into(),
        "clz" => |mode, [a, ..]| (a.leading_zeros() + mode.ty.bits() - 64).into(),
        _ if as_shift => |Mode { ty, .. }, [a, ..]| {
            highest_bit(ty, a)
                .map_or(!0, |bit| ty.bits() - 1 - bit)
                .into()
        },
        _ => |mode, [a, ..]| highest_bit(mode.ty, a).unwrap_or(!0).into(),
    };
    decoder.emit_plain(Op::Scalar(function), Type::U32, &[ty])
}

fn low_bits(count: u64) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}

fn extract_field(mode: Mode, [a, start, len, _]: [u64; 4]) -> u64 {
    let (start, len) = (start & 0xff, len & 0xff);
    let field = (mode.ty.integer(a) >> start.min(64)) as u64;
    let is_negative = mode.ty.is_signed() && len > 0 && field >> (len - 1).min(63) & 1 == 1;
    if is_negative {
        field | !low_bits(len)
    } else {
        field & low_bits(len)
    }
}

fn insert_field(_: Mode, [field, into, start, len]: [u64; 4]) -> u64 {
    let start = start as u32 & 0xff;
    let mask = low_bits(len & 0xff).unbounded_shl(start);
    (into & !mask) | (field.unbounded_shl(start) & mask)
}

fn permute_bytes(_: Mode, [a, b, selectors, _]: [u64; 4]) -> u64 {
    let bytes = (b << 32 | a).to_le_bytes();
    let pick = |place: usize| {
        let selector = selectors as usize >> (4 * place);
        let byte = bytes[selector & 7];
        if selector & 8 == 0 {
            byte
        } else {
            (byte as i8 >> 7) as u8
        }
    };
    u32::from_le_bytes(std::array::from_fn(pick)).into()
}

fn lookup_logic(mode: Mode, [a, b, c, _]: [u64; 4]) -> u64 {
    let term = |row: u8| {
        let pick = |source: u64, bit: u8| if row & bit == 0 { !source } else { source };
        pick(a, 4) & pick(b, 2) & pick(c, 1)
    };
    (0..8)
        .filter(|row| mode.immediate >> row & 1 == 1)
        .fold(0, |all, row| all | term(row))
}

/// The place of the n-th set bit, counting up or down from `base`.
fn find_nth_set(_: Mode, [mask, base, offset, _]: [u64; 4]) -> u64 {
    let (base, offset) = (base.min(32), offset as i32);
    let is_set = |bit: &u64| mask >> bit & 1 == 1;
    let skipped = offset.unsigned_abs().saturating_sub(1) as usize;
    let found = match offset {
        0 => Some(base).filter(is_set),
        1.. => (base..32).filter(is_set).nth(skipped),
        _ => (0..=base).rev().filter(is_set).nth(skipped),
    };
    found.unwrap_or(!0)
}

/// A count under `.clamp`, which the mode holds as saturation, or under `.wrap`.
fn limited(mode: Mode, count: u64) -> u64 {
    if mode.saturate {
        count.min(32)
    } else {
        count % 32
    }
}

pub(super) fn rearrange(decoder: &mut Decoder<'_, '_>) -> Decoded {
    const WORD: Type = Type::U32;
    let takes_64_bits = matches!(decoder.name, "brev" | "bfe" | "bfi");
    let ty = decoder.take_type(|ty| is_word(ty) && (takes_64_bits || !ty.is_wide()))?;
    if matches!(decoder.name, "shf" | "bmsk" | "szext") {
        decoder.mode.saturate = decoder.require_any(&["clamp", "wrap"])? == "clamp";
    }
    let (function, sources): (ScalarFn, &[Type]) = match decoder.name {
        "brev" => (
            |mode, [a, ..]| a.reverse_bits() >> (64 - mode.ty.bits()),
            &[ty],
        ),
        "bfe" => (extract_field, &[ty, WORD, WORD]),
        "bfi" => (insert_field, &[ty, ty, WORD, WORD]),
        "prmt" => (permute_bytes, &[WORD; 3]),
        "fns" => (find_nth_set, &[WORD; 3]),
        "bmsk" => (
            |mode, [start, len, ..]| low_bits(limited(mode, len)) << limited(mode, start),
            &[WORD; 2],
        ),
        "szext" => (
            |mode, [a, len, ..]| extract_field(mode, [a, 0, limited(mode, len), 0]),
            &[WORD; 2],
        ),
        "shf" => match decoder.require_any(&["l", "r"])? {
            "l" => (
                |mode, [low, high, count, _]| (high << 32 | low) << limited(mode, count) >> 32,
                &[WORD; 3],
            ),
            _ => (
                |mode, [low, high, count, _]| (high << 32 | low) >> limited(mode, count),
                &[WORD; 3],
            ),
        },
        _ => {
            let &[.., Operand::Literal(Literal::Integer(table))] = decoder.operands else {
                return unsupported_form();
            };
            decoder.mode.immediate = table as u8;
            (lookup_logic, &[WORD; 4])
        }
    };
    decoder.emit_plain(Op::Scalar(function), ty, sources)
}
