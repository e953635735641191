//! `cvt`: between integers and floats of every width.

use super::decoder::{Decoded, Decoder, unsupported_form};
use super::float::{canonical, clamp};
use crate::code::{Mode, Op};
use crate::float::{Format, Round};
use crate::types::Type;

pub(super) fn convert(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let ty = decoder.take_type(|ty| ty != Type::Pred)?;
    let from = decoder.take_type(|ty| ty != Type::Pred && !ty.is_packed())?;
    let to_whole = !from.is_integer() && decoder.take_rounding("i");
    if !to_whole && !ty.is_integer() {
        decoder.take_rounding("");
    }
    decoder.mode = Mode {
        ty,
        from,
        flush_subnormals: decoder.take("ftz"),
        saturate: decoder.take("sat"),
        relu: !ty.is_integer() && decoder.take("relu"),
        immediate: to_whole.into(),
        ..decoder.mode
    };
    if ty.is_packed() {
        let op = Op::Scalar(|mode, [high, low, ..]| {
            float_to_float(mode, high) << 16 | float_to_float(mode, low)
        });
        return if from == Type::F32 {
            decoder.emit_plain(op, ty, &[from; 2])
        } else {
            unsupported_form()
        };
    }
    if ty.is_integer() && !from.is_integer() && !to_whole {
        return Err("a rounding to an integer, such as `.rzi`, is missing".into());
    }

    let [to, source] = decoder.exactly()?;
    let (to, source) = (
        decoder.write_extended(to, ty)?,
        decoder.read_truncated(source, from)?,
    );
    let common = if to.is_wide() == ty.is_wide() {
        common_form(decoder.mode)
    } else {
        None
    };
    let op = common.unwrap_or(Op::Scalar(match (from.is_integer(), ty.is_integer()) {
        (true, true) if decoder.mode.saturate => {
            |mode, [a, ..]| mode.ty.saturate(mode.from.integer(a))
        }
        (true, true) => |mode, [a, ..]| mode.ty.integer(mode.from.integer(a) as u64) as u64,
        (true, false) => |mode, [a, ..]| integer_to_float(mode, a),
        (false, true) => |mode, [a, ..]| float_to_integer(mode, a),
        (false, false) => |mode, [a, ..]| float_to_float(mode, a),
    }));
    decoder.emit(op, &[to, source])
}

/// The conversions that inner loops use.
fn common_form(mode: Mode) -> Option<Op> {
    use Type::{Bf16, F32, F64, S32, S64, U16, U32, U64};
    if mode.saturate || mode.relu || mode.flush_subnormals {
        return None;
    }
    Some(match (mode.ty, mode.from, mode.round, mode.immediate) {
        (S64 | U64, S32, ..) => vector!(|a: i32| (a as u32, (a >> 31) as u32)),
        (S64 | U64, U32, ..) => vector!(|a: u32| (a, 0)),
        (S32 | U32, S32 | U32 | S64 | U64, ..) => vector!(|a: u32| a),
        (S32 | U32, U16, ..) | (U16, S32 | U32, ..) => vector!(|a: u16| a),
        (F32, S32, Round::Nearest, _) => vector!(|a: i32| a as f32),
        (F32, U32, Round::Nearest, _) => vector!(|a: u32| a as f32),
        (F64, S32, ..) => vector!(|a: i32| f64::from(a)),
        (S32, F32, Round::Zero, _) => vector!(|a: f32| a as i32),
        (F32, Bf16, _, 0) => vector!(|a: u32| a << 16),
        (F32, F32, _, 0) => vector!(|a: f32| canonical(a)),
        (F64, F32, _, 0) => vector!(|a: f32| f64::from(a)),
        (F32, F64, Round::Nearest, 0) => vector!(|a: f64| a as f32),
        _ => return None,
    })
}

fn format_of(ty: Type) -> Format {
    ty.format().unwrap_or(Format::F32)
}

/// In a conversion, `.ftz` concerns only `f32`.
fn flushed(mode: Mode, ty: Type, bits: u64) -> u64 {
    if mode.flush_subnormals && ty == Type::F32 {
        Format::F32.flush(bits)
    } else {
        bits
    }
}

/// The source's value, made whole if the mode's immediate says so.
fn source_value(mode: Mode, bits: u64) -> f64 {
    let value = format_of(mode.from).decode(flushed(mode, mode.from, bits));
    if mode.immediate == 0 {
        value
    } else {
        mode.round.to_integer(value)
    }
}

fn float_to_float(mode: Mode, bits: u64) -> u64 {
    let value = clamp(mode, source_value(mode, bits));
    if value.is_nan() && mode.from == Type::F64 {
        return format_of(mode.ty).keep_nan(bits);
    }
    flushed(mode, mode.ty, format_of(mode.ty).encode(value, mode.round))
}

fn float_to_integer(mode: Mode, bits: u64) -> u64 {
    let value = source_value(mode, bits);
    if value.is_nan() && (mode.from.is_wide() || mode.ty.is_wide()) {
        mode.ty.integer(1 << (mode.ty.bits() - 1)) as u64
    } else {
        mode.ty.saturate(value as i128)
    }
}

fn integer_to_float(mode: Mode, bits: u64) -> u64 {
    let value = mode.from.integer(bits);
    let value = if mode.saturate {
        value.clamp(0, 1)
    } else {
        value
    };
    format_of(mode.ty).compose(value < 0, value.unsigned_abs() as u64, 0, mode.round)
}
