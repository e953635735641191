//! Reads WebSocket messages from a non-blocking stream.

use std::io::{self, Cursor, ErrorKind, Read};
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::time::Instant;

use farwarp_protocol::envelope::Envelope;
use farwarp_protocol::limits::MESSAGE_BYTES;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use crate::Role;
use crate::frame::apply_mask;
use crate::pool::Pool;

/// Many small messages fit in one read, and little of a chunk is copied twice.
const READ_AHEAD_BYTES: usize = 8 * 1024;
const CONTROL_PAYLOAD_BYTES: u64 = 125;

/// The records of one message from the peer. Dropping it recycles its buffer.
#[derive(Debug)]
pub struct Incoming {
    buffer: Vec<u8>,
    len: usize,
    arrived: Instant,
    pool: Arc<Pool>,
}

impl Incoming {
    /// When its last byte was read.
    pub fn arrived(&self) -> Instant {
        self.arrived
    }

    pub(crate) fn with_envelope(&self) -> &[u8] {
        &self.buffer[..self.len]
    }
}

impl Deref for Incoming {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.with_envelope()
            .get(Envelope::BYTES..)
            .unwrap_or_default()
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        // Only chunk-sized ones are taken out again.
        if self.buffer.capacity() == Pool::BUFFER_BYTES {
            self.pool.put(std::mem::take(&mut self.buffer));
        }
    }
}

pub(crate) enum Arrival {
    Message(Incoming),
    Ping(Vec<u8>),
}

pub(crate) enum ReadError {
    /// The connection is gone. Another may take its place.
    Lost(io::Error),
    /// The peer broke the protocol.
    Violation(String),
}

pub(crate) struct Reader {
    role: Role,
    pool: Arc<Pool>,
    ahead: Vec<u8>,
    unread: Range<usize>,
    /// The frame whose payload is being read, and the part of its buffer that it fills.
    frame: Option<(FrameHeader, Range<usize>)>,
    filled: usize,
    /// The message so far and its length. Control frames may come between its fragments.
    message: Option<(Vec<u8>, usize)>,
    control: Vec<u8>,
    pub bytes_read: u64,
}

impl Reader {
    pub fn new(role: Role, pool: Arc<Pool>, already_read: &[u8]) -> Self {
        let mut ahead = already_read.to_vec();
        ahead.resize(ahead.len().max(READ_AHEAD_BYTES), 0);
        Self {
            role,
            pool,
            ahead,
            unread: 0..already_read.len(),
            frame: None,
            filled: 0,
            message: None,
            control: Vec::new(),
            bytes_read: already_read.len() as u64,
        }
    }

    /// The next whole message, or `None` once the stream would block.
    pub fn read(&mut self, stream: &mut dyn Read) -> Result<Option<Arrival>, ReadError> {
        loop {
            if self.frame.is_none() && !self.read_header(stream)? {
                return Ok(None);
            }
            let Some((header, span)) = self.frame.clone() else {
                continue;
            };
            let buffer = match (header.opcode, &mut self.message) {
                (OpCode::Data(_), Some((buffer, _))) => buffer,
                _ => &mut self.control,
            };

            let buffered = self.unread.len().min(span.end - self.filled);
            buffer[self.filled..][..buffered]
                .copy_from_slice(&self.ahead[self.unread.clone()][..buffered]);
            self.unread.start += buffered;
            self.filled += buffered;
            while self.filled < span.end {
                let Some(count) = read_some(stream, &mut buffer[self.filled..span.end])? else {
                    return Ok(None);
                };
                self.filled += count;
                self.bytes_read += count as u64;
            }
            if let Some(key) = header.mask {
                apply_mask(&mut buffer[span], key);
            }

            self.frame = None;
            match header.opcode {
                OpCode::Control(Control::Ping) => {
                    return Ok(Some(Arrival::Ping(self.control.clone())));
                }
                OpCode::Control(Control::Close) => return Err(closed()),
                OpCode::Data(_) if header.is_final => {
                    let (buffer, len) = self.message.take().unwrap_or_default();
                    let (arrived, pool) = (Instant::now(), self.pool.clone());
                    return Ok(Some(Arrival::Message(Incoming {
                        buffer,
                        len,
                        arrived,
                        pool,
                    })));
                }
                _ => {}
            }
        }
    }

    /// Returns false if the stream would block first.
    fn read_header(&mut self, stream: &mut dyn Read) -> Result<bool, ReadError> {
        loop {
            let mut cursor = Cursor::new(&self.ahead[self.unread.clone()]);
            let parsed =
                FrameHeader::parse(&mut cursor).map_err(|error| violation(error.to_string()))?;
            if let Some((header, len)) = parsed {
                self.unread.start += cursor.position() as usize;
                let span = self.make_room(&header, len)?;
                self.filled = span.start;
                self.frame = Some((header, span));
                return Ok(true);
            }
            self.ahead.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
            let Some(count) = read_some(stream, &mut self.ahead[self.unread.end..])? else {
                return Ok(false);
            };
            self.unread.end += count;
            self.bytes_read += count as u64;
        }
    }

    /// Checks a frame's header, and says where its payload goes.
    fn make_room(&mut self, header: &FrameHeader, len: u64) -> Result<Range<usize>, ReadError> {
        if header.rsv1 || header.rsv2 || header.rsv3 {
            return Err(violation("a frame uses a WebSocket extension"));
        }
        if header.mask.is_some() != (self.role == Role::Gateway) {
            return Err(violation(
                "only frames from the client are masked, and all of those",
            ));
        }
        let start = match (header.opcode, &self.message) {
            (OpCode::Control(_), _) if header.is_final && len <= CONTROL_PAYLOAD_BYTES => {
                self.control.resize(len as usize, 0);
                return Ok(0..len as usize);
            }
            (OpCode::Data(Data::Binary), None) => 0,
            (OpCode::Data(Data::Continue), Some((_, so_far))) => *so_far,
            (opcode, _) => {
                return Err(violation(format!(
                    "unexpected {opcode} frame of {len} bytes"
                )));
            }
        };
        if len > (MESSAGE_BYTES - start) as u64 {
            return Err(violation(format!(
                "a message is larger than the limit of {MESSAGE_BYTES} bytes"
            )));
        }

        let end = start + len as usize;
        let (buffer, message_len) = self.message.get_or_insert_with(|| {
            let pooled = (Pool::WORTHWHILE_BYTES..=Pool::BUFFER_BYTES).contains(&end);
            let spare = || {
                self.pool
                    .take()
                    .unwrap_or_else(|| vec![0; Pool::BUFFER_BYTES])
            };
            (pooled.then(spare).unwrap_or_default(), 0)
        });
        if buffer.len() < end {
            buffer.resize(end, 0);
        }
        *message_len = end;
        Ok(start..end)
    }
}

fn read_some(stream: &mut dyn Read, into: &mut [u8]) -> Result<Option<usize>, ReadError> {
    loop {
        return match stream.read(into) {
            Ok(0) => Err(closed()),
            Ok(count) => Ok(Some(count)),
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(ReadError::Lost(error)),
        };
    }
}

fn closed() -> ReadError {
    ReadError::Lost(io::Error::new(
        ErrorKind::UnexpectedEof,
        "the other side closed the connection",
    ))
}

fn violation(message: impl Into<String>) -> ReadError {
    ReadError::Violation(message.into())
}
