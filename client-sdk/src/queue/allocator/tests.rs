use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::queue::Mark;

const GRANULE: u64 = 4096;
/// So small that addresses wrap around and the ceiling is met all the time.
const RANGE: Range<u64> = 16 * GRANULE..80 * GRANULE;
const CEILING: u64 = 40 * GRANULE;

fn units(block: Block) -> impl Iterator<Item = u64> {
    (block.address..block.address + block.len).step_by(ALIGNMENT as usize)
}

/// Plays the gateway, and remembers who last freed each unit of mapped memory.
#[derive(Default)]
struct Mirror {
    mappings: BTreeMap<u64, Block>,
    freed_at: BTreeMap<u64, Mark>,
    taken: BTreeSet<u64>,
}

impl Mirror {
    fn unmap_released(&mut self, allocator: &mut Allocator) {
        for address in allocator.released.drain(..) {
            for unit in units(self.mappings.remove(&address).unwrap()) {
                assert!(!self.taken.contains(&unit));
                self.freed_at.remove(&unit);
            }
        }
    }

    fn map(&mut self, new: Block) {
        assert!(RANGE.start <= new.address && new.address + new.len <= RANGE.end);
        let is_apart = |old: &Block| units(*old).all(|unit| !units(new).any(|own| own == unit));
        let before = self.mappings.range(..new.address + new.len).next_back();
        assert!(before.is_none_or(|(_, old)| is_apart(old)));
        self.mappings.insert(new.address, new);
    }

    fn take(&mut self, block: Block, busy: &Marks) {
        let (_, mapping) = self.mappings.range(..=block.address).next_back().unwrap();
        assert!(block.address + block.len <= mapping.address + mapping.len);
        for unit in units(block) {
            assert!(self.taken.insert(unit), "blocks overlap");
            let earlier = self.freed_at.get(&unit);
            assert!(earlier.is_none_or(|mark| busy.get(mark.stream) >= mark.op));
        }
    }
}

#[test]
fn blocks_are_mapped_apart_and_fenced_whatever_happens() {
    let mut dice = Xoshiro256PlusPlus::seed_from_u64(1);
    let (mut allocator, mut mirror) = (Allocator::new(RANGE, GRANULE, CEILING), Mirror::default());
    let (mut live, mut planned, mut denied) = (Vec::new(), Vec::new(), 0);
    for op in 1..=20_000 {
        let stream = StreamId(dice.random_range(0..3));
        if dice.random_range(0..100) < live.len() {
            let block: Block = live.swap_remove(dice.random_range(0..live.len()));
            for unit in units(block) {
                mirror.taken.remove(&unit);
                mirror.freed_at.insert(unit, Mark { stream, op });
            }
            allocator.free(block, [Mark { stream, op }].into_iter().collect());
        } else if dice.random_range(0..200) == 0 {
            // The news of a refusal can come after its segment is gone, or its address reused.
            let (address, mapped_by) = planned[dice
                .random_range(0..planned.len())
                .max(planned.len().saturating_sub(20))];
            allocator.refuse(address, mapped_by);
        } else {
            let most = [300, GRANULE, 6 * GRANULE][dice.random_range(0..3)];
            let bytes = dice.random_range(1..most);
            let found = allocator.reuse(stream, bytes).or_else(|| {
                let segment = allocator.plan_segment(bytes);
                mirror.unmap_released(&mut allocator);
                let Some(segment) = segment else {
                    return allocator.borrow(bytes);
                };
                mirror.map(segment);
                planned.push((segment.address, op));
                Some((
                    allocator.add_segment(segment, op, stream, bytes),
                    Marks::default(),
                ))
            });
            denied += u32::from(found.is_none());
            if let Some((block, busy)) = found {
                assert!(block.len >= bytes && !allocator.is_refused(block));
                mirror.take(block, &busy);
                live.push(block);
            }
        }
        mirror.unmap_released(&mut allocator);
        assert!(allocator.mapped <= CEILING);
        assert_eq!(allocator.in_use, mirror.taken.len() as u64 * ALIGNMENT);
    }
    assert!(denied > 0 && planned.len() > 100);

    (live.into_iter()).for_each(|block| allocator.free(block, Marks::default()));
    allocator.trim_to(0);
    assert_eq!((allocator.mapped, allocator.in_use), (0, 0));
    assert!(allocator.segments.is_empty() && allocator.holes_by_size.is_empty());
}
