//! One client's session inside a worker process: its socket, its commands and its device.

mod host;

pub use host::{Ending, Host, Resource, Settings, Status, Target, WAIT_BUCKETS};
