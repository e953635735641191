//! Serves a GPU to Farwarp clients over WebSocket.

pub mod device;
pub mod session;
