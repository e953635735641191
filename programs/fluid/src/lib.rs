//! Incompressible flow in a square cavity whose lid slides to the right, on a remote GPU.
//!
//! This crate is an example, internal to Farwarp, and may change in any release. Lengths are in
//! cavity widths and speeds in lid speeds.

mod cavity;
mod field;
pub mod ghia;
pub mod picture;
pub mod scheme;

pub use cavity::{Cavity, Convergence};
pub use field::Field;
pub use scheme::Scheme;
