//! Random programs give the same bits as a sequential model, under every combination of settings.
//!
//! `FARWARP_TEST_SEED` picks the first program, and `FARWARP_TEST_PROGRAMS` says how many to run.

mod model;
mod program;

use std::sync::Arc;

use farwarp::steering::Steering;

use crate::spinning::spinning;
use crate::support::*;
use program::*;

fn queue(
    rig: &Rig,
    on: &Arc<CudaStream>,
    steering: &Steering,
    buffers: &mut [CudaSlice<u32>],
    work: &Work,
) -> Result {
    match work.clone() {
        Work::Stir { to, key, rounds } => rig.stir_on(on, &mut buffers[to], key, rounds),
        Work::Mix { to, from, key } => {
            let [to, from] = buffers.get_disjoint_mut([to, from]).unwrap();
            on.launch_builder(&rig.mix)
                .arg(to)
                .arg(&*from)
                .arg(&key)
                .launch(WARP)
                .map(drop)
        }
        Work::Copy { to, from, part } => {
            let [to, from] = buffers.get_disjoint_mut([to, from]).unwrap();
            on.memcpy_dtod(&from.slice(part), to)
        }
        Work::Fill { to, value, part } => on.fill(&mut buffers[to].slice_mut(part), value),
        Work::Upload { to, values } => on.memcpy_htod(&values, &mut buffers[to]),
        Work::Steer {
            to,
            rows,
            from,
            row,
            scale,
        } => {
            let [to, from] = buffers.get_disjoint_mut([to, from]).unwrap();
            let vector = from.slice(row * WIDTH..).transmute::<f32>(WIDTH).unwrap();
            steering.add(&mut to.transmute_mut(LEN).unwrap(), rows, &vector, scale)
        }
    }
}

fn with_steering(stream: Arc<CudaStream>) -> Result<(Arc<CudaStream>, Steering)> {
    Ok((stream.clone(), Steering::new(stream)?))
}

fn all<T>(count: usize, make: impl FnMut(usize) -> Result<T>) -> Result<Vec<T>> {
    (0..count).map(make).collect()
}

fn run(rig: &Rig, program: &[Step]) -> Result<Vec<Vec<u32>>> {
    let gpu = &rig.gpu;
    let mut streams = all(STREAMS, |_| with_steering(gpu.new_stream()?))?;
    let mut buffers = all(BUFFERS, |_| rig.stream.null())?;
    let mut graphs = all(GRAPHS, |_| capture(&rig.stream, || Ok(())))?;
    let events = all(EVENTS, |_| gpu.new_event(None))?;
    let (mut reads, mut pending) = (Vec::new(), Vec::new());
    for step in program {
        match *step {
            Step::Work(stream, ref work) => {
                queue(
                    rig,
                    &streams[stream].0,
                    &streams[stream].1,
                    &mut buffers,
                    work,
                )?;
            }
            Step::Read {
                stream,
                from,
                is_pending,
            } => {
                let (stream, from) = (&streams[stream].0, buffers[from].slice(..LEN));
                if is_pending {
                    pending.push((reads.len(), stream.clone_dtoh_async(&from)?));
                }
                reads.push(if is_pending {
                    Vec::new()
                } else {
                    stream.clone_dtoh(&from)?
                });
            }
            Step::Renew { stream, slot, len } => {
                let stream = &streams[stream].0;
                buffers[slot] = stream.null()?;
                buffers[slot] = stream.alloc(len)?;
                stream.memcpy_htod(&fresh_values(slot), &mut buffers[slot])?;
            }
            Step::Fork { stream, of } => streams[stream] = with_steering(streams[of].0.fork()?)?,
            Step::Join { stream, other } => streams[stream].0.join(&streams[other].0)?,
            Step::Record { stream, event } => events[event].record(&streams[stream].0)?,
            Step::Wait { stream, event } => streams[stream].0.wait(&events[event])?,
            Step::SyncStream(stream) => streams[stream].0.synchronize()?,
            Step::SyncEvent(event) => events[event].synchronize()?,
            Step::SyncAll => gpu.synchronize()?,
            Step::Capture {
                stream,
                graph,
                ref work,
            } => {
                let stream = &streams[stream].0;
                graphs[graph] = capture(stream, || {
                    let lanes = [stream.clone(), stream.fork()?, stream.fork()?];
                    let lanes = all(3, |lane| with_steering(lanes[lane].clone()))?;
                    for (lane, work) in work {
                        queue(rig, &lanes[*lane].0, &lanes[*lane].1, &mut buffers, work)?;
                    }
                    Ok(())
                })?;
            }
            Step::Replay { stream, graph } => graphs[graph].launch_on(&streams[stream].0)?,
            Step::Relay {
                streams: [first, second],
                to,
                key,
                by_event,
            } => {
                let raw = address(&buffers[to]);
                gpu.synchronize()?;
                for (stream, key, rounds) in [(first, key, RELAY_ROUNDS), (second, !key, 1)] {
                    let stream = &streams[stream].0;
                    rig.stir_raw(stream, raw, key, rounds)?;
                    if by_event {
                        stream.record_event(None)?.synchronize()?;
                    } else {
                        stream.synchronize()?;
                    }
                }
            }
        }
    }
    for (index, read) in pending {
        reads[index] = read.wait()?;
    }
    Ok(reads)
}

#[test]
fn every_setting_gives_the_models_bits() -> Result {
    let count = std::env::var("FARWARP_TEST_PROGRAMS").map_or(6, |count| count.parse().unwrap());
    let first = 1000 * farwarp_testkit::seed();
    let programs: Vec<_> = (first..first + count)
        .map(|seed| (seed, generate(seed)))
        .collect();
    let expected: Vec<_> = programs
        .iter()
        .map(|(_, program)| model::run(program))
        .collect();
    for bits in 0..16 {
        let policy = [SyncPolicy::Strict, SyncPolicy::Deferred][bits & 1];
        let [auto_graphs, merging, spin] = [2, 4, 8].map(|bit| bits & bit != 0);
        let settings =
            format!("{policy}, automatic graphs {auto_graphs}, merging {merging}, spin {spin}");
        let start = match spin {
            true => spinning(),
            false => builder().spin(false),
        };
        let rig = Rig::with(
            start
                .sync(policy)
                .auto_graphs(auto_graphs)
                .merge_steering(merging),
        )?;
        for ((seed, program), expected) in programs.iter().zip(&expected) {
            let reads = run(&rig, program)?;
            let wrong = reads
                .iter()
                .zip(expected)
                .position(|(got, expected)| got != expected);
            assert_eq!(
                (wrong, reads.len()),
                (None, expected.len()),
                "program {seed}: {settings}"
            );
        }
        rig.gpu.close()?;

        let counters = rig.gpu.counters();
        let paths = [
            counters.steering_shared_launches(),
            counters.steering_table_launches(),
            counters.steering_conflicts(),
        ];
        assert_eq!(paths.map(|count| count > 0), [merging; 3], "{settings}");
        assert_eq!(counters.auto_graph_replays() > 0, auto_graphs, "{settings}");
        assert_eq!(counters.memory_in_use(), 0, "{settings}");
    }
    Ok(())
}
