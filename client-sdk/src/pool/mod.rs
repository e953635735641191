//! Runs independent jobs with enough of their steps in flight to keep a distant GPU busy.
//!
//! The pool measures the round trip and the device's time for each step, and keeps two round
//! trips' worth of steps queued. Where a job cannot run ahead of its own results, it starts more
//! jobs, as far as the memory budget allows.
//!
//! ```
//! use std::sync::Arc;
//! use farwarp::driver::{CudaSlice, CudaStream, DriverError};
//! use farwarp::{Pending, pool::{Job, JobPool}};
//! # let gateway = farwarp_testkit::Gateway::start();
//! # let gpu = farwarp::driver::CudaContext::connect(gateway.url())?;
//!
//! /// Fills a buffer with 1, 2, … and adds up what it reads back.
//! struct Count { to: u32, done: u32, sum: u32, buffer: Option<CudaSlice<u32>> }
//!
//! impl Job for Count {
//!     type Step = Pending<Vec<u32>>;
//!     type Output = u32;
//!
//!     fn memory(&self) -> u64 { 256 }
//!
//!     fn step(&mut self, stream: &Arc<CudaStream>) -> Result<Option<Self::Step>, DriverError> {
//!         if self.done == self.to { return Ok(None); }
//!         self.done += 1;
//!         let buffer = match &mut self.buffer { Some(b) => b, none => none.insert(stream.alloc(1)?) };
//!         stream.fill(buffer, self.done)?;
//!         stream.clone_dtoh_async(buffer).map(Some)
//!     }
//!
//!     fn step_done(&mut self, read: Self::Step) -> Result<(), DriverError> {
//!         self.sum += read.wait()?[0];
//!         Ok(())
//!     }
//!
//!     fn finish(self, _: &Arc<CudaStream>) -> Result<u32, DriverError> { Ok(self.sum) }
//! }
//!
//! let jobs = [3, 4, 100].map(|to| Count { to, done: 0, sum: 0, buffer: None });
//! assert_eq!(JobPool::new(&gpu).memory_budget(1 << 20).run(jobs)?, [6, 10, 5050]);
//! # Ok::<(), DriverError>(())
//! ```

mod run;
mod window;

use std::sync::Arc;

pub use run::PoolRun;

use crate::call::Call;
use crate::driver::{CudaContext, CudaStream};
use crate::error::Result;

/// Work that comes in steps and does not depend on other jobs. All of its methods are called on the
/// thread that runs the pool, always with the same stream, and none of them should wait.
pub trait Job {
    /// What a queued step leaves for [`step_done`](Self::step_done), such as a pending read.
    type Step;
    /// The job's result. If it must be read from the device, make it a
    /// [`Pending`](crate::Pending), so that the pool does not stall for it.
    type Output;

    /// The bytes that the job holds from its first step until it has finished. It should allocate
    /// them in that step, since the pool takes the next job before there is room for it.
    fn memory(&self) -> u64;

    /// The further bytes that each step holds while it is in flight. None by default.
    fn step_memory(&self) -> u64 {
        0
    }

    /// How many of its steps may be in flight at once: 1 if each needs the result of the last on
    /// the host. By default there is no limit.
    fn max_steps_in_flight(&self) -> usize {
        usize::MAX
    }

    /// Queues the next step on `stream`, or returns `None` if there are no more.
    fn step(&mut self, stream: &Arc<CudaStream>) -> Result<Option<Self::Step>>;

    /// Takes each step back, in order, once the device has finished it. By default it drops it.
    fn step_done(&mut self, step: Self::Step) -> Result<()> {
        drop(step);
        Ok(())
    }

    /// Gives the result, once every step is done.
    fn finish(self, stream: &Arc<CudaStream>) -> Result<Self::Output>;
}

/// Settings for running jobs. Changing them is local.
#[derive(Clone, Debug)]
#[must_use]
pub struct JobPool {
    context: Arc<CudaContext>,
    memory_budget: u64,
    streams: usize,
}

impl JobPool {
    /// A pool with eight streams, whose budget is the session's memory ceiling.
    pub fn new(context: &Arc<CudaContext>) -> Self {
        Self {
            context: context.clone(),
            memory_budget: context.session_info().memory_ceiling(),
            streams: 8,
        }
    }

    /// The most that running jobs and their steps may hold together, as they declare it.
    pub fn memory_budget(mut self, bytes: u64) -> Self {
        self.memory_budget = bytes;
        self
    }

    /// How many streams the jobs are spread over, and so how many can run side by side.
    pub fn streams(mut self, count: usize) -> Self {
        self.streams = count.max(1);
        self
    }

    /// Runs every job, and returns their results in the order given. **Waits** for them, under
    /// either sync policy.
    ///
    /// Jobs are taken from the iterator as there is room, so there can be any number. The first
    /// error ends the run, as does a job that exceeds the budget by itself.
    #[track_caller]
    pub fn run<I>(&self, jobs: I) -> Result<Vec<<I::Item as Job>::Output>>
    where
        I: IntoIterator<Item: Job>,
    {
        self.run_async(jobs).wait()
    }

    /// As [`run`](Self::run), but the jobs advance only while the handle is waited on, polled or
    /// awaited. Local.
    #[track_caller]
    pub fn run_async<I>(&self, jobs: I) -> PoolRun<I::IntoIter>
    where
        I: IntoIterator<Item: Job>,
    {
        PoolRun::new(self.clone(), Call::here(&"JobPool::run"), jobs.into_iter())
    }
}
