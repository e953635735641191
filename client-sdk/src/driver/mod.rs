//! Contexts, streams, buffers, modules, launches and events, in the shape of cudarc's safe API.
//!
//! Each method says how it relates to the gateway:
//!
//! | Word | Meaning |
//! |---|---|
//! | Queues | It returns at once, unless the queue is full. The work leaves within 1 ms. |
//! | **Waits** | It sends what is queued and blocks for a round trip. Its `_async` twin does not. |
//! | Local | It sends nothing. So are all plain accessors. |

mod arguments;
mod context;
mod copy;
mod event;
mod function;
mod host;
mod launch;
mod module;
mod occupancy;
mod pointer;
mod repr;
mod slice;
mod stream;
pub mod sys;
mod upload_set;
mod view;

pub use context::CudaContext;
pub use event::CudaEvent;
pub use function::CudaFunction;
pub use host::{HostSlice, PinnedHostSlice};
pub use launch::{LaunchArgs, LaunchConfig, PushKernelArg};
pub use module::CudaModule;
pub use pointer::{DevicePtr, DevicePtrMut, DeviceSlice, SyncOnDrop};
pub use repr::{DeviceRepr, ValidAsZeroBits};
pub use slice::CudaSlice;
pub use stream::CudaStream;
pub use upload_set::{PendingUpload, UploadReport, UploadSet};
pub use view::{CudaView, CudaViewMut};

pub use crate::error::DriverError;
pub use crate::graph::replay::CudaGraph;

pub(crate) use copy::{copy_work, fill_work, read_vec};
pub(crate) use launch::LaunchLimits;

/// Where cudarc also keeps these.
#[doc(hidden)]
pub mod safe {
    pub use super::{
        CudaContext, CudaEvent, CudaFunction, CudaGraph, CudaModule, CudaSlice, CudaStream,
        CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DeviceRepr, DeviceSlice, DriverError,
        HostSlice, LaunchArgs, LaunchConfig, PinnedHostSlice, PushKernelArg, SyncOnDrop,
        ValidAsZeroBits,
    };
}

/// Where cudarc also keeps the error type.
pub mod result {
    pub use crate::error::DriverError;
}
