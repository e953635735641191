//! What waits, what does not, and what it costs on the wire.

use farwarp::driver::sys::CUevent_flags::CU_EVENT_DEFAULT;

use crate::support::*;

#[test]
fn a_whole_small_program_costs_one_round_trip() -> Result {
    let data: Vec<f32> = (0..3000).map(|i| i as f32).collect();
    let gpu = builder().connect()?;
    let stream = gpu.default_stream();
    let scale = gpu.load_module(SCALE.into())?.load_function("scale")?;
    let input = stream.clone_htod(&data)?;
    let mut output = stream.alloc_zeros::<f32>(data.len())?;
    let mut args = stream.launch_builder(&scale);
    (args.arg(&mut output).arg(&input).arg(&3000)).launch(LaunchConfig::for_num_elems(3000))?;
    let result = stream.clone_dtoh(&output)?;

    assert!(result.iter().zip(&data).all(|(got, x)| *got == 2.0 * x));
    let counters = gpu.counters();
    assert_eq!((counters.round_trips(), counters.waits_for_room()), (1, 0));
    assert_eq!((counters.launches(), counters.submissions()), (1, 1));
    assert!(counters.bytes_up() > 12_000 && counters.bytes_down() > 12_000);
    assert!(counters.buffers() >= 1 && !counters.round_trip_time().is_zero());
    gpu.close()
}

#[test]
fn a_thousand_allocations_and_launches_cost_one_round_trip() -> Result {
    let rig = Rig::new()?;
    let (mut buffers, mut expected) = (vec![rig.stream.clone_htod(&[7; LEN])?], 7);
    for _ in 0..1000 {
        let mut next = rig.zeros()?;
        rig.mix_on(&rig.stream, &mut next, &buffers[buffers.len() - 1])?;
        buffers.push(next);
        expected = fold(0, expected);
    }
    assert_eq!(rig.value(&buffers[1000])?, expected);
    let counters = rig.gpu.counters();
    assert_eq!((counters.round_trips(), counters.waits_for_room()), (1, 0));
    Ok(())
}

#[test]
fn allocating_and_freeing_in_a_loop_neither_waits_nor_grows() -> Result {
    let rig = Rig::new()?;
    let (mut hash, mut expected, mut mapped) = (rig.zeros()?, 0, Vec::new());
    for pass in 0..10_000 {
        let mut buffer = rig.stream.alloc::<u32>([LEN, 3 << 20][pass as usize % 2])?;
        rig.stream.fill(&mut buffer.slice_mut(..LEN), pass)?;
        rig.mix_on(&rig.stream, &mut hash, &buffer)?;
        expected = fold(expected, pass);
        mapped.push(rig.gpu.counters().memory_mapped());
    }
    assert_eq!(rig.gpu.counters().round_trips(), 0);
    assert!(mapped[2..].iter().all(|&bytes| bytes == mapped[1]));
    assert_eq!(rig.value(&hash)?, expected);
    assert_eq!(rig.gpu.counters().memory_in_use(), 256);
    Ok(())
}

#[test]
fn a_strict_sync_costs_a_round_trip_only_with_work_outstanding() -> Result {
    let rig = Rig::new()?;
    let mut values = rig.zeros()?;
    let naive = rig.cost(|| {
        (0..20).try_for_each(|key| rig.stir(&mut values, key).and(rig.stream.synchronize()))
    })?;
    assert_eq!((naive.round_trips(), naive.submissions()), (20, 20));
    assert!(!naive.time_blocked().is_zero());

    let event = rig.stream.record_event(None)?;
    event.synchronize()?;
    drop(values);
    let idle = rig.cost(|| {
        rig.stream.synchronize()?;
        rig.gpu.synchronize()?;
        event.synchronize()?;
        rig.gpu.new_event(None)?.synchronize()
    })?;
    assert_eq!(idle.round_trips(), 0);
    Ok(())
}

#[test]
fn queued_work_leaves_without_any_wait() -> Result {
    let rig = Rig::new()?;
    let mut values = rig.zeros()?;
    // Again after a pause, since the flush timer stops when the session is idle.
    for _ in 0..3 {
        rig.stir(&mut values, 1)?;
        let event = rig.stream.record_event(None)?;
        eventually("the event completes", || event.try_is_complete().unwrap());
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    rig.stir(&mut values, 1)?;
    eventually("the stream is done", || {
        rig.stream.try_is_complete().unwrap()
    });
    let counters = rig.gpu.counters();
    assert_eq!((counters.round_trips(), counters.submissions()), (0, 4));
    Ok(())
}

#[test]
fn reads_and_event_waits_in_flight_share_one_round_trip() -> Result {
    let rig = Rig::new()?;
    let mut values = rig.zeros()?;
    let (mut reads, mut events) = (Vec::new(), Vec::new());
    for key in 0..200 {
        rig.stir(&mut values, key)?;
        reads.push(rig.stream.clone_dtoh_async(&values)?);
        events.push(rig.stream.record_event(None)?.synchronize_async()?);
    }
    drop(values);
    let mut expected = 0;
    for ((key, read), event) in (0..).zip(reads).zip(events) {
        expected = fold(expected, key);
        assert_eq!(read.wait()?, [expected; LEN]);
        event.wait()?;
    }
    assert!(rig.gpu.counters().round_trips() <= 1);
    Ok(())
}

#[test]
fn a_deferred_loop_never_waits_and_takes_almost_no_bytes() -> Result {
    let rig = Rig::with(builder().sync(SyncPolicy::Deferred))?;
    let mut values = rig.zeros()?;
    rig.stir(&mut values, 5)?;
    rig.gpu.synchronize_async()?.wait()?;
    let cost = rig.cost(|| {
        for _ in 0..20_000 {
            rig.stir(&mut values, 5)?;
            rig.stream.synchronize()?;
        }
        Ok(())
    })?;
    assert_eq!((cost.round_trips(), cost.launches()), (0, 20_000));
    // How often the timer cuts a buffer depends on the machine. Launches add nothing to one.
    assert!(cost.bytes_up() <= 32 * cost.buffers() + 1000, "{cost:?}");

    assert_eq!(rig.value(&values)?, stirred(0, 5, 20_001));
    let counters = rig.gpu.counters();
    assert!(counters.auto_graph_launches() > 0, "{counters:?}");
    assert!(counters.submissions() < counters.launches());
    Ok(())
}

#[test]
fn a_changing_argument_takes_a_few_bytes_and_is_still_replayed() -> Result {
    for auto_graphs in [true, false] {
        // A wait that spins sends bytes of its own, depending on how long it takes.
        let rig = Rig::with(builder().auto_graphs(auto_graphs).spin(false))?;
        let (mut values, other) = (rig.zeros()?, rig.stream.clone_htod(&[3; LEN])?);
        let mut expected = 0;
        let cost = rig.cost(|| {
            for key in 0..3000 {
                rig.stir(&mut values, key)?;
                rig.mix_on(&rig.stream, &mut values, &other)?;
                expected = fold(fold(expected, key), 3);
                if key % 300 == 299 {
                    rig.stream.synchronize()?;
                }
            }
            Ok(())
        })?;
        assert_eq!(rig.value(&values)?, expected);
        let module = BASIC.len() as u64 + 2000;
        assert!(
            cost.bytes_up() <= module + 32 * cost.buffers() + 6 * 6000,
            "{cost:?}"
        );
        assert_eq!(cost.auto_graph_replays() > 0, auto_graphs, "{cost:?}");
        assert_eq!(
            cost.submissions(),
            6000 - cost.auto_graph_launches() + cost.auto_graph_replays()
        );
    }
    Ok(())
}

#[test]
fn under_deferred_sync_timing_waits_and_queries_tell_the_truth() -> Result {
    let rig = Rig::with(builder().sync(SyncPolicy::Deferred))?;
    let mut values = rig.zeros()?;
    let mut args = rig.stream.launch_builder(&rig.stir);
    args.arg(&mut values).arg(&1).arg(&(20 * SLOW));
    let (start, end) = args
        .record_kernel_launch(CU_EVENT_DEFAULT)
        .launch(WARP)?
        .unwrap();
    end.synchronize()?;
    assert_eq!(rig.gpu.counters().round_trips(), 0);
    // The gateway reports its work before its completion.
    assert!(!end.try_is_complete()? || rig.gpu.counters().submissions() == 1);

    let elapsed = start.elapsed_ms(&end)?;
    assert!((0.1..60_000.0).contains(&elapsed), "{elapsed}");
    assert_eq!(rig.gpu.counters().round_trips(), 1);
    assert!(end.is_complete() && start.is_complete());

    // The answer belongs to the records of its own time, whatever becomes of the events.
    let again = start.elapsed_ms_async(&end)?;
    end.record(&rig.stream)?;
    drop(start);
    rig.stream.record_event(None)?;
    assert_eq!(again.wait()?, elapsed);
    Ok(())
}

#[test]
fn a_fast_producer_is_held_back() -> Result {
    let gateway = Gateway::with_config("[limits]\nwindow = \"2MiB\"");
    let rig = Rig::with(builder_for(&gateway))?;
    let data: Vec<u32> = (0..12 << 20).collect();
    let mut slow = rig.zeros()?;
    rig.stir_on(&rig.stream, &mut slow, 1, 40 * SLOW)?;
    let buffer = rig.stream.clone_htod(&data)?;
    let counters = rig.gpu.counters();
    assert!(
        counters.waits_for_room() > 0 && counters.round_trips() == 0,
        "{counters:?}"
    );
    assert!(rig.stream.clone_dtoh(&buffer)? == data);

    // One call's commands may exceed the window too.
    let padded = format!("{SCALE}{}", "// padding\n".repeat(500_000));
    rig.gpu.load_module(padded.into())?.wait_loaded()
}
