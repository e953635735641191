//! Comparison and selection.

use super::bits::predicate_logic;
use super::decoder::{Decoded, Decoder, unsupported_form};
use super::moves;
use crate::code::Op;
use crate::float::{Format, Round};
use crate::registers::{Slot, blend};
use crate::types::Type;

/// Every comparison is one of these, perhaps with its sources swapped or its result negated.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Relation {
    Equal,
    Less,
    LessOrEqual,
    LessOrGreater,
    Unordered,
}

#[derive(Clone, Copy)]
struct Comparison {
    relation: Relation,
    swapped: bool,
    negated: bool,
}

impl Comparison {
    fn named(name: &str, ty: Type) -> Option<Self> {
        use Relation::{Equal, Less, LessOrEqual, LessOrGreater, Unordered};
        let (relation, swapped, negated) = match (name, ty.is_integer()) {
            ("eq", _) => (Equal, false, false),
            ("ne", true) | ("neu", false) => (Equal, false, true),
            ("lt", _) | ("lo", true) => (Less, false, false),
            ("gt", _) | ("hi", true) => (Less, true, false),
            ("le" | "ls", true) | ("leu", false) => (Less, true, true),
            ("ge" | "hs", true) | ("geu", false) => (Less, false, true),
            ("le", false) => (LessOrEqual, false, false),
            ("ge", false) => (LessOrEqual, true, false),
            ("ltu", false) => (LessOrEqual, true, true),
            ("gtu", false) => (LessOrEqual, false, true),
            ("ne", false) => (LessOrGreater, false, false),
            ("equ", false) => (LessOrGreater, false, true),
            ("nan", false) => (Unordered, false, false),
            ("num", false) => (Unordered, false, true),
            _ => return None,
        };
        Some(Self {
            relation,
            swapped,
            negated,
        })
    }

    /// Compares integers, `f32`s or `f64`s into a predicate.
    fn emit(self, decoder: &mut Decoder<'_, '_>, ty: Type, to: Slot, a: Slot, b: Slot) -> Decoded {
        macro_rules! test {
            ($T:ty, |$a:ident, $b:ident| $body:expr) => {
                Op::Vector(|registers, operands, mask| {
                    registers.test(operands, mask, |$a: $T, $b: $T| $body)
                })
            };
        }
        macro_rules! float_test {
            ($T:ty) => {
                match self.relation {
                    Relation::Equal => test!($T, |a, b| a == b),
                    Relation::Less => test!($T, |a, b| a < b),
                    Relation::LessOrEqual => test!($T, |a, b| a <= b),
                    Relation::LessOrGreater => test!($T, |a, b| (a < b) | (b < a)),
                    Relation::Unordered => test!($T, |a, b| a.is_nan() | b.is_nan()),
                }
            };
        }
        let op = match (ty, self.relation) {
            (Type::F32, _) => float_test!(f32),
            (Type::F64, _) => float_test!(f64),
            (_, Relation::Equal) => for_integer!(ty, T => test!(T, |a, b| a == b)),
            _ => for_integer!(ty, T => test!(T, |a, b| a < b)),
        };
        let to = if self.negated { to.negated() } else { to };
        decoder.emit(op, &if self.swapped { [to, b, a] } else { [to, a, b] })
    }
}

/// The part of `set` and `setp` that comes after the destination.
struct Test<'t> {
    ty: Type,
    comparison: Comparison,
    sources: [Slot; 2],
    /// A boolean operator and its other operand.
    combined_with: Option<(&'t str, Slot)>,
}

impl<'t> Test<'t> {
    fn decode(decoder: &mut Decoder<'_, 't>) -> Decoded<Self> {
        let ty = decoder.take_type(|ty| ty.bits() >= 16)?;
        let comparison = decoder
            .take_with(|name| Comparison::named(name, ty))
            .ok_or("the comparison is missing or does not fit the type")?;
        decoder.mode.flush_subnormals = !ty.is_integer() && !ty.is_wide() && decoder.take("ftz");
        let (a, b, combined_with) = match decoder.take_any(&["and", "or", "xor"]) {
            Some(operator) => {
                let [_, a, b, c] = decoder.exactly()?;
                (a, b, Some((operator, decoder.read(c, Type::Pred)?)))
            }
            None => decoder.exactly().map(|[_, a, b]| (a, b, None))?,
        };
        Ok(Self {
            ty,
            comparison,
            sources: [decoder.read(a, ty)?, decoder.read(b, ty)?],
            combined_with,
        })
    }

    /// Compares one half of the sources, or all of unpacked ones.
    fn compare(&self, decoder: &mut Decoder<'_, '_>, half: u8, to: Slot) -> Decoded {
        let [a, b] = self.sources;
        if self.ty.is_integer()
            || (matches!(self.ty, Type::F32 | Type::F64) && !decoder.mode.flush_subnormals)
        {
            return self.comparison.emit(decoder, self.ty, to, a, b);
        }
        decoder.mode.immediate = 16 * half;
        let (a, b) = (widen(decoder, a)?, widen(decoder, b)?);
        self.comparison.emit(decoder, Type::F32, to, a, b)
    }

    /// The outcome for one half, before any boolean operator, in a scratch predicate.
    fn outcome(&self, decoder: &mut Decoder<'_, '_>, half: u8) -> Decoded<Slot> {
        let to = decoder.builder.scratch(1)?;
        self.compare(decoder, half, to).map(|()| to)
    }

    fn combine(&self, decoder: &mut Decoder<'_, '_>, outcome: Slot) -> Decoded<Slot> {
        match self.combined_with {
            Some((operator, other)) => {
                decoder.emit_scratch(predicate_logic(operator), 1, &[outcome, other])
            }
            None => Ok(outcome),
        }
    }
}

/// Converts a float of the mode's type, at the mode's bit offset, to a scratch `f32`.
fn widen(decoder: &mut Decoder<'_, '_>, source: Slot) -> Decoded<Slot> {
    let op = Op::Scalar(|mode, [a, ..]| {
        let (format, bits) = (mode.ty.format().unwrap_or(Format::F32), a >> mode.immediate);
        let bits = if mode.flush_subnormals {
            format.flush(bits)
        } else {
            bits
        };
        (format.decode(bits) as f32).to_bits().into()
    });
    decoder.emit_scratch(op, 32, &[source])
}

pub(super) fn set_predicate(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let test = Test::decode(decoder)?;
    let operands = decoder.operands;
    let (first, second) = decoder.write_pair(&operands[0], Type::Pred)?;
    if second.is_none() && test.combined_with.is_none() {
        return test.compare(decoder, 0, first);
    }
    let outcome = test.outcome(decoder, 0)?;
    let first_value = test.combine(decoder, outcome)?;
    if let Some(second) = second {
        let outcome = if test.ty.is_packed() {
            test.outcome(decoder, 1)?
        } else {
            outcome.negated()
        };
        let value = test.combine(decoder, outcome)?;
        moves::copy_predicate(decoder, second, value)?;
    }
    moves::copy_predicate(decoder, first, first_value)
}

pub(super) fn set(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let result = decoder.take_type(|ty| matches!(ty.bits(), 16 | 32))?;
    let test = Test::decode(decoder)?;
    let operands = decoder.operands;
    let to = decoder.write(&operands[0], result)?;
    let truth = result
        .format()
        .map_or(u64::MAX, |format| format.encode(1.0, Round::Nearest));
    let truth = decoder.builder.literal(truth, 32)?;
    let half = |decoder: &mut Decoder<'_, '_>, half| {
        let outcome = test.outcome(decoder, half)?;
        let passed = test.combine(decoder, outcome)?;
        decoder.emit_scratch(SELECT, 32, &[truth, Slot::ZERO, passed])
    };
    let low = half(decoder, 0)?;
    if test.ty.is_packed() {
        let high = half(decoder, 1)?;
        decoder.emit(moves::PACK_HALVES, &[to, low, high])
    } else {
        moves::copy(decoder, to, low)
    }
}

const SELECT: Op = Op::Vector(|registers, operands, mask| {
    let [to, a, b, condition, _] = operands.slots;
    let condition = registers.predicate(condition);
    for half in [Slot::low, Slot::high]
        .into_iter()
        .take(1 + usize::from(to.is_wide()))
    {
        let mut row = *registers.row(half(b));
        blend(&mut row, registers.row(half(a)), condition);
        registers.set_row(half(to), &row, mask);
    }
});

pub(super) fn select(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let ty = decoder.take_type(|ty| ty.bits() >= 16)?;
    decoder.emit_plain(SELECT, ty, &[ty, ty, Type::Pred])
}

pub(super) fn select_by_sign(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let ty = decoder.take_type(|ty| ty.bits() >= 16)?;
    let sign_type = decoder.take_type(|ty| matches!(ty, Type::S32 | Type::F32))?;
    decoder.mode.flush_subnormals = sign_type == Type::F32 && decoder.take("ftz");
    let comparison = Comparison::named("ge", sign_type).map_or_else(unsupported_form, Ok)?;
    let slots = decoder.slots(ty, &[ty, ty, sign_type])?;
    let test = Test {
        ty: sign_type,
        comparison,
        sources: [slots[3], Slot::ZERO],
        combined_with: None,
    };
    let passed = test.outcome(decoder, 0)?;
    decoder.emit(SELECT, &[slots[0], slots[1], slots[2], passed])
}
