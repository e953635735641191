//! The instruction set: for each opcode, the forms that are accepted and what they compute.

/// An [`Op::Vector`](crate::code::Op::Vector) from a function of one to three typed sources.
macro_rules! vector {
    ($($mode:ident,)? |$a:tt: $A:ty| $body:expr) => {
        vector!($($mode,)? |$a: $A, _: u32, _: u32| $body)
    };
    ($($mode:ident,)? |$a:tt: $A:ty, $b:tt: $B:ty| $body:expr) => {
        vector!($($mode,)? |$a: $A, $b: $B, _: u32| $body)
    };
    ($($mode:ident,)? |$a:tt: $A:ty, $b:tt: $B:ty, $c:tt: $C:ty| $body:expr) => {
        $crate::code::Op::Vector(|registers, operands, mask| {
            $(let $mode = operands.mode;)?
            registers.map(operands, mask, |$a: $A, $b: $B, $c: $C| $body);
        })
    };
}

/// Evaluates an expression with `$T` as the Rust type for an integer type of 16 bits or more.
macro_rules! for_integer {
    ($T:ident = $rust:ty, $body:expr) => {{
        type $T = $rust;
        $body
    }};
    ($ty:expr, $T:ident => $body:expr) => {
        match ($ty.bits(), $ty.is_signed()) {
            (16, false) => for_integer!($T = u16, $body),
            (16, true) => for_integer!($T = i16, $body),
            (32, false) => for_integer!($T = u32, $body),
            (32, true) => for_integer!($T = i32, $body),
            (_, false) => for_integer!($T = u64, $body),
            (_, true) => for_integer!($T = i64, $body),
        }
    };
}

mod access;
mod bits;
mod compare;
mod control;
mod convert;
mod decoder;
mod float;
mod fusion;
mod integer;
mod moves;
mod special;
mod sync;

pub(crate) use self::decoder::literal_bits;
use self::decoder::{Decoded, Decoder};
pub(crate) use self::fusion::fuse;
use crate::code::{Mode, Op};
use crate::error::LoadError;
use crate::parse::builder::Builder;
use crate::parse::statement::Statement;
use crate::types::Type;

/// Consumes an instruction's modifiers and emits its decoded form.
type DecodeFn = fn(&mut Decoder<'_, '_>) -> Decoded;

/// The decoder for an opcode with its modifiers, if the machine has that instruction.
pub(crate) fn decoder_for(opcode: &str) -> Option<DecodeFn> {
    Some(match opcode.split('.').next()? {
        "add" | "sub" | "mul" | "mad" | "div" | "min" | "max" | "abs" | "neg" => |decoder| {
            if decoder.has_float_type() {
                float::arithmetic(decoder)
            } else {
                integer::arithmetic(decoder)
            }
        },
        "addc" | "subc" | "madc" | "rem" | "mul24" | "mad24" | "sad" => integer::arithmetic,
        "dp4a" | "dp2a" => integer::dot_product,
        "fma" | "rcp" | "sqrt" | "copysign" => float::arithmetic,
        "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh" => float::approximation,
        "testp" => float::classify,
        "and" | "or" | "xor" | "not" | "cnot" => bits::logic,
        "shl" | "shr" => bits::shift,
        "popc" | "clz" | "bfind" => bits::count,
        "brev" | "bfe" | "bfi" | "prmt" | "shf" | "lop3" | "bmsk" | "szext" | "fns" => {
            bits::rearrange
        }
        "setp" => compare::set_predicate,
        "set" => compare::set,
        "selp" => compare::select,
        "slct" => compare::select_by_sign,
        "cvt" => convert::convert,
        "mov" => moves::mov,
        "cvta" => moves::convert_address,
        "isspacep" => moves::test_space,
        "ld" | "ldu" => access::load,
        "st" => access::store,
        "atom" | "red" => access::atomic,
        "membar" | "fence" | "prefetch" | "prefetchu" => access::hint,
        "bra" => control::branch,
        "brx" => control::indexed_branch,
        "call" => control::call,
        "ret" | "exit" | "trap" | "brkpt" => control::leave,
        "nanosleep" => control::sleep,
        "bar" | "barrier" => sync::barrier,
        "shfl" => sync::shuffle,
        "vote" => sync::vote,
        "match" => sync::match_lanes,
        "redux" => sync::reduce,
        "elect" => sync::elect,
        "activemask" => sync::active_mask,
        _ => return None,
    })
}

pub(crate) fn decode<'t>(
    builder: &mut Builder<'t>,
    statement: Statement<'t>,
    decode: DecodeFn,
) -> Result<(), LoadError> {
    let (line, opcode) = (statement.line, statement.opcode);
    decode_guarded(builder, statement, decode)
        .map_err(|problem| LoadError::new(line, format!("`{opcode}`: {problem}")))
}

fn decode_guarded<'t>(
    builder: &mut Builder<'t>,
    statement: Statement<'t>,
    decode: DecodeFn,
) -> Decoded {
    let mut decoder = Decoder::new(
        builder,
        statement.opcode,
        statement.modifiers,
        &statement.operands,
    );
    let Some(guard) = &statement.guard else {
        return decode(&mut decoder).and_then(|()| decoder.finish());
    };
    let guard = decoder.read(guard, Type::Pred)?;
    if decoder.name == "bra" {
        return control::branch_if(&mut decoder, guard).and_then(|()| decoder.finish());
    }
    // The general way to honour a guard is to branch around the instruction.
    let skip = decoder.builder.next_instruction() as usize;
    decoder
        .builder
        .emit(Op::Trap, guard.negated(), &[], Mode::default())?;
    decode(&mut decoder).and_then(|()| decoder.finish())?;

    let end = builder.next_instruction();
    let program = &mut builder.program;
    match &mut program.instructions[skip + 1..] {
        [only] if only.op.takes_guard() => {
            only.guard = guard;
            program.instructions.remove(skip);
            program.lines.pop();
        }
        _ => program.instructions[skip].op = Op::Branch(end),
    }
    Ok(())
}
