//! What a workload is, and the list of them.

use std::any::Any;
use std::net::SocketAddr;

use anyhow::Result;

use crate::gpu::{Local, Remote};
use crate::pace::Pace;
use crate::{fluid, launch, steering, transfer};

/// Every workload. The first is the default.
pub static WORKLOADS: &[&Workload] = &[
    &launch::WORKLOAD,
    &steering::WORKLOAD,
    &transfer::WORKLOAD,
    &fluid::WORKLOAD,
];

/// One piece of work, and the ways of writing it that are compared.
pub struct Workload {
    pub name: &'static str,
    /// The work at full size, in words.
    pub describe: fn(&Size) -> String,
    pub patterns: &'static [Pattern],
}

/// One way of writing a workload. Its length is counted in units of its own choosing, such as
/// launches, steps or bytes, and it can stop after any number of them.
pub struct Pattern {
    pub name: &'static str,
    /// What it does, in a few words.
    pub about: &'static str,
    /// The pattern whose native run this one is compared with, usually itself.
    pub twin: &'static str,
    pub waits: Waits,
    /// Whether the session may merge steering calls.
    pub merging: bool,
    /// Whether each program loads its kernels afresh. If not, a session would keep automatic
    /// graphs from one to the next, so every timed run needs a new session.
    pub reloads: bool,
    /// Units at full size.
    pub units: fn(&Size) -> u64,
    /// Units in the shortest run worth timing.
    pub pilot: u64,
    pub remote: fn(&Remote, &Size) -> Result<Box<dyn Program>>,
    pub native: fn(&Native, &Size) -> Result<Box<dyn Program>>,
}

/// Whether a pattern keeps in step with the device, so that its own clock shows how far that is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waits {
    /// It waits in `synchronize`, and so runs ahead when that is deferred.
    InSyncs,
    /// It waits for reads or events, under either policy.
    Always,
    /// It runs ahead, and pays for one round trip at the end.
    AtTheEnd,
}

/// A pattern that is set up on a device: modules loaded, input uploaded, everything warm.
pub trait Program {
    /// Whatever set-up depends on the length of the next run. It is not timed.
    fn ready(&mut self, _units: u64) -> Result<()> {
        Ok(())
    }

    /// The timed part. Does the units that `pace` allows, and returns once they are known to be
    /// finished. A program that only serves as a pilot is run several times.
    fn run(&mut self, pace: &mut Pace) -> Result<()>;

    /// Kernel launches asked for by all runs so far, those inside graphs included.
    fn launches(&self) -> u64;

    /// Payload moved by the last run, for patterns that measure that.
    fn bytes(&self) -> Option<u64> {
        None
    }

    /// Reads the results back, and says what is wrong with them, if anything.
    fn check(&mut self) -> Result<Option<String>>;
}

/// Puts the row's link in front of a service. Gives the address to dial, and what keeps it open.
pub type Detour<'a> = &'a dyn Fn(SocketAddr) -> Result<(SocketAddr, Box<dyn Any>)>;

/// What a native twin has to work with.
pub struct Native<'a> {
    pub device: &'a Local,
    pub detour: Detour<'a>,
}

/// How large the workloads are at full size. Every number is at least 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Size {
    pub steps: u64,
    /// Launches in a step.
    pub kernels: u64,
    pub jobs: u64,
    /// What one kernel covers: the whole array for `launch`, a request's row for `steering`,
    /// the grid for `fluid`. Without it, each workload chooses one that suits the device.
    pub floats: Option<u32>,
    /// Requests in a steering batch.
    pub requests: u32,
    /// Bytes in a transfer.
    pub bytes: u64,
    /// Whether kernels are interpreted on the CPU.
    pub interpreted: bool,
}

/// Writes a count with commas: `500,000`.
pub fn grouped(count: u64) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}

/// Writes a count with its noun: `1 step`, `1,000 steps`.
pub(crate) fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", grouped(count), if count == 1 { one } else { many })
}
