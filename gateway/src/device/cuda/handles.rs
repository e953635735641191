//! Driver objects that release themselves. The driver defers destroying a stream, event or graph
//! until its work is done. Memory and modules have to wait here.

use cudarc::driver::sys;

use super::driver::{check, output};
use crate::device::DeviceResult;

macro_rules! owned {
    ($($name:ident($raw:ty) => $destroy:ident;)*) => {$(
        pub struct $name(pub(super) $raw);

        impl Drop for $name {
            fn drop(&mut self) {
                // SAFETY: this value alone owns the handle, and the context outlives it.
                unsafe { sys::$destroy(self.0) };
            }
        }
    )*};
}

owned! {
    RawStream(sys::CUstream) => cuStreamDestroy_v2;
    Event(sys::CUevent) => cuEventDestroy_v2;
    RawGraph(sys::CUgraph) => cuGraphDestroy;
    Executable(sys::CUgraphExec) => cuGraphExecDestroy;
}

impl RawStream {
    pub(super) fn new(priority: i32) -> DeviceResult<Self> {
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the call writes one handle. The driver clamps the priority.
        unsafe { output(|stream| sys::cuStreamCreateWithPriority(stream, flags, priority)) }
            .map(Self)
    }

    pub(super) fn synchronize(&self) -> DeviceResult<()> {
        // SAFETY: the stream is alive.
        check(unsafe { sys::cuStreamSynchronize(self.0) })
    }
}

pub struct RawModule(pub(super) sys::CUmodule);

impl Drop for RawModule {
    fn drop(&mut self) {
        // SAFETY: this value alone owns the module, and none of its kernels runs after the wait.
        unsafe {
            sys::cuCtxSynchronize();
            sys::cuModuleUnload(self.0);
        }
    }
}

/// Device memory for the gateway's own use.
pub(super) struct Scratch(pub sys::CUdeviceptr);

impl Scratch {
    pub fn new(bytes: usize) -> DeviceResult<Self> {
        // SAFETY: the call writes one address.
        unsafe { output(|address| sys::cuMemAlloc_v2(address, bytes)) }.map(Self)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // SAFETY: this value alone owns the memory, and no work uses it after the wait.
        unsafe {
            sys::cuCtxSynchronize();
            sys::cuMemFree_v2(self.0);
        }
    }
}
