//! Peak resident memory, from Linux's `/proc`.

use std::fs;

use anyhow::{Context, Result};

/// A field of `/proc/PID/status`, as a number.
fn status(process: &str, field: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix(field))?;
    line.split_whitespace().next()?.parse().ok()
}

/// Some sandboxed kernels keep no peak; the present size stands in there.
fn peak(process: &str) -> Option<u64> {
    let kibibytes = status(process, "VmHWM:").or_else(|| status(process, "VmRSS:"))?;
    Some(kibibytes << 10)
}

pub fn own_peak() -> Result<u64> {
    peak("self").context("cannot read this process's memory from /proc")
}

/// The largest peak among the supervisor's children, which is that of the worker in use.
pub fn worker_peak(supervisor: u32) -> Result<u64> {
    let processes = fs::read_dir("/proc")?.flatten();
    let processes = processes.filter_map(|entry| entry.file_name().into_string().ok());
    let children = processes.filter(|process| status(process, "PPid:") == Some(supervisor.into()));
    let largest = children.filter_map(|child| peak(&child)).max();
    largest.with_context(|| format!("process {supervisor} has no worker"))
}
