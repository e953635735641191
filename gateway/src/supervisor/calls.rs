//! Answers one worker's calls: on the ledger, the compiler and its tenant's cache.
//!
//! Each session has a thread for this, since the worker waits and the disk may be slow.

use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use farwarp_protocol::Code;
use farwarp_protocol::limits::CHUNK_BYTES;

use super::Supervisor;
use super::process::Worker;
use crate::cache::Shelf;
use crate::config::Tenant;
use crate::ipc;
use crate::session::Settings;
use crate::worker::message::{Call, Failure, Order, Services};

struct Clerk {
    supervisor: Arc<Supervisor>,
    socket: UnixStream,
    session: u64,
    tenant: Tenant,
    module_bytes: u64,
    shelf: Option<Arc<Shelf>>,
    compiling: Arc<AtomicBool>,
}

/// Starts the worker's session. The flag that it returns is set while the session compiles.
pub fn start(
    supervisor: &Arc<Supervisor>,
    settings: &Settings,
    tenant: &Tenant,
    worker: &Worker,
) -> io::Result<Arc<AtomicBool>> {
    let (socket, theirs) = UnixStream::pair()?;
    // Room for whole chunks lets the worker go on while the last one is written.
    let _ = rustix::net::sockopt::set_socket_send_buffer_size(&theirs, 2 * CHUNK_BYTES);
    let _ = rustix::net::sockopt::set_socket_send_buffer_size(&socket, 2 * CHUNK_BYTES);
    let cache = supervisor.cache.as_ref();
    let cache = cache.filter(|_| supervisor.policy().config.quota_of(tenant).cache > 0);
    let job_bytes = (settings.module_bytes as usize).max(CHUNK_BYTES);
    let compiler = supervisor.compiler.as_ref();
    let services = Services {
        compiler: compiler.map(|_| job_bytes).map_err(String::clone),
        cache: cache.is_some(),
    };
    worker.order_with(&Order::Start(Box::new(settings.clone()), services), theirs)?;

    let compiling = Arc::<AtomicBool>::default();
    let clerk = Clerk {
        supervisor: supervisor.clone(),
        socket,
        session: settings.session,
        tenant: tenant.clone(),
        module_bytes: settings.module_bytes,
        shelf: cache.map(|cache| cache.shelf(tenant)),
        compiling: compiling.clone(),
    };
    // The runtime waits for these threads when it stops, so no compiler outlives it.
    tokio::task::spawn_blocking(move || clerk.serve(job_bytes));
    Ok(compiling)
}

impl Clerk {
    /// Ends with an error when the worker is gone.
    fn serve(&self, payload_limit: usize) -> io::Result<()> {
        let mut calls = BufReader::new(&self.socket);
        let mut has_warned = false;
        loop {
            let (call, payload) = ipc::receive(&mut calls, payload_limit)?;
            if let Call::Cache = call {
                if let (Err(error), false) = (self.keep(&payload), has_warned) {
                    tracing::warn!(session = self.session, %error, "cannot write to the cache");
                    has_warned = true;
                }
                continue;
            }
            match self.answer(call, &payload) {
                Ok((number, bytes)) => ipc::send(&self.socket, &Ok::<_, Failure>(number), &bytes),
                Err(failure) => ipc::send(&self.socket, &Err::<u64, _>(failure), &[]),
            }?;
        }
    }

    fn answer(&self, call: Call, payload: &[u8]) -> Result<(u64, Vec<u8>), Failure> {
        let (supervisor, id) = (&self.supervisor, self.session);
        let config = &supervisor.policy().config;
        let ledger = || supervisor.ledger.lock();
        match call {
            Call::Reserve(resource, amount) => ledger()
                .reserve(id, resource, amount, config)
                .map_err(|why| Failure::new(Code::QUOTA_EXCEEDED, why))?,
            Call::Release(resource, amount) => ledger().release(id, resource, amount),
            Call::Room(resource) => return Ok((ledger().room(id, resource, config), Vec::new())),
            Call::Closing => {
                ledger().begin_closing(id, config);
                supervisor.departures.send_replace(());
            }
            Call::Compile => return Ok((0, self.compile(payload)?)),
            Call::Cached(hash) => {
                let entry = self.shelf.as_ref().and_then(|shelf| shelf.get(hash));
                return Ok((0, entry.ok_or(Failure::new(Code::NOT_FOUND, ""))?));
            }
            Call::Cache => {}
        }
        Ok((0, Vec::new()))
    }

    fn keep(&self, bytes: &[u8]) -> io::Result<()> {
        let quota = self.supervisor.policy().config.quota_of(&self.tenant).cache;
        let shelf = self.shelf.as_ref();
        shelf.map_or(Ok(()), |shelf| shelf.put(bytes, quota))
    }

    fn compile(&self, job: &[u8]) -> Result<Vec<u8>, Failure> {
        let compiler = self.supervisor.compiler.as_ref();
        let compiler = compiler.map_err(|why| Failure::new(Code::UNSUPPORTED, why))?;
        self.compiling.store(true, Ordering::Relaxed);
        let image = compiler.compile(job, self.module_bytes, self.socket.as_fd());
        self.compiling.store(false, Ordering::Relaxed);
        image
    }
}
