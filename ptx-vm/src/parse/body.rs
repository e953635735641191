//! The inside of a function: declarations, labels and instructions.

use super::Parser;
use super::lexer::{Lexer, Token};
use super::statement::{Operand, Statement, separated, simple_operand};
use crate::error::LoadError;
use crate::isa;
use crate::types::Type;

impl<'t> Parser<'t> {
    /// Parses from a function's opening brace to its closing one.
    pub(super) fn body(&mut self) -> Result<(), LoadError> {
        self.lexer.expect('{')?;
        while self.builder.scopes.in_function() {
            let line = self.lexer.line();
            self.builder.begin_statement(line);
            match self.lexer.peek() {
                Token::Punctuation(brace @ ('{' | '}')) => {
                    let builder = &mut self.builder;
                    let result = if brace == '{' {
                        builder.open_scope()
                    } else {
                        builder.close_scope()
                    };
                    result.map_err(|message| LoadError::new(builder.line, message))?;
                    self.lexer.advance()?;
                }
                Token::Punctuation(';') => drop(self.lexer.advance()?),
                Token::Punctuation('@') => {
                    self.lexer.advance()?;
                    let guard = simple_operand(&mut self.lexer)?;
                    let opcode = self.lexer.word()?;
                    self.instruction(line, Some(guard), opcode)?;
                }
                Token::Word(word) => {
                    self.lexer.advance()?;
                    if self.lexer.eat(':')? {
                        self.label(word)?;
                    } else {
                        self.instruction(line, None, word)?;
                    }
                }
                Token::Directive("reg") => self.registers()?,
                Token::Directive(space @ ("local" | "param" | "shared" | "global" | "const")) => {
                    self.variables(space, false)?;
                }
                Token::Directive("loc") => self.lexer.skip_line()?,
                Token::Directive("pragma") => self.lexer.skip_past(';')?,
                Token::Directive(name) => return Err(self.unsupported(name)),
                _ => return Err(self.lexer.expected("an instruction or `}`")),
            }
        }
        Ok(())
    }

    fn instruction(
        &mut self,
        line: u32,
        guard: Option<Operand<'t>>,
        opcode: &'t str,
    ) -> Result<(), LoadError> {
        // Before the operands, whose syntax may be as foreign as the instruction.
        let decode = isa::decoder_for(opcode).ok_or_else(|| {
            LoadError::new(line, format!("the instruction `{opcode}` is not supported"))
        })?;
        let statement = Statement::parse(&mut self.lexer, line, guard, opcode)?;
        isa::decode(&mut self.builder, statement, decode)
    }

    fn label(&mut self, name: &'t str) -> Result<(), LoadError> {
        let defined = match self.lexer.peek() {
            // An indirect call is checked against its actual callee instead.
            Token::Directive("callprototype" | "calltargets") => return self.lexer.skip_past(';'),
            Token::Directive("branchtargets") => {
                self.lexer.advance()?;
                let labels = separated(&mut self.lexer, ';', Lexer::word)?;
                self.builder.scopes.define_jump_table(name, labels)
            }
            _ => self
                .builder
                .scopes
                .define_label(name, self.builder.next_instruction()),
        };
        defined.map_err(|message| LoadError::new(self.builder.line, message))
    }

    fn registers(&mut self) -> Result<(), LoadError> {
        self.lexer.advance()?;
        let Token::Directive(ty) = self.lexer.peek() else {
            return Err(self.lexer.expected("a type"));
        };
        let unknown = || {
            self.lexer
                .error(format!("registers of type `.{ty}` are not supported"))
        };
        let bits = Type::named(ty).ok_or_else(unknown)?.bits();
        self.lexer.advance()?;
        loop {
            let name = self.lexer.word()?;
            let defined = if self.lexer.eat('<')? {
                let count = self.lexer.integer()?;
                self.lexer.expect('>')?;
                self.builder.scopes.define_family(name, count, bits)
            } else {
                self.builder.scopes.define_register(name, bits)
            };
            self.at_line(defined)?;
            if !self.lexer.eat(',')? {
                return self.lexer.expect(';');
            }
        }
    }
}
