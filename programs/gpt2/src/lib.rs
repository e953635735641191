//! GPT-2 on a remote GPU: a key-value cache, greedy decoding, batches and steering.
//!
//! This crate is an example, internal to Farwarp, and may change in any release. The device chooses
//! each token and feeds it back, so the host never waits between two steps.

pub mod checkpoint;
pub mod config;
mod decoder;
mod generate;
pub mod hub;
mod model;
mod network;
pub mod prompt;
pub mod text;

pub use generate::{Decoding, Generation, Options, Request, Steer, generate};
pub use model::Model;
