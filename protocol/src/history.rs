//! The latest commands, as records. Both sides keep the same ones, so that a command can be sent
//! as a reference to an earlier one.

use std::collections::VecDeque;
use std::ops::Range;

use crate::limits::{HISTORY_BYTES, HISTORY_COMMANDS, HISTORY_RECORD_BYTES};

pub(crate) struct History {
    /// Twice the history's size, so that sliding it down is rare. It never reallocates.
    bytes: Vec<u8>,
    /// Where each record starts, counting the bytes that have slid out.
    starts: VecDeque<u64>,
    slid: u64,
    pushed: u64,
}

impl Default for History {
    fn default() -> Self {
        Self {
            bytes: Vec::with_capacity(2 * HISTORY_BYTES),
            starts: VecDeque::with_capacity(HISTORY_COMMANDS),
            slid: 0,
            pushed: 0,
        }
    }
}

impl History {
    pub fn len(&self) -> usize {
        self.starts.len()
    }

    /// How many records have ever entered.
    #[inline]
    pub fn pushed(&self) -> u64 {
        self.pushed
    }

    /// The record `distance` back, where 1 is the latest.
    #[inline]
    pub fn get(&self, distance: usize) -> Option<&[u8]> {
        let index = self.starts.len().checked_sub(distance)?;
        let start = *self.starts.get(index)?;
        let end = self.starts.get(index + 1).copied().unwrap_or(self.end());
        Some(&self.bytes[self.offsets(start..end)])
    }

    /// Adds the record, unless it is too long to belong here.
    #[inline]
    pub fn push(&mut self, record: &[u8]) {
        if record.len() > HISTORY_RECORD_BYTES {
            return;
        }
        let end = self.end();
        while let Some(&oldest) = self.starts.front()
            && (self.starts.len() == HISTORY_COMMANDS
                || (end - oldest) as usize + record.len() > HISTORY_BYTES)
        {
            self.starts.pop_front();
        }
        if self.bytes.len() + record.len() > self.bytes.capacity() {
            let oldest = self.starts.front().copied().unwrap_or(end);
            self.bytes.drain(self.offsets(self.slid..oldest));
            self.slid = oldest;
        }
        self.starts.push_back(end);
        self.bytes.extend_from_slice(record);
        self.pushed += 1;
    }

    #[inline]
    fn end(&self) -> u64 {
        self.slid + self.bytes.len() as u64
    }

    #[inline]
    fn offsets(&self, range: Range<u64>) -> Range<usize> {
        (range.start - self.slid) as usize..(range.end - self.slid) as usize
    }
}
