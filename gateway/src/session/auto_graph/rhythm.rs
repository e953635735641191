//! Cuts a stream's launches into blocks that come out the same on every pass of a loop, wherever
//! the command buffers were cut.
//!
//! A cursor counts launches from the stream's last other command. Where a loop has no such
//! command, its period is found from the latest launches and the cursor wraps at that. Blocks start
//! where the cursor is a multiple of their size, so after a cut in an odd place a few small blocks
//! lead back to the large ones.

use std::collections::VecDeque;

/// Replaying 256 nodes costs no more per node than replaying thousands.
pub const BLOCK_SIZES: [usize; 3] = [256, 64, 16];
const LARGEST: usize = BLOCK_SIZES[0];
const SMALLEST: usize = BLOCK_SIZES[BLOCK_SIZES.len() - 1];

/// A period shows once two passes fit in this.
const REMEMBERED: usize = 16 * 1024;

/// What follows the launches at hand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ahead {
    /// More commands are here and will be read in a moment.
    More,
    /// Nothing for this stream yet. What is at hand must go now.
    Pause,
    /// Another kind of command on this stream.
    Boundary,
}

#[derive(Debug)]
pub struct Rhythm {
    cursor: usize,
    /// The period, repeated to fill a block if it is short.
    cycle: usize,
    /// The shapes of the latest launches since a boundary.
    recent: VecDeque<u64>,
    missed: usize,
    /// Doubles at each search, so that launches which never repeat pay almost nothing.
    search_after: usize,
}

impl Default for Rhythm {
    fn default() -> Self {
        Self {
            cursor: 0,
            cycle: LARGEST,
            recent: VecDeque::new(),
            missed: 0,
            search_after: LARGEST,
        }
    }
}

impl Rhythm {
    /// How many of the `available` launches form the next block, or `None` to read on first.
    /// The flag is false for odd launches that only lead up to a block's start or to a pause.
    pub fn next_block(&self, available: usize, ahead: Ahead) -> Option<(usize, bool)> {
        if available == 0 {
            return None;
        }
        let mut left = self.cycle - self.cursor;
        if ahead == Ahead::Boundary {
            left = left.min(available);
        }
        for size in BLOCK_SIZES
            .into_iter()
            .filter(|size| self.cursor.is_multiple_of(*size))
        {
            if size.min(left) <= available {
                return Some((size.min(left), true));
            }
            if ahead == Ahead::More {
                return None;
            }
        }
        Some((
            (SMALLEST - self.cursor % SMALLEST).min(left).min(available),
            false,
        ))
    }

    /// Moves past a block. It `missed` if it is a whole block and no graph stood for it.
    pub fn advance(&mut self, shapes: impl ExactSizeIterator<Item = u64>, missed: bool) {
        let len = shapes.len();
        self.cursor = (self.cursor + len) % self.cycle;
        self.recent
            .drain(..(self.recent.len() + len).saturating_sub(REMEMBERED));
        self.recent.extend(shapes);
        if missed && self.recent.len() >= LARGEST {
            self.missed += len;
            if self.missed >= self.search_after {
                self.search();
            }
        }
    }

    pub fn boundary(&mut self) {
        self.cursor = 0;
        self.recent.clear();
    }

    fn search(&mut self) {
        self.missed = 0;
        self.search_after = (2 * self.search_after).min(REMEMBERED);
        let newest_first: Vec<u64> = self.recent.iter().rev().copied().collect();
        if let Some(period) = longest_repetition(&newest_first) {
            let cycle = period * (LARGEST / period).max(1);
            if cycle != self.cycle {
                (self.cycle, self.cursor) = (cycle, 0);
            }
        }
    }
}

/// The period of the longest prefix that holds at least two passes, by Knuth, Morris and Pratt's
/// table of borders. Short prefixes repeat by chance and do not count.
fn longest_repetition(shapes: &[u64]) -> Option<usize> {
    let mut borders = vec![0; shapes.len()];
    let mut found = None;
    for end in 1..shapes.len() {
        let mut border = borders[end - 1];
        while border > 0 && shapes[end] != shapes[border] {
            border = borders[border - 1];
        }
        borders[end] = border + usize::from(shapes[end] == shapes[border]);
        let (len, period) = (end + 1, end + 1 - borders[end]);
        if len >= LARGEST && len >= 2 * period {
            found = Some(period);
        }
    }
    found
}
