//! Branches, calls and the end of a thread.

use super::decoder::{Decoded, Decoder, unsupported_form};
use crate::code::{CallSite, Op};
use crate::module::Span;
use crate::parse::scope::Symbol;
use crate::parse::statement::Operand;
use crate::registers::Slot;
use crate::types::Type;

pub(super) fn branch(decoder: &mut Decoder<'_, '_>) -> Decoded {
    branch_if(decoder, Slot::TRUE)
}

pub(super) fn branch_if(decoder: &mut Decoder<'_, '_>, guard: Slot) -> Decoded {
    decoder.take("uni");
    let &[Operand::Name(label, 0)] = decoder.operands else {
        return Err("expected a label".into());
    };
    decoder.builder.emit_jump(label, guard)
}

/// `brx.idx` becomes a test for each label, and a trap for an index past the last.
pub(super) fn indexed_branch(decoder: &mut Decoder<'_, '_>) -> Decoded {
    decoder.require_any(&["idx"])?;
    decoder.take("uni");
    let [index, Operand::Name(table, 0)] = decoder.operands else {
        return unsupported_form();
    };
    let index = decoder.read(index, Type::U32)?;
    let labels = decoder.builder.scopes.jump_table(table).cloned();
    let labels = labels.ok_or_else(|| format!("`{table}` is not a list of branch targets"))?;
    let chosen = decoder.builder.scratch(1)?;
    let equal =
        Op::Vector(|registers, operands, mask| registers.test(operands, mask, |a: u32, b| a == b));
    for (position, label) in (0..).zip(labels) {
        let position = decoder.builder.literal(position, 32)?;
        decoder.emit(equal, &[chosen, index, position])?;
        decoder.builder.emit_jump(label, chosen)?;
    }
    decoder.emit(Op::Trap, &[])
}

fn frame_spans<'t>(decoder: &mut Decoder<'_, 't>, operands: &[Operand<'t>]) -> Decoded<Vec<Span>> {
    let span = |operand: &Operand<'t>| match *operand {
        Operand::Name(name, 0) => match decoder.symbol(name)? {
            Symbol::Frame(span) => Ok(span),
            _ => Err(format!("`{name}` is not a `.param` variable")),
        },
        _ => Err("arguments must be `.param` variables".into()),
    };
    operands.iter().map(span).collect()
}

pub(super) fn call(decoder: &mut Decoder<'_, '_>) -> Decoded {
    decoder.take("uni");
    let (result, rest) = match decoder.operands {
        [Operand::List(results), rest @ ..] if results.len() <= 1 => {
            (frame_spans(decoder, results)?.pop(), rest)
        }
        rest => (None, rest),
    };
    let (callee, arguments) = match rest {
        [callee, Operand::List(arguments)]
        | [callee, Operand::List(arguments), Operand::Name(..)] => {
            (callee, frame_spans(decoder, arguments)?)
        }
        [callee] | [callee, Operand::Name(..)] => (callee, Vec::new()),
        _ => return unsupported_form(),
    };
    let &Operand::Name(name, 0) = callee else {
        return Err("expected a function or a register".into());
    };
    if let Symbol::Function(index) = decoder.symbol(name)? {
        if !decoder.builder.program.functions[index as usize].accepts(&arguments, result) {
            return Err(format!(
                "the arguments do not match the declaration of `{name}`"
            ));
        }
        decoder.builder.current_uses().callees.push(index);
    } else {
        decoder.builder.current_uses().calls_indirectly = true;
    }
    let address = decoder.read(callee, Type::U64)?;
    let builder = &mut *decoder.builder;
    let site = builder.program.calls.len() as u32;
    let resume_at = builder.next_instruction() + 1;
    builder.program.calls.push(CallSite {
        caller: builder.function,
        arguments,
        result,
        resume_at,
    });
    decoder.emit(Op::Call(site), &[address])
}

pub(super) fn leave(decoder: &mut Decoder<'_, '_>) -> Decoded {
    decoder.take("uni");
    decoder.exactly::<0>()?;
    let op = match decoder.name {
        "ret" => decoder.builder.return_op(),
        "exit" => Op::Exit,
        _ => Op::Trap,
    };
    decoder.emit(op, &[])
}

pub(super) fn sleep(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let ty = decoder.take_type(|ty| ty == Type::U32)?;
    let [nanoseconds] = decoder.exactly()?;
    let nanoseconds = decoder.read(nanoseconds, ty)?;
    decoder.emit(Op::Sleep, &[nanoseconds])
}
