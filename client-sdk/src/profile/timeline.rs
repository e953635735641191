//! When things happened, and the trace file that shows it.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, BufWriter, Write};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::line::WaitKind;
use super::{Profile, SessionId};

/// About 20 MB of memory.
pub(super) const MAX_SPANS: usize = 200_000;

/// A stretch of time in which a thread waited, or in which the GPU had work.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Span {
    pub(super) session: SessionId,
    pub(super) start_ns: u64,
    pub(super) length_ns: u64,
    pub(super) what: What,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum What {
    Wait {
        kind: WaitKind,
        file: std::borrow::Cow<'static, str>,
        line: u32,
        thread: u32,
        gpu_ns: u64,
    },
    Gpu {
        launches: u64,
    },
}

impl Span {
    /// When it began, by the client's clock.
    pub fn start(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.start_ns)
    }

    /// How long it lasted.
    pub fn duration(&self) -> Duration {
        Duration::from_nanos(self.length_ns)
    }

    /// Whether a thread of the program waited.
    pub fn is_wait(&self) -> bool {
        matches!(self.what, What::Wait { .. })
    }

    /// Whether the GPU had work.
    pub fn is_gpu(&self) -> bool {
        matches!(self.what, What::Gpu { .. })
    }
}

/// Numbers this process's threads from 1, in the order that they first wait.
pub(super) fn thread_number() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    thread_local!(static NUMBER: u32 = NEXT.fetch_add(1, Ordering::Relaxed));
    NUMBER.try_with(|number| *number).unwrap_or(0)
}

impl Profile {
    /// Writes the [timeline](Self::timeline) as a JSON trace that Perfetto opens. Its times count
    /// from [`start`](Self::start).
    pub fn write_trace(&self, out: impl Write) -> io::Result<()> {
        let mut out = BufWriter::new(out);
        write!(out, "{{\"traceEvents\":[")?;
        let mut separator = "";
        let mut emit = |event: serde_json::Value| {
            write!(out, "{}\n{event}", std::mem::replace(&mut separator, ","))
        };
        let origin = self.start_ns();
        let micros = |nanos: u64| nanos as f64 / 1e3;
        // Perfetto takes equal thread ids for one thread, even in different processes.
        let mut tracks = HashMap::new();
        let mut processes = BTreeSet::new();
        for span in &self.spans {
            let SessionId { process, number } = span.session;
            let (track, name, args) = match &span.what {
                What::Wait {
                    kind,
                    file,
                    line,
                    thread,
                    gpu_ns,
                } => (
                    format!("client thread {thread}"),
                    format!("{} {file}:{line}", kind.name()),
                    json!({
                        "gpu_us": micros(*gpu_ns),
                        "network_us": micros(span.length_ns.saturating_sub(*gpu_ns)),
                    }),
                ),
                What::Gpu { launches } => (
                    format!("device of session {number}"),
                    "busy".into(),
                    json!({ "launches": launches }),
                ),
            };
            if processes.insert(process) {
                emit(json!({"ph": "M", "name": "process_name", "pid": process,
                    "args": {"name": "program"}}))?;
            }
            // Above any process id, which Perfetto would take for that process's main thread.
            let unused = (1 << 23) + tracks.len();
            let tid = *tracks.entry((process, track.clone())).or_insert(unused);
            if tid == unused {
                emit(
                    json!({"ph": "M", "name": "thread_name", "pid": process, "tid": tid,
                    "args": {"name": track}}),
                )?;
            }
            let category = if span.is_gpu() { "device" } else { "client" };
            emit(
                json!({"ph": "X", "cat": category, "name": name, "pid": process, "tid": tid,
                "ts": micros(span.start_ns.saturating_sub(origin)), "dur": micros(span.length_ns),
                "args": args}),
            )?;
        }
        writeln!(out, "\n]}}")?;
        out.flush()
    }
}
