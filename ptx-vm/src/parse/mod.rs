//! Turns PTX text into a module in one pass, without recursion.

mod body;
pub(crate) mod builder;
pub(crate) mod lexer;
mod link;
pub(crate) mod scope;
pub(crate) mod statement;
mod variable;

use self::builder::{Builder, Entry};
use self::lexer::{Lexer, Token};
use self::scope::Symbol;
use self::statement::separated;
use self::variable::Declaration;
use crate::code::{Body, Function};
use crate::error::LoadError;
use crate::limits;
use crate::memory::Memory;
use crate::module::{BlockBounds, Module, Span};

pub(crate) fn load(text: &str, memory: &mut Memory) -> Result<Module, LoadError> {
    if text.len() > limits::TEXT_BYTES {
        return Err(LoadError::new(
            1,
            format!("the text exceeds {} bytes", limits::TEXT_BYTES),
        ));
    }
    let mut parser = Parser {
        lexer: Lexer::new(text)?,
        builder: Builder::new(memory.reserve_module(), text.len()),
    };
    parser.header()?;
    parser.reserve_group_scratch()?;
    while parser.lexer.peek() != Token::End {
        parser.item()?;
    }
    link::link(parser.builder, memory)
}

struct Parser<'t> {
    lexer: Lexer<'t>,
    builder: Builder<'t>,
}

impl<'t> Parser<'t> {
    fn header(&mut self) -> Result<(), LoadError> {
        self.require("version")?;
        self.lexer.literal()?;
        self.require("target")?;
        self.lexer.word()?;
        while self.lexer.eat(',')? {
            self.lexer.word()?;
        }
        self.require("address_size")?;
        let line = self.lexer.line();
        match self.lexer.integer()? {
            64 => Ok(()),
            _ => Err(LoadError::new(line, "`.address_size` must be 64")),
        }
    }

    /// Cooperative groups of several warps keep their state in shared memory that the system
    /// sets aside. As a variable, it takes room only in kernels that use it.
    fn reserve_group_scratch(&mut self) -> Result<(), LoadError> {
        let symbol = self.builder.shared_variable(Some(512), 16);
        let defined = self
            .builder
            .scopes
            .define("%reserved_smem_offset_1", symbol);
        self.at_line(defined)
    }

    fn require(&mut self, directive: &str) -> Result<(), LoadError> {
        if self.lexer.eat_token(Token::Directive(directive))? {
            Ok(())
        } else {
            Err(self.lexer.expected(&format!("`.{directive}`")))
        }
    }

    fn item(&mut self) -> Result<(), LoadError> {
        let is_extern = self.lexer.eat_token(Token::Directive("extern"))?;
        if let Token::Directive("visible" | "weak" | "common") = self.lexer.peek() {
            self.lexer.advance()?;
        }
        match self.lexer.peek() {
            Token::Directive("entry") => self.function(true),
            Token::Directive("func") => self.function(false),
            Token::Directive(space @ ("global" | "const" | "shared")) => {
                self.variables(space, is_extern)
            }
            Token::Directive("file") => self.lexer.skip_line(),
            Token::Directive("section") => self.lexer.skip_past('}'),
            Token::Directive("pragma") => self.lexer.skip_past(';'),
            Token::Directive(name) => Err(self.unsupported(name)),
            _ => Err(self.lexer.expected("a directive")),
        }
    }

    fn unsupported(&self, directive: &str) -> LoadError {
        self.lexer.error(format!(
            "the directive `.{directive}` is not supported here"
        ))
    }

    /// Gives a failure of the builder the current line.
    fn at_line<T>(&self, result: Result<T, String>) -> Result<T, LoadError> {
        result.map_err(|message| self.lexer.error(message))
    }

    fn function(&mut self, is_kernel: bool) -> Result<(), LoadError> {
        let line = self.lexer.line();
        let fail = |message| LoadError::new(line, message);
        self.lexer.advance()?;
        let results = if is_kernel {
            Vec::new()
        } else {
            self.parameter_list()?
        };
        let name = self.lexer.word()?;
        let parameters = self.parameter_list()?;
        let bounds = self.tuning()?;
        if results.len() > 1 {
            return Err(fail(format!("`{name}` has more than one result")));
        }

        let declared: Vec<_> = parameters.iter().chain(&results).collect();
        let limit = if is_kernel {
            limits::PARAMETER_BYTES
        } else {
            limits::STACK_BYTES
        };
        let spans = lay_out(&declared, limit)
            .ok_or_else(|| fail(format!("the parameters of `{name}` exceed {limit} bytes")))?;
        let function = Function {
            body: Body::Declared,
            is_kernel,
            parameters: spans[..parameters.len()].to_vec(),
            result: spans.get(parameters.len()).copied(),
            rows: 0,
            frame_bytes: 0,
        };
        let index = self
            .builder
            .declare_function(name, function)
            .map_err(fail)?;
        if self.lexer.eat(';')? {
            return Ok(());
        }

        let entry = self.builder.begin_function(index, name).map_err(fail)?;
        for (parameter, span) in declared.into_iter().zip(spans) {
            let symbol = if is_kernel {
                Symbol::Parameter(span)
            } else {
                // The same rule as `lay_out`, so it lands on `span`.
                Symbol::Frame(
                    self.builder
                        .frame_variable(parameter.size, parameter.align)
                        .map_err(fail)?,
                )
            };
            self.builder
                .scopes
                .define(parameter.name, symbol)
                .map_err(fail)?;
        }
        if is_kernel {
            self.builder.entries.push(Entry {
                name,
                line,
                function: index,
                entry,
                bounds,
            });
        }
        self.body()
    }

    fn parameter_list(&mut self) -> Result<Vec<Declaration<'t>>, LoadError> {
        if !self.lexer.eat('(')? {
            return Ok(Vec::new());
        }
        separated(&mut self.lexer, ')', variable::parameter)
    }

    /// The directives between a function's parameters and its body.
    fn tuning(&mut self) -> Result<BlockBounds, LoadError> {
        let mut bounds = BlockBounds::default();
        while let Token::Directive(name) = self.lexer.peek() {
            match name {
                "maxntid" => bounds.at_most = Some(self.extent()?),
                "reqntid" => bounds.exactly = Some(self.extent()?),
                "minnctapersm" | "maxnctapersm" | "maxnreg" => drop(self.extent()?),
                "noreturn" => drop(self.lexer.advance()?),
                "pragma" => self.lexer.skip_past(';')?,
                _ => return Err(self.unsupported(name)),
            }
        }
        Ok(bounds)
    }

    /// A directive with one to three numbers.
    fn extent(&mut self) -> Result<[u32; 3], LoadError> {
        self.lexer.advance()?;
        let mut extent = [1; 3];
        for side in &mut extent {
            *side = u32::try_from(self.lexer.integer()?).unwrap_or(u32::MAX);
            if !self.lexer.eat(',')? {
                break;
            }
        }
        Ok(extent)
    }
}

/// Places parameters one after another, each at its alignment.
fn lay_out(parameters: &[&Declaration<'_>], limit: u32) -> Option<Vec<Span>> {
    let mut end = 0;
    let place = |parameter: &&Declaration<'_>| {
        builder::place(&mut end, parameter.size, parameter.align, limit)
    };
    parameters.iter().map(place).collect()
}
