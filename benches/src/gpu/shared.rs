//! The part of [`Gpu`](super::Gpu) whose source is the same on cudarc and on the SDK.

/// Expands inside an `impl Gpu` for a wrapper of `Arc<CudaContext>`, against the names in scope.
macro_rules! shared_with_cudarc {
    () => {
        type Stream = Arc<CudaStream>;
        type Buffer = CudaSlice<f32>;
        type Kernel = CudaFunction;
        type Graph = CudaGraph;
        type Event = CudaEvent;

        fn load(&self, ptx: &str, names: &[&str]) -> Result<Vec<CudaFunction>> {
            let module = self.0.load_module(Ptx::from_src(ptx))?;
            let kernels = names.iter().map(|name| module.load_function(name));
            Ok(kernels.collect::<Result<_, _>>()?)
        }

        fn stream(&self) -> Result<Self::Stream> {
            Ok(self.0.new_stream()?)
        }

        fn zeros(&self, stream: &Self::Stream, len: usize) -> Result<Self::Buffer> {
            Ok(stream.alloc_zeros(len)?)
        }

        #[inline]
        unsafe fn launch(
            &self,
            stream: &Self::Stream,
            kernel: &CudaFunction,
            grid: Grid,
            args: &mut [Arg<Self::Buffer>],
        ) -> Result<()> {
            let mut builder = stream.launch_builder(kernel);
            for arg in args {
                match arg {
                    Arg::Read(buffer) => builder.arg(*buffer),
                    Arg::Write(buffer) => builder.arg(&mut **buffer),
                    Arg::U32(value) => builder.arg(&*value),
                    Arg::F32(value) => builder.arg(&*value),
                };
            }
            let config = LaunchConfig {
                grid_dim: (grid.blocks, 1, 1),
                block_dim: (grid.threads, 1, 1),
                shared_mem_bytes: 0,
            };
            #[allow(unused_unsafe, reason = "launching is safe in the SDK")]
            // SAFETY: the caller vouches for the arguments and their lifetimes.
            unsafe { builder.launch(config) }?;
            Ok(())
        }

        fn synchronize(&self, stream: &Self::Stream) -> Result<()> {
            Ok(stream.synchronize()?)
        }

        fn begin_capture(&self, stream: &Self::Stream) -> Result<()> {
            Ok(stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?)
        }

        fn end_capture(&self, stream: &Self::Stream) -> Result<CudaGraph> {
            // cudarc cannot express "no flags". This one does nothing to a graph without allocations.
            let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
            stream.end_capture(flags)?.context("nothing was captured")
        }

        fn event(&self) -> Result<CudaEvent> {
            Ok(self.0.new_event(None)?)
        }

        fn record(&self, stream: &Self::Stream, event: &CudaEvent) -> Result<()> {
            Ok(event.record(stream)?)
        }

        fn is_done(&self, event: &CudaEvent) -> Result<bool> {
            Ok(event.try_is_complete()?)
        }
    };
}
