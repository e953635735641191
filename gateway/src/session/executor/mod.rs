//! Validates commands and carries them out on a device.
//!
//! This file has the state and the loop. The others each add the commands of one topic.

mod completion;
mod dispatch;
mod failure;
mod graphs;
mod launches;
mod modules;
mod pinpoint;
mod resources;
mod streams;
mod transfers;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use farwarp_protocol::command::Configure;
use farwarp_protocol::credit::message_cost;
use farwarp_protocol::reply::Greeting;
use farwarp_protocol::{Code, Decoder, EventId, FunctionId, GraphId, ModuleId, Op, Site, StreamId};
use farwarp_transport::Incoming;

use super::auto_graph::{Ahead, Cache};
use super::ledger::Ledger;
use super::memory::Memory;
use super::replies::{Asked, Replies};
use super::shared::{Doing, Shared};
use super::staging::Ring;
use super::table::Table;
use super::{Host, Settings};
use crate::device::{Device, DeviceError, DeviceResult};

/// How many commands a client may run ahead: a second of short launches, so that a round trip of
/// half a second still leaves the device busy.
const WINDOW_OPS: u64 = 1 << 19;

/// While commands keep coming, finished work is looked for this often.
const POLL_EVERY: Duration = Duration::from_micros(20);

pub(super) struct Executor<D: Device> {
    settings: Settings,
    shared: Arc<Shared>,
    ledger: Ledger,
    replies: Replies,
    switches: Configure,
    /// The command being carried out.
    current: Asked,
    /// A command has failed, and the client has not cleared the error.
    failed: bool,
    /// Whether the device unparks this thread. If not, it is polled.
    device_wakes: bool,

    memory: Memory,
    reserves: resources::Reserves,
    staging: Ring,
    launch_limits: launches::Limits,
    streams: Vec<streams::Stream<D>>,
    stream_slots: Table<StreamId, usize>,
    /// The streams that have launches not yet handed to the device.
    holding: Vec<usize>,
    /// The command at which those launches are next counted.
    count_held_at: Op,
    flight: completion::Flight<D>,
    events: Table<EventId, streams::Recorded<D>>,
    images: Table<ModuleId, Vec<u8>>,
    modules: Table<ModuleId, modules::Module<D>>,
    /// Modules that the client has unloaded and a graph still holds. They stay charged till then.
    lingering: Vec<modules::Module<D>>,
    functions: Table<FunctionId, modules::Function<D>>,
    graphs: Table<GraphId, graphs::Graph<D>>,
    auto_graphs: Cache<D>,
    /// Last, so that it outlives the handles above.
    device: D,
}

impl<D: Device> Executor<D> {
    /// Greets the client.
    pub fn new(
        mut device: D,
        settings: Settings,
        host: Box<dyn Host>,
        shared: Arc<Shared>,
    ) -> Self {
        let mut facts = device.facts().clone();
        facts.count = settings.device_count;
        let capabilities = device.capabilities().into_iter().chain(host.capabilities());
        let milliseconds = |time: Duration| time.as_millis().try_into().unwrap_or(u32::MAX);
        let greeting = Greeting {
            gateway_version: env!("CARGO_PKG_VERSION").into(),
            capabilities: capabilities.map(String::from).collect(),
            tenant: settings.tenant.clone(),
            session: settings.session,
            memory_ceiling: settings.memory_ceiling.min(facts.total_memory),
            device: facts,
            module_bytes: settings.module_bytes,
            window_ops: WINDOW_OPS,
            window_bytes: settings.window_bytes,
            grace_ms: milliseconds(settings.grace),
            heartbeat_ms: milliseconds(settings.heartbeat),
        };
        let now = Instant::now();
        Self {
            replies: Replies::new(shared.sender.clone(), &greeting),
            shared,
            ledger: Ledger::new(host),
            switches: Configure {
                auto_graphs: settings.auto_graphs,
                pinpoint_faults: false,
                trace: false,
            },
            current: Asked {
                op: 0,
                arrived: now,
            },
            failed: false,
            device_wakes: device.wake_on_progress(thread::current()),
            memory: Memory::new(device.facts()),
            reserves: resources::Reserves::default(),
            staging: Ring::default(),
            launch_limits: launches::Limits::new(device.facts()),
            streams: Vec::new(),
            stream_slots: Table::default(),
            holding: Vec::new(),
            count_held_at: 0,
            flight: completion::Flight::new(now),
            events: Table::default(),
            images: Table::default(),
            modules: Table::default(),
            lingering: Vec::new(),
            functions: Table::default(),
            graphs: Table::default(),
            auto_graphs: Cache::new(settings.auto_graph_nodes),
            settings,
            device,
        }
    }

    /// Lets all work finish, as when the client pauses.
    #[cfg(any(test, feature = "fuzzing"))]
    pub fn settle(&mut self) -> DeviceResult<()> {
        self.drain().map(|()| self.replies.flush_all())
    }

    /// Serves until the session ends.
    pub fn run(mut self, inbox: &mpsc::Receiver<Incoming>) {
        let Err(reason) = self.serve(inbox);
        self.end(&reason);
        // The process is about to exit, and releasing handles could wait for a kernel that never ends.
        std::mem::forget(self);
    }

    /// What the session has before its first command.
    pub fn begin(&mut self) -> DeviceResult<()> {
        let created = self.create_stream(StreamId(0), 0);
        self.conclude(Site::default(), false, created)
    }

    fn serve(
        &mut self,
        inbox: &mpsc::Receiver<Incoming>,
    ) -> DeviceResult<std::convert::Infallible> {
        self.begin()?;
        let mut decoder = Decoder::default();
        loop {
            let message = self.next_message(inbox)?;
            self.current.arrived = message.arrived();
            let mut body = &message[..];
            let violation = |error| DeviceError::new(Code::PROTOCOL_VIOLATION, format!("{error}"));
            while let Some((command, tail)) = decoder.next(&mut body).map_err(violation)? {
                self.execute(command, tail)?;
            }
            let cost = message_cost(message.len());
            self.shared.queued_bytes.fetch_sub(cost, Relaxed);
            self.replies.progress.bytes += cost;
            self.keep_up()?;
        }
    }

    fn next_message(&mut self, inbox: &mpsc::Receiver<Incoming>) -> DeviceResult<Incoming> {
        let mut message = inbox.try_recv().ok();
        if message.is_none() {
            // Nothing is held back in the hope of a match.
            self.release_launches(Ahead::Pause)?;
            self.mark_all()?;
        }
        loop {
            if let Some(message) = message {
                return Ok(message);
            }
            self.wait_until(|_| {
                message = inbox.try_recv().ok();
                message.is_some()
            })?;
        }
    }

    /// Between commands: reports finished work now and then, and waits for a client that is
    /// behind with its replies.
    fn keep_up(&mut self) -> DeviceResult<()> {
        if self.replies.is_backed_up() {
            self.release_launches(Ahead::Pause)?;
            self.mark_all()?;
            self.wait_until(|executor| !executor.replies.is_backed_up())?;
        }
        let now = Instant::now();
        if now >= self.flight.polled + POLL_EVERY {
            self.poll(now)?;
        }
        Ok(())
    }

    /// Reports finished work until `ready`. Whatever that depends on must be marked already.
    fn wait_until(&mut self, mut ready: impl FnMut(&mut Self) -> bool) -> DeviceResult<()> {
        let mut since = Instant::now();
        let mut slept = false;
        while !ready(self) {
            let now = Instant::now();
            if self.poll(now)? {
                since = now;
                self.work_the_socket();
            } else if self.shared.sender.spin_since(since).again() {
                self.work_the_socket();
            } else if self.flight.is_empty() {
                self.replies.flush_all();
                self.publish(Doing::Nothing(now));
                thread::park();
                slept = true;
            } else if self.device_wakes {
                thread::park();
            } else {
                // Late by at most a fiftieth of the wait, and nearly free for a long one.
                let nap = (now - since) / 50;
                thread::park_timeout(
                    nap.clamp(Duration::from_micros(10), Duration::from_millis(2)),
                );
            }
        }
        if slept {
            self.publish(Doing::Working(Instant::now()));
        }
        Ok(())
    }

    /// Sends and receives in place of the socket's thread, if that allows it.
    fn work_the_socket(&self) {
        self.shared.helper.turn(|message| {
            self.shared.admit(message, self.settings.window_bytes);
            None
        });
    }

    fn publish(&mut self, doing: Doing) {
        self.replies.status.submissions = self.replies.progress.submissions;
        *self.shared.report.lock() = (doing, self.replies.status.clone());
    }
}
