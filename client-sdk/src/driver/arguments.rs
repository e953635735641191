//! A launch's arguments, as the wire has them.

use std::fmt;

use farwarp_protocol::args;
use farwarp_protocol::limits::PARAM_BYTES;

use super::DeviceRepr;
use crate::bytes::{self, HostBytes, Inline};

pub(super) struct Arguments {
    inline: Inline<512>,
    /// All of them, once they have outgrown `inline`.
    spilled: Option<Box<Spilled>>,
}

struct Spilled {
    bytes: Vec<u8>,
    /// What the kernel would have to take. Beyond the limit, values are only counted.
    param_bytes: usize,
}

impl Arguments {
    #[inline(always)]
    pub fn new() -> Self {
        Self {
            inline: Inline::new(),
            spilled: None,
        }
    }

    #[inline(always)]
    pub fn push<T: DeviceRepr>(&mut self, value: &T) {
        let value = bytes::of(std::slice::from_ref(value));
        if self.spilled.is_some() || !self.inline.push(args::prefix(value.len() as u16), value) {
            self.spill(value);
        }
    }

    #[cold]
    fn spill(&mut self, value: HostBytes<'_>) {
        let spilled = self.spilled.get_or_insert_with(|| {
            let bytes = self.inline.bytes().to_vec();
            let sizes = args::split(&bytes).flatten().map(|arg| arg.len().max(1));
            let param_bytes = sizes.sum();
            Box::new(Spilled { bytes, param_bytes })
        });
        spilled.param_bytes = spilled.param_bytes.saturating_add(value.len().max(1));
        if spilled.param_bytes <= PARAM_BYTES {
            spilled.bytes.extend(args::prefix(value.len() as u16));
            bytes::append(&mut spilled.bytes, value);
        }
    }

    /// Their size, if it is more than any kernel takes.
    #[inline(always)]
    pub fn excess(&self) -> Option<usize> {
        Some(self.spilled.as_ref()?.param_bytes).filter(|&bytes| bytes > PARAM_BYTES)
    }

    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        match &self.spilled {
            Some(spilled) => &spilled.bytes,
            None => self.inline.bytes(),
        }
    }
}

impl fmt::Debug for Arguments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(args::split(self.bytes()).flatten())
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_survives_the_move_to_the_heap() {
        let (mut arguments, mut expected) = (Arguments::new(), Vec::new());
        for number in 0..200u64 {
            arguments.push(&number);
            arguments.push(&(number as u8));
            expected.extend([number.to_ne_bytes().to_vec(), vec![number as u8]]);
            assert!(args::split(arguments.bytes()).flatten().eq(&expected));
        }
    }

    #[test]
    fn the_limit_counts_values_from_before_the_move() {
        let mut arguments = Arguments::new();
        arguments.push(&0u32);
        arguments.push(&[0u8; PARAM_BYTES - 4]);
        assert_eq!(arguments.excess(), None);
        arguments.push(&0u8);
        assert_eq!(arguments.excess(), Some(PARAM_BYTES + 1));
    }
}
