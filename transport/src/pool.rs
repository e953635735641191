use farwarp_protocol::limits::CHUNK_BYTES;
use parking_lot::Mutex;

/// Spare buffers. A fresh one for a chunk would cost more in page faults than filling it does.
#[derive(Debug, Default)]
pub(crate) struct Pool {
    large: Mutex<Vec<Vec<u8>>>,
    small: Mutex<Vec<Vec<u8>>>,
    /// How many large ones it starts with and always keeps.
    reserve: usize,
}

impl Pool {
    /// A chunk, with room for the records that travel with it.
    pub const BUFFER_BYTES: usize = CHUNK_BYTES + 16 * 1024;

    /// Smaller messages get a buffer of their own size, so that memory follows credit.
    pub const WORTHWHILE_BYTES: usize = CHUNK_BYTES * 3 / 4;

    const MOST_LARGE: usize = 256;
    const MOST_SMALL: usize = 64;

    /// For outgoing messages: the reserve's buffers are empty, and cost nothing until filled.
    pub fn with_reserve(reserve: usize) -> Self {
        let large = (0..reserve).map(|_| Vec::with_capacity(Self::BUFFER_BYTES));
        Self {
            large: Mutex::new(large.collect()),
            small: Mutex::default(),
            reserve,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.large.lock().is_empty()
    }

    pub fn take(&self) -> Option<Vec<u8>> {
        self.large.lock().pop()
    }

    /// Moves a short message out of its chunk-sized buffer, which becomes a spare.
    pub fn shrink(&self, buffer: &mut Vec<u8>) {
        if buffer.len() < Self::WORTHWHILE_BYTES && buffer.capacity() >= Self::BUFFER_BYTES {
            let mut snug = self.small.lock().pop().unwrap_or_default();
            snug.clear();
            snug.extend_from_slice(buffer);
            self.put(std::mem::replace(buffer, snug));
        }
    }

    pub fn put(&self, buffer: Vec<u8>) {
        let (spares, most) = match buffer.capacity() {
            Self::BUFFER_BYTES => (&self.large, Self::MOST_LARGE),
            ..Self::WORTHWHILE_BYTES => (&self.small, Self::MOST_SMALL),
            _ => return,
        };
        let mut spares = spares.lock();
        if spares.len() < most {
            spares.push(buffer);
        }
    }

    /// Returns all but a few to the system.
    pub fn trim(&self) {
        self.large.lock().truncate(self.reserve.max(2));
        self.small.lock().truncate(2);
    }
}
