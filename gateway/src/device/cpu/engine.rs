//! The device's thread, and what it shares with the session's.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::thread::{JoinHandle, Thread};
use std::time::Instant;

use farwarp_ptx_vm::{Memory, limits};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::action::{Action, Runner, State, Turn};
use crate::device::{DeviceError, DeviceResult, STAGING_BYTES};

/// `CUDA_ERROR_LAUNCH_FAILED`.
pub(super) const LAUNCH_FAILED: u32 = 719;

#[derive(Default)]
struct Mailbox {
    /// Each with the number of its stream.
    actions: Vec<(u64, Action)>,
    stop: bool,
}

pub(super) struct Shared {
    mailbox: Mutex<Mailbox>,
    has_mail: Condvar,
    fault: OnceLock<DeviceError>,
    /// The device's thread holds it while it works, and lets others in between slices.
    pub memory: Mutex<Memory>,
    pub staging: Mutex<Vec<u8>>,
    pub output: Mutex<Vec<u8>>,
    /// Who to unpark on progress.
    pub host: Mutex<Option<Thread>>,
}

impl Shared {
    pub fn new() -> Self {
        Self {
            mailbox: Mutex::default(),
            has_mail: Condvar::new(),
            fault: OnceLock::new(),
            memory: Mutex::default(),
            staging: Mutex::new(vec![0; STAGING_BYTES]),
            output: Mutex::default(),
            host: Mutex::default(),
        }
    }

    pub fn health(&self) -> DeviceResult<()> {
        self.fault.get().cloned().map_or(Ok(()), Err)
    }

    pub fn send(&self, stream: u64, action: Action) -> DeviceResult<()> {
        self.health()?;
        self.mailbox.lock().actions.push((stream, action));
        self.has_mail.notify_one();
        Ok(())
    }

    pub fn stop(&self) {
        self.mailbox.lock().stop = true;
        self.has_mail.notify_one();
    }

    pub fn wake_host(&self) {
        if let Some(host) = &*self.host.lock() {
            host.unpark();
        }
    }

    /// Like CUDA's buffer, it drops what does not fit until the host has collected the rest.
    pub fn print(&self, text: &str) {
        let mut output = self.output.lock();
        if output.len() < limits::OUTPUT_BYTES {
            output.extend_from_slice(text.as_bytes());
        }
    }

    fn fail(&self, error: DeviceError) {
        self.fault.get_or_init(|| error);
        self.wake_host();
    }
}

/// Starts the device's thread. If it cannot start or it dies, the device has a fault.
pub(super) fn spawn(shared: &Arc<Shared>, seed: Option<u64>) -> Option<JoinHandle<()>> {
    let own = shared.clone();
    let body = move || match catch_unwind(AssertUnwindSafe(|| run(&own, seed))) {
        Ok(Ok(())) => {}
        Ok(Err(fault)) => own.fail(fault),
        Err(_) => own.fail(DeviceError::fault(
            LAUNCH_FAILED,
            "the CPU device met an internal error",
        )),
    };
    let spawned = std::thread::Builder::new()
        .name("cpu-device".into())
        .spawn(body);
    let report = |error| {
        shared.fail(DeviceError::fault(
            LAUNCH_FAILED,
            format!("the CPU device cannot start its thread: {error}"),
        ))
    };
    spawned.map_err(report).ok()
}

/// A stream that has unfinished work.
struct Stream {
    number: u64,
    actions: VecDeque<Action>,
    /// Of the first action.
    state: State,
}

impl Stream {
    fn advance(&mut self, runner: &mut Runner<'_>) -> DeviceResult<Turn> {
        let Some(action) = self.actions.front() else {
            return Ok(Turn::Finished);
        };
        let turn = action.advance(&mut self.state, runner)?;
        if turn != Turn::Finished {
            return Ok(turn);
        }
        self.actions.pop_front();
        self.state = State::default();
        Ok(if self.actions.is_empty() {
            Turn::Finished
        } else {
            Turn::Advanced
        })
    }
}

fn run(shared: &Shared, seed: Option<u64>) -> DeviceResult<()> {
    let mut runner = Runner::new(shared, seed);
    let mut streams = VecDeque::<Stream>::new();
    let mut arrived = Vec::new();
    loop {
        {
            let mut mailbox = shared.mailbox.lock();
            if mailbox.stop {
                return Ok(());
            }
            std::mem::swap(&mut mailbox.actions, &mut arrived);
        }
        for (number, action) in arrived.drain(..) {
            let index = streams
                .iter()
                .position(|stream| stream.number == number)
                .unwrap_or_else(|| {
                    streams.push_back(Stream {
                        number,
                        actions: VecDeque::new(),
                        state: State::default(),
                    });
                    streams.len() - 1
                });
            streams[index].actions.push_back(action);
        }
        match runner.advance_one(&mut streams, Stream::advance)?.0 {
            Turn::Idle(until) => {
                let pause = runner.pause_before_work();
                MutexGuard::unlocked(&mut runner.memory, || {
                    wait_for_mail(shared, until);
                    if let (Some(pause), None) = (pause, until) {
                        std::thread::sleep(pause);
                    }
                });
            }
            Turn::Advanced | Turn::Finished => MutexGuard::bump(&mut runner.memory),
        }
    }
}

fn wait_for_mail(shared: &Shared, until: Option<Instant>) {
    let mut mailbox = shared.mailbox.lock();
    let is_empty = |mailbox: &mut Mailbox| mailbox.actions.is_empty() && !mailbox.stop;
    match until {
        Some(until) => drop(
            shared
                .has_mail
                .wait_while_until(&mut mailbox, is_empty, until),
        ),
        None => shared.has_mail.wait_while(&mut mailbox, is_empty),
    }
}
