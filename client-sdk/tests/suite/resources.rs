//! What a session costs its machines: allocations, memory and idle CPU.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Duration;

use farwarp::steering::Steering;
use parking_lot::{Condvar, Mutex};

use crate::support::*;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn queueing_allocates_nothing() -> Result {
    let rig = Rig::with(builder().sync(SyncPolicy::Deferred))?;
    let (stream, steering) = (&rig.stream, Steering::new(rig.stream.clone())?);
    let (mut values, other) = (rig.zeros()?, rig.gpu.new_stream()?);
    let (mut hidden, vector) = (stream.alloc_zeros::<f32>(64)?, stream.alloc_zeros(8)?);
    let graph = capture(stream, || rig.stir(&mut values, 0))?;
    let mut step = |key, requests| {
        rig.stir_on([stream, &other][key as usize % 2], &mut values, key, 1)?;
        (0..requests)
            .try_for_each(|row| steering.add(&mut hidden, row..row + 1, &vector, row as f32))?;
        graph.launch()?;
        stream.synchronize()
    };
    // A call site allocates when it is first used, and each inlined copy counts as another.
    let step: &mut dyn FnMut(u32, usize) -> Result = std::hint::black_box(&mut step);
    // So does a steering kernel, and the flush timer may cut a batch to any size.
    (0..32).try_for_each(|key| step(key, 1 + key as usize % 8))?;
    // The first time that a thread sleeps on a lock, parking_lot may allocate.
    Condvar::new().wait_for(&mut Mutex::new(()).lock(), Duration::from_millis(1));

    // This includes sending, which falls to this thread when it finds a buffer full or overdue.
    let before = ALLOCATIONS.get();
    (0..2000).try_for_each(|key| step(key, 8))?;
    assert_eq!(ALLOCATIONS.get() - before, 0);
    Ok(())
}

#[cfg(target_os = "linux")]
mod linux {
    use std::sync::LazyLock;
    use std::time::Duration;

    use crate::support::*;

    /// One whose only worker is the test's.
    static GATEWAY: LazyLock<Gateway> = LazyLock::new(|| Gateway::with_config(SPIN));

    fn status_field(path: &str, name: &str) -> u64 {
        let status = std::fs::read_to_string(format!("{path}/status")).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(name));
        line.unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse()
            .unwrap()
    }

    /// The CPU time of the process's threads, and how often they went to sleep.
    fn activity(process: &str) -> (Duration, u64) {
        let threads = std::fs::read_dir(format!("{process}/task")).unwrap();
        let (mut time, mut sleeps) = (Duration::ZERO, 0);
        for thread in threads.map(|entry| entry.unwrap().path().display().to_string()) {
            let stat = std::fs::read_to_string(format!("{thread}/stat")).unwrap();
            let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
            let ticks: u64 = fields
                .skip(11)
                .take(2)
                .map(|n| n.parse::<u64>().unwrap())
                .sum();
            time += Duration::from_millis(10 * ticks);
            sleeps += status_field(&thread, "voluntary_ctxt_switches:");
        }
        (time, sleeps)
    }

    /// `FARWARP_TEST_LAUNCHES=10000000` runs it at full size, which takes a release build.
    #[test]
    fn memory_stays_flat_and_idling_is_free() {
        let printed = in_own_process(Gateway::shared, &[], || {
            let rig = Rig::with(builder_for(&GATEWAY).sync(SyncPolicy::Deferred).spin(true))?;
            let processes = [
                "/proc/self".into(),
                format!("/proc/{}", GATEWAY.worker_pids()[0]),
            ];
            let launches = std::env::var("FARWARP_TEST_LAUNCHES");
            let launches: u32 = launches.map_or(400_000, |count| count.parse().unwrap());
            let warm_up = (launches / 10).max(150_000);
            let (mut values, mut expected) = (rig.zeros()?, 0);
            let mut run = |keys: std::ops::Range<u32>| {
                for key in keys.map(|key| key % 1000) {
                    rig.stir(&mut values, key)?;
                    rig.stream.synchronize()?;
                    expected = fold(expected, key);
                }
                assert_eq!(rig.value(&values)?, expected);
                Result::Ok(
                    processes
                        .each_ref()
                        .map(|process| status_field(process, "VmRSS:")),
                )
            };
            let (early, late) = (run(0..warm_up)?, run(warm_up..launches)?);
            println!("KiB of client and worker: {early:?} at {warm_up}, {late:?} at {launches}");
            assert!(
                early
                    .iter()
                    .zip(late)
                    .all(|(early, late)| late < early + 3000)
            );

            std::thread::sleep(Duration::from_millis(200));
            let before = processes.each_ref().map(|process| activity(process));
            std::thread::sleep(Duration::from_secs(1));
            for (process, (time, sleeps)) in processes.iter().zip(before) {
                let now = activity(process);
                // Heartbeats and the driver's own threads wake now and then.
                assert!(
                    now.0 - time <= Duration::from_millis(30),
                    "{process}: {time:?}, {now:?}"
                );
                assert!(now.1 - sleeps <= 50, "{process}: {sleeps}, {now:?}");
            }
            Ok(())
        });
        printed.inspect(|printed| println!("{}", printed.out));
    }
}
