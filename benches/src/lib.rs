//! Workloads that run through Farwarp's public SDK, and their native twins that run without it.
//!
//! This crate is internal to Farwarp and may change in any release.
//!
//! To add a workload, implement [`Program`], describe its patterns in a [`Workload`], and list
//! that in [`WORKLOADS`]. netsim then sizes, times, checks and reports it.

mod catalog;
mod fluid;
pub mod gpu;
pub mod launch;
pub mod pace;
pub mod steering;
mod transfer;

pub use catalog::{Detour, Native, Pattern, Program, Size, WORKLOADS, Waits, Workload, grouped};
