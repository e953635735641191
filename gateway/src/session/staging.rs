//! Shares the device's staging memory among the copies in flight.

use std::collections::VecDeque;

use crate::device::STAGING_BYTES;

const ALIGNMENT: usize = 64;

/// A part of the staging memory, to hand back with [`Ring::release`].
#[derive(Debug)]
pub(super) struct Slot {
    pub offset: usize,
    number: u64,
}

/// Slots are taken in a circle. They may come back in any order, as streams finish.
#[derive(Debug, Default)]
pub(super) struct Ring {
    /// Each slot's offset and whether it is still in use, oldest first.
    slots: VecDeque<(usize, bool)>,
    first_number: u64,
    head: usize,
}

impl Ring {
    pub fn take(&mut self, len: usize) -> Option<Slot> {
        let len = len.max(1).next_multiple_of(ALIGNMENT);
        let offset = match self.slots.front() {
            None => 0,
            Some(&(tail, _)) if self.head <= tail => {
                Some(self.head).filter(|head| head + len <= tail)?
            }
            Some(_) if self.head + len <= STAGING_BYTES => self.head,
            Some(&(tail, _)) => Some(0).filter(|_| len <= tail)?,
        };
        self.head = offset + len;
        let number = self.first_number + self.slots.len() as u64;
        self.slots.push_back((offset, true));
        Some(Slot { offset, number })
    }

    pub fn release(&mut self, slot: Slot) {
        self.slots[(slot.number - self.first_number) as usize].1 = false;
        while self.slots.pop_front_if(|(_, in_use)| !*in_use).is_some() {
            self.first_number += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn slots_in_use_never_overlap_and_all_room_comes_back() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let mut ring = Ring::default();
        let mut held: Vec<(Slot, usize)> = Vec::new();
        for _ in 0..20_000 {
            let len = rng.random_range(0..=STAGING_BYTES / 16);
            match ring.take(len) {
                Some(slot) => {
                    assert!(slot.offset + len <= STAGING_BYTES);
                    let apart = |(other, other_len): &(Slot, usize)| {
                        slot.offset + len <= other.offset || other.offset + other_len <= slot.offset
                    };
                    assert!(held.iter().all(apart));
                    held.push((slot, len));
                }
                None => ring.release(held.swap_remove(rng.random_range(0..held.len())).0),
            }
        }
        held.into_iter().for_each(|(slot, _)| ring.release(slot));
        assert_eq!(ring.take(STAGING_BYTES).map(|slot| slot.offset), Some(0));
    }
}
