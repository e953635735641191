//! Finds out which paths a confined process is denied, for the operator's sake.
//!
//! Landlock tells only the audit log. So a seccomp filter holds each `openat` while another thread,
//! confined alike, tries the same path. This runs only in a worker that never gets a session.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};

pub struct Denials(Arc<Mutex<BTreeSet<String>>>);

impl Denials {
    /// Watches the calling thread and those that it starts from now on.
    pub fn watch() -> io::Result<Self> {
        let denied = Arc::new(Mutex::default());
        // The hand-over waits until the thread runs. Starting takes the dynamic loader's lock,
        // which a `dlopen` keeps while its `openat` is held for this very thread.
        let (hand_over, listener) = mpsc::sync_channel(0);
        // Started before the filter, so that its own calls are not held.
        std::thread::Builder::new().spawn({
            let denied = denied.clone();
            move || {
                if let Ok(listener) = listener.recv() {
                    while try_next(&listener, &denied) {}
                }
            }
        })?;
        let _ = hand_over.send(hold_opens()?);
        Ok(Self(denied))
    }

    pub fn describe(&self) -> String {
        let paths: Vec<String> = self.0.lock().iter().take(40).cloned().collect();
        if paths.is_empty() {
            return "confinement denied it no path".into();
        }
        format!(
            "confinement denied it {} (see `workers.read_paths` and `workers.write_paths`)",
            paths.join(", ")
        )
    }
}

/// Returns the descriptor on which the held calls arrive.
fn hold_opens() -> io::Result<OwnedFd> {
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_openat as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    let (mode, flags) = (
        libc::SECCOMP_SET_MODE_FILTER,
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER,
    );
    // SAFETY: `program` points to `len` steps, which the kernel copies before it returns.
    match unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the call has just made this descriptor, and nothing else owns it.
        listener => Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) }),
    }
}

/// Returns false once the watched threads are gone.
fn try_next(listener: &OwnedFd, denied: &Mutex<BTreeSet<String>>) -> bool {
    let listener = listener.as_raw_fd();
    // SAFETY: the struct holds only integers, and the kernel wants it zeroed.
    let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: this request fills one `seccomp_notif`.
    if unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) } != 0 {
        return io::Error::last_os_error().kind() == io::ErrorKind::Interrupted;
    }
    let [_, path, flags, ..] = call.data.args;
    if path != 0 {
        // SAFETY: the caller is a thread of this process, held inside `openat` with this string.
        let path = unsafe { CStr::from_ptr(path as *const libc::c_char) };
        let access = OFlags::from_bits_retain(flags as u32) & OFlags::ACCMODE;
        let attempt = rustix::fs::open(path, access | OFlags::NONBLOCK, Mode::empty());
        if attempt.err() == Some(rustix::io::Errno::ACCESS) {
            let purpose = if access.is_empty() { "" } else { " to write" };
            let path = path.to_string_lossy();
            denied.lock().insert(format!("{path}{purpose}"));
        }
    }
    let go_on = libc::seccomp_notif_resp {
        id: call.id,
        val: 0,
        error: 0,
        flags: libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
    };
    // SAFETY: this request reads one `seccomp_notif_resp`.
    unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &go_on) };
    true
}
