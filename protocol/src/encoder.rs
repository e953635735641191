//! Writes commands, as references to earlier ones wherever that is shorter.
//!
//! A *repeat* is `0, distance, count`: the next `count` commands each equal the one `distance`
//! before it. A loop of any shape thus costs a few bytes a message. A *patch* is `1, distance`,
//! then edits `length, gap, bytes`, then `0`: one command that differs a little from an earlier one.

use std::hash::Hasher;

use rustc_hash::FxHasher;

use crate::command::{PATCH, REPEAT};
use crate::history::History;
use crate::limits::{HISTORY_COMMANDS, HISTORY_RECORD_BYTES, REPEAT_COMMANDS};
use crate::record::{Kind, Scratch, put_varint};

/// A record's three lengths and its first three fields: for a launch its site, queue and function.
/// Commands that agree this far are likely to differ only in a few arguments.
const LIKENESS_BYTES: usize = 15;

/// An edit runs on over this many equal bytes, which is cheaper than starting another.
const EDIT_SLACK: usize = 2;

/// Inside a run only some commands are indexed, which is enough to find the loop again after a
/// break. A prime, so that few periods keep missing the same commands.
const INDEX_RUNS_EVERY: u64 = 13;

/// After this many commands without an exact twin, they are indexed as sparsely as a run, and
/// looked up in only one stretch of `SEARCH_ONE_IN`. In a loop, each stretch meets an indexed one.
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
    /// Commands since the last one that had a twin.
    without_twin: u32,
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
            without_twin: 0,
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

    /// Completes `out`. Call it before sending each message.
    pub fn finish(&mut self, out: &mut Vec<u8>) {
        if self.run > 0 {
            for number in [REPEAT as usize, self.distance, self.run as usize] {
                put_varint(out, number);
            }
            self.run = 0;
        }
    }

    fn push_record(&mut self, out: &mut Vec<u8>) {
        let position = self.history.pushed();
        if self.repeats(self.distance) {
            if position.is_multiple_of(INDEX_RUNS_EVERY) {
                self.by_content.replace(&self.record, position);
            }
        } else {
            self.finish(out);
            let twin = self.find_twin(position);
            if !self.repeats(twin) {
                self.without_twin = self.without_twin.saturating_add(1);
                return self.push_new(out);
            }
            self.distance = twin;
        }
        self.without_twin = 0;
        self.history.repeat(self.distance);
        self.run += 1;
        if self.run == REPEAT_COMMANDS {
            self.finish(out);
        }
    }

    /// How far back the record may have been seen, or 0.
    #[inline]
    fn find_twin(&mut self, position: u64) -> usize {
        let is_searched = self.without_twin < MISSES_BEFORE_SAMPLING
            || position.is_multiple_of(INDEX_RUNS_EVERY)
            || (position / INDEX_RUNS_EVERY).is_multiple_of(SEARCH_ONE_IN);
        match is_searched {
            true => self.by_content.replace(&self.record, position),
            false => 0,
        }
    }

    fn push_new(&mut self, out: &mut Vec<u8>) {
        if !self.write_patch(out, self.distance) {
            let alike = self
                .by_likeness
                .replace(likeness(&self.record), self.history.pushed());
            if !self.write_patch(out, alike) {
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
    fn write_patch(&mut self, out: &mut Vec<u8>, distance: usize) -> bool {
        let new = self.record.as_slice();
        let Some(old) = self.history.get(distance) else {
            return false;
        };
        if old.len() != new.len() || likeness(old) != likeness(new) {
            return false;
        }
        let before = out.len();
        put_varint(out, PATCH as usize);
        put_varint(out, distance);
        let mut done = 0;
        while let Some(start) = first_difference(old, new, done) {
            let mut end = start + 1;
            let mut next = end;
            while next < new.len() && next <= end + EDIT_SLACK {
                if old[next] != new[next] {
                    end = next + 1;
                }
                next += 1;
            }
            put_varint(out, end - start);
            put_varint(out, start - done);
            out.extend_from_slice(&new[start..end]);
            done = end;
        }
        out.push(0);

        let shorter = out.len() - before < new.len();
        if shorter {
            self.distance = distance;
        } else {
            out.truncate(before);
        }
        shorter
    }
}

#[inline]
fn likeness(record: &[u8]) -> &[u8] {
    &record[..record.len().min(LIKENESS_BYTES)]
}

#[inline]
fn first_difference(old: &[u8], new: &[u8], mut at: usize) -> Option<usize> {
    while let (Some(old), Some(new)) = (old[at..].first_chunk(), new[at..].first_chunk()) {
        match u64::from_le_bytes(*old) ^ u64::from_le_bytes(*new) {
            0 => at += 8,
            difference => return Some(at + difference.trailing_zeros() as usize / 8),
        }
    }
    (at..new.len()).find(|&at| old[at] != new[at])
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
