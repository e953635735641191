use std::collections::VecDeque;
use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use farwarp_protocol::Op;
use slab::Slab;

use super::window::Window;
use super::{Job, JobPool};
use crate::call::Call;
use crate::driver::CudaStream;
use crate::error::{ErrorKind, Result};
use crate::pending::already_taken;
use crate::profile::WaitKind;
use crate::queue::Mark;
use crate::session::{Goal, Ticket};

type Outputs<I> = Vec<<<I as Iterator>::Item as Job>::Output>;

/// Jobs that are being run, from [`JobPool::run_async`]. Dropping it starts no further steps.
#[must_use = "jobs advance only while this is waited on, polled or awaited"]
pub struct PoolRun<I: Iterator<Item: Job>> {
    pool: JobPool,
    call: Call,
    waiting: std::iter::Peekable<I>,
    running: Slab<Running<I::Item>>,
    /// Running jobs that may take a step, in turn.
    ready: VecDeque<usize>,
    lanes: Vec<Lane<I::Item>>,
    outputs: Vec<Option<<I::Item as Job>::Output>>,
    window: Window,
    in_flight: usize,
    memory: u64,
    /// Ready once some step has finished.
    next: Option<Ticket>,
    is_over: bool,
}

struct Running<J> {
    job: J,
    index: usize,
    lane: usize,
    /// It includes one step's, so that a running job can always go on.
    memory: u64,
    step_memory: u64,
    in_flight: usize,
    /// Neither in `ready` nor out of steps: it goes on when one of its steps is done.
    is_held: bool,
    has_more: bool,
}

struct Lane<J: Job> {
    stream: Arc<CudaStream>,
    jobs: usize,
    steps: VecDeque<(Op, usize, J::Step)>,
}

impl<I: Iterator<Item: Job>> PoolRun<I> {
    pub(super) fn new(pool: JobPool, call: Call, jobs: I) -> Self {
        Self {
            window: Window::new(pool.streams, &pool.context.counters()),
            pool,
            call,
            waiting: jobs.peekable(),
            running: Slab::new(),
            ready: VecDeque::new(),
            lanes: Vec::new(),
            outputs: Vec::new(),
            in_flight: 0,
            memory: 0,
            next: None,
            is_over: false,
        }
    }

    /// Runs the jobs to their end. **Waits**.
    pub fn wait(mut self) -> Result<Outputs<I>> {
        loop {
            if let Some(outputs) = self.drive(|_| true)? {
                return Ok(outputs);
            }
        }
    }

    /// Takes finished steps and queues new ones. Gives the results once every job has finished.
    /// Does not wait.
    pub fn try_wait(&mut self) -> Result<Option<Outputs<I>>> {
        self.drive(|next| next.is_ready())
    }

    /// One round, if `goes_on` says that the awaited step is done or worth blocking for.
    fn drive(&mut self, goes_on: impl FnOnce(&mut Ticket) -> bool) -> Result<Option<Outputs<I>>> {
        if self.is_over {
            return Err(already_taken());
        }
        if self.next.as_mut().is_some_and(|next| !goes_on(next)) {
            return Ok(None);
        }
        self.is_over = true;
        if let Some(mut next) = self.next.take() {
            next.wait()?;
        }
        self.take_finished_steps()?;
        while self.in_flight < self.window.steps && (self.start_job()? || self.queue_step()?) {}
        if self.in_flight == 0 {
            self.pool.context.check_err()?;
            return Ok(Some(self.outputs.drain(..).flatten().collect()));
        }
        let oldest = self.lanes.iter().filter_map(|lane| {
            let (stream, op) = (lane.stream.id, lane.steps.front()?.0);
            Some(Mark { stream, op })
        });
        let goal = Goal::Any(oldest.collect());
        self.next = Some(Ticket::new(
            self.pool.context.clone(),
            self.call,
            WaitKind::Sync,
            goal,
        ));
        self.is_over = false;
        Ok(None)
    }

    /// Starts the next job if a stream is idle or the running jobs cannot fill the window.
    fn start_job(&mut self) -> Result<bool> {
        if self.running.len() >= self.pool.streams && !self.ready.is_empty() {
            return Ok(false);
        }
        let Some(job) = self.waiting.peek() else {
            return Ok(false);
        };
        let step_memory = job.step_memory();
        let (memory, budget) = (
            job.memory().saturating_add(step_memory),
            self.pool.memory_budget,
        );
        if memory > budget {
            let message = format!(
                "job {} needs {memory} bytes, and the pool's whole budget is {budget}",
                self.outputs.len()
            );
            return Err(self.call.error(ErrorKind::OutOfMemory, message));
        }
        let Some(job) = self.waiting.next_if(|_| memory <= budget - self.memory) else {
            return Ok(false);
        };
        let lane = self.quietest_lane()?;
        self.lanes[lane].jobs += 1;
        self.memory += memory;
        self.ready.push_front(self.running.insert(Running {
            job,
            index: self.outputs.len(),
            lane,
            memory,
            step_memory,
            in_flight: 0,
            is_held: false,
            has_more: true,
        }));
        self.outputs.push(None);
        self.queue_step()
    }

    fn quietest_lane(&mut self) -> Result<usize> {
        let lanes = self.lanes.iter().enumerate();
        match lanes.min_by_key(|(_, lane)| lane.jobs) {
            Some((at, lane)) if lane.jobs == 0 || self.lanes.len() == self.pool.streams => Ok(at),
            _ => {
                self.lanes.push(Lane {
                    // So that jobs may use what the default stream has prepared, however they reach it.
                    stream: self.pool.context.default_stream().fork()?,
                    jobs: 0,
                    steps: VecDeque::new(),
                });
                Ok(self.lanes.len() - 1)
            }
        }
    }

    /// Gives the next job its turn, and returns whether there was one.
    fn queue_step(&mut self) -> Result<bool> {
        let Some(key) = self.ready.pop_front() else {
            return Ok(false);
        };
        let running = &mut self.running[key];
        let memory = running.memory_for_step();
        if running.in_flight >= running.job.max_steps_in_flight().max(1)
            || memory > self.pool.memory_budget - self.memory
        {
            running.is_held = true;
            return Ok(true);
        }
        let lane = &mut self.lanes[running.lane];
        let Some(step) = running.job.step(&lane.stream)? else {
            running.has_more = false;
            return self.finish_if_done(key).map(|()| true);
        };
        let mut queue = lane.stream.session().begin(self.call)?;
        let forbidden =
            queue.forbid_capture(self.call, lane.stream.id, "be left so by a job's step");
        // A step may queue nothing, even as its stream's first, and must still complete.
        let now = queue.now(lane.stream.id);
        let now = Mark {
            op: now.op.max(1),
            ..now
        };
        queue.notify(now);
        drop(queue);
        forbidden?;
        lane.steps.push_back((now.op, key, step));
        running.in_flight += 1;
        self.in_flight += 1;
        self.memory += memory;
        self.ready.push_back(key);
        Ok(true)
    }

    fn take_finished_steps(&mut self) -> Result<()> {
        for at in 0..self.lanes.len() {
            let inbox = self.pool.context.session.shared.inbox.lock();
            let completed = inbox.completed(self.lanes[at].stream.id);
            drop(inbox);
            // Skipped work completes too, so its failure must be looked for afterwards.
            self.pool.context.check_err()?;
            while let Some((_, key, step)) = self.lanes[at].steps.pop_front_if(|s| s.0 <= completed)
            {
                let running = &mut self.running[key];
                running.job.step_done(step)?;
                running.in_flight -= 1;
                self.in_flight -= 1;
                self.memory -= running.memory_for_step();
                if std::mem::take(&mut running.is_held) {
                    self.ready.push_back(key);
                }
                self.window.step_finished(|| self.pool.context.counters());
                self.finish_if_done(key)?;
            }
        }
        Ok(())
    }

    fn finish_if_done(&mut self, key: usize) -> Result<()> {
        if self.running[key].has_more || self.running[key].in_flight > 0 {
            return Ok(());
        }
        let running = self.running.remove(key);
        let lane = &mut self.lanes[running.lane];
        lane.jobs -= 1;
        self.memory -= running.memory;
        self.outputs[running.index] = Some(running.job.finish(&lane.stream)?);
        Ok(())
    }
}

impl<J> Running<J> {
    /// What one more step in flight adds to the pool's memory.
    fn memory_for_step(&self) -> u64 {
        self.step_memory * u64::from(self.in_flight > 0)
    }
}

// Nothing in it is ever pinned in place.
impl<I: Iterator<Item: Job>> Unpin for PoolRun<I> {}

impl<I: Iterator<Item: Job>> Future for PoolRun<I> {
    type Output = Result<Outputs<I>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(result) = self.drive(|next| next.poll(context.waker())).transpose() {
            return Poll::Ready(result);
        }
        // One round a poll, so that other tasks get their turn.
        if self
            .next
            .as_mut()
            .is_none_or(|next| next.poll(context.waker()))
        {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

impl<I: Iterator<Item: Job>> fmt::Debug for PoolRun<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PoolRun")
            .field("running", &self.running.len())
            .field("steps_in_flight", &self.in_flight)
            .finish_non_exhaustive()
    }
}
