//! Faults, waiting and stopping: what a recording from a GPU cannot show.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use farwarp_ptx_vm::{FaultKind, LaunchShape, Memory, MemoryError, Progress};

use crate::exercise::{HEADER, kernel_around};
use crate::rig::{INPUT, OUTPUT, Rig};

#[test]
fn a_fault_says_what_happened_and_where() {
    for (body, cause) in [
        (
            "st.global.u32 [16], 0;",
            "illegal address: 4-byte store to 0x10",
        ),
        (
            "ld.u64 %rd1, [%rd0+2097152];",
            "illegal address: 8-byte load from",
        ),
        (
            "ld.u8 %r1, [-1];",
            "illegal address: 1-byte load from 0xffffffffffffffff",
        ),
        (
            "ld.v4.u32 {%r1,%r2,%r3,%r4}, [%rd0+8];",
            "misaligned address: 16-byte load",
        ),
        ("atom.add.u32 %r1, [%rd0+2], 1;", "misaligned address"),
        ("st.shared.u32 [tile+8], 0;", "store to shared address 0x8"),
        (
            "ld.local.u32 %r1, [4096];",
            "load from local address 0x1000",
        ),
        ("st.u32 [out], 0;", "store to parameter address 0x0"),
        ("call %rd0;", "invalid target"),
        ("trap;", "trap"),
    ] {
        let guarded = format!(
            ".shared .b32 tile[2]; mov.u32 %r9, %tid.x; setp.eq.u32 %p1, %r9, 37;\n@%p1 {body}"
        );
        let fault = Rig::run_body(&guarded, 64).unwrap_err();
        assert!(fault.to_string().contains(cause), "{body}: {fault}");
        assert_eq!(
            (fault.kernel.as_str(), fault.line, fault.thread),
            ("k", 6, [37, 0, 0])
        );
    }
}

#[test]
fn a_coalesced_access_faults_at_the_first_lane_past_the_end() {
    let address = "mov.u32 %r1, %tid.x; mad.wide.u32 %rd1, %r1, 4, %rd0;";
    for access in [
        "ld.global.u32 %r2, [%rd1+2097112];",
        "st.global.u32 [%rd1+2097112], 0;",
    ] {
        assert_eq!(
            Rig::run_body(&format!("{address} {access}"), 32)
                .unwrap_err()
                .thread,
            [10, 0, 0]
        );
    }
}

#[test]
fn endless_recursion_overflows_the_kernels_stack_and_not_the_hosts() {
    for locals in ["", ".local .b8 big[100000];"] {
        let mut rig = Rig::new(&format!(
            "{HEADER} .func f() {{ {locals} call f; }} .entry k() {{ call f; }}"
        ));
        assert_eq!(
            rig.run("k", LaunchShape::linear(1, 1)).unwrap_err().kind,
            FaultKind::StackOverflow
        );
    }
}

#[test]
fn a_barrier_that_cannot_complete_is_a_fault() {
    let apart = |lanes: u32, wait: &str| {
        format!("mov.u32 %r1, %tid.x; setp.lt.u32 %p1, %r1, {lanes}; @%p1 {wait}; bar.sync 0;")
    };
    for body in [apart(32, "bar.sync 1"), apart(5, "bar.warp.sync -1")] {
        assert_eq!(
            Rig::run_body(&body, 64).unwrap_err().kind,
            FaultKind::Deadlock
        );
    }
    // Threads that have ended are not waited for.
    assert!(Rig::run_body(&apart(37, "exit"), 128).is_ok());
}

#[test]
fn a_thread_can_wait_for_a_later_lane_warp_or_block() {
    for (special, shape) in [
        ("%tid.x", LaunchShape::linear(1, 100)),
        ("%ctaid.x", LaunchShape::linear(50, 1)),
    ] {
        let last = shape.grid[0] * shape.block[0] - 1;
        let mut rig = Rig::new(&kernel_around(&format!(
            "mov.u32 %r1, {special}; sub.u32 %r1, {last}, %r1;
             wait: ld.volatile.u32 %r2, [%rd0]; setp.ne.u32 %p1, %r1, %r2; @%p1 bra wait;
             red.add.u32 [%rd0], 1;"
        )));
        rig.run("k", shape).unwrap();
        assert_eq!(rig.output(1), [u64::from(last) + 1]);
    }
}

#[test]
fn a_block_whose_wait_outlasts_a_slice_still_lets_the_next_one_start() {
    let mut rig = Rig::new(&kernel_around(
        "mov.u32 %r1, %ctaid.x; red.or.b32 [%rd0], %r1;
         wait: ld.volatile.u32 %r2, [%rd0]; setp.eq.u32 %p1, %r2, 0; @%p1 bra wait;",
    ));
    rig.start("k", LaunchShape::linear(2, 1024), &OUTPUT.to_le_bytes());
    assert!((0..10_000).any(|_| rig.machine.resume(&mut rig.memory, 50) == Ok(Progress::Finished)));
}

#[test]
fn an_endless_kernel_stops_when_another_thread_says_so() {
    for body in [
        "again: bra again;",
        "again: bar.sync 0; bra again;",
        "again: nanosleep.u32 -1; bra again;",
        "",
    ] {
        let mut rig = Rig::new(&kernel_around(body));
        rig.start(
            "k",
            LaunchShape {
                grid: [i32::MAX as u32, 65_535, 65_535],
                ..LaunchShape::linear(1, 64)
            },
            &[0; 8],
        );
        let stop = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(10));
                stop.store(true, Ordering::Relaxed);
            });
            assert_eq!(
                rig.machine.finish(&mut rig.memory, &stop),
                Ok(Progress::Paused)
            );
        });
    }
}

#[test]
fn sleeping_takes_time_on_both_clocks_and_no_processor() {
    let mut rig = Rig::new(&kernel_around(
        "mov.u64 %rd1, %globaltimer; mov.u64 %rd2, %clock64; nanosleep.u32 900000;
         mov.u64 %rd3, %globaltimer; mov.u64 %rd4, %clock64;
         sub.u64 %rd3, %rd3, %rd1; sub.u64 %rd4, %rd4, %rd2; st.v2.u64 [%rd0], {%rd3, %rd4};",
    ));
    rig.start("k", LaunchShape::linear(1, 1), &OUTPUT.to_le_bytes());
    let start = Instant::now();
    let progress = rig.machine.resume(&mut rig.memory, u32::MAX).unwrap();
    assert!(
        matches!(progress, Progress::Asleep(until) if until >= start + Duration::from_micros(900))
    );
    rig.machine
        .finish(&mut rig.memory, &AtomicBool::new(false))
        .unwrap();
    assert!(rig.output(2).iter().all(|&elapsed| elapsed >= 900_000));
}

#[test]
fn an_indexed_branch_takes_each_lane_to_its_label() {
    let body = "mov.u32 %r1, %tid.x; table: .branchtargets one, two, one; brx.idx %r1, table;
                one: red.add.u32 [%rd0], 1; ret; two: red.add.u32 [%rd0], 10;";
    assert_eq!(Rig::run_body(body, 3).unwrap()[0], 12);
    assert_eq!(Rig::run_body(body, 4).unwrap_err().kind, FaultKind::Trap);
}

/// With x = 1 + 2^-12, x * x - (1 + 2^-11) is 2^-24 if fused, and 0 if the product is rounded.
#[test]
fn a_product_is_fused_only_where_a_gpu_fuses_it() {
    let (fused, separate) = (2f32.powi(-24), 0.0);
    for (code, expected) in [
        ("mul.f32 %f3, %f1, %f1; sub.f32 %f4, %f3, %f2;", fused),
        (
            "mul.f32 %f3, %f1, %f1; sub.f32 %f4, %f2, %f3; add.f32 %f5, %f3, %f1;",
            -fused,
        ),
        ("mul.rn.f32 %f3, %f1, %f1; sub.f32 %f4, %f3, %f2;", separate),
        (
            "mul.f32 %f3, %f1, %f1; sub.ftz.f32 %f4, %f3, %f2;",
            separate,
        ),
        (
            "mul.f32 %f3, %f1, %f1; sub.f32 %f4, %f3, %f2; st.f32 [%rd0+8], %f3;",
            separate,
        ),
        (
            "mul.f32 %f3, %f1, %f1; bra on; on: sub.f32 %f4, %f3, %f2;",
            separate,
        ),
    ] {
        let body =
            format!("mov.f32 %f1, 0f3F800800; mov.f32 %f2, 0f3F801000; {code} st.f32 [%rd0], %f4;");
        assert_eq!(
            f32::from_bits(Rig::run_body(&body, 1).unwrap()[0] as u32),
            expected,
            "{code}"
        );
    }
}

#[test]
fn mappings_are_zeroed_and_can_be_joined_and_released_in_parts() {
    const GRANULE: u64 = Memory::GRANULE;
    let mut memory = Memory::default();
    (0..3)
        .try_for_each(|index| memory.map(INPUT + index * GRANULE, GRANULE))
        .unwrap();
    for (address, len) in [
        (INPUT, GRANULE),
        (INPUT + 3 * GRANULE, 4096),
        (0, GRANULE),
        (!0 << 21, GRANULE),
    ] {
        assert_eq!(
            memory.map(address, len),
            Err(MemoryError::BadRange { address, len })
        );
    }
    memory.contiguous(INPUT, 3 * GRANULE).unwrap().fill(7);
    memory.unmap(INPUT + GRANULE, GRANULE).unwrap();
    let mut seam = [0; 2];
    assert_eq!(
        memory.read(INPUT + GRANULE - 1, &mut seam),
        Err(MemoryError::Unmapped(INPUT + GRANULE))
    );
    memory.map(INPUT + GRANULE, GRANULE).unwrap();
    memory.read(INPUT + 2 * GRANULE - 1, &mut seam).unwrap();
    assert_eq!(seam, [0, 7]);

    let pattern: Vec<_> = (0..200_000u32).map(|index| (index % 251) as u8).collect();
    memory.write(INPUT, &pattern).unwrap();
    memory.copy(INPUT + 5, INPUT, 200_000).unwrap();
    assert_eq!(memory.view(INPUT + 5, 200_000), Some(&pattern[..]));
}
