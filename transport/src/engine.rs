//! A channel's state, and one turn of work on it. Nothing here waits.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use farwarp_protocol::control::{Control, Goodbye, Ping, Pong, SILENT_BEATS};
use farwarp_protocol::envelope::Envelope;
use farwarp_protocol::limits::CHUNK_BYTES;
use farwarp_protocol::record::{Record, Scratch};
use farwarp_protocol::sequence::{Received, Unacknowledged};
use farwarp_protocol::{Code, WireError};
use tungstenite::protocol::frame::coding::{self, OpCode};

use crate::connection::Connection;
use crate::frame::{Frame, Outgoing, bare_frame};
use crate::pool::Pool;
use crate::reader::{Arrival, Incoming, ReadError};
use crate::sender::{SPARE_BUFFERS, Shared};
use crate::{Event, Role, Socket};

/// Long enough that a reply usually carries the acknowledgement instead.
const ACKNOWLEDGE_AFTER: Duration = Duration::from_millis(20);
/// The first ping alone would measure threads starting up as well.
const OPENING_PINGS: usize = 3;
/// A peer that pings and never reads gets no more answers once this much is waiting for it.
const URGENT_BYTES: usize = 4096;
/// Shorter gaps gain nothing more, and at 500 µs a third of the gain is gone.
const KEEP_WARM_EVERY: Duration = Duration::from_micros(200);

pub(crate) struct Engine {
    shared: Arc<Shared>,
    pool: Arc<Pool>,
    /// Changes places with the outbox, so that senders never wait for a copy.
    mail: Vec<Frame>,
    scratch: Scratch,
    pub connection: Option<Connection>,
    pub kept: Unacknowledged<Frame>,
    received: Received,
    bytes_unannounced: usize,
    acknowledge_at: Option<Instant>,
    pub heartbeat: Duration,
    last_ping: Instant,
    last_warmed: Instant,
    /// When a numbered message last moved, or a caller last woke the channel.
    pub last_active: Instant,
    /// What a [`Helper`](crate::Helper) left for the channel's own thread.
    pub left_over: Option<Event>,
}

impl Engine {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            pool: Arc::default(),
            mail: Vec::with_capacity(SPARE_BUFFERS),
            scratch: Scratch::default(),
            connection: None,
            kept: Unacknowledged::default(),
            received: Received::default(),
            bytes_unannounced: 0,
            acknowledge_at: None,
            heartbeat: Duration::from_secs(5),
            last_ping: shared.origin,
            last_warmed: shared.origin,
            last_active: shared.origin,
            left_over: None,
            shared,
        }
    }

    pub fn attach(&mut self, socket: Box<dyn Socket>, already_read: &[u8]) -> io::Result<()> {
        self.connection = None;
        let first = self.shared.bytes_sent.load(Relaxed) == 0;
        let mut connection =
            Connection::new(self.shared.clone(), self.pool.clone(), socket, already_read)?;
        // On a later socket, the peer's opening ping says where to go on from.
        connection.next = first.then_some(1);
        self.connection = Some(connection);
        self.ping(Instant::now());
        Ok(())
    }

    /// Whether an answer may come so soon that sleeping would delay it noticeably.
    pub fn is_worth_spinning(&self, now: Instant) -> bool {
        now < self.last_active + self.shared.spin_limit()
    }

    /// For a client that spins for an answer. A socket that has been quiet for a millisecond or two
    /// is about twice as slow over its next message. A pong that nobody asked for gets no reply, so
    /// it leaves the client nothing to acknowledge when the answer comes.
    pub fn keep_warm(&mut self, now: Instant) {
        if self.shared.role == Role::Client
            && now >= self.last_active.max(self.last_warmed) + KEEP_WARM_EVERY
            && self.has_urgent_room()
        {
            self.last_warmed = now;
            self.send_bare(coding::Control::Pong, &[]);
        }
    }

    /// One write and one read. Returns whether either got anywhere.
    pub fn turn(&mut self, now: Instant) -> Result<bool, Event> {
        if self.collect_mail() {
            self.last_active = now;
        }
        self.run_timers(now);
        let Some(connection) = &mut self.connection else {
            return Ok(false);
        };
        let wrote = connection.write(&self.kept, now);
        // Even after a failed write, since the peer's last words may say why.
        let arrival = connection.read(now);
        let silent = now.saturating_duration_since(connection.last_heard);
        match (arrival, wrote) {
            (Ok(Some(Arrival::Message(message))), _) => {
                self.take_message(message, now).map(|()| true)
            }
            (Ok(Some(Arrival::Ping(payload))), _) => {
                if self.has_urgent_room() {
                    self.send_bare(coding::Control::Pong, &payload);
                }
                Ok(true)
            }
            (Err(ReadError::Violation(message)), _) => Err(Event::Ended {
                code: Code::PROTOCOL_VIOLATION,
                message,
            }),
            (Err(ReadError::Lost(error)), _) | (_, Err(error)) => Err(self.lose(error)),
            (Ok(None), Ok(_)) if silent >= self.heartbeat * SILENT_BEATS => {
                let message = format!("nothing came from the other side for {silent:.1?}");
                Err(self.lose(io::Error::new(ErrorKind::TimedOut, message)))
            }
            (Ok(None), Ok(wrote)) => Ok(wrote),
        }
    }

    pub fn collect_mail(&mut self) -> bool {
        let has_mail =
            self.shared.has_mail.load(Relaxed) && self.shared.has_mail.swap(false, SeqCst);
        if has_mail {
            std::mem::swap(&mut self.mail, &mut self.shared.outbox.lock());
            for mut frame in self.mail.drain(..) {
                self.shared.pool.shrink(&mut frame.buffer);
                self.kept.push(frame);
            }
        }
        has_mail
    }

    fn take_message(&mut self, message: Incoming, now: Instant) -> Result<(), Event> {
        let (envelope, mut records) = Envelope::split(message.with_envelope())?;
        self.take_acknowledgement(envelope.received)?;
        if envelope.number == 0 {
            while !records.is_empty() {
                let control = Control::decode(&Record::take(&mut records)?, &mut self.scratch)?;
                self.take_control(control, message.arrived())?;
            }
            return Ok(());
        }
        if !self.received.accept(envelope.number)? {
            return Ok(());
        }
        self.shared.received.store(envelope.number, Relaxed);
        self.bytes_unannounced += records.len();
        let delay = if self.bytes_unannounced >= 2 * CHUNK_BYTES {
            Duration::ZERO
        } else {
            ACKNOWLEDGE_AFTER
        };
        self.acknowledge_at = Some(
            self.acknowledge_at
                .map_or(now + delay, |at| at.min(now + delay)),
        );
        self.last_active = message.arrived();
        Err(Event::Message(message))
    }

    fn take_acknowledgement(&mut self, received: u64) -> Result<(), WireError> {
        let Some(connection) = &mut self.connection else {
            return Ok(());
        };
        if let Some(next) = connection.next.filter(|&next| received >= next) {
            return Err(WireError::AcknowledgesUnsent {
                acknowledged: received,
                sent: next - 1,
            });
        }
        let mut freed = 0;
        for frame in self.kept.acknowledge(received)? {
            freed += frame.cost();
            self.shared.pool.put(frame.buffer);
        }
        connection.next.get_or_insert(self.kept.acknowledged() + 1);
        if freed > 0 {
            self.shared.unacknowledged_bytes.fetch_sub(freed, Relaxed);
            self.shared
                .on_acknowledgement
                .get()
                .inspect(|thread| thread.unpark());
        }
        Ok(())
    }

    fn take_control(&mut self, control: Control, arrived: Instant) -> Result<(), Event> {
        match control {
            Control::Ping(Ping { sent_ns }) if self.has_urgent_room() => {
                self.send_control(Some(
                    Pong {
                        sent_ns,
                        clock_ns: self.shared.clock_ns(arrived),
                    }
                    .into(),
                ));
            }
            Control::Pong(Pong { sent_ns, clock_ns })
                if sent_ns <= self.shared.clock_ns(arrived) =>
            {
                let mut samples = self.shared.samples.lock();
                samples.add(
                    self.shared.origin + Duration::from_nanos(sent_ns),
                    arrived,
                    clock_ns,
                );
                let best = samples
                    .best()
                    .map_or(0, |sample| sample.round_trip.as_nanos() as u64);
                self.shared.round_trip_ns.store(best.max(1), Relaxed);
                let opening = samples.len() < OPENING_PINGS;
                drop(samples);
                if opening {
                    self.ping(Instant::now());
                }
            }
            Control::Goodbye(Goodbye { code, message }) => {
                self.connection = None;
                return Err(Event::Ended { code, message });
            }
            Control::Ping(_) | Control::Pong(_) | Control::Unknown(_) => {}
        }
        Ok(())
    }

    fn run_timers(&mut self, now: Instant) {
        let Some(connection) = &self.connection else {
            return;
        };
        let unannounced = connection.announced < self.received.last();
        if now >= self.last_ping + self.heartbeat {
            self.ping(now);
            if now >= self.last_active + self.heartbeat {
                self.pool.trim();
                self.shared.pool.trim();
            }
        } else if self.acknowledge_at.is_some_and(|at| now >= at) {
            self.acknowledge_at = None;
            self.bytes_unannounced = 0;
            if unannounced && self.has_urgent_room() {
                self.send_control(None);
            } else if unannounced {
                self.acknowledge_at = Some(now + ACKNOWLEDGE_AFTER);
            }
        }
    }

    pub fn next_timer(&self) -> Option<Instant> {
        let silent_at = self.connection.as_ref()?.last_heard + self.heartbeat * SILENT_BEATS;
        [silent_at, self.last_ping + self.heartbeat]
            .into_iter()
            .chain(self.acknowledge_at)
            .min()
    }

    fn ping(&mut self, now: Instant) {
        self.last_ping = now;
        if self.has_urgent_room() {
            self.send_control(Some(
                Ping {
                    sent_ns: self.shared.clock_ns(now),
                }
                .into(),
            ));
        }
    }

    fn has_urgent_room(&self) -> bool {
        self.connection
            .as_ref()
            .is_some_and(|connection| connection.urgent.len() < URGENT_BYTES)
    }

    /// With no record, the message is a bare acknowledgement.
    pub fn send_control(&mut self, record: Option<Control>) {
        let Some(connection) = &mut self.connection else {
            return;
        };
        let mut message = Outgoing::new(Vec::with_capacity(64));
        if let Some(record) = record {
            record.write(&mut self.scratch, message.records(), &[]);
        }
        connection.announced = self.received.last();
        let frame = message.seal(
            self.shared.role,
            Envelope {
                number: 0,
                received: connection.announced,
            },
        );
        connection.urgent.extend_from_slice(frame.bytes());
    }

    pub fn send_bare(&mut self, opcode: coding::Control, payload: &[u8]) {
        if let Some(connection) = &mut self.connection {
            connection.urgent.extend(bare_frame(
                self.shared.role,
                OpCode::Control(opcode),
                payload,
            ));
        }
    }

    pub fn lose(&mut self, error: io::Error) -> Event {
        self.connection = None;
        Event::Lost(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Sender;

    #[test]
    fn short_messages_do_not_tie_up_a_large_buffer_each() {
        let shared = Arc::new(Shared::new(Role::Client).unwrap());
        let (mut engine, sender) = (Engine::new(shared.clone()), Sender(shared.clone()));
        for number in 0..100u8 {
            let mut message = sender.buffer();
            message.records().push(number);
            sender.send(message);
        }
        let is_large = |frame: &&Frame| frame.buffer.capacity() >= Pool::BUFFER_BYTES;
        let waiting = shared.outbox.lock().iter().filter(is_large).count();
        assert_eq!(waiting, SPARE_BUFFERS - 1);

        assert!(engine.collect_mail());
        assert_eq!(engine.kept.from(1).count(), 100);
        assert_eq!(engine.kept.from(1).filter(is_large).count(), 0);
    }
}
