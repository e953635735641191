use std::io::{self, IoSlice, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use farwarp_protocol::Code;
use farwarp_transport::{Channel, Event, Helper, Role, Sender, Socket, channel};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::{patience, send, socket_pair};

/// The peer does not echo this one.
const UNANSWERED: &[u8] = b"unanswered";

/// Counts the writes that begin with a client's empty pong.
struct Tap(TcpStream, Arc<AtomicUsize>);

impl Read for Tap {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Tap {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        let is_pong = slices[0].starts_with(&[0x8a, 0x80]);
        self.1.fetch_add(is_pong.into(), SeqCst);
        self.0.write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Socket for Tap {
    fn stream(&self) -> &TcpStream {
        &self.0
    }
}

/// A client that spins, and a peer that echoes each message until it gets an empty one.
struct Echo {
    sender: Sender,
    helper: Helper,
    /// What the client's own thread was given.
    heard: mpsc::Receiver<Vec<u8>>,
    own_thread: JoinHandle<Event>,
    pongs: Arc<AtomicUsize>,
}

fn echo() -> Echo {
    let (near, far) = socket_pair();
    let (mut client, sender) = channel(Role::Client).unwrap();
    let (mut peer, answers) = channel(Role::Gateway).unwrap();
    client.set_spin(Some(true));
    // On a loaded machine it takes several pings to find that the link is near.
    client.set_heartbeat(Duration::from_millis(500));
    let pongs = Arc::<AtomicUsize>::default();
    let tap = Tap(near, pongs.clone());
    client.attach(Box::new(tap), &[]).unwrap();
    peer.attach(Box::new(far), &[]).unwrap();
    thread::spawn(move || {
        while let Event::Message(message) = peer.next(patience())
            && !message.is_empty()
        {
            if *message != *UNANSWERED {
                send(&answers, &message);
            }
        }
        peer.goodbye(Code::IDLE, "bye", Duration::from_secs(30));
    });
    let (helper, (tell, heard)) = (client.helper(), mpsc::channel());
    Echo {
        sender,
        helper,
        heard,
        pongs,
        own_thread: thread::spawn(move || drive(client, &tell)),
    }
}

fn drive(mut channel: Channel, tell: &mpsc::Sender<Vec<u8>>) -> Event {
    loop {
        match channel.next(patience()) {
            Event::Message(message) => tell.send(message.to_vec()).unwrap(),
            other => return other,
        }
    }
}

impl Echo {
    /// Trades messages until a helper has read one.
    fn borrow_the_channel(&self) {
        let (give_up, mut is_helped) = (patience().unwrap(), false);
        while !is_helped {
            send(&self.sender, b"?");
            while !is_helped && self.heard.try_recv().is_err() {
                assert!(Instant::now() < give_up, "the channel is never lent");
                self.helper.turn(|_| {
                    is_helped = true;
                    None
                });
            }
        }
    }
}

#[test]
fn messages_keep_their_order_whichever_thread_reads_them() {
    let (echo, mut rng) = (echo(), Xoshiro256PlusPlus::seed_from_u64(1));
    let (mut sent, mut received) = (0u32, Vec::new());
    let (mut kept, mut returned) = (0, 0);
    let give_up = patience().unwrap();
    while kept < 200 || returned < 200 {
        for _ in 0..rng.random_range(1..8) {
            send(&echo.sender, &sent.to_le_bytes());
            sent += 1;
        }
        while received.len() < sent as usize {
            assert!(Instant::now() < give_up, "{kept} kept, {returned} returned");
            echo.helper.turn(|message| {
                received.extend(echo.heard.try_iter());
                if rng.random_ratio(1, 3) {
                    returned += 1;
                    return Some(message);
                }
                kept += 1;
                received.push(message.to_vec());
                None
            });
            received.extend(echo.heard.try_iter());
        }
    }
    let expected = (0..sent).map(|number| number.to_le_bytes().to_vec());
    assert!(received.into_iter().eq(expected));
}

#[test]
fn the_own_thread_takes_over_from_a_helper_that_leaves() {
    let echo = echo();
    for _ in 0..20 {
        echo.borrow_the_channel();
        send(&echo.sender, b"unattended");
        let heard = echo.heard.recv_timeout(Duration::from_secs(30));
        assert_eq!(heard.unwrap(), b"unattended");
    }
}

#[test]
fn an_ending_reaches_the_own_thread_while_a_helper_reads() {
    let echo = echo();
    echo.borrow_the_channel();
    send(&echo.sender, b"");
    while !echo.own_thread.is_finished() {
        echo.helper.turn(|_| panic!("no message is due"));
    }
    let ending = echo.own_thread.join().unwrap();
    assert!(matches!(ending, Event::Ended { code: Code::IDLE, message } if message == "bye"));
    echo.helper.turn(|_| panic!("the channel is gone"));
}

#[test]
fn a_waiting_client_keeps_the_socket_warm_only_while_it_spins() {
    let (echo, give_up) = (echo(), patience().unwrap());
    let mut pongs = 0;
    while pongs < 2 {
        assert!(Instant::now() < give_up, "the client sends no pongs");
        echo.borrow_the_channel();
        echo.pongs.store(0, SeqCst);
        send(&echo.sender, UNANSWERED);
        let asked = Instant::now();
        while asked.elapsed() < Duration::from_millis(30) {
            echo.helper.turn(|_| panic!("no message is due"));
        }
        pongs = echo.pongs.load(SeqCst);
        // One every 200 µs for 3 ms, and one that the wait before may have left.
        assert!(pongs <= 16, "{pongs} pongs");
    }
    send(&echo.sender, b"still there");
    let heard = echo.heard.recv_timeout(Duration::from_secs(30));
    assert_eq!(heard.unwrap(), b"still there");
}
