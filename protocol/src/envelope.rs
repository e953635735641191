//! The start of every WebSocket message: two little-endian `u64`s.

use crate::WireError;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Envelope {
    /// Counts from 1 in each direction. 0 marks a message of [`control`](crate::control) records.
    pub number: u64,
    /// The sender has every message up to this number, so the reader may let go of those.
    pub received: u64,
}

impl Envelope {
    pub const BYTES: usize = 16;

    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        (u128::from(self.received) << 64 | u128::from(self.number)).to_le_bytes()
    }

    /// Splits a message into its envelope and its records.
    pub fn split(message: &[u8]) -> Result<(Self, &[u8]), WireError> {
        let (head, body) = message
            .split_first_chunk()
            .ok_or(WireError::Truncated("its envelope"))?;
        let both = u128::from_le_bytes(*head);
        Ok((
            Self {
                number: both as u64,
                received: (both >> 64) as u64,
            },
            body,
        ))
    }
}
