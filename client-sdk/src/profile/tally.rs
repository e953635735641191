//! Turns a session's events into parts of a profile.

use std::collections::HashMap;
use std::panic::Location;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant, SystemTime};

use super::forecast::{Exchange, Replay};
use super::timeline::{MAX_SPANS, What, thread_number};
use super::{Line, Profile, Session, SessionId, Span, Wait, WaitKind, nanos};

/// A wait that follows this much traffic may have been for the data and not the distance.
const BULK_BYTES: u64 = 64 << 10;

type Call = (&'static Location<'static>, WaitKind);

/// Times in nanoseconds count from the Unix epoch, unless they are the gateway's.
pub(super) struct Tally {
    id: SessionId,
    opened: Instant,
    opened_ns: u64,
    part_start_ns: u64,
    lines: HashMap<Call, Line>,
    replay: Replay,
    rtt: Option<Duration>,
    /// Our clock less the gateway's.
    clock_offset: Option<i128>,
    busy_ns: u64,
    reported_busy_ns: u64,
    /// None until the session is open.
    opened_at: Option<&'static Location<'static>>,
    connect_trips: u32,
    /// Held back until the round trip is known, which divides it into its shares.
    connect: Option<(Wait, u32)>,
    last_blocking: Option<Wait>,
    /// When the latest answer came, and when it would have come with no network.
    last_answer: Option<(Instant, Instant)>,
    launches_at_poll: Option<u64>,
    timeline: Option<Timeline>,
}

#[derive(Default)]
struct Timeline {
    waits: Vec<Span>,
    /// Still on the gateway's clock.
    activity: Vec<Span>,
    recorded: usize,
    omitted: u64,
}

impl Timeline {
    fn add(&mut self, span: Span) {
        if self.recorded == MAX_SPANS {
            self.omitted += 1;
            return;
        }
        self.recorded += 1;
        if span.is_gpu() {
            self.activity.push(span);
        } else {
            self.waits.push(span);
        }
    }
}

impl Tally {
    pub fn new(timeline: bool) -> Self {
        static SESSIONS: AtomicU32 = AtomicU32::new(1);
        let opened_ns = nanos(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        Self {
            id: SessionId {
                process: std::process::id(),
                number: SESSIONS.fetch_add(1, Ordering::Relaxed),
            },
            opened: Instant::now(),
            opened_ns,
            part_start_ns: opened_ns,
            lines: HashMap::new(),
            replay: Replay::default(),
            rtt: None,
            clock_offset: None,
            busy_ns: 0,
            reported_busy_ns: 0,
            opened_at: None,
            connect_trips: 0,
            connect: None,
            last_blocking: None,
            last_answer: None,
            launches_at_poll: None,
            timeline: timeline.then(Timeline::default),
        }
    }

    pub fn has_connected(&self) -> bool {
        self.opened_at.is_some()
    }

    pub fn connected(&mut self, location: &'static Location<'static>, round_trips: u32) {
        let wait = Wait {
            location,
            kind: WaitKind::Connect,
            asked: self.opened,
            began: self.opened,
            answered: Instant::now(),
            held: Duration::ZERO,
            launches: 0,
            bytes: 0,
        };
        self.connect = Some((wait, thread_number()));
        self.replay.connect(round_trips);
        self.connect_trips = round_trips;
        self.opened_at = Some(location);
    }

    pub fn waited(&mut self, wait: &Wait) {
        let blocked = wait.answered >= wait.began;
        if wait.kind == WaitKind::Queue {
            return self.count(wait, wait.held, thread_number());
        }
        let flight = wait.answered - wait.asked;
        let held = wait.held.min(flight);
        // Only a guess until a ping is back: a completion may have been on its way already.
        let rtt = self.rtt.unwrap_or(flight - held);
        let since_open = |at: Instant| (at - self.opened).as_secs_f64();
        let exchange = Exchange {
            asked: since_open(wait.asked),
            began: since_open(wait.began),
            answered: since_open(wait.answered),
            held: held.as_secs_f64(),
        };
        (self.replay).exchange(&exchange, rtt.as_secs_f64());
        self.replay.traffic(wait.bytes);
        let ready = wait.asked + held;
        let previous = self.last_answer.replace((wait.answered, ready));
        if !blocked {
            return;
        }
        let gpu = held.min(match previous {
            // Answers in flight together come at the device's pace, and share one round trip.
            Some((answered, previous_ready)) if wait.asked < answered => ready - previous_ready,
            _ => wait.answered - (flight - held) / 2 - wait.began,
        });
        self.count(wait, gpu, thread_number());
        let bytes_before = self.last_blocking.map_or(0, |last| last.bytes);
        if wait.bytes.saturating_sub(bytes_before) >= BULK_BYTES {
            let transfer = (wait.answered - wait.began).saturating_sub(gpu + rtt);
            self.line((wait.location, wait.kind)).transfer_ns += nanos(transfer);
        }
        if let Some(last) = self.last_blocking.replace(*wait) {
            self.judge(&last, wait);
        }
    }

    /// A drop has no source line, so its wait goes to the line that connected.
    pub fn dropped(&mut self, began: Instant) {
        let answered = Instant::now();
        // Quicker than a round trip, the session had ended already.
        if let Some((location, rtt)) = self.opened_at.zip(self.rtt)
            && let Some(held) = (answered - began).checked_sub(rtt)
            && self
                .last_blocking
                .is_none_or(|last| last.kind != WaitKind::Close)
        {
            self.waited(&Wait {
                location,
                kind: WaitKind::Close,
                asked: began,
                began,
                answered,
                held,
                launches: 0,
                bytes: 0,
            });
        }
    }

    /// Notes when two waits in a row overlapped, or could have.
    fn judge(&mut self, first: &Wait, second: &Wait) {
        if second.asked < first.answered {
            self.line((second.location, second.kind)).overlapped += 1;
            return;
        }
        if second.launches != first.launches {
            return;
        }
        let avoidable = match (first.kind, second.kind) {
            (WaitKind::Sync, WaitKind::Read | WaitKind::Timing) => first,
            (WaitKind::Read, WaitKind::Read) => second,
            _ => return,
        };
        self.line((avoidable.location, avoidable.kind)).avoidable += 1;
    }

    fn count(&mut self, wait: &Wait, gpu: Duration, thread: u32) {
        let length = wait.answered - wait.began;
        self.line((wait.location, wait.kind)).add_wait(length, gpu);
        let start_ns = self.epoch_ns(wait.began);
        if let Some(timeline) = &mut self.timeline {
            timeline.add(Span {
                session: self.id,
                start_ns,
                length_ns: nanos(length),
                what: What::Wait {
                    kind: wait.kind,
                    file: wait.location.file().into(),
                    line: wait.location.line(),
                    thread,
                    gpu_ns: nanos(gpu.min(length)),
                },
            });
        }
    }

    pub fn polled(&mut self, location: &'static Location<'static>, launches: u64) {
        // A program that queues work between its polls is not waiting.
        if self.launches_at_poll.replace(launches) == Some(launches) {
            self.line((location, WaitKind::Poll)).polls += 1;
        }
    }

    pub fn pong(&mut self, sent: Instant, rtt: Duration, gateway_ns: u64) {
        // The latest reading counts, since the two clocks drift apart.
        let offset = i128::from(self.epoch_ns(sent + rtt / 2)) - i128::from(gateway_ns);
        self.clock_offset = Some(offset);
        self.rtt = Some(self.rtt.map_or(rtt, |known| known.min(rtt)));
    }

    pub fn busy(&mut self, busy_ns: u64) {
        self.busy_ns = self.busy_ns.max(busy_ns);
    }

    pub fn activity(&mut self, start_ns: u64, end_ns: u64, launches: u64) {
        if let Some(timeline) = &mut self.timeline {
            timeline.add(Span {
                session: self.id,
                start_ns,
                length_ns: end_ns.saturating_sub(start_ns),
                what: What::Gpu { launches },
            });
        }
    }

    /// Allows a full timeline again, once the program has taken the last.
    pub fn renew_timeline(&mut self) {
        if let Some(timeline) = &mut self.timeline {
            timeline.recorded = timeline.activity.len();
        }
    }

    /// Everything since the last call. Unless it `is_last`, what a later ping would improve stays.
    pub fn take(&mut self, is_last: bool) -> Profile {
        if let Some((wait, thread)) = self.connect.take_if(|_| is_last || self.rtt.is_some()) {
            let length = wait.answered - wait.began;
            let network = self.rtt.map_or(length, |rtt| rtt * self.connect_trips);
            self.count(&wait, length.saturating_sub(network), thread);
        }
        let end_ns = self.epoch_ns(Instant::now());
        let session = Session {
            id: self.id,
            start_ns: std::mem::replace(&mut self.part_start_ns, end_ns),
            end_ns,
            rtt_ns: self.rtt.map(nanos),
            busy_ns: self.busy_ns - std::mem::replace(&mut self.reported_busy_ns, self.busy_ns),
            forecast: self.replay.take(),
        };
        let mut part = Profile {
            sessions: vec![session],
            lines: self.lines.drain().map(|(_, line)| line).collect(),
            ..Profile::default()
        };
        if let Some(timeline) = &mut self.timeline {
            part.spans = std::mem::take(&mut timeline.waits);
            part.spans_omitted = std::mem::take(&mut timeline.omitted);
            if let Some(offset) = self.clock_offset {
                part.spans
                    .extend(timeline.activity.drain(..).map(|span| Span {
                        start_ns: u64::try_from(i128::from(span.start_ns) + offset).unwrap_or(0),
                        ..span
                    }));
            }
        }
        part
    }

    fn line(&mut self, call: Call) -> &mut Line {
        let (location, kind) = call;
        (self.lines.entry(call))
            .or_insert_with(|| Line::new(location.file(), location.line(), kind))
    }

    fn epoch_ns(&self, at: Instant) -> u64 {
        self.opened_ns.saturating_add(nanos(at - self.opened))
    }
}
