//! What the gateway has told this session so far.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::{Duration, Instant};

use farwarp_protocol::record::Scratch;
use farwarp_protocol::reply::{MapRefused, Progress, Reply};
use farwarp_protocol::{ModuleId, Op, Site, StreamId};
use farwarp_transport::Incoming;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::call::Call;
use crate::error::{DriverError, ErrorKind, Result};

/// The calls behind one site: several for a merged launch.
pub(crate) type Calls = SmallVec<[Call; 1]>;

/// The commands from one clearing of errors to the next, and the first of them to fail.
pub(crate) type Era = Arc<OnceLock<DriverError>>;

#[derive(Default)]
pub(crate) struct Inbox {
    pub scratch: Scratch,
    sites: Vec<Calls>,
    /// Each stream's latest completion.
    pub completed: Vec<Arrival>,
    /// Every command up to this one has been carried out, so any failure of theirs is known.
    pub carried_out: Op,
    /// By their first command.
    pub requests: BTreeMap<Op, Request>,
    pub modules: FxHashMap<ModuleId, ModuleFacts>,
    pub loading: FxHashMap<Op, ModuleId>,
    /// That of the commands being queued.
    pub era: Era,
    /// Unanswered clears, each with the era that it ends.
    clears: VecDeque<(Op, Era)>,
    pub close: Option<Op>,
    pub refused: Vec<MapRefused>,
    pub progress: Option<Progress>,
    /// The failed command that has yet to be cleared.
    pub failure: Option<Problem>,
    /// Why the session is over.
    pub ending: Option<Problem>,
    pub wakers: FxHashMap<u64, Waker>,
    pub waits: Waits,
    pub reconnects: u64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Arrival {
    pub op: Op,
    pub held_ns: u64,
    pub at: Option<Instant>,
}

pub(crate) struct Problem {
    pub error: DriverError,
    /// Whether the program has been given it.
    pub reported: bool,
}

#[derive(Default)]
pub(crate) struct Waits {
    pub round_trips: u64,
    /// The last command that was in flight during a counted round trip.
    pub covered: Op,
    pub blocked: Duration,
    pub for_room: u64,
    pub time_for_room: Duration,
    pub wakers_issued: u64,
}

/// Consecutive requests that one handle waits for. Their replies come in order.
pub(crate) struct Request {
    pub unanswered: Range<Op>,
    pub parts: Vec<Part>,
    pub error: Option<DriverError>,
    pub latest: Arrival,
}

pub(crate) enum Part {
    Data(Payload),
    Values([u64; 2]),
    Cleared(Option<DriverError>),
}

pub(crate) enum Payload {
    /// Short data is copied, so that it does not pin a large message.
    Copied(Vec<u8>),
    InMessage(Arc<Incoming>, Range<usize>),
}

impl Payload {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Copied(bytes) => bytes,
            Self::InMessage(message, range) => &message[range.clone()],
        }
    }
}

#[derive(Default)]
pub(crate) struct ModuleFacts {
    /// Each kernel's attributes.
    pub kernels: FxHashMap<String, Vec<i32>>,
    /// Each global's address and size.
    pub globals: FxHashMap<String, [u64; 2]>,
    pub error: Option<DriverError>,
    pub loaded: Arrival,
}

impl Inbox {
    /// Sites count from 1, so that the gateway can use 0 for none.
    pub fn add_site(&mut self, calls: Calls) -> Site {
        self.sites.push(calls);
        Site(self.sites.len() as u32)
    }

    pub fn completed(&self, stream: StreamId) -> Op {
        self.completed[stream.0 as usize].op
    }

    pub fn expect_clear(&mut self, op: Op) {
        self.clears.push_back((op, std::mem::take(&mut self.era)));
    }

    pub fn expect(&mut self, ops: Range<Op>) {
        let request = Request {
            unanswered: ops.clone(),
            parts: Vec::new(),
            error: None,
            latest: Arrival::default(),
        };
        self.requests.insert(ops.start, request);
    }

    /// What any wait reports from now on. An orderly close is no problem.
    pub fn problem(&self) -> Option<&DriverError> {
        let ending = (self.ending.as_ref()).filter(|end| end.error.kind() != ErrorKind::Closed);
        // A failure ahead of an unanswered clear does not concern what is queued now.
        let failure = self.failure.as_ref().filter(|_| self.clears.is_empty());
        let unseen = failure.filter(|failure| !failure.reported);
        let problem = unseen.or(ending).or(failure);
        problem.map(|problem| &problem.error)
    }

    pub fn ending(&self) -> Option<&DriverError> {
        self.ending.as_ref().map(|ending| &ending.error)
    }

    /// Files a reply, and fails with the reason if it ends the session. `tail` holds its bulk data.
    pub fn receive(
        &mut self,
        reply: Reply,
        tail: impl FnOnce() -> Payload,
        at: Instant,
    ) -> Result<()> {
        let arrival = |op, held_ns| Arrival {
            op,
            held_ns,
            at: Some(at),
        };
        match reply {
            Reply::Progress(progress) => self.progress = Some(progress),
            Reply::Completed(done) => {
                self.carried_out = self.carried_out.max(done.op);
                if let Some(latest) = self.completed.get_mut(done.stream.0 as usize)
                    && latest.op < done.op
                {
                    *latest = arrival(done.op, done.held_ns);
                }
            }
            Reply::Data(data) => self.answer(arrival(data.op, data.held_ns), Part::Data(tail()))?,
            Reply::Answer(answer) if Some(answer.op) == self.close => return Err(closed()),
            Reply::Answer(answer) => {
                let part = match self.clears.pop_front_if(|(op, _)| *op == answer.op) {
                    Some(_) => Part::Cleared(self.failure.take().map(|failure| failure.error)),
                    None => Part::Values(answer.values),
                };
                self.answer(arrival(answer.op, answer.held_ns), part)?;
            }
            Reply::Skipped(skipped) => self.skip(skipped.op)?,
            Reply::Failed(failed) => {
                let error = DriverError::from_gateway(&failed, |site| {
                    let index = (site.0 as usize).wrapping_sub(1);
                    self.sites.get(index).map_or(&[], |calls| calls.as_slice())
                });
                if failed.fatal {
                    return Err(error);
                }
                let era = self.clears.front().map_or(&self.era, |(_, era)| era);
                era.get_or_init(|| error.clone());
                self.failure.get_or_insert(Problem {
                    error,
                    reported: false,
                });
            }
            Reply::MapRefused(refused) => self.refused.push(refused),
            Reply::KernelFacts(kernel) => {
                if let Some(module) = self.modules.get_mut(&kernel.module) {
                    module.kernels.insert(kernel.name, kernel.attributes);
                }
            }
            Reply::GlobalFacts(global) => {
                if let Some(module) = self.modules.get_mut(&global.module) {
                    (module.globals).insert(global.name, [global.address, global.len]);
                }
            }
            Reply::Greeting(_) | Reply::Output(_) | Reply::Activity(_) | Reply::Unknown(_) => {}
        }
        Ok(())
    }

    fn answer(&mut self, arrival: Arrival, part: Part) -> Result<()> {
        self.carried_out = self.carried_out.max(arrival.op);
        if let Some(module) = self.finish_loading(arrival.op) {
            module.loaded = arrival;
        } else if let Some(request) = self.awaiting(arrival.op) {
            if request.unanswered.next() != Some(arrival.op) {
                return Err(violation("answers out of order"));
            }
            request.parts.push(part);
            request.latest = arrival;
        }
        Ok(())
    }

    fn skip(&mut self, op: Op) -> Result<()> {
        let Some(failure) = &self.failure else {
            return Err(violation("skips a request for no reason"));
        };
        let error = Some(failure.error.clone());
        if let Some(module) = self.finish_loading(op) {
            module.error = error;
        } else if let Some(request) = self.awaiting(op) {
            request.error = error;
        }
        Ok(())
    }

    fn finish_loading(&mut self, op: Op) -> Option<&mut ModuleFacts> {
        self.modules.get_mut(&self.loading.remove(&op)?)
    }

    /// Nothing awaits a request whose handle was dropped, or that has already failed.
    fn awaiting(&mut self, op: Op) -> Option<&mut Request> {
        let (_, request) = self.requests.range_mut(..=op).next_back()?;
        (op < request.unanswered.end && request.error.is_none()).then_some(request)
    }
}

pub(crate) fn closed() -> DriverError {
    DriverError::new(ErrorKind::Closed, "the session was closed").fatal()
}

pub(crate) fn violation(what: impl std::fmt::Display) -> DriverError {
    let message = format!("the gateway breaks the protocol: it {what}");
    DriverError::new(ErrorKind::Protocol, message)
}
