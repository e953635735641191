//! The channel against tungstenite, which knows WebSocket and nothing of Farwarp.

use std::net::TcpStream;
use std::time::Duration;

use farwarp_protocol::Code;
use farwarp_protocol::envelope::Envelope;
use farwarp_protocol::limits::MESSAGE_BYTES;
use farwarp_transport::{Channel, Event, Role, Sender, channel};
use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{Data, OpCode};
use tungstenite::{Message, WebSocket, protocol};

use crate::{patience, send, socket_pair};

fn facing(role: Role) -> (Channel, Sender, WebSocket<TcpStream>) {
    let (ours, theirs) = socket_pair();
    let (mut channel, sender) = channel(role).unwrap();
    channel.attach(Box::new(ours), &[]).unwrap();
    let their_role = if role == Role::Client {
        protocol::Role::Server
    } else {
        protocol::Role::Client
    };
    (
        channel,
        sender,
        WebSocket::from_raw_socket(theirs, their_role, None),
    )
}

fn message(number: u64, received: u64, body: &[u8]) -> Vec<u8> {
    [&Envelope { number, received }.to_bytes(), body].concat()
}

#[test]
fn either_role_speaks_plain_websocket() {
    for role in [Role::Client, Role::Gateway] {
        let (mut channel, sender, mut peer) = facing(role);
        let body: Vec<u8> = (0..1001u32).map(|byte| byte as u8).collect();
        let whole = message(1, 0, &body);
        let fragment = |bytes: &[u8], kind, last| {
            Message::Frame(Frame::message(bytes.to_vec(), OpCode::Data(kind), last))
        };
        peer.send(fragment(&whole[..5], Data::Binary, false))
            .unwrap();
        peer.send(Message::Ping("hello".into())).unwrap();
        peer.send(fragment(&whole[5..], Data::Continue, true))
            .unwrap();
        assert!(matches!(channel.next(patience()), Event::Message(message) if *message == body));

        send(&sender, &body);
        channel.goodbye(Code::CLOSED, "", Duration::from_millis(200));
        let mut expected = vec![
            Message::Pong("hello".into()),
            Message::binary(message(1, 1, &body)),
        ];
        while !expected.is_empty() {
            let got = peer.read().unwrap();
            expected.retain(|message| *message != got);
        }
    }
}

#[test]
fn a_breach_of_the_protocol_is_named() {
    let cases = [
        (Message::text("hello"), "unexpected TEXT frame"),
        (
            Message::binary(vec![0; 3]),
            "ends in the middle of its envelope",
        ),
        (
            Message::binary(message(2, 0, &[])),
            "message 2 arrived where message 1 was due",
        ),
        (
            Message::binary(message(1, 5, &[])),
            "acknowledges message 5",
        ),
        (
            Message::binary(vec![0; MESSAGE_BYTES + 1]),
            "larger than the limit",
        ),
    ];
    for (bad, cause) in cases {
        let (mut channel, _, mut peer) = facing(Role::Gateway);
        let writer = std::thread::spawn(move || (peer.send(bad), peer).1);
        let event = channel.next(patience());
        assert!(
            matches!(&event, Event::Ended { code: Code::PROTOCOL_VIOLATION, message } if message.contains(cause)),
            "{event:?}"
        );
        drop(channel);
        writer.join().unwrap();
    }
}
