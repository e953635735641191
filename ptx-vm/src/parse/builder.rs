//! The module under construction.

use std::collections::{BTreeMap, HashMap};

use super::scope::{Jump, Scopes, Symbol};
use crate::code::{Body, Function, Instruction, Mode, Op, Operands, Program};
use crate::module::{BlockBounds, Global, Span};
use crate::registers::{LANES, Slot};
use crate::{isa, limits};

pub(crate) struct Entry<'t> {
    pub name: &'t str,
    pub line: u32,
    pub function: u32,
    pub entry: u32,
    pub bounds: BlockBounds,
}

pub(crate) struct SharedVariable {
    /// None for an `.extern` array, which the launch sizes.
    pub size: Option<u64>,
    pub align: u64,
}

/// What one function refers to, from which a kernel's shared memory is worked out.
#[derive(Default)]
pub(crate) struct Uses {
    pub shared: Vec<u32>,
    pub callees: Vec<u32>,
    pub calls_indirectly: bool,
}

#[derive(Default)]
pub(crate) struct Builder<'t> {
    pub program: Program,
    pub scopes: Scopes<'t>,
    pub entries: Vec<Entry<'t>>,
    pub globals: Vec<Global>,
    pub data_address: u64,
    pub data_bytes: u32,
    /// Pairs of an address and the bytes that start there.
    pub initial_data: Vec<(u64, Vec<u8>)>,
    pub shared: Vec<SharedVariable>,
    /// Indexed like the program's functions.
    pub uses: Vec<Uses>,
    /// The line and name by which each function was first called or had its address taken.
    pub references: BTreeMap<u32, (u32, &'t str)>,
    pub frame_align: u64,
    /// The function and the line being decoded.
    pub function: u32,
    pub line: u32,
    /// Also bounded by the text's length, so that a short text cannot take much memory.
    most_instructions: usize,
    frame_end: u32,
    literal_slots: HashMap<(u64, bool), Slot>,
    /// Scratch registers of the current function, and how many this statement has taken.
    scratch: Vec<u32>,
    scratch_taken: usize,
}

/// Puts an object after `end`, unless that passes `limit`.
pub(crate) fn place(end: &mut u32, size: u64, align: u64, limit: u32) -> Option<Span> {
    let offset = u64::from(*end).next_multiple_of(align);
    *end = offset
        .checked_add(size)
        .filter(|&end| end <= limit.into())? as u32;
    Some(Span {
        offset: offset as u32,
        size: size as u32,
    })
}

impl<'t> Builder<'t> {
    pub fn new(data_address: u64, text_bytes: usize) -> Self {
        let program = Program {
            literals: vec![[0; LANES], std::array::from_fn(|lane| lane as u32)],
            first_function_address: data_address + 2 * limits::MODULE_DATA_BYTES,
            ..Program::default()
        };
        Self {
            program,
            data_address,
            frame_align: 16,
            most_instructions: limits::INSTRUCTIONS.min(text_bytes + 1024),
            ..Self::default()
        }
    }

    pub fn declare_function(
        &mut self,
        name: &'t str,
        mut function: Function,
    ) -> Result<u32, String> {
        if let Some(Symbol::Function(index)) = self.scopes.find(name)? {
            let earlier = &self.program.functions[index as usize];
            let same = (earlier.is_kernel, &earlier.parameters, earlier.result)
                == (function.is_kernel, &function.parameters, function.result);
            return same
                .then_some(index)
                .ok_or_else(|| format!("`{name}` was declared differently"));
        }
        let sizes: Vec<_> = function.parameters.iter().map(|span| span.size).collect();
        function.body = match (name, &sizes[..], function.result.map(|span| span.size)) {
            ("vprintf", [8, 8], Some(4)) => Body::Printf,
            ("__assertfail", [8, 8, 4, 8, 8], None) => Body::AssertFail,
            _ => Body::Declared,
        };
        let index = self.program.functions.len() as u32;
        self.scopes.define(name, Symbol::Function(index))?;
        self.program.functions.push(function);
        self.uses.push(Uses::default());
        Ok(index)
    }

    /// Opens a function's outermost scope, and returns where its code starts.
    pub fn begin_function(&mut self, index: u32, name: &str) -> Result<u32, String> {
        self.function = index;
        let start = self.next_instruction();
        if std::mem::replace(&mut self.current().body, Body::At(start)) != Body::Declared {
            return Err(format!("`{name}` is defined twice"));
        }
        self.scratch.clear();
        self.scopes.rows = Slot::FIRST_FREE_ROW;
        self.open_scope().map(|()| start)
    }

    pub fn current(&mut self) -> &mut Function {
        &mut self.program.functions[self.function as usize]
    }

    pub fn current_uses(&mut self) -> &mut Uses {
        &mut self.uses[self.function as usize]
    }

    pub fn open_scope(&mut self) -> Result<(), String> {
        self.scopes.open(self.frame_end)
    }

    /// Resolves the scope's branches, and ends the function if it was the outermost.
    pub fn close_scope(&mut self) -> Result<(), String> {
        let scope = self.scopes.close();
        self.frame_end = scope.frame_start;
        for jump in scope.jumps {
            if let Some(&target) = scope.labels.get(jump.label) {
                self.program.instructions[jump.instruction].op = Op::Branch(target);
            } else if self.scopes.in_function() {
                self.scopes.innermost().jumps.push(jump);
            } else {
                self.line = self.program.lines[jump.instruction];
                return Err(format!("the label `{}` is not defined", jump.label));
            }
        }
        if !self.scopes.in_function() {
            self.current().rows = self.scopes.rows;
            if let Body::At(start) = self.current().body {
                isa::fuse(&mut self.program.instructions[start as usize..], start);
            }
            let op = self.return_op();
            self.emit(op, Slot::TRUE, &[], Mode::default())?;
        }
        Ok(())
    }

    pub fn return_op(&mut self) -> Op {
        if self.current().is_kernel {
            Op::Exit
        } else {
            Op::Return(self.function)
        }
    }

    pub fn frame_variable(&mut self, size: u64, align: u64) -> Result<Span, String> {
        let span = place(&mut self.frame_end, size, align, limits::STACK_BYTES)
            .ok_or_else(|| format!("local memory exceeds {} bytes", limits::STACK_BYTES))?;
        self.frame_align = self.frame_align.max(align);
        self.current().frame_bytes = self.current().frame_bytes.max(span.offset + span.size);
        Ok(span)
    }

    pub fn shared_variable(&mut self, size: Option<u64>, align: u64) -> Symbol {
        let variable = self.shared.len() as u32;
        self.shared.push(SharedVariable { size, align });
        Symbol::Shared { variable }
    }

    pub fn function_address(&mut self, index: u32, name: &'t str) -> Result<u64, String> {
        if self.program.functions[index as usize].is_kernel {
            return Err(format!(
                "the kernel `{name}` cannot be called or have its address taken"
            ));
        }
        self.references.entry(index).or_insert((self.line, name));
        Ok(self.program.first_function_address + u64::from(index))
    }

    pub fn literal(&mut self, value: u64, bits: u32) -> Result<Slot, String> {
        let wide = bits == 64;
        let value = if wide {
            value
        } else {
            value & u64::from(u32::MAX)
        };
        if let Some(&slot) = self.literal_slots.get(&(value, wide)) {
            return Ok(slot);
        }
        let rows = &mut self.program.literals;
        if rows.len() >= limits::LITERALS {
            return Err(format!(
                "the module has more than {} literals",
                limits::LITERALS
            ));
        }
        let slot = Slot::literal(rows.len() as u32, bits);
        rows.push([value as u32; LANES]);
        rows.extend(wide.then_some([(value >> 32) as u32; LANES]));
        self.literal_slots.insert((value, wide), slot);
        Ok(slot)
    }

    pub fn begin_statement(&mut self, line: u32) {
        self.line = line;
        self.scratch_taken = 0;
    }

    /// A register that is free until the next statement.
    pub fn scratch(&mut self, bits: u32) -> Result<Slot, String> {
        if self.scratch_taken == self.scratch.len() {
            self.scratch.push(self.scopes.rows);
            self.scopes.new_register(64)?;
        }
        self.scratch_taken += 1;
        Ok(Slot::register(self.scratch[self.scratch_taken - 1], bits))
    }

    pub fn next_instruction(&self) -> u32 {
        self.program.instructions.len() as u32
    }

    pub fn emit(&mut self, op: Op, guard: Slot, used: &[Slot], mode: Mode) -> Result<(), String> {
        if self.program.instructions.len() >= self.most_instructions {
            return Err(format!(
                "the module decodes to more than {} instructions",
                self.most_instructions
            ));
        }
        let slots = std::array::from_fn(|index| used.get(index).copied().unwrap_or(Slot::ZERO));
        self.program.instructions.push(Instruction {
            op,
            guard,
            operands: Operands { slots, mode },
        });
        self.program.lines.push(self.line);
        Ok(())
    }

    pub fn emit_jump(&mut self, label: &'t str, guard: Slot) -> Result<(), String> {
        let instruction = self.program.instructions.len();
        self.emit(Op::Trap, guard, &[], Mode::default())?;
        self.scopes
            .innermost()
            .jumps
            .push(Jump { label, instruction });
        Ok(())
    }
}
