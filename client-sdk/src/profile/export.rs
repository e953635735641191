//! Gets a profile to where `FARWARP_PROFILE` points, however the program ends.

use std::ffi::{OsStr, c_int};
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Profile, Recorder};

/// A program killed by a signal loses at most this much of its profile.
const WRITE_DELAY: Duration = Duration::from_millis(50);

static EXPORTING: Mutex<Vec<Weak<Recorder>>> = Mutex::new(Vec::new());
static WRITER: OnceLock<Writer> = OnceLock::new();

struct Writer {
    thread: Option<Thread>,
    process: u32,
}

pub(super) struct Export {
    out: Box<dyn Write + Send>,
    /// Data is written as the session runs; a report, once at its end.
    is_data: bool,
}

impl Export {
    pub fn open(target: &OsStr) -> io::Result<Self> {
        let path = Path::new(target);
        let out: Box<dyn Write + Send> = if target == "-" || target == "1" {
            Box::new(io::stderr())
        } else {
            let file = OpenOptions::new().create(true).append(true).open(path);
            Box::new(file.map_err(|error| {
                let path = path.display();
                let message = format!("cannot write FARWARP_PROFILE={path}: {error}");
                io::Error::new(error.kind(), message)
            })?)
        };
        let is_data = path.extension().is_some_and(|ending| ending == "jsonl");
        Ok(Self { out, is_data })
    }

    pub fn is_data(&self) -> bool {
        self.is_data
    }

    /// Uses one write, so that processes that share the file do not interleave.
    pub fn write(&mut self, profile: Profile) -> io::Result<()> {
        let bytes = if self.is_data {
            profile.into_json_line()?
        } else {
            format!("{profile}\n").into_bytes()
        };
        self.out.write_all(&bytes)
    }
}

unsafe extern "C" {
    fn atexit(callback: extern "C" fn()) -> c_int;
}

/// Has `recorder` written out when it has news, and when the process exits without dropping it.
pub(super) fn watch(recorder: &Arc<Recorder>) {
    let mut exporting = EXPORTING.lock();
    exporting.retain(|recorder| recorder.strong_count() > 0);
    exporting.push(Arc::downgrade(recorder));
    WRITER.get_or_init(|| {
        // SAFETY: the callback has the C signature, lives as long as the program and does not
        // unwind.
        unsafe { atexit(finish_all) };
        let writer = thread::Builder::new().name("farwarp-profile".into());
        let writer = writer.spawn(|| {
            loop {
                thread::park();
                thread::sleep(WRITE_DELAY);
                live().iter().for_each(|recorder| recorder.write_news());
            }
        });
        Writer {
            thread: writer.ok().map(|writer| writer.thread().clone()),
            process: std::process::id(),
        }
    });
}

pub(super) fn announce_news() {
    if let Some(thread) = WRITER.get().and_then(|writer| writer.thread.as_ref()) {
        thread.unpark();
    }
}

fn live() -> Vec<Arc<Recorder>> {
    EXPORTING.lock().iter().filter_map(Weak::upgrade).collect()
}

extern "C" fn finish_all() {
    // A forked child has copies of the recorders, and perhaps of their held locks.
    if WRITER
        .get()
        .is_some_and(|w| w.process == std::process::id())
    {
        live().iter().for_each(|recorder| recorder.finish());
    }
}
