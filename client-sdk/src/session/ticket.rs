//! One thing to wait for, and the accounting of that wait.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use farwarp_protocol::{ModuleId, Op};

use super::inbox::{Arrival, Era, Inbox, Part, violation};
use super::{Shared, is_session_thread};
use crate::call::Call;
use crate::driver::CudaContext;
use crate::error::{DriverError, ErrorKind, Result};
use crate::profile::WaitKind;
use crate::queue::Marks;

pub(crate) enum Goal {
    /// Every one of these streams has got that far.
    All(Marks),
    /// Some stream has.
    Any(Marks),
    /// The requests from `first` to `last` are answered.
    Requests {
        first: Op,
        last: Op,
    },
    Loaded(ModuleId, Op),
    /// The session has closed. It is given up at that time.
    Closed(Op, Instant),
}

impl Goal {
    /// Reached from the start, though it still reports a known error.
    pub fn nothing() -> Self {
        Self::All(Marks::default())
    }

    /// The command whose answer ends the wait, or 0.
    fn op(&self) -> Op {
        match self {
            Self::All(marks) => marks.iter().map(|mark| mark.op).max().unwrap_or(0),
            Self::Any(marks) => marks.iter().map(|mark| mark.op).min().unwrap_or(0),
            Self::Requests { last: op, .. } | Self::Loaded(_, op) | Self::Closed(op, _) => *op,
        }
    }

    /// `None` while it is too early to tell.
    fn outcome<'a>(
        &self,
        inbox: &'a Inbox,
        era: Option<&'a Era>,
    ) -> Option<Result<(), &'a DriverError>> {
        let passed = |mark: &crate::queue::Mark| inbox.completed(mark.stream) >= mark.op;
        let problem = || inbox.problem().or_else(|| era?.get());
        let (error, is_reached) = match self {
            Self::All(marks) => (problem(), marks.iter().all(passed)),
            Self::Any(marks) => (problem(), marks.iter().any(passed)),
            Self::Requests { first, .. } => {
                let request = &inbox.requests[first];
                (request.error.as_ref(), request.unanswered.is_empty())
            }
            Self::Loaded(module, op) => (
                (inbox.modules.get(module)).map_or(inbox.problem(), |facts| facts.error.as_ref()),
                !inbox.loading.contains_key(op),
            ),
            Self::Closed(..) => (inbox.ending().and(inbox.problem()), inbox.ending.is_some()),
        };
        match error {
            Some(error) => Some(Err(error)),
            None if is_reached => Some(Ok(())),
            None => inbox.ending().map(Err),
        }
    }

    /// The reply that reached it, as far as that is still known.
    fn arrival(&self, inbox: &Inbox) -> Arrival {
        match self {
            Self::All(marks) | Self::Any(marks) => (marks.iter())
                .map(|mark| inbox.completed[mark.stream.0 as usize])
                .max_by_key(|arrival| arrival.at),
            Self::Requests { first, .. } => Some(inbox.requests[first].latest),
            Self::Loaded(module, _) => inbox.modules.get(module).map(|facts| facts.loaded),
            Self::Closed(..) => None,
        }
        .unwrap_or_default()
    }
}

pub(crate) struct Ticket {
    context: Arc<CudaContext>,
    goal: Goal,
    /// For a sync: skipped work completes too, so its failure must outlast being cleared.
    era: Option<Era>,
    pub call: Call,
    kind: WaitKind,
    /// Known only while profiling.
    asked: Option<Instant>,
    /// When the program began to wait.
    began: Option<Instant>,
    waker_key: Option<u64>,
}

impl Ticket {
    pub fn new(context: Arc<CudaContext>, call: Call, kind: WaitKind, goal: Goal) -> Self {
        Self {
            asked: (context.session.shared.recorder.is_some()).then(Instant::now),
            era: matches!(kind, WaitKind::Sync)
                .then(|| context.session.shared.inbox.lock().era.clone()),
            context,
            goal,
            call,
            kind,
            began: None,
            waker_key: None,
        }
    }

    pub fn context(&self) -> &Arc<CudaContext> {
        &self.context
    }

    fn shared(&self) -> &Shared {
        &self.context.session.shared
    }

    fn outcome<'a>(&'a self, inbox: &'a Inbox) -> Option<Result<(), &'a DriverError>> {
        self.goal.outcome(inbox, self.era.as_ref())
    }

    pub fn is_ready(&self) -> bool {
        self.outcome(&self.shared().inbox.lock()).is_some()
    }

    /// Makes this count as a round trip even if the answer beats the thread to the inbox, so that
    /// the count of a blocking call does not depend on timing.
    pub fn blocking(mut self) -> Self {
        if self.goal.op() > 0 {
            self.begin();
        }
        self
    }

    /// Sends what is queued, and counts a round trip unless an earlier one covers this answer.
    fn begin(&mut self) {
        if self.began.is_some() {
            return;
        }
        self.began = Some(Instant::now());
        let sent = self.context.session.lock().flush();
        let waits = &mut self.shared().inbox.lock().waits;
        if self.goal.op() > waits.covered {
            waits.round_trips += 1;
            waits.covered = sent;
        }
    }

    /// Returns whether it is ready.
    pub fn wait_until(&mut self, deadline: Option<Instant>) -> bool {
        if self.is_ready() {
            return true;
        }
        self.begin();
        let began = Instant::now();
        let ready = |inbox: &mut Inbox| self.outcome(inbox).map(drop);
        let is_ready = !is_session_thread() && self.shared().block_until(deadline, ready).is_some();
        self.shared().inbox.lock().waits.blocked += began.elapsed();
        is_ready
    }

    /// Returns whether it is ready. If not, `waker` is woken when that may have changed.
    pub fn poll(&mut self, waker: &Waker) -> bool {
        if self.is_ready() {
            return true;
        }
        self.begin();
        let waker = waker.clone();
        let mut inbox = self.context.session.shared.inbox.lock();
        if self.outcome(&inbox).is_some() {
            return true;
        }
        let key = *self.waker_key.get_or_insert_with(|| {
            inbox.waits.wakers_issued += 1;
            inbox.waits.wakers_issued
        });
        let replaced = inbox.wakers.insert(key, waker);
        // Dropping a waker may drop a task, and with it handles that take this lock.
        drop(inbox);
        drop(replaced);
        false
    }

    pub fn wait(&mut self) -> Result<()> {
        self.collect(|_| Ok(()))
    }

    /// Waits for the answers of requests that give numbers.
    pub fn values(&mut self) -> Result<Vec<[u64; 2]>> {
        let mut all = Vec::new();
        self.collect(|part| match part {
            Part::Values(values) => {
                all.push(values);
                Ok(())
            }
            _ => Err(violation("answers a query with data")),
        })?;
        Ok(all)
    }

    /// Waits for the answer of a single such request.
    pub fn value(&mut self) -> Result<[u64; 2]> {
        Ok(self.values()?.pop().unwrap_or_default())
    }

    /// Waits, and hands each reply to `take` as it comes, while the session's thread reads on.
    pub fn collect(&mut self, mut take: impl FnMut(Part) -> Result<()>) -> Result<()> {
        let blocks = !self.is_ready();
        if blocks {
            self.begin();
            if is_session_thread() {
                return Err(self.call.error(
                    ErrorKind::Unsupported,
                    "an output handler cannot wait for the GPU",
                ));
            }
        }
        let began = Instant::now();
        let outcome = loop {
            let (parts, outcome) = self.next_parts();
            parts.into_iter().try_for_each(&mut take)?;
            if let Some(outcome) = outcome {
                break outcome;
            }
        };

        let shared = self.shared();
        let mut inbox = shared.inbox.lock();
        let blocked = if blocks {
            began.elapsed()
        } else {
            Duration::ZERO
        };
        inbox.waits.blocked += blocked;
        let mut arrival = self.goal.arrival(&inbox);
        // A blocking call has waited even if the flush timer got its answer here first.
        arrival.at = arrival.at.and(arrival.at.max(self.began));
        let outcome = outcome.map_err(|error| shared.report(&mut inbox, error));
        drop(inbox);
        if let Some(asked) = self.asked.filter(|_| self.goal.op() > 0) {
            let began = self.began.unwrap_or(began);
            (self.context.session).profile_wait(self.call, self.kind, [asked, began], arrival);
        }
        outcome
    }

    fn next_parts(&self) -> (Vec<Part>, Option<Result<()>>) {
        let deadline = match self.goal {
            Goal::Closed(_, deadline) => Some(deadline),
            _ => None,
        };
        let next = self.shared().block_until(deadline, |inbox| {
            let outcome = (self.outcome(inbox)).map(|outcome| outcome.map_err(Clone::clone));
            let request = match &self.goal {
                Goal::Requests { first, .. } => inbox.requests.get_mut(first),
                _ => None,
            };
            let parts = request.map_or_else(Vec::new, |request| std::mem::take(&mut request.parts));
            (outcome.is_some() || !parts.is_empty()).then_some((parts, outcome))
        });
        next.unwrap_or_else(|| {
            self.context.session.give_up();
            (Vec::new(), None)
        })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let first = match self.goal {
            Goal::Requests { first, .. } => Some(first),
            _ => None,
        };
        if first.is_some() || self.waker_key.is_some() {
            let mut inbox = self.shared().inbox.lock();
            let request = first.and_then(|first| inbox.requests.remove(&first));
            let waker = self.waker_key.and_then(|key| inbox.wakers.remove(&key));
            drop(inbox);
            drop((request, waker));
        }
    }
}
