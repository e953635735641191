//! Internal to Farwarp: a resumable message channel over WebSocket.
//!
//! One thread drives a [`Channel`]; any thread sends through its [`Sender`], and one that
//! waits for an answer can stand in through a [`Helper`]. Each message arrives exactly once and in
//! order, however often the socket is replaced.
//!
//! tungstenite does the handshake and the frame headers. Payloads bypass it, because it would copy
//! each into its own buffer and clear another before each read. Here a message is written to the
//! socket from the buffer that is kept for resending, and read straight into its final place.

mod channel;
mod clock;
mod connection;
mod engine;
mod frame;
mod loan;
mod pool;
mod reader;
mod sender;
mod spin;

use std::io::{Read, Write};
use std::net::TcpStream;

pub use channel::{Channel, Event, channel};
pub use frame::Outgoing;
pub use loan::Helper;
pub use reader::Incoming;
pub use sender::{Sender, Stats};
pub use spin::Spin;

/// Which end of the WebSocket this is. Clients mask what they send.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Client,
    Gateway,
}

/// Keeps a value that one thread polls off the cache lines that others write.
#[derive(Default)]
#[repr(align(128))]
pub struct Padded<T>(pub T);

impl<T> std::ops::Deref for Padded<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// A byte stream whose upgrade is done. The channel makes it non-blocking.
///
/// `read` returns `WouldBlock` only when nothing is buffered, and `flush` returns it while
/// anything is. A blocked write must not stop reads.
pub trait Socket: Read + Write + Send {
    /// The socket underneath, to wait on.
    fn stream(&self) -> &TcpStream;
}

impl Socket for TcpStream {
    fn stream(&self) -> &TcpStream {
        self
    }
}
