//! The latest commands, as records. Both sides keep the same ones, so that a command can be sent
//! as a reference to an earlier one.

use crate::limits::{HISTORY_BYTES, HISTORY_COMMANDS, HISTORY_RECORD_BYTES};

/// A repeat shares bytes that are at most one history old, and then stays for at most another.
/// The gap where a record did not fit before the ring's end counts too.
const RING_BYTES: usize = 2 * HISTORY_BYTES + 4 * HISTORY_RECORD_BYTES;

#[derive(Clone, Copy, Default)]
struct Entry {
    /// Into the ring.
    offset: u32,
    len: u32,
}

pub(crate) struct History {
    /// A loop's records are stored once, so a loop stays in the nearest cache.
    ring: Box<[u8]>,
    head: usize,
    entries: Box<[Entry; HISTORY_COMMANDS]>,
    pushed: u64,
    held: usize,
    held_bytes: usize,
}

impl Default for History {
    fn default() -> Self {
        let entries = vec![Entry::default(); HISTORY_COMMANDS].try_into();
        Self {
            ring: vec![0; RING_BYTES].into(),
            head: 0,
            entries: entries.unwrap_or_else(|_| unreachable!("the lengths agree")),
            pushed: 0,
            held: 0,
            held_bytes: 0,
        }
    }
}

impl History {
    pub fn len(&self) -> usize {
        self.held
    }

    /// How many records have ever entered.
    #[inline]
    pub fn pushed(&self) -> u64 {
        self.pushed
    }

    /// The record `distance` back, where 1 is the latest.
    #[inline]
    pub fn get(&self, distance: usize) -> Option<&[u8]> {
        let Entry { offset, len } = (1..=self.held)
            .contains(&distance)
            .then(|| self.entry(distance))?;
        Some(&self.ring[offset as usize..][..len as usize])
    }

    /// Adds the record, unless it is too long to belong here.
    #[inline]
    pub fn push(&mut self, record: &[u8]) {
        if record.len() <= HISTORY_RECORD_BYTES {
            let entry = self.claim(record.len());
            self.ring[entry.offset as usize..][..record.len()].copy_from_slice(record);
            self.add(entry);
        }
    }

    /// Adds the record `distance` back once more, and returns it. It must be there.
    #[inline]
    pub fn repeat(&mut self, distance: usize) -> &[u8] {
        let mut entry = self.entry(distance);
        let (start, len) = (entry.offset as usize, entry.len as usize);
        let age = if start < self.head {
            self.head - start
        } else {
            self.head + self.ring.len() - start
        };
        if age > HISTORY_BYTES {
            entry = self.claim(len);
            self.ring
                .copy_within(start..start + len, entry.offset as usize);
        }
        self.add(entry);
        &self.ring[entry.offset as usize..][..len]
    }

    /// Adds the record `distance` back with `end` for its last bytes, and returns it. It must be
    /// there, and be that long.
    #[inline(always)]
    pub fn push_with_end(&mut self, distance: usize, end: &[u8]) -> &[u8] {
        let old = self.entry(distance);
        let (start, len) = (old.offset as usize, old.len as usize);
        let entry = self.claim(len);
        self.add(entry);
        let (offset, kept) = (entry.offset as usize, len - end.len());
        self.ring.copy_within(start..start + kept, offset);
        let record = &mut self.ring[offset..][..len];
        record[kept..].copy_from_slice(end);
        record
    }

    #[inline]
    fn entry(&self, distance: usize) -> Entry {
        self.entries[(self.pushed as usize).wrapping_sub(distance) % HISTORY_COMMANDS]
    }

    #[inline]
    fn claim(&mut self, len: usize) -> Entry {
        let offset = if self.head + len <= self.ring.len() {
            self.head
        } else {
            0
        };
        self.head = offset + len;
        Entry {
            offset: offset as u32,
            len: len as u32,
        }
    }

    #[inline]
    fn add(&mut self, entry: Entry) {
        self.held_bytes += entry.len as usize;
        while self.held == HISTORY_COMMANDS || self.held_bytes > HISTORY_BYTES {
            self.held_bytes -= self.entry(self.held).len as usize;
            self.held -= 1;
        }
        self.entries[self.pushed as usize % HISTORY_COMMANDS] = entry;
        self.pushed += 1;
        self.held += 1;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn it_holds_what_a_plain_queue_within_both_limits_holds() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        for longest in [40, HISTORY_RECORD_BYTES] {
            let mut history = History::default();
            let (mut plain, mut bytes) = (VecDeque::<Vec<u8>>::new(), 0);
            for step in 0..3 * HISTORY_COMMANDS {
                // Repeating the oldest keeps bytes alive for as long as is possible.
                let distance = [plain.len(), rng.random_range(0..=plain.len())][step % 2];
                let record = if distance > 0 && rng.random_ratio(1, 8) {
                    history.repeat(distance);
                    plain[distance - 1].clone()
                } else {
                    let record = vec![step as u8; rng.random_range(3..=longest)];
                    history.push(&record);
                    record
                };
                bytes += record.len();
                plain.push_front(record);
                while plain.len() > HISTORY_COMMANDS || bytes > HISTORY_BYTES {
                    bytes -= plain.pop_back().unwrap().len();
                }
                assert_eq!(history.len(), plain.len());
                assert!(
                    history.get(plain.len()) == plain.back().map(Vec::as_slice),
                    "step {step}"
                );
            }
        }
    }
}
