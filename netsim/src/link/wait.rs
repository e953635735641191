//! Waits that end on time, and that another thread can call off.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// A sleep overshoots by about 100 µs, so an exact wait spins for its last stretch.
const SPIN: Duration = Duration::from_micros(200);

/// Arrivals this close together make a stream, which is not worth spinning for.
const DENSE: Duration = Duration::from_millis(2);

/// The wait was called off.
#[derive(Debug)]
pub(super) struct Stopped;

/// Ends every wait made through it, now and later, once it is raised.
pub(super) struct Stop {
    raised: AtomicBool,
    /// Closing the write end is what wakes threads in `poll`.
    writer: Mutex<Option<PipeWriter>>,
    reader: PipeReader,
    sleepers: Condvar,
}

impl Stop {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        Ok(Self {
            raised: AtomicBool::new(false),
            writer: Mutex::new(Some(writer)),
            reader,
            sleepers: Condvar::new(),
        })
    }

    /// Returns whether this call was the first.
    pub fn raise(&self) -> bool {
        self.raised.store(true, Ordering::SeqCst);
        let first = self.writer.lock().take().is_some();
        self.sleepers.notify_all();
        first
    }

    pub fn check(&self) -> Result<(), Stopped> {
        if self.raised.load(Ordering::SeqCst) {
            return Err(Stopped);
        }
        Ok(())
    }

    /// Returns at `deadline` or a little after.
    pub fn sleep_until(&self, deadline: Instant) -> Result<(), Stopped> {
        let mut writer = self.writer.lock();
        while writer.is_some() && Instant::now() < deadline {
            self.sleepers.wait_until(&mut writer, deadline);
        }
        self.check()
    }

    /// Returns within microseconds of `deadline`, and never before it. If the `next` arrival is
    /// close behind, it hides this one's lateness, and a plain sleep does.
    pub fn sleep_until_arrival(
        &self,
        deadline: Instant,
        next: Option<Instant>,
    ) -> Result<(), Stopped> {
        if next.is_some_and(|next| (deadline + SPIN..deadline + DENSE).contains(&next)) {
            return self.sleep_until(deadline);
        }
        self.sleep_until(deadline.checked_sub(SPIN).unwrap_or(deadline))?;
        while Instant::now() < deadline {
            std::hint::spin_loop();
        }
        Ok(())
    }

    pub fn wait_readable(&self, file: &impl AsFd) -> Result<(), Stopped> {
        self.poll(file, libc::POLLIN)
    }

    pub fn wait_writable(&self, file: &impl AsFd) -> Result<(), Stopped> {
        self.poll(file, libc::POLLOUT)
    }

    /// May return early; callers try their operation and come back.
    fn poll(&self, file: &impl AsFd, events: libc::c_short) -> Result<(), Stopped> {
        let watch = |fd, events| libc::pollfd {
            fd,
            events,
            revents: 0,
        };
        let mut watched = [
            watch(file.as_fd().as_raw_fd(), events),
            watch(self.reader.as_raw_fd(), libc::POLLIN),
        ];
        // SAFETY: the count is the length of `watched`, which outlives the call.
        unsafe { libc::poll(watched.as_mut_ptr(), watched.len() as libc::nfds_t, -1) };
        self.check()
    }
}

/// Stops Linux from delaying this thread's timers by 50 µs to batch them.
pub(super) fn sharpen_timers() {
    #[cfg(target_os = "linux")]
    // SAFETY: this option takes a number, not a pointer.
    unsafe {
        libc::prctl(libc::PR_SET_TIMERSLACK, 1 as libc::c_ulong);
    }
}
