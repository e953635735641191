use farwarp_protocol::limits::CHUNK_BYTES;
use parking_lot::Mutex;

/// Spare chunk-sized buffers. Fresh ones would cost more in page faults than filling them does.
#[derive(Debug, Default)]
pub(crate) struct Pool(Mutex<Vec<Vec<u8>>>);

impl Pool {
    /// A chunk, with room for the records that travel with it.
    pub const BUFFER_BYTES: usize = CHUNK_BYTES + 16 * 1024;

    /// Smaller messages get a buffer of their own size, so that memory follows credit.
    pub const WORTHWHILE_BYTES: usize = CHUNK_BYTES * 3 / 4;

    const MOST_SPARES: usize = 256;

    pub fn take(&self) -> Option<Vec<u8>> {
        self.0.lock().pop()
    }

    pub fn put(&self, buffer: Vec<u8>) {
        if buffer.capacity() == Self::BUFFER_BYTES {
            let mut spares = self.0.lock();
            if spares.len() < Self::MOST_SPARES {
                spares.push(buffer);
            }
        }
    }

    /// Returns all but a few to the system.
    pub fn trim(&self) {
        self.0.lock().truncate(2);
    }
}
