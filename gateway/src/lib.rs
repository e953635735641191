//! Serves a GPU to Farwarp clients over WebSocket.
//!
//! This library is internal to Farwarp, and may change in any release. The stable interfaces are
//! the `farwarp-gateway` command, its config file and its HTTP routes.

pub mod device;
pub mod session;

mod cache;
pub mod cli;
mod compiler;
pub mod config;
mod confine;
mod embedded;
mod helper;
mod ipc;
mod supervisor;
mod text;
mod tokens;
mod worker;

pub use config::{Config, DeviceKind};
pub use embedded::Gateway;
pub use helper::run_helper_if_asked;
pub use supervisor::Devices;
