//! Batched per-request steering.

use std::ops::Range;

use farwarp::Float;
use farwarp::steering::Steering;
use half::{bf16, f16};

use crate::support::*;

const WIDTH: usize = 70;
const ROWS: usize = 300;

/// Rows, which vector, and the scale.
type Request = (Range<usize>, usize, f32);

/// Steers, checks every bit against the host, and returns the shared, table and single launches
/// and the conflicts. It captures the calls, so that no timer cuts a batch.
fn paths<T: Float>(rig: &Rig, from: fn(f32) -> T, requests: &[Request]) -> Result<[u64; 4]> {
    let (stream, steering) = (&rig.stream, Steering::new(rig.stream.clone())?);
    let numbers =
        |seed, len| (0..len as u32).map(move |i| from((fold(seed, i) % 2001) as f32 / 777.0 - 1.0));
    let mut hidden: Vec<T> = numbers(0, ROWS * WIDTH).collect();
    let vectors: Vec<T> = numbers(1, 4 * WIDTH).collect();
    let (mut hidden_there, vectors_there) =
        (stream.clone_htod(&hidden)?, stream.clone_htod(&vectors)?);
    let cost = rig.cost(|| {
        let steer = |(rows, vector, scale): Request| {
            let vector = vector * WIDTH..(vector + 1) * WIDTH;
            let cells = &mut hidden[rows.start * WIDTH..rows.end * WIDTH];
            for (cell, &along) in cells.iter_mut().zip(vectors[vector.clone()].iter().cycle()) {
                *cell = from(scale.mul_add(along.into(), (*cell).into()));
            }
            steering.add(&mut hidden_there, rows, &vectors_there.slice(vector), scale)
        };
        capture(stream, || requests.iter().cloned().try_for_each(steer))?.launch()
    })?;
    let bits = |values: Vec<T>| values.into_iter().map(|value| value.into().to_bits());
    assert!(bits(stream.clone_dtoh(&hidden_there)?).eq(bits(hidden)));
    Ok([
        cost.steering_shared_launches(),
        cost.steering_table_launches(),
        cost.steering_single_launches(),
        cost.steering_conflicts(),
    ])
}

#[test]
fn adjacent_calls_merge_and_no_bit_changes() -> Result {
    let each = |count, request: fn(usize) -> Request| (0..count).map(request).collect::<Vec<_>>();
    let cases = [
        (each(1, |_| (5..9, 1, 0.3)), [0, 0, 1, 0]),
        (each(200, |i| (i..i + 1, 0, 0.7)), [1, 0, 0, 0]),
        // Ragged, with requests that are not steered and one that has no rows.
        (each(20, |i| (8 * i..8 * i + i % 7, 2, -1.1)), [1, 0, 0, 0]),
        (
            each(5, |i| (40 - 8 * i..44 - 7 * i, 0, i as f32 + 0.1)),
            [0, 1, 0, 0],
        ),
        (each(32, |i| (i..i + 1, i % 4, 0.9)), [0, 1, 0, 0]),
        (each(200, |i| (i..i + 1, i % 3, 0.9)), [0, 2, 0, 0]),
        (
            vec![(0..1, 0, 1.0), (1..290, 1, 2.0), (299..300, 2, 3.0)],
            [0, 1, 0, 0],
        ),
        (each(3, |i| (i..i + 2, 0, 0.6)), [0, 0, 3, 2]),
        (each(64, |i| (i % 32..i % 32 + 1, 3, 0.6)), [2, 0, 0, 1]),
    ];
    let (merging, unmerged) = (Rig::new()?, Rig::with(builder().merge_steering(false))?);
    for (requests, expected) in cases {
        assert_eq!(paths(&merging, |x| x, &requests)?, expected);
        assert_eq!(paths(&merging, f16::from_f32, &requests)?, expected);
        assert_eq!(paths(&merging, bf16::from_f32, &requests)?, expected);
        let calls = requests
            .iter()
            .filter(|(rows, ..)| !rows.is_empty())
            .count() as u64;
        assert_eq!(
            paths(&unmerged, bf16::from_f32, &requests)?,
            [0, 0, calls, 0]
        );
    }
    Ok(())
}

#[test]
fn a_call_that_depends_on_an_earlier_one_runs_after_it() -> Result {
    let rig = Rig::new()?;
    let (stream, steering) = (&rig.stream, Steering::new(rig.stream.clone())?);
    let upload = |value: f32| stream.clone_htod(&[value; 4]);
    let (mut a, mut b, c) = (upload(1.0)?, upload(10.0)?, upload(100.0)?);
    let graph = capture(stream, || {
        steering.add(&mut a, 0..1, &c, 1.0)?;
        steering.add(&mut b, 0..1, &a, 1.0)?;
        steering.add(&mut a, 0..1, &c, 2.0)
    })?;
    graph.launch()?;
    assert_eq!(
        [stream.clone_dtoh(&a)?, stream.clone_dtoh(&b)?],
        [[301.0; 4], [111.0; 4]]
    );
    assert_eq!(rig.gpu.counters().steering_conflicts(), 2);

    let range = ErrorKind::OutOfRange;
    fails(
        steering.add(&mut a, 0..2, &c, 1.0),
        range,
        &["0..2", "4 elements"],
    );
    fails(
        steering.add(&mut a, Range { start: 1, end: 0 }, &c, 1.0),
        range,
        &[],
    );
    fails(steering.add(&mut a, 0..usize::MAX, &c, 1.0), range, &[]);
    fails(
        steering.add(&mut a, 0..1, &c.slice(..0), 1.0),
        range,
        &["width 0"],
    );
    Ok(())
}

#[test]
fn calls_outside_a_capture_merge_too_and_leave_by_themselves() -> Result {
    let rig = Rig::with(builder().sync(SyncPolicy::Deferred))?;
    let (stream, steering) = (&rig.stream, Steering::new(rig.stream.clone())?);
    let (mut hidden, vector) = (
        stream.alloc_zeros::<f32>(32 * 8)?,
        stream.clone_htod(&[1.0; 8])?,
    );
    for _ in 0..100 {
        (0..32).try_for_each(|row| steering.add(&mut hidden, row..row + 1, &vector, 1.0))?;
        stream.synchronize()?;
    }
    assert_eq!(stream.clone_dtoh(&hidden)?, [100.0; 32 * 8]);
    let counters = rig.gpu.counters();
    assert_eq!(
        (counters.launches(), counters.steering_calls()),
        (3200, 3200)
    );
    assert!(counters.steering_shared_launches() >= 100 && counters.submissions() < 1600);

    // Nothing but the timer sends this one, and its fault shows that it ran.
    let bytes = stream.alloc_zeros::<u8>(64)?;
    let misaligned = bytes.slice(1..).transmute::<f32>(8).unwrap();
    stream.synchronize_async()?.wait()?;
    steering.add(&mut hidden, 0..1, &misaligned, 1.0)?;
    eventually("the call has run", || rig.gpu.check_err().is_err());
    fails(
        rig.gpu.check_err(),
        ErrorKind::Fault,
        &["Steering::add", file!()],
    );
    Ok(())
}

#[test]
fn steering_survives_a_full_quota() -> Result {
    let gateway = Gateway::with_config("[quota]\nhandles = 10");
    let rig = Rig::with(builder_for(&gateway))?;
    let stream = &rig.stream;
    let (mut hidden, vector) = (stream.alloc_zeros(2)?, stream.clone_htod(&[1.0f32, 2.0])?);
    let mut steer = || Steering::new(stream.clone())?.add(&mut hidden, 0..1, &vector, 1.0);
    let hoard = || {
        (0..10)
            .map(|_| capture(stream, || Ok(())))
            .collect::<Result<Vec<_>>>()
    };
    let recover = |hoard| {
        fails(stream.synchronize(), ErrorKind::QuotaExceeded, &[]);
        drop(hoard);
        rig.gpu.clear_error()
    };

    let full = hoard()?;
    steer()?;
    recover(full)?;
    let graph = capture(stream, &mut steer)?;
    graph.launch()?;

    recover(hoard()?)?;
    graph.launch()?;
    steer()?;
    assert_eq!(stream.clone_dtoh(&hidden)?, [3.0, 6.0]);
    Ok(())
}
