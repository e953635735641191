//! The decoded form of a module. One PTX instruction becomes one or a few of these.

use crate::float::Round;
use crate::module::Span;
use crate::registers::{Mask, Registers, Row, Slot};
use crate::types::Type;

/// Computes all 32 lanes in a loop that the compiler vectorises.
pub(crate) type VectorFn = fn(&mut Registers<'_>, &Operands, Mask);
/// Computes one lane from the bits of up to four sources. For the rarer instructions.
pub(crate) type ScalarFn = fn(Mode, [u64; 4]) -> u64;

pub(crate) struct Instruction {
    pub op: Op,
    /// The predicate that selects the lanes that take part.
    pub guard: Slot,
    pub operands: Operands,
}

pub(crate) struct Operands {
    /// Unless an [`Op`] says otherwise, the destination and then the sources.
    pub slots: [Slot; 5],
    pub mode: Mode,
}

/// An instruction's modifiers.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Mode {
    pub ty: Type,
    /// The source type of a conversion.
    pub from: Type,
    pub round: Round,
    pub flush_subnormals: bool,
    pub saturate: bool,
    pub relu: bool,
    /// A small literal that is folded into the instruction, such as a shift count.
    pub immediate: u8,
    pub fusion: Fusion,
}

/// The part that an instruction may play in a fused multiply-add.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Fusion {
    #[default]
    Never,
    Product,
    Sum,
    Difference,
}

#[derive(Clone, Copy)]
pub(crate) enum Op {
    Vector(VectorFn),
    Scalar(ScalarFn),
    Special(Special),
    /// Reads a kernel parameter at this offset.
    Parameter(u32),
    /// The local address of this offset in the current call's frame.
    FrameAddress(u32),
    /// The shared address of this variable, which depends on the kernel.
    SharedAddress(u32),
    /// Slots: the address, then each element.
    Load(Access),
    /// Slots: the address, then each element.
    Store(Access),
    /// Slots: the address, the destination, two sources. The function gets the old value first.
    Atomic(Access, ScalarFn),
    Branch(u32),
    /// An index into [`Program::calls`]. Slots: the callee's address.
    Call(u32),
    /// Leaves the function with this index.
    Return(u32),
    Exit,
    Trap,
    /// Slots: nanoseconds.
    Sleep,
    /// Slots: the destination, the barrier's number, a thread count or zero, a predicate.
    Barrier(Barrier),
    /// Slots: the destination, a predicate result, the member mask, a value, a source lane.
    Collective(Collective),
}

impl Op {
    /// Whether the lanes that a guard turns off can simply sit the instruction out.
    pub fn takes_guard(self) -> bool {
        !matches!(
            self,
            Self::Call(_)
                | Self::Return(_)
                | Self::Exit
                | Self::Trap
                | Self::Sleep
                | Self::Barrier(_)
                | Self::Collective(_)
        )
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Space {
    Generic,
    /// Constants live here too.
    Global,
    Shared,
    Local,
    Parameter,
}

/// Each of these shows one of a launch's own memories in the generic address space.
pub(crate) mod window {
    pub const BYTES: u64 = 1 << 32;
    pub const SHARED: u64 = 0x6000_0000_0000;
    pub const LOCAL: u64 = 0x6100_0000_0000;
    pub const PARAMETERS: u64 = 0x6200_0000_0000;
    /// The words on which the blocks of a cooperative launch meet.
    pub const GRID_BARRIER: u64 = 0x6300_0000_0000;
}

impl Space {
    /// What turns an address in this space into a generic one.
    pub fn generic_offset(self) -> u64 {
        match self {
            Self::Shared => window::SHARED,
            Self::Local => window::LOCAL,
            Self::Generic | Self::Global | Self::Parameter => 0,
        }
    }

    /// The space that a generic address points into.
    pub fn of(address: u64) -> Self {
        match address & !(window::BYTES - 1) {
            window::SHARED => Self::Shared,
            window::LOCAL => Self::Local,
            window::PARAMETERS => Self::Parameter,
            _ => Self::Global,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub space: Space,
    pub offset: u64,
    pub elements: u8,
    /// Whether a loop around this access may be waiting for another thread.
    pub polls: bool,
}

/// A value that the machine supplies. Those with a number have one for each axis.
#[derive(Clone, Copy)]
pub(crate) enum Special {
    ThreadIndex(u8),
    BlockDim(u8),
    BlockIndex(u8),
    GridDim(u8),
    Warp,
    ActiveMask,
    DynamicSharedBytes,
    TotalSharedBytes,
    GridBarrier,
    Clock,
    GlobalTimer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Barrier {
    Sync,
    Arrive,
    Count,
    All,
    Any,
}

/// An instruction on which the lanes of a warp meet.
#[derive(Clone, Copy)]
pub(crate) enum Collective {
    Sync,
    Shuffle,
    Ballot,
    All,
    Any,
    Uniform,
    MatchAny,
    MatchAll,
    Elect,
    Reduce(ScalarFn),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Body {
    Declared,
    /// The index of the first instruction.
    At(u32),
    Printf,
    AssertFail,
}

/// A kernel or device function. A device function's parameters lie in its frame.
pub(crate) struct Function {
    pub body: Body,
    pub is_kernel: bool,
    pub parameters: Vec<Span>,
    pub result: Option<Span>,
    /// Rows of registers and bytes of local memory that one call needs.
    pub rows: u32,
    pub frame_bytes: u32,
}

impl Function {
    /// Whether these have the sizes of the function's parameters and result.
    pub fn accepts(&self, arguments: &[Span], result: Option<Span>) -> bool {
        let size = |span: &Span| span.size;
        self.parameters
            .iter()
            .map(size)
            .eq(arguments.iter().map(size))
            && self.result.as_ref().map(size) == result.as_ref().map(size)
    }
}

/// One `call` instruction, with the places of its arguments in the caller's frame.
pub(crate) struct CallSite {
    pub caller: u32,
    pub arguments: Vec<Span>,
    pub result: Option<Span>,
    pub resume_at: u32,
}

/// All the code of a module.
#[derive(Default)]
pub(crate) struct Program {
    pub instructions: Vec<Instruction>,
    /// The line of PTX text behind each instruction.
    pub lines: Vec<u32>,
    pub literals: Vec<Row>,
    pub functions: Vec<Function>,
    pub calls: Vec<CallSite>,
    /// A function's address is this plus its index.
    pub first_function_address: u64,
}
