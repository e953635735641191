//! Past a limit comes a quick refusal, not growth.

use std::io::{Read, Write};

use farwarp::ErrorKind;
use farwarp::nvrtc::Ptx;
use farwarp_protocol::handshake::SESSION_HEADER;
use farwarp_testkit::{Gateway, eventually};

use crate::support::http::{dial, get, metric, upgrade};
use crate::support::job::assert_works;
use crate::support::{assert_fails, assert_mentions, connect};

#[test]
fn connections_that_have_not_authenticated_are_bounded_and_sessions_go_on() {
    let gateway =
        Gateway::with_config("limits.pending_connections = 4\ntimeouts.handshake = \"5min\"");
    let gpu = connect(&gateway);
    let cut_off = upgrade(&gateway, &[]);
    let ticket = format!(
        "{SESSION_HEADER}: {}",
        cut_off.header(SESSION_HEADER).unwrap()
    );
    let silent = [(); 4].map(|()| dial(gateway.address()));
    let reply = upgrade(&gateway, &[]);
    assert_eq!(reply.refusal(), (503, "full"));
    assert_mentions(&reply.body, "waiting to authenticate");
    assert_eq!(upgrade(&gateway, &[&ticket]).status, 101);
    for mut extra in [(); 100].map(|()| dial(gateway.address())) {
        assert_eq!(extra.read(&mut [0]).unwrap(), 0);
    }
    assert_works(&gpu);

    drop(silent);
    eventually("there is room", || {
        get(&gateway, "/healthz", &[]).status == 200
    });
}

#[test]
fn a_handshake_that_trickles_in_is_closed_on_time() {
    let gateway = Gateway::with_config("timeouts.handshake = \"300ms\"");
    let mut socket = dial(gateway.address());
    socket.write_all(b"GET / HTTP/1.1\r\nX: ").unwrap();
    eventually("it is closed", || socket.write_all(b"x").is_err());
}

#[test]
fn a_long_request_is_refused() {
    let long = format!("X: {}", "x".repeat(20_000));
    let reply = upgrade(Gateway::shared(), &[&long]);
    assert_eq!(reply.refusal(), (400, "bad_request"));
    assert_mentions(&reply.body, "16 KiB");
    let many = upgrade(Gateway::shared(), &["X: y"; 100]);
    assert_eq!(many.refusal(), (400, "bad_request"));
}

#[test]
fn a_message_past_the_limit_ends_the_session_at_its_header() {
    let gateway = Gateway::start();
    let mut reply = upgrade(&gateway, &[]);
    let binary_frame_of_a_gibibyte = [&[0x82, 0xff][..], &(1u64 << 30).to_be_bytes(), &[1; 4]];
    reply
        .socket
        .get_mut()
        .write_all(&binary_frame_of_a_gibibyte.concat())
        .unwrap();
    eventually("it ends", || gateway.log().contains("protocol_violation"));
    assert_eq!(metric(&gateway, "anonymous", "sessions"), 0);
}

#[test]
fn a_module_past_the_limit_fails_and_the_session_goes_on() {
    let gateway = Gateway::with_config("limits.module_size = \"64KiB\"");
    let gpu = connect(&gateway);
    let large = format!("{}{}", include_str!("kernels.ptx"), "\n".repeat(1 << 20));
    let loaded = gpu.load_module(Ptx::from_src(large));
    let outcome = loaded.and_then(|_module| gpu.synchronize());
    assert_fails(outcome, ErrorKind::InvalidModule, "65536");
    gpu.clear_error().unwrap();
    assert_works(&gpu);
}

#[cfg(target_os = "linux")]
mod growth {
    use farwarp_testkit::{Gateway, eventually, is_cuda};

    use crate::support::certificate::{TLS, issue};
    use crate::support::process::{children, descriptors, resident_bytes};
    use crate::support::relay::{Relay, Way};
    use crate::support::{MIB, client, connect};

    #[test]
    fn a_client_that_never_reads_cannot_grow_the_gateway() {
        for tls in ["", TLS] {
            let config = format!("{tls}limits.window = \"4MiB\"\ntimeouts.heartbeat = \"1min\"");
            let builder = Gateway::builder().config(&config);
            let authority = issue(builder.folder(), "authority");
            let gateway = builder.start();
            let relay = Relay::start(gateway.address());
            let through = client(gateway.url()).connect_to(relay.address);
            let gpu = through.ca_file(authority).connect().unwrap();
            let stream = gpu.default_stream();
            let buffer = stream.alloc_zeros::<u8>(4 << 20).unwrap();
            stream.clone_dtoh(&buffer).unwrap();
            let processes = [gateway.pid(), gateway.worker_pids()[0]];
            let resident = || processes.map(resident_bytes).iter().sum::<u64>();
            let before = resident();

            relay.rules(|rules| rules.held = vec![Way::Down]);
            let reads = [(); 40].map(|()| stream.clone_dtoh_async(&buffer).unwrap());
            std::thread::sleep(std::time::Duration::from_millis(700));
            let growth = resident().saturating_sub(before);
            assert!(
                growth < 40 * MIB,
                "160 MiB of unread replies took {growth} bytes"
            );

            relay.rules(|rules| rules.held.clear());
            for read in reads {
                assert_eq!(read.wait().unwrap().len(), 4 << 20);
            }
        }
    }

    #[test]
    fn connect_and_close_cycles_leave_descriptors_processes_and_memory_flat() {
        // A context takes a quarter of a second.
        let cycles = if is_cuda() { 20 } else { 1000 };
        let gateway = Gateway::start();
        let pid = gateway.pid();
        let at_rest = descriptors(pid);
        let run = |cycles| {
            for _ in 0..cycles {
                connect(&gateway).close().unwrap();
            }
            let is_at_rest = || children(pid).len() == 1 && descriptors(pid) == at_rest;
            eventually("only the warm worker and its sockets are left", is_at_rest);
            resident_bytes(pid)
        };
        let warmed_up = run(cycles / 5);
        let growth = run(cycles - cycles / 5).saturating_sub(warmed_up);
        assert!(growth < 2 * MIB, "the supervisor grew by {growth} bytes");
    }
}
