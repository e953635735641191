//! Channels over real loopback sockets.

mod cuts;
mod helpers;
mod websocket;

use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use farwarp_transport::Sender;

fn socket_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (client, listener.accept().unwrap().0)
}

fn send(sender: &Sender, bytes: &[u8]) {
    let mut message = sender.buffer();
    message.records().extend_from_slice(bytes);
    sender.send(message);
}

fn patience() -> Option<Instant> {
    Some(Instant::now() + Duration::from_secs(30))
}
