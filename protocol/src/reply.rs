//! What the gateway tells the client. A client steps over kinds that it does not know.
//!
//! `held_ns` is the time from a command's arrival at the gateway to its reply. That is the
//! device's share of a wait; the rest is the network's.

use rkyv::{Archive, Deserialize, Serialize};

use crate::record::records;
use crate::{Code, ModuleId, Op, Site, StreamId};

records! {
    /// Any reply.
    enum Reply;

    /// The first record of a session.
    1 => Greeting {
        gateway_version: String,
        /// See [`capability`](crate::handshake::capability).
        capabilities: Vec<String>,
        /// Empty on a gateway without tokens.
        tenant: String,
        session: u64,
        device: DeviceFacts,
        /// The most that this session could map, were it the tenant's only one.
        memory_ceiling: u64,
        module_bytes: u64,
        /// See [`credit`](crate::credit).
        window_ops: u64,
        window_bytes: u64,
        /// How long the session outlives a lost connection.
        grace_ms: u32,
        /// Each side sends something at least this often, and gives up on a connection that has
        /// been silent for [`SILENT_BEATS`](crate::control::SILENT_BEATS) times as long.
        heartbeat_ms: u32,
    }
    /// Totals since the session began. It precedes the completions that it accounts for.
    2 => Progress {
        /// Commands taken off the gateway's queue, and the cost of their messages: the credit.
        ops: u64,
        bytes: u64,
        /// Kernel and graph launches handed to the device.
        submissions: u64,
        /// Automatic graphs built, their replays, and the launches that those stood for.
        auto_graphs_built: u64,
        auto_graph_replays: u64,
        auto_graph_launches: u64,
        /// How long the device has had unfinished work, by the gateway's clock.
        busy_ns: u64,
    }
    /// Every command up to `op` has been carried out, and those on `stream` have finished.
    /// It may also come unasked.
    3 => Completed { stream: StreamId, op: Op, held_ns: u64 }
    /// The tail is what the download `op` read. The matching [`Completed`] comes first.
    4 => Data { op: Op, held_ns: u64 }
    5 => Answer { op: Op, held_ns: u64, values: [u64; 2] }
    /// The request `op` has no answer, because of a [`Failed`] that was sent earlier.
    6 => Skipped { op: Op }
    /// The first failure since the start or since the error was cleared, or a fatal one.
    7 => Failed {
        op: Op,
        /// The failed command's, unless there are suspects.
        site: Site,
        code: Code,
        /// The `CUresult`, or 0.
        driver_code: u32,
        /// The session is over, and nothing follows.
        fatal: bool,
        /// The kernel concerned, or empty.
        kernel: String,
        message: String,
        /// For an asynchronous fault: the work not known to have finished, oldest first.
        suspects: Vec<Suspect>,
        /// Further suspects, left out for their number.
        suspects_omitted: u32,
    }
    8 => MapRefused { op: Op, address: u64 }
    /// `attributes` is indexed by `CUfunction_attribute`.
    9 => KernelFacts { module: ModuleId, name: String, param_sizes: Vec<u32>, attributes: Vec<i32> }
    10 => GlobalFacts { module: ModuleId, name: String, address: u64, len: u64 }
    /// The tail is text from device `printf` or `assert`, sent before the completion of its work.
    11 => Output {}
    /// The device had work for this span of the gateway's clock, as [`Pong`](crate::control::Pong)
    /// reads it.
    12 => Activity { start_ns: u64, end_ns: u64, launches: u64 }
}

#[derive(Archive, Serialize, Deserialize, Debug, Clone, PartialEq, Eq)]
pub struct DeviceFacts {
    /// `cuda` or `cpu`.
    pub kind: String,
    pub name: String,
    pub ordinal: u32,
    /// How many devices the gateway serves.
    pub count: u32,
    pub uuid: [u8; 16],
    /// As `cuDriverGetVersion` gives it, or 0.
    pub driver_version: u32,
    pub total_memory: u64,
    /// The range of device addresses in which the client allocates.
    pub address_base: u64,
    pub address_len: u64,
    /// Mappings start and end on multiples of this.
    pub granule: u64,
    /// Pairs of a `CUdevice_attribute` and its value.
    pub attributes: Vec<Attribute>,
}

impl DeviceFacts {
    pub fn attribute(&self, id: u32) -> Option<i32> {
        self.attributes
            .iter()
            .find(|attribute| attribute.id == id)
            .map(|attribute| attribute.value)
    }
}

#[derive(Archive, Serialize, Deserialize, Debug, Clone, Copy, PartialEq, Eq)]
pub struct Attribute {
    pub id: u32,
    pub value: i32,
}

/// Work from one call site that may have caused a fault.
#[derive(Archive, Serialize, Deserialize, Debug, Clone, PartialEq, Eq)]
pub struct Suspect {
    pub site: Site,
    /// Empty for work that is no kernel.
    pub kernel: String,
    /// How many times it was queued in the span.
    pub count: u64,
}
