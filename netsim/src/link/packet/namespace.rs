//! A network namespace whose only interface is a TUN device.
//!
//! It has no name and only descriptors keep it alive, so the kernel removes it however netsim ends.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::thread;

use crate::link::config::DEFAULT_WINDOW;

const DEVICE: &[u8] = b"netsim0";

/// In packets. TCP sends whole windows at once, and the default of 500 would drop most of one.
const DEVICE_QUEUE: libc::c_int = 32_000;

pub(super) struct Namespace(File);

impl Namespace {
    /// Also returns the device's far side, which reads and writes IP packets without blocking.
    pub fn create(own: Ipv4Addr, peer: Ipv4Addr, window: u64) -> io::Result<(Self, File)> {
        on_own_thread(|| {
            // SAFETY: no pointers are involved, and only this thread moves.
            check(unsafe { libc::unshare(libc::CLONE_NEWNET) })
                .map_err(explain("make a network namespace"))?;
            let namespace = Self(File::open("/proc/thread-self/ns/net")?);
            let device = create_device(own, peer).map_err(explain("set up /dev/net/tun"))?;
            match limit_window(window) {
                // Containers mount /proc/sys read-only, and Linux's own limit is the default one.
                Err(_) if window == DEFAULT_WINDOW => {}
                outcome => outcome.map_err(explain("set the window in /proc/sys/net"))?,
            }
            Ok((namespace, device))
        })
    }

    /// Runs `work` inside. Sockets that it opens stay there, whichever thread uses them.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        on_own_thread(|| {
            // SAFETY: no pointers are involved, and only this thread moves.
            check(unsafe { libc::setns(self.0.as_raw_fd(), libc::CLONE_NEWNET) })?;
            work()
        })
    }
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, work)?;
        thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn create_device(own: Ipv4Addr, peer: Ipv4Addr) -> io::Result<File> {
    let device = OpenOptions::new()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open("/dev/net/tun")?;
    configure(&device, libc::TUNSETIFF as _, |request| {
        request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as libc::c_short;
    })?;
    let control = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    for (operation, address) in [(libc::SIOCSIFADDR, own), (libc::SIOCSIFDSTADDR, peer)] {
        // A `sockaddr_in`: two bytes of port, then the address.
        let mut sa_data = [0; 14];
        sa_data[2..6].copy_from_slice(&address.octets().map(|byte| byte as libc::c_char));
        let sa_family = libc::AF_INET as libc::sa_family_t;
        configure(&control, operation, |request| {
            request.ifr_ifru.ifru_addr = libc::sockaddr { sa_family, sa_data };
        })?;
    }
    configure(&control, libc::SIOCSIFTXQLEN, |request| {
        request.ifr_ifru.ifru_metric = DEVICE_QUEUE;
    })?;
    configure(&control, libc::SIOCSIFFLAGS, |request| {
        request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    })?;
    Ok(device)
}

fn configure(
    file: &impl AsRawFd,
    operation: libc::c_ulong,
    fill: impl FnOnce(&mut libc::ifreq),
) -> io::Result<()> {
    // SAFETY: all zeros is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (slot, &byte) in request.ifr_name.iter_mut().zip(DEVICE) {
        *slot = byte as libc::c_char;
    }
    fill(&mut request);
    // SAFETY: every operation used in this file takes one `ifreq` that holds no pointers.
    check(unsafe { libc::ioctl(file.as_raw_fd(), operation as _, &mut request) })
}

/// These settings belong to the calling thread's namespace.
fn limit_window(window: u64) -> io::Result<()> {
    let send = window.max(4096);
    let wmem = format!("4096 {} {send}", send.min(16_384));
    std::fs::write("/proc/sys/net/ipv4/tcp_wmem", wmem)?;
    // The receiver announces only part of its buffer.
    let receive = (window * 2).clamp(6 << 20, i32::MAX as u64);
    std::fs::write(
        "/proc/sys/net/ipv4/tcp_rmem",
        format!("4096 131072 {receive}"),
    )
}

fn check(status: libc::c_int) -> io::Result<()> {
    if status < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

fn explain(step: &'static str) -> impl Fn(io::Error) -> io::Error {
    move |error| {
        let cause = match error.kind() {
            ErrorKind::PermissionDenied => {
                "needs network privileges (root, or CAP_SYS_ADMIN and CAP_NET_ADMIN)"
            }
            _ => "does not work on this system",
        };
        let message = format!(
            "packet mode {cause}: cannot {step}: {error}. Without --packets, the link needs none of this"
        );
        io::Error::new(error.kind(), message)
    }
}
