//! Kernel arguments, as the tail of a launch: each is a little-endian `u16` size, then its bytes.
//!
//! The client does not know the kernel's layout when it queues a launch. The gateway does, and
//! checks the count and every size against it.

use crate::WireError;
use crate::record::take_bytes;

/// What goes before an argument of `size` bytes.
#[inline]
pub fn prefix(size: u16) -> [u8; 2] {
    size.to_le_bytes()
}

/// The arguments in `tail`, in order.
#[inline]
pub fn split(mut tail: &[u8]) -> impl Iterator<Item = Result<&[u8], WireError>> {
    std::iter::from_fn(move || {
        if tail.is_empty() {
            return None;
        }
        let argument = take_bytes(&mut tail, 2)
            .map(|size| u16::from_le_bytes([size[0], size[1]]))
            .and_then(|size| take_bytes(&mut tail, size.into()));
        if argument.is_err() {
            tail = &[];
        }
        Some(argument)
    })
}
