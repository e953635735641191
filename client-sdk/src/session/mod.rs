//! A session: the queue that calls fill, the inbox that replies fill, and the thread between.

mod inbox;
mod io;
mod profiling;
mod receive;
mod shared;
mod ticket;

use std::io::Write;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use farwarp_protocol::Op;
use farwarp_protocol::command::Configure;
use parking_lot::{Mutex, MutexGuard};

pub(crate) use inbox::{Arrival, Calls, ModuleFacts, Part, violation};
pub(crate) use io::is_session_thread;
pub(crate) use shared::{Shared, flag};
pub(crate) use ticket::{Goal, Ticket};

use crate::call::Call;
use crate::connect::connect;
use crate::error::{DriverError, ErrorKind, Result};
use crate::profile::{Recorder, WaitKind};
use crate::queue::{Pace, Queue};
use crate::settings::Settings;
use crate::{ContextBuilder, Counters, SessionInfo};

pub(crate) type OutputHandler = Arc<dyn Fn(&[u8]) + Send + Sync>;

/// Time for a few launches.
const FLUSH_OFFER: Duration = Duration::from_micros(2);

static SESSIONS_OPENED: AtomicU64 = AtomicU64::new(0);

pub(crate) struct Session {
    /// One lock for everything that a call queues, which gives calls on all threads one order.
    queue: Mutex<Queue>,
    pub shared: Arc<Shared>,
    pub info: SessionInfo,
    /// Differs between the sessions of this process.
    pub serial: u64,
    close_timeout: Duration,
    /// When a close that has begun is given up.
    close_by: OnceLock<Instant>,
}

impl Session {
    pub fn open(builder: &ContextBuilder, call: Call) -> Result<(Arc<Self>, JoinHandle<()>)> {
        let local = |error| DriverError::new(ErrorKind::Io, error);
        let settings = Settings::resolve(builder)?;
        let recorder = Recorder::start(builder.profile).map_err(local)?;
        let connected = connect(&settings)?;
        let (dialer, greeting) = (connected.dialer, connected.greeting);
        if let Some(recorder) = &recorder {
            recorder.connected(call.location, 2 + u32::from(dialer.address().secure));
        }

        let configure = Configure {
            auto_graphs: settings.auto_graphs,
            pinpoint_faults: settings.pinpoint_faults,
            trace: recorder.as_ref().is_some_and(|r| r.wants_activity()),
        };
        let shared = Shared::new(
            connected.sender,
            connected.channel.helper(),
            &greeting,
            dialer.upgrade_time,
            recorder,
        );
        let shared = Arc::new(shared);
        let mut queue = Queue::new(shared.clone(), &greeting, settings.merge_steering);
        if !configure.auto_graphs || configure.pinpoint_faults || configure.trace {
            queue.wire.push(&configure, &[]);
        }
        let session = Arc::new(Self {
            queue: Mutex::new(queue),
            shared,
            info: SessionInfo {
                greeting,
                url: dialer.address().url.clone(),
                sync: settings.sync,
            },
            serial: SESSIONS_OPENED.fetch_add(1, Relaxed),
            close_by: OnceLock::new(),
            close_timeout: settings.close_timeout,
        });
        let io = io::Io {
            session: session.clone(),
            channel: connected.channel,
            dialer,
            on_output: builder.on_output.clone(),
        };
        let thread = thread::Builder::new().name("farwarp".into());
        let thread = thread.spawn(|| io.run(connected.first_message));
        Ok((session, thread.map_err(local)?))
    }

    /// The queue, for a call that queues something. It waits for room, and fails once the session
    /// is over. Whatever the call then queues goes in without another wait.
    #[inline]
    pub fn begin(&self, call: Call) -> Result<MutexGuard<'_, Queue>> {
        let mut queue = self.admit(call)?;
        queue.launch_steering();
        Ok(queue)
    }

    /// As [`begin`](Self::begin), but steering calls stay open for merging.
    #[inline]
    pub fn admit(&self, call: Call) -> Result<MutexGuard<'_, Queue>> {
        let queue = self.queue.lock();
        if self.shared.has_flag(u8::MAX) || queue.wire.op() >= queue.op_limit {
            return self.attend(queue, call);
        }
        Ok(queue)
    }

    /// The queue, for what must neither wait nor fail, such as a drop.
    pub fn lock(&self) -> MutexGuard<'_, Queue> {
        let mut queue = self.queue.lock();
        queue.launch_steering();
        queue
    }

    #[cold]
    fn attend<'a>(
        &'a self,
        mut queue: MutexGuard<'a, Queue>,
        call: Call,
    ) -> Result<MutexGuard<'a, Queue>> {
        let shared = &*self.shared;
        loop {
            if shared.has_flag(flag::OVER) {
                return Err(self.refusal());
            }
            if shared.lower(flag::REFUSALS) {
                queue.apply_refusals();
            }
            if shared.lower(flag::OVERDUE) {
                queue.flush_due();
            }
            queue.op_limit = self.op_limit(&shared.inbox.lock());
            let has_room = queue.wire.op() < queue.op_limit && !shared.has_flag(flag::BACKLOG);
            if has_room || is_session_thread() {
                return Ok(queue);
            }
            let sent = queue.flush();
            MutexGuard::unlocked(&mut queue, || self.wait_for_room(sent, call));
        }
    }

    fn op_limit(&self, inbox: &inbox::Inbox) -> Op {
        let taken = inbox.progress.as_ref().map_or(0, |progress| progress.ops);
        taken.saturating_add(self.shared.window_ops)
    }

    fn refusal(&self) -> DriverError {
        let mut inbox = self.shared.inbox.lock();
        let error = inbox.ending().cloned().unwrap_or_else(inbox::closed);
        self.shared.report(&mut inbox, error)
    }

    fn wait_for_room(&self, sent: Op, call: Call) {
        let shared = &*self.shared;
        let busy_ns = |inbox: &inbox::Inbox| inbox.progress.as_ref().map_or(0, |p| p.busy_ns);
        let (began, busy_before) = (Instant::now(), busy_ns(&shared.inbox.lock()));
        let busy_after = shared.block_until(None, |inbox| {
            if inbox.ending.is_some() {
                shared.raise(flag::OVER);
            } else if sent >= self.op_limit(inbox) || shared.has_flag(flag::BACKLOG) {
                return None;
            }
            inbox.waits.for_room += 1;
            inbox.waits.time_for_room += began.elapsed();
            Some(busy_ns(inbox))
        });
        let arrival = Arrival {
            held_ns: busy_after.unwrap_or(0).saturating_sub(busy_before),
            ..Arrival::default()
        };
        self.profile_wait(call, WaitKind::Queue, [began; 2], arrival);
    }

    /// Fails with what any wait would report now.
    pub fn check(&self) -> Result<()> {
        self.shared.check(&mut self.shared.inbox.lock())
    }

    pub fn is_open(&self) -> bool {
        let inbox = self.shared.inbox.lock();
        inbox.ending.is_none() && inbox.close.is_none()
    }

    /// Whether the session's thread has anything left to do. Gives up a close that is overdue.
    fn is_wanted(&self) -> bool {
        if self.close_by.get().is_some_and(|&at| Instant::now() >= at) {
            self.give_up();
        }
        self.shared.inbox.lock().ending.is_none()
    }

    /// Flushes what has waited long enough, and says when to do so again.
    fn tick(&self) -> Option<Pace> {
        // A thread that is queueing gets the first chance. If it found the queue locked instead, it
        // might go to sleep for far longer than a flush takes.
        self.shared.raise(flag::OVERDUE);
        let offered = Instant::now();
        while offered.elapsed() < FLUSH_OFFER {
            if !self.shared.has_flag(flag::OVERDUE) {
                return Some(Pace::Busy);
            }
            std::hint::spin_loop();
        }
        let Some(mut queue) = self.queue.try_lock() else {
            return Some(Pace::Busy);
        };
        self.shared.lower(flag::OVERDUE);
        queue.tick()
    }

    pub fn counters(&self) -> Counters {
        let mut counters = self.lock().counters();
        let stats = self.shared.sender.stats();
        counters.buffers = stats.messages_sent;
        counters.bytes_up = stats.bytes_sent;
        counters.bytes_down = stats.bytes_received;
        counters.round_trip_time = self.shared.round_trip();
        let inbox = self.shared.inbox.lock();
        counters.round_trips = inbox.waits.round_trips;
        counters.time_blocked = inbox.waits.blocked;
        counters.waits_for_room = inbox.waits.for_room;
        counters.time_waiting_for_room = inbox.waits.time_for_room;
        counters.reconnects = inbox.reconnects;
        if let Some(progress) = &inbox.progress {
            counters.submissions = progress.submissions;
            counters.auto_graphs_built = progress.auto_graphs_built;
            counters.auto_graph_replays = progress.auto_graph_replays;
            counters.auto_graph_launches = progress.auto_graph_launches;
            counters.device_busy = Duration::from_nanos(progress.busy_ns);
        }
        counters
    }

    /// Asks the gateway to finish the queued work and end the session. Later calls fail.
    pub fn close(&self) -> Goal {
        let deadline = self.close_deadline();
        Goal::Closed(self.lock().close(), deadline)
    }

    fn close_deadline(&self) -> Instant {
        *(self.close_by).get_or_init(|| Instant::now() + self.close_timeout)
    }

    /// Ends a session that did not close in time.
    fn give_up(&self) {
        let message = format!(
            "the queued work did not finish within {:?} of closing, and was abandoned",
            self.close_timeout
        );
        (self.shared).end(DriverError::new(ErrorKind::TimedOut, message));
        self.shared.sender.wake();
    }

    /// Closes for the last handle, and prints any error that nobody collected.
    /// Returns whether the session's thread is about to end.
    pub fn close_unattended(&self) -> bool {
        let (began, was_open) = (Instant::now(), self.is_open());
        let deadline = self.close_deadline();
        self.close();
        if is_session_thread() {
            return false;
        }
        let ended = |inbox: &mut inbox::Inbox| inbox.ending().map(drop);
        if self.shared.block_until(Some(deadline), ended).is_none() {
            self.give_up();
        }
        self.shared.profile_clock();
        if let Some(recorder) = &self.shared.recorder {
            if was_open {
                recorder.dropped(began);
            }
            recorder.finish();
        }
        let inbox = self.shared.inbox.lock();
        for problem in inbox.failure.iter().chain(&inbox.ending) {
            if !problem.reported && problem.error.kind() != ErrorKind::Closed {
                let error = &problem.error;
                _ = writeln!(std::io::stderr(), "farwarp: uncollected error: {error}");
            }
        }
        inbox.ending().map(DriverError::kind) != Some(ErrorKind::TimedOut)
    }
}
