//! The task that looks after one session, from its admission until its worker is gone.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use farwarp_protocol::Code;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio::time::{Instant, MissedTickBehavior, sleep_until};

use super::ledger::{Entry, Refusal};
use super::process::Worker;
use super::pump::Pump;
use super::{Supervisor, calls};
use crate::config::Tenant;
use crate::session::{Ending, Settings, Status};
use crate::worker::message::{Order, Report};

/// How long a worker has to tell its client why the session ends, before it is killed.
const GOODBYE: Duration = Duration::from_secs(2);

/// However short the stall timeout, a worker on a loaded machine gets this long to answer.
const LEAST_PATIENCE: Duration = Duration::from_secs(5);

const ENDING_CHARACTERS: usize = 4096;

pub enum Command {
    /// A client's connection, and what carries it if it has TLS.
    Attach(OwnedFd, Option<Pump>),
    /// Brings the ledger's status up to date, then drops the sender.
    Refresh(oneshot::Sender<()>),
    Closing,
    End(Ending),
}

pub struct Keeper {
    pub supervisor: Arc<Supervisor>,
    pub settings: Settings,
    pub tenant: Tenant,
    pub device: usize,
    pub commands: UnboundedReceiver<Command>,
}

impl Keeper {
    /// Says through `started` when the session can take a connection.
    pub async fn run(mut self, started: oneshot::Sender<Result<(), Refusal>>) {
        let ending = match self.supervisor.pool.take(self.device).await {
            Ok(worker) => {
                let _ = started.send(Ok(()));
                let ending = self.serve(worker).await;
                self.remove(ending)
            }
            Err(why) => {
                let message = format!("the gateway could not start a worker: {why}");
                let ending = self.remove(Ending::new(Code::UNAVAILABLE, message));
                let _ = started.send(Err(ending.clone()));
                ending
            }
        };
        let (session, tenant) = (self.settings.session, self.tenant.as_str());
        let (reason, detail) = (ending.code.name(), ending.message.as_str());
        if matches!(
            ending.code,
            Code::CRASHED | Code::STALLED | Code::UNAVAILABLE
        ) {
            tracing::warn!(session, tenant, reason, detail, "session ended");
        } else {
            tracing::info!(session, tenant, reason, detail, "session ended");
        }
    }

    fn remove(&self, otherwise: Ending) -> Ending {
        let id = self.settings.session;
        let ending = self.supervisor.ledger.lock().remove(id, otherwise);
        self.supervisor.departures.send_replace(());
        ending
    }

    fn update(&self, change: impl FnOnce(&mut Entry)) {
        let mut ledger = self.supervisor.ledger.lock();
        if let Some(entry) = ledger.sessions.get_mut(&self.settings.session) {
            change(entry);
        }
    }

    /// Returns once the worker is gone, with the ending that stands if nobody gave another.
    async fn serve(&mut self, mut worker: Worker) -> Ending {
        self.update(|entry| entry.pid = Some(worker.id()));
        self.settings.memory_ceiling = self.settings.memory_ceiling.min(worker.total_memory);
        let mut pump = None;
        let watched = match calls::start(&self.supervisor, &self.settings, &self.tenant, &worker) {
            Ok(compiling) => self.watch(&mut worker, &compiling, &mut pump).await,
            Err(error) => Err(error),
        };
        let fate = worker.finish().await;
        if let Some(pump) = pump {
            pump.finish_within(GOODBYE);
        }
        let cause = match unless_dead(watched) {
            Ok(()) => fate,
            Err(error) => format!("could not be reached ({error})"),
        };
        let message = format!("the session's worker process crashed: it {cause}");
        Ending::new(Code::CRASHED, message)
    }

    /// Returns when the worker has ended, or must be killed.
    async fn watch(
        &mut self,
        worker: &mut Worker,
        compiling: &AtomicBool,
        pump: &mut Option<Pump>,
    ) -> io::Result<()> {
        let stall = self.supervisor.policy().config.timeouts.stall;
        let compile_limit = self.supervisor.policy().config.compiler.timeout;
        let limit = stall.unwrap_or(Duration::MAX);
        let period = (limit / 4).clamp(Duration::from_millis(10), LEAST_PATIENCE);
        let mut ticks = tokio::time::interval_at(Instant::now() + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // Counted in ticks, so that time for which the supervisor was stopped is not held against
        // the worker. None while no report is due.
        let mut silence: Option<Duration> = None;
        let mut readers = Vec::new();
        let mut kill_at: Option<Instant> = None;
        let within = |earlier: Option<Instant>, time: Duration| {
            let at = Instant::now() + time;
            Some(earlier.map_or(at, |earlier| earlier.min(at)))
        };
        loop {
            let mut wants_report = false;
            tokio::select! {
                Some(command) = self.commands.recv() => match command {
                    Command::Attach(socket, carrier) => {
                        unless_dead(worker.order_with(&Order::Attach, socket))?;
                        *pump = carrier;
                    }
                    Command::Refresh(reader) => {
                        readers.retain(|reader: &oneshot::Sender<()>| !reader.is_closed());
                        readers.push(reader);
                        wants_report = true;
                    }
                    Command::Closing => kill_at = within(kill_at, self.settings.grace + GOODBYE),
                    Command::End(ending) => {
                        unless_dead(worker.order(&Order::End(ending)))?;
                        kill_at = within(kill_at, GOODBYE);
                    }
                },
                report = worker.next_report() => match report {
                    Some(Report::Status(status)) if silence.take().is_some() => {
                        // Compiling has a time limit of its own, on top.
                        let excused = compile_limit * u32::from(compiling.load(Ordering::Relaxed));
                        if status.stalled_for.saturating_sub(excused) >= limit {
                            self.end_stalled("the submitted work made no progress", limit);
                        }
                        self.update(|entry| entry.status = status);
                        readers.clear();
                    }
                    Some(Report::Ended(ending, status)) => {
                        self.record(ending, status);
                        return Ok(());
                    }
                    _ => return Ok(()),
                },
                _ = ticks.tick(), if stall.is_some() => {
                    silence = silence.map(|so_far| so_far + period);
                    if silence >= Some(limit.max(LEAST_PATIENCE)) {
                        self.end_stalled("the session's worker did not answer", limit);
                    }
                    wants_report = true;
                }
                () = sleep_until(kill_at.unwrap_or_else(Instant::now)), if kill_at.is_some() => {
                    return Ok(());
                }
            }
            if wants_report && silence.is_none() {
                unless_dead(worker.order(&Order::Report))?;
                silence = Some(Duration::ZERO);
            }
        }
    }

    fn end_stalled(&self, what: &str, limit: Duration) {
        let limit = humantime::format_duration(limit);
        let message = format!("{what} for {limit}, which is the gateway's limit");
        self.update(|entry| entry.end(Ending::new(Code::STALLED, message)));
    }

    fn record(&self, ending: Ending, status: Status) {
        let message: String = ending.message.chars().take(ENDING_CHARACTERS).collect();
        self.update(|entry| {
            entry.status = status;
            entry
                .ending
                .get_or_insert(Ending::new(ending.code, message));
        });
    }
}

/// A worker that has just exited takes no orders, but its last report may still be on its way.
fn unless_dead(sent: io::Result<()>) -> io::Result<()> {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, NotConnected};
    match sent {
        Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset | NotConnected) => Ok(()),
        other => other,
    }
}
