//! Names that stand for a value without being a register: addresses and special registers.

use super::decoder::{Decoded, Decoder};
use super::integer;
use crate::code::{Op, Special, window};
use crate::parse::scope::Symbol;
use crate::registers::{LANES, Slot};

/// A slot with the address of a variable or function, or the value of a special register.
pub(super) fn value_of<'t>(
    decoder: &mut Decoder<'_, 't>,
    name: &'t str,
    displacement: u64,
    bits: u32,
) -> Decoded<Slot> {
    let (slot, plus) = match decoder.builder.scopes.find(name)? {
        Some(Symbol::Shared { variable }) => {
            decoder.builder.current_uses().shared.push(variable);
            (
                decoder.emit_scratch(Op::SharedAddress(variable), bits, &[])?,
                displacement,
            )
        }
        Some(Symbol::Frame(span)) => (
            decoder.emit_scratch(Op::FrameAddress(span.offset), bits, &[])?,
            displacement,
        ),
        Some(symbol) => {
            let address = match symbol {
                Symbol::Global { address } if bits == 64 => address,
                Symbol::Parameter(span) if bits == 64 => {
                    window::PARAMETERS + u64::from(span.offset)
                }
                Symbol::Function(index) if bits == 64 => {
                    decoder.builder.function_address(index, name)?
                }
                _ => return Err(format!("`{name}` cannot be used in this way")),
            };
            return decoder
                .builder
                .literal(address.wrapping_add(displacement), bits);
        }
        None => (special_register(decoder, name, bits)?, displacement),
    };
    if plus == 0 {
        return Ok(slot);
    }
    let plus = decoder.builder.literal(plus, bits)?;
    decoder.emit_scratch(integer::add(bits), bits, &[slot, plus])
}

fn special_register(decoder: &mut Decoder<'_, '_>, name: &str, bits: u32) -> Decoded<Slot> {
    let (stem, axis) = match name.split_once('.') {
        Some((stem, "x")) => (stem, Some(0)),
        Some((stem, "y")) => (stem, Some(1)),
        Some((stem, "z")) => (stem, Some(2)),
        _ => (name, None),
    };
    let special = match (stem, axis) {
        ("%tid", Some(axis)) => Special::ThreadIndex(axis),
        ("%ntid", Some(axis)) => Special::BlockDim(axis),
        ("%ctaid", Some(axis)) => Special::BlockIndex(axis),
        ("%nctaid", Some(axis)) => Special::GridDim(axis),
        ("%laneid", None) if bits <= 32 => return Ok(Slot::LANE),
        ("%warpid", None) => Special::Warp,
        ("%dynamic_smem_size", None) => Special::DynamicSharedBytes,
        ("%total_smem_size", None) => Special::TotalSharedBytes,
        ("%clock" | "%clock64", None) => Special::Clock,
        ("%globaltimer" | "%globaltimer_lo", None) => Special::GlobalTimer,
        // Cooperative groups find the grid's barrier in these two.
        ("%envreg2", None) if bits == 32 => Special::GridBarrier,
        ("%envreg1", None) if bits == 32 => return high_half(decoder, Special::GridBarrier),
        ("%clock_hi", None) if bits == 32 => return high_half(decoder, Special::Clock),
        ("%globaltimer_hi", None) if bits == 32 => return high_half(decoder, Special::GlobalTimer),
        ("WARP_SZ" | "%nwarpid", None) => return decoder.builder.literal(LANES as u64, bits),
        ("%smid", None) => return decoder.builder.literal(0, bits),
        ("%nsmid", None) => return decoder.builder.literal(1, bits),
        _ => {
            let op = lane_mask(name).filter(|_| bits == 32);
            let op = op.ok_or_else(|| format!("`{name}` is not declared or not supported"))?;
            return decoder.emit_scratch(op, 32, &[Slot::LANE]);
        }
    };
    decoder.emit_scratch(Op::Special(special), bits, &[])
}

fn high_half(decoder: &mut Decoder<'_, '_>, special: Special) -> Decoded<Slot> {
    decoder
        .emit_scratch(Op::Special(special), 64, &[])
        .map(Slot::high)
}

/// Computes a `%lanemask` register from the lane.
fn lane_mask(name: &str) -> Option<Op> {
    Some(Op::Scalar(match name.strip_prefix("%lanemask_")? {
        "eq" => |_, [lane, ..]| 1 << lane,
        "lt" => |_, [lane, ..]| (1 << lane) - 1,
        "le" => |_, [lane, ..]| (2 << lane) - 1,
        "gt" => |_, [lane, ..]| !1 << lane,
        "ge" => |_, [lane, ..]| !0 << lane,
        _ => return None,
    }))
}
