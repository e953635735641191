//! Streams of launches, each with an output and a hash of its own.

use std::iter;

use anyhow::Result;

use super::check::{self, Call, KERNELS};
use crate::gpu::{Arg, Gpu, Grid};

const PTX: &str = include_str!("kernels.ptx");

/// What all jobs share: the kernels and their input.
pub struct Rig<G: Gpu> {
    pub gpu: G,
    kernels: Vec<G::Kernel>,
    input: G::Buffer,
    floats: u32,
}

pub struct Job<G: Gpu> {
    // Declared first, so that it is dropped before the buffers that it uses.
    graph: Option<G::Graph>,
    pub stream: G::Stream,
    output: G::Buffer,
    hash: G::Buffer,
    /// Launches asked for, those in replays included.
    pub launches: u64,
}

impl<G: Gpu> Rig<G> {
    /// Gives each job a stream of its own. Returns once the device is warm and idle.
    pub fn new(gpu: G, floats: u32, jobs: u64) -> Result<(Self, Vec<Job<G>>)> {
        Self::with_streams(gpu, floats, jobs, |gpu, _| gpu.stream())
    }

    /// For jobs that get their streams later. Spare streams can slow the card by 2%.
    pub fn on_one_stream(gpu: G, floats: u32, jobs: u64) -> Result<(Self, Vec<Job<G>>)> {
        Self::with_streams(gpu, floats, jobs, |_, first| Ok(first.clone()))
    }

    fn with_streams(
        gpu: G,
        floats: u32,
        jobs: u64,
        another: fn(&G, &G::Stream) -> Result<G::Stream>,
    ) -> Result<(Self, Vec<Job<G>>)> {
        let stream = gpu.stream()?;
        let rig = Self {
            kernels: gpu.load(PTX, &KERNELS)?,
            input: gpu.upload(&stream, &check::input(floats).collect::<Vec<_>>())?,
            floats,
            gpu,
        };
        let mut scratch = rig.job(stream.clone())?;
        rig.warm_up(&mut scratch)?;
        // A lone job keeps the whole run on one stream. Once a context has launched on several,
        // the card can take 0.2 µs longer over every kernel, with or without a gateway.
        let others = iter::repeat_with(|| another(&rig.gpu, &stream));
        let streams = iter::once(Ok(stream.clone())).chain(others);
        let jobs = streams.take(jobs as usize).map(|stream| rig.job(stream?));
        let jobs: Vec<_> = jobs.collect::<Result<_>>()?;
        rig.gpu.finish_all()?;
        drop(scratch);
        Ok((rig, jobs))
    }

    fn job(&self, stream: G::Stream) -> Result<Job<G>> {
        Ok(Job {
            graph: None,
            output: self.gpu.zeros(&stream, self.floats as usize)?,
            hash: self.gpu.zeros(&stream, 2)?,
            stream,
            launches: 0,
        })
    }

    /// Loads each kernel and the driver's graph machinery, and raises the clocks. The repeats are
    /// in a graph of their own, so they teach the gateway no sequence.
    fn warm_up(&self, scratch: &mut Job<G>) -> Result<()> {
        for kernel in 0..KERNELS.len() {
            self.launch(scratch, Call { kernel, scalar: 0 })?;
        }
        let call = Call {
            kernel: 0,
            scalar: 0,
        };
        (0..4).try_for_each(|_| self.replay(scratch, call, 16))
    }

    #[inline]
    pub fn launch(&self, job: &mut Job<G>, call: Call) -> Result<()> {
        self.launch_over(job, call, self.floats)
    }

    /// Launches over the first `floats` elements only.
    #[inline]
    pub fn launch_over(&self, job: &mut Job<G>, call: Call, floats: u32) -> Result<()> {
        let floats = floats.min(self.floats);
        let mut args = [
            Arg::Write(&mut job.output),
            Arg::Read(&self.input),
            Arg::Write(&mut job.hash),
            Arg::U32(floats),
            Arg::U32(call.scalar),
        ];
        let (kernel, grid) = (&self.kernels[call.kernel], Grid::covering(floats));
        job.launches += 1;
        // SAFETY: these are the parameters in kernels.cu. Both arrays hold `self.floats` floats and
        // the hash has 8 bytes. Every program finishes its jobs before it drops them or the rig.
        unsafe { self.gpu.launch(&job.stream, kernel, grid, &mut args) }
    }

    /// Replays the job's graph of `count` such calls, which is captured on first use.
    pub fn replay(&self, job: &mut Job<G>, call: Call, count: u64) -> Result<()> {
        let graph = match job.graph.take() {
            Some(graph) => {
                job.launches += count;
                graph
            }
            None => {
                self.gpu.begin_capture(&job.stream)?;
                (0..count).try_for_each(|_| self.launch(job, call))?;
                self.gpu.end_capture(&job.stream)?
            }
        };
        self.gpu.replay(&job.stream, job.graph.insert(graph))
    }

    /// Checks finished jobs. `call` gives a job's launch from the numbers of both.
    pub fn check(
        &self,
        jobs: &[Job<G>],
        call: impl Fn(usize, u64) -> Call,
    ) -> Result<Option<String>> {
        let buffers: Vec<_> = (jobs.iter().flat_map(|job| [&job.hash, &job.output])).collect();
        let results = self.gpu.download(&jobs[0].stream, &buffers)?;
        let mut results = jobs.iter().zip(results.chunks(2)).enumerate();
        Ok(results.find_map(|(number, (job, result))| {
            let calls = (0..job.launches).map(|launch| call(number, launch));
            let flaw = check::flaw(calls, &result[0], &result[1])?;
            Some(match jobs.len() {
                1 => flaw,
                _ => format!("job {}: {flaw}", number + 1),
            })
        }))
    }
}
