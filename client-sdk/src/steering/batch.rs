//! Steering calls that can run as one launch, because none touches what another writes.

use std::ops::Range;

use farwarp_protocol::command::Element;
use farwarp_protocol::{StreamId, args};

use crate::call::Call;
use crate::driver::LaunchConfig;
use crate::queue::Use;

/// The kernels' table sizes. The largest stays within the 4 KiB of parameters that any GPU takes.
pub(super) const TABLE_SIZES: [usize; 4] = [1, 8, 32, 128];

const ENTRY_BYTES: usize = 24;
const BLOCK_THREADS: u32 = 256;
const MOST_STRIPES: u64 = 4096;

/// Each set of source lines gets a site of its own, so their number is kept small.
const MOST_LINES: usize = 8;

/// What the calls of one launch have in common.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Shape {
    pub stream: StreamId,
    pub element: Element,
    pub width: u32,
    pub row_bytes: u64,
}

/// One row of the kernels' table.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub rows: u64,
    pub vector: u64,
    pub scale_bits: u32,
    pub row_count: u32,
}

impl Entry {
    #[inline]
    fn written(&self, shape: &Shape) -> Range<u64> {
        self.rows..self.rows + u64::from(self.row_count) * shape.row_bytes
    }

    #[inline]
    fn read(&self, shape: &Shape) -> Range<u64> {
        self.vector..self.vector + shape.row_bytes
    }

    /// Views of a module's globals are the one way around the borrow checker.
    #[inline]
    pub fn overwrites_its_vector(&self, shape: &Shape) -> bool {
        meet(&self.written(shape), &self.read(shape))
    }

    #[inline]
    fn steers_like(&self, other: &Self) -> bool {
        (self.vector, self.scale_bits) == (other.vector, other.scale_bits)
    }
}

#[inline]
fn meet(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

#[inline]
fn widen(bounds: &mut Range<u64>, by: Range<u64>) {
    *bounds = bounds.start.min(by.start)..bounds.end.max(by.end);
}

#[derive(Default)]
pub(super) struct Batch {
    entries: Vec<Entry>,
    pub uses: Vec<Use>,
    pub lines: Vec<Call>,
    pub calls: u64,
    /// Around all that the entries write and read. Calls in row order fall outside the first, and
    /// vectors outside both, so most calls are cleared without looking at any entry.
    written: Range<u64>,
    read: Range<u64>,
}

impl Batch {
    #[inline]
    pub fn is_full(&self) -> bool {
        self.entries.len() == TABLE_SIZES[TABLE_SIZES.len() - 1] || self.lines.len() == MOST_LINES
    }

    #[inline]
    pub fn conflicts(&self, shape: &Shape, new: &Entry) -> bool {
        let (written, read) = (new.written(shape), new.read(shape));
        let clash = |old_written: &Range<u64>, old_read: &Range<u64>| {
            meet(&written, old_written) || meet(&read, old_written) || meet(&written, old_read)
        };
        clash(&self.written, &self.read)
            && (self.entries.iter()).any(|old| clash(&old.written(shape), &old.read(shape)))
    }

    #[inline]
    pub fn push(&mut self, call: Call, shape: &Shape, new: Entry, uses: [Use; 2]) {
        if self.calls == 0 {
            (self.written, self.read) = (new.written(shape), new.read(shape));
        }
        self.calls += 1;
        widen(&mut self.written, new.written(shape));
        widen(&mut self.read, new.read(shape));
        if !(self.lines.iter()).any(|line| std::ptr::eq(line.location, call.location)) {
            self.lines.push(call);
        }
        let has_same_buffers = self.uses.ends_with(&uses);
        if !has_same_buffers {
            self.uses.extend(uses);
        }
        match self.entries.last_mut() {
            Some(last)
                if has_same_buffers
                    && last.steers_like(&new)
                    && last.written(shape).end == new.rows
                    && last.row_count + new.row_count <= i32::MAX as u32 =>
            {
                last.row_count += new.row_count;
            }
            _ => self.entries.push(new),
        }
    }

    pub fn is_uniform(&self) -> bool {
        self.entries
            .windows(2)
            .all(|two| two[0].steers_like(&two[1]))
    }

    /// Writes the launch's arguments. Returns which table size they are for, and its shape.
    pub fn describe(&self, shape: &Shape, out: &mut Vec<u8>) -> (usize, LaunchConfig) {
        let count = self.entries.len();
        let size = TABLE_SIZES.partition_point(|&size| size < count);
        let table_bytes = TABLE_SIZES[size] * ENTRY_BYTES;
        out.clear();
        out.extend(args::prefix(table_bytes as u16));
        out.resize(2 + table_bytes, 0);
        let (mut rows, mut most_rows) = (0, 0);
        for (place, entry) in
            (out[2..].as_chunks_mut::<ENTRY_BYTES>().0.iter_mut()).zip(&self.entries)
        {
            place[..8].copy_from_slice(&entry.rows.to_le_bytes());
            place[8..16].copy_from_slice(&entry.vector.to_le_bytes());
            place[16..20].copy_from_slice(&entry.scale_bits.to_le_bytes());
            place[20..].copy_from_slice(&entry.row_count.to_le_bytes());
            rows += u64::from(entry.row_count);
            most_rows = most_rows.max(u64::from(entry.row_count));
        }
        out.extend(args::prefix(4));
        out.extend(shape.width.to_le_bytes());

        // One long request among short ones must not give each of those as many idle blocks.
        let stripes = most_rows
            .min(2 * rows.div_ceil(count as u64))
            .min(MOST_STRIPES);
        let threads = shape.width.next_multiple_of(32).min(BLOCK_THREADS);
        let config = LaunchConfig {
            grid_dim: (shape.width.div_ceil(threads), count as u32, stripes as u32),
            block_dim: (threads, 1, 1),
            shared_mem_bytes: 0,
        };
        (size, config)
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.uses.clear();
        self.lines.clear();
        self.calls = 0;
    }
}
