//! Frames on the Unix sockets between the gateway's processes.
//!
//! A frame is two little-endian `u32` lengths, a JSON message and a raw payload. Both ends are the
//! same executable, so the format needs no version.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const HEADER_BYTES: usize = 8;
const MESSAGE_BYTES: usize = 1 << 20;

pub fn send(socket: impl AsFd, message: &impl Serialize, payload: &[u8]) -> io::Result<()> {
    send_frame(socket.as_fd(), message, payload, None)
}

/// Sends a copy of `descriptor` along with the message.
pub fn send_descriptor(
    socket: impl AsFd,
    message: &impl Serialize,
    descriptor: impl AsFd,
) -> io::Result<()> {
    send_frame(socket.as_fd(), message, &[], Some(descriptor.as_fd()))
}

fn send_frame(
    socket: BorrowedFd,
    message: &impl Serialize,
    payload: &[u8],
    descriptor: Option<BorrowedFd>,
) -> io::Result<()> {
    let message = serde_json::to_vec(message)?;
    let length = |bytes: &[u8]| u32::try_from(bytes.len()).map_err(|_| too_long());
    let lengths = [length(&message)?, length(payload)?].map(u32::to_le_bytes);
    let mut slices = [lengths.as_flattened(), &message, payload].map(IoSlice::new);
    let mut slices = &mut slices[..];

    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    if descriptor.is_some() {
        ancillary.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    }
    while !slices.is_empty() {
        let sent = retry_on_intr(|| sendmsg(socket, slices, &mut ancillary, SendFlags::empty()))?;
        ancillary.clear();
        IoSlice::advance_slices(&mut slices, sent);
    }
    Ok(())
}

pub fn receive<T: DeserializeOwned>(
    mut socket: impl Read,
    payload_limit: usize,
) -> io::Result<(T, Vec<u8>)> {
    let mut header = [0; HEADER_BYTES];
    socket.read_exact(&mut header)?;
    let (message_len, payload_len) = lengths(header, payload_limit)?;
    let mut message = vec![0; message_len];
    socket.read_exact(&mut message)?;
    let mut payload = vec![0; payload_len];
    socket.read_exact(&mut payload)?;
    Ok((serde_json::from_slice(&message)?, payload))
}

/// Receives a message, and the descriptor that came with it if any did.
pub fn receive_descriptor<T: DeserializeOwned>(
    socket: &UnixStream,
) -> io::Result<(T, Option<OwnedFd>)> {
    let mut header = [0; HEADER_BYTES];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let received = retry_on_intr(|| {
        let slices = &mut [IoSliceMut::new(&mut header)];
        recvmsg(socket, slices, &mut ancillary, RecvFlags::empty())
    })?;
    let descriptor = ancillary.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    let (message, _) = receive(header[..received.bytes].chain(socket), 0)?;
    Ok((message, descriptor))
}

/// Takes one message off the front of `buffer`, if all of it has arrived.
pub fn take<T: DeserializeOwned>(buffer: &mut Vec<u8>) -> io::Result<Option<T>> {
    let Some((&header, rest)) = buffer.split_first_chunk() else {
        return Ok(None);
    };
    let (len, _) = lengths(header, 0)?;
    let Some(message) = rest.get(..len) else {
        return Ok(None);
    };
    let message = serde_json::from_slice(message)?;
    buffer.drain(..HEADER_BYTES + len);
    Ok(Some(message))
}

fn lengths(header: [u8; HEADER_BYTES], payload_limit: usize) -> io::Result<(usize, usize)> {
    let both = u64::from_le_bytes(header);
    let (message, payload) = (both as u32 as usize, (both >> 32) as usize);
    if message > MESSAGE_BYTES || payload > payload_limit {
        return Err(too_long());
    }
    Ok((message, payload))
}

fn too_long() -> io::Error {
    io::Error::new(io::ErrorKind::FileTooLarge, "a message is too long")
}
