//! One socket of a channel, and how far writing on it has got.

use std::io::{self, ErrorKind, IoSlice};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use farwarp_protocol::sequence::Unacknowledged;

use crate::Socket;
use crate::frame::Frame;
use crate::pool::Pool;
use crate::reader::{Arrival, ReadError, Reader};
use crate::sender::Shared;

/// Small messages share a system call.
const FRAMES_PER_WRITE: usize = 32;
/// Then reading gets a turn.
const BYTES_PER_WRITE: usize = 1 << 20;
/// A read or write of this much is bulk data, and more is expected for a while.
const BULK_BYTES: u64 = 32 * 1024;
const BULK_LASTS: Duration = Duration::from_millis(1);
const POLL_KEY: usize = 0;

pub(crate) struct Connection {
    shared: Arc<Shared>,
    socket: Box<dyn Socket>,
    reader: Reader,
    /// Unnumbered frames. They overtake numbered ones that have not begun.
    pub urgent: Vec<u8>,
    /// The next message to write, unless the peer has yet to say which it lacks.
    pub next: Option<u64>,
    /// How much of that message is written.
    written: usize,
    unflushed: bool,
    /// The highest acknowledgement that has gone out, or is in `urgent`.
    pub announced: u64,
    pub last_heard: Instant,
    last_bulk: Option<Instant>,
}

impl Connection {
    pub fn new(
        shared: Arc<Shared>,
        pool: Arc<Pool>,
        socket: Box<dyn Socket>,
        already_read: &[u8],
    ) -> io::Result<Self> {
        socket.stream().set_nonblocking(true)?;
        // A worker behind TLS has one end of a socket pair, which has no such option.
        let _ = socket.stream().set_nodelay(true);
        // SAFETY: `Drop` takes the socket out of the poller before it closes.
        unsafe {
            shared
                .poller
                .add(socket.stream(), polling::Event::none(POLL_KEY))?
        };
        shared
            .bytes_received
            .fetch_add(already_read.len() as u64, Relaxed);
        Ok(Self {
            reader: Reader::new(shared.role, pool, already_read),
            shared,
            socket,
            urgent: Vec::new(),
            next: None,
            written: 0,
            unflushed: false,
            announced: 0,
            last_heard: Instant::now(),
            last_bulk: None,
        })
    }

    pub fn read(&mut self, now: Instant) -> Result<Option<Arrival>, ReadError> {
        let before = self.reader.bytes_read;
        let arrival = self.reader.read(&mut self.socket);
        // Any byte shows life: on a slow link a whole message can take longer than a heartbeat.
        if let count @ 1.. = self.reader.bytes_read - before {
            self.shared.bytes_received.fetch_add(count, Relaxed);
            self.last_heard = now;
            self.note_bulk(count, now);
        }
        arrival
    }

    fn note_bulk(&mut self, count: u64, now: Instant) {
        if count >= BULK_BYTES {
            self.last_bulk = Some(now);
        }
    }

    pub fn is_streaming(&self, now: Instant) -> bool {
        self.last_bulk.is_some_and(|at| now < at + BULK_LASTS)
    }

    /// Reads and discards what has arrived. Returns false once the peer has closed.
    pub fn discard(&mut self) -> bool {
        match self.socket.read(&mut [0; 16 * 1024]) {
            Ok(count) => count > 0,
            Err(error) => is_transient(&error),
        }
    }

    pub fn has_output(&self, kept: &Unacknowledged<Frame>) -> bool {
        self.unflushed
            || !self.urgent.is_empty()
            || self.next.is_some_and(|next| next <= kept.last())
    }

    /// Writes once. Returns whether any bytes left.
    pub fn write(&mut self, kept: &Unacknowledged<Frame>, now: Instant) -> io::Result<bool> {
        if !self.has_output(kept) {
            return Ok(false);
        }
        let urgent: &[u8] = if self.written == 0 { &self.urgent } else { &[] };
        let most_frames = if urgent.len() == self.urgent.len() {
            FRAMES_PER_WRITE
        } else {
            1
        };
        let frames = || kept.from(self.next.unwrap_or(u64::MAX)).take(most_frames);

        let mut slices = [IoSlice::new(urgent); FRAMES_PER_WRITE + 1];
        let (mut used, mut total, mut skipped) = (1, urgent.len(), self.written);
        for frame in frames() {
            slices[used] = IoSlice::new(&frame.bytes()[std::mem::take(&mut skipped)..]);
            total += slices[used].len();
            used += 1;
            if total >= BYTES_PER_WRITE {
                break;
            }
        }
        let count = match total {
            0 => 0,
            _ => match self
                .socket
                .write_vectored(&slices[usize::from(urgent.is_empty())..used])
            {
                Err(error) if is_transient(&error) => 0,
                result => result?,
            },
        };
        self.unflushed = match self.socket.flush() {
            Err(error) if is_transient(&error) => true,
            result => result.map(|()| false)?,
        };

        let of_urgent = count.min(urgent.len());
        let mut written = self.written + count - of_urgent;
        let mut finished = 0;
        for frame in frames() {
            let Some(rest) = written.checked_sub(frame.bytes().len()) else {
                break;
            };
            written = rest;
            finished += 1;
            self.announced = self.announced.max(frame.acknowledges);
        }
        self.urgent.drain(..of_urgent);
        self.written = written;
        self.next = self.next.map(|next| next + finished);
        self.shared.bytes_sent.fetch_add(count as u64, Relaxed);
        self.note_bulk(count as u64, now);
        Ok(count > 0)
    }

    /// Makes the poller's next wait end when the socket is ready.
    pub fn arm(&self, for_writing: bool) -> io::Result<()> {
        self.shared.poller.modify(
            self.socket.stream(),
            polling::Event::new(POLL_KEY, true, for_writing),
        )
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = self.shared.poller.delete(self.socket.stream());
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
