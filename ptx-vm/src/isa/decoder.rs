//! What every opcode's decoder needs: its modifiers, and slots for its operands.
//!
//! Every slot that leaves here has the width that was asked for. That is what lets the machine
//! index registers without checks of its own.

use super::special;
use crate::code::{Mode, Op};
use crate::float::Round;
use crate::parse::builder::Builder;
use crate::parse::lexer::Literal;
use crate::parse::scope::Symbol;
use crate::parse::statement::Operand;
use crate::registers::Slot;
use crate::types::Type;

/// The error is what is wrong with the instruction.
pub(crate) type Decoded<T = ()> = Result<T, String>;

pub(crate) struct Decoder<'a, 't> {
    pub builder: &'a mut Builder<'t>,
    /// The opcode without its modifiers.
    pub name: &'t str,
    pub operands: &'a [Operand<'t>],
    /// Goes into each instruction that is emitted.
    pub mode: Mode,
    /// Those not consumed yet.
    modifiers: Vec<&'t str>,
}

/// The bits that a literal stands for in an operand of this type.
pub(crate) fn literal_bits(literal: Literal, ty: Type) -> Decoded<u64> {
    Ok(match (literal, ty) {
        (Literal::Integer(value), Type::F32) => (value as i64 as f32).to_bits().into(),
        (Literal::Integer(value), Type::F64) => (value as i64 as f64).to_bits(),
        (Literal::Integer(value), _) => value,
        (Literal::Single(bits), Type::F32 | Type::B32) => bits.into(),
        (Literal::Single(bits), Type::F64) => f64::from(f32::from_bits(bits)).to_bits(),
        (Literal::Double(value), Type::F32) => (value as f32).to_bits().into(),
        (Literal::Double(value), Type::F64 | Type::B64) => value.to_bits(),
        _ => return Err("a floating-point literal does not fit the type".into()),
    })
}

pub(super) fn unsupported_form<T>() -> Decoded<T> {
    Err("this form is not supported".into())
}

impl<'a, 't> Decoder<'a, 't> {
    pub fn new(
        builder: &'a mut Builder<'t>,
        opcode: &'t str,
        modifiers: Vec<&'t str>,
        operands: &'a [Operand<'t>],
    ) -> Self {
        let name = opcode.split_once('.').map_or(opcode, |(name, _)| name);
        Self {
            builder,
            name,
            operands,
            mode: Mode::default(),
            modifiers,
        }
    }

    pub fn finish(&self) -> Decoded {
        match self.modifiers.first() {
            Some(modifier) => Err(format!("the modifier `.{modifier}` is not supported")),
            None => Ok(()),
        }
    }

    /// Consumes the first modifier that `meaning` knows.
    pub fn take_with<T>(&mut self, meaning: impl Fn(&'t str) -> Option<T>) -> Option<T> {
        let found = self
            .modifiers
            .iter()
            .enumerate()
            .find_map(|(index, name)| Some((index, meaning(name)?)));
        found.map(|(index, value)| {
            self.modifiers.remove(index);
            value
        })
    }

    pub fn take_any(&mut self, names: &[&str]) -> Option<&'t str> {
        self.take_with(|modifier| names.contains(&modifier).then_some(modifier))
    }

    pub fn take(&mut self, name: &str) -> bool {
        self.take_any(&[name]).is_some()
    }

    pub fn require_any(&mut self, names: &[&str]) -> Decoded<&'t str> {
        self.take_any(names)
            .ok_or_else(|| format!("only `.{}` is supported", names.join("`, `.")))
    }

    /// Consumes `.rn`, `.rz`, `.rm` or `.rp`, each followed by `suffix`, into the mode.
    pub fn take_rounding(&mut self, suffix: &str) -> bool {
        let round = self.take_with(|modifier| match modifier.strip_suffix(suffix)? {
            "rn" => Some(Round::Nearest),
            "rz" => Some(Round::Zero),
            "rm" => Some(Round::Down),
            "rp" => Some(Round::Up),
            _ => None,
        });
        round.map(|round| self.mode.round = round).is_some()
    }

    /// Consumes the next type into the mode.
    pub fn take_type(&mut self, allowed: impl Fn(Type) -> bool) -> Decoded<Type> {
        let ty = self.take_with(Type::named).filter(|&ty| allowed(ty));
        self.mode.ty = ty.ok_or("the type is missing or not supported")?;
        Ok(self.mode.ty)
    }

    pub fn has_float_type(&self) -> bool {
        self.modifiers
            .iter()
            .any(|name| Type::named(name).and_then(Type::format).is_some())
    }

    pub fn exactly<const N: usize>(&self) -> Decoded<&'a [Operand<'t>; N]> {
        self.operands.try_into().map_err(|_| self.wrong_count(N))
    }

    fn wrong_count(&self, expected: usize) -> String {
        format!(
            "expected {expected} operands, found {}",
            self.operands.len()
        )
    }

    pub fn emit(&mut self, op: Op, slots: &[Slot]) -> Decoded {
        self.builder.emit(op, Slot::TRUE, slots, self.mode)
    }

    /// Emits an operation into a scratch register, which it returns.
    pub fn emit_scratch(&mut self, op: Op, bits: u32, sources: &[Slot]) -> Decoded<Slot> {
        let to = self.builder.scratch(bits)?;
        self.emit(op, &[&[to], sources].concat()).map(|()| to)
    }

    /// Slots for a destination followed by sources, which must be all the operands.
    pub fn slots(&mut self, to: Type, from: &[Type]) -> Decoded<Vec<Slot>> {
        let operands = self.operands;
        if operands.len() != from.len() + 1 {
            return Err(self.wrong_count(from.len() + 1));
        }
        let mut slots = vec![self.write(&operands[0], to)?];
        for (operand, &ty) in operands[1..].iter().zip(from) {
            slots.push(self.read(operand, ty)?);
        }
        Ok(slots)
    }

    /// Emits an instruction that is one operation on its operands.
    pub fn emit_plain(&mut self, op: Op, to: Type, from: &[Type]) -> Decoded {
        let slots = self.slots(to, from)?;
        self.emit(op, &slots)
    }

    pub fn symbol(&mut self, name: &'t str) -> Decoded<Symbol> {
        self.builder
            .scopes
            .find(name)?
            .ok_or_else(|| format!("`{name}` is not declared or not supported"))
    }

    /// A register of the type's width or, if `may_be_wider`, of a greater one.
    fn register(&mut self, name: &'t str, ty: Type, may_be_wider: bool) -> Decoded<Slot> {
        match self.symbol(name)? {
            Symbol::Register { slot, bits } if bits == ty.bits() => Ok(slot),
            Symbol::Register { slot, bits } if may_be_wider && bits > ty.bits() => Ok(slot),
            _ if ty == Type::Pred => Err(format!("`{name}` is not a predicate")),
            _ => Err(format!("`{name}` is not a {}-bit register", ty.bits())),
        }
    }

    fn destination(
        &mut self,
        operand: &Operand<'t>,
        ty: Type,
        may_be_wider: bool,
    ) -> Decoded<Slot> {
        match *operand {
            Operand::Name("_", 0) => self.builder.scratch(ty.bits()),
            Operand::Name(name, 0) => self.register(name, ty, may_be_wider),
            _ => Err("the destination must be a register".into()),
        }
    }

    pub fn write(&mut self, operand: &Operand<'t>, ty: Type) -> Decoded<Slot> {
        self.destination(operand, ty, false)
    }

    /// The destination of a load or conversion, which may be wider than the type.
    pub fn write_extended(&mut self, operand: &Operand<'t>, ty: Type) -> Decoded<Slot> {
        self.destination(operand, ty, true)
    }

    /// The destinations of `d` or `d|p`.
    pub fn write_pair(&mut self, operand: &Operand<'t>, ty: Type) -> Decoded<(Slot, Option<Slot>)> {
        let &Operand::Pair(first, second) = operand else {
            return Ok((self.write(operand, ty)?, None));
        };
        let second = self.write(&Operand::Name(second, 0), Type::Pred)?;
        Ok((self.write(&Operand::Name(first, 0), ty)?, Some(second)))
    }

    pub fn read(&mut self, operand: &Operand<'t>, ty: Type) -> Decoded<Slot> {
        self.source(operand, ty, false)
    }

    /// The source of a store or conversion, which may be wider than the type.
    pub fn read_truncated(&mut self, operand: &Operand<'t>, ty: Type) -> Decoded<Slot> {
        self.source(operand, ty, true)
            .map(|slot| if ty.is_wide() { slot } else { slot.low() })
    }

    fn source(&mut self, operand: &Operand<'t>, ty: Type, may_be_wider: bool) -> Decoded<Slot> {
        match (operand, ty) {
            (Operand::Literal(Literal::Integer(0)), Type::Pred) => Ok(Slot::TRUE.negated()),
            (Operand::Literal(Literal::Integer(_)), Type::Pred) => Ok(Slot::TRUE),
            (&Operand::Name(name, 0), Type::Pred) => self.register(name, ty, false),
            (&Operand::Not(name), Type::Pred) => self.register(name, ty, false).map(Slot::negated),
            (_, Type::Pred) => Err("expected a predicate".into()),
            (&Operand::Literal(literal), _) => {
                self.builder.literal(literal_bits(literal, ty)?, ty.bits())
            }
            (&Operand::Name(name, displacement), _) => match self.builder.scopes.find(name)? {
                Some(Symbol::Register { .. }) if displacement == 0 => {
                    self.register(name, ty, may_be_wider)
                }
                _ => special::value_of(self, name, displacement, ty.bits()),
            },
            _ => Err("expected a register or a literal".into()),
        }
    }
}
