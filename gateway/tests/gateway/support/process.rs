//! Facts about the processes that a test started.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use farwarp::driver::CudaContext;
use rustix::process::{Pid, Signal, kill_process};

use super::MIB;

/// `pid` must be a worker of the test's own gateway.
pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// One field of `/proc/PID/status`, or None if there is no such process.
#[cfg(target_os = "linux")]
pub fn status(pid: u32, field: &str) -> Option<String> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let mut fields = status.lines().filter_map(|line| line.split_once(':'));
    fields.find_map(|(name, value)| (name == field).then(|| value.trim().into()))
}

/// An orphan stays a zombie where nothing reaps it.
#[cfg(target_os = "linux")]
pub fn is_alive(pid: u32) -> bool {
    status(pid, "State").is_some_and(|state| !state.starts_with('Z'))
}

#[cfg(target_os = "linux")]
pub fn resident_bytes(pid: u32) -> u64 {
    let resident = status(pid, "VmRSS").unwrap();
    resident.trim_end_matches(" kB").parse::<u64>().unwrap() << 10
}

#[cfg(target_os = "linux")]
pub fn descriptors(pid: u32) -> usize {
    std::fs::read_dir(format!("/proc/{pid}/fd"))
        .unwrap()
        .count()
}

/// Zombies included.
#[cfg(target_os = "linux")]
pub fn children(parent: u32) -> Vec<u32> {
    let all = std::fs::read_dir("/proc").unwrap().flatten();
    all.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|pid| status(*pid, "PPid") == Some(parent.to_string()))
        .collect()
}

const VICTIM: &str = "FARWARP_TEST_VICTIM";

/// A client in a process of its own, which holds memory until dropping this kills it.
pub struct Victim(Child);

impl Victim {
    pub const BYTES: u64 = 16 * MIB;

    /// Runs the current test again in a new process, where [`Victim::play_if_asked`] takes over.
    pub fn start(test: &str, url: &str, token: Option<&str>) -> Self {
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args([test, "--exact", "--nocapture"])
            .envs([(VICTIM, "1"), ("FARWARP_URL", url)])
            .envs(token.map(|token| ("FARWARP_TOKEN", token)))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let victim = Self(child);
        assert!(
            lines.any(|line| line.unwrap().ends_with(VICTIM)),
            "the client failed"
        );
        victim
    }

    pub fn play_if_asked() {
        if std::env::var_os(VICTIM).is_some() {
            let stream = CudaContext::new(0).unwrap().default_stream();
            let _held = stream.alloc_zeros::<u8>(Self::BYTES as usize).unwrap();
            stream.synchronize().unwrap();
            println!("{VICTIM}");
            let _ = std::io::stdin().read_line(&mut String::new());
            std::process::exit(1);
        }
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
