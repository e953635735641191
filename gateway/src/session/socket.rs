//! The thread that owns the client's socket.

use std::net::TcpStream;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::Thread;
use std::time::{Duration, Instant};

use farwarp_protocol::Code;
use farwarp_transport::{Channel, Event};

use super::shared::{Doing, Shared};
use super::{Ending, Settings};

/// How long a goodbye may take to reach the client.
const GOODBYE_PATIENCE: Duration = Duration::from_secs(1);
/// How long a faulted worker holds on to the card so that the client can fetch the details.
const FAULT_PATIENCE: Duration = Duration::from_secs(5);

pub(super) fn run(channel: Channel, shared: &Shared, settings: &Settings, executor: &Thread) {
    let _report_panic = shared.finish_on_panic();
    let now = Instant::now();
    let mut socket = Socket {
        channel,
        shared,
        settings,
        executor,
        lost_at: now,
        last_used: now,
        client_is_done: false,
    };
    socket.channel.set_heartbeat(settings.heartbeat);
    socket.channel.set_spin(settings.spin);
    shared.sender.unpark_on_acknowledgement(executor.clone());

    let ending = loop {
        if let Some(ending) = shared.ending.get() {
            break ending;
        }
        socket.next(None);
    };
    executor.unpark();

    match ending.code {
        Code::CLOSED => socket.deliver_last_replies(settings.grace),
        Code::FAULT => socket.deliver_last_replies(FAULT_PATIENCE.min(settings.grace)),
        _ => socket.adopt_new_socket(),
    }
    socket
        .channel
        .goodbye(ending.code, &ending.message, GOODBYE_PATIENCE);
    shared.connected.store(false, Relaxed);
    shared.over.get_or_init(|| ending.clone());
}

struct Socket<'a> {
    channel: Channel,
    shared: &'a Shared,
    settings: &'a Settings,
    executor: &'a Thread,
    lost_at: Instant,
    last_used: Instant,
    /// It said goodbye or broke the protocol, so no acknowledgement can be expected.
    client_is_done: bool,
}

impl Socket<'_> {
    /// Waits for one event, and acts on it.
    fn next(&mut self, deadline: Option<Instant>) {
        let deadlines = [deadline, self.abandoned_at(), self.idle_at()];
        match self.channel.next(deadlines.into_iter().flatten().min()) {
            Event::Message(message) => {
                self.last_used = message.arrived();
                self.shared.admit(message, self.settings.window_bytes);
                self.executor.unpark();
            }
            Event::Woken => self.adopt_new_socket(),
            Event::TimedOut => self.check_deadlines(),
            Event::Lost(_) => self.note_loss(),
            Event::Ended {
                code: Code::PROTOCOL_VIOLATION,
                message,
            } if self.channel.is_connected() => {
                self.shared
                    .finish(Ending::new(Code::PROTOCOL_VIOLATION, message));
                self.client_is_done = true;
            }
            Event::Ended { .. } => {
                self.shared
                    .finish(Ending::new(Code::CLOSED, "the client closed the session"));
                self.client_is_done = true;
            }
        }
    }

    fn adopt_new_socket(&mut self) {
        let Some(socket) = self.shared.new_socket.lock().take() else {
            return;
        };
        match self.channel.attach(Box::new(TcpStream::from(socket)), &[]) {
            Ok(()) => self.shared.connected.store(true, Relaxed),
            Err(_) => self.note_loss(),
        }
    }

    fn note_loss(&mut self) {
        self.lost_at = Instant::now();
        self.shared.connected.store(false, Relaxed);
    }

    /// Stays, through a cut if need be, until the client has every reply.
    fn deliver_last_replies(&mut self, patience: Duration) {
        let start = Instant::now();
        while !self.client_is_done
            && self.shared.sender.unacknowledged_bytes() > 0
            && start.elapsed() < patience
        {
            // An acknowledgement is no event, so look again shortly.
            self.next(Some(Instant::now() + Duration::from_millis(10)));
        }
    }

    fn abandoned_at(&self) -> Option<Instant> {
        let waiting = !self.channel.is_connected() && self.shared.ending.get().is_none();
        self.lost_at
            .checked_add(self.settings.grace)
            .filter(|_| waiting)
    }

    /// The earliest time at which the session can have been idle for too long.
    fn idle_at(&self) -> Option<Instant> {
        let timeout = self
            .settings
            .idle_timeout
            .filter(|_| self.shared.ending.get().is_none())?;
        self.last_used.checked_add(timeout)
    }

    fn check_deadlines(&mut self) {
        let now = Instant::now();
        let passed = |deadline: Option<Instant>| deadline.is_some_and(|deadline| now >= deadline);
        if passed(self.abandoned_at()) {
            let message = format!(
                "the client was away for more than {:?}",
                self.settings.grace
            );
            self.shared.finish(Ending::new(Code::ABANDONED, message));
        }
        if passed(self.idle_at()) {
            self.last_used = match self.shared.report.lock().0 {
                Doing::Nothing(since) => since.max(self.last_used),
                Doing::Working(_) => now,
            };
        }
        if let Some(timeout) = self
            .settings
            .idle_timeout
            .filter(|_| passed(self.idle_at()))
        {
            self.shared.finish(Ending::new(
                Code::IDLE,
                format!("the session was idle for {timeout:?}"),
            ));
        }
    }
}
