//! Barriers, and the instructions on which the lanes of a warp meet.

use super::access::integer_reduction;
use super::decoder::{Decoded, Decoder, unsupported_form};
use crate::code::{Barrier, Collective, Op, Special};
use crate::parse::statement::Operand;
use crate::registers::Slot;
use crate::types::Type;

pub(super) fn barrier(decoder: &mut Decoder<'_, '_>) -> Decoded {
    if decoder.take("warp") {
        decoder.require_any(&["sync"])?;
        let [members] = decoder.exactly()?;
        return collective(
            decoder,
            Collective::Sync,
            &Operand::Name("_", 0),
            Type::B32,
            members,
            &[],
        );
    }
    decoder.take("cta");
    decoder.take("aligned");
    let kind = match decoder.require_any(&["sync", "arrive", "red"])? {
        "sync" => Barrier::Sync,
        "arrive" => Barrier::Arrive,
        _ => match decoder.require_any(&["popc", "and", "or"])? {
            "popc" => Barrier::Count,
            "and" => Barrier::All,
            _ => Barrier::Any,
        },
    };
    let (to, place, vote) = match (kind, decoder.operands) {
        (Barrier::Sync | Barrier::Arrive, place) => {
            (decoder.builder.scratch(32)?, place, Slot::TRUE)
        }
        (_, [to, place @ .., vote]) => {
            let ty = decoder.take_type(|ty| {
                ty == if kind == Barrier::Count {
                    Type::U32
                } else {
                    Type::Pred
                }
            })?;
            (
                decoder.write(to, ty)?,
                place,
                decoder.read(vote, Type::Pred)?,
            )
        }
        _ => return unsupported_form(),
    };
    let (number, threads) = match place {
        [number] => (number, Slot::ZERO),
        [number, threads] => (number, decoder.read(threads, Type::U32)?),
        _ => return unsupported_form(),
    };
    let number = decoder.read(number, Type::U32)?;
    decoder.emit(Op::Barrier(kind), &[to, number, threads, vote])
}

fn collective<'t>(
    decoder: &mut Decoder<'_, 't>,
    kind: Collective,
    to: &Operand<'t>,
    ty: Type,
    members: &Operand<'t>,
    sources: &[Slot],
) -> Decoded {
    let (to, flag) = decoder.write_pair(to, ty)?;
    let flag = flag.map_or_else(|| decoder.builder.scratch(1), Ok)?;
    let members = decoder.read(members, Type::B32)?;
    decoder.emit(
        Op::Collective(kind),
        &[&[to, flag, members], sources].concat(),
    )
}

/// The lane that a shuffle reads, or all ones if that is out of bounds.
fn source_lane(direction: &str) -> Op {
    /// The first lane of this lane's segment, and the bound that the instruction sets.
    #[inline(always)]
    fn bounds(lane: u32, control: u32) -> (u32, u32) {
        let first = lane & control >> 8 & 31;
        (first, first | (control & 31 & !(control >> 8)))
    }
    #[inline(always)]
    fn at_most(source: u32, lane: u32, control: u32) -> u32 {
        if source <= bounds(lane, control).1 {
            source
        } else {
            !0
        }
    }
    match direction {
        "up" => vector!(|lane: u32, by: u32, control: u32| {
            let source = (lane & 31) as i32 - (by & 31) as i32;
            if source >= bounds(lane, control).1 as i32 {
                source
            } else {
                !0
            }
        }),
        "down" => vector!(|lane: u32, by: u32, control: u32| at_most(
            lane.wrapping_add(by & 31),
            lane,
            control
        )),
        "bfly" => {
            vector!(|lane: u32, by: u32, control: u32| at_most(lane ^ (by & 31), lane, control))
        }
        _ => vector!(|lane: u32, index: u32, control: u32| {
            at_most(
                bounds(lane, control).0 | (index & 31 & !(control >> 8)),
                lane,
                control,
            )
        }),
    }
}

pub(super) fn shuffle(decoder: &mut Decoder<'_, '_>) -> Decoded {
    decoder.require_any(&["sync"])?;
    let direction = decoder.require_any(&["up", "down", "bfly", "idx"])?;
    let ty = decoder.take_type(|ty| ty == Type::B32)?;
    let [to, value, by, control, members] = decoder.exactly()?;
    let (value, by, control) = (
        decoder.read(value, ty)?,
        decoder.read(by, ty)?,
        decoder.read(control, ty)?,
    );
    let source = decoder.emit_scratch(source_lane(direction), 32, &[Slot::LANE, by, control])?;
    collective(
        decoder,
        Collective::Shuffle,
        to,
        ty,
        members,
        &[value, source],
    )
}

pub(super) fn vote(decoder: &mut Decoder<'_, '_>) -> Decoded {
    decoder.require_any(&["sync"])?;
    let (kind, result) = match decoder.require_any(&["all", "any", "uni", "ballot"])? {
        "all" => (Collective::All, Type::Pred),
        "any" => (Collective::Any, Type::Pred),
        "uni" => (Collective::Uniform, Type::Pred),
        _ => (Collective::Ballot, Type::B32),
    };
    decoder.take_type(|ty| ty == result)?;
    let [to, vote, members] = decoder.exactly()?;
    let vote = decoder.read(vote, Type::Pred)?;
    collective(decoder, kind, to, result, members, &[vote])
}

pub(super) fn match_lanes(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let all = decoder.require_any(&["any", "all"])? == "all";
    let kind = if all {
        Collective::MatchAll
    } else {
        Collective::MatchAny
    };
    over_values(decoder, kind, |ty| matches!(ty, Type::B32 | Type::B64))
}

pub(super) fn reduce(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let function = decoder
        .take_with(integer_reduction)
        .ok_or("the operation is not supported")?;
    over_values(decoder, Collective::Reduce(function), |ty| {
        ty.is_integer() && ty.bits() == 32
    })
}

/// An instruction of the form `d, a, membermask` with a 32-bit result.
fn over_values(
    decoder: &mut Decoder<'_, '_>,
    kind: Collective,
    allowed: fn(Type) -> bool,
) -> Decoded {
    decoder.require_any(&["sync"])?;
    let ty = decoder.take_type(allowed)?;
    let [to, value, members] = decoder.exactly()?;
    let value = decoder.read(value, ty)?;
    collective(decoder, kind, to, Type::B32, members, &[value])
}

pub(super) fn elect(decoder: &mut Decoder<'_, '_>) -> Decoded {
    decoder.require_any(&["sync"])?;
    let [to, members] = decoder.exactly()?;
    collective(decoder, Collective::Elect, to, Type::B32, members, &[])
}

pub(super) fn active_mask(decoder: &mut Decoder<'_, '_>) -> Decoded {
    let ty = decoder.take_type(|ty| ty == Type::B32)?;
    decoder.emit_plain(Op::Special(Special::ActiveMask), ty, &[])
}
