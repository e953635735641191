//! Errors that a session survives.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use farwarp::driver::sys::CUevent_flags::CU_EVENT_DEFAULT;
use farwarp::nvrtc::Ptx;

use crate::support::*;

/// Checks that the next wait fails, naming that line, and that the session works once it is cleared.
#[track_caller]
fn fails_late(rig: &Rig, line: u32, kind: ErrorKind, words: &[&str]) -> Result<DriverError> {
    let error = fails(rig.stream.synchronize(), kind, words);
    let location = error.location().unwrap();
    assert_eq!(
        (location.file(), location.line()),
        (file!(), line),
        "{error}"
    );
    assert!(error.to_string().contains(&location.to_string()) && !error.is_fatal());
    assert_eq!(
        rig.gpu.clear_error()?.unwrap().to_string(),
        error.to_string()
    );
    rig.assert_works()?;
    Ok(error)
}

#[test]
fn a_bad_module_or_name_fails_at_the_next_wait_with_its_line() -> Result {
    let rig = Rig::new()?;
    let broken = SCALE.replace("ld.param.u32", "frobnicate.u32");
    let (module, line) = (rig.gpu.load_module(broken.into())?, line!());
    let function = module.load_function("scale")?;
    fails_late(
        &rig,
        line,
        ErrorKind::InvalidModule,
        &["load_module", "frobnicate", "line"],
    )?;
    fails(
        module.wait_loaded(),
        ErrorKind::InvalidModule,
        &["frobnicate"],
    );
    // What failed to load fails each later use with the first cause.
    let (_, line) = (rig.stream.launch_builder(&function).launch(ONE)?, line!());
    fails_late(&rig, line, ErrorKind::InvalidModule, &["frobnicate"])?;

    for image in [
        &b""[..],
        b"\0",
        b"\x7fELF\x02\x01\x01",
        &BASIC.as_bytes()[..900],
    ] {
        let module = rig.gpu.load_module(Ptx::from_binary(image.into()))?;
        let error = module.wait_loaded().unwrap_err();
        assert!(
            matches!(
                error.kind(),
                ErrorKind::InvalidModule | ErrorKind::Unsupported
            ),
            "{error}"
        );
        rig.gpu.clear_error()?;
    }

    let (missing, line) = (rig.module.load_function("stri")?, line!());
    fails_late(&rig, line, ErrorKind::NotFound, &["load_function", "stri"])?;
    fails(missing.num_regs(), ErrorKind::NotFound, &["stri"]);
    let absent = Ptx::from_file("no such file.ptx");
    fails(
        rig.gpu.load_module(absent),
        ErrorKind::Io,
        &["no such file.ptx"],
    );
    Ok(())
}

#[test]
fn wrong_arguments_name_the_kernel_and_the_line() -> Result {
    let rig = Rig::new()?;
    let values = rig.zeros()?;
    let mut args = rig.stream.launch_builder(&rig.stir);
    let (_, line) = (args.arg(&values).arg(&1u32).launch(WARP)?, line!());
    let error = fails_late(
        &rig,
        line,
        ErrorKind::InvalidArguments,
        &["3 arguments", "2"],
    )?;
    assert_eq!(
        (error.operation(), error.kernel()),
        (Some("launch"), Some("stir"))
    );

    let (_, line) = (args.arg(&1u64).launch(WARP)?, line!());
    fails_late(
        &rig,
        line,
        ErrorKind::InvalidArguments,
        &["argument 3", "8 bytes", "4"],
    )?;
    fails(
        args.arg(&[0u8; 70_000]).launch(WARP),
        ErrorKind::InvalidArguments,
        &["32764"],
    );
    Ok(())
}

#[test]
fn an_impossible_shape_fails() -> Result {
    let rig = Rig::new()?;
    let narrow = rig.module.load_function("narrow")?;
    let mut args = rig.stream.launch_builder(&narrow);
    for (config, word) in [
        (threads(2048), "2048 threads"),
        (threads(0), "block"),
        (
            LaunchConfig {
                block_dim: (u32::MAX, 2, 1),
                ..ONE
            },
            "block",
        ),
        (
            LaunchConfig {
                grid_dim: (1, 70_000, 1),
                ..ONE
            },
            "grid",
        ),
        (
            LaunchConfig {
                shared_mem_bytes: 1 << 30,
                ..ONE
            },
            "shared memory",
        ),
        (LaunchConfig::for_num_elems(0), "grid"),
    ] {
        fails(
            args.launch(config),
            ErrorKind::InvalidLaunch,
            &[word, "narrow"],
        );
    }
    // Only the gateway knows what this kernel allows.
    let (_, line) = (args.launch(threads(128))?, line!());
    fails_late(&rig, line, ErrorKind::InvalidLaunch, &["128", "64"]).map(drop)
}

#[test]
fn what_the_client_can_know_fails_at_the_call() -> Result {
    let (rig, stranger) = (Rig::new()?, Rig::new()?);
    let stream = &rig.stream;
    let (mut values, long) = (rig.zeros()?, stream.alloc_zeros::<u32>(LEN + 1)?);
    let range = ErrorKind::OutOfRange;
    fails(
        stream.memcpy_htod(&[0; LEN + 1], &mut values),
        range,
        &["33", "32"],
    );
    fails(
        stream.memcpy_dtoh(&long, &mut [0; LEN]),
        range,
        &["33", "32"],
    );
    fails(stream.memcpy_dtod(&long, &mut values), range, &["33", "32"]);
    let (beyond, line) = (values.slice(30..40), line!());
    let error = fails(
        stream.clone_dtoh(&beyond.slice(..)),
        range,
        &["30..40", "32"],
    );
    assert_eq!(error.location().unwrap().line(), line);
    fails(
        stream.launch_builder(&rig.stir).arg(&beyond).launch(WARP),
        range,
        &["30..40"],
    );
    fails(stream.clone_dtoh(&values.slice(..=usize::MAX)), range, &[]);
    fails(stream.clone_dtoh(&values.split_at(33).1), range, &[]);
    fails(
        stream.fill(&mut stream.alloc::<f64>(1)?, 1.0),
        ErrorKind::InvalidValue,
        &["8"],
    );

    let ceiling = rig.gpu.session_info().memory_ceiling();
    let memory = ErrorKind::OutOfMemory;
    fails(
        stream.alloc::<u8>(ceiling as usize + 1),
        memory,
        &[&ceiling.to_string()],
    );
    fails(stream.alloc::<u8>(usize::MAX), memory, &[]);
    fails(stream.alloc::<u64>(usize::MAX), memory, &["overflow"]);

    let (other, mut theirs) = (ErrorKind::WrongSession, stranger.zeros()?);
    fails(
        stream.clone_dtoh(&theirs),
        other,
        &["buffer", "another session"],
    );
    fails(rig.stir(&mut theirs, 1), other, &["buffer"]);
    fails(
        stream.launch_builder(&stranger.stir).launch(WARP),
        other,
        &["function"],
    );
    fails(
        stream.wait(&stranger.stream.record_event(None)?),
        other,
        &["event"],
    );
    fails(stream.join(&stranger.stream), other, &["stream"]);
    fails(
        capture(&stranger.stream, || Ok(()))?.launch_on(stream),
        other,
        &["graph"],
    );

    let (timed, untimed) = (
        rig.gpu.new_event(Some(CU_EVENT_DEFAULT))?,
        stream.record_event(None)?,
    );
    fails(
        timed.elapsed_ms(&timed),
        ErrorKind::InvalidValue,
        &["never recorded"],
    );
    fails(
        untimed.elapsed_ms(&untimed),
        ErrorKind::InvalidValue,
        &["CU_EVENT_DEFAULT"],
    );

    assert_eq!(rig.gpu.counters().round_trips(), 0);
    rig.assert_works()
}

#[test]
fn a_failure_skips_later_work_until_it_is_cleared() -> Result {
    for policy in [SyncPolicy::Strict, SyncPolicy::Deferred] {
        let rig = Rig::with(builder().sync(policy))?;
        let mut values = rig.zeros()?;
        assert!(rig.gpu.clear_error()?.is_none());
        rig.stir(&mut values, 1)?;
        let before = rig.stream.clone_dtoh_async(&values)?;
        rig.stream.launch_builder(&rig.stir).launch(WARP)?;
        rig.stir(&mut values, 2)?;
        let after = rig.stream.clone_dtoh_async(&values)?;
        let event = rig.stream.record_event(None)?;

        let kind = ErrorKind::InvalidArguments;
        fails(rig.value(&values), kind, &["stir"]);
        fails(rig.gpu.new_stream()?.synchronize(), kind, &[]);
        fails(event.try_is_complete(), kind, &[]);
        fails(rig.gpu.mem_get_info(), kind, &[]);
        fails(rig.gpu.check_err(), kind, &[]);
        assert!(event.is_complete(), "a polling loop must end");
        rig.stir(&mut values, 3)?;

        assert_eq!(rig.gpu.clear_error()?.map(|error| error.kind()), Some(kind));
        assert_eq!(before.wait()?[0], fold(0, 1));
        fails(after.wait(), kind, &[]);
        event.synchronize_async()?.wait()?;
        rig.stir(&mut values, 4)?;
        assert_eq!(rig.value(&values)?, fold(fold(0, 1), 4));
    }
    Ok(())
}

#[test]
fn a_refused_mapping_is_an_error_that_the_session_survives() -> Result {
    // On a GPU each session's context counts too.
    let quota = if is_cuda() { "4GiB" } else { "64MiB" };
    let gateway = Gateway::with_config(&format!("[quota]\ngpu_memory = \"{quota}\""));
    let (rig, neighbour) = (
        Rig::with(builder_for(&gateway))?,
        Rig::with(builder_for(&gateway))?,
    );
    let most = rig.gpu.session_info().memory_ceiling() as usize / 10 * 6;
    let hoard = neighbour.stream.alloc::<u8>(most)?;
    neighbour.stream.synchronize()?;

    let (mut refused, line) = (rig.stream.alloc::<u32>(most / 4)?, line!());
    rig.stir(&mut refused, 1)?;
    fails_late(&rig, line, ErrorKind::QuotaExceeded, &["alloc"])?;
    fails(
        rig.stir(&mut refused, 1),
        ErrorKind::OutOfMemory,
        &["refused"],
    );
    fails(
        rig.stream.clone_dtoh(&refused.clone()),
        ErrorKind::OutOfMemory,
        &["refused"],
    );
    rig.gpu.clear_error()?;

    drop(hoard);
    neighbour.gpu.trim_memory()?;
    neighbour.gpu.synchronize()?;
    let mut granted = rig.stream.alloc::<u32>(most / 4)?;
    rig.stir(&mut granted, 1)?;
    assert_eq!(rig.stream.clone_dtoh(&granted.slice(..1))?, [fold(0, 1)]);
    Ok(())
}

#[test]
fn connecting_says_what_is_at_the_address() -> Result {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("ws://{}", listener.local_addr().unwrap());
    let at_url = || CudaContext::builder().url(&url);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (mut socket, _) = listener.accept().unwrap();
            assert!(socket.read(&mut [0; 4096]).unwrap() > 0);
            socket
                .write_all(b"HTTP/1.1 502 Bad Gateway\r\n\r\n")
                .unwrap();
        });
        fails(at_url().connect(), ErrorKind::Unreachable, &[&url, "502"]);
    });
    let impatient = at_url().connect_timeout(Duration::from_millis(50));
    fails(impatient.connect(), ErrorKind::TimedOut, &[&url]);

    // The local end of a connection holds a port on which nothing listens.
    let held = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let closed = format!("ws://{}", held.local_addr().unwrap());
    fails(
        CudaContext::connect(&closed),
        ErrorKind::Unreachable,
        &[&closed, "nothing is listening"],
    );
    let either = CudaContext::builder().url(format!("{closed}, {}", Gateway::shared().url()));
    assert_eq!(
        either.connect()?.session_info().url(),
        Gateway::shared().url()
    );

    fails(
        CudaContext::connect("localhost:7400"),
        ErrorKind::Settings,
        &["ws://"],
    );
    fails(
        builder().device(99).connect(),
        ErrorKind::NoSuchDevice,
        &["99"],
    );
    let secure = Gateway::shared().url().replace("ws:", "wss:");
    fails(
        CudaContext::connect(secure),
        ErrorKind::Tls,
        &["write ws://"],
    );
    let secretive = builder().token("sec\r\nret");
    let error = fails(secretive.connect(), ErrorKind::Settings, &["token"]);
    assert!(!format!("{error:?} {secretive:?}").contains("sec"));
    Ok(())
}

#[test]
fn a_clear_divides_the_syncs_before_it_from_those_after() -> Result {
    let rig = Rig::new()?;
    let mut values = rig.zeros()?;
    rig.module.load_function("absent")?;
    rig.stir(&mut values, 1)?;
    let skipped = rig.stream.synchronize_async()?;
    fails(rig.stream.synchronize(), ErrorKind::NotFound, &["absent"]);

    let cleared = rig.gpu.clear_error_async()?;
    rig.gpu.check_err()?;
    rig.stir(&mut values, 2)?;
    rig.stream.synchronize()?;
    assert!(cleared.wait()?.is_some());
    fails(skipped.wait(), ErrorKind::NotFound, &["absent"]);
    assert_eq!(rig.value(&values)?, fold(0, 2));
    Ok(())
}
