//! Declarations of variables and parameters, and the first values of globals.

use super::Parser;
use super::builder::place;
use super::lexer::{Lexer, Literal, Token};
use super::scope::Symbol;
use crate::error::LoadError;
use crate::isa::literal_bits;
use crate::limits;
use crate::module::Global;
use crate::types::Type;

pub(super) struct Declaration<'t> {
    pub name: &'t str,
    /// Zero for an array of unstated length.
    pub size: u64,
    pub align: u64,
}

/// What stands between a state space and a name.
#[derive(Clone, Copy)]
struct Element {
    ty: Type,
    size: u64,
    align: u64,
}

impl Element {
    fn parse(lexer: &mut Lexer<'_>) -> Result<Self, LoadError> {
        let (mut ty, mut count, mut align) = (None, 1, 1);
        // After `.ptr`, the attributes describe what is pointed to.
        let mut is_pointer = false;
        while let Token::Directive(name) = lexer.peek() {
            let line = lexer.line();
            lexer.advance()?;
            match name {
                "align" => {
                    let value = lexer.integer()?;
                    if !value.is_power_of_two() || value > limits::ALIGNMENT {
                        return Err(
                            lexer.error(format!("an alignment of {value} is not supported"))
                        );
                    }
                    align = if is_pointer { align } else { value };
                }
                "v2" => count = 2,
                "v4" => count = 4,
                "ptr" => is_pointer = true,
                "global" | "const" | "shared" | "local" if is_pointer => {}
                "attribute" => lexer.skip_past(')')?,
                _ => {
                    let unknown = || {
                        LoadError::new(
                            line,
                            format!("variables of type `.{name}` are not supported"),
                        )
                    };
                    ty = Some(
                        Type::named(name)
                            .filter(|&ty| ty != Type::Pred)
                            .ok_or_else(unknown)?,
                    );
                }
            }
        }
        let ty = ty.ok_or_else(|| lexer.expected("a type"))?;
        let size = ty.bytes() as u64 * count;
        Ok(Self {
            ty,
            size,
            align: align.max(size),
        })
    }

    /// Parses a name and its dimensions.
    fn declare<'t>(self, lexer: &mut Lexer<'t>) -> Result<Declaration<'t>, LoadError> {
        let name = lexer.word()?;
        let mut size = self.size;
        while lexer.eat('[')? {
            let is_open = lexer.peek() == Token::Punctuation(']');
            size = size.saturating_mul(if is_open { 0 } else { lexer.integer()? });
            lexer.expect(']')?;
        }
        Ok(Declaration {
            name,
            size,
            align: self.align,
        })
    }
}

pub(super) fn parameter<'t>(lexer: &mut Lexer<'t>) -> Result<Declaration<'t>, LoadError> {
    if !lexer.eat_token(Token::Directive("param"))? {
        return Err(lexer.expected("`.param`"));
    }
    Element::parse(lexer)?.declare(lexer)
}

impl<'t> Parser<'t> {
    /// Parses a statement that declares variables in a state space.
    pub(super) fn variables(&mut self, space: &str, is_extern: bool) -> Result<(), LoadError> {
        self.builder.line = self.lexer.line();
        self.lexer.advance()?;
        let element = Element::parse(&mut self.lexer)?;
        loop {
            let Declaration { name, size, align } = element.declare(&mut self.lexer)?;
            let symbol = match space {
                "shared" => self
                    .builder
                    .shared_variable((!is_extern).then_some(size), align),
                _ if is_extern => {
                    return Err(self.lexer.error(format!(
                        "`{name}` is `.extern`, and modules cannot be linked"
                    )));
                }
                "global" | "const" => {
                    // Defined first, because its value may contain its own address.
                    let offset = u64::from(self.builder.data_bytes).next_multiple_of(align);
                    Symbol::Global {
                        address: self.builder.data_address + offset,
                    }
                }
                _ => {
                    let span = self.builder.frame_variable(size, align);
                    Symbol::Frame(self.at_line(span)?)
                }
            };
            let defined = self.builder.scopes.define(name, symbol);
            self.at_line(defined)?;
            if let Symbol::Global { address } = symbol {
                let global = Global {
                    name: name.into(),
                    address,
                    size,
                    is_constant: space == "const",
                };
                self.global(global, element.ty, align)?;
            }
            if !self.lexer.eat(',')? {
                return self.lexer.expect(';');
            }
        }
    }

    /// Parses a global's first value, if it has one, and gives it room.
    fn global(&mut self, mut global: Global, ty: Type, align: u64) -> Result<(), LoadError> {
        if self.lexer.eat('=')? {
            let bytes = self.initializer(ty)?;
            if global.size == 0 {
                global.size = bytes.len() as u64;
            } else if bytes.len() as u64 > global.size {
                return Err(self
                    .lexer
                    .error(format!("`{}` has too many initial values", global.name)));
            }
            self.builder.initial_data.push((global.address, bytes));
        }
        let limit = limits::MODULE_DATA_BYTES;
        if place(
            &mut self.builder.data_bytes,
            global.size,
            align,
            limit as u32,
        )
        .is_none()
        {
            return Err(self
                .lexer
                .error(format!("the module's variables exceed {limit} bytes")));
        }
        self.builder.globals.push(global);
        Ok(())
    }

    fn initializer(&mut self, ty: Type) -> Result<Vec<u8>, LoadError> {
        let is_list = self.lexer.eat('{')?;
        let mut bytes = Vec::new();
        loop {
            bytes.extend_from_slice(&self.initial_value(ty)?.to_le_bytes()[..ty.bytes()]);
            if !is_list || self.lexer.eat('}')? {
                return Ok(bytes);
            }
            self.lexer.expect(',')?;
        }
    }

    fn initial_value(&mut self, ty: Type) -> Result<u64, LoadError> {
        if let Token::Word(_) = self.lexer.peek() {
            return self.initial_address();
        }
        match self.lexer.literal()? {
            // `0xFF00(address)` picks one byte of a pointer inside a packed structure.
            Literal::Integer(mask @ 1..) if self.lexer.eat('(')? => {
                let address = self.initial_address()?;
                self.lexer
                    .expect(')')
                    .map(|()| (address & mask) >> mask.trailing_zeros())
            }
            literal => self.at_line(literal_bits(literal, ty)),
        }
    }

    fn initial_address(&mut self) -> Result<u64, LoadError> {
        let mut name = self.lexer.word()?;
        if name == "generic" && self.lexer.eat('(')? {
            name = self.lexer.word()?;
            self.lexer.expect(')')?;
        }
        let address = match self.builder.scopes.find(name) {
            Ok(Some(Symbol::Global { address })) => Ok(address),
            Ok(Some(Symbol::Function(index))) => self.builder.function_address(index, name),
            _ => Err(format!("`{name}` is not a global variable or a function")),
        };
        Ok(self
            .at_line(address)?
            .wrapping_add(self.lexer.displacement()?))
    }
}
