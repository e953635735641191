//! A gateway inside another program.

use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use crate::config::Config;
use crate::supervisor::{self, Devices, Supervisor};

/// A gateway that runs on threads of this process, until it is dropped.
///
/// Its workers are the current executable, so `main` must begin with
/// [`run_helper_if_asked`](crate::run_helper_if_asked). It handles no signal and has no admin
/// socket, and Ctrl-C at a terminal does not reach its workers.
///
/// ```no_run
/// use farwarp_gateway::{Config, DeviceKind, Gateway};
///
/// fn main() -> anyhow::Result<()> {
///     farwarp_gateway::run_helper_if_asked();
///     let gateway = Gateway::start(Config::embedded(DeviceKind::Auto))?;
///     println!("{} serves {}", gateway.url(), gateway.devices().names[0]);
///     Ok(())
/// }
/// ```
pub struct Gateway {
    supervisor: Arc<Supervisor>,
    runtime: Handle,
    /// Dropping the sender stops the thread.
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Gateway {
    /// Returns once a client could connect and find a warm worker.
    pub fn start(config: Config) -> Result<Self> {
        let (report, started) = mpsc::channel();
        let (stop, stopped) = oneshot::channel();
        let runtime = supervisor::runtime()?;
        let handle = runtime.handle().clone();
        // A thread of its own, since the caller may be inside another runtime.
        let thread = std::thread::Builder::new().name("gateway".into());
        let thread = thread.spawn(move || {
            runtime.block_on(async {
                let outcome = Supervisor::start(Box::new(move || Ok(config.clone()))).await;
                let supervisor = outcome.as_ref().ok().cloned();
                let _ = report.send(outcome);
                if let Some(supervisor) = supervisor {
                    let _ = stopped.await;
                    supervisor.stop().await;
                }
            });
        })?;
        match started.recv().context("the gateway's thread died")? {
            Ok(supervisor) => Ok(Self {
                supervisor,
                runtime: handle,
                running: Some((stop, thread)),
            }),
            Err(error) => {
                let _ = thread.join();
                Err(error)
            }
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.supervisor.address
    }

    pub fn url(&self) -> String {
        self.supervisor.url()
    }

    pub fn devices(&self) -> &Devices {
        &self.supervisor.devices
    }

    /// Blocks until no worker is starting. Each new session starts the next warm worker, whose
    /// context would disturb a measurement made meanwhile.
    pub fn settle(&self) {
        let (supervisor, (settled, wait)) = (self.supervisor.clone(), mpsc::channel());
        self.runtime.spawn(async move {
            supervisor.pool.settle().await;
            settled.send(())
        });
        let _ = wait.recv();
    }
}

/// Ends the sessions, telling their clients, and returns when every worker is gone.
impl Drop for Gateway {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
