//! Calls and returns. Each lane has its own stack, so lanes may be in different calls.

use super::access::{Spaces, decode};
use super::warp::{Frame, Path, Warp};
use super::{Outcome, Surroundings, coordinates, mishap, printf};
use crate::code::{Body, CallSite, Function, Program};
use crate::error::FaultKind;
use crate::module::Span;
use crate::registers::{LANES, Mask, Slot, first_lane, lanes, lanes_where};
use crate::types::Type;

/// What one thread's `printf` costs beside its text, in instructions.
const PRINTF_FUEL: i64 = 100;

impl Frame {
    /// The frame after this one, which belongs to `function`.
    fn after(self, function: &Function) -> Self {
        Self {
            first_row: self.first_row + function.rows,
            first_byte: self.first_byte + function.frame_bytes,
        }
    }

    fn before(self, caller: &Function) -> Self {
        Self {
            first_row: self.first_row - caller.rows,
            first_byte: self.first_byte - caller.frame_bytes,
        }
    }

    fn locate(self, span: Span) -> Span {
        Span {
            offset: self.first_byte + span.offset,
            ..span
        }
    }
}

impl Warp {
    pub fn call(
        &mut self,
        path: Path,
        site_index: u32,
        callee: Slot,
        around: &mut Surroundings<'_>,
    ) -> Outcome<()> {
        let program = &*around.kernel.program;
        let site = &program.calls[site_index as usize];
        let frame = path.frame.after(&program.functions[site.caller as usize]);
        let mut rest = path.mask;
        while rest != 0 {
            let (address, mask) = self.take_alike(program, path.frame, callee, &mut rest);
            let index = usize::try_from(address.wrapping_sub(program.first_function_address));
            let function = index.ok().and_then(|index| program.functions.get(index));
            let function = function.filter(|function| {
                !function.is_kernel && function.accepts(&site.arguments, site.result)
            });
            match function.map(|function| (function, function.body)) {
                Some((function, Body::At(pc))) => {
                    if !self.storage.reserve(frame.after(function), around.grid) {
                        return mishap(FaultKind::StackOverflow, first_lane(mask));
                    }
                    // The arguments are copied in, and later the result out.
                    around.grid.fuel -= i64::from(function.frame_bytes / 16);
                    for (&from, &to) in site.arguments.iter().zip(&function.parameters) {
                        self.copy_local(path.frame.locate(from), frame.locate(to), mask);
                    }
                    self.storage.registers(program, frame).broadcast(
                        Slot::CALL_SITE,
                        site_index.into(),
                        mask,
                    );
                    self.paths.push(Path {
                        pc,
                        mask,
                        frame,
                        ..path
                    });
                }
                Some((_, body @ (Body::Printf | Body::AssertFail))) => {
                    lanes(mask).try_for_each(|lane| {
                        self.call_builtin(body, site, path.frame, lane, around)
                    })?;
                    self.paths.push(Path {
                        pc: site.resume_at,
                        mask,
                        ..path
                    });
                }
                _ => return mishap(FaultKind::InvalidTarget(address), first_lane(mask)),
            }
        }
        Ok(())
    }

    pub fn leave(&mut self, path: Path, function: u32, program: &Program) {
        let mut rest = path.mask;
        while rest != 0 {
            let (site, mask) = self.take_alike(program, path.frame, Slot::CALL_SITE, &mut rest);
            let site = &program.calls[site as usize];
            let frame = path.frame.before(&program.functions[site.caller as usize]);
            if let Some((from, to)) = program.functions[function as usize].result.zip(site.result) {
                self.copy_local(path.frame.locate(from), frame.locate(to), mask);
            }
            self.paths.push(Path {
                pc: site.resume_at,
                mask,
                frame,
                ..path
            });
        }
    }

    /// Takes from `rest` the lanes that agree with its first on a register, and returns both.
    fn take_alike(
        &mut self,
        program: &Program,
        frame: Frame,
        slot: Slot,
        rest: &mut Mask,
    ) -> (u64, Mask) {
        let registers = self.storage.registers(program, frame);
        let source = registers.source::<u64>(slot);
        let value: u64 = source.at(first_lane(*rest));
        let alike = *rest & lanes_where(|lane| source.at::<u64>(lane) == value);
        *rest &= !alike;
        (value, alike)
    }

    fn copy_local(&mut self, from: Span, to: Span, mask: Mask) {
        for lane in lanes(mask) {
            self.storage.stacks[lane].copy_within(from.range(), to.offset as usize);
        }
    }

    fn call_builtin(
        &mut self,
        body: Body,
        site: &CallSite,
        frame: Frame,
        lane: usize,
        around: &mut Surroundings<'_>,
    ) -> Outcome<()> {
        let stacks = &mut *self.storage.stacks;
        let argument = |&span: &Span| {
            decode(
                &stacks[lane][frame.locate(span).range()],
                if span.size == 8 { Type::U64 } else { Type::U32 },
            )
        };
        let arguments: Vec<u64> = site.arguments.iter().map(argument).collect();
        let mut spaces = Spaces { around, stacks };
        if body == Body::Printf {
            let (text, consumed) = printf::format(&mut spaces, lane, arguments[0], arguments[1])?;
            around.grid.print(&text);
            around.grid.fuel -= PRINTF_FUEL + text.len() as i64;
            if let Some(result) = site.result {
                stacks[lane][frame.locate(result).range()].copy_from_slice(&consumed.to_le_bytes());
            }
            return Ok(());
        }
        let mut string =
            |index: usize| printf::read_string(&mut spaces, lane, arguments[index], usize::MAX);
        let (condition, file, line, function) = (string(0)?, string(1)?, arguments[2], string(3)?);
        let rank = u64::from(self.index) * LANES as u64 + lane as u64;
        let ([bx, by, bz], [x, y, z]) = (
            around.block_index,
            coordinates(rank, around.grid.shape.block),
        );
        around.grid.print(&format!(
            "{file}:{line}: {function}: block: [{bx},{by},{bz}], thread: [{x},{y},{z}] Assertion `{condition}` failed.\n"
        ));
        mishap(
            FaultKind::Assert(format!("{file}:{line}: assertion `{condition}` failed")),
            lane,
        )
    }
}
