//! Records about the connection itself. They travel in unnumbered messages and need no credit.

use crate::Code;
use crate::record::records;

/// A connection is dead once this many heartbeats have passed without a byte from it.
pub const SILENT_BEATS: u32 = 4;

records! {
    /// Any control record.
    enum Control;

    /// `sent_ns` is the sender's own clock.
    1 => Ping { sent_ns: u64 }
    /// Answers the latest ping. `clock_ns` is the answerer's own clock.
    2 => Pong { sent_ns: u64, clock_ns: u64 }
    /// The sender has ended the session for good.
    3 => Goodbye { code: Code, message: String }
}
