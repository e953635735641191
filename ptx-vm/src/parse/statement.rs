//! The syntax of one instruction.

use super::lexer::{Lexer, Literal, Token};
use crate::error::LoadError;

const MOST_MODIFIERS: usize = 32;
/// Bounds operands, parameters and branch targets.
const MOST_ITEMS: usize = 1 << 15;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Operand<'t> {
    /// A register, variable, function or label, with a displacement.
    Name(&'t str, u64),
    /// `!p`
    Not(&'t str),
    /// `d|p`
    Pair(&'t str, &'t str),
    Literal(Literal),
    /// `[base+displacement]`
    Address(Option<&'t str>, u64),
    /// `{a, b}`
    Vector(Vec<Operand<'t>>),
    /// `(a, b)`
    List(Vec<Operand<'t>>),
}

pub(crate) struct Statement<'t> {
    pub line: u32,
    /// The opcode with its modifiers, as written.
    pub opcode: &'t str,
    pub guard: Option<Operand<'t>>,
    pub modifiers: Vec<&'t str>,
    pub operands: Vec<Operand<'t>>,
}

impl<'t> Statement<'t> {
    /// Parses what follows an opcode, up to the semicolon.
    pub fn parse(
        lexer: &mut Lexer<'t>,
        line: u32,
        guard: Option<Operand<'t>>,
        opcode: &'t str,
    ) -> Result<Self, LoadError> {
        let mut modifiers: Vec<_> = opcode.split('.').skip(1).take(MOST_MODIFIERS).collect();
        while modifiers.len() < MOST_MODIFIERS
            && let Token::Directive(modifier) = lexer.peek()
        {
            modifiers.push(modifier);
            lexer.advance()?;
        }
        if modifiers.len() == MOST_MODIFIERS {
            return Err(LoadError::new(
                line,
                format!("too many modifiers in `{opcode}`"),
            ));
        }
        let operands = separated(lexer, ';', operand).map_err(|error| {
            LoadError::new(error.line, format!("`{opcode}`: {}", error.message))
        })?;
        Ok(Self {
            line,
            opcode,
            guard,
            modifiers,
            operands,
        })
    }
}

/// Items with commas between them, up to and including a closing mark.
pub(crate) fn separated<'t, T>(
    lexer: &mut Lexer<'t>,
    close: char,
    mut item: impl FnMut(&mut Lexer<'t>) -> Result<T, LoadError>,
) -> Result<Vec<T>, LoadError> {
    let mut items = Vec::new();
    while !lexer.eat(close)? {
        if !items.is_empty() && !lexer.eat(',')? {
            return Err(lexer.expected(&format!("`,` or `{close}`")));
        }
        if items.len() == MOST_ITEMS {
            return Err(lexer.error("the list is too long"));
        }
        items.push(item(lexer)?);
    }
    Ok(items)
}

fn operand<'t>(lexer: &mut Lexer<'t>) -> Result<Operand<'t>, LoadError> {
    if lexer.eat('{')? {
        separated(lexer, '}', simple_operand).map(Operand::Vector)
    } else if lexer.eat('(')? {
        separated(lexer, ')', simple_operand).map(Operand::List)
    } else if lexer.eat('[')? {
        let address = match lexer.peek() {
            Token::Word(_) => Operand::Address(Some(lexer.word()?), lexer.displacement()?),
            _ => Operand::Address(None, lexer.integer()?),
        };
        lexer.expect(']').map(|()| address)
    } else {
        simple_operand(lexer)
    }
}

pub(crate) fn simple_operand<'t>(lexer: &mut Lexer<'t>) -> Result<Operand<'t>, LoadError> {
    if lexer.eat('!')? {
        return lexer.word().map(Operand::Not);
    }
    match lexer.peek() {
        Token::Word(name) => {
            lexer.advance()?;
            if lexer.eat('|')? {
                Ok(Operand::Pair(name, lexer.word()?))
            } else {
                Ok(Operand::Name(name, lexer.displacement()?))
            }
        }
        Token::Literal(_) | Token::Punctuation('-') => lexer.literal().map(Operand::Literal),
        _ => Err(lexer.expected("an operand")),
    }
}
