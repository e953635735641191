//! Order across threads and streams, and the life of buffers.

use std::sync::{Mutex, mpsc};
use std::thread;

use crate::support::*;

#[test]
fn a_read_never_overtakes_an_earlier_launch_from_another_thread() -> Result {
    let rig = Rig::new()?;
    let values = rig.zeros()?;
    let (launched, launches) = mpsc::channel();
    thread::scope(|scope| {
        let (rig, raw) = (&rig, address(&values));
        scope.spawn(move || {
            for count in 1..=300 {
                rig.stir_raw(&rig.stream, raw, 7, 1).unwrap();
                launched.send(count).unwrap();
            }
        });
        let hashes: Vec<_> = (0..=300).map(|count| stirred(0, 7, count)).collect();
        for count in launches {
            assert!(hashes[count..].contains(&rig.value(&values)?));
        }
        Ok(())
    })
}

#[test]
fn threads_share_a_session_and_each_sees_one_order() -> Result {
    let rig = Rig::new()?;
    let shared = Mutex::new((rig.zeros()?, 0));
    let work = |thread: u32| {
        let stream = rig.gpu.new_stream()?;
        for key in thread * 100..thread * 100 + 50 {
            let mut own = stream.alloc_zeros(LEN)?;
            rig.stir_on(&stream, &mut own, key, 1)?;
            let (values, expected) = &mut *shared.lock().unwrap();
            rig.mix_on(&stream, values, &own)?;
            *expected = fold(*expected, fold(0, key));
            if key % 10 == 0 {
                assert_eq!(stream.clone_dtoh(values)?[0], *expected);
            }
        }
        Result::Ok(())
    };
    thread::scope(|scope| (0..6).for_each(|n| drop(scope.spawn(move || work(n).unwrap()))));
    let (values, expected) = &*shared.lock().unwrap();
    assert_eq!(rig.value(values)?, *expected);
    Ok(())
}

#[test]
fn a_buffer_orders_its_work_on_two_streams() -> Result {
    let rig = Rig::new()?;
    let (one, two) = (rig.gpu.new_stream()?, rig.gpu.new_stream_with_priority(-1)?);
    let (mut values, mut copy) = (rig.zeros()?, rig.zeros()?);

    rig.stir_on(&one, &mut values, 1, SLOW)?;
    let written = stirred(0, 1, SLOW);
    assert_eq!(two.clone_dtoh(&values)?, [written; LEN], "read after write");

    rig.stir_on(&one, &mut copy, 2, SLOW)?;
    one.memcpy_dtod(&values, &mut copy)?;
    two.fill(&mut values, 3)?;
    assert_eq!(rig.value(&copy)?, written, "write after read");

    rig.stir_on(&one, &mut values, 4, SLOW)?;
    two.memcpy_htod(&[5; LEN], &mut values)?;
    assert_eq!(rig.value(&values)?, 5, "write after write");
    Ok(())
}

#[test]
fn events_forks_joins_and_syncs_order_untracked_work() -> Result {
    type Handoff = fn(&CudaStream, &CudaStream) -> Result;
    let handoffs: [Handoff; 5] = [
        |from, to| to.wait(&from.record_event(None)?),
        |from, to| to.join(&*from.fork()?),
        |from, _| from.synchronize(),
        |from, _| from.record_event(None)?.synchronize(),
        |from, _| from.context().synchronize(),
    ];
    for policy in [SyncPolicy::Strict, SyncPolicy::Deferred] {
        let rig = Rig::with(builder().sync(policy))?;
        let values = rig.zeros()?;
        let (raw, mut expected, mut stream) = (address(&values), 0, rig.stream.clone());
        for (key, handoff) in (1..).zip(handoffs) {
            rig.stir_raw(&stream, raw, key, SLOW)?;
            expected = stirred(expected, key, SLOW);
            let next = rig.gpu.new_stream()?;
            handoff(&stream, &next)?;
            stream = next;
        }
        // A stream that is newer than a sync is still behind it.
        assert_eq!(
            rig.gpu.new_stream()?.clone_dtoh(&values)?,
            [expected; LEN],
            "{policy}"
        );
    }
    Ok(())
}

#[test]
fn a_dropped_buffer_stays_valid_for_queued_work_and_graphs() -> Result {
    let rig = Rig::new()?;
    let other = rig.gpu.new_stream()?;
    let overwrite_free_memory = |len| {
        let fill = |_| rig.stream.clone_htod(&vec![u32::MAX; len]);
        (0..4).map(fill).collect::<Result<Vec<_>>>()
    };
    for len in [LEN, 1 << 20] {
        let (mut result, source) = (rig.zeros()?, rig.stream.clone_htod(&vec![8; len])?);
        rig.stir_on(&other, &mut result, 1, SLOW)?;
        rig.mix_on(&other, &mut result, &source)?;
        drop(source);
        if len > LEN {
            rig.gpu.trim_memory()?;
        }
        overwrite_free_memory(len)?;
        assert_eq!(rig.value(&result)?, fold(stirred(0, 1, SLOW), 8));
    }

    let (mut result, source) = (rig.zeros()?, rig.stream.clone_htod(&[6; LEN])?);
    let hidden = rig.stream.clone_htod(&[7; LEN])?;
    let raw = address(&hidden);
    let mut graph = capture(&rig.stream, || {
        rig.mix_on(&rig.stream, &mut result, &source)?;
        let mut args = rig.stream.launch_builder(&rig.mix);
        args.arg(&mut result)
            .arg(&raw)
            .arg(&0)
            .launch(WARP)
            .map(drop)
    })?;
    graph.keep_alive(&hidden)?;
    drop((source, hidden));
    let held = overwrite_free_memory(LEN)?;
    graph.launch_on(&other)?;
    drop((graph, held));
    overwrite_free_memory(LEN)?;
    assert_eq!(rig.value(&result)?, fold(fold(0, 6), 7));
    assert_eq!(rig.gpu.counters().memory_in_use(), 256);
    Ok(())
}
