//! Builds WebSocket frames in place, around bytes that are already in their buffer.

use farwarp_protocol::credit::message_cost;
use farwarp_protocol::envelope::Envelope;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Data, OpCode};

use crate::Role;

const LONGEST_HEADER: usize = 14;
const HEAD_ROOM: usize = LONGEST_HEADER + Envelope::BYTES;

/// A message being filled with records.
#[derive(Debug)]
pub struct Outgoing(pub(crate) Vec<u8>);

impl Outgoing {
    pub(crate) fn new(mut buffer: Vec<u8>) -> Self {
        buffer.clear();
        buffer.resize(HEAD_ROOM, 0);
        Self(buffer)
    }

    /// Where to append records. What is there already must stay.
    #[inline]
    pub fn records(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }

    /// The bytes of records so far.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len() - HEAD_ROOM
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn seal(self, role: Role, envelope: Envelope) -> Frame {
        let mut buffer = self.0;
        buffer[LONGEST_HEADER..HEAD_ROOM].copy_from_slice(&envelope.to_bytes());
        let start = frame_in_place(&mut buffer, role, OpCode::Data(Data::Binary));
        Frame {
            buffer,
            start,
            acknowledges: envelope.received,
        }
    }
}

/// A message as it goes on the wire.
#[derive(Debug)]
pub(crate) struct Frame {
    pub buffer: Vec<u8>,
    start: usize,
    pub acknowledges: u64,
}

impl Frame {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// What keeping it for resending costs.
    pub fn cost(&self) -> u64 {
        message_cost(self.buffer.len())
    }
}

/// A frame of WebSocket's own: a pong or a close.
pub(crate) fn bare_frame(role: Role, opcode: OpCode, payload: &[u8]) -> Vec<u8> {
    let mut buffer = [&[0; LONGEST_HEADER], payload].concat();
    let start = frame_in_place(&mut buffer, role, opcode);
    buffer.split_off(start)
}

/// Masks the payload that follows the room for a header, and writes the header just before it.
/// Returns where the frame starts.
fn frame_in_place(buffer: &mut [u8], role: Role, opcode: OpCode) -> usize {
    let (room, payload) = buffer.split_at_mut(LONGEST_HEADER);
    let mask = (role == Role::Client).then(rand::random);
    if let Some(key) = mask {
        apply_mask(payload, key);
    }
    let header = FrameHeader {
        opcode,
        mask,
        ..FrameHeader::default()
    };
    let start = LONGEST_HEADER - header.len(payload.len() as u64);
    header
        .format(payload.len() as u64, &mut &mut room[start..])
        .expect("the room is the header's size");
    start
}

pub(crate) fn apply_mask(payload: &mut [u8], key: [u8; 4]) {
    // A block this wide compiles to vector instructions.
    let wide: [u8; 64] = std::array::from_fn(|at| key[at % 4]);
    let (blocks, rest) = payload.as_chunks_mut::<64>();
    for block in blocks {
        block
            .iter_mut()
            .zip(&wide)
            .for_each(|(byte, key)| *byte ^= key);
    }
    rest.iter_mut()
        .zip(&wide)
        .for_each(|(byte, key)| *byte ^= key);
}
