//! The default command, on the CPU device.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Command, Output, Stdio};

use farwarp_testkit::Gateway;
use serde_json::Value;

use crate::support::{connect, netsim, service, signal};

/// Its first row ends soon, and its second would take minutes.
const QUICK_THEN_ENDLESS: &str =
    "sweep --rtt 0,500ms --pattern naive --sync strict --steps 1 --budget none";

/// netsim with these words as arguments.
pub fn command(words: &str) -> Command {
    let mut command = netsim();
    command.args(words.split_whitespace());
    command
}

pub fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{log}");
    output
}

/// What netsim says as it refuses to run.
pub fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(!output.status.success());
    assert_eq!(String::from_utf8_lossy(&output.stdout), "");
    String::from_utf8(output.stderr).unwrap()
}

fn document(flags: &str) -> Value {
    let output = succeed(command(flags).args(["--json", "-"]));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// The rows of a run on the CPU device, which must all be verified.
fn rows(flags: &str) -> Vec<Value> {
    let rows = document(&format!("--device cpu {flags}"))["rows"].take();
    let rows: Vec<Value> = serde_json::from_value(rows).unwrap();
    assert!(rows.iter().all(|row| row["verified"] == true), "{rows:#?}");
    rows
}

fn find<'a>(rows: &'a [Value], pattern: &str, sync: &str) -> &'a Value {
    let wanted = |row: &&Value| row["pattern"] == pattern && row["sync"] == sync;
    rows.iter().find(wanted).unwrap()
}

fn number(row: &Value, field: &str) -> f64 {
    row[field]
        .as_f64()
        .unwrap_or_else(|| panic!("no {field} in {row}"))
}

#[test]
fn each_launch_pattern_costs_the_round_trips_that_it_should() {
    let rows = rows("--rtt 60ms --steps 3 --kernels 5 --jobs 2 --budget none");
    assert_eq!(rows.len(), 14);
    for (pattern, launches, strict_trips) in [
        ("naive", 15, 15),
        ("reduced", 15, 3),
        ("graph", 15, 3),
        ("varying", 15, 3),
        ("sequential", 30, 6),
    ] {
        let (strict, deferred) = (
            find(&rows, pattern, "strict"),
            find(&rows, pattern, "deferred"),
        );
        assert_eq!(strict["round_trips"], strict_trips, "{pattern}");
        assert_eq!(deferred["round_trips"], 1, "{pattern}");
        assert!(number(strict, "seconds") >= 0.060 * f64::from(strict_trips));
        assert!(number(strict, "wait_p99_ms") >= number(strict, "wait_p50_ms"));
        assert!(
            [strict, deferred]
                .iter()
                .all(|row| row["launches"] == launches)
        );
    }
    assert_eq!(find(&rows, "graph", "strict")["submissions"], 3);
    assert_eq!(find(&rows, "naive", "strict")["submissions"], 15);
    let interleaved = find(&rows, "interleaved", "strict");
    assert_eq!(interleaved["round_trips"], 0, "polling never blocks");
    assert!(number(interleaved, "seconds") >= 0.180);
    assert_eq!(find(&rows, "pool", "strict")["launches"], 30);
    for row in &rows {
        assert_eq!(
            (&row["workload"], number(row, "rtt_ms")),
            (&"launch".into(), 60.0)
        );
        assert!(number(row, "seconds") >= 0.060 && number(row, "native_seconds") > 0.0);
        assert!(number(row, "bytes_up") > 0.0 && number(row, "bytes_down") > 0.0);
        assert!(row["full_size"] == true && row["reconnects"] == 0);
    }
}

#[test]
fn the_table_names_the_device_and_puts_strict_beside_deferred() {
    let flags = "--device cpu --rtt 30ms --seed 7 --pattern naive --budget 200ms";
    let output = succeed(&mut command(flags));
    let table = String::from_utf8(output.stdout).unwrap();
    for expected in [
        "CPU device",
        "a GPU gets 500,000",
        "30 ms",
        "seed 7",
        "projected",
    ] {
        assert!(table.contains(expected), "no `{expected}` in\n{table}");
    }
    let mut lines = table
        .lines()
        .skip_while(|line| !line.starts_with("pattern"));
    assert!(
        lines
            .next()
            .unwrap()
            .contains("round trips  p50 wait  p99 wait")
    );
    for sync in ["strict", "deferred"] {
        let words: Vec<_> = lines.next().unwrap().split_whitespace().collect();
        assert_eq!(
            [words[0], words[1], words[words.len() - 1]],
            ["naive", sync, "verified"]
        );
        assert!(words[2].starts_with('~'));
    }
    let piped = [table.as_bytes(), &output.stderr].concat();
    assert!(!piped.contains(&0x1b) && !piped.contains(&b'\r'));
}

#[test]
fn a_budget_shortens_rows_that_wait_and_rows_that_run_ahead() {
    let flags = "--rtt 20ms --steps 1000000000 --kernels 10 --budget 200ms";
    let rows = rows(&format!("{flags} --pattern naive,varying,interleaved,pool"));
    assert!(rows.iter().all(|row| row["full_size"] == false));
    let naive = find(&rows, "naive", "strict");
    assert!(number(naive, "launches") <= 10.0);
    assert_eq!(naive["launches"], naive["round_trips"]);
}

#[test]
fn steering_merges_unless_told_not_to() {
    let flags = "--rtt 0 --workload steering --requests 8 --steps 2 --kernels 24 --budget none";
    let rows = rows(flags);
    assert_eq!(rows.len(), 6);
    assert!(rows.iter().all(|row| row["launches"] == 48));
    // A stall of the program lets a batch leave in parts, so this allows for many.
    for pattern in ["homogeneous", "heterogeneous"] {
        assert!(number(find(&rows, pattern, "strict"), "submissions") < 24.0);
    }
    let unbatched = find(&rows, "unbatched", "strict");
    assert!(number(unbatched, "submissions") + number(unbatched, "auto_graph_launches") >= 48.0);
}

#[test]
fn transfers_and_their_tcp_twins_cross_the_link() {
    let flags = "--rtt 10ms --bandwidth 100mbit --sync strict --budget none";
    let rows = rows(&format!("{flags} --workload transfer --bytes 1000001B"));
    for (pattern, way) in [("upload", "bytes_up"), ("download", "bytes_down")] {
        let row = find(&rows, pattern, "strict");
        assert!(row["bytes"] == 1_000_001 && number(row, way) > 1e6);
        assert!(number(row, "seconds") >= 0.09 && number(row, "native_seconds") >= 0.09);
    }
}

#[test]
fn the_fluid_does_the_same_work_with_one_round_trip_or_many() {
    let rows = rows("--rtt 1ms --workload fluid --steps 5 --sync strict --budget none");
    let [readback, on_device] = ["readback", "on-device"].map(|name| find(&rows, name, "strict"));
    assert_eq!(readback["launches"], on_device["launches"]);
    assert!(number(readback, "round_trips") > 5.0);
    assert!(on_device["round_trips"] == 1 && on_device["submissions"] == 5);
}

#[test]
fn rows_stay_verified_across_cuts() {
    let flags = "--rtt 10ms --cut-every 150ms --steps 40 --kernels 8 --budget none";
    let rows = rows(&format!("{flags} --pattern varying --sync strict"));
    assert!(number(&rows[0], "reconnects") >= 1.0);
    assert_eq!(rows[0]["launches"], 320);
}

#[test]
fn a_running_gateway_gets_no_native_time() {
    let gateway = Gateway::start();
    let flags = "--rtt 10ms --pattern reduced --steps 1000000 --kernels 4 --budget 100ms";
    let document = document(&format!("{flags} --gateway {}", gateway.url()));
    let rows = document["rows"].as_array().unwrap();
    assert_eq!(rows.len(), 2);
    assert!(
        rows.iter()
            .all(|row| row["native_seconds"].is_null() && row["verified"] == true)
    );
    assert!(number(&rows[0], "wait_p50_ms") >= 9.9);
}

#[test]
fn a_gateway_that_dies_fails_the_run_and_keeps_the_rows_so_far() {
    let mut gateway = Gateway::start();
    let flags = QUICK_THEN_ENDLESS;
    let mut child = command(&format!("{flags} --json - --gateway {}", gateway.url()))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut table = BufReader::new(child.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert!(table.any(|line| line.ends_with("verified")));
    gateway.kill();
    assert!(table.any(|line| line.starts_with("netsim: ")));
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let saved: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(saved["complete"] == false && saved["rows"].as_array().unwrap().len() == 1);
}

#[test]
fn a_wrong_result_is_marked_and_fails_the_run() {
    // Past the quarter-size warm-up, and well inside a chunk of the timed download.
    const DAMAGED_BYTE: u64 = 650_000;
    let gateway = Gateway::start();
    let upstream = gateway.address();
    let relay = service(move |client| {
        let server = connect(upstream);
        std::thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &client, &mut &server));
            let mut byte = [0];
            io::copy(&mut (&server).take(DAMAGED_BYTE), &mut &client)?;
            (&server).read_exact(&mut byte)?;
            (&client).write_all(&[!byte[0]])?;
            io::copy(&mut &server, &mut &client)
        })
        .ok();
    });
    let flags = "--rtt 0 --pattern download --sync strict --bytes 1MB --budget none --json -";
    let output = command(&format!("{flags} --gateway ws://{relay}"))
        .output()
        .unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{log}");
    assert!(
        log.contains("WRONG") && log.contains("did not arrive as it was sent"),
        "{log}"
    );
    let saved: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(saved["rows"][0]["verified"], false);
}

#[test]
fn bad_flags_are_refused_with_a_right_form() {
    for (flags, expected) in [
        ("--steps 0", "write it like 100"),
        ("--jobs -1", "write it like 100"),
        ("--kernels 1,10", "netsim sweep"),
        ("--budget 2", "`none` for full size"),
        ("--pattern naiv", "naive"),
        (
            "--workload transfer --pattern naive",
            "belongs to the workload `launch`",
        ),
        ("--json - --csv -", "both write to standard output"),
    ] {
        let message = refusal(&mut command(flags));
        assert!(message.contains(expected), "{flags}: {message}");
    }
}

#[test]
fn a_bad_output_path_stops_the_run_before_it_starts_and_harms_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let (old, new) = (folder.path().join("old"), folder.path().join("new"));
    std::fs::write(&old, "earlier results").unwrap();
    let flags = "--json old --csv new --hdr-log missing/log --budget none";
    let message = refusal(command(flags).current_dir(&folder));
    assert!(
        message.contains("--hdr-log cannot write to `missing/log`"),
        "{message}"
    );
    assert_eq!(std::fs::read_to_string(old).unwrap(), "earlier results");
    assert!(!new.exists());
}

#[test]
fn ctrl_c_keeps_the_rows_so_far_and_leaves_no_process() {
    let folder = tempfile::tempdir().unwrap();
    let flags = QUICK_THEN_ENDLESS;
    let mut child = command(&format!("{flags} --device cpu --json rows --report page"))
        .current_dir(&folder)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut table = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(table.any(|line| line.unwrap().ends_with("verified")));
    signal(&child, libc::SIGINT);
    // This ends only when every process that shares the pipe has.
    let mut log = String::new();
    child
        .stderr
        .take()
        .unwrap()
        .read_to_string(&mut log)
        .unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130), "{log}");
    assert!(log.contains("interrupted after 1 of 2 rows"), "{log}");

    let read = |name| std::fs::read_to_string(folder.path().join(name)).unwrap();
    let saved: Value = serde_json::from_str(&read("rows")).unwrap();
    assert_eq!(saved["complete"], false);
    assert_eq!(saved["rows"].as_array().unwrap().len(), 1);
    assert!(read("page").contains("ended early"));
}
