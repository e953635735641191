//! Sizes that both sides rely on. Limits that an operator can change come in the greeting.

/// The most bulk data in one record. Large enough to hide the cost of a message and a driver
/// call, small enough to stay in a core's cache and to get through between two cuts of a slow link.
pub const CHUNK_BYTES: usize = 256 * 1024;

/// The largest WebSocket message, envelope included.
pub const MESSAGE_BYTES: usize = 1024 * 1024;

/// CUDA's limit on one kernel's parameters.
pub const PARAM_BYTES: usize = 32_764;

/// The longest name of a kernel or global.
pub const NAME_BYTES: usize = 16 * 1024;

/// The most commands that one repeat stands for.
pub const REPEAT_COMMANDS: u32 = 1 << 16;

/// Back-references reach the latest commands that fit both of these: a loop of several thousand
/// launches, in little enough memory to stay in a core's cache.
pub const HISTORY_COMMANDS: usize = 8 * 1024;
pub const HISTORY_BYTES: usize = 512 * 1024;

/// A longer record does not enter the history.
pub const HISTORY_RECORD_BYTES: usize = 8 * 1024;

/// How deep child graphs and loops may nest.
pub const GRAPH_DEPTH: u32 = 16;
