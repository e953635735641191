//! The job pool.

use std::cell::Cell;
use std::sync::Arc;

use farwarp::Pending;
use farwarp::pool::{Job, JobPool};

use crate::support::*;

const STATE_BYTES: u64 = 1024;
const STEP_BYTES: u64 = 256;

#[derive(Default)]
struct Peaks {
    memory: Cell<u64>,
    in_flight: Cell<usize>,
    most_in_flight: Cell<usize>,
}

/// Stirs a buffer, and reads it back at each step. With `feeds_back`, that is the next key.
struct Stirring<'a> {
    rig: &'a Rig,
    peaks: &'a Peaks,
    key: u32,
    steps: u32,
    feeds_back: bool,
    state: Option<CudaSlice<u32>>,
    read: Vec<u32>,
}

impl Job for Stirring<'_> {
    type Step = (CudaSlice<u32>, Pending<Vec<u32>>);
    type Output = Vec<u32>;

    fn memory(&self) -> u64 {
        STATE_BYTES
    }

    fn step_memory(&self) -> u64 {
        STEP_BYTES
    }

    fn max_steps_in_flight(&self) -> usize {
        if self.feeds_back { 1 } else { usize::MAX }
    }

    fn step(&mut self, stream: &Arc<CudaStream>) -> Result<Option<Self::Step>> {
        let Some(left) = self.steps.checked_sub(1) else {
            return Ok(None);
        };
        self.steps = left;
        let state = match &mut self.state {
            Some(state) => state,
            none => none.insert(stream.alloc_zeros(STATE_BYTES as usize / 4)?),
        };
        self.rig.stir_on(stream, state, self.key, 1)?;
        let copy = stream.clone_dtod(&state.slice(..1))?;
        let read = stream.clone_dtoh_async(&copy)?;

        let peaks = self.peaks;
        peaks
            .memory
            .update(|peak| peak.max(self.rig.gpu.counters().memory_in_use()));
        peaks.in_flight.update(|count| count + 1);
        peaks
            .most_in_flight
            .update(|peak| peak.max(peaks.in_flight.get()));
        Ok(Some((copy, read)))
    }

    fn step_done(&mut self, (_, read): Self::Step) -> Result {
        self.peaks.in_flight.update(|count| count - 1);
        let value = read.wait()?[0];
        self.read.push(value);
        if self.feeds_back {
            self.key = value;
        }
        Ok(())
    }

    fn finish(self, _: &Arc<CudaStream>) -> Result<Vec<u32>> {
        Ok(self.read)
    }
}

impl<'a> Stirring<'a> {
    fn new(rig: &'a Rig, peaks: &'a Peaks, key: u32, steps: u32, feeds_back: bool) -> Self {
        Self {
            rig,
            peaks,
            key,
            steps,
            feeds_back,
            state: None,
            read: Vec::new(),
        }
    }

    fn expected(&self) -> Vec<u32> {
        let (mut value, mut key) = (0, self.key);
        let step = |_| {
            value = fold(value, key);
            key = if self.feeds_back { value } else { key };
            value
        };
        (0..self.steps).map(step).collect()
    }
}

/// Runs jobs of up to `steps` steps, and checks their results and that their memory is returned.
fn run(rig: &Rig, pool: JobPool, jobs: u32, steps: u32, feeds_back: bool) -> Result<Peaks> {
    let peaks = Peaks::default();
    let job = |key| Stirring::new(rig, &peaks, key, steps - key % (steps + 1), feeds_back);
    let expected: Vec<_> = (0..jobs).map(|key| job(key).expected()).collect();
    assert!(pool.run((0..jobs).map(job))? == expected);
    assert_eq!(rig.gpu.counters().memory_in_use(), 0);
    Ok(peaks)
}

#[test]
fn it_keeps_many_steps_in_flight_and_returns_results_in_order() -> Result {
    let rig = Rig::new()?;
    let pool = || JobPool::new(&rig.gpu);
    assert!(run(&rig, pool(), 8, 200, false)?.most_in_flight.get() >= 64);
    assert!(
        rig.gpu.counters().round_trips() < 1600 / 8,
        "{:?}",
        rig.gpu.counters()
    );
    // Jobs that cannot run ahead fill the window by their number.
    assert!(
        run(&rig, pool().streams(2), 300, 5, true)?
            .most_in_flight
            .get()
            >= 64
    );
    assert_eq!(run(&rig, pool(), 1, 5, true)?.most_in_flight.get(), 1);
    assert_eq!(run(&rig, pool(), 0, 1, false)?.most_in_flight.get(), 0);
    Ok(())
}

#[test]
fn it_stays_within_its_memory_budget() -> Result {
    let rig = Rig::with(builder().sync(SyncPolicy::Deferred))?;
    for budget in [STATE_BYTES + STEP_BYTES, 3000, 10_000] {
        let peaks = run(
            &rig,
            JobPool::new(&rig.gpu).memory_budget(budget),
            20,
            10,
            false,
        )?;
        assert!(
            (budget * 3 / 4..=budget).contains(&peaks.memory.get()),
            "{:?}",
            peaks.memory
        );
    }
    let too_small = JobPool::new(&rig.gpu).memory_budget(STATE_BYTES);
    fails(
        run(&rig, too_small, 1, 1, false).map(drop),
        ErrorKind::OutOfMemory,
        &["1280", "1024"],
    );
    Ok(())
}

#[test]
fn it_can_be_polled_or_awaited_and_a_failure_ends_it() -> Result {
    let (mut rig, peaks) = (Rig::new()?, Peaks::default());
    let pool = JobPool::new(&rig.gpu);
    let job = |key| Stirring::new(&rig, &peaks, key, 100, false);
    let expected = [1, 2].map(|key| job(key).expected());

    let (mut polled, mut outputs) = (pool.run_async([1, 2].map(job)), None);
    eventually("the pool is done", || {
        outputs = polled.try_wait().unwrap();
        outputs.is_some()
    });
    assert_eq!(outputs.unwrap(), expected);
    drop(polled);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    assert_eq!(runtime.block_on(pool.run_async([1, 2].map(job)))?, expected);

    rig.stir = rig.module.load_function("narrow")?;
    fails(
        run(&rig, pool, 3, 100, false).map(drop),
        ErrorKind::InvalidArguments,
        &["narrow"],
    );
    Ok(())
}

#[test]
fn a_step_may_queue_nothing() -> Result {
    struct Idle(u32);

    impl Job for Idle {
        type Step = ();
        type Output = u32;

        fn memory(&self) -> u64 {
            0
        }

        fn step(&mut self, _: &Arc<CudaStream>) -> Result<Option<()>> {
            self.0 += 1;
            Ok((self.0 < 100).then_some(()))
        }

        fn finish(self, _: &Arc<CudaStream>) -> Result<u32> {
            Ok(self.0)
        }
    }

    let pool = JobPool::new(&builder().connect()?).memory_budget(0);
    assert_eq!(pool.run([Idle(0), Idle(500)])?, [100, 501]);
    Ok(())
}
