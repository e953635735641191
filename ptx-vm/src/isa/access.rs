//! Loads, stores and atomics.

use super::decoder::{Decoded, Decoder, unsupported_form};
use super::float::NARROW_ADD;
use super::{integer, special};
use crate::code::{Access, Op, ScalarFn, Space};
use crate::parse::scope::Symbol;
use crate::parse::statement::Operand;
use crate::registers::Slot;
use crate::types::Type;

const ORDERINGS: &[&str] = &[
    "volatile", "relaxed", "acquire", "release", "acq_rel", "sc", "mmio",
];
const SCOPES: &[&str] = &["cta", "gpu", "gl", "sys", "cluster"];
const CACHE_HINTS: &[&str] = &[
    "weak", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "L1", "L2",
];

pub(super) fn take_space(decoder: &mut Decoder<'_, '_>) -> Space {
    let space = decoder.take_with(|name| match name {
        "global" | "const" => Some(Space::Global),
        "shared" | "shared::cta" => Some(Space::Shared),
        "local" => Some(Space::Local),
        "param" | "param::entry" | "param::func" => Some(Space::Parameter),
        _ => None,
    });
    space.unwrap_or(Space::Generic)
}

/// Consumes what only matters with caches and parallel threads. Returns whether any of it asks
/// to see other threads' stores.
fn take_ordering(decoder: &mut Decoder<'_, '_>) -> bool {
    let is_ordered = decoder.take_any(ORDERINGS).is_some();
    let is_hint = |name: &str| {
        let stem = name.split_once("::").map_or(name, |(stem, _)| stem);
        [ORDERINGS, SCOPES, CACHE_HINTS]
            .iter()
            .any(|names| names.contains(&stem))
            .then_some(())
    };
    while decoder.take_with(is_hint).is_some() {}
    is_ordered
}

/// Decodes what all accesses share. Returns the slot of the address's base.
fn locate<'t>(decoder: &mut Decoder<'_, 't>, address: &Operand<'t>) -> Decoded<(Slot, Access)> {
    let &Operand::Address(name, offset) = address else {
        return Err("expected an address in brackets".into());
    };
    let polls = take_ordering(decoder);
    let elements = decoder
        .take_any(&["v2", "v4"])
        .map_or(1, |name| if name == "v2" { 2 } else { 4 });
    let mut space = take_space(decoder);
    if space == Space::Parameter && !decoder.builder.current().is_kernel {
        space = Space::Local;
    }
    let Some(name) = name else {
        let base = decoder.builder.literal(offset, 64)?;
        return Ok((
            base,
            Access {
                space,
                offset: 0,
                elements,
                polls,
            },
        ));
    };
    let home = match decoder.symbol(name)? {
        Symbol::Register {
            slot,
            bits: 32 | 64,
        } => {
            return Ok((
                slot,
                Access {
                    space,
                    offset,
                    elements,
                    polls,
                },
            ));
        }
        Symbol::Global { .. } => Space::Global,
        Symbol::Shared { .. } => Space::Shared,
        Symbol::Parameter(_) => Space::Parameter,
        Symbol::Frame(_) => Space::Local,
        _ => return Err(format!("`{name}` is not an address")),
    };
    if ![home, Space::Generic].contains(&space) && (home, space) != (Space::Local, Space::Parameter)
    {
        return Err(format!("`{name}` is in another state space"));
    }
    let base = special::value_of(decoder, name, 0, 64)?;
    Ok((
        base,
        Access {
            space: home,
            offset,
            elements,
            polls,
        },
    ))
}

fn elements<'a, 't>(operand: &'a Operand<'t>, access: Access) -> Decoded<&'a [Operand<'t>]> {
    let elements = match operand {
        Operand::Vector(elements) => elements,
        _ => std::slice::from_ref(operand),
    };
    if elements.len() != access.elements.into() {
        return Err(format!(
            "expected {} elements, found {}",
            access.elements,
            elements.len()
        ));
    }
    Ok(elements)
}

pub(super) fn load(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let ty = decoder.take_type(|ty| ty != Type::Pred)?;
    let [to, address] = decoder.exactly()?;
    let (base, access) = locate(decoder, address)?;
    let mut slots = vec![base];
    for element in elements(to, access)? {
        slots.push(decoder.write_extended(element, ty)?);
    }
    if let &Operand::Address(Some(name), offset) = address
        && let Symbol::Parameter(span) = decoder.symbol(name)?
    {
        // The same for every thread, and checked here once.
        let end = offset.saturating_add(ty.bytes() as u64 * u64::from(access.elements));
        if end > span.size.into() {
            return Err(format!("the load reaches outside `{name}`"));
        }
        let offsets = (span.offset + offset as u32..).step_by(ty.bytes());
        return offsets
            .zip(&slots[1..])
            .try_for_each(|(at, &to)| decoder.emit(Op::Parameter(at), &[to]));
    }
    decoder.emit(Op::Load(access), &slots)
}

pub(super) fn store(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let ty = decoder.take_type(|ty| ty != Type::Pred)?;
    let [address, from] = decoder.exactly()?;
    if decoder.take("const") {
        return Err("constants are read-only".into());
    }
    let (base, access) = locate(decoder, address)?;
    let mut slots = vec![base];
    for element in elements(from, access)? {
        slots.push(decoder.read_truncated(element, ty)?);
    }
    decoder.emit(Op::Store(access), &slots)
}

/// The function of an integer reduction, whether over memory or across a warp.
pub(super) fn integer_reduction(name: &str) -> Option<ScalarFn> {
    Some(match name {
        "add" => |_, [a, b, ..]| a.wrapping_add(b),
        "and" => |_, [a, b, ..]| a & b,
        "or" => |_, [a, b, ..]| a | b,
        "xor" => |_, [a, b, ..]| a ^ b,
        "min" => integer::MINIMUM,
        "max" => integer::MAXIMUM,
        _ => return None,
    })
}

fn integer_update(name: &str) -> Option<ScalarFn> {
    Some(match name {
        "exch" => |_, [_, new, ..]| new,
        "cas" => |mode, [old, expected, new, _]| {
            if mode.ty.truncate(old ^ expected) == 0 {
                new
            } else {
                old
            }
        },
        "inc" => |_, [old, limit, ..]| if old >= limit { 0 } else { old + 1 },
        "dec" => |_, [old, limit, ..]| {
            if old == 0 || old > limit {
                limit
            } else {
                old - 1
            }
        },
        _ => return integer_reduction(name),
    })
}

pub(super) fn atomic(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let ty = decoder.take_type(|ty| ty.bits() >= 16)?;
    let returns = decoder.name == "atom";
    let (name, function) = if ty.is_integer() {
        decoder
            .take_with(|name| Some((name, integer_update(name)?)))
            .ok_or("the operation is not supported")?
    } else {
        decoder.take("noftz");
        let wide_add: ScalarFn = |_, [a, b, ..]| (f64::from_bits(a) + f64::from_bits(b)).to_bits();
        (
            decoder.require_any(&["add"])?,
            if ty.is_wide() { wide_add } else { NARROW_ADD },
        )
    };
    let (to, address, sources) = match (decoder.operands, returns) {
        ([to, address, sources @ ..], true) => (decoder.write(to, ty)?, address, sources),
        ([address, sources @ ..], false) => (decoder.builder.scratch(ty.bits())?, address, sources),
        _ => return unsupported_form(),
    };
    let (base, access) = locate(decoder, address)?;
    if access.elements != 1 || sources.len() != 1 + usize::from(name == "cas") {
        return unsupported_form();
    }
    let mut slots = vec![base, to];
    for source in sources {
        slots.push(decoder.read(source, ty)?);
    }
    // Only the adder in front of global memory flushes subnormals.
    decoder.mode.flush_subnormals = ty == Type::F32 && access.space != Space::Shared;
    decoder.emit(
        Op::Atomic(
            Access {
                polls: returns,
                ..access
            },
            function,
        ),
        &slots,
    )
}

/// Fences and prefetches. One host thread runs everything, so they have nothing to do.
pub(super) fn hint(decoder: &mut Decoder<'_, '_>) -> Decoded {
    take_space(decoder);
    take_ordering(decoder);
    Ok(())
}
