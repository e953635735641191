//! A cut link loses nothing, and heartbeats tell a dead link from a busy one.

use std::time::Duration;

use farwarp::ContextBuilder;
use farwarp::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use farwarp_netsim::link::{Link, LinkConfig};
use farwarp_testkit::{Gateway, eventually, seed};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::support::certificate::{TLS, issue};
use crate::support::http::metric;
use crate::support::job::Job;
use crate::support::relay::{Cut, Relay, Way};
use crate::support::{client, connect_through_relay, random_bytes};

/// More than two chunks.
const TRANSFER_BYTES: usize = 600_000;
const STEPS: usize = 60;

#[test]
fn two_hundred_cuts_lose_nothing() {
    survive_cuts("", None, 200);
}

#[test]
fn cuts_under_tls_lose_nothing() {
    survive_cuts(TLS, None, 40);
}

#[test]
fn cuts_lose_nothing_while_waiting_threads_work_the_socket() {
    for tls in ["", TLS] {
        survive_cuts(&format!("workers.spin = true\n{tls}"), Some(true), 30);
    }
}

fn survive_cuts(config: &str, spin: Option<bool>, cuts: usize) {
    let builder = Gateway::builder().config(config).tenant("alice");
    let authority = issue(builder.folder(), "authority");
    let gateway = builder.start();
    let relay = Relay::start(gateway.address());
    let through = client(gateway.url())
        .connect_to(relay.address)
        .ca_file(authority);
    let through = spin.into_iter().fold(through, ContextBuilder::spin);
    let gpu = through.token(gateway.token("alice")).connect().unwrap();
    let mut job = Job::new(&gpu).unwrap();
    let stream = job.stream.clone();
    job.verify().unwrap();

    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed());
    for round in 0..cuts {
        let steps: [u32; STEPS] = std::array::from_fn(|_| random.random());
        let data = random_bytes(random.random(), TRANSFER_BYTES);
        // Each cut falls within the bytes that its round must send.
        let mut cut = |way, within| {
            let (after, is_half) = (random.random_range(0..within), random.random_bool(0.2));
            let cut = Cut {
                way,
                after,
                is_half,
            };
            relay.rules(|rules| rules.cuts.push_back(cut));
            if random.random_bool(0.2) {
                // Another, in the handshake that resumes.
                let way = if random.random() { Way::Up } else { Way::Down };
                let after = random.random_range(0..200);
                relay.rules(|rules| {
                    rules.cuts.push_back(Cut {
                        way,
                        after,
                        is_half: false,
                    })
                });
            }
        };
        match round % 5 {
            0 => {
                cut(Way::Up, size_of_val(&steps));
                job.fold(steps).unwrap();
            }
            1 => {
                // The launches run, and the news of it is lost.
                cut(Way::Down, 8);
                job.fold(steps).unwrap();
            }
            2 => {
                cut(Way::Up, TRANSFER_BYTES);
                let buffer = stream.clone_htod(&data).unwrap();
                assert!(stream.clone_dtoh(&buffer).unwrap() == data);
            }
            3 => {
                let buffer = stream.clone_htod(&data).unwrap();
                cut(Way::Down, TRANSFER_BYTES);
                assert!(stream.clone_dtoh(&buffer).unwrap() == data);
            }
            _ => {
                cut(Way::Up, size_of_val(&steps));
                let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
                stream.begin_capture(mode).unwrap();
                job.fold(steps).unwrap();
                let flags =
                    CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
                let graph = stream.end_capture(flags).unwrap().unwrap();
                graph.launch().unwrap();
                graph.launch().unwrap();
                job.expect(steps);
            }
        }
        job.verify().unwrap();
        assert!(
            relay.rules(|rules| rules.cuts.is_empty()),
            "round {round} was not cut"
        );
    }
    assert!(relay.rules(|rules| rules.cuts_made) >= cuts);
    assert!(gpu.counters().reconnects() >= cuts as u64);
    gpu.close().unwrap();
}

#[test]
fn heartbeats_find_a_silent_link_from_both_ends() {
    let gateway = Gateway::with_config("timeouts.heartbeat = \"100ms\"");
    let (relay, gpu) = connect_through_relay(&gateway);
    let mut job = Job::new(&gpu).unwrap();
    job.exercise(1, 10).unwrap();

    let disconnected = || metric(&gateway, "anonymous", "disconnected_sessions");
    relay.rules(|rules| rules.held = vec![Way::Up, Way::Down]);
    job.fold(0..10).unwrap();
    eventually("the gateway notices", || disconnected() == 1);
    // With only its answers held, the client can learn of the loss from silence alone.
    relay.rules(|rules| rules.held = vec![Way::Down]);
    eventually("the client notices", || {
        metric(&gateway, "anonymous", "resumes_total") > 0
    });
    relay.rules(|rules| rules.held.clear());
    job.verify().unwrap();
}

#[test]
fn heartbeats_do_not_misfire_on_a_saturated_slow_link() {
    // Each way, a ping or its answer queues behind many heartbeats' worth of data.
    const BYTES: usize = 1_500_000;
    let gateway = Gateway::with_config("timeouts.heartbeat = \"500ms\"");
    let slow = LinkConfig {
        bandwidth_up: Some(3_000_000),
        bandwidth_down: Some(3_000_000),
        ..LinkConfig::with_rtt(Duration::from_millis(70))
    };
    let link = Link::start(slow, gateway.address()).unwrap();
    let through = client(gateway.url()).connect_to(link.local_addr());
    let gpu = through.connect().unwrap();
    let stream = gpu.default_stream();

    let zeros = stream.alloc_zeros::<u8>(BYTES).unwrap();
    let download = stream.clone_dtoh_async(&zeros).unwrap();
    let data = random_bytes(1, BYTES);
    let upload = stream.clone_htod(&data).unwrap();
    assert!(download.wait().unwrap() == vec![0; BYTES]);
    let tail = stream.clone_dtoh(&upload.slice(BYTES - 100..)).unwrap();
    assert_eq!(tail, data[BYTES - 100..]);
    assert_eq!(gpu.counters().reconnects(), 0);
    assert_eq!(metric(&gateway, "anonymous", "resumes_total"), 0);
}
