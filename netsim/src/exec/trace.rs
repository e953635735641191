//! The trace for Perfetto: the SDK's client and device tracks, with the link's added.

use std::io::Write;
use std::path::Path;
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use farwarp::profile::Profile;
use farwarp_netsim::link::{Activity, Direction};
use serde_json::json;

use crate::output_file::OutputFile;

pub struct TraceFile(OutputFile);

impl TraceFile {
    pub fn open(path: &Path) -> Result<Self> {
        ensure!(
            path != "-",
            "--trace needs a file, since standard output is the program's"
        );
        OutputFile::open("--trace", path).map(Self)
    }

    pub fn name(&self) -> String {
        self.0.name()
    }

    pub fn write(mut self, profile: &Profile, link: &[Activity]) -> Result<()> {
        self.0.write(&render(profile, link)?)
    }
}

fn render(profile: &Profile, link: &[Activity]) -> Result<Vec<u8>> {
    let mut trace = Vec::new();
    profile.write_trace(&mut trace)?;
    let end_of_events = trace.iter().rposition(|&byte| byte == b']');
    let closing = trace.split_off(end_of_events.context("the SDK's trace has no event list")?);

    let (now, since_start) = (
        Instant::now(),
        SystemTime::now().duration_since(profile.start()),
    );
    let now_micros = since_start.unwrap_or_default().as_secs_f64() * 1e6;
    let micros = |at: Instant| {
        let micros = now_micros + ((at - now).as_secs_f64() - (now - at).as_secs_f64()) * 1e6;
        (micros.max(0.0) * 1e3).round() / 1e3
    };
    let pid = std::process::id();
    let mut separator = if profile.timeline().next().is_some() {
        ","
    } else {
        ""
    };
    let mut emit = |mut event: serde_json::Value| {
        (event["pid"], event["tid"]) = (pid.into(), pid.into());
        writeln!(trace, "{}{event}", std::mem::replace(&mut separator, ","))
    };
    emit(json!({"ph": "M", "name": "process_name", "args": {"name": "link"}}))?;
    emit(json!({"ph": "M", "name": "thread_name", "args": {"name": "events"}}))?;
    for (id, &activity) in link.iter().enumerate() {
        let (name, at) = match activity {
            Activity::Connect(at) => ("connect", at),
            Activity::Cut(at) => ("cut", at),
            Activity::Loss(at) => ("loss", at),
            Activity::Transit {
                direction,
                sent,
                arrived,
                bytes,
            } => {
                // Transits overlap without nesting, which only asynchronous events may do.
                let id = json!({ "local": format!("{id:#x}") });
                let name = if direction == Direction::Up {
                    "up"
                } else {
                    "down"
                };
                emit(
                    json!({"ph": "b", "cat": "link", "name": name, "id2": id, "ts": micros(sent),
                    "args": {"bytes": bytes}}),
                )?;
                emit(json!({"ph": "e", "cat": "link", "name": name, "id2": id,
                    "ts": micros(arrived)}))?;
                continue;
            }
        };
        emit(json!({"ph": "i", "cat": "link", "name": name, "s": "t", "ts": micros(at)}))?;
    }
    trace.extend(closing);
    Ok(trace)
}
