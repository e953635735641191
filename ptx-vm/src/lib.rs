//! Runs PTX on the CPU. Internal to Farwarp: nothing here is a stable interface.
//!
//! [`Module::load`] checks the text and decodes it once. A [`Machine`] then runs one launch at
//! a time, a warp of 32 threads per instruction, in slices that leave the caller free to stop
//! it or to interleave it with other work.
//!
//! ```
//! use farwarp_ptx_vm::{LaunchShape, Machine, Memory, Module};
//! use std::sync::atomic::AtomicBool;
//!
//! let text = "
//!     .version 9.0
//!     .target sm_75
//!     .address_size 64
//!     .global .u32 total;
//!     .entry count() { red.global.add.u32 [total], 1; }";
//! let mut memory = Memory::default();
//! let module = Module::load(text, &mut memory)?;
//! let kernel = module.kernel("count").ok_or("no such kernel")?;
//!
//! let mut machine = Machine::default();
//! machine.start(kernel, LaunchShape::linear(3, 50), &[])?;
//! machine.finish(&mut memory, &AtomicBool::new(false))?;
//!
//! let mut total = [0; 4];
//! memory.read(module.globals()[0].address, &mut total)?;
//! assert_eq!(u32::from_le_bytes(total), 150);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod code;
mod error;
mod float;
mod isa;
pub mod limits;
mod memory;
mod module;
mod parse;
mod registers;
mod run;
mod types;

pub use error::{Fault, FaultKind, LaunchError, LoadError, MemoryError};
pub use memory::Memory;
pub use module::{Global, Kernel, LaunchShape, Module, Span};
pub use run::{Machine, Progress};
