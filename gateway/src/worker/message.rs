//! What a supervisor and its worker say to each other.
//!
//! [`Order`]s and [`Report`]s travel on the control socket. [`Call`]s have a socket of their own,
//! so that a slow one never delays a new connection or the watchdog.

use serde::{Deserialize, Serialize};

use crate::confine::Plan;
use crate::session::{DeviceChoice, Ending, Resource, Settings, Status};

/// The first message to a worker.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Setup {
    pub device: DeviceChoice,
    pub confinement: Option<Plan>,
    /// Makes a failure to open the device list the paths that were denied.
    pub diagnose: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Comes with the socket for calls.
    Start(Box<Settings>, Services),
    /// Comes with the client's socket.
    Attach,
    Report,
    End(Ending),
}

/// What the supervisor does for a session.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Services {
    /// The most bytes in a compiler's job, or why there is no compiler.
    pub compiler: Result<usize, String>,
    pub cache: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Ready { name: String, total_memory: u64 },
    Failed(String),
    Status(Status),
    Ended(Ending, Status),
}

/// Each is answered with a `Result<u64, Failure>` and a payload, unless it says otherwise.
#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    Reserve(Resource, u64),
    Release(Resource, u64),
    Room(Resource),
    Closing,
    /// The payload is the compiler's job, and the answer's is the image.
    Compile,
    Cached([u8; 32]),
    /// The payload is the entry. There is no answer, so that uploads do not wait for the disk.
    Cache,
}

/// Why a call failed, with the code that the client gets.
pub type Failure = Ending;
