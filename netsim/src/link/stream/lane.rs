//! One direction of one connection. One thread takes bytes in and gives each chunk its arrival
//! time; another delivers them. As those times are absolute, lateness never adds up.

use std::collections::VecDeque;
use std::io::{ErrorKind, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::{Shared, socket};
use crate::link::config::{Direction, LIFTED_WINDOW};
use crate::link::path::{Path, SEGMENT};
use crate::link::wait::{Stop, Stopped, sharpen_timers};

const MAX_CHUNK: usize = 256 << 10;

/// Bounds the bookkeeping for a window full of one-byte chunks.
const MAX_CHUNKS: usize = 1 << 16;

const MAX_SPARE_BUFFERS: usize = 32;

/// How much may wait at the bottleneck before the sender is held back.
const MAX_BACKLOG: Duration = Duration::from_millis(20);

enum Cargo {
    Bytes(Vec<u8>),
    Close,
    Reset,
}

/// How a lane ended.
#[derive(PartialEq)]
pub(super) enum End {
    /// The sender's close was passed on.
    Closed,
    /// The sender reset the connection.
    Reset,
    /// The receiver takes no more.
    Refused,
}

#[derive(Default)]
struct Queue {
    travelling: VecDeque<(Instant, Cargo)>,
    /// When the sender learns of each delivered chunk, and its size.
    acknowledgements: VecDeque<(Instant, usize)>,
    spare_buffers: Vec<Vec<u8>>,
}

pub(super) struct Lane<'a> {
    link: &'a Shared,
    direction: Direction,
    stop: &'a Stop,
    queue: Mutex<Queue>,
    loaded: Condvar,
    delivered: Condvar,
}

/// The sender's account of its window.
struct Window {
    room: usize,
    /// Nothing more can have left before this.
    open_since: Instant,
}

impl<'a> Lane<'a> {
    pub fn new(link: &'a Shared, direction: Direction, stop: &'a Stop) -> Self {
        Self {
            link,
            direction,
            stop,
            queue: Mutex::default(),
            loaded: Condvar::new(),
            delivered: Condvar::new(),
        }
    }

    /// Lets both threads see that `stop` was raised.
    pub fn wake(&self) {
        let _queue = self.queue.lock();
        self.loaded.notify_all();
        self.delivered.notify_all();
    }

    /// Reads `source` to its end. Nothing leaves before `opens`.
    pub fn take_in(&self, source: &TcpStream, flow: u64, opens: Instant) -> Result<(), Stopped> {
        let Shared { config, meter, .. } = self.link;
        let wire = &self.link.wires[self.direction as usize];
        let mut path = Path::new(config, flow, self.direction);
        let mut window = Window {
            room: config.window.clamp(1, LIFTED_WINDOW) as usize,
            open_since: opens,
        };
        // A millisecond's worth at a time keeps a slow link smooth.
        let chunk_size = (config.bandwidth(self.direction))
            .map_or(MAX_CHUNK, |rate| (rate / 8_000) as usize)
            .clamp(SEGMENT, MAX_CHUNK);
        let mut buffer = vec![0; chunk_size];
        loop {
            self.wait_for_room(&mut window)?;
            let limit = window.room.min(chunk_size);
            let (length, received) = match socket::receive(source, &mut buffer[..limit]) {
                Ok((length @ 1.., received)) => (length, received),
                Err(error) if is_transient(&error) => {
                    self.stop.wait_readable(source)?;
                    continue;
                }
                end => {
                    let cargo = end.map_or(Cargo::Reset, |_| Cargo::Close);
                    self.load(path.arrival(Instant::now().max(opens)), cargo);
                    return Ok(());
                }
            };
            window.room -= length;
            window.open_since = window.open_since.max(received);
            let offered = window.open_since;
            let sent = wire.lock().send(offered, length);
            let stall = path.resend_stall(length, length == limit);
            let arrival = path.arrival(sent + stall);
            meter.took(self.direction, length);
            if !self.link.is_relay {
                meter.transit(self.direction, offered, arrival, length);
            }
            if !stall.is_zero() {
                meter.lost(sent);
            }
            self.load(arrival, Cargo::Bytes(self.detach(&mut buffer, length)));
            if sent > offered + MAX_BACKLOG {
                self.stop.sleep_until(sent - MAX_BACKLOG)?;
            }
        }
    }

    fn wait_for_room(&self, window: &mut Window) -> Result<(), Stopped> {
        let mut queue = self.queue.lock();
        loop {
            self.stop.check()?;
            let now = Instant::now();
            while let Some(&(at, bytes)) = queue.acknowledgements.front()
                && at <= now
            {
                queue.acknowledgements.pop_front();
                window.room += bytes;
                window.open_since = window.open_since.max(at);
            }
            if window.room > 0 && queue.travelling.len() < MAX_CHUNKS {
                return Ok(());
            }
            match queue.acknowledgements.front() {
                Some(&(at, _)) => _ = self.delivered.wait_until(&mut queue, at),
                None => self.delivered.wait(&mut queue),
            }
        }
    }

    /// Takes the first `length` bytes out of `buffer`, by a copy only if they are few.
    fn detach(&self, buffer: &mut Vec<u8>, length: usize) -> Vec<u8> {
        if length < MAX_CHUNK / 2 {
            return buffer[..length].to_vec();
        }
        let mut next = self.queue.lock().spare_buffers.pop().unwrap_or_default();
        next.resize(buffer.len(), 0);
        buffer.truncate(length);
        std::mem::replace(buffer, next)
    }

    fn load(&self, arrival: Instant, cargo: Cargo) {
        self.queue.lock().travelling.push_back((arrival, cargo));
        self.loaded.notify_one();
    }

    /// Writes each chunk to `sink` at its time, until the lane ends.
    pub fn deliver(&self, sink: &TcpStream) -> Result<End, Stopped> {
        sharpen_timers();
        loop {
            let (arrival, cargo) = self.next_cargo()?;
            let next = self.queue.lock().travelling.front().map(|next| next.0);
            self.stop.sleep_until_arrival(arrival, next)?;
            let bytes = match cargo {
                Cargo::Bytes(bytes) => bytes,
                Cargo::Close => {
                    _ = sink.shutdown(Shutdown::Write);
                    return Ok(End::Closed);
                }
                Cargo::Reset => return Ok(End::Reset),
            };
            if !self.write_all(sink, &bytes)? {
                return Ok(End::Refused);
            }
            let mut queue = self.queue.lock();
            let acknowledged = arrival + self.link.config.rtt / 2;
            queue
                .acknowledgements
                .push_back((acknowledged, bytes.len()));
            if bytes.len() >= MAX_CHUNK / 2 && queue.spare_buffers.len() < MAX_SPARE_BUFFERS {
                queue.spare_buffers.push(bytes);
            }
            self.delivered.notify_one();
        }
    }

    fn next_cargo(&self) -> Result<(Instant, Cargo), Stopped> {
        let mut queue = self.queue.lock();
        loop {
            self.stop.check()?;
            match queue.travelling.pop_front() {
                Some(next) => return Ok(next),
                None => self.loaded.wait(&mut queue),
            }
        }
    }

    /// Returns whether the receiver took it all.
    fn write_all(&self, mut sink: &TcpStream, mut bytes: &[u8]) -> Result<bool, Stopped> {
        while !bytes.is_empty() {
            match sink.write(bytes) {
                Ok(written) => bytes = &bytes[written..],
                Err(error) if is_transient(&error) => self.stop.wait_writable(sink)?,
                Err(_) => return Ok(false),
            }
        }
        Ok(true)
    }
}

fn is_transient(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
