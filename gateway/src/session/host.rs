//! What a session needs from the process around it, and what it tells that process.

use std::time::Duration;

use farwarp_protocol::Code;
use farwarp_protocol::command::Source;
use serde::{Deserialize, Serialize};

use crate::device::{DeviceError, STAGING_BYTES};

/// Something of which a tenant has a share, across its sessions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Resource {
    /// Bytes: mappings, module variables, and what raised limits and local memory set aside.
    DeviceMemory,
    /// Bytes beyond [`Settings::host_bytes`]: module images, graphs and many streams.
    HostMemory,
    /// Streams, events, modules, functions and graphs.
    Handles,
    GraphNodes,
}

/// Called from the thread that drives the device, which may block for a moment.
pub trait Host: Send {
    /// Takes `amount` from the tenant's share, or says why not in words for the client.
    fn reserve(&mut self, resource: Resource, amount: u64) -> Result<(), String>;
    fn release(&mut self, resource: Resource, amount: u64);
    /// What is left of the tenant's share.
    fn room(&mut self, resource: Resource) -> u64;

    /// The client closes the session and its memory is returned. By the time that this returns,
    /// the session must no longer count against any limit: the client may connect again at once.
    fn closing(&mut self);

    /// Which of the protocol's capabilities depend on the host and are present.
    fn capabilities(&self) -> Vec<&'static str>;

    /// Compiles CUDA C++ into an image that the device loads.
    fn compile(&mut self, source: &Source, target: Target) -> Result<Vec<u8>, DeviceError>;

    /// The cached bytes that have this BLAKE3 hash, checked against it.
    fn cached(&mut self, hash: &[u8; 32]) -> Option<Vec<u8>>;
    /// Keeps the bytes if it can.
    fn cache(&mut self, bytes: &[u8]);
}

/// What to compile for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    /// 90 for compute capability 9.0.
    pub architecture: u32,
    /// Whether the device loads a cubin. Otherwise it needs PTX.
    pub binary: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Settings {
    pub session: u64,
    /// Empty on a gateway without tokens.
    pub tenant: String,
    /// How many devices the gateway serves.
    pub device_count: u32,
    /// The most that the session could map, were it the tenant's only one.
    pub memory_ceiling: u64,
    pub module_bytes: u64,
    /// Bounds the commands waiting here, and also the replies that the client has not taken.
    /// At least [`Settings::MIN_WINDOW_BYTES`].
    pub window_bytes: u64,
    /// False turns automatic graphs off, whatever the client asks for.
    pub auto_graphs: bool,
    /// The most nodes that all automatic graphs hold together.
    pub auto_graph_nodes: usize,
    /// Whether threads poll briefly before they sleep. With `None`, the number of cores decides.
    pub spin: Option<bool>,
    pub grace: Duration,
    pub heartbeat: Duration,
    /// Ends a session that has no work in flight and has sent no command for this long.
    pub idle_timeout: Option<Duration>,
}

impl Settings {
    pub const MIN_WINDOW_BYTES: u64 = 2 * farwarp_protocol::limits::MESSAGE_BYTES as u64;

    /// The host memory that the session's queues and staging can fill.
    pub fn host_bytes(&self) -> u64 {
        2 * self.window_bytes + STAGING_BYTES as u64
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            session: 0,
            tenant: String::new(),
            device_count: 1,
            memory_ceiling: u64::MAX,
            module_bytes: 64 << 20,
            // 70 ms at 7.5 Gbit/s.
            window_bytes: 64 << 20,
            auto_graphs: true,
            auto_graph_nodes: 16 * 1024,
            spin: None,
            grace: Duration::from_secs(30),
            heartbeat: Duration::from_secs(5),
            idle_timeout: None,
        }
    }
}

/// Upper bounds of the buckets of [`Status::waits`]. One more bucket holds the rest.
pub const WAIT_BUCKETS: [Duration; 6] = [
    Duration::from_micros(100),
    Duration::from_millis(1),
    Duration::from_millis(10),
    Duration::from_millis(100),
    Duration::from_secs(1),
    Duration::from_secs(10),
];

/// A session at one moment. The counters are totals since it began.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub connected: bool,
    /// How long the device has had work, or has kept a call waiting, without finishing anything.
    /// Progress is seen at least every 384 launches, and after each replay of a client's graph.
    pub stalled_for: Duration,
    /// Kernel launches that the client queued, those inside its own graphs aside.
    pub launches: u64,
    /// Kernel and graph launches handed to the device.
    pub submissions: u64,
    pub bytes_received: u64,
    pub bytes_sent: u64,
    /// Failed commands that were reported.
    pub errors: u64,
    /// How many requests and notifications were held for how long. Not cumulative.
    pub waits: [u64; WAIT_BUCKETS.len() + 1],
    pub waited: Duration,
}

/// Why a session is over.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    #[serde(with = "code_number")]
    pub code: Code,
    pub message: String,
}

impl Ending {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
        }
    }
}

mod code_number {
    use farwarp_protocol::Code;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(code: &Code, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u16(code.0)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Code, D::Error> {
        u16::deserialize(deserializer).map(Code)
    }
}
