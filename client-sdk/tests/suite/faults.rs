//! Errors that end a session.

use farwarp::steering::Steering;

use crate::support::*;

const NOWHERE: u64 = 16;

#[track_caller]
fn assert_suspects(error: &DriverError, line: u32, kernel: &str) {
    let names_it = |suspect: &farwarp::Suspect| {
        (suspect.location().file(), suspect.location().line()) == (file!(), line)
            && suspect.kernel().unwrap_or("").starts_with(kernel)
    };
    assert!(
        error.suspects().iter().any(names_it),
        "not line {line}: {error}"
    );
    assert!(
        error.to_string().contains(&format!("{}:{line}:", file!())),
        "{error}"
    );
}

#[test]
fn a_bad_store_ends_the_session_and_names_its_line() -> Result {
    let rig = Rig::new()?;
    let (mut values, store) = (rig.zeros()?, rig.module.load_function("store")?);
    let early = rig.stream.clone_dtoh_async(&values)?;
    rig.stream.synchronize()?;
    let mut args = rig.stream.launch_builder(&store);
    let (_, line) = (args.arg(&NOWHERE).launch(ONE)?, line!());
    let late = rig.stream.clone_dtoh_async(&values)?;

    let error = fails(
        rig.stream.synchronize(),
        ErrorKind::Fault,
        &["store", "illegal"],
    );
    assert_suspects(&error, line, "store");
    assert_eq!((error.driver_code(), error.is_fatal()), (Some(700), true));
    assert_eq!(error.location().map(|at| at.line()), Some(line));
    assert_eq!(early.wait()?, [0; LEN]);
    fails(late.wait(), ErrorKind::Fault, &[]);
    fails(rig.stir(&mut values, 1), ErrorKind::Fault, &[]);
    fails(rig.gpu.clear_error(), ErrorKind::Fault, &[]);
    fails(rig.gpu.close(), ErrorKind::Fault, &[]);
    Rig::new()?.assert_works()
}

/// A loop that runs long enough to be replayed, and then faults in one launch.
fn fault_in_a_loop(rig: &Rig, passes: u32) -> Result<(DriverError, u32)> {
    let (mut values, store) = (rig.zeros()?, rig.module.load_function("store")?);
    let target = rig.zeros()?;
    let mut line = 0;
    let mut run = |bad_pass| {
        for pass in 0..passes {
            rig.stir(&mut values, pass)?;
            let to = if Some(pass) == bad_pass {
                NOWHERE
            } else {
                address(&target)
            };
            let mut args = rig.stream.launch_builder(&store);
            (_, line) = (args.arg(&to).launch(ONE)?, line!());
            rig.stream.synchronize()?;
        }
        rig.value(&values)
    };
    for _ in 0..5 {
        run(None)?;
    }
    let result = run(Some(passes / 2));
    Ok((fails(result, ErrorKind::Fault, &[]), line))
}

#[test]
fn a_fault_in_deferred_and_replayed_work_keeps_its_line() -> Result {
    let rig = Rig::with(builder().sync(SyncPolicy::Deferred))?;
    let (error, line) = fault_in_a_loop(&rig, 512)?;
    assert!(rig.gpu.counters().auto_graph_replays() > 0);
    assert_suspects(&error, line, "store");
    assert!(
        error.to_string().contains("FARWARP_PINPOINT_FAULTS=1"),
        "{error}"
    );
    Ok(())
}

#[test]
fn pinpointing_names_the_exact_launch() -> Result {
    let rig = Rig::with(builder().sync(SyncPolicy::Deferred).pinpoint_faults(true))?;
    let (error, line) = fault_in_a_loop(&rig, 10)?;
    assert_suspects(&error, line, "store");
    assert_eq!(
        (error.suspects().len(), error.suspects()[0].count()),
        (1, 1),
        "{error}"
    );
    assert!(error.message().contains("launch 112 "), "{error}");
    Ok(())
}

#[test]
fn a_fault_in_a_graph_names_its_node_and_its_launch() -> Result {
    for pinpoint in [false, true] {
        let rig = Rig::with(builder().pinpoint_faults(pinpoint))?;
        let (mut values, store) = (rig.zeros()?, rig.module.load_function("store")?);
        let mut node_line = 0;
        let graph = capture(&rig.stream, || {
            rig.stir(&mut values, 1)?;
            let mut args = rig.stream.launch_builder(&store);
            (_, node_line) = (args.arg(&NOWHERE).launch(ONE)?, line!());
            rig.stir(&mut values, 2)
        })?;
        let ((), launch_line) = (graph.launch()?, line!());
        let error = fails(rig.value(&values), ErrorKind::Fault, &[]);
        assert_suspects(&error, node_line, "store");
        if pinpoint {
            assert_eq!(
                error.location().map(|at| at.line()),
                Some(node_line),
                "{error}"
            );
        } else {
            assert_suspects(&error, launch_line, "");
        }
    }
    Ok(())
}

#[test]
fn a_fault_among_merged_calls_names_each_of_their_lines() -> Result {
    let rig = Rig::new()?;
    let (stream, steering) = (&rig.stream, Steering::new(rig.stream.clone())?);
    let (mut hidden, bytes) = (stream.alloc_zeros::<f32>(8)?, stream.alloc_zeros::<u8>(32)?);
    let (sound, misaligned) = (bytes.slice(..), bytes.slice(1..));
    let [sound, misaligned] = [sound, misaligned].map(|view| view.transmute::<f32>(4).unwrap());
    let mut lines = [0; 2];
    // In a capture no timer can come between the two calls.
    let graph = capture(stream, || {
        ((), lines[0]) = (steering.add(&mut hidden, 0..1, &sound, 1.0)?, line!());
        ((), lines[1]) = (steering.add(&mut hidden, 1..2, &misaligned, 1.0)?, line!());
        Ok(())
    })?;
    assert_eq!(rig.gpu.counters().steering_table_launches(), 1);
    graph.launch()?;
    let error = fails(stream.synchronize(), ErrorKind::Fault, &["Steering::add"]);
    lines
        .into_iter()
        .for_each(|line| assert_suspects(&error, line, "steer"));
    Ok(())
}

#[test]
fn the_gateway_dying_ends_every_wait() -> Result {
    let mut gateway = Gateway::start();
    let rig = Rig::with(builder_for(&gateway))?;
    let mut values = rig.zeros()?;
    rig.assert_works()?;
    // Seconds of work on either device, in pieces that each end by themselves.
    for _ in 0..2000 {
        rig.stir_on(&rig.stream, &mut values, 1, 40 * SLOW)?;
    }
    let read = rig.stream.clone_dtoh_async(&values)?;
    let (lost, waited) = (ErrorKind::ConnectionLost, rig.gpu.counters().round_trips());
    std::thread::scope(|scope| {
        scope.spawn(|| fails(rig.stream.synchronize(), lost, &["gateway", "lost"]));
        eventually("the wait begins", || {
            rig.gpu.counters().round_trips() > waited
        });
        gateway.kill();
    });
    assert!(fails(read.wait(), lost, &[]).is_fatal());
    fails(rig.zeros(), lost, &[]);
    Rig::new()?.assert_works()
}
