//! Integer arithmetic.

use super::decoder::{Decoded, Decoder, unsupported_form};
use super::moves;
use crate::code::{Mode, Op, ScalarFn};
use crate::parse::lexer::Literal;
use crate::parse::statement::Operand;
use crate::registers::{Halves, Slot};
use crate::types::Type;

pub(super) fn is_register_integer(ty: Type) -> bool {
    ty.is_integer() && ty.bits() >= 16
}

pub(super) fn add(bits: u32) -> Op {
    if bits == 64 {
        vector!(|a: Halves, b: Halves| {
            let low = a.0.wrapping_add(b.0);
            (
                low,
                a.1.wrapping_add(b.1).wrapping_add(u32::from(low < a.0)),
            )
        })
    } else {
        vector!(|a: u32, b: u32| a.wrapping_add(b))
    }
}

/// Applies `.relu` to a result.
fn rectified(mode: Mode, value: i128) -> u64 {
    if mode.relu {
        value.max(0) as u64
    } else {
        value as u64
    }
}

pub(super) const MINIMUM: ScalarFn =
    |mode, [a, b, ..]| rectified(mode, mode.ty.integer(a).min(mode.ty.integer(b)));
pub(super) const MAXIMUM: ScalarFn =
    |mode, [a, b, ..]| rectified(mode, mode.ty.integer(a).max(mode.ty.integer(b)));

pub(super) fn arithmetic(decoder: &mut Decoder<'_, '_>) -> Decoded {
    decoder.mode.relu = matches!(decoder.name, "min" | "max") && decoder.take("relu");
    if let Some(pair) = decoder.take_any(&["u16x2", "s16x2"]) {
        decoder.mode.ty = if pair == "s16x2" {
            Type::S16
        } else {
            Type::U16
        };
        return on_pairs(decoder);
    }
    let ty = decoder.take_type(is_register_integer)?;
    let sets_carry = decoder.take("cc");
    if sets_carry || decoder.name.ends_with('c') {
        return with_carry(decoder, ty, sets_carry);
    }
    if decoder.name.starts_with("mul") || decoder.name.starts_with("mad") {
        return multiply(decoder, ty);
    }
    let saturate = matches!(decoder.name, "add" | "sub") && ty == Type::S32 && decoder.take("sat");
    let (op, sources) = match (decoder.name, ty.is_wide()) {
        ("add", _) if saturate => (vector!(|a: i32, b: i32| a.saturating_add(b)), 2),
        ("sub", _) if saturate => (vector!(|a: i32, b: i32| a.saturating_sub(b)), 2),
        ("add", _) => (add(ty.bits()), 2),
        ("sub", false) => (vector!(|a: u32, b: u32| a.wrapping_sub(b)), 2),
        ("sub", true) => (vector!(|a: u64, b: u64| a.wrapping_sub(b)), 2),
        ("neg", false) => (vector!(|a: u32| a.wrapping_neg()), 1),
        ("neg", true) => (vector!(|a: u64| a.wrapping_neg()), 1),
        ("abs", _) => (
            Op::Scalar(|mode, [a, ..]| mode.ty.integer(a).unsigned_abs() as u64),
            1,
        ),
        ("min", _) if decoder.mode.relu => (Op::Scalar(MINIMUM), 2),
        ("max", _) if decoder.mode.relu => (Op::Scalar(MAXIMUM), 2),
        ("min", _) => (for_integer!(ty, T => vector!(|a: T, b: T| a.min(b))), 2),
        ("max", _) => (for_integer!(ty, T => vector!(|a: T, b: T| a.max(b))), 2),
        // PTX leaves a zero divisor's result open; a GPU sets every bit.
        ("div", _) => (
            for_integer!(ty, T => vector!(|a: T, b: T| if b == 0 { !0 } else { a.wrapping_div(b) })),
            2,
        ),
        ("rem", _) => (
            for_integer!(ty, T => vector!(|a: T, b: T| if b == 0 { !0 } else { a.wrapping_rem(b) })),
            2,
        ),
        ("sad", _) => (
            Op::Scalar(|Mode { ty, .. }, [a, b, c, _]| {
                c.wrapping_add(ty.integer(a).abs_diff(ty.integer(b)) as u64)
            }),
            3,
        ),
        _ => return unsupported_form(),
    };
    decoder.emit_plain(op, ty, &[ty; 3][..sources])
}

/// Instructions on two 16-bit integers at once.
fn on_pairs(decoder: &mut Decoder<'_, '_>) -> Decoded {
    fn each_half(mode: Mode, sources: [u64; 4], function: ScalarFn) -> u64 {
        function(mode, sources) & 0xffff | function(mode, sources.map(|pair| pair >> 16)) << 16
    }
    let function: ScalarFn = match decoder.name {
        "add" => |mode, sources| each_half(mode, sources, |_, [a, b, ..]| a + b),
        "min" => |mode, sources| each_half(mode, sources, MINIMUM),
        "max" => |mode, sources| each_half(mode, sources, MAXIMUM),
        _ => return unsupported_form(),
    };
    decoder.emit_plain(Op::Scalar(function), Type::B32, &[Type::B32; 2])
}

fn high_product(ty: Type, a: u64, b: u64) -> u64 {
    (ty.integer(a).wrapping_mul(ty.integer(b)) >> ty.bits()) as u64
}

/// The 48-bit product of the low 24 bits of each factor.
fn product_24(ty: Type, a: u64, b: u64) -> u64 {
    ((ty.integer(a << 8) >> 8) * (ty.integer(b << 8) >> 8)) as u64
}

/// `mul` is `mad` whose missing addend reads as zero.
fn multiply(decoder: &mut Decoder<'_, '_>, ty: Type) -> Decoded {
    let part = decoder.require_any(&["lo", "hi", "wide"])?;
    let adds = decoder.name.starts_with("mad");
    let result = match part {
        "wide" => Type::untyped(ty.bits() * 2).ok_or("`.wide` needs a 16- or 32-bit type")?,
        _ => ty,
    };
    let power_of_two = match decoder.operands {
        &[
            _,
            _,
            Operand::Literal(Literal::Integer(factor @ 2..=0x4000_0000)),
        ] if factor.is_power_of_two() => {
            decoder.mode.immediate = factor.ilog2() as u8;
            true
        }
        _ => false,
    };
    let op = match (part, ty) {
        _ if decoder.name.ends_with("24") => match (part, ty.bits()) {
            ("lo", 32) => {
                Op::Scalar(|mode, [a, b, c, _]| product_24(mode.ty, a, b).wrapping_add(c))
            }
            ("hi", 32) => {
                Op::Scalar(|mode, [a, b, c, _]| (product_24(mode.ty, a, b) >> 16).wrapping_add(c))
            }
            _ => return unsupported_form(),
        },
        ("lo", _) if ty.is_wide() => {
            vector!(|a: u64, b: u64, c: u64| a.wrapping_mul(b).wrapping_add(c))
        }
        ("lo", _) => vector!(|a: u32, b: u32, c: u32| a.wrapping_mul(b).wrapping_add(c)),
        // Turning an index into a byte offset is the commonest multiplication by far.
        ("wide", Type::S32) if power_of_two => {
            vector!(mode, |a: i32| (
                (a << mode.immediate) as u32,
                (a >> (32 - mode.immediate)) as u32
            ))
        }
        ("wide", Type::U32) if power_of_two => vector!(mode, |a: u32| (
            a << mode.immediate,
            a >> (32 - mode.immediate)
        )),
        ("wide", Type::S32) => {
            vector!(|a: i32, b: i32, c: i64| (i64::from(a) * i64::from(b)).wrapping_add(c))
        }
        ("wide", Type::U32) => {
            vector!(|a: u32, b: u32, c: u64| (u64::from(a) * u64::from(b)).wrapping_add(c))
        }
        ("wide", _) => Op::Scalar(|Mode { ty, .. }, [a, b, c, _]| {
            ((ty.integer(a) * ty.integer(b)) as u64).wrapping_add(c)
        }),
        (_, Type::S32) if decoder.take("sat") => Op::Scalar(|Mode { ty, .. }, [a, b, c, _]| {
            ty.saturate(ty.integer(high_product(ty, a, b)) + ty.integer(c))
        }),
        _ => Op::Scalar(|mode, [a, b, c, _]| high_product(mode.ty, a, b).wrapping_add(c)),
    };
    decoder.emit_plain(op, result, &[ty, ty, result][..2 + usize::from(adds)])
}

/// `a + b + carry`, where the mode's immediate asks for `b` to be complemented.
fn long_sum(mode: Mode, [a, b, carry, _]: [u64; 4]) -> u128 {
    let b = if mode.immediate == 0 { b } else { !b };
    u128::from(mode.ty.truncate(a)) + u128::from(mode.ty.truncate(b)) + u128::from(carry & 1)
}

/// The extended-precision instructions. As on a GPU, a subtraction adds the complement, so it
/// leaves the flag set when there was no borrow.
fn with_carry(decoder: &mut Decoder<'_, '_>, ty: Type, sets_carry: bool) -> Decoded {
    let operation = decoder.name.trim_end_matches('c');
    let (to, a, b) = match (
        operation,
        &decoder.slots(ty, &[ty; 3][..2 + usize::from(operation == "mad")])?[..],
    ) {
        ("add" | "sub", &[to, a, b]) => (to, a, b),
        ("mad", &[to, a, b, c]) => {
            let product = Op::Scalar(match decoder.require_any(&["lo", "hi"])? {
                "lo" => |_, [a, b, ..]| a.wrapping_mul(b),
                _ => |mode, [a, b, ..]| high_product(mode.ty, a, b),
            });
            (to, decoder.emit_scratch(product, ty.bits(), &[a, b])?, c)
        }
        _ => return unsupported_form(),
    };
    decoder.mode.immediate = u8::from(operation == "sub");
    let carry = if decoder.name.ends_with('c') {
        Slot::CARRY
    } else {
        decoder.builder.literal(decoder.mode.immediate.into(), 32)?
    };
    let sum = decoder.emit_scratch(
        Op::Scalar(|mode, sources| long_sum(mode, sources) as u64),
        ty.bits(),
        &[a, b, carry],
    )?;
    if sets_carry {
        let carry_out =
            Op::Scalar(|mode, sources| (long_sum(mode, sources) >> mode.ty.bits()) as u64);
        decoder.emit(carry_out, &[Slot::CARRY, a, b, carry])?;
    }
    moves::copy(decoder, to, sum)
}

/// `dp4a` and `dp2a`. The mode holds the two element types and how far into `b` to start.
pub(super) fn dot_product(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let is_word = |ty| matches!(ty, Type::S32 | Type::U32);
    let (a, b) = (decoder.take_type(is_word)?, decoder.take_type(is_word)?);
    let has_halves = decoder.name == "dp2a";
    decoder.mode.from = if b.is_signed() { Type::S8 } else { Type::U8 };
    decoder.mode.ty = match (has_halves, a.is_signed()) {
        (true, true) => Type::S16,
        (true, false) => Type::U16,
        (false, true) => Type::S8,
        (false, false) => Type::U8,
    };
    if has_halves && decoder.require_any(&["lo", "hi"])? == "hi" {
        decoder.mode.immediate = 16;
    }
    let op = Op::Scalar(
        |Mode {
             ty,
             from,
             immediate,
             ..
         },
         [a, b, c, _]| {
            let term =
                |i: u32| ty.integer(a >> (i * ty.bits())) * from.integer(b >> immediate >> (i * 8));
            c.wrapping_add((0..32 / ty.bits()).map(term).sum::<i128>() as u64)
        },
    );
    decoder.emit_plain(op, Type::B32, &[Type::B32; 3])
}
