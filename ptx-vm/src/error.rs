//! What can go wrong, from loading a module to running it.

use thiserror::Error;

/// Why a module was refused.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[error("line {line}: {message}")]
pub struct LoadError {
    /// Line of the PTX text, from 1.
    pub line: u32,
    /// The cause, with the instruction or directive at fault.
    pub message: String,
}

impl LoadError {
    pub(crate) fn new(line: u32, message: impl Into<String>) -> Self {
        // The message quotes the text, in which one word can be megabytes long.
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(400));
        Self { line, message }
    }
}

/// Why a launch was refused before it ran.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[error("{0}")]
pub struct LaunchError(pub(crate) String);

/// Why memory could not be mapped or reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Error)]
pub enum MemoryError {
    /// The first address of an access that nothing backs.
    #[error("address {0:#x} is not mapped")]
    Unmapped(u64),
    /// A range that cannot be mapped or unmapped.
    #[error("{len} bytes at {address:#x} are misaligned, out of range or already mapped")]
    BadRange {
        /// Start of the range.
        address: u64,
        /// Its length in bytes.
        len: u64,
    },
    /// The host refused this many bytes.
    #[error("the host has no room for {0} bytes")]
    OutOfMemory(u64),
}

/// What ended a kernel, and where.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[error("{kind} (kernel `{kernel}`, PTX line {line}, block {block:?}, thread {thread:?})")]
pub struct Fault {
    /// What happened.
    pub kind: FaultKind,
    /// The kernel's name.
    pub kernel: String,
    /// Line of the PTX text.
    pub line: u32,
    /// Index of the block.
    pub block: [u32; 3],
    /// Index of the thread in its block.
    pub thread: [u32; 3],
}

/// The ways in which a kernel can fail.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
pub enum FaultKind {
    /// An access outside the memory that the thread may use.
    #[error("illegal address: {0}")]
    IllegalAddress(String),
    /// An access at an address that is no multiple of its size.
    #[error("misaligned address: {0}")]
    MisalignedAddress(String),
    /// A `trap` or `brkpt` instruction.
    #[error("the kernel executed a trap")]
    Trap,
    /// A failed `assert`, with its place and expression.
    #[error("{0}")]
    Assert(String),
    /// Calls nested too deeply, or the launch's threads need too much host memory.
    #[error("stack overflow")]
    StackOverflow,
    /// A call or jump through a value that names no fitting target.
    #[error("call or jump to the invalid target {0:#x}")]
    InvalidTarget(u64),
    /// Threads wait at a barrier or warp-wide instruction for others that will never come.
    #[error("threads wait at a barrier that the others cannot reach")]
    Deadlock,
}
