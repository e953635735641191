//! Reads commands, expanding back-references one command at a time.

use crate::WireError;
use crate::command::{Command, PATCH, REPEAT};
use crate::history::History;
use crate::limits::REPEAT_COMMANDS;
use crate::patch;
use crate::record::{Record, Scratch, take_varint};

/// The gateway's half of the command stream.
#[derive(Default)]
pub struct Decoder {
    scratch: Scratch,
    history: History,
    patched: Vec<u8>,
    distance: usize,
    repeats_left: u32,
}

impl Decoder {
    /// The next command of a message and its tail, or `None` at the message's end.
    /// `body` moves past what was read.
    pub fn next<'a, 'body: 'a>(
        &'a mut self,
        body: &mut &'body [u8],
    ) -> Result<Option<(Command, &'a [u8])>, WireError> {
        let record = if self.repeats_left > 0 {
            self.repeats_left -= 1;
            self.check_distance(self.distance)?;
            self.history.repeat(self.distance)
        } else if body.is_empty() {
            return Ok(None);
        } else {
            let whole = *body;
            match take_varint(body)? {
                REPEAT => {
                    self.distance = self.take_distance(body)?;
                    self.repeats_left = repeat_count(body)? - 1;
                    self.history.repeat(self.distance)
                }
                PATCH => {
                    let earlier = self.history.get(self.take_distance(body)?);
                    self.patched.clear();
                    self.patched.extend_from_slice(earlier.unwrap_or_default());
                    patch::apply_edits(&mut self.patched, body)?;
                    self.history.push(&self.patched);
                    &self.patched
                }
                _ => {
                    *body = whole;
                    Record::take(body)?;
                    let record = &whole[..whole.len() - body.len()];
                    self.history.push(record);
                    record
                }
            }
        };

        let mut rest = record;
        let record = Record::take(&mut rest)?;
        if !rest.is_empty() || matches!(record.kind, REPEAT | PATCH) {
            return Err(WireError::BadPatch);
        }
        Ok(Some((
            Command::decode(&record, &mut self.scratch)?,
            record.tail,
        )))
    }

    fn take_distance(&self, body: &mut &[u8]) -> Result<usize, WireError> {
        self.check_distance(take_varint(body)? as usize)
    }

    fn check_distance(&self, distance: usize) -> Result<usize, WireError> {
        let held = self.history.len();
        (1..=held)
            .contains(&distance)
            .then_some(distance)
            .ok_or(WireError::BeyondHistory { distance, held })
    }
}

fn repeat_count(body: &mut &[u8]) -> Result<u32, WireError> {
    match take_varint(body)? {
        count @ 1..=REPEAT_COMMANDS => Ok(count),
        count => Err(WireError::RepeatCount(count)),
    }
}
