//! Matrix products in `f32`, `f16` and `bf16`. Matrices are column-major, and sums are in `f32`.
//!
//! ```
//! use farwarp::cublas::{CudaBlas, Gemm, GemmConfig, sys::cublasOperation_t::CUBLAS_OP_N};
//! # let gateway = farwarp_testkit::Gateway::start();
//! # let stream = farwarp::driver::CudaContext::connect(gateway.url())?.default_stream();
//!
//! let (row, column) = (stream.clone_htod(&[1.0f32, 2.0])?, stream.clone_htod(&[3.0, 4.0])?);
//! let mut product = stream.alloc_zeros(1)?;
//! let cfg = GemmConfig {
//!     transa: CUBLAS_OP_N, transb: CUBLAS_OP_N,
//!     m: 1, n: 1, k: 2, alpha: 1.0, lda: 1, ldb: 2, beta: 0.0, ldc: 1,
//! };
//! CudaBlas::new(stream.clone())?.gemm(cfg, &row, &column, &mut product)?;
//! assert_eq!(stream.clone_dtoh(&product)?, [11.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::ffi::{c_int, c_longlong};
use std::sync::Arc;

use farwarp_protocol::command::{self, Matrix};

use crate::call::Call;
use crate::driver::{CudaStream, DevicePtr, DevicePtrMut};
use crate::error::{ErrorKind, Result};
use crate::float::Float;
use crate::queue::{Access, Span, Work};
use result::CublasError;
use sys::cublasOperation_t;

/// The cuBLAS types that the safe API mentions.
#[allow(non_camel_case_types)]
pub mod sys {
    /// How a matrix enters a product.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
    #[non_exhaustive]
    #[repr(u32)]
    pub enum cublasOperation_t {
        /// As it is.
        CUBLAS_OP_N = 0,
        /// Transposed.
        CUBLAS_OP_T = 1,
        /// Transposed and conjugated, which for real numbers is the same.
        CUBLAS_OP_C = 2,
    }
}

/// Where cudarc also keeps these.
#[doc(hidden)]
pub mod safe {
    pub use super::{CudaBlas, Gemm, GemmConfig, StridedBatchedConfig};
}

/// The error type, where cudarc keeps it.
pub mod result {
    crate::error::distinct_error! {
        /// A matrix product could not be queued.
        CublasError
    }
}

/// `c = alpha * op(a) * op(b) + beta * c`, where `op(a)` is `m` by `k` and `op(b)` is `k` by `n`.
#[derive(Clone, Copy, Debug)]
pub struct GemmConfig<T> {
    /// Whether `a` is transposed.
    pub transa: cublasOperation_t,
    /// Whether `b` is transposed.
    pub transb: cublasOperation_t,
    /// The rows of `c`.
    pub m: c_int,
    /// The columns of `c`.
    pub n: c_int,
    /// The length of each sum.
    pub k: c_int,
    /// Scales the product.
    pub alpha: T,
    /// Elements from one column of `a`, as stored, to the next.
    pub lda: c_int,
    /// The same for `b`.
    pub ldb: c_int,
    /// Scales what `c` held. With 0, `c` is not read.
    pub beta: T,
    /// The same for `c`.
    pub ldc: c_int,
}

/// The same product for each of several evenly spaced matrices.
#[derive(Clone, Copy, Debug)]
pub struct StridedBatchedConfig<T> {
    /// Each product.
    pub gemm: GemmConfig<T>,
    /// How many there are.
    pub batch_size: c_int,
    /// Elements from one matrix in `a` to the next. 0 uses the same one throughout.
    pub stride_a: c_longlong,
    /// The same for `b`.
    pub stride_b: c_longlong,
    /// The same for `c`, where it cannot be 0.
    pub stride_c: c_longlong,
}

/// Queues matrix products on one stream, where they can be captured like launches.
#[derive(Debug)]
pub struct CudaBlas {
    stream: Arc<CudaStream>,
}

/// Matrix products of `T`. They are safe here: shapes are checked against the buffers at the call.
pub trait Gemm<T> {
    /// Multiplies one pair of matrices. Queues.
    fn gemm<A: DevicePtr<T>, B: DevicePtr<T>, C: DevicePtrMut<T>>(
        &self,
        cfg: GemmConfig<T>,
        a: &A,
        b: &B,
        c: &mut C,
    ) -> Result<(), CublasError>;

    /// Multiplies a batch of pairs. Queues.
    fn gemm_strided_batched<A: DevicePtr<T>, B: DevicePtr<T>, C: DevicePtrMut<T>>(
        &self,
        cfg: StridedBatchedConfig<T>,
        a: &A,
        b: &B,
        c: &mut C,
    ) -> Result<(), CublasError>;
}

impl<T: Float> Gemm<T> for CudaBlas {
    #[track_caller]
    fn gemm<A: DevicePtr<T>, B: DevicePtr<T>, C: DevicePtrMut<T>>(
        &self,
        gemm: GemmConfig<T>,
        a: &A,
        b: &B,
        c: &mut C,
    ) -> Result<(), CublasError> {
        let one = StridedBatchedConfig {
            gemm,
            batch_size: 1,
            stride_a: 0,
            stride_b: 0,
            stride_c: 0,
        };
        (self.multiply(Call::here(&"gemm"), one, a, b, c)).map_err(CublasError)
    }

    #[track_caller]
    fn gemm_strided_batched<A: DevicePtr<T>, B: DevicePtr<T>, C: DevicePtrMut<T>>(
        &self,
        cfg: StridedBatchedConfig<T>,
        a: &A,
        b: &B,
        c: &mut C,
    ) -> Result<(), CublasError> {
        (self.multiply(Call::here(&"gemm_strided_batched"), cfg, a, b, c)).map_err(CublasError)
    }
}

impl CudaBlas {
    /// A handle for that stream. Local.
    pub fn new(stream: Arc<CudaStream>) -> Result<Self, CublasError> {
        Ok(Self { stream })
    }

    /// Puts later products on another stream. Local.
    pub fn set_stream(&mut self, stream: Arc<CudaStream>) -> Result<(), CublasError> {
        self.stream = stream;
        Ok(())
    }

    fn multiply<T: Float>(
        &self,
        call: Call,
        cfg: StridedBatchedConfig<T>,
        a: &impl DevicePtr<T>,
        b: &impl DevicePtr<T>,
        c: &mut impl DevicePtrMut<T>,
    ) -> Result<()> {
        let stream = &self.stream;
        let spans = [
            stream.span(call, a, Access::Read)?,
            stream.span(call, b, Access::Read)?,
            stream.span(call, c, Access::Write)?,
        ];
        let invalid = |message| call.error(ErrorKind::InvalidValue, message);
        let gemm = describe(&cfg, spans).map_err(invalid)?;
        let extents = gemm.extents().map_err(invalid)?;
        for ((name, needs), has) in ("abc".chars().zip(extents)).zip([a.len(), b.len(), c.len()]) {
            if needs > has as u64 {
                let message =
                    format!("matrix {name} spans {needs} elements, and its buffer has {has}");
                return Err(call.error(ErrorKind::OutOfRange, message));
            }
        }
        let mut queue = stream.session().begin(call)?;
        if extents[2] == 0 {
            return Ok(());
        }
        let uses = spans.map(|span| span.used);
        queue.submit(call, stream.id, (&Work::Gemm(gemm), &[]), &uses)
    }
}

fn describe<T: Float>(
    cfg: &StridedBatchedConfig<T>,
    [a, b, c]: [Span; 3],
) -> Result<command::Gemm, String> {
    let gemm = &cfg.gemm;
    let size = |name: &str, value: c_int| {
        u32::try_from(value).map_err(|_| format!("{name} is {value}, and cannot be negative"))
    };
    let matrix = |name: &str, span: Span, leading, stride: c_longlong| {
        Ok::<_, String>(Matrix {
            address: span.address,
            leading: size(name, leading)?,
            stride: (stride.try_into()).map_err(|_| format!("a stride of {stride} is negative"))?,
        })
    };
    Ok(command::Gemm {
        site: Default::default(),
        queue: Default::default(),
        element: T::ELEMENT,
        transpose_a: gemm.transa != cublasOperation_t::CUBLAS_OP_N,
        transpose_b: gemm.transb != cublasOperation_t::CUBLAS_OP_N,
        m: size("m", gemm.m)?,
        n: size("n", gemm.n)?,
        k: size("k", gemm.k)?,
        batch: size("batch_size", cfg.batch_size)?,
        alpha: gemm.alpha.into(),
        beta: gemm.beta.into(),
        a: matrix("lda", a, gemm.lda, cfg.stride_a)?,
        b: matrix("ldb", b, gemm.ldb, cfg.stride_b)?,
        c: matrix("ldc", c, gemm.ldc, cfg.stride_c)?,
    })
}
