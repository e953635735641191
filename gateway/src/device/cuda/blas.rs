//! Matrix products through cuBLAS, which is loaded at the first one.

use std::ptr;

use cudarc::cublas::sys::{self, cublasOperation_t, cublasStatus_t, cudaDataType_t};
use farwarp_protocol::Code;
use farwarp_protocol::command::{Element, Gemm};

use super::handles::{RawStream, Scratch};
use crate::device::{DeviceError, DeviceResult};

/// Products that may run at the same time each need a workspace. All have the same size, so that
/// cuBLAS picks the same algorithm, and gives the same bits, on a stream and in a graph.
pub(super) const WORKSPACE_BYTES: usize = 8 << 20;

/// It lasts as long as the process.
pub(super) struct Blas(sys::cublasHandle_t);

impl Blas {
    pub fn new() -> DeviceResult<Self> {
        // SAFETY: this only opens the library, whose initializers are safe to run.
        if !unsafe { sys::is_culib_present() } {
            let message = "cuBLAS is not installed on the gateway: libcublas.so.13 was not found";
            return Err(DeviceError::new(Code::UNSUPPORTED, message));
        }
        let mut handle = ptr::null_mut();
        // SAFETY: the library is present, and the first call writes the handle for the second.
        unsafe {
            check(sys::cublasCreate_v2(&mut handle))?;
            // Partial sums of 16-bit products stay in f32, as the protocol promises.
            check(sys::cublasSetMathMode(
                handle,
                sys::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION,
            ))?;
        }
        Ok(Self(handle))
    }

    pub fn gemm(&self, stream: &RawStream, workspace: &Scratch, gemm: &Gemm) -> DeviceResult<()> {
        let element = match gemm.element {
            Element::F16 => cudaDataType_t::CUDA_R_16F,
            Element::BF16 => cudaDataType_t::CUDA_R_16BF,
            _ => cudaDataType_t::CUDA_R_32F,
        };
        let operation = |transposed| {
            if transposed {
                cublasOperation_t::CUBLAS_OP_T
            } else {
                cublasOperation_t::CUBLAS_OP_N
            }
        };
        let pointer = |address: u64| ptr::without_provenance_mut(address as usize);
        let Gemm {
            a,
            b,
            c,
            alpha,
            beta,
            ..
        } = gemm;
        // SAFETY: the session has checked every dimension, and the matrices against device memory.
        // The scalars are read before the call returns.
        unsafe {
            check(sys::cublasSetStream_v2(self.0, stream.0.cast()))?;
            // Setting the stream forgets the workspace.
            check(sys::cublasSetWorkspace_v2(
                self.0,
                pointer(workspace.0),
                WORKSPACE_BYTES,
            ))?;
            check(sys::cublasGemmStridedBatchedEx(
                self.0,
                operation(gemm.transpose_a),
                operation(gemm.transpose_b),
                gemm.m as i32,
                gemm.n as i32,
                gemm.k as i32,
                ptr::from_ref(alpha).cast(),
                pointer(a.address),
                element,
                a.leading as i32,
                a.stride as i64,
                pointer(b.address),
                element,
                b.leading as i32,
                b.stride as i64,
                ptr::from_ref(beta).cast(),
                pointer(c.address),
                element,
                c.leading as i32,
                c.stride as i64,
                gemm.batch as i32,
                sys::cublasComputeType_t::CUBLAS_COMPUTE_32F,
                sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            ))
        }
    }
}

fn check(status: cublasStatus_t) -> DeviceResult<()> {
    let (code, meaning) = match status {
        cublasStatus_t::CUBLAS_STATUS_SUCCESS => return Ok(()),
        cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED => (Code::OUT_OF_MEMORY, "it ran out of memory"),
        cublasStatus_t::CUBLAS_STATUS_INVALID_VALUE => (Code::INVALID_VALUE, "a value is invalid"),
        cublasStatus_t::CUBLAS_STATUS_NOT_SUPPORTED => {
            (Code::UNSUPPORTED, "it has no such product for this card")
        }
        _ => (Code::DRIVER, "it failed"),
    };
    // cuBLAS hides an earlier kernel's fault behind a status of its own.
    // SAFETY: the null stream always exists.
    let context = unsafe { cudarc::driver::sys::cuStreamQuery(ptr::null_mut()) };
    if let Err(fault) = super::driver::check(context)
        && fault.is_fault()
    {
        return Err(fault);
    }
    Err(DeviceError::new(
        code,
        format!("cuBLAS refused the product: {meaning} ({status:?})"),
    ))
}
