//! The least that a sync can cost beyond the device: a bare TCP round trip between spinning threads.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

/// About what a sync sends each way.
const MESSAGE_BYTES: usize = 64;
const MEASURE_FOR: Duration = Duration::from_millis(500);

/// The mean over many.
pub fn round_trip() -> io::Result<Duration> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut near = TcpStream::connect(listener.local_addr()?)?;
    let (mut far, _) = listener.accept()?;
    for end in [&near, &far] {
        end.set_nodelay(true)?;
        end.set_nonblocking(true)?;
    }
    // It ends when `near` closes.
    thread::spawn(move || while receive(&mut far).and_then(|()| send(&mut far)).is_ok() {});
    let (started, mut count) = (Instant::now(), 0);
    while count == 0 || started.elapsed() < MEASURE_FOR {
        send(&mut near)?;
        receive(&mut near)?;
        count += 1;
    }
    Ok(started.elapsed() / count)
}

fn send(socket: &mut TcpStream) -> io::Result<()> {
    socket.write_all(&[0; MESSAGE_BYTES])
}

fn receive(socket: &mut TcpStream) -> io::Result<()> {
    let mut missing = MESSAGE_BYTES;
    while missing > 0 {
        match socket.read(&mut [0; MESSAGE_BYTES][..missing]) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(count) => missing -= count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
