//! What the names in the text stand for.

use std::collections::HashMap;

use crate::limits;
use crate::module::Span;
use crate::registers::Slot;

#[derive(Clone, Copy)]
pub(crate) enum Symbol {
    Register {
        slot: Slot,
        bits: u32,
    },
    Global {
        address: u64,
    },
    Shared {
        variable: u32,
    },
    /// A local variable, or a parameter of a device function or of a call.
    Frame(Span),
    /// A parameter of a kernel.
    Parameter(Span),
    Function(u32),
}

/// A branch whose label may come later.
pub(crate) struct Jump<'t> {
    pub label: &'t str,
    pub instruction: usize,
}

/// The module, or the inside of a pair of braces.
#[derive(Default)]
pub(crate) struct Scope<'t> {
    symbols: HashMap<&'t str, Symbol>,
    /// Declarations like `%r<9>`: the count and the width in bits. Only registers that are
    /// used get a row.
    families: HashMap<&'t str, (u64, u32)>,
    jump_tables: HashMap<&'t str, Vec<&'t str>>,
    pub labels: HashMap<&'t str, u32>,
    pub jumps: Vec<Jump<'t>>,
    /// The frame's size on entry. What the scope adds is free again after it.
    pub frame_start: u32,
}

#[derive(Default)]
pub(crate) struct Scopes<'t> {
    module: Scope<'t>,
    blocks: Vec<Scope<'t>>,
    /// Rows that the current function has given out.
    pub rows: u32,
}

impl<'t> Scopes<'t> {
    pub fn open(&mut self, frame_start: u32) -> Result<(), String> {
        if self.blocks.len() == limits::NESTING {
            return Err(format!("braces nest more than {} deep", limits::NESTING));
        }
        self.blocks.push(Scope {
            frame_start,
            ..Scope::default()
        });
        Ok(())
    }

    pub fn close(&mut self) -> Scope<'t> {
        self.blocks.pop().unwrap_or_default()
    }

    pub fn in_function(&self) -> bool {
        !self.blocks.is_empty()
    }

    pub fn innermost(&mut self) -> &mut Scope<'t> {
        self.blocks.last_mut().unwrap_or(&mut self.module)
    }

    pub fn define(&mut self, name: &'t str, symbol: Symbol) -> Result<(), String> {
        insert(&mut self.innermost().symbols, name, symbol)
    }

    pub fn define_register(&mut self, name: &'t str, bits: u32) -> Result<(), String> {
        let slot = self.new_register(bits)?;
        self.define(name, Symbol::Register { slot, bits })
    }

    pub fn define_family(&mut self, prefix: &'t str, count: u64, bits: u32) -> Result<(), String> {
        insert(&mut self.innermost().families, prefix, (count, bits))
    }

    pub fn define_label(&mut self, name: &'t str, instruction: u32) -> Result<(), String> {
        insert(&mut self.innermost().labels, name, instruction)
    }

    pub fn define_jump_table(&mut self, name: &'t str, labels: Vec<&'t str>) -> Result<(), String> {
        // Each use of the table looks all its labels up again.
        if labels.iter().any(|label| label.len() > 256) {
            return Err(format!("a label in `{name}` is too long"));
        }
        insert(&mut self.innermost().jump_tables, name, labels)
    }

    pub fn jump_table(&self, name: &str) -> Option<&Vec<&'t str>> {
        self.blocks
            .iter()
            .rev()
            .find_map(|scope| scope.jump_tables.get(name))
    }

    pub fn new_register(&mut self, bits: u32) -> Result<Slot, String> {
        let slot = Slot::register(self.rows, bits);
        self.rows += bits.div_ceil(32);
        if self.rows > limits::STACK_REGISTERS {
            return Err(format!(
                "the function uses more than {} registers",
                limits::STACK_REGISTERS
            ));
        }
        Ok(slot)
    }

    pub fn find(&mut self, name: &'t str) -> Result<Option<Symbol>, String> {
        let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let number = name[prefix.len()..].parse().unwrap_or(u64::MAX);
        for depth in (0..self.blocks.len()).rev() {
            let scope = &self.blocks[depth];
            if let Some(&symbol) = scope.symbols.get(name) {
                return Ok(Some(symbol));
            }
            if let Some(&(_, bits)) = scope
                .families
                .get(prefix)
                .filter(|(count, _)| number < *count)
            {
                let symbol = Symbol::Register {
                    slot: self.new_register(bits)?,
                    bits,
                };
                self.blocks[depth].symbols.insert(name, symbol);
                return Ok(Some(symbol));
            }
        }
        Ok(self.module.symbols.get(name).copied())
    }
}

fn insert<'t, T>(names: &mut HashMap<&'t str, T>, name: &'t str, value: T) -> Result<(), String> {
    if names.len() >= limits::NAMES {
        return Err(format!("more than {} names are in scope", limits::NAMES));
    }
    match names.insert(name, value) {
        Some(_) => Err(format!("`{name}` is defined twice")),
        None => Ok(()),
    }
}
