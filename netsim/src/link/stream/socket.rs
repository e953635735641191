//! The socket calls that the standard library lacks.

use std::io;
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant, SystemTime};

use socket2::SockRef;

/// Left to itself the kernel grows this to many megabytes, a second queue beside the window.
const RECEIVE_BUFFER: usize = 512 << 10;

/// Readies a socket at the link's edge.
pub(super) fn prepare(socket: &TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    socket.set_nonblocking(true)?;
    let on: libc::c_int = 1;
    // SAFETY: the pointer and length describe `on`. Where the option is refused, `receive` finds
    // no stamp and uses the present time.
    unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_TIMESTAMP,
            (&raw const on).cast(),
            size_of_val(&on) as libc::socklen_t,
        );
    }
    // A fixed buffer would throttle a path that has a round trip of its own.
    if socket.peer_addr().is_ok_and(|peer| peer.ip().is_loopback()) {
        SockRef::from(socket).set_recv_buffer_size(RECEIVE_BUFFER)?;
    }
    Ok(())
}

/// Makes closing the socket send a reset, so that the peer cannot take it for a clean end.
pub(super) fn reset_on_close(socket: &TcpStream) {
    _ = SockRef::from(socket).set_linger(Some(Duration::ZERO));
}

/// Reads into `buffer`, and says when the kernel received the last of those bytes. Timing from
/// then keeps this thread's wake-up out of the link's delay.
pub(super) fn receive(socket: &TcpStream, buffer: &mut [u8]) -> io::Result<(usize, Instant)> {
    let mut target = libc::iovec {
        iov_base: buffer.as_mut_ptr().cast(),
        iov_len: buffer.len(),
    };
    let mut control = [0u64; 8];
    // SAFETY: all zeros is a valid `msghdr`, one with no buffers.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    message.msg_iov = &mut target;
    message.msg_iovlen = 1;
    message.msg_control = control.as_mut_ptr().cast();
    message.msg_controllen = size_of_val(&control) as _;
    // SAFETY: `message` points at `buffer` and `control` with their own lengths.
    let received = unsafe { libc::recvmsg(socket.as_raw_fd(), &mut message, 0) };
    let length = usize::try_from(received).map_err(|_| io::Error::last_os_error())?;

    // SAFETY: the kernel left whole control messages in `control`, which is aligned for their
    // headers, and the data of an SCM_TIMESTAMP message is a `timeval`.
    let stamp = unsafe {
        let header = libc::CMSG_FIRSTHDR(&message);
        let is_stamp = |header: &libc::cmsghdr| {
            (header.cmsg_level, header.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_TIMESTAMP)
        };
        (header.as_ref().is_some_and(is_stamp)).then(|| {
            libc::CMSG_DATA(header)
                .cast::<libc::timeval>()
                .read_unaligned()
        })
    };
    let age = stamp.and_then(age_of).unwrap_or_default();
    let now = Instant::now();
    Ok((length, now.checked_sub(age).unwrap_or(now)))
}

fn age_of(stamp: libc::timeval) -> Option<Duration> {
    // The kernel rounds down, and an age must never come out too large.
    let since_epoch = Duration::from_secs(stamp.tv_sec.try_into().ok()?)
        + Duration::from_micros(u64::try_from(stamp.tv_usec).ok()? + 1);
    (SystemTime::UNIX_EPOCH + since_epoch).elapsed().ok()
}

/// Whether the peer has yet to acknowledge something written to the socket.
pub(super) fn has_unacknowledged(socket: &TcpStream) -> bool {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one `int`, or fails and leaves it zero.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &mut bytes) };
    bytes > 0 && socket.peer_addr().is_ok()
}
