//! Honest sessions finish correctly while others misbehave around them.

use std::process::Command;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use farwarp::ErrorKind;
use farwarp_testkit::{Gateway, eventually, is_cuda};
use rustix::process::Signal;

use crate::support::http::metric;
use crate::support::job::{Job, assert_works};
use crate::support::process::{Victim, signal};
use crate::support::{MIB, assert_fails, connect_as, context_bytes};

/// The driver keeps a little bookkeeping of its own. One leaked context would be over 500.
const DRIVER_SLACK_MIB: u64 = 8;

#[test]
fn honest_sessions_finish_while_others_fault_spin_overreach_and_die() {
    Victim::play_if_asked();
    let honest = if is_cuda() { 8 } else { 32 };
    let config = format!(
        "timeouts = {{ stall = \"5s\", grace = \"1s\" }}\ntenants.greedy.gpu_memory = {}",
        2 * context_bytes() + 100 * MIB
    );
    let builder = Gateway::builder().config(&config);
    let gateway = &builder
        .tenant("honest")
        .tenant("rowdy")
        .tenant("greedy")
        .start();
    let card_before = is_cuda().then(card_memory_used);
    let this_test = std::thread::current();
    let doomed = connect_as(gateway, "rowdy").unwrap();
    let doomed_worker = gateway.worker_pids()[0];

    let (all_in, is_over) = (&Barrier::new(honest + 1), &AtomicBool::new(false));
    std::thread::scope(|scope| {
        for index in 0..honest as u32 {
            scope.spawn(move || {
                let job = connect_as(gateway, "honest").and_then(|gpu| Job::new(&gpu));
                all_in.wait();
                let mut job = job.unwrap();
                for round in index * 1000.. {
                    let is_last = is_over.load(Ordering::Relaxed);
                    job.exercise(round, 20_000).unwrap();
                    if is_last {
                        break;
                    }
                    std::thread::sleep(Duration::from_millis(300));
                }
            });
        }
        all_in.wait();
        let rowdy = || Job::new(&connect_as(gateway, "rowdy").unwrap()).unwrap();
        let troubles = [
            scope.spawn(move || {
                let job = rowdy();
                job.spin(Duration::from_secs(40)).unwrap();
                assert_fails(job.verify(), ErrorKind::Stalled, "no progress");
            }),
            scope.spawn(move || {
                for job in [rowdy(), rowdy()] {
                    job.fault().unwrap();
                    assert_fails(job.verify(), ErrorKind::Fault, "store_to");
                }
            }),
            scope.spawn(|| {
                assert_works(&doomed);
                signal(doomed_worker, Signal::KILL);
                assert_fails(doomed.mem_get_info(), ErrorKind::Crashed, "SIGKILL");
            }),
            scope.spawn(|| {
                let token = Some(gateway.token("rowdy"));
                Victim::start(this_test.name().unwrap(), gateway.url(), token);
            }),
            scope.spawn(|| overreach(gateway)),
        ];
        let outcomes = troubles.map(|trouble| trouble.join());
        is_over.store(true, Ordering::Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
    });

    assert_eq!(
        metric(gateway, "honest", "sessions_started_total"),
        honest as u64
    );
    assert_eq!(metric(gateway, "honest", "errors_total"), 0);
    for tenant in ["honest", "rowdy", "greedy"] {
        let held = [
            "sessions",
            "gpu_memory_bytes",
            "host_memory_bytes",
            "handles",
        ];
        let is_clear = || held.iter().all(|name| metric(gateway, tenant, name) == 0);
        eventually("the ledger is clear", is_clear);
    }
    if let Some(before) = card_before {
        // Other tests' workers are on the card too, unless this one runs alone.
        println!("MiB used on the card before: {before}");
        eventually("the card's memory is back", || {
            card_memory_used() <= before + DRIVER_SLACK_MIB
        });
        println!("and after: {}", card_memory_used());
    }
}

fn overreach(gateway: &Gateway) {
    let sessions = [(); 2].map(|()| connect_as(gateway, "greedy").unwrap());
    let _buffers = sessions.each_ref().map(|gpu| {
        let buffer = gpu.default_stream().alloc_zeros::<u8>(64 << 20).unwrap();
        let _ = gpu.synchronize();
        buffer
    });
    assert_fails(
        sessions[1].synchronize(),
        ErrorKind::QuotaExceeded,
        "greedy",
    );
    sessions[1].clear_error().unwrap();
    sessions.iter().for_each(assert_works);
}

fn card_memory_used() -> u64 {
    let query = ["--query-gpu=memory.used", "--format=csv,noheader,nounits"];
    let output = Command::new("nvidia-smi").args(query).output().unwrap();
    let cards = String::from_utf8(output.stdout).unwrap();
    cards
        .lines()
        .map(|used| used.trim().parse::<u64>().unwrap())
        .sum()
}
