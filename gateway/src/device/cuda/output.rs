//! The driver prints a kernel's `printf` and `assert` text on this process's standard output and
//! error. Both are pointed at a file in memory, from which the text goes to the client.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsRawFd;

pub(super) struct Capture(File);

impl Capture {
    pub fn begin() -> io::Result<Self> {
        let file = anonymous_file()?;
        for descriptor in [libc::STDOUT_FILENO, libc::STDERR_FILENO] {
            // SAFETY: both descriptors stay open, and nothing in a worker owns these two.
            if unsafe { libc::dup2(file.as_raw_fd(), descriptor) } < 0 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(Self(file))
    }

    pub fn take(&mut self) -> io::Result<Vec<u8>> {
        // SAFETY: a null stream asks the C library to flush all of its own.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        let mut text = Vec::new();
        // The three descriptors share one position.
        if self.0.stream_position()? > 0 {
            self.0.rewind()?;
            self.0.read_to_end(&mut text)?;
            self.0.set_len(0)?;
            self.0.rewind()?;
        }
        Ok(text)
    }
}

#[cfg(target_os = "linux")]
fn anonymous_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("device-output", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

#[cfg(not(target_os = "linux"))]
fn anonymous_file() -> io::Result<File> {
    Err(io::Error::new(
        io::ErrorKind::Unsupported,
        "the CUDA device runs on Linux only",
    ))
}
