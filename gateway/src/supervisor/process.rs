//! A worker process, seen from the supervisor. Nothing that it sends is trusted.

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use crate::helper::{Helper, Role};
use crate::worker::message::{Order, Report, Setup};
use crate::{ipc, text};

/// Creating a context takes a quarter of a second, but a driver's first use can take many.
const START_LIMIT: Duration = Duration::from_secs(60);

/// The most lines of one worker's standard error that reach the log.
const LOGGED_LINES: usize = 50;

pub struct Worker {
    helper: Helper,
    control: UnixStream,
    received: Vec<u8>,
    stderr: Option<UnixStream>,
    logged_lines: usize,
    last_words: String,
    pub device_name: String,
    pub total_memory: u64,
}

impl Worker {
    /// Starts a worker and waits until its device is open.
    ///
    /// Call it in a spawned task: the worker dies with the thread that starts it, and those
    /// threads last as long as the runtime.
    pub async fn start(setup: &Setup, inherit: &[String]) -> Result<Self, String> {
        let mut worker = Self::spawn(setup, inherit)
            .map_err(|error| format!("cannot start a worker process: {error}"))?;
        let report = tokio::time::timeout(START_LIMIT, worker.next_report()).await;
        if let Ok(Some(Report::Ready { name, total_memory })) = report {
            worker.device_name = text::plain(&name, 128);
            worker.total_memory = total_memory;
            return Ok(worker);
        }
        let fate = worker.finish().await;
        Err(match report {
            Ok(Some(Report::Failed(why))) => why,
            Ok(_) => format!("before it was ready, the worker process {fate}"),
            Err(_) => format!("the device did not open within {START_LIMIT:?}"),
        })
    }

    fn spawn(setup: &Setup, inherit: &[String]) -> io::Result<Self> {
        let (stderr, their_stderr) = std::os::unix::net::UnixStream::pair()?;
        let their_stderr = OwnedFd::from(their_stderr).into();
        let (helper, control) = Helper::spawn(Role::Worker, inherit, their_stderr)?;
        ipc::send(&control, setup, &[])?;
        Ok(Self {
            helper,
            control: asynchronous(control)?,
            received: Vec::new(),
            stderr: Some(asynchronous(stderr)?),
            logged_lines: 0,
            last_words: String::new(),
            device_name: String::new(),
            total_memory: 0,
        })
    }

    pub fn id(&self) -> u32 {
        self.helper.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.helper.is_running()
    }

    /// Never waits. It fails if the worker is dead, or has let a socketful of orders pile up.
    pub fn order(&self, order: &Order) -> io::Result<()> {
        ipc::send(&self.control, order, &[])
    }

    pub fn order_with(&self, order: &Order, descriptor: impl AsFd) -> io::Result<()> {
        ipc::send_descriptor(&self.control, order, descriptor)
    }

    /// None once the worker has died or sent nonsense. Cancelling this loses nothing.
    pub async fn next_report(&mut self) -> Option<Report> {
        let mut words = [0; 1024];
        loop {
            if let Some(report) = ipc::take(&mut self.received).ok()? {
                return Some(report);
            }
            self.received.reserve(1024);
            let stderr = async { self.stderr.as_mut()?.read(&mut words).await.ok() };
            tokio::select! {
                read = self.control.read_buf(&mut self.received) => {
                    read.ok().filter(|len| *len > 0)?;
                }
                Some(len) = stderr => self.log(&words[..len]),
            }
        }
    }

    fn log(&mut self, bytes: &[u8]) {
        for line in String::from_utf8_lossy(bytes).lines() {
            self.last_words = text::plain(line, 400);
            self.logged_lines += 1;
            tracing::warn!(pid = self.id(), text = self.last_words, "a worker wrote");
        }
        if bytes.is_empty() || self.logged_lines >= LOGGED_LINES {
            self.stderr = None;
        }
    }

    /// Kills the process unless it has died, waits until it is gone, and says how it ended.
    pub async fn finish(mut self) -> String {
        if let Some(Ok(mut stderr)) = self.stderr.take().map(UnixStream::into_std) {
            let mut words = [0; 4096];
            let len = stderr.read(&mut words).unwrap_or(0);
            self.log(&words[..len]);
        }
        let helper = self.helper;
        let fate = tokio::task::spawn_blocking(|| helper.finish()).await;
        let fate = fate.unwrap_or_else(|_| "was stopped".into());
        match self.last_words.as_str() {
            "" => fate,
            words => format!("{fate} ({words})"),
        }
    }
}

pub fn asynchronous(socket: std::os::unix::net::UnixStream) -> io::Result<UnixStream> {
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket)
}
