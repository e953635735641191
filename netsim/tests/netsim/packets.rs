//! Packet mode, which needs network privileges.

use std::io::ErrorKind::{NotFound, PermissionDenied};
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::time::Instant;

use farwarp_netsim::link::{Link, LinkConfig};

use crate::support::*;

/// A packet link in front of an echo service, unless this machine cannot make one.
fn packet_link(config: LinkConfig) -> Option<Link> {
    let config = LinkConfig {
        packets: true,
        ..config
    };
    match Link::start(config, echo_service()) {
        Err(error) if matches!(error.kind(), PermissionDenied | NotFound) => {
            skip(&error.to_string());
            None
        }
        link => Some(link.unwrap()),
    }
}

#[test]
fn real_tcp_pays_for_its_handshake_and_slow_start() {
    let rtt = millis(20);
    let Some(link) = packet_link(LinkConfig::with_rtt(rtt)) else {
        return;
    };
    let start = Instant::now();
    let socket = connect(link.local_addr());
    ping(&socket);
    assert!(start.elapsed() >= 2 * rtt);
    assert!((0..5).all(|_| ping(&socket) >= rtt));

    // From ten segments, even tripling each round trip, a megabyte takes five.
    let data = random_bytes(1 << 20);
    let start = Instant::now();
    assert!(exchange(link.local_addr(), &data) == data);
    assert!(start.elapsed() >= 5 * rtt);
}

#[test]
fn real_tcp_repairs_lost_packets_within_the_bandwidth() {
    let config = LinkConfig {
        loss: 0.02,
        jitter: millis(1),
        bandwidth_down: Some(16_000_000),
        seed: 3,
        ..LinkConfig::with_rtt(millis(2))
    };
    let Some(link) = packet_link(config) else {
        return;
    };
    let data = random_bytes(600_000);
    let start = Instant::now();
    assert!(exchange(link.local_addr(), &data) == data);
    assert!(start.elapsed() >= millis(300));
    let stats = link.stop();
    assert!(stats.losses > 0);
    assert_eq!((stats.bytes_up, stats.bytes_down), (600_000, 600_000));
}

#[test]
fn cuts_work_and_the_hosts_network_is_untouched() {
    let Some(link) = packet_link(LinkConfig::with_rtt(millis(1))) else {
        return;
    };
    let mut socket = connect(link.local_addr());
    ping(&socket);
    let interfaces = std::fs::read_to_string("/proc/thread-self/net/dev").unwrap();
    assert!(!interfaces.contains("netsim"));
    assert_eq!(link.cut(), 1);
    assert!(socket.read(&mut [0]).is_err());
    assert_eq!(exchange(link.local_addr(), b"again"), b"again");
}

#[test]
fn without_the_privilege_it_says_so() {
    const CAP_SYS_ADMIN: libc::c_ulong = 21;
    let mut command = netsim();
    command.args([
        "proxy",
        "--packets",
        "--listen",
        "127.0.0.1:0",
        "--upstream",
    ]);
    command.arg(echo_service().to_string());
    // SAFETY: the closure makes one system call. It fails for a user who has nothing to give up.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_CAPBSET_DROP, CAP_SYS_ADMIN);
            Ok(())
        });
    }
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success());
    assert!(message.contains("needs network privileges"), "{message}");
}
