//! The side of a channel that any thread may use.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use farwarp_protocol::envelope::Envelope;
use parking_lot::Mutex;
use polling::Poller;

use crate::clock::Samples;
use crate::frame::{Frame, Outgoing};
use crate::pool::Pool;
use crate::spin::{self, Spin};
use crate::{Event, Padded, Role};

/// Senders allocate nothing while the channel is fewer than about this many messages behind.
pub(crate) const SPARE_BUFFERS: usize = 8;

/// A channel's totals over all of its connections.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stats {
    /// Bytes on the socket, framing and resent messages included.
    pub bytes_sent: u64,
    pub bytes_received: u64,
    /// Numbered messages handed to [`Sender::send`].
    pub messages_sent: u64,
    /// `None` until the first ping is answered.
    pub round_trip: Option<Duration>,
}

pub(crate) struct Shared {
    pub role: Role,
    pub origin: Instant,
    pub poller: Poller,
    turn: Mutex<()>,
    pub outbox: Mutex<Vec<Frame>>,
    pub pool: Pool,
    pub samples: Mutex<Samples>,
    pub on_acknowledgement: OnceLock<Thread>,
    /// Flags for the channel's thread, which reads them without a lock while it spins.
    pub has_mail: AtomicBool,
    pub woken: Padded<AtomicBool>,
    pub asleep: AtomicBool,
    pub received: AtomicU64,
    pub messages_sent: AtomicU64,
    pub bytes_sent: AtomicU64,
    pub bytes_received: AtomicU64,
    pub unacknowledged_bytes: AtomicU64,
    /// 0 until measured.
    pub round_trip_ns: AtomicU64,
    pub spin_ns: AtomicU64,
}

impl Shared {
    pub fn new(role: Role) -> io::Result<Self> {
        Ok(Self {
            role,
            origin: Instant::now(),
            poller: Poller::new()?,
            turn: Mutex::default(),
            outbox: Mutex::new(Vec::with_capacity(SPARE_BUFFERS)),
            pool: Pool::with_reserve(SPARE_BUFFERS),
            samples: Mutex::default(),
            on_acknowledgement: OnceLock::new(),
            has_mail: AtomicBool::default(),
            woken: Padded::default(),
            asleep: AtomicBool::default(),
            received: AtomicU64::default(),
            messages_sent: AtomicU64::default(),
            bytes_sent: AtomicU64::default(),
            bytes_received: AtomicU64::default(),
            unacknowledged_bytes: AtomicU64::default(),
            round_trip_ns: AtomicU64::default(),
            spin_ns: AtomicU64::new(spin::limit(None).as_nanos() as u64),
        })
    }

    pub fn clock_ns(&self, at: Instant) -> u64 {
        at.saturating_duration_since(self.origin).as_nanos() as u64
    }

    pub fn round_trip(&self) -> Option<Duration> {
        Some(Duration::from_nanos(self.round_trip_ns.load(Relaxed))).filter(|time| !time.is_zero())
    }

    /// How long to spin for the peer.
    pub fn spin_limit(&self) -> Duration {
        match self.round_trip() {
            Some(time) if time < spin::WORTHWHILE_ROUND_TRIP => {
                Duration::from_nanos(self.spin_ns.load(Relaxed))
            }
            _ => Duration::ZERO,
        }
    }

    /// What the channel's thread has to tell that does not come from the socket.
    pub fn own_event(&self, now: Instant, deadline: Option<Instant>) -> Option<Event> {
        if self.woken.load(Relaxed) && self.woken.swap(false, SeqCst) {
            return Some(Event::Woken);
        }
        deadline
            .filter(|&deadline| now >= deadline)
            .map(|_| Event::TimedOut)
    }

    /// The sleeper sets `asleep` and then reads the flags, so one of the two sees the other.
    fn raise(&self, flag: &AtomicBool) {
        flag.store(true, SeqCst);
        if self.asleep.load(SeqCst) {
            // If this fails, the next heartbeat wakes the thread.
            let _ = self.poller.notify();
        }
    }
}

/// Sends on a [`Channel`](crate::Channel). Nothing here blocks, so callers bound what they send.
#[derive(Clone)]
pub struct Sender(pub(crate) Arc<Shared>);

impl Sender {
    /// An empty message, with room for a chunk and 8 KiB more before it has to grow.
    pub fn buffer(&self) -> Outgoing {
        Outgoing::new(
            self.0
                .pool
                .take()
                .unwrap_or_else(|| Vec::with_capacity(Pool::BUFFER_BYTES)),
        )
    }

    /// Numbers the message and queues it. It is kept until the peer has it.
    pub fn send(&self, mut message: Outgoing) {
        let shared = &*self.0;
        // Shrinking may allocate, so it is left to the channel unless that has fallen behind.
        if shared.pool.is_empty() {
            shared.pool.shrink(&mut message.0);
        }
        // Masking a chunk takes a while, and the channel's thread must not wait that long for the
        // outbox. So senders take turns under a lock of their own.
        let turn = shared.turn.lock();
        let number = shared.messages_sent.fetch_add(1, Relaxed) + 1;
        let frame = message.seal(
            shared.role,
            Envelope {
                number,
                received: shared.received.load(Relaxed),
            },
        );
        shared.unacknowledged_bytes.fetch_add(frame.cost(), Relaxed);
        shared.outbox.lock().push(frame);
        drop(turn);
        shared.raise(&shared.has_mail);
    }

    /// Makes [`Channel::next`](crate::Channel::next) return [`Event::Woken`](crate::Event::Woken).
    /// It costs a system call only if that thread sleeps.
    pub fn wake(&self) {
        self.0.raise(&self.0.woken);
    }

    /// A busy wait for the peer's answer, unless the link is too long for that to help.
    pub fn spin_for_peer(&self) -> Option<Spin> {
        let limit = self.0.spin_limit();
        (!limit.is_zero()).then(|| Spin {
            until: Instant::now() + limit,
        })
    }

    /// A busy wait for something on this machine, which began at `start`.
    pub fn spin_since(&self, start: Instant) -> Spin {
        Spin {
            until: start + Duration::from_nanos(self.0.spin_ns.load(Relaxed)),
        }
    }

    pub fn stats(&self) -> Stats {
        Stats {
            bytes_sent: self.0.bytes_sent.load(Relaxed),
            bytes_received: self.0.bytes_received.load(Relaxed),
            messages_sent: self.0.messages_sent.load(Relaxed),
            round_trip: self.0.round_trip(),
        }
    }

    /// The memory held by messages that the peer is not known to have.
    pub fn unacknowledged_bytes(&self) -> u64 {
        self.0.unacknowledged_bytes.load(Relaxed)
    }

    /// Unparks `thread` whenever [`unacknowledged_bytes`](Self::unacknowledged_bytes) falls.
    /// Only the first call counts.
    pub fn unpark_on_acknowledgement(&self, thread: Thread) {
        self.0.on_acknowledgement.get_or_init(|| thread);
    }

    /// A moment on this side's clock, as the peer learns it from pongs.
    pub fn clock_ns(&self, at: Instant) -> u64 {
        self.0.clock_ns(at)
    }

    /// When the peer's clock read `peer_ns`, once a ping has been answered.
    pub fn peer_instant(&self, peer_ns: u64) -> Option<Instant> {
        self.0.samples.lock().best()?.instant_of(peer_ns)
    }
}
