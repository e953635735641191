use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use farwarp_protocol::Code;
use farwarp_protocol::limits::CHUNK_BYTES;
use farwarp_transport::{Event, Role, Socket, channel};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::{patience, send, socket_pair};

/// Writes in odd pieces, and breaks after a set number of bytes.
struct Fragile {
    stream: TcpStream,
    bytes_left: usize,
}

impl Read for Fragile {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.stream.read(into)
    }
}

impl Write for Fragile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes_left == 0 {
            self.stream.shutdown(Shutdown::Both)?;
            return Err(ErrorKind::BrokenPipe.into());
        }
        let piece = 1 + self.bytes_left % 70_001;
        let written = self
            .stream
            .write(&bytes[..bytes.len().min(piece).min(self.bytes_left)])?;
        self.bytes_left -= written;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Socket for Fragile {
    fn stream(&self) -> &TcpStream {
        &self.stream
    }
}

#[test]
fn every_message_arrives_once_and_in_order_through_cuts() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let messages: Vec<Vec<u8>> = (0..400usize)
        .map(|number| {
            let longest = if number % 3 == 0 { CHUNK_BYTES } else { 300 };
            vec![number as u8; rng.random_range(0..=longest)]
        })
        .collect();
    let mut ends = [Role::Client, Role::Gateway].map(|role| channel(role).unwrap());
    for (_, sender) in &ends {
        messages.iter().for_each(|message| send(sender, message));
    }

    let (mut received, mut cuts) = ([0; 2], 0);
    let give_up = patience().unwrap();
    while received != [messages.len(); 2]
        || ends
            .iter()
            .any(|(_, sender)| sender.unacknowledged_bytes() > 0)
    {
        assert!(Instant::now() < give_up, "stuck at {received:?}");
        if ends.iter().any(|(channel, _)| !channel.is_connected()) {
            cuts += 1;
            for ((channel, _), stream) in ends.iter_mut().zip(<[_; 2]>::from(socket_pair())) {
                let bytes_left = rng.random_range(0..3 * CHUNK_BYTES);
                channel
                    .attach(Box::new(Fragile { stream, bytes_left }), &[])
                    .unwrap();
            }
        }
        for ((channel, _), count) in ends.iter_mut().zip(&mut received) {
            match channel.next(Some(Instant::now())) {
                Event::Message(message) => {
                    assert!(*message == messages[*count], "message {count} differs");
                    *count += 1;
                }
                Event::Ended { message, .. } => panic!("{message}"),
                Event::Woken | Event::TimedOut | Event::Lost(_) => {}
            }
        }
    }
    assert!(cuts > 30, "only {cuts} cuts");
}

#[test]
fn a_silent_peer_is_given_up() {
    let (_silent, stream) = socket_pair();
    let (mut gateway, _) = channel(Role::Gateway).unwrap();
    gateway.set_heartbeat(Duration::from_millis(10));
    gateway.attach(Box::new(stream), &[]).unwrap();
    assert!(
        matches!(gateway.next(patience()), Event::Lost(error) if error.kind() == ErrorKind::TimedOut)
    );
}

#[test]
fn a_goodbye_follows_the_messages_before_it() {
    let (near, far) = socket_pair();
    let (mut client, _) = channel(Role::Client).unwrap();
    let (mut gateway, sender) = channel(Role::Gateway).unwrap();
    client.attach(Box::new(near), &[]).unwrap();
    gateway.attach(Box::new(far), &[]).unwrap();
    (0..40).for_each(|_| send(&sender, &[7; CHUNK_BYTES]));
    let gateway =
        std::thread::spawn(move || gateway.goodbye(Code::IDLE, "bye", Duration::from_secs(30)));

    for _ in 0..40 {
        assert!(
            matches!(client.next(patience()), Event::Message(message) if message.len() == CHUNK_BYTES)
        );
    }
    assert!(
        matches!(client.next(patience()), Event::Ended { code: Code::IDLE, message } if message == "bye")
    );
    gateway.join().unwrap();
}
