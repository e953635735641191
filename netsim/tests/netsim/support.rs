//! Services and clients for the two ends of a link.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

pub use farwarp_testkit::{PATIENCE, skip};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn netsim() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_netsim"));
    command
        .env_remove("FARWARP_SYNC")
        .env_remove("FARWARP_TOKEN");
    command
}

pub fn signal(child: &Child, signal: libc::c_int) {
    // SAFETY: no pointers are involved, and the child has not been waited for, so the id is its own.
    assert_eq!(unsafe { libc::kill(child.id() as libc::pid_t, signal) }, 0);
}

/// Runs `handle` on every connection to the returned address.
pub fn service(handle: impl Fn(TcpStream) + Clone + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            socket.set_nodelay(true).unwrap();
            let handle = handle.clone();
            thread::spawn(move || handle(socket));
        }
    });
    address
}

pub fn echo_service() -> SocketAddr {
    service(|socket| _ = std::io::copy(&mut &socket, &mut &socket))
}

/// An address that refuses connections for as long as the returned socket lives.
pub fn refusing_address() -> (socket2::Socket, SocketAddr) {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    let any_port = SocketAddr::from(([127, 0, 0, 1], 0));
    socket.bind(&any_port.into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

pub fn connect(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_nodelay(true).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// Times one byte's echo.
pub fn ping(mut socket: &TcpStream) -> Duration {
    let start = Instant::now();
    socket.write_all(b"?").unwrap();
    socket.read_exact(&mut [0]).unwrap();
    start.elapsed()
}

/// Sends `data` and a half-close, and returns all that comes back.
pub fn exchange(address: SocketAddr, data: &[u8]) -> Vec<u8> {
    let socket = connect(address);
    thread::scope(|scope| {
        scope.spawn(|| {
            (&socket).write_all(data).unwrap();
            socket.shutdown(Shutdown::Write).unwrap();
        });
        let mut reply = Vec::new();
        (&socket).read_to_end(&mut reply).unwrap();
        reply
    })
}

pub fn random_bytes(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    Xoshiro256PlusPlus::seed_from_u64(length as u64).fill_bytes(&mut bytes);
    bytes
}
