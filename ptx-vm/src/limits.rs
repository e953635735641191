//! What the machine accepts. Where CUDA has a limit, this is the one of compute capability 9.0.

/// Bytes of PTX text in a module.
pub const TEXT_BYTES: usize = 64 << 20;
/// Decoded instructions in a module.
pub const INSTRUCTIONS: usize = 1 << 21;
/// Distinct literals in a module; a 64-bit one counts twice.
pub const LITERALS: usize = 1 << 18;
/// Names in scope at once: functions and variables, or one block's registers and labels.
pub const NAMES: usize = 1 << 18;
/// Depth of nested braces.
pub const NESTING: usize = 64;
/// Bytes of a module's `.global` and `.const` variables.
pub const MODULE_DATA_BYTES: u64 = 1 << 30;
/// The strictest alignment that a variable may ask for.
pub const ALIGNMENT: u64 = 4096;

/// Bytes of a kernel's parameters.
pub const PARAMETER_BYTES: u32 = 32_764;
/// Bytes of shared memory that a kernel may declare.
pub const STATIC_SHARED_BYTES: u32 = 48 << 10;
/// Bytes of static and dynamic shared memory in a block.
pub const SHARED_BYTES: u32 = 227 << 10;
/// Threads in a block.
pub const BLOCK_THREADS: u32 = 1024;
/// Extent of a block along each axis.
pub const BLOCK_DIM: [u32; 3] = [1024, 1024, 64];
/// Extent of a grid along each axis.
pub const GRID_DIM: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
/// Blocks that can be under way at once, and so the size of a cooperative launch.
pub const RESIDENT_BLOCKS: u32 = 64;

/// Bytes of local memory in a thread, over all its calls.
pub const STACK_BYTES: u32 = 512 << 10;
/// 32-bit registers in a thread, over all its calls.
pub const STACK_REGISTERS: u32 = 1 << 17;
/// Host memory for the registers and stacks of one launch.
pub const THREAD_STATE_BYTES: usize = 1 << 30;
/// Bytes of `printf` text that wait to be collected; more is dropped.
pub const OUTPUT_BYTES: usize = 1 << 20;
