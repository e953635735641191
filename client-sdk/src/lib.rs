//! Use a GPU on another machine as if it were local.
//!
//! Calls queue lazily and travel to a Farwarp gateway in the background. Only reads and strict
//! syncs wait, so this program costs one round trip after connecting:
//!
//! ```
//! use farwarp::driver::{CudaContext, LaunchConfig, PushKernelArg};
//! use farwarp::nvrtc::Ptx;
//! # let gateway = farwarp_testkit::Gateway::start();
//! # let url = gateway.url();
//! # let data = vec![1.0f32, 2.0, 3.0];
//!
//! let gpu = CudaContext::connect(url)?;
//! let stream = gpu.default_stream();
//! let module = gpu.load_module(Ptx::from_src(include_str!("../examples/scale.ptx")))?;
//! let scale = module.load_function("scale")?;
//! let input = stream.clone_htod(&data)?;
//! let mut output = stream.alloc_zeros::<f32>(data.len())?;
//! stream.launch_builder(&scale).arg(&mut output).arg(&input).arg(&(data.len() as i32))
//!     .launch(LaunchConfig::for_num_elems(data.len() as u32))?;
//! let result: Vec<f32> = stream.clone_dtoh(&output)?;
//!
//! assert_eq!(result, [2.0, 4.0, 6.0]);
//! assert_eq!(gpu.counters().round_trips(), 1);
//! # Ok::<(), farwarp::driver::DriverError>(())
//! ```
//!
//! [`driver`], [`nvrtc`] and [`cublas`] follow cudarc's safe API, so that one source builds for a
//! local or a remote GPU by switching `use farwarp as cudarc`. The rest hides distance:
//!
//! | To | Use |
//! |---|---|
//! | make `synchronize()` free | [`SyncPolicy::Deferred`] |
//! | have many reads in flight | the `_async` calls and [`Pending`] |
//! | loop or decide on the device | [`graph`] |
//! | overlap independent jobs | [`pool`] |
//! | merge per-request steering | [`steering`] |
//! | send weights only once | [`driver::UploadSet`] |
//! | find the lines that wait | [`profile`] and [`Counters`] |
//!
//! Every handle is `Send + Sync`. The crate needs no CUDA and no async runtime, and works inside one.

#![deny(missing_docs)]

mod builder;
mod bytes;
mod call;
mod connect;
mod counters;
pub mod cublas;
pub mod driver;
mod error;
mod float;
pub mod graph;
mod info;
pub mod nvrtc;
mod pending;
pub mod pool;
pub mod profile;
mod queue;
mod session;
mod settings;
pub mod steering;
mod text;

pub use builder::{ContextBuilder, SyncPolicy};
pub use counters::Counters;
pub use error::{ErrorKind, Suspect};
pub use float::Float;
pub use info::{Capability, DeviceKind, SessionInfo};
pub use pending::Pending;
