//! `netsim exec`, with shell commands and with this test binary as the user's program.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Output, Stdio};

use farwarp::driver::{CudaContext, LaunchConfig, PushKernelArg};
use farwarp::nvrtc::Ptx;
use farwarp_testkit::{Gateway, eventually};

use crate::support::*;

/// Tells [`the_sample_program_counts_its_launches`] that it runs as a program, and how to end.
const ENDING: &str = "NETSIM_TEST_ENDING";

#[test]
fn the_sample_program_counts_its_launches() {
    let ending = std::env::var(ENDING).ok();
    let gpu = match ending.as_deref() {
        None => CudaContext::connect(Gateway::shared().url()),
        Some("by-url") => CudaContext::connect(std::env::var("FARWARP_URL").unwrap()),
        Some(_) => CudaContext::new(0),
    };
    let gpu = gpu.unwrap();
    let stream = gpu.default_stream();
    let module = gpu.load_module(Ptx::from_src(include_str!(
        "../../examples/sync_points.ptx"
    )));
    let add_one = module.unwrap().load_function("add_one").unwrap();
    let mut values = stream.alloc_zeros::<f32>(4).unwrap();
    for _ in 0..12 {
        let mut launch = stream.launch_builder(&add_one);
        launch
            .arg(&mut values)
            .arg(&4u32)
            .launch(LaunchConfig::for_num_elems(4))
            .unwrap();
        stream.synchronize().unwrap(); // the sync
    }
    for _ in 0..4 {
        assert_eq!(stream.clone_dtoh(&values).unwrap(), [12.0; 4]); // the read
    }
    match ending.as_deref() {
        Some("exit") => std::process::exit(7),
        Some("hang") => {
            let profile = std::env::var("FARWARP_PROFILE").unwrap();
            eventually("the profile has the reads", || {
                let profile = farwarp::profile::Profile::load(&profile).unwrap();
                profile
                    .lines()
                    .any(|line| line.kind() == "read" && line.count() == 4)
            });
            println!("\nready");
            std::thread::sleep(PATIENCE);
        }
        _ => {}
    }
}

/// A shell command that runs the sample program.
const SAMPLE: &str = r#""$0" --exact --nocapture exec::the_sample_program_counts_its_launches"#;

fn exec(flags: &[&str], script: &str) -> Command {
    let mut command = netsim();
    command.arg("exec").args(flags);
    if !flags.contains(&"--gateway") {
        command.args(["--device", farwarp_testkit::device()]);
    }
    command
        .args(["--", "sh", "-c", script])
        .arg(std::env::current_exe().unwrap());
    command.env(ENDING, "return");
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

fn report(output: &Output) -> &str {
    std::str::from_utf8(&output.stderr).unwrap()
}

/// The report's rows about the line of this file that ends in `comment`: the table's, then advice.
fn about<'a>(report: &'a str, comment: &str) -> Vec<&'a str> {
    let index = include_str!("exec.rs")
        .lines()
        .position(|line| line.ends_with(comment));
    let place = format!("exec.rs:{}", index.unwrap() + 1);
    let rows: Vec<_> = report.lines().filter(|row| row.contains(&place)).collect();
    assert!(!rows.is_empty(), "{place} is missing from {report}");
    rows
}

fn count(row: &str) -> u64 {
    row.split_whitespace().nth(6).unwrap().parse().unwrap()
}

/// Reads a figure such as `10.1 ms` from the words at `place`.
fn time(row: &str, place: usize) -> std::time::Duration {
    let words: String = row.split_whitespace().skip(place).take(2).collect();
    farwarp_netsim::units::parse_duration(&words).unwrap()
}

fn start_and_await_ready(command: &mut Command) -> Child {
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "ready"));
    child
}

#[test]
fn the_report_names_the_lines_advises_and_predicts() {
    let output = exec(&["--rtt", "10ms"], SAMPLE).output().unwrap();
    let report = report(&output);
    assert!(output.status.success(), "{report}");
    assert!(report.contains(", seed ") && !report.contains('\x1b'));

    let (sync, read) = (about(report, "// the sync"), about(report, "// the read"));
    assert_eq!((count(sync[0]), count(read[0])), (12, 4));
    assert!(time(sync[0], 2) >= 6 * millis(10), "{report}");
    assert!(time(sync[0], 7) >= millis(10), "{report}");
    assert!(
        sync[1].contains("11 of these 12 syncs guard no read: defer"),
        "{report}"
    );
    assert!(read[1].contains("could be in flight together"), "{report}");

    let predicted = |label| time(report.lines().find(|row| row.contains(label)).unwrap(), 3);
    // Two trips to connect, sixteen waits and perhaps one to close, 80 ms longer each.
    let trips = (predicted("at 150 ms") - predicted("at  70 ms")).as_secs_f64() / 0.08;
    assert!((16.0..20.5).contains(&trips), "{report}");
}

#[test]
fn deferring_takes_the_syncs_out_of_the_report() {
    let mut command = exec(&["--rtt", "2ms"], SAMPLE);
    let output = command.env("FARWARP_SYNC", "deferred").output().unwrap();
    assert_eq!(count(about(report(&output), "// the read")[0]), 4);
    assert!(!report(&output).contains("  sync  "), "{}", report(&output));
}

#[test]
fn child_processes_count_even_when_they_exit_without_closing() {
    let mut command = exec(
        &["--rtt", "1ms"],
        &format!("{SAMPLE} & {SAMPLE}; wait; {SAMPLE}"),
    );
    let output = command.env(ENDING, "exit").output().unwrap();
    assert_eq!(output.status.code(), Some(7));
    assert!(
        report(&output).contains("in 3 sessions"),
        "{}",
        report(&output)
    );
    assert_eq!(count(about(report(&output), "// the read")[0]), 12);
}

#[test]
fn a_program_ended_by_a_signal_still_gets_its_report() {
    let mut command = exec(&["--rtt", "1ms"], &format!("exec {SAMPLE}"));
    let child = start_and_await_ready(command.env(ENDING, "hang"));
    signal(&child, libc::SIGINT);
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.signal(), Some(libc::SIGINT));
    assert_eq!(count(about(report(&output), "// the sync")[0]), 12);
}

#[test]
fn input_output_and_status_pass_through() {
    let mut child = exec(&[], "cat; echo aside >&2; exit 42").spawn().unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(b"\xff\0 as typed")
        .unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.stdout, b"\xff\0 as typed");
    assert_eq!(output.status.code(), Some(42));
    assert!(report(&output).starts_with("aside\n"));
    assert!(report(&output).contains("opened no Farwarp session"));
}

#[test]
fn the_program_decides_what_a_signal_does() {
    let script = "trap 'exit 9' TERM; echo ready; while :; do sleep 0.05; done";
    let mut child = start_and_await_ready(&mut exec(&[], script));
    signal(&child, libc::SIGTERM);
    assert_eq!(child.wait().unwrap().code(), Some(9));
}

#[test]
fn cuts_change_no_result() {
    let output = exec(&["--rtt", "20ms", "--cut-every", "300ms"], SAMPLE)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", report(&output));
    assert!(report(&output).contains("cuts: ") && !report(&output).contains("cuts: 0"));
}

#[test]
fn behind_the_link_tls_still_checks_the_real_name() {
    let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let gateway = Gateway::builder().tenant("alice");
    let certificate = gateway.folder().join("cert.pem");
    std::fs::write(&certificate, identity.cert.pem()).unwrap();
    std::fs::write(
        gateway.folder().join("key.pem"),
        identity.signing_key.serialize_pem(),
    )
    .unwrap();
    let gateway = gateway
        .config("tls = { cert = \"cert.pem\", key = \"key.pem\" }")
        .start();

    let run = |host: &str| {
        let url = format!("wss://{host}:{}", gateway.address().port());
        let mut command = exec(&["--rtt", "10ms", "--gateway", &url], SAMPLE);
        command
            .env("FARWARP_CA_FILE", &certificate)
            .env("FARWARP_TOKEN", gateway.token("alice"));
        command.env(ENDING, "by-url").output().unwrap()
    };
    let named = run("localhost");
    assert!(named.status.success(), "{}", report(&named));
    assert!(time(about(report(&named), "// the sync")[0], 7) >= millis(10));
    let unnamed = run("127.0.0.1");
    assert!(!unnamed.status.success());
    assert!(
        report(&unnamed).contains("certificate"),
        "{}",
        report(&unnamed)
    );
}

#[test]
fn the_trace_has_client_link_and_device_on_one_clock() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a \"trace\".json");
    let output = exec(
        &["--rtt", "10ms", "--trace", path.to_str().unwrap()],
        SAMPLE,
    )
    .output();
    assert!(output.unwrap().status.success());

    let trace: serde_json::Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let starts = |name: &str| -> Vec<f64> {
        let events = trace["traceEvents"].as_array().unwrap().iter();
        let named = events.filter(|event| event["name"].as_str().unwrap().starts_with(name));
        named.map(|event| event["ts"].as_f64().unwrap()).collect()
    };
    assert_eq!(starts("sync ").len(), 12);
    let (opened, last_read) = (starts("connect ")[0], *starts("read ").last().unwrap());
    for track in ["up", "down", "busy"] {
        let during = starts(track)
            .into_iter()
            .filter(|at| (opened..last_read).contains(at));
        assert!(during.count() >= 10, "{track}");
    }
}

#[test]
fn mistakes_stop_it_before_the_program_runs() {
    let folder = tempfile::tempdir().unwrap();
    let nowhere = folder.path().join("missing/trace.json");
    let (_held, refusing) = refusing_address();
    for (flags, expected) in [
        (
            ["--trace", nowhere.to_str().unwrap()],
            "--trace cannot write to",
        ),
        (
            ["--gateway", &format!("ws://{refusing}")],
            "cannot reach a gateway at",
        ),
        (["--gateway", "127.0.0.1"], "ws://127.0.0.1:7400"),
    ] {
        let output = exec(&flags, "echo ran").output().unwrap();
        assert!(!output.status.success() && output.stdout.is_empty());
        assert!(report(&output).contains(expected), "{}", report(&output));
    }
    let output = netsim()
        .args(["exec", "--device", "cpu", "--"])
        .arg(&nowhere)
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(127));
    assert!(report(&output).contains("cannot run"));
}

#[test]
fn the_sdk_reports_without_netsim() {
    let mut program = Command::new("sh");
    program
        .args(["-c", SAMPLE])
        .arg(std::env::current_exe().unwrap());
    program
        .env(ENDING, "exit")
        .env("FARWARP_URL", Gateway::shared().url());
    let output = program.env("FARWARP_PROFILE", "-").output().unwrap();
    assert_eq!(count(about(report(&output), "// the read")[0]), 4);

    let folder = tempfile::tempdir().unwrap();
    let output = program
        .env("FARWARP_PROFILE", folder.path())
        .output()
        .unwrap();
    assert!(report(&output).contains("cannot write FARWARP_PROFILE="));
}
