//! One source, built against cudarc and against Farwarp.

/// A cudarc program as its users write one. `unsafe` blocks that Farwarp does not need are harmless.
macro_rules! program {
    () => {
        use std::sync::Arc;

        use cudarc::cublas::sys::cublasOperation_t;
        use cudarc::cublas::{Gemm, GemmConfig, safe::CudaBlas};
        use cudarc::driver::sys::{self, CUevent_flags, CUstreamCaptureMode};
        use cudarc::driver::{
            CudaContext, CudaSlice, CudaStream, DevicePtr, DeviceRepr, DriverError, HostSlice,
            LaunchConfig, PushKernelArg, ValidAsZeroBits,
        };
        use cudarc::nvrtc::safe::Ptx;

        #[derive(Clone, Copy)]
        #[repr(transparent)]
        struct Count(i32);

        // SAFETY: it is a number.
        unsafe impl DeviceRepr for Count {}

        fn padded<T: DeviceRepr + ValidAsZeroBits>(
            stream: &Arc<CudaStream>,
            values: &(impl HostSlice<T> + ?Sized),
        ) -> Result<CudaSlice<T>, DriverError> {
            let mut buffer = stream.alloc_zeros(values.len() + 1)?;
            stream.memcpy_htod(values, &mut buffer.slice_mut(1..))?;
            Ok(buffer)
        }

        /// Nothing but `?` tells the closure's error type.
        fn on_threads(ctx: &Arc<CudaContext>) -> Result<(), DriverError> {
            std::thread::scope(|scope| {
                let stream: Arc<cudarc::driver::safe::CudaStream> = ctx.new_stream()?;
                scope.spawn(move || stream.synchronize().unwrap());
                Ok(())
            })?;
            Ok(())
        }

        pub fn run() -> Result<Vec<f32>, Box<dyn std::error::Error>> {
            let ctx = CudaContext::new(0)?;
            on_threads(&ctx)?;
            // SAFETY: this program orders its streams itself.
            unsafe { ctx.disable_event_tracking() };
            let warp = ctx.attribute(sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE)?;
            let stream = ctx.new_stream()?;
            let module = ctx.load_module(Ptx::from_src(crate::support::SCALE))?;
            let scale = module.load_function("scale")?;
            assert!(scale.max_threads_per_block()? >= warp);

            let input = padded(&stream, &[1.0f32, 2.0, 3.0])?;
            assert_ne!(input.device_ptr(&stream).0, 0);
            let mut twice = stream.clone_dtod(&input)?;
            stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
            let (view, count) = (input.slice(..), Count(4));
            let mut builder = stream.launch_builder(&scale);
            builder.arg(&mut twice).arg(&view).arg(&count);
            // SAFETY: the arguments match the kernel's parameters.
            unsafe { builder.launch(LaunchConfig::for_num_elems(4)) }?;
            let flags =
                sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
            let graph = stream.end_capture(flags)?.ok_or("no graph")?;

            let start = stream.record_event(Some(CUevent_flags::CU_EVENT_DEFAULT))?;
            graph.launch()?;
            let branch = stream.fork()?;
            // SAFETY: the product writes it before anything reads it.
            let mut dot = unsafe { branch.alloc::<f32>(1) }?;
            let (transa, transb) = (
                cublasOperation_t::CUBLAS_OP_T,
                cublasOperation_t::CUBLAS_OP_N,
            );
            let (alpha, beta) = (1.0, 0.0);
            let cfg = GemmConfig {
                transa,
                transb,
                m: 1,
                n: 1,
                k: 4,
                alpha,
                lda: 4,
                ldb: 4,
                beta,
                ldc: 1,
            };
            let blas = CudaBlas::new(branch.clone())?;
            // SAFETY: both vectors have four elements.
            unsafe { blas.gemm(cfg, &input, &twice, &mut dot) }?;
            stream.join(&branch)?;
            let end = stream.record_event(Some(CUevent_flags::CU_EVENT_DEFAULT))?;
            assert!(start.elapsed_ms(&end)? >= 0.0 && end.is_complete());

            let mut results = vec![0.0; 4];
            stream.memcpy_dtoh(&twice, &mut results)?;
            let dot = stream.clone_dtoh(&dot)?;
            ctx.synchronize()?;
            Ok([results, dot].concat())
        }
    };
}

mod local {
    program!();
}

#[allow(unused_unsafe)]
mod remote {
    use farwarp as cudarc;
    program!();
}

#[test]
fn one_source_builds_for_both_and_gives_the_same_result() {
    crate::support::in_own_process(farwarp_testkit::Gateway::shared, &[], || {
        let expected = [0.0, 2.0, 4.0, 6.0, 28.0];
        assert_eq!(remote::run().unwrap(), expected);
        if farwarp_testkit::is_cuda() {
            assert_eq!(local::run().unwrap(), expected);
        }
        Ok(())
    });
}
