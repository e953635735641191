//! The link as a library.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use farwarp_netsim::link::{Activity, Direction, JitterShape, Link, LinkConfig};

use crate::support::*;

fn echo_link(config: LinkConfig) -> Link {
    Link::start(config, echo_service()).unwrap()
}

fn assert_reset(mut socket: &TcpStream) {
    let error = socket.read_to_end(&mut Vec::new()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionReset);
}

#[test]
fn round_trips_are_never_early_and_connecting_costs_one() {
    for rtt in [Duration::from_micros(200), millis(3), millis(20)] {
        let link = echo_link(LinkConfig::with_rtt(rtt));
        let start = Instant::now();
        let socket = connect(link.local_addr());
        ping(&socket);
        assert!(start.elapsed() >= 2 * rtt);
        assert!((0..20).all(|_| ping(&socket) >= rtt));
    }
}

#[test]
fn each_direction_takes_half_and_chunks_travel_together() {
    let rtt = millis(400);
    let link = Link::builder(LinkConfig::with_rtt(rtt)).record(true);
    let link = link.start(echo_service()).unwrap();
    let data = random_bytes(1 << 20);
    assert!(exchange(link.local_addr(), &data) == data);

    let mut carried = [0, 0];
    for activity in link.take_activity() {
        if let Activity::Transit {
            direction,
            sent,
            arrived,
            bytes,
        } = activity
        {
            assert!((rtt / 2..rtt / 2 + millis(1)).contains(&(arrived - sent)));
            carried[usize::from(direction == Direction::Down)] += bytes;
        }
    }
    assert_eq!(carried, [1 << 20; 2]);
    let stats = link.stop();
    assert_eq!([stats.bytes_up, stats.bytes_down], carried);
}

#[test]
fn bytes_arrive_whole_and_in_order_on_a_bad_link() {
    let data = random_bytes(2_000_003);
    for jitter_shape in [
        JitterShape::Uniform,
        JitterShape::Normal,
        JitterShape::LongTail,
    ] {
        let link = echo_link(LinkConfig {
            jitter: millis(4),
            jitter_shape,
            loss: 0.002,
            bandwidth_up: Some(200_000_000),
            window: 300_001,
            seed: 5,
            ..LinkConfig::with_rtt(millis(2))
        });
        assert!(exchange(link.local_addr(), &data) == data);
    }
}

#[test]
fn loss_stalls_the_stream() {
    let link = echo_link(LinkConfig {
        loss: 0.1,
        seed: 1,
        ..LinkConfig::default()
    });
    let socket = connect(link.local_addr());
    let mut pings = (0..1000).map(|_| ping(&socket));
    let first_loss = pings.find(|_| link.stats().losses > 0);
    assert!(first_loss.unwrap() >= millis(200));
}

#[test]
fn each_direction_has_its_own_bandwidth_which_connections_share() {
    let slow = Some(8_000_000);
    for (bandwidth_up, bandwidth_down) in [(slow, None), (None, slow)] {
        let link = echo_link(LinkConfig {
            bandwidth_up,
            bandwidth_down,
            ..LinkConfig::default()
        });
        let start = Instant::now();
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| exchange(link.local_addr(), &[7; 100_000]));
            }
        });
        assert!(start.elapsed() >= millis(200));
    }
}

#[test]
fn one_window_passes_per_round_trip() {
    let rtt = millis(20);
    let link = echo_link(LinkConfig {
        window: 10_000,
        ..LinkConfig::with_rtt(rtt)
    });
    let start = Instant::now();
    assert_eq!(exchange(link.local_addr(), &[7; 100_000]).len(), 100_000);
    assert!(start.elapsed() >= 11 * rtt);
}

#[test]
fn a_receiver_that_never_reads_holds_the_sender_back() {
    let (keep, kept) = mpsc::channel();
    let upstream = service(move |socket| keep.send(socket).unwrap());
    let link = Link::start(LinkConfig::with_rtt(millis(1)), upstream).unwrap();
    let mut socket = connect(link.local_addr());
    socket.set_write_timeout(Some(millis(300))).unwrap();
    let megabyte = vec![0; 1 << 20];
    let accepted = (0..200).take_while(|_| socket.write_all(&megabyte).is_ok());
    assert!(accepted.count() < 64);
    assert_eq!(link.cut(), 1);
    assert_reset(&kept.recv().unwrap());
}

#[test]
fn a_reply_still_comes_after_a_half_close() {
    let upstream = service(|mut socket| {
        let length = std::io::copy(&mut socket, &mut std::io::sink()).unwrap();
        write!(socket, "{length}").unwrap();
    });
    let link = Link::start(LinkConfig::with_rtt(millis(10)), upstream).unwrap();
    assert_eq!(exchange(link.local_addr(), &[0; 300_000]), b"300000");
    assert_eq!(exchange(link.local_addr(), &[]), b"0");
}

#[test]
fn a_client_may_go_on_sending_after_the_server_half_closes() {
    let (report, reported) = mpsc::channel();
    let upstream = service(move |mut socket| {
        socket.shutdown(Shutdown::Write).unwrap();
        report
            .send(std::io::read_to_string(&mut socket).unwrap())
            .unwrap();
    });
    let link = Link::start(LinkConfig::with_rtt(millis(10)), upstream).unwrap();
    let mut socket = connect(link.local_addr());
    assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    socket.write_all(b"last words").unwrap();
    drop(socket);
    assert_eq!(reported.recv_timeout(PATIENCE).unwrap(), "last words");
}

#[test]
fn a_reset_follows_the_data_before_it() {
    let upstream = service(|mut socket| {
        // Closing with this byte unread is what sends the reset.
        socket.peek(&mut [0]).unwrap();
        socket.write_all(b"go away").unwrap();
    });
    let link = Link::start(LinkConfig::with_rtt(millis(10)), upstream).unwrap();
    let mut socket = connect(link.local_addr());
    socket.write_all(b"?").unwrap();
    let mut reply = [0; 7];
    socket.read_exact(&mut reply).unwrap();
    assert_eq!(&reply, b"go away");
    assert_reset(&socket);
}

#[test]
fn a_cut_resets_open_connections_and_new_ones_work() {
    let link = echo_link(LinkConfig::with_rtt(millis(1)));
    let sockets = [(); 2].map(|()| connect(link.local_addr()));
    sockets.iter().for_each(|socket| _ = ping(socket));
    assert_eq!(link.cut(), 2);
    sockets.iter().for_each(assert_reset);
    assert_eq!(exchange(link.local_addr(), b"again"), b"again");
    let stats = link.stop();
    assert_eq!((stats.connections, stats.cuts), (3, 2));
}

#[test]
fn scheduled_cuts_come_at_each_connections_own_age() {
    let link = echo_link(LinkConfig {
        cut_every: Some(millis(100)),
        ..LinkConfig::default()
    });
    for cuts in 1..=3 {
        let start = Instant::now();
        assert_reset(&connect(link.local_addr()));
        assert!(start.elapsed() >= millis(100));
        assert_eq!(link.stats().cuts, cuts);
    }
}

#[test]
fn a_refusing_upstream_ends_the_connection_without_the_delay() {
    let (_held, upstream) = refusing_address();
    let (report, reported) = mpsc::channel();
    let link = Link::builder(LinkConfig::with_rtt(PATIENCE * 10))
        .on_unreachable(move |error| report.send(error.kind()).unwrap())
        .start(upstream)
        .unwrap();
    // The reset can even beat the end of `connect`.
    if let Ok(socket) = TcpStream::connect(link.local_addr()) {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_reset(&socket);
    }
    assert_eq!(reported.recv().unwrap(), ErrorKind::ConnectionRefused);
}

#[test]
fn stopping_ends_connections_with_data_in_flight() {
    let link = echo_link(LinkConfig::with_rtt(PATIENCE * 10));
    let mut socket = connect(link.local_addr());
    socket.write_all(b"?").unwrap();
    while link.stats().bytes_up == 0 {
        thread::sleep(millis(1));
    }
    link.stop();
    assert_reset(&socket);
}
