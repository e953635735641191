//! Numbering that delivers each message exactly once, in order, over any number of connections.

use std::collections::VecDeque;

use crate::WireError;

/// Messages that the peer is not yet known to have.
#[derive(Debug)]
pub struct Unacknowledged<M> {
    acknowledged: u64,
    messages: VecDeque<M>,
}

impl<M> Default for Unacknowledged<M> {
    fn default() -> Self {
        Self {
            acknowledged: 0,
            messages: VecDeque::new(),
        }
    }
}

impl<M> Unacknowledged<M> {
    /// The number of the last message that the peer has.
    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// The number of the last message pushed.
    pub fn last(&self) -> u64 {
        self.acknowledged + self.messages.len() as u64
    }

    pub fn push(&mut self, message: M) {
        self.messages.push_back(message);
    }

    /// The messages from `number` on.
    pub fn from(&self, number: u64) -> impl Iterator<Item = &M> {
        let skipped = number.saturating_sub(self.acknowledged + 1) as usize;
        self.messages.range(skipped.min(self.messages.len())..)
    }

    /// Lets go of the messages up to `received`, and hands them back. A stale number frees none.
    pub fn acknowledge(&mut self, received: u64) -> Result<impl Iterator<Item = M>, WireError> {
        if received > self.last() {
            return Err(WireError::AcknowledgesUnsent {
                acknowledged: received,
                sent: self.last(),
            });
        }
        let freed = received.saturating_sub(self.acknowledged);
        self.acknowledged += freed;
        Ok(self.messages.drain(..freed as usize))
    }
}

/// The number of the last message taken from the peer.
#[derive(Debug, Default, Clone, Copy)]
pub struct Received(u64);

impl Received {
    pub fn last(self) -> u64 {
        self.0
    }

    /// Whether message `number` is new. One that was sent again after a cut is not.
    pub fn accept(&mut self, number: u64) -> Result<bool, WireError> {
        let expected = self.0 + 1;
        if number > expected {
            return Err(WireError::Gap {
                expected,
                got: number,
            });
        }
        self.0 = self.0.max(number);
        Ok(number == expected)
    }
}
