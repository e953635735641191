//! The ways of launching and waiting that are compared.

use std::sync::Arc;

use anyhow::Result;
use farwarp::driver::{CudaStream, DriverError};
use farwarp::pool::{self, JobPool};

use super::{Call, Job, KERNELS, Rig};
use crate::gpu::{Gpu, Remote};
use crate::pace::Pace;
use crate::{Program, Size};

type Body<G> = fn(&mut Launches<G>, &mut Pace) -> Result<()>;

pub struct Launches<G: Gpu> {
    jobs: Vec<Job<G>>,
    rig: Rig<G>,
    /// Launches in a step.
    kernels: u64,
    varied: bool,
    body: Body<G>,
}

/// The one launch that a job repeats.
fn steady(job: usize) -> Call {
    Call {
        kernel: 0,
        scalar: job as u32 + 1,
    }
}

/// Each step cycles through the kernels, and no two launches have the same scalar.
fn varied(launch: u64, place_in_step: u64) -> Call {
    Call {
        kernel: place_in_step as usize % KERNELS.len(),
        scalar: launch as u32,
    }
}

impl<G: Gpu> Launches<G> {
    pub fn boxed(gpu: G, size: &Size, jobs: u64, body: Body<G>) -> Result<Box<dyn Program>> {
        let rig = Rig::new(gpu, super::floats(size), jobs)?;
        Ok(Self::on(rig, size, body))
    }

    fn on((rig, jobs): (Rig<G>, Vec<Job<G>>), size: &Size, body: Body<G>) -> Box<dyn Program> {
        Box::new(Self {
            jobs,
            rig,
            kernels: size.kernels,
            varied: false,
            body,
        })
    }

    pub fn naive(&mut self, pace: &mut Pace) -> Result<()> {
        self.in_steps(0, pace, |rig, job| rig.launch(job, steady(0)))
    }

    pub fn reduced(&mut self, pace: &mut Pace) -> Result<()> {
        let kernels = self.kernels;
        self.in_steps(0, pace, |rig, job| {
            (0..kernels).try_for_each(|_| rig.launch(job, steady(0)))
        })
    }

    pub fn varying(&mut self, pace: &mut Pace) -> Result<()> {
        let kernels = self.kernels;
        self.varied = true;
        self.in_steps(0, pace, |rig, job| {
            (0..kernels).try_for_each(|place| rig.launch(job, varied(job.launches, place)))
        })
    }

    pub fn graph(&mut self, pace: &mut Pace) -> Result<()> {
        self.sequential(pace)
    }

    pub fn sequential(&mut self, pace: &mut Pace) -> Result<()> {
        let kernels = self.kernels;
        pace.divide(self.jobs.len() as u32);
        (0..self.jobs.len()).try_for_each(|number| {
            self.in_steps(number, pace, |rig, job| {
                rig.replay(job, steady(number), kernels)
            })
        })
    }

    /// Runs one job, with a `synchronize` after each step.
    fn in_steps(
        &mut self,
        number: usize,
        pace: &mut Pace,
        step: impl Fn(&Rig<G>, &mut Job<G>) -> Result<()>,
    ) -> Result<()> {
        let job = &mut self.jobs[number];
        let mut done = 0;
        while pace.allows(done) {
            step(&self.rig, job)?;
            self.rig.gpu.synchronize(&job.stream)?;
            done += 1;
        }
        Ok(())
    }

    pub fn interleaved(&mut self, pace: &mut Pace) -> Result<()> {
        let gpu = &self.rig.gpu;
        // Each unfinished job's number, the steps that it has queued, and the last one's event.
        let mut running = Vec::new();
        for number in 0..self.jobs.len() {
            running.push((number, 0, gpu.event()?));
        }
        while !running.is_empty() {
            let mut index = 0;
            while let Some((number, steps, event)) = running.get_mut(index) {
                if *steps == 0 || gpu.is_done(event)? {
                    if !pace.allows(*steps) {
                        running.remove(index);
                        continue;
                    }
                    let job = &mut self.jobs[*number];
                    self.rig.replay(job, steady(*number), self.kernels)?;
                    gpu.record(&job.stream, event)?;
                    *steps += 1;
                }
                index += 1;
            }
            if !running.is_empty() {
                gpu.pause();
            }
        }
        Ok(())
    }
}

impl Launches<Remote> {
    /// The pool brings the streams.
    pub fn for_pool(gpu: &Remote, size: &Size) -> Result<Box<dyn Program>> {
        let rig = Rig::on_one_stream(gpu.clone(), super::floats(size), size.jobs)?;
        Ok(Self::on(rig, size, Self::pool))
    }

    pub fn pool(&mut self, pace: &mut Pace) -> Result<()> {
        let (rig, kernels, steps_left) = (&self.rig, self.kernels, pace.take_all());
        // One stream a job, as in the native twin.
        let pool = JobPool::new(rig.gpu.context()).streams(self.jobs.len());
        pool.run(
            self.jobs
                .iter_mut()
                .enumerate()
                .map(|(number, job)| Pooled {
                    rig,
                    job,
                    call: steady(number),
                    kernels,
                    steps_left,
                }),
        )?;
        Ok(())
    }
}

struct Pooled<'a> {
    rig: &'a Rig<Remote>,
    job: &'a mut Job<Remote>,
    call: Call,
    kernels: u64,
    steps_left: u64,
}

impl pool::Job for Pooled<'_> {
    type Step = ();
    type Output = ();

    /// Its buffers exist before the pool starts.
    fn memory(&self) -> u64 {
        0
    }

    fn step(&mut self, stream: &Arc<CudaStream>) -> Result<Option<()>, DriverError> {
        if self.steps_left == 0 {
            return Ok(None);
        }
        self.steps_left -= 1;
        self.job.stream = stream.clone();
        match self
            .rig
            .replay(self.job, self.call, self.kernels)
            .map_err(anyhow::Error::downcast)
        {
            Ok(()) => Ok(Some(())),
            Err(Ok(error)) => Err(error),
            Err(Err(error)) => {
                unreachable!("a step is never empty, so only the SDK can fail: {error}")
            }
        }
    }

    fn finish(self, _: &Arc<CudaStream>) -> Result<(), DriverError> {
        Ok(())
    }
}

impl<G: Gpu> Program for Launches<G> {
    fn run(&mut self, pace: &mut Pace) -> Result<()> {
        (self.body)(self, pace)?;
        self.rig.gpu.finish_all()
    }

    fn launches(&self) -> u64 {
        self.jobs.iter().map(|job| job.launches).sum()
    }

    fn check(&mut self) -> Result<Option<String>> {
        self.rig.check(&self.jobs, |job, launch| match self.varied {
            true => varied(launch, launch % self.kernels),
            false => steady(job),
        })
    }
}
