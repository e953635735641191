//! How much the client may send that the gateway has not yet taken off its queue.
//!
//! Bytes bound the gateway's memory. Commands are counted too, since a few bytes can stand for a
//! million launches, and a producer should not run minutes ahead of the device.

/// What a numbered message with `body_len` bytes of records costs. The surcharge stands for the
/// bookkeeping, so that a flood of tiny messages is bounded as well.
pub fn message_cost(body_len: usize) -> u64 {
    body_len as u64 + 256
}

/// One window of credit, as the client sees it.
#[derive(Debug, Clone, Copy)]
pub struct Window {
    size: u64,
    spent: u64,
    returned: u64,
}

impl Window {
    pub fn new(size: u64) -> Self {
        Self {
            size,
            spent: 0,
            returned: 0,
        }
    }

    #[inline]
    pub fn room(&self) -> u64 {
        self.size.saturating_sub(self.spent - self.returned)
    }

    #[inline]
    pub fn spend(&mut self, amount: u64) {
        self.spent += amount;
    }

    /// Takes a total from [`Progress`](crate::reply::Progress).
    pub fn returned(&mut self, total: u64) {
        self.returned = total.clamp(self.returned, self.spent);
    }
}
