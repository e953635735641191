//! Floating-point arithmetic.
//!
//! Plain `f32` and `f64` instructions are vector operations. Every other format, rounding and
//! modifier goes one lane at a time through [`lanewise`].

use rustc_apfloat::{Float, ieee::Double};

use super::decoder::{Decoded, Decoder, unsupported_form};
use crate::code::{Fusion, Mode, Op, ScalarFn};
use crate::float::{Format, Round, sum_rounded_to_odd};
use crate::types::Type;

pub(super) fn is_float(ty: Type) -> bool {
    ty.format().is_some()
}

/// A GPU gives every `f32` NaN the same bits.
#[inline(always)]
pub(super) fn canonical(value: f32) -> f32 {
    if value.is_nan() {
        f32::from_bits(0x7fff_ffff)
    } else {
        value
    }
}

/// Applies `.sat` and `.relu` to a result.
pub(super) fn clamp(mode: Mode, value: f64) -> f64 {
    if mode.saturate {
        if value > 0.0 { value.min(1.0) } else { 0.0 }
    } else if mode.relu && value <= 0.0 {
        0.0
    } else {
        value
    }
}

/// Applies a function of exact values to one lane, or to each half of a packed one.
#[inline(always)]
fn lanewise(mode: Mode, sources: [u64; 4], function: impl Fn(f64, f64, f64) -> f64) -> u64 {
    let format = mode.ty.format().unwrap_or(Format::F32);
    let flush = |bits| {
        if mode.flush_subnormals {
            format.flush(bits)
        } else {
            bits
        }
    };
    let mut result = 0;
    for shift in [0, 16]
        .into_iter()
        .take(1 + usize::from(mode.ty.is_packed()))
    {
        let value = |index: usize| format.decode(flush(sources[index] >> shift));
        let exact = clamp(mode, function(value(0), value(1), value(2)));
        result |= flush(format.encode(exact, mode.round)) << shift;
    }
    result
}

macro_rules! lanewise {
    ($($mode:ident,)? |$a:tt, $b:tt, $c:tt| $body:expr) => {
        |mode, sources| {
            $(let $mode = mode;)?
            lanewise(mode, sources, |$a, $b, $c| $body)
        }
    };
}

/// A sum that can be rounded to a narrow format in the mode's direction.
fn sum(mode: Mode, a: f64, b: f64) -> f64 {
    // Terms that cancel give -0 when rounding down, and +0 otherwise.
    if mode.round == Round::Down {
        -sum_rounded_to_odd(-a, -b)
    } else {
        sum_rounded_to_odd(a, b)
    }
}

/// Addition in a format of at most 32 bits.
pub(super) const NARROW_ADD: ScalarFn = lanewise!(mode, |a, b, _| sum(mode, a, b));

/// `min` and `max` prefer a number to a NaN, and put -0 below +0.
macro_rules! extreme {
    ($T:ty, $a:ident $beats:tt $b:ident, $on_tie:tt) => {
        if $a $beats $b || ($b.is_nan() && !$a.is_nan()) {
            $a
        } else if $a == $b {
            <$T>::from_bits($a.to_bits() $on_tie $b.to_bits())
        } else {
            $b
        }
    };
}

pub(super) fn arithmetic(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let ty = decoder.take_type(is_float)?;
    let name = if decoder.name == "mad" {
        "fma"
    } else {
        decoder.name
    };
    let divides = matches!(name, "div" | "rcp" | "sqrt");
    let is_approximate = divides && decoder.take("approx");
    let mut names_rounding = false;
    if matches!(name, "add" | "sub" | "mul" | "fma") || (divides && !decoder.take("full")) {
        names_rounding = decoder.take_rounding("");
        decoder.mode.saturate = !ty.is_wide() && decoder.take("sat");
        decoder.mode.relu = !ty.is_wide() && decoder.take("relu");
    }
    decoder.mode.flush_subnormals = (is_approximate || !ty.is_wide()) && decoder.take("ftz");
    let keeps_nan = matches!(name, "min" | "max") && decoder.take("NaN");

    let is_plain = is_plain(decoder.mode);
    let op = match (name, ty) {
        ("fma", _) => fused_multiply_add(decoder.mode),
        ("rcp", Type::F64) if is_approximate => {
            Op::Scalar(|_, [a, ..]| on_high_word(a, f64::recip))
        }
        (_, Type::F64) if is_approximate => return unsupported_form(),
        ("div", _) if is_approximate => Op::Scalar(lanewise!(|a, b, _| approximate_quotient(a, b))),
        ("min", _) if keeps_nan => Op::Scalar(lanewise!(|a, b, _| if a.is_nan() || b.is_nan() {
            f64::NAN
        } else {
            extreme!(f64, a < b, |)
        })),
        ("max", _) if keeps_nan => Op::Scalar(lanewise!(|a, b, _| if a.is_nan() || b.is_nan() {
            f64::NAN
        } else {
            extreme!(f64, a > b, &)
        })),
        (_, Type::F32) if is_plain => plain_single(name),
        (_, Type::F64) if is_plain => plain_double(name),
        (_, Type::F64) => Op::Scalar(directed_double(name)),
        _ => Op::Scalar(narrow(name)),
    };
    let sources = match name {
        "fma" => 3,
        "abs" | "neg" | "rcp" | "sqrt" => 1,
        _ => 2,
    };
    let slots = decoder.slots(ty, &[ty; 3][..sources])?;
    decoder.mode.fusion = match name {
        _ if names_rounding => Fusion::Never,
        "mul" if !decoder.mode.saturate => Fusion::Product,
        "add" => Fusion::Sum,
        "sub" => Fusion::Difference,
        _ => Fusion::Never,
    };
    decoder.emit(op, &slots)
}

fn is_plain(mode: Mode) -> bool {
    mode.round == Round::Nearest && !(mode.saturate || mode.relu || mode.flush_subnormals)
}

/// Values of the immediate of a [`fused_multiply_add`].
pub(super) const NEGATE_PRODUCT: u8 = 1;
pub(super) const NEGATE_ADDEND: u8 = 2;

pub(super) fn fused_multiply_add(mode: Mode) -> Op {
    #[inline(always)]
    fn signed(mode: Mode, negation: u8, value: f64) -> f64 {
        f64::from_bits(value.to_bits() ^ u64::from(mode.immediate == negation) << 63)
    }
    #[inline(always)]
    fn terms(mode: Mode, a: f64, b: f64, c: f64) -> (f64, f64) {
        (
            signed(mode, NEGATE_PRODUCT, a * b),
            signed(mode, NEGATE_ADDEND, c),
        )
    }
    match mode.ty {
        Type::F32 if is_plain(mode) => vector!(mode, |a: f32, b: f32, c: f32| {
            let (product, addend) = terms(mode, a.into(), b.into(), c.into());
            canonical(sum_rounded_to_odd(product, addend) as f32)
        }),
        Type::F64 if is_plain(mode) => vector!(mode, |a: f64, b: f64, c: f64| {
            settled(
                signed(mode, NEGATE_PRODUCT, a).mul_add(b, signed(mode, NEGATE_ADDEND, c)),
                [a, b, c],
            )
        }),
        Type::F64 => Op::Scalar(directed_double("fma")),
        _ => Op::Scalar(lanewise!(mode, |a, b, c| {
            let (product, addend) = terms(mode, a, b, c);
            sum(mode, product, addend)
        })),
    }
}

fn plain_single(name: &str) -> Op {
    match name {
        "add" => vector!(|a: f32, b: f32| canonical(a + b)),
        "sub" => vector!(|a: f32, b: f32| canonical(a - b)),
        "mul" => vector!(|a: f32, b: f32| canonical(a * b)),
        "div" => vector!(|a: f32, b: f32| canonical(a / b)),
        "rcp" => vector!(|a: f32| canonical(a.recip())),
        "sqrt" => vector!(|a: f32| canonical(a.sqrt())),
        "min" => vector!(|a: f32, b: f32| canonical(extreme!(f32, a < b, |))),
        "max" => vector!(|a: f32, b: f32| canonical(extreme!(f32, a > b, &))),
        "abs" => vector!(|a: f32| canonical(a.abs())),
        "neg" => vector!(|a: f32| canonical(-a)),
        _ => vector!(|sign: f32, magnitude: f32| magnitude.copysign(sign)),
    }
}

/// The NaN of an invalid `f64` operation differs between host processors; a GPU's is this one.
#[inline(always)]
fn settled<const N: usize>(result: f64, sources: [f64; N]) -> f64 {
    let is_invalid = result.is_nan() && !sources.iter().any(|source| source.is_nan());
    if is_invalid {
        f64::from_bits(0xfff8 << 48)
    } else {
        result
    }
}

fn plain_double(name: &str) -> Op {
    match name {
        "add" => vector!(|a: f64, b: f64| settled(a + b, [a, b])),
        "sub" => vector!(|a: f64, b: f64| settled(a - b, [a, b])),
        "mul" => vector!(|a: f64, b: f64| settled(a * b, [a, b])),
        "div" => vector!(|a: f64, b: f64| settled(a / b, [a, b])),
        "rcp" => vector!(|a: f64| a.recip()),
        "sqrt" => vector!(|a: f64| settled(a.sqrt(), [a])),
        "min" => vector!(|a: f64, b: f64| extreme!(f64, a < b, |)),
        "max" => vector!(|a: f64, b: f64| extreme!(f64, a > b, &)),
        "abs" => vector!(|a: f64| a.abs()),
        "neg" => vector!(|a: f64| -a),
        _ => vector!(|sign: f64, magnitude: f64| magnitude.copysign(sign)),
    }
}

/// In `f64`, products of narrow values are exact, and quotients and roots are near enough.
fn narrow(name: &str) -> ScalarFn {
    match name {
        "add" => NARROW_ADD,
        "sub" => lanewise!(mode, |a, b, _| sum(mode, a, -b)),
        "mul" => lanewise!(|a, b, _| a * b),
        "div" => lanewise!(|a, b, _| a / b),
        "rcp" => lanewise!(|a, _, _| a.recip()),
        "sqrt" => lanewise!(|a, _, _| a.sqrt()),
        "min" => lanewise!(|a, b, _| extreme!(f64, a < b, |)),
        "max" => lanewise!(|a, b, _| extreme!(f64, a > b, &)),
        "abs" => lanewise!(|a, _, _| a.abs()),
        "neg" => lanewise!(|a, _, _| -a),
        _ => lanewise!(|sign, magnitude, _| magnitude.copysign(sign)),
    }
}

/// `f64` with a directed rounding, which the host cannot do from safe code.
fn directed_double(name: &str) -> ScalarFn {
    macro_rules! soft {
        (|$a:tt, $b:tt, $c:tt, $round:ident| $body:expr) => {
            |mode, sources| {
                let [$a, $b, $c, _] = sources.map(|bits| Double::from_bits(bits.into()));
                let $round = match mode.round {
                    Round::Nearest => rustc_apfloat::Round::NearestTiesToEven,
                    Round::Zero => rustc_apfloat::Round::TowardZero,
                    Round::Down => rustc_apfloat::Round::TowardNegative,
                    Round::Up => rustc_apfloat::Round::TowardPositive,
                };
                settled(
                    f64::from_bits($body.value.to_bits() as u64),
                    sources.map(f64::from_bits),
                )
                .to_bits()
            }
        };
    }
    match name {
        "add" => soft!(|a, b, _, round| a.add_r(b, round)),
        "sub" => soft!(|a, b, _, round| a.sub_r(b, round)),
        "mul" => soft!(|a, b, _, round| a.mul_r(b, round)),
        "div" => soft!(|a, b, _, round| a.div_r(b, round)),
        "fma" => soft!(|a, b, c, round| a.mul_add_r(b, c, round)),
        "rcp" => soft!(|a, _, _, round| Double::from_u128(1).value.div_r(a, round)),
        _ => |mode, [a, ..]| directed_root(f64::from_bits(a), mode.round).to_bits(),
    }
}

fn directed_root(value: f64, round: Round) -> f64 {
    let root = settled(value.sqrt(), [value]);
    // Scaled so that the residual of a tiny value does not underflow.
    let scale = if value < 1.0 { 2f64.powi(200) } else { 1.0 };
    let excess = (root * scale).mul_add(root * scale, -(value * scale * scale));
    match round {
        Round::Up if excess < 0.0 => root.next_up(),
        Round::Down | Round::Zero if excess > 0.0 => root.next_down(),
        _ => root,
    }
}

/// `div.approx` multiplies by a reciprocal, which is zero for the largest divisors.
fn approximate_quotient(a: f64, b: f64) -> f64 {
    if b.abs() > f64::from(f32::MIN_POSITIVE).recip() {
        a * 0f64.copysign(b)
    } else {
        a / b
    }
}

/// The `.approx.ftz.f64` instructions see and produce only the upper 32 bits.
fn on_high_word(bits: u64, function: fn(f64) -> f64) -> u64 {
    const HIGH: u64 = !0 << 32;
    let result = function(f64::from_bits(Format::F64.flush(bits) & HIGH));
    if result.is_nan() {
        HIGH >> 1 & HIGH
    } else {
        Format::F64.flush(result.to_bits()) & HIGH
    }
}

/// Where a GPU approximates, the machine gives the nearest value.
pub(super) fn approximation(decoder: &mut Decoder<'_, '_>) -> Decoded {
    decoder.require_any(&["approx"])?;
    let ty = decoder.take_type(is_float)?;
    decoder.mode.flush_subnormals = decoder.take("ftz");
    let function: ScalarFn = match (decoder.name, ty) {
        ("rsqrt", Type::F64) if decoder.mode.flush_subnormals => {
            |_, [a, ..]| on_high_word(a, |a| a.sqrt().recip())
        }
        ("rsqrt", _) => lanewise!(|a, _, _| settled(a.sqrt().recip(), [a])),
        (_, Type::F64) => return unsupported_form(),
        ("sin", _) => lanewise!(|a, _, _| a.sin()),
        ("cos", _) => lanewise!(|a, _, _| a.cos()),
        ("lg2", _) => lanewise!(|a, _, _| a.log2()),
        ("ex2", _) => lanewise!(|a, _, _| a.exp2()),
        _ => lanewise!(|a, _, _| a.tanh()),
    };
    decoder.emit_plain(Op::Scalar(function), ty, &[ty])
}

/// `testp`. The mode's immediate has a bit for each category that passes.
pub(super) fn classify(decoder: &mut Decoder<'_, '_>) -> Decoded {
    use std::num::FpCategory::{Infinite, Nan, Normal, Subnormal, Zero};
    let passing: &[_] = match decoder.require_any(&[
        "finite",
        "infinite",
        "number",
        "notanumber",
        "normal",
        "subnormal",
    ])? {
        "finite" => &[Zero, Subnormal, Normal],
        "infinite" => &[Infinite],
        "number" => &[Zero, Subnormal, Normal, Infinite],
        "notanumber" => &[Nan],
        "normal" => &[Zero, Normal],
        _ => &[Subnormal],
    };
    decoder.mode.immediate = passing
        .iter()
        .fold(0, |set, &category| set | 1 << category as u8);
    let ty = decoder.take_type(|ty| matches!(ty, Type::F32 | Type::F64))?;
    let op = Op::Scalar(|mode, [a, ..]| {
        let category = if mode.ty.is_wide() {
            f64::from_bits(a).classify()
        } else {
            f32::from_bits(a as u32).classify()
        };
        u64::from(mode.immediate >> category as u8 & 1)
    });
    decoder.emit_plain(op, Type::Pred, &[ty])
}
