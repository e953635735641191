//! Opening, closing and dropping sessions.

use std::any::Any;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use farwarp::profile::Detail;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use crate::support::*;

#[test]
fn handles_can_be_dropped_in_any_order_and_the_last_one_finishes_the_work() -> Result {
    for seed in 0..4 {
        let printed = Arc::new(Mutex::new(Vec::<u8>::new()));
        let sink = printed.clone();
        let rig = Rig::with(builder().on_output(move |text| sink.lock().unwrap().extend(text)))?;
        let (branch, mut values) = (rig.stream.fork()?, rig.zeros()?);
        let greet = rig.gpu.load_module(TALK.into())?.load_function("greet")?;
        let graph = capture(&branch, || {
            rig.stir_on(&branch, &mut values, 1, SLOW)?;
            branch.launch_builder(&greet).arg(&3).launch(ONE).map(drop)
        })?;
        graph.launch()?;
        let mut builder = branch.graph_builder();
        builder.fill(&mut values, 1, &[])?;
        let (event, read) = (
            branch.record_event(None)?,
            branch.clone_dtoh_async(&values)?,
        );
        if seed == 0 {
            rig.gpu.close()?;
        }

        let mut handles: [Box<dyn Any>; 12] = [
            Box::new(rig.gpu),
            Box::new(rig.stream),
            Box::new(rig.module),
            Box::new(rig.stir),
            Box::new(rig.mix),
            Box::new(branch),
            Box::new(values),
            Box::new(greet),
            Box::new(graph),
            Box::new(builder),
            Box::new(event),
            Box::new(read),
        ];
        handles.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(seed));
        drop(handles);
        assert_eq!(printed.lock().unwrap()[..], *b"hello 3 and 1.5\n");
    }
    Ok(())
}

#[test]
fn closing_finishes_the_work_and_later_calls_fail() -> Result {
    let rig = Rig::with(builder().sync(SyncPolicy::Deferred))?;
    let mut values = rig.zeros()?;
    rig.stir_on(&rig.stream, &mut values, 1, SLOW)?;
    let (read, done) = (
        rig.stream.clone_dtoh_async(&values)?,
        rig.gpu.synchronize_async()?,
    );
    rig.gpu.close()?;
    assert_eq!(rig.gpu.counters().round_trips(), 1);
    assert_eq!(read.wait()?[0], stirred(0, 1, SLOW));
    done.wait()?;
    fails(rig.stir(&mut values, 1), ErrorKind::Closed, &["closed"]);
    fails(rig.value(&values), ErrorKind::Closed, &[]);
    rig.gpu.close()
}

#[test]
fn closing_gives_up_after_its_time_limit() -> Result {
    let rig = Rig::with(builder().close_timeout(Duration::from_millis(20)))?;
    let mut values = rig.zeros()?;
    for _ in 0..200 {
        rig.stir_on(&rig.stream, &mut values, 1, 40 * SLOW)?;
    }
    let closing = rig.gpu.close_async();
    eventually("it gives up unattended", || closing.is_ready());
    fails(rig.gpu.close(), ErrorKind::TimedOut, &["20ms"]);
    Ok(())
}

#[test]
fn an_error_that_nobody_collected_goes_to_standard_error() {
    let printed = in_own_process(Gateway::shared, &[], || {
        let load = |name| {
            let gpu = CudaContext::builder().connect()?;
            gpu.load_module(SCALE.into())?.load_function(name)?;
            Result::Ok(gpu)
        };
        drop(load("forgotten")?);
        fails(
            load("returned")?.close(),
            ErrorKind::NotFound,
            &["returned"],
        );

        let gpu = CudaContext::new(0)?;
        let greet = gpu.load_module(TALK.into())?.load_function("greet")?;
        // Output must not need the lock that this thread holds while it waits.
        let _locked = std::io::stdout().lock();
        gpu.default_stream()
            .launch_builder(&greet)
            .arg(&8)
            .launch(ONE)?;
        gpu.synchronize()
    });
    let Some(Printed { out, err }) = printed else {
        return;
    };
    assert!(
        err.contains("uncollected") && err.contains("forgotten") && err.contains(file!()),
        "{err}"
    );
    assert!(!err.contains("returned"), "{err}");
    assert!(out.contains("hello 8 and 4.0\n"), "{out}");
}

#[test]
fn new_reads_the_environment_and_shares_one_session() {
    let variables = [("FARWARP_SYNC", " Deferred\n"), ("FARWARP_TOKEN", "")];
    in_own_process(Gateway::shared, &variables, || {
        let gpu = CudaContext::new(0)?;
        assert_eq!(gpu.session_info().sync_policy(), SyncPolicy::Deferred);
        assert_eq!(
            gpu.session_info().device_kind().to_string(),
            farwarp_testkit::device()
        );
        assert!(Arc::ptr_eq(&gpu, &CudaContext::new(0)?) && CudaContext::device_count()? >= 1);
        gpu.close()?;
        assert_ne!(
            CudaContext::new(0)?.session_info().id(),
            gpu.session_info().id()
        );
        Ok(())
    });
}

#[test]
fn a_wrong_variable_is_named_with_its_right_forms() {
    let variables = [
        ("FARWARP_SYNC", "lazy"),
        ("FARWARP_AUTO_GRAPHS", "maybe"),
        ("FARWARP_SPIN", "3ms"),
    ];
    in_own_process(Gateway::shared, &variables, || {
        fails(
            CudaContext::new(0),
            ErrorKind::Settings,
            &["FARWARP_SYNC", "lazy", "deferred"],
        );
        let strict = CudaContext::builder().sync(SyncPolicy::Strict);
        fails(
            strict.connect(),
            ErrorKind::Settings,
            &["FARWARP_AUTO_GRAPHS", "1 or 0"],
        );
        fails(
            strict.auto_graphs(true).connect(),
            ErrorKind::Settings,
            &["FARWARP_SPIN", "3ms", "1 or 0"],
        );
        Ok(())
    });
}

#[test]
fn a_profile_has_the_lines_that_waited() -> Result {
    let rig = Rig::with(builder().profile(Detail::Timeline))?;
    let (mut values, mut line) = (rig.zeros()?, 0);
    for key in 0..10 {
        rig.stir(&mut values, key)?;
        ((), line) = (rig.stream.synchronize()?, line!());
        rig.stream.synchronize()?;
    }
    let profile = rig.gpu.take_profile().unwrap();
    let own = profile.lines().filter(|waited| waited.file() == file!());
    assert_eq!(
        own.map(|waited| (waited.line(), waited.count()))
            .collect::<Vec<_>>(),
        [(line, 10)]
    );
    assert!(profile.rtt().is_some() && profile.timeline().count() >= 10);
    Ok(())
}

#[test]
fn a_context_works_after_it_has_left_its_arc() -> Result {
    let gpu = Arc::new(Arc::into_inner(builder().connect()?).unwrap());
    let stream = gpu.default_stream();
    assert_eq!(stream.clone_dtoh(&stream.clone_htod(&[7])?)?, [7]);
    drop(stream);
    let gpu = Arc::into_inner(gpu).unwrap();
    gpu.synchronize()?;
    gpu.mem_get_info()?;
    gpu.close()
}
