//! Each way for a session to end reaches its client by name, and leaves its neighbours alone.

use std::time::Duration;

use farwarp::ErrorKind;
use farwarp_testkit::{Gateway, eventually, is_cuda};
use rustix::process::Signal;

use crate::support::http::{get, metric, sample, upgrade};
use crate::support::job::Job;
use crate::support::process::{self, Victim};
use crate::support::relay::{Cut, Way};
use crate::support::{assert_fails, connect, connect_through_relay, context_bytes};

const ENDLESS: Duration = Duration::from_secs(30);

fn job(gateway: &Gateway) -> Job {
    let mut job = Job::new(&connect(gateway)).unwrap();
    job.exercise(1, 10).unwrap();
    job
}

fn wait_for_ending(gateway: &Gateway, reason: &str) {
    let series = format!("sessions_ended_total{{tenant=\"anonymous\",reason=\"{reason}\"}}");
    let ended = || sample(&get(gateway, "/metrics", &[]).body, &series);
    eventually(&series, || ended().is_some());
}

#[test]
fn a_fault_a_crash_and_an_endless_kernel_each_end_only_their_own_session() {
    let gateway = Gateway::with_config("timeouts.stall = \"2s\"");
    let [mut honest, faulting, crashing, spinning] = [(); 4].map(|()| job(&gateway));
    process::signal(gateway.worker_pids()[2], Signal::KILL);
    spinning.spin(ENDLESS).unwrap();
    faulting.fault().unwrap();

    assert_fails(faulting.verify(), ErrorKind::Fault, "store_to");
    assert_fails(crashing.verify(), ErrorKind::Crashed, "SIGKILL");
    assert_fails(spinning.verify(), ErrorKind::Stalled, "no progress for 2s");
    honest.exercise(2, 10).unwrap();
    for reason in ["fault", "crashed", "stalled"] {
        wait_for_ending(&gateway, reason);
    }
    assert_eq!(metric(&gateway, "anonymous", "sessions"), 1);
}

#[test]
fn a_client_that_hangs_up_on_a_fault_does_not_change_the_reason() {
    let gateway = Gateway::start();
    let sessions = if is_cuda() { 2 } else { 100 };
    for _ in 0..sessions {
        let faulting = job(&gateway);
        faulting.fault().unwrap();
        assert_fails(faulting.verify(), ErrorKind::Fault, "store_to");
    }
    let ended = || gateway.log().matches("session ended").count();
    eventually("all have ended", || ended() == sessions);
    assert_eq!(gateway.log().matches("reason=\"fault\"").count(), sessions);
}

#[test]
fn long_work_that_makes_progress_is_not_a_stall() {
    let gateway = Gateway::with_config("timeouts = { stall = \"2s\", idle = \"2s\" }");
    let job = job(&gateway);
    // All queued at once, so the client is silent and the device busy for twice the limits.
    for _ in 0..40 {
        job.spin(Duration::from_millis(100)).unwrap();
        job.stream.record_event(None).unwrap();
    }
    job.verify().unwrap();
}

#[test]
fn a_worker_that_stops_answering_is_killed() {
    let gateway = Gateway::with_config("timeouts.stall = \"1s\"");
    let job = job(&gateway);
    process::signal(gateway.worker_pids()[0], Signal::STOP);
    assert_fails(job.verify(), ErrorKind::Stalled, "did not answer");
}

#[test]
fn an_idle_session_times_out_though_its_heartbeats_go_on() {
    let gateway = Gateway::with_config("timeouts = { idle = \"1s\", heartbeat = \"200ms\" }");
    let gpu = connect(&gateway);
    wait_for_ending(&gateway, "idle");
    assert_fails(gpu.mem_get_info(), ErrorKind::Idle, "idle");
}

#[test]
fn a_client_that_was_away_learns_why_its_session_ended() {
    let gateway = Gateway::with_config("timeouts.heartbeat = \"200ms\"");
    let (relay, gpu) = connect_through_relay(&gateway);
    relay.rules(|rules| rules.held = vec![Way::Up, Way::Down]);
    eventually("the link is lost", || {
        metric(&gateway, "anonymous", "disconnected_sessions") == 1
    });
    gateway.run(&["sessions", "end", "1"]).unwrap();
    relay.rules(|rules| rules.held.clear());
    assert_fails(gpu.mem_get_info(), ErrorKind::EndedByOperator, "operator");
}

#[test]
fn a_killed_clients_memory_is_returned_after_the_grace_period() {
    Victim::play_if_asked();
    let grace = Duration::from_secs(1);
    let gateway = Gateway::with_config("timeouts.grace = \"1s\"");
    let test = std::thread::current();
    let victim = Victim::start(test.name().unwrap(), gateway.url(), None);
    let held = || metric(&gateway, "anonymous", "gpu_memory_bytes");
    assert!(held() >= context_bytes() + Victim::BYTES);

    let killed = std::time::Instant::now();
    drop(victim);
    eventually("the memory is back", || held() == 0);
    assert!(killed.elapsed() >= grace);
    wait_for_ending(&gateway, "abandoned");
}

#[test]
fn sigterm_lets_running_sessions_finish_and_takes_no_new_ones() {
    let mut gateway = Gateway::with_config("timeouts.drain = \"10min\"");
    let (relay, gpu) = connect_through_relay(&gateway);
    let mut job = Job::new(&gpu).unwrap();
    gateway.signal(libc::SIGTERM);
    eventually("it drains", || get(&gateway, "/healthz", &[]).status == 503);

    assert_eq!(upgrade(&gateway, &[]).refusal(), (503, "shutting_down"));
    let (way, after, is_half) = (Way::Up, 100, false);
    let cut = Cut {
        way,
        after,
        is_half,
    };
    relay.rules(|rules| rules.cuts.push_back(cut));
    job.exercise(1, 1000).unwrap();
    assert_eq!(gpu.counters().reconnects(), 1);
    gpu.close().unwrap();
    assert!(gateway.wait().success());
    assert!(!gateway.folder().join("admin.sock").exists());
}

#[test]
fn the_drain_deadline_or_a_second_signal_ends_what_is_left() {
    for (deadline, second_signal) in [("200ms", None), ("10min", Some(libc::SIGINT))] {
        let mut gateway = Gateway::with_config(&format!("timeouts.drain = \"{deadline}\""));
        let job = job(&gateway);
        job.spin(ENDLESS).unwrap();
        gateway.signal(libc::SIGTERM);
        eventually("it drains", || gateway.log().contains("draining"));
        if let Some(signal) = second_signal {
            gateway.signal(signal);
        }
        assert_fails(job.verify(), ErrorKind::ShuttingDown, "shut down");
        assert!(gateway.wait().success());
    }
}

#[cfg(target_os = "linux")]
#[test]
fn no_worker_outlives_a_killed_supervisor() {
    let mut gateway = Gateway::start();
    let (spinning, _stopped) = (job(&gateway), job(&gateway));
    spinning.spin(ENDLESS).unwrap();
    process::signal(gateway.worker_pids()[1], Signal::STOP);
    eventually("one more is warm", || {
        process::children(gateway.pid()).len() == 3
    });
    let workers = process::children(gateway.pid());

    gateway.kill();
    eventually("they are gone", || {
        !workers.iter().any(|pid| process::is_alive(*pid))
    });
    assert_fails(spinning.verify(), ErrorKind::ConnectionLost, "");
}

#[cfg(target_os = "linux")]
#[test]
fn a_warm_worker_that_died_costs_no_client_its_session() {
    let gateway = Gateway::start();
    let warm = process::children(gateway.pid())[0];
    process::signal(warm, Signal::KILL);
    // Its first thread is a zombie a moment before the others have gone.
    let is_alone = || process::status(warm, "Threads").is_none_or(|count| count == "1");
    eventually("it is dead", || is_alone() && !process::is_alive(warm));
    job(&gateway).verify().unwrap();
}
