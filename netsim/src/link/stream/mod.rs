//! The link as a TCP proxy, with TCP's handshake, window and resends modelled.

mod connection;
mod lane;
mod socket;

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::config::LinkConfig;
use super::meter::Meter;
use super::path::Wire;
use super::wait::{Stop, Stopped};

pub(super) type Dial = Box<dyn Fn() -> io::Result<TcpStream> + Send + Sync>;
pub(super) type Report = Box<dyn Fn(&io::Error) + Send + Sync>;

/// What a proxy's connections have in common.
pub(super) struct Shared {
    config: LinkConfig,
    dial: Dial,
    on_unreachable: Report,
    meter: Arc<Meter>,
    /// The real link lies further on, and records its own transits.
    is_relay: bool,
    wires: [Mutex<Wire>; 2],
    open: Mutex<HashMap<u64, Arc<Stop>>>,
}

impl Shared {
    pub fn new(config: LinkConfig, dial: Dial, on_unreachable: Report, meter: Arc<Meter>) -> Self {
        let rates = [config.bandwidth_up, config.bandwidth_down];
        Self {
            wires: rates.map(|rate| Mutex::new(Wire::new(rate, Instant::now()))),
            config,
            dial,
            on_unreachable,
            meter,
            is_relay: false,
            open: Mutex::default(),
        }
    }

    #[cfg(target_os = "linux")]
    pub fn into_relay(self) -> Self {
        Self {
            is_relay: true,
            ..self
        }
    }

    fn cut(&self, connection: &Stop) -> bool {
        // Counted first, so that whoever sees the reset also sees the count.
        let was_open = connection.check().is_ok();
        if was_open {
            self.meter.cut();
        }
        connection.raise();
        was_open
    }
}

/// Accepts connections and carries them. Dropping it resets those still open.
pub(super) struct Proxy {
    shared: Arc<Shared>,
    stop: Arc<Stop>,
    acceptor: Option<JoinHandle<()>>,
}

impl Proxy {
    pub fn start(listener: TcpListener, shared: Shared) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let shared = Arc::new(shared);
        let stop = Arc::new(Stop::new()?);
        let acceptor = thread::Builder::new().name("link-accept".into()).spawn({
            let (shared, stop) = (shared.clone(), stop.clone());
            move || _ = accept(&listener, &shared, &stop)
        })?;
        Ok(Self {
            shared,
            stop,
            acceptor: Some(acceptor),
        })
    }

    pub fn cut(&self) -> usize {
        let open = self.shared.open.lock();
        open.values().filter(|stop| self.shared.cut(stop)).count()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.stop.raise();
        if let Some(acceptor) = self.acceptor.take() {
            _ = acceptor.join();
        }
        for connection in self.shared.open.lock().values() {
            connection.raise();
        }
    }
}

fn accept(listener: &TcpListener, shared: &Arc<Shared>, stop: &Stop) -> Result<(), Stopped> {
    let mut flows = 0..;
    loop {
        stop.wait_readable(listener)?;
        let accepted = listener.accept();
        match accepted.and_then(|(client, _)| admit(shared, client, flows.next().unwrap_or(0))) {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // Out of descriptors or threads, until some connection ends.
            Err(_) => stop.sleep_until(Instant::now() + Duration::from_millis(10))?,
        }
    }
}

fn admit(shared: &Arc<Shared>, client: TcpStream, flow: u64) -> io::Result<()> {
    let stop = Arc::new(Stop::new()?);
    shared.open.lock().insert(flow, stop.clone());
    shared.meter.connected();
    let spawned = thread::Builder::new().name("link".into()).spawn({
        let shared = shared.clone();
        move || {
            connection::serve(&shared, &client, flow, &stop);
            shared.open.lock().remove(&flow);
        }
    });
    spawned.map(drop).inspect_err(|_| {
        shared.open.lock().remove(&flow);
    })
}
