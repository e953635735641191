//! Places buffers in the session's address range, and decides what to map and unmap.
//!
//! A buffer above half a granule has a segment to itself. Smaller ones share granules, each of
//! which serves one stream, so that reusing memory does not tie independent streams together.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use farwarp_protocol::{Op, StreamId};

use super::Marks;

const ALIGNMENT: u64 = 256;

/// Empty segments are kept for reuse up to this, or half the ceiling if that is less.
const SPARE_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Block {
    pub address: u64,
    pub len: u64,
}

struct Segment {
    len: u64,
    owner: StreamId,
    blocks_in_use: u32,
    mapped_by: Op,
    is_refused: bool,
}

/// Free space, and the work that may still touch it.
struct Hole {
    len: u64,
    busy: Marks,
}

pub(crate) struct Allocator {
    range: Range<u64>,
    granule: u64,
    pub ceiling: u64,
    /// Where the next segment goes. It moves on, so that an address is not remapped soon.
    cursor: u64,
    segments: BTreeMap<u64, Segment>,
    holes: BTreeMap<u64, Hole>,
    holes_by_size: BTreeSet<(StreamId, u64, u64)>,
    /// Empty segments, oldest first.
    spares: VecDeque<(Block, Marks)>,
    spare_bytes: u64,
    /// Segments that the caller must unmap.
    pub released: Vec<u64>,
    pub mapped: u64,
    pub in_use: u64,
}

impl Allocator {
    pub fn new(range: Range<u64>, granule: u64, ceiling: u64) -> Self {
        Self {
            ceiling: ceiling.min(range.end - range.start),
            cursor: range.start,
            range,
            granule,
            segments: BTreeMap::new(),
            holes: BTreeMap::new(),
            holes_by_size: BTreeSet::new(),
            spares: VecDeque::new(),
            spare_bytes: 0,
            released: Vec::new(),
            mapped: 0,
            in_use: 0,
        }
    }

    /// A block from memory that is mapped already, and the work that may still touch it.
    pub fn reuse(&mut self, stream: StreamId, bytes: u64) -> Option<(Block, Marks)> {
        let len = bytes.checked_next_multiple_of(ALIGNMENT)?;
        let fitting = (stream, len, 0)..=(stream, u64::MAX, u64::MAX);
        if let Some(&(_, _, address)) = self.holes_by_size.range(fitting).next() {
            return Some(self.take_from_hole(address, len));
        }

        let wanted = bytes.checked_next_multiple_of(self.granule)?;
        let has_fit = |spare: &Block| spare.len >= wanted && spare.len - wanted <= wanted / 8;
        let (index, _) = (self.spares.iter().enumerate().rev())
            .filter(|(_, (spare, _))| has_fit(spare))
            .min_by_key(|(_, (spare, busy))| {
                (busy.iter().any(|mark| mark.stream != stream), spare.len)
            })?;
        let (spare, busy) = self.spares.remove(index)?;
        self.spare_bytes -= spare.len;
        self.segment_of(spare.address).1.owner = stream;
        Some((self.take_from_start(spare, len, &busy), busy))
    }

    /// The last resort: a hole that serves another stream.
    pub fn borrow(&mut self, bytes: u64) -> Option<(Block, Marks)> {
        let len = bytes.checked_next_multiple_of(ALIGNMENT)?;
        let (&address, _) = self.holes.iter().find(|(_, hole)| hole.len >= len)?;
        Some(self.take_from_hole(address, len))
    }

    /// Finds room for a new segment under the ceiling, releasing spares if that is what it takes.
    pub fn plan_segment(&mut self, bytes: u64) -> Option<Block> {
        let len = bytes.checked_next_multiple_of(self.granule)?;
        if len > self.ceiling - (self.mapped - self.spare_bytes) {
            return None;
        }
        self.trim_to(self.ceiling - (self.mapped - self.spare_bytes) - len);
        let address = (self.find_gap(self.cursor, len)).or_else(|| {
            self.trim_to(0);
            self.find_gap(self.range.start, len)
        })?;
        Some(Block { address, len })
    }

    /// Takes a block from a planned segment, which command `mapped_by` maps.
    pub fn add_segment(&mut self, new: Block, mapped_by: Op, owner: StreamId, bytes: u64) -> Block {
        let segment = Segment {
            len: new.len,
            owner,
            blocks_in_use: 0,
            mapped_by,
            is_refused: false,
        };
        self.segments.insert(new.address, segment);
        self.cursor = new.address + new.len;
        self.mapped += new.len;
        self.take_from_start(new, bytes.next_multiple_of(ALIGNMENT), &Marks::default())
    }

    pub fn free(&mut self, mut block: Block, mut busy: Marks) {
        self.in_use -= block.len;
        let (start, segment) = self.segment_of(block.address);
        segment.blocks_in_use -= 1;
        let (end, is_empty) = (start + segment.len, segment.blocks_in_use == 0);
        if segment.is_refused {
            if is_empty {
                self.segments.remove(&start);
                self.released.push(start);
            }
            return;
        }

        let before = (self.holes.range(start..block.address).next_back())
            .filter(|(address, hole)| **address + hole.len == block.address)
            .map(|(&address, _)| address);
        let after = Some(block.address + block.len)
            .filter(|next| *next < end && self.holes.contains_key(next));
        for address in before.into_iter().chain(after) {
            let hole = self.remove_hole(address);
            block.address = block.address.min(address);
            block.len += hole.len;
            busy.merge(&hole.busy);
        }
        if is_empty {
            self.spare_bytes += block.len;
            self.spares.push_back((block, busy));
            self.trim_to(SPARE_BYTES.min(self.ceiling / 2));
        } else {
            self.add_hole(block, busy);
        }
    }

    pub fn has_spares(&self) -> bool {
        self.spare_bytes > 0
    }

    /// Releases the oldest spares until at most `bytes` of them are left.
    pub fn trim_to(&mut self, bytes: u64) {
        while self.spare_bytes > bytes
            && let Some((spare, _)) = self.spares.pop_front()
        {
            self.spare_bytes -= spare.len;
            self.mapped -= spare.len;
            self.segments.remove(&spare.address);
            self.released.push(spare.address);
        }
    }

    /// The gateway did not map that segment. Also releases the spares, so that a retry has room.
    pub fn refuse(&mut self, address: u64, mapped_by: Op) {
        self.trim_to(0);
        let Some(segment) = (self.segments.get_mut(&address))
            .filter(|segment| segment.mapped_by == mapped_by && !segment.is_refused)
        else {
            return;
        };
        segment.is_refused = true;
        let end = address + segment.len;
        self.mapped -= segment.len;
        while let Some((&hole, _)) = self.holes.range(address..end).next() {
            self.remove_hole(hole);
        }
    }

    pub fn is_refused(&mut self, block: Block) -> bool {
        self.segment_of(block.address).1.is_refused
    }

    fn find_gap(&self, from: u64, len: u64) -> Option<u64> {
        let mut start = from;
        for (&address, segment) in self.segments.range(from..) {
            if address - start >= len {
                break;
            }
            start = address + segment.len;
        }
        (self.range.end - start >= len).then_some(start)
    }

    fn take_from_hole(&mut self, address: u64, len: u64) -> (Block, Marks) {
        let hole = self.remove_hole(address);
        let space = Block {
            address,
            len: hole.len,
        };
        (self.split(space, len, &hole.busy), hole.busy)
    }

    fn take_from_start(&mut self, segment: Block, len: u64, busy: &Marks) -> Block {
        let is_shared = len <= self.granule / 2;
        self.split(segment, if is_shared { len } else { segment.len }, busy)
    }

    fn split(&mut self, space: Block, len: u64, busy: &Marks) -> Block {
        if space.len > len {
            let rest = Block {
                address: space.address + len,
                len: space.len - len,
            };
            self.add_hole(rest, busy.clone());
        }
        self.segment_of(space.address).1.blocks_in_use += 1;
        self.in_use += len;
        Block { len, ..space }
    }

    fn add_hole(&mut self, Block { address, len }: Block, busy: Marks) {
        let owner = self.segment_of(address).1.owner;
        self.holes.insert(address, Hole { len, busy });
        self.holes_by_size.insert((owner, len, address));
    }

    fn remove_hole(&mut self, address: u64) -> Hole {
        let owner = self.segment_of(address).1.owner;
        let hole = self.holes.remove(&address).expect("callers name a hole");
        self.holes_by_size.remove(&(owner, hole.len, address));
        hole
    }

    fn segment_of(&mut self, address: u64) -> (u64, &mut Segment) {
        let found = self.segments.range_mut(..=address).next_back();
        let (&start, segment) = found.expect("every block and hole lies in a segment");
        (start, segment)
    }
}

#[cfg(test)]
mod tests;
