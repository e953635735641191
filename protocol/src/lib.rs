//! Internal to Farwarp: wire types, limits and sequencing. No I/O and no clock.
//!
//! The bytes that this crate reads and writes are stable; its Rust items are not.
//! `docs/protocol.md` in the repository describes the bytes.
//!
//! A WebSocket message is an [`envelope`] followed by [`record`]s. The client sends [`command`]s,
//! written by an [`Encoder`] and read by a [`Decoder`]; the gateway sends [`reply`]s. Either side
//! sends [`control`] records.

#![forbid(unsafe_code)]

pub mod args;
mod code;
pub mod command;
pub mod control;
pub mod credit;
mod decoder;
mod encoder;
pub mod envelope;
pub mod handshake;
mod history;
mod ids;
pub mod limits;
mod patch;
pub mod record;
pub mod reply;
pub mod sequence;

pub use code::Code;
pub use decoder::Decoder;
pub use encoder::Encoder;
pub use ids::{EventId, FunctionId, GraphId, ModuleId, Op, Queue, Site, StreamId};

/// Bytes from the peer that break the protocol. The session cannot go on after one.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("the message ends in the middle of {0}")]
    Truncated(&'static str),
    #[error("a number does not fit in 32 bits")]
    NumberTooLarge,
    #[error("a `{0}` record fails validation")]
    InvalidArchive(&'static str),
    #[error("a back-reference reaches {distance} commands back, and the history holds {held}")]
    BeyondHistory { distance: usize, held: usize },
    #[error("a repeat of {0} commands is out of range")]
    RepeatCount(u32),
    #[error("a patch does not produce a whole command")]
    BadPatch,
    #[error("message {got} arrived where message {expected} was due")]
    Gap { expected: u64, got: u64 },
    #[error("the peer acknowledges message {acknowledged}, and only {sent} were sent")]
    AcknowledgesUnsent { acknowledged: u64, sent: u64 },
}
