//! `netsim proxy`, and the manners of the command line.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Stdio};

use crate::support::*;

fn start_proxy(flags: &[&str]) -> (Child, SocketAddr) {
    let mut child = netsim()
        .args(["proxy", "--listen", "127.0.0.1:0", "--upstream"])
        .arg(echo_service().to_string())
        .args(flags)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next();
    let line = line.unwrap().unwrap();
    let address = line.strip_prefix("listening on ").unwrap().parse().unwrap();
    (child, address)
}

/// Stops the proxy with Ctrl-C and returns its standard error.
fn interrupt(child: Child) -> String {
    signal(&child, libc::SIGINT);
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn the_proxy_delays_and_reports_its_link_and_totals() {
    let (child, address) = start_proxy(&["--rtt", "0.02 s", "--seed", "9"]);
    assert!(ping(&connect(address)) >= millis(20));
    let log = interrupt(child);
    assert!(
        log.contains("20 ms round trip, 4 MiB window, seed 9"),
        "{log}"
    );
    assert!(log.contains("0 cut; 1 B up, 1 B down"), "{log}");
}

#[test]
fn flags_override_a_preset_and_a_drawn_seed_is_printed() {
    let flags = "--preset mobile --bandwidth-down 12MB/s --loss 0 --window unlimited";
    let (child, _) = start_proxy(&flags.split(' ').collect::<Vec<_>>());
    let expected = "50 ms round trip, 30 ms long-tailed jitter, 10 Mbit/s up, 96 Mbit/s down, \
                    window lifted, seed ";
    let log = interrupt(child);
    assert!(log.contains(expected), "{log}");
}

#[cfg(target_os = "linux")]
#[test]
fn an_idle_proxy_never_wakes() {
    let (child, address) = start_proxy(&["--rtt", "1ms", "--bandwidth", "1gbps"]);
    let socket = connect(address);
    ping(&socket);
    let run_times = || -> Vec<String> {
        let threads = std::fs::read_dir(format!("/proc/{}/task", child.id())).unwrap();
        let read = |thread: std::fs::DirEntry| {
            let status = std::fs::read_to_string(thread.path().join("status")).unwrap();
            let telling = |line: &&str| line.contains("ctxt_switches") || line.starts_with("State");
            status.lines().filter(telling).collect()
        };
        threads.flatten().map(read).collect()
    };
    let is_still = |_| {
        let before = run_times();
        std::thread::sleep(millis(300));
        before == run_times() && before.iter().all(|thread| thread.contains("sleeping"))
    };
    assert!((0..20).any(is_still));
    interrupt(child);
}

#[test]
fn mistakes_get_a_message_with_a_right_form() {
    let cases = [
        ("--rtt", "70", "70ms"),
        ("--rtt", "-5ms", "negative; write it like 70ms"),
        ("--jitter", "-1", "70ms"),
        ("--loss", "150%", "0.1%"),
        ("--bandwidth", "100", "100Mbit"),
        ("--window", "0", "4MiB"),
        ("--cut-every", "0", "500ms"),
        ("--preset", "dialup", "cross-country"),
        ("--upstream", "no-port", "HOST:PORT"),
        ("--listen", "9000", "HOST:PORT"),
    ];
    let upstream = echo_service().to_string();
    for (flag, value, advice) in cases {
        let mut command = netsim();
        command.args(["proxy", flag, value]);
        for (required, value) in [("--listen", "127.0.0.1:0"), ("--upstream", &upstream)] {
            if flag != required {
                command.args([required, value]);
            }
        }
        let output = command.output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success());
        assert!(
            message.contains(advice) && !message.contains('\x1b'),
            "{message}"
        );
    }
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let output = netsim().args(["completions", shell]).output().unwrap();
        assert!(
            String::from_utf8(output.stdout)
                .unwrap()
                .contains("cut-every")
        );
    }
}
