//! Writes commands, as references to earlier ones wherever that is shorter.
//!
//! A *repeat* is `0, distance, count`: the next `count` commands each equal the one `distance`
//! before it. A loop of any shape thus costs a few bytes a message. A command that differs a little
//! from an earlier one is a [`patch`].

use std::hash::Hasher;

use rustc_hash::FxHasher;

use crate::command::{Launch, REPEAT};
use crate::history::History;
use crate::limits::{HISTORY_COMMANDS, HISTORY_RECORD_BYTES, REPEAT_COMMANDS};
use crate::patch;
use crate::record::{Kind, Record, Scratch, put_varint};

/// A record's three lengths and its first three fields: for a launch its site, queue and function.
/// Commands that agree this far are likely to differ only in a few arguments.
const LIKENESS_BYTES: usize = 15;

/// Inside a run only some commands are indexed, which is enough to find the loop again after a
/// break. A prime, so that few periods keep missing the same commands.
const INDEX_RUNS_EVERY: u64 = 13;

/// After this many searches for an exact twin have failed, launches that a patch describes are
/// indexed as sparsely as a run, and looked up in only one stretch of `SEARCH_ONE_IN`. In a loop,
/// each stretch meets an indexed one.
const MISSES_BEFORE_SAMPLING: u32 = 256;
const SEARCH_ONE_IN: u64 = 16;

/// The client's half of the command stream. It allocates nothing once its buffers are warm.
pub struct Encoder {
    scratch: Scratch,
    record: Vec<u8>,
    history: History,
    by_content: Index,
    by_likeness: Index,
    /// Where the last reference pointed. The next command most likely follows on from there.
    distance: usize,
    /// Commands that repeat at `distance` and are not written yet.
    run: u32,
    /// Searches for a twin since the last that found one.
    misses: u32,
}

impl Default for Encoder {
    fn default() -> Self {
        Self {
            scratch: Scratch::default(),
            record: Vec::with_capacity(2 * HISTORY_RECORD_BYTES),
            history: History::default(),
            by_content: Index::default(),
            by_likeness: Index::default(),
            distance: 1,
            run: 0,
            misses: 0,
        }
    }
}

impl Encoder {
    /// The most that [`finish`](Self::finish) appends.
    pub const FINISH_BYTES: usize = 8;

    /// Adds a command to the message body `out`. A repeat may leave `out` as it was.
    #[inline]
    pub fn push<T: Kind>(&mut self, out: &mut Vec<u8>, command: &T, tail: &[u8]) {
        self.record.clear();
        self.scratch
            .write_head(&mut self.record, command, tail.len());
        if self.record.len() + tail.len() > HISTORY_RECORD_BYTES {
            self.finish(out);
            out.extend_from_slice(&self.record);
            out.extend_from_slice(tail);
        } else {
            self.record.extend_from_slice(tail);
            self.push_record(out);
        }
    }

    /// As [`push`](Self::push). A launch that differs from the expected one in its arguments at
    /// most, as in any loop, is never serialized.
    #[inline]
    pub fn push_launch(&mut self, out: &mut Vec<u8>, launch: &Launch, args: &[u8]) {
        let expected = self.history.get(self.distance);
        let expected_args = expected.and_then(|record| args_if_alike(record, launch));
        match expected_args
            .filter(|old| old.len() == args.len())
            .map(|old| old == args)
        {
            Some(true) => self.extend_run(out),
            Some(false) if self.patch_args(out, args) => {}
            _ => self.push_unexpected(out, launch, args),
        }
    }

    #[inline(never)]
    fn push_unexpected(&mut self, out: &mut Vec<u8>, launch: &Launch, args: &[u8]) {
        self.push(out, launch, args);
    }

    /// Completes `out`. Call it before sending each message.
    #[inline(always)]
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        if self.run > 0 {
            for number in [REPEAT as usize, self.distance, self.run as usize] {
                put_varint(out, number);
            }
            self.run = 0;
        }
    }

    fn push_record(&mut self, out: &mut Vec<u8>) {
        if !self.repeats(self.distance) {
            self.finish(out);
            let twin = self.by_content.replace(&self.record, self.history.pushed());
            if !self.repeats(twin) {
                self.misses = self.misses.saturating_add(1);
                return self.push_new(out);
            }
            (self.distance, self.misses) = (twin, 0);
        }
        self.extend_run(out);
    }

    #[inline]
    fn extend_run(&mut self, out: &mut Vec<u8>) {
        let position = self.history.pushed();
        let record = self.history.repeat(self.distance);
        if position.is_multiple_of(INDEX_RUNS_EVERY) {
            self.by_content.replace(record, position);
        }
        self.run += 1;
        if self.run == REPEAT_COMMANDS {
            self.finish(out);
        }
    }

    /// Writes the expected launch with other arguments, unless it is time to search for a twin.
    fn patch_args(&mut self, out: &mut Vec<u8>, args: &[u8]) -> bool {
        let position = self.history.pushed();
        if self.misses < MISSES_BEFORE_SAMPLING
            || (position / INDEX_RUNS_EVERY).is_multiple_of(SEARCH_ONE_IN)
        {
            return false;
        }
        self.finish(out);
        let expected = self.history.get(self.distance).unwrap_or_default();
        if !patch::write(out, self.distance, expected, args) {
            return false;
        }
        let record = self.history.push_with_end(self.distance, args);
        if position.is_multiple_of(INDEX_RUNS_EVERY) {
            self.by_content.replace(record, position);
        }
        true
    }

    fn push_new(&mut self, out: &mut Vec<u8>) {
        if !self.patch_record(out, self.distance) {
            let alike = self
                .by_likeness
                .replace(likeness(&self.record), self.history.pushed());
            if !self.patch_record(out, alike) {
                out.extend_from_slice(&self.record);
            }
        }
        self.history.push(&self.record);
    }

    #[inline]
    fn repeats(&self, distance: usize) -> bool {
        self.history.get(distance) == Some(&self.record)
    }

    /// Writes the record as a patch, if the one `distance` back is like it and that saves bytes.
    fn patch_record(&mut self, out: &mut Vec<u8>, distance: usize) -> bool {
        let new = self.record.as_slice();
        let Some(old) = self.history.get(distance) else {
            return false;
        };
        if old.len() != new.len() || likeness(old) != likeness(new) {
            return false;
        }
        let is_written = patch::write(out, distance, old, new);
        if is_written {
            self.distance = distance;
        }
        is_written
    }
}

/// The arguments in `record`, if it is this launch but for them.
#[inline]
fn args_if_alike<'a>(mut record: &'a [u8], launch: &Launch) -> Option<&'a [u8]> {
    let &Launch {
        site,
        queue,
        function,
        grid: [grid_x, grid_y, grid_z],
        block: [block_x, block_y, block_z],
        shared_bytes,
        cooperative,
    } = launch;
    // The archive, whose layout the golden bytes pin.
    let words = [
        site.0,
        queue.0,
        function.0,
        grid_x,
        grid_y,
        grid_z,
        block_x,
        block_y,
        block_z,
        shared_bytes,
        cooperative.into(),
    ];
    let record = Record::take(&mut record).ok()?;
    let stored: &[[u8; 4]; 11] = record.archive.as_chunks().0.try_into().ok()?;
    let is_same = |(stored, word): (&[u8; 4], u32)| u32::from_le_bytes(*stored) == word;
    (record.kind == Launch::KIND && stored.iter().zip(words).all(is_same)).then_some(record.tail)
}

#[inline]
fn likeness(record: &[u8]) -> &[u8] {
    &record[..record.len().min(LIKENESS_BYTES)]
}

/// Where in the history each key was last seen, beside more of its hash. A collision only costs a
/// comparison that fails.
struct Index(Box<[[u16; 2]]>);

impl Default for Index {
    fn default() -> Self {
        Self(vec![[0; 2]; HISTORY_COMMANDS].into())
    }
}

impl Index {
    /// Notes `key` at `position`, and says how far back it was seen before, or else 0.
    #[inline]
    fn replace(&mut self, key: &[u8], position: u64) -> usize {
        let mut hasher = FxHasher::default();
        hasher.write(key);
        let hash = hasher.finish() as usize;
        let (tag, position) = ((hash / HISTORY_COMMANDS) as u16, position as u16);
        match std::mem::replace(&mut self.0[hash % HISTORY_COMMANDS], [tag, position]) {
            [seen, earlier] if seen == tag => position.wrapping_sub(earlier).into(),
            _ => 0,
        }
    }
}
