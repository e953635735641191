//! One client's session inside a worker process: its socket, its commands and its device.
//!
//! Two threads do the work. The socket's thread moves messages and keeps the connection alive. The
//! executor's thread validates commands and drives the device, so a driver call that blocks never
//! stalls the socket. While the executor spins, it works the socket itself.

#[cfg(any(test, feature = "fuzzing"))]
mod audit;
mod auto_graph;
mod executor;
mod host;
mod ledger;
mod memory;
mod replies;
mod shared;
mod socket;
mod staging;
mod table;
#[cfg(test)]
mod tests;

use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::thread;

use farwarp_protocol::Code;
use farwarp_protocol::reply::DeviceFacts;
use farwarp_transport::{Channel, Role};
use serde::{Deserialize, Serialize};

use crate::device::cpu::{CpuDevice, CpuOptions};
use crate::device::cuda::CudaDevice;
use crate::device::{Device, DeviceError, DeviceResult};
#[cfg(any(test, feature = "fuzzing"))]
pub use audit::fuzz_one;
use executor::Executor;
pub use host::{Ending, Host, Resource, Settings, Status, Target, WAIT_BUCKETS};
use shared::Shared;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceChoice {
    Cuda {
        ordinal: u32,
    },
    /// With a seed, the streams interleave by it.
    Cpu {
        ordinal: u32,
        seed: Option<u64>,
    },
}

/// An open device that waits for a client.
pub struct Warm {
    facts: DeviceFacts,
    shared: Arc<Shared>,
    executor: mpsc::Sender<(Settings, Box<dyn Host>)>,
    socket: mpsc::Sender<Settings>,
}

impl Warm {
    /// Does all the slow work of starting a session.
    pub fn open(choice: DeviceChoice) -> DeviceResult<Self> {
        match choice {
            DeviceChoice::Cuda { ordinal } => Self::open_with(move || CudaDevice::open(ordinal)),
            DeviceChoice::Cpu { ordinal, seed } => Self::open_with(move || {
                Ok(CpuDevice::new(CpuOptions {
                    ordinal,
                    seed,
                    ..CpuOptions::default()
                }))
            }),
        }
    }

    fn open_with<D: Device>(
        open: impl FnOnce() -> DeviceResult<D> + Send + 'static,
    ) -> DeviceResult<Self> {
        let unavailable = |cause: &dyn std::fmt::Display| {
            DeviceError::new(
                Code::UNAVAILABLE,
                format!("the worker could not start: {cause}"),
            )
        };
        let (channel, sender) =
            farwarp_transport::channel(Role::Gateway).map_err(|error| unavailable(&error))?;
        let (inbox, messages) = mpsc::channel();
        let shared = Arc::new(Shared::new(sender, channel.helper(), inbox));
        let (opened, facts) = mpsc::channel();
        let (executor, start) = mpsc::channel();

        let executor_shared = shared.clone();
        let run_executor = move || match open() {
            Ok(device) => {
                let _ = opened.send(Ok(device.facts().clone()));
                if let Ok((settings, host)) = start.recv() {
                    let _report_panic = executor_shared.finish_on_panic();
                    Executor::new(device, settings, host, executor_shared.clone()).run(&messages);
                }
            }
            Err(error) => drop(opened.send(Err(error))),
        };
        let thread = thread::Builder::new()
            .name("executor".into())
            .spawn(run_executor);
        let thread = thread
            .map_err(|error| unavailable(&error))?
            .thread()
            .clone();
        let facts = facts
            .recv()
            .map_err(|_| unavailable(&"opening the device panicked"))??;
        let socket =
            spawn_socket(channel, shared.clone(), thread).map_err(|error| unavailable(&error))?;
        Ok(Self {
            facts,
            shared,
            executor,
            socket,
        })
    }

    pub fn facts(&self) -> &DeviceFacts {
        &self.facts
    }

    /// Begins the session. The greeting waits for the first socket.
    pub fn start(self, mut settings: Settings, host: Box<dyn Host>) -> Session {
        settings.window_bytes = settings.window_bytes.max(Settings::MIN_WINDOW_BYTES);
        // Both threads wait for exactly this, so neither can be gone.
        let _ = self.socket.send(settings.clone());
        let _ = self.executor.send((settings, host));
        Session(self.shared)
    }
}

fn spawn_socket(
    channel: Channel,
    shared: Arc<Shared>,
    executor: thread::Thread,
) -> std::io::Result<mpsc::Sender<Settings>> {
    let (socket, start) = mpsc::channel();
    thread::Builder::new()
        .name("socket".into())
        .spawn(move || {
            if let Ok(settings) = start.recv() {
                socket::run(channel, &shared, &settings, &executor);
            }
        })?;
    Ok(socket)
}

/// A running session.
#[derive(Clone)]
pub struct Session(Arc<Shared>);

impl Session {
    /// Serves the client on `socket`, in place of any other. Its upgrade has been answered, and
    /// no frame has been read from it.
    pub fn attach(&self, socket: OwnedFd) {
        *self.0.new_socket.lock() = Some(socket);
        self.0.sender.wake();
    }

    /// Tells the client why the session is over, and finishes it.
    pub fn end(&self, ending: Ending) {
        self.0.finish(ending);
    }

    pub fn status(&self) -> Status {
        self.0.status()
    }

    /// Blocks until the session is over and the client has been told. The process should then
    /// exit without running destructors, since the device may still be stuck in a kernel.
    pub fn wait(&self) -> Ending {
        self.0.over.wait().clone()
    }
}
