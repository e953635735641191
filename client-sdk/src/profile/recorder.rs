//! Collects one session's profile. The session calls it only when profiling is on.

use std::io::{self, Write};
use std::panic::Location;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::export::{self, Export};
use super::tally::Tally;
use super::{Detail, Profile, WaitKind};

/// An answer that the program collected, whether or not it had to block for it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    /// The program's call.
    pub location: &'static Location<'static>,
    pub kind: WaitKind,
    /// When the request was queued. For a plain blocking call, the same as `began`.
    pub asked: Instant,
    /// When the program began to wait.
    pub began: Instant,
    /// When the answer came. If that is before `began`, the program did not block.
    pub answered: Instant,
    /// How long the gateway held the request. For [`WaitKind::Queue`], how long the device was
    /// busy meanwhile.
    pub held: Duration,
    /// The session's launches and graph replays so far.
    pub launches: u64,
    /// The session's bytes so far, both ways together.
    pub bytes: u64,
}

pub(crate) struct Recorder {
    state: Mutex<State>,
    /// Locked before `state`, and held while writing, so that the session never waits for a disk.
    export: Mutex<Option<Export>>,
    timeline: bool,
}

struct State {
    tally: Tally,
    /// What the program has yet to take.
    untaken: Profile,
    /// What has yet to be exported, if anything is.
    unwritten: Option<Profile>,
    has_news: bool,
}

impl State {
    fn collect(&mut self, is_last: bool) {
        let part = self.tally.take(is_last);
        if let Some(unwritten) = &mut self.unwritten {
            unwritten.absorb(part.clone());
        }
        self.untaken.absorb(part);
    }
}

impl Recorder {
    /// Call it before connecting. It gives a recorder if `detail` or the environment asks for one,
    /// and fails if the environment names a file that cannot be written.
    pub fn start(detail: Option<Detail>) -> io::Result<Option<Arc<Self>>> {
        let setting = |name| std::env::var_os(name).filter(|v| !v.is_empty() && v != "0");
        let export = setting("FARWARP_PROFILE").map(|target| Export::open(&target));
        let export = export.transpose()?;
        if detail.is_none() && export.is_none() {
            return Ok(None);
        }
        let timeline =
            detail == Some(Detail::Timeline) || setting("FARWARP_PROFILE_TIMELINE").is_some();
        Ok(Some(Self::new(timeline, export)))
    }

    pub(super) fn new(timeline: bool, export: Option<Export>) -> Arc<Self> {
        let exports = export.is_some();
        let recorder = Arc::new(Self {
            state: Mutex::new(State {
                tally: Tally::new(timeline),
                untaken: Profile::default(),
                unwritten: exports.then(Profile::default),
                has_news: false,
            }),
            export: Mutex::new(export),
            timeline,
        });
        if exports {
            export::watch(&recorder);
        }
        recorder
    }

    /// Whether the gateway should be asked to trace.
    pub fn wants_activity(&self) -> bool {
        self.timeline
    }

    /// The session is open. Connecting took `round_trips`: two, or three with TLS.
    pub fn connected(&self, location: &'static Location<'static>, round_trips: u32) {
        self.note(|tally| tally.connected(location, round_trips));
    }

    /// Call it on the thread that waited.
    pub fn waited(&self, wait: &Wait) {
        self.note(|tally| tally.waited(wait));
    }

    /// Dropping the last handle, at `began`, has now closed the session.
    pub fn dropped(&self, began: Instant) {
        self.note(|tally| tally.dropped(began));
    }

    /// The program polled an event or a handle, which was not ready. `launches` is as in [`Wait`].
    pub fn polled(&self, location: &'static Location<'static>, launches: u64) {
        self.note(|tally| tally.polled(location, launches));
    }

    /// A ping sent at `sent` was answered `rtt` later, when the gateway's clock read `gateway_ns`.
    pub fn pong(&self, sent: Instant, rtt: Duration, gateway_ns: u64) {
        self.state.lock().tally.pong(sent, rtt, gateway_ns);
    }

    /// The gateway's running total of the time that the device had work.
    pub fn busy(&self, busy_ns: u64) {
        self.state.lock().tally.busy(busy_ns);
    }

    /// The device had work for this span of the gateway's clock.
    pub fn activity(&self, start_ns: u64, end_ns: u64, launches: u64) {
        self.note(|tally| tally.activity(start_ns, end_ns, launches));
    }

    /// The profile since the last call.
    pub fn take(&self) -> Profile {
        let mut state = self.state.lock();
        state.collect(true);
        state.tally.renew_timeline();
        std::mem::take(&mut state.untaken)
    }

    /// Completes the export, if there is one. Dropping the recorder does the same.
    pub fn finish(&self) {
        let mut export = self.export.lock();
        self.write(&mut export, true);
        *export = None;
        self.state.lock().unwritten = None;
    }

    pub(super) fn write_news(&self) {
        let mut export = self.export.lock();
        if export.as_ref().is_some_and(Export::is_data) && self.state.lock().has_news {
            self.write(&mut export, false);
        }
    }

    fn write(&self, export: &mut Option<Export>, is_last: bool) {
        let Some(target) = export else { return };
        let part = {
            let mut state = self.state.lock();
            if !state.tally.has_connected() {
                return;
            }
            state.collect(is_last);
            state.has_news = false;
            state.unwritten.replace(Profile::default())
        };
        if let Some(Err(error)) = part.map(|part| target.write(part)) {
            _ = writeln!(io::stderr(), "farwarp: cannot write the profile: {error}");
            *export = None;
            self.state.lock().unwritten = None;
        }
    }

    fn note(&self, update: impl FnOnce(&mut Tally)) {
        let mut state = self.state.lock();
        update(&mut state.tally);
        if state.unwritten.is_some() && !std::mem::replace(&mut state.has_news, true) {
            export::announce_news();
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.finish();
    }
}
