//! Scripted sessions on a made-up clock.

use std::panic::Location;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::export::Export;
use super::*;

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// A program whose requests cross a link to a device that works in order.
struct Script {
    recorder: Arc<Recorder>,
    rtt: Duration,
    start: Instant,
    now: Instant,
    device_free: Instant,
    launches: u64,
    bytes: u64,
}

impl Script {
    fn new(rtt: Duration, export: Option<Export>) -> Self {
        let recorder = Recorder::new(true, export);
        let start = Instant::now();
        recorder.pong(start, rtt, nanos(rtt / 2));
        Self {
            recorder,
            rtt,
            start,
            now: start,
            device_free: start,
            launches: 0,
            bytes: 0,
        }
    }

    fn launch(&mut self, work: Duration) {
        self.device_free = self.device_free.max(self.now + self.rtt / 2) + work;
        self.launches += 1;
    }

    #[track_caller]
    fn ask(&self, kind: WaitKind) -> Wait {
        let held = self.device_free - (self.now + self.rtt / 2);
        Wait {
            location: Location::caller(),
            kind,
            asked: self.now,
            began: self.now,
            answered: self.now + self.rtt + held,
            held,
            launches: self.launches,
            bytes: self.bytes,
        }
    }

    fn collect(&mut self, wait: Wait) {
        self.recorder.waited(&Wait {
            began: self.now,
            ..wait
        });
        self.now = self.now.max(wait.answered);
    }

    #[track_caller]
    fn wait(&mut self, kind: WaitKind) {
        self.collect(self.ask(kind));
    }

    fn profile(&self) -> Profile {
        self.recorder.take().with_run_time(self.now - self.start)
    }
}

fn run(rtt: Duration, program: impl Fn(&mut Script)) -> Profile {
    let mut script = Script::new(rtt, None);
    program(&mut script);
    script.profile()
}

fn sync_each_launch(script: &mut Script) {
    for _ in 0..1000 {
        script.launch(ms(2));
        script.wait(WaitKind::Sync);
    }
}

fn reads_together(script: &mut Script) {
    for _ in 0..10 {
        let reads = [(); 20].map(|()| script.ask(WaitKind::Read));
        reads.into_iter().for_each(|read| script.collect(read));
    }
}

fn host_work_hides_the_read(script: &mut Script) {
    for _ in 0..50 {
        let read = script.ask(WaitKind::Read);
        script.now += ms(40);
        script.collect(read);
    }
}

fn four_steps_in_flight(script: &mut Script) {
    let mut in_flight = std::collections::VecDeque::new();
    for _ in 0..200 {
        script.launch(ms(10));
        in_flight.push_back(script.ask(WaitKind::Read));
        if in_flight.len() == 4 {
            script.collect(in_flight.pop_front().unwrap());
        }
    }
    in_flight.into_iter().for_each(|read| script.collect(read));
}

#[test]
fn predictions_match_the_same_program_at_that_round_trip() {
    let programs = [
        sync_each_launch,
        reads_together,
        host_work_hides_the_read,
        four_steps_in_flight,
    ];
    for (index, program) in programs.into_iter().enumerate() {
        for (measured, wanted) in [(10, 70), (70, 10), (10, 1), (1, 123), (10, 900), (55, 55)] {
            let predicted = run(ms(measured), program).predict(ms(wanted));
            let real = run(ms(wanted), program).run_time();
            let case = format!("program {index} from {measured} to {wanted}");
            assert!(
                predicted.abs_diff(real) <= real / 100,
                "{case}: {predicted:?}, {real:?}"
            );
        }
    }
}

#[test]
fn a_bulk_transfer_costs_a_round_trip_per_window() {
    let profile = run(ms(10), |script| {
        script.bytes = 41 << 20;
        script.wait(WaitKind::Read);
    });
    let added = profile.predict(ms(70)) - profile.run_time();
    assert!(added.abs_diff(11 * ms(60)) < ms(1), "{added:?}");
}

#[test]
fn sessions_in_turn_add_up_and_sessions_side_by_side_do_not() {
    for (second_start_ns, added) in [(100, ms(120_000)), (50, ms(60_000))] {
        let mut both = Profile::default();
        for start_ns in [0, second_start_ns] {
            let mut one = run(ms(10), sync_each_launch);
            (one.sessions[0].start_ns, one.sessions[0].end_ns) = (start_ns, start_ns + 100);
            both.absorb(one);
        }
        assert_eq!(both.lines().next().unwrap().count(), 2000);
        assert!(both.predict(ms(70)).abs_diff(added) < ms(1));
    }
}

#[test]
fn lines_are_ranked_and_split_between_network_and_gpu() {
    let profile = run(ms(70), |script| {
        script.wait(WaitKind::Query);
        for step in 1..=100 {
            script.launch(ms(step));
            script.wait(WaitKind::Sync);
        }
    });
    let lines: Vec<_> = profile.lines().collect();
    assert_eq!([lines[0].kind(), lines[1].kind()], ["sync", "query"]);
    assert_eq!(
        (lines[0].file(), lines[0].line()),
        (file!(), lines[1].line() + 3)
    );
    assert_eq!((lines[0].network(), lines[0].gpu()), (ms(7000), ms(5050)));
    for (percent, expected) in [(0.0, 71), (50.0, 120), (99.0, 169), (100.0, 170)] {
        assert!(lines[0].percentile(percent).abs_diff(ms(expected)) < ms(expected) / 900);
    }
}

#[test]
fn a_stream_of_reads_pays_the_network_once_and_polls_between_launches_are_free() {
    let profile = run(ms(70), |script| {
        let mut reads = Vec::new();
        for _ in 0..100 {
            script.launch(ms(2));
            reads.push(script.ask(WaitKind::Read));
            script.recorder.polled(Location::caller(), script.launches);
        }
        reads.into_iter().for_each(|read| script.collect(read));
    });
    let reads = profile.lines().next().unwrap();
    assert_eq!((reads.network(), reads.gpu()), (ms(70), ms(200)));
    assert!(!profile.to_string().contains("Advice"));

    let spinning = run(ms(70), |script| {
        (0..10).for_each(|_| script.recorder.polled(Location::caller(), 1));
    });
    assert!(spinning.to_string().contains("polled 9 times in vain"));
}

#[test]
fn advice_fits_the_waits() {
    let advice = |program: fn(&mut Script)| -> String {
        run(ms(70), program)
            .lines()
            .filter_map(Line::advice)
            .collect()
    };
    assert!(advice(sync_each_launch).starts_with("these 1000 syncs guard no read: defer them"));
    let in_turn = advice(|script| (0..8).for_each(|_| script.wait(WaitKind::Read)));
    assert!(in_turn.contains("could be in flight together"), "{in_turn}");
    let readback = advice(|script| {
        for _ in 0..5 {
            script.launch(ms(1));
            script.wait(WaitKind::Sync);
            script.wait(WaitKind::Read);
        }
    });
    assert!(
        readback.contains("these 5 syncs come just before a read"),
        "{readback}"
    );
    assert!(readback.contains("loop on the device") && !readback.contains("together"));
    assert_eq!(advice(four_steps_in_flight), "");
    assert_eq!(advice(reads_together), "");
    let download = advice(|script| {
        script.bytes = 100 << 20;
        let mut read = script.ask(WaitKind::Read);
        read.answered += ms(2000);
        script.collect(read);
    });
    assert!(
        download.contains("moving data") && download.contains("2.00 s to gain"),
        "{download}"
    );
    let gpu_bound = advice(|script| {
        for _ in 0..5 {
            script.launch(ms(5000));
            script.wait(WaitKind::Sync);
        }
    });
    assert_eq!(gpu_bound, "");
}

#[test]
fn a_drop_that_waited_is_charged_to_the_line_that_connected() {
    let (script, connect) = (Script::new(ms(5), None), Location::caller());
    script.recorder.connected(connect, 2);
    std::thread::sleep(ms(5));
    script.recorder.dropped(script.start);
    let profile = script.profile();
    let close = profile.lines().find(|line| line.kind() == "close").unwrap();
    assert_eq!((close.line(), close.network()), (connect.line(), ms(5)));
}

#[test]
fn the_timeline_is_bounded_and_on_the_clients_clock() {
    let script = Script::new(ms(10), None);
    for _ in 0..timeline::MAX_SPANS + 7 {
        script.recorder.activity(nanos(ms(500)), nanos(ms(600)), 3);
    }
    let profile = script.profile();
    assert_eq!(profile.timeline().count(), timeline::MAX_SPANS);
    assert!(profile.to_string().contains("lacks its last 7 spans"));
    let span = profile.timeline().next().unwrap();
    assert!(span.start() >= profile.start() + ms(500) && span.duration() == ms(100));
}

#[test]
fn an_exported_file_loads_as_the_same_profile() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("waits.jsonl");
    let mut script = Script::new(ms(10), Some(Export::open(path.as_os_str()).unwrap()));
    script.recorder.connected(Location::caller(), 2);
    sync_each_launch(&mut script);
    script.recorder.write_news();
    reads_together(&mut script);
    let kept = script.profile();
    script.recorder.finish();

    let text = std::fs::read_to_string(&path).unwrap();
    let as_edited = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    let as_killed = format!("{text}{}", &text[..100]);
    for text in [&text, &as_edited, &as_killed] {
        let loaded = Profile::read(text.as_bytes()).unwrap();
        assert_eq!(loaded.timeline().count(), 1201);
        assert_eq!(
            loaded.with_run_time(kept.run_time()).to_string(),
            kept.to_string()
        );
    }
    let error = Profile::read(&b"\nRan for 1 s\n"[..]).unwrap_err();
    assert!(error.to_string().starts_with("line 2 is not profile data"));
}
