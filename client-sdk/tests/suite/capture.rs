//! Stream capture.

use farwarp::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode, CUstreamCaptureStatus};

use crate::support::*;

const MODE: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;

#[test]
fn a_captured_step_runs_only_when_replayed_and_is_one_submission() -> Result {
    let rig = Rig::new()?;
    let (stream, mut values) = (&rig.stream, rig.zeros()?);
    let graph = capture(stream, || {
        (0..100).try_for_each(|key| rig.stir(&mut values, key))
    })?;
    graph.upload()?;
    assert_eq!(rig.gpu.counters().round_trips(), 0);
    assert_eq!(rig.value(&values)?, 0);

    let cost = rig.cost(|| (0..5).try_for_each(|_| graph.launch().and(stream.synchronize())))?;
    assert_eq!(
        (
            cost.round_trips(),
            cost.graph_launches(),
            cost.submissions()
        ),
        (5, 5, 5)
    );
    let step = |hash, _| (0..100).fold(hash, fold);
    assert_eq!(rig.value(&values)?, (0..5).fold(0, step));

    let twice = capture(stream, || graph.launch().and(graph.launch()))?;
    drop(graph);
    twice.launch()?;
    capture(stream, || Ok(()))?.launch()?;
    assert_eq!(rig.value(&values)?, (0..7).fold(0, step));
    Ok(())
}

#[test]
fn a_capture_can_allocate_drop_and_upload() -> Result {
    let rig = Rig::new()?;
    let (stream, mut values) = (&rig.stream, rig.zeros()?);
    let graph = capture(stream, || {
        for key in 1..=2 {
            let mut zeros = rig.zeros()?;
            rig.stir(&mut zeros, key)?;
            rig.mix_on(stream, &mut values, &zeros)?;
            let mut uploaded = stream.clone_htod(&[10 * key; LEN])?;
            rig.stir(&mut uploaded, 0)?;
            rig.mix_on(stream, &mut values, &uploaded)?;
        }
        Ok(())
    })?;
    let step = |hash, key| fold(fold(hash, fold(0, key)), fold(10 * key, 0));
    graph.launch()?;
    let _in_the_way = stream.clone_htod(&[u32::MAX; LEN])?;
    graph.launch()?;
    assert_eq!(rig.value(&values)?, [1, 2, 1, 2].into_iter().fold(0, step));
    Ok(())
}

#[test]
fn a_capture_spans_streams_and_buffers_order_its_nodes() -> Result {
    let rig = Rig::new()?;
    let (stream, waiter) = (&rig.stream, rig.gpu.new_stream()?);
    let (mut a, mut b, c) = (rig.zeros()?, rig.zeros()?, rig.zeros()?);
    let raw = address(&c);
    let mut graph = capture(stream, || {
        let branch = stream.fork()?;
        rig.stir_on(stream, &mut a, 1, SLOW)?;
        rig.stir_on(&branch, &mut b, 2, 2 * SLOW)?;
        // No event stands between these and the writes above.
        rig.mix_on(&branch, &mut b, &a)?;
        rig.stir(&mut a, 3)?;

        rig.stir_raw(&branch, raw, 4, SLOW)?;
        waiter.wait(&branch.record_event(None)?)?;
        assert_eq!(
            waiter.capture_status()?,
            CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE
        );
        rig.stir_raw(&waiter, raw, 5, SLOW)?;
        stream.join(&waiter)?;
        rig.stir_raw(stream, raw, 6, 1)
    })?;
    graph.keep_alive(&c)?;
    assert_eq!(
        waiter.capture_status()?,
        CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE
    );
    graph.launch()?;

    let first = stirred(0, 1, SLOW);
    assert_eq!(
        waiter.clone_dtoh(&b)?[0],
        fold(stirred(0, 2, 2 * SLOW), first)
    );
    assert_eq!(rig.value(&a)?, fold(first, 3));
    assert_eq!(
        rig.value(&c)?,
        fold(stirred(stirred(0, 4, SLOW), 5, SLOW), 6)
    );
    Ok(())
}

#[test]
fn a_forbidden_call_fails_and_leaves_the_capture_intact() -> Result {
    for policy in [SyncPolicy::Strict, SyncPolicy::Deferred] {
        let rig = Rig::with(builder().sync(policy))?;
        let (stream, outsider) = (&rig.stream, rig.gpu.new_stream()?);
        let (mut values, earlier) = (rig.zeros()?, stream.record_event(None)?);
        let (kind, flags) = (ErrorKind::Capture, CUgraphInstantiate_flags(0));
        fails(stream.end_capture(flags), kind, &["not being captured"]);

        let inside = rig.gpu.new_event(None)?;
        let graph = capture(stream, || {
            rig.stir(&mut values, 1)?;
            inside.record(stream)?;
            fails(
                stream.synchronize(),
                kind,
                &["synchronize", "captured", file!()],
            );
            fails(rig.gpu.synchronize(), kind, &["captured"]);
            fails(stream.try_is_complete(), kind, &["captured"]);
            fails(stream.clone_dtoh(&values), kind, &["download node"]);
            fails(stream.begin_capture(MODE), kind, &["another capture"]);
            fails(stream.wait(&earlier), kind, &["outside"]);
            fails(stream.join(&outsider), kind, &["not in the capture"]);
            fails(stream.clone_htod_once([&[1u8]]), kind, &["upload set"]);
            fails(stream.fork()?.end_capture(flags), kind, &["began it"]);
            fails(inside.synchronize(), kind, &["capture"]);
            fails(inside.try_is_complete(), kind, &["capture"]);

            // Other streams go on as usual.
            assert_eq!(outsider.clone_dtoh(&values)?, [0; LEN]);
            capture(&outsider, || {
                fails(outsider.wait(&inside), kind, &["different captures"]);
                Ok(())
            })?;
            rig.stir(&mut values, 2)
        })?;
        fails(outsider.wait(&inside), kind, &["ended"]);
        graph.launch()?;
        assert_eq!(rig.value(&values)?, fold(fold(0, 1), 2));

        // Dropping the stream abandons its capture.
        outsider.begin_capture(MODE)?;
        rig.stir_on(&outsider, &mut values, 3, 1)?;
        drop((outsider, values, graph));
        assert_eq!(rig.gpu.counters().memory_in_use(), 0);
        rig.gpu.close()?;
    }
    Ok(())
}

#[test]
fn a_pointer_guard_orders_captured_work_whatever_else_it_spans() -> Result {
    let rig = Rig::new()?;
    let (stream, mut values, mut other) = (&rig.stream, rig.zeros()?, rig.zeros()?);
    let graph = capture(stream, || {
        let branch = stream.fork()?;
        rig.stir_on(&branch, &mut other, 1, 1)?;
        let (raw, guard) = values.device_ptr_mut(stream);
        for _ in 0..8 {
            rig.stir_raw(stream, raw, 2, SLOW / 8)?;
        }
        stream.join(&branch)?;
        drop(guard);
        // A guard that spans no work must not hide the work before it.
        drop(values.device_ptr_mut(&*branch.fork()?));
        rig.stir_on(&branch, &mut values, 3, 1)
    })?;
    graph.launch()?;
    assert_eq!(rig.value(&values)?, fold(stirred(0, 2, SLOW), 3));
    Ok(())
}
