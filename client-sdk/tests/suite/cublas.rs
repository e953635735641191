//! Matrix products.

use farwarp::Float;
use farwarp::cublas::result::CublasError;
use farwarp::cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
use farwarp::cublas::{CudaBlas, Gemm, GemmConfig, StridedBatchedConfig};
use half::{bf16, f16};

use crate::support::*;

const BATCH: usize = 3;
const STRIDE: usize = 50;

fn config<T>(transposed: [bool; 2], from: fn(f32) -> T) -> StridedBatchedConfig<T> {
    let [transa, transb] = transposed.map(|is| if is { CUBLAS_OP_T } else { CUBLAS_OP_N });
    let (alpha, beta) = (from(2.0), from(-1.0));
    StridedBatchedConfig {
        gemm: GemmConfig {
            transa,
            transb,
            m: 3,
            n: 4,
            k: 5,
            alpha,
            lda: 6,
            ldb: 7,
            beta,
            ldc: 4,
        },
        batch_size: BATCH as i32,
        stride_a: STRIDE as i64,
        stride_b: 0,
        stride_c: STRIDE as i64,
    }
}

/// The same products on the host. Small whole numbers keep every type exact.
fn multiply(transposed: [bool; 2], batch: usize, a: &[f32], b: &[f32], c: &mut [f32]) {
    let at = |is_transposed, leading, row, column| match is_transposed {
        false => column * leading + row,
        true => row * leading + column,
    };
    for (start, row, column) in (0..batch * 12).map(|i| (i / 12 * STRIDE, i % 3, i / 3 % 4)) {
        let term = |i| a[start + at(transposed[0], 6, row, i)] * b[at(transposed[1], 7, i, column)];
        let cell = &mut c[start + column * 4 + row];
        *cell = 2.0 * (0..5).map(term).sum::<f32>() - *cell;
    }
}

fn check<T: Float>(rig: &Rig, from: fn(f32) -> T) -> Result {
    let (stream, blas) = (
        &rig.stream,
        CudaBlas::new(rig.stream.clone()).map_err(CublasError::into_driver_error)?,
    );
    let numbers = |seed| (0..BATCH * STRIDE).map(move |i| (fold(seed, i as u32) % 5) as f32 - 2.0);
    let upload = |seed| stream.clone_htod(&numbers(seed).map(from).collect::<Vec<_>>());
    let [a, b] = [1, 2].map(|seed| numbers(seed).collect::<Vec<_>>());
    for transposed in [[false, false], [true, false], [false, true], [true, true]] {
        let (a_there, b_there, mut c_there) = (upload(1)?, upload(2)?, upload(3)?);
        let cfg = config(transposed, from);
        let graph = capture(stream, || {
            blas.gemm_strided_batched(cfg, &a_there, &b_there, &mut c_there)
                .map_err(CublasError::into_driver_error)
        })?;
        blas.gemm(cfg.gemm, &a_there, &b_there, &mut c_there)
            .map_err(CublasError::into_driver_error)?;
        graph.launch()?;
        blas.gemm_strided_batched(cfg, &a_there, &b_there, &mut c_there)
            .map_err(CublasError::into_driver_error)?;

        let mut c: Vec<_> = numbers(3).collect();
        for batch in [1, BATCH, BATCH] {
            multiply(transposed, batch, &a, &b, &mut c);
        }
        let got: Vec<f32> = stream
            .clone_dtoh(&c_there)?
            .into_iter()
            .map(Into::into)
            .collect();
        assert_eq!(got, c, "{transposed:?}");
    }
    Ok(())
}

#[test]
fn products_match_the_host_in_every_type_and_inside_graphs() -> Result {
    let rig = Rig::new()?;
    check(&rig, |x| x)?;
    check(&rig, f16::from_f32)?;
    check(&rig, bf16::from_f32)?;
    assert_eq!(rig.gpu.counters().round_trips(), 12, "only the reads wait");
    Ok(())
}

#[test]
fn shapes_are_checked_against_the_buffers() -> Result {
    let rig = Rig::new()?;
    let blas = CudaBlas::new(rig.stream.clone()).map_err(CublasError::into_driver_error)?;
    let (a, mut c) = (
        rig.stream.alloc_zeros::<f32>(150)?,
        rig.stream.alloc_zeros(150)?,
    );
    let cfg = config([false; 2], |x| x);
    let (range, value) = (ErrorKind::OutOfRange, ErrorKind::InvalidValue);
    fails(
        blas.gemm(cfg.gemm, &a.slice(..26), &a, &mut c)
            .map_err(CublasError::into_driver_error),
        range,
        &["matrix a", "27", "26"],
    );
    fails(
        blas.gemm_strided_batched(cfg, &a, &a, &mut c.slice_mut(..114))
            .map_err(CublasError::into_driver_error),
        range,
        &["matrix c"],
    );
    fails(
        blas.gemm(GemmConfig { lda: 2, ..cfg.gemm }, &a, &a, &mut c)
            .map_err(CublasError::into_driver_error),
        value,
        &["lda"],
    );
    fails(
        blas.gemm(GemmConfig { k: -1, ..cfg.gemm }, &a, &a, &mut c)
            .map_err(CublasError::into_driver_error),
        value,
        &["k is -1"],
    );
    let huge = StridedBatchedConfig {
        stride_a: i64::MAX,
        ..cfg
    };
    fails(
        blas.gemm_strided_batched(huge, &a, &a, &mut c)
            .map_err(CublasError::into_driver_error),
        value,
        &["stride"],
    );

    // With nothing to sum, a product only scales.
    rig.stream.fill(&mut c, 1.0)?;
    let empty = rig.stream.null()?;
    blas.gemm(GemmConfig { k: 0, ..cfg.gemm }, &empty, &empty, &mut c)
        .map_err(CublasError::into_driver_error)?;
    blas.gemm(GemmConfig { m: 0, ..cfg.gemm }, &empty, &a, &mut c)
        .map_err(CublasError::into_driver_error)?;
    assert_eq!(
        rig.stream.clone_dtoh(&c.slice(..4))?,
        [-1.0, -1.0, -1.0, 1.0]
    );
    Ok(())
}
