//! Explicit graphs and loops on the device.

use crate::support::*;

#[test]
fn each_replay_takes_its_own_input_and_gives_its_own_output() -> Result {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let (mut x, mut left, mut right) = (rig.zeros()?, rig.zeros()?, rig.zeros()?);
    let child = capture(stream, || rig.stir(&mut right, 2))?;

    let mut builder = stream.graph_builder();
    // Added before what it depends on.
    let merge = builder.kernel(
        stream
            .launch_builder(&rig.mix)
            .arg(&mut left)
            .arg(&right)
            .arg(&0),
        WARP,
        &[],
    )?;
    let input = builder.upload(&mut x, &[])?;
    let copied = builder.copy(&x, &mut left, &[input.node()])?;
    let early = builder.download(&left, &[copied])?;
    let filled = builder.fill(&mut right, 7, &[])?;
    let nothing = builder.fill(&mut x.slice_mut(..0), 0, &[filled])?;
    let nested = builder.child(&child, &[nothing])?;
    builder.add_dependency(early.node(), merge)?;
    builder.add_dependency(nested, merge)?;
    let late = builder.download(&left.slice(..2), &[merge])?;
    let graph = builder.build()?;
    drop((child, x, left, right));

    fails(
        graph.launch(),
        ErrorKind::InvalidGraph,
        &["never been given"],
    );
    fails(
        graph.replay(&[input.with(&[1])]),
        ErrorKind::OutOfRange,
        &["128", "4"],
    );
    let streams = [stream.clone(), rig.gpu.new_stream()?];
    let replay = |n: u32| graph.replay_on(&streams[n as usize % 2], &[input.with(&[n; LEN])]);
    let replays = (0..100).map(replay).collect::<Result<Vec<_>>>()?;
    for (n, mut outputs) in (0..).zip(replays) {
        assert_eq!(outputs.output(&late)?.wait()?, [fold(n, fold(7, 2)); 2]);
        assert_eq!(outputs.output(&early)?.wait()?, [n; LEN]);
        fails(outputs.output(&early), ErrorKind::InvalidGraph, &["taken"]);
    }
    assert!(rig.gpu.counters().round_trips() <= 1);
    assert_eq!(graph.replay(&[])?.output(&early)?.wait()?, [99; LEN]);
    fails(
        stream.graph_builder().child(&graph, &[]),
        ErrorKind::InvalidGraph,
        &["upload"],
    );
    drop(graph);
    assert_eq!(rig.gpu.counters().memory_in_use(), 0);
    Ok(())
}

#[test]
fn arguments_change_for_later_launches_only() -> Result {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let (mut first, mut second) = (rig.zeros()?, rig.zeros()?);
    let mut node = None;
    let mut graph = capture(stream, || {
        rig.stir_on(stream, &mut first, 0, SLOW)?;
        node = stream.last_captured_node();
        Ok(())
    })?;
    let node = node.unwrap();
    graph.launch()?;
    for key in 1..=3 {
        let mut args = stream.launch_builder(&rig.stir);
        graph.set_kernel_args(node, args.arg(&mut second).arg(&key).arg(&SLOW))?;
        graph.launch()?;
    }
    let expected = (1..=3).fold(0, |hash, key| stirred(hash, key, SLOW));
    assert_eq!(rig.gpu.new_stream()?.clone_dtoh(&second)?[0], expected);
    assert_eq!(rig.value(&first)?, stirred(0, 0, SLOW));
    drop((first, second));
    assert_eq!(
        rig.gpu.counters().memory_in_use(),
        256,
        "it holds only its new buffer"
    );

    let other_kernel = stream.launch_builder(&rig.mix);
    fails(
        graph.set_kernel_args(node, &other_kernel),
        ErrorKind::InvalidGraph,
        &["kernel"],
    );
    fails(
        graph.set_kernel_args(node, &stream.launch_builder(&rig.stir)),
        ErrorKind::InvalidArguments,
        &["set_kernel_args"],
    );
    Ok(())
}

#[test]
fn a_cycle_or_a_strange_node_is_a_clear_error() -> Result {
    let rig = Rig::new()?;
    let mut values = rig.zeros()?;
    let mut builder = rig.stream.graph_builder();
    let (outside, outside_line) = (builder.fill(&mut values, 0, &[])?, line!());
    let (a, a_line) = (builder.fill(&mut values, 1, &[outside])?, line!());
    let (b, b_line) = (builder.fill(&mut values, 2, &[a])?, line!());
    builder.add_dependency(b, a)?;
    let [outside_at, a_at, b_at] = [outside_line, a_line, b_line].map(|n| format!(".rs:{n}:"));
    let error = fails(
        builder.build(),
        ErrorKind::InvalidGraph,
        &["cycle", &a_at, &b_at],
    );
    assert!(!error.to_string().contains(&outside_at));

    let mut builder = rig.stream.graph_builder();
    fails(
        builder.fill(&mut values, 3, &[a]),
        ErrorKind::InvalidGraph,
        &["another graph"],
    );
    let alone = builder.fill(&mut values, 3, &[])?;
    builder.add_dependency(alone, alone)?;
    fails(builder.build(), ErrorKind::InvalidGraph, &["cycle"]);
    drop(values);
    assert_eq!(rig.gpu.counters().memory_in_use(), 0);
    rig.assert_works()
}

#[test]
fn loops_run_on_the_device() -> Result {
    let rig = Rig::new()?;
    let (stream, count_down) = (&rig.stream, rig.module.load_function("count_down")?);
    let word = || stream.alloc_zeros::<u32>(1);
    let (mut left, mut flag, mut passes, mut values) = (word()?, word()?, word()?, rig.zeros()?);
    let body = capture(stream, || {
        rig.stir(&mut values, 1)?;
        stream
            .launch_builder(&count_down)
            .arg(&mut left)
            .arg(&mut flag)
            .launch(ONE)
            .map(drop)
    })?;

    let mut builder = stream.graph_builder();
    let (count, start) = (
        builder.upload(&mut left, &[])?,
        builder.upload(&mut flag, &[])?,
    );
    let after = [count.node(), start.node()];
    let looped = builder.repeat_while_counted(&body, &flag, 50, &mut passes, &after)?;
    let made = builder.download(&passes, &[looped])?;
    let graph = builder.build()?;
    let cases = [(7, 1, 7), (1, 1, 1), (1000, 1, 50), (9, 0, 0), (50, 1, 50)];
    let replay = |(n, go, _)| {
        graph
            .replay(&[count.with(&[n]), start.with(&[go])])?
            .output(&made)
    };
    for (read, (.., expected)) in cases.map(replay).into_iter().zip(cases) {
        assert_eq!(read?.wait()?, [expected]);
    }
    assert!(rig.gpu.counters().round_trips() <= 1);
    assert_eq!(rig.value(&values)?, stirred(0, 1, 108));

    let mut builder = stream.graph_builder();
    let refill = builder.fill(&mut left, 4, &[])?;
    let raise = builder.fill(&mut flag, 1, &[])?;
    let never = builder.repeat(&body, 0, &[refill, raise])?;
    builder.repeat_while(&body, &flag, 100, &[never])?;
    let inner = builder.build()?;
    let mut builder = stream.graph_builder();
    builder.repeat(&inner, 25, &[])?;
    fails(
        builder.repeat_while(&body, &flag.slice(..0), 1, &[]),
        ErrorKind::OutOfRange,
        &["flag"],
    );
    builder.build()?.launch()?;
    assert_eq!(rig.value(&values)?, stirred(0, 1, 208));
    Ok(())
}

#[test]
fn independent_branches_run_concurrently() -> Result {
    let rig = Rig::new()?;
    let (stream, meet) = (&rig.stream, rig.module.load_function("meet")?);
    let mut flags = stream.alloc::<u32>(4)?;
    let mut builder = stream.graph_builder();
    let lowered = builder.fill(&mut flags, 0, &[])?;
    for own in 0..2 {
        builder.kernel(
            stream.launch_builder(&meet).arg(&mut flags).arg(&own),
            ONE,
            &[lowered],
        )?;
    }
    builder.build()?.launch()?;
    // The CPU device may run one whole kernel after the other, in either order.
    let met: u32 = stream.clone_dtoh(&flags.slice(2..))?.iter().sum();
    assert!(
        met == 2 || met == 1 && !is_cuda(),
        "{met} of the two saw the other"
    );
    Ok(())
}

#[test]
fn refused_arguments_leave_a_node_its_old_buffers() -> Result {
    let rig = Rig::new()?;
    let (stream, mut old) = (&rig.stream, rig.zeros()?);
    let mut builder = stream.graph_builder();
    let mut args = stream.launch_builder(&rig.stir);
    let node = builder.kernel(args.arg(&mut old).arg(&1).arg(&1), WARP, &[])?;
    let mut graph = builder.build()?;
    drop(old);

    let mut args = stream.launch_builder(&rig.stir);
    let refused = graph.set_kernel_args(node, args.arg(&0u64).arg(&1u64).arg(&1));
    rig.gpu.clear_error()?;
    let bystander = rig.zeros()?;
    graph.launch()?;
    assert_eq!(rig.value(&bystander)?, 0);
    let words = ["set_kernel_args", "`stir`", "[8, 4, 4]", "[8, 8, 4]"];
    fails(refused, ErrorKind::InvalidArguments, &words);
    Ok(())
}
