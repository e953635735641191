//! A *patch* is `1, distance`, then edits `length, gap, bytes`, then `0`: one command that differs
//! a little from an earlier one.

use crate::WireError;
use crate::command::PATCH;
use crate::record::{put_varint, take_bytes, take_varint};

/// An edit runs on if one of the next three bytes differs, which is cheaper than starting another.
const NEXT_THREE: u64 = 0xff_ffff;

/// Writes a patch that gives the record `old`, which is `distance` back, the end `new`. Returns
/// false, and writes nothing, if the record itself would be no longer.
#[inline]
pub(crate) fn write(out: &mut Vec<u8>, distance: usize, old: &[u8], new: &[u8]) -> bool {
    let (before, record_len) = (out.len(), old.len());
    let mut skipped = record_len - new.len();
    let old = &old[skipped..];
    put_varint(out, PATCH as usize);
    put_varint(out, distance);
    let (mut at, mut done) = (0, 0);
    while at < new.len() {
        let mut changes = changes_from(old, new, at);
        if changes == 0 {
            at += 8;
            continue;
        }
        let start = at + changes.trailing_zeros() as usize / 8;
        loop {
            at += 8 - changes.leading_zeros() as usize / 8;
            changes = changes_from(old, new, at);
            if changes & NEXT_THREE == 0 {
                break;
            }
        }
        put_varint(out, at - start);
        put_varint(out, std::mem::take(&mut skipped) + start - done);
        match new[start..at] {
            [byte] => out.push(byte),
            ref bytes => out.extend_from_slice(bytes),
        }
        done = at;
        // These are known to be equal.
        at += changes.trailing_zeros() as usize / 8;
    }
    out.push(0);

    let is_shorter = out.len() - before < record_len;
    if !is_shorter {
        out.truncate(before);
    }
    is_shorter
}

/// The XOR of the eight bytes from `at`, the first lowest. Beyond the end nothing differs.
#[inline(always)]
fn changes_from(old: &[u8], new: &[u8], at: usize) -> u64 {
    let xor = |old: &[u8; 8], new: &[u8; 8]| u64::from_le_bytes(*old) ^ u64::from_le_bytes(*new);
    let (old, new) = (&old[at..new.len()], &new[at..]);
    match old.first_chunk().zip(new.first_chunk()) {
        Some((old, new)) => xor(old, new),
        None => (old.iter().zip(new)).rfold(0, |word, (old, new)| word << 8 | u64::from(old ^ new)),
    }
}

pub(crate) fn apply_edits(mut record: &mut [u8], body: &mut &[u8]) -> Result<(), WireError> {
    loop {
        let len = take_varint(body)?;
        if len == 0 {
            return Ok(());
        }
        record
            .split_off_mut(..take_varint(body)? as usize)
            .ok_or(WireError::BadPatch)?;
        let edited = record
            .split_off_mut(..len as usize)
            .ok_or(WireError::BadPatch)?;
        edited.copy_from_slice(take_bytes(body, len)?);
    }
}
