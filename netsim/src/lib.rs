//! Puts a simulated link between a program and its Farwarp GPU.
//!
//! This library is internal to Farwarp and may change in any release. The `netsim` command line
//! is the stable interface.

pub mod interrupt;
pub mod link;
pub mod terminal;
pub mod units;
