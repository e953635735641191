use std::sync::Arc;

use super::{Node, Owner};
use crate::call::Call;
use crate::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode, CUstreamCaptureStatus};
use crate::driver::{CudaGraph, CudaStream};
use crate::error::Result;

impl CudaStream {
    /// Starts to record the stream's work as a graph, in place of running it. Queues.
    ///
    /// Streams that fork from it, join it or wait for its events are captured too, and buffers
    /// order their nodes as they would order the work. Allocating and dropping are allowed.
    /// Reading, synchronizing and querying fail at the call, and leave the capture intact.
    ///
    /// ```
    /// use farwarp::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
    /// # let gateway = farwarp_testkit::Gateway::start();
    /// # let stream = farwarp::driver::CudaContext::connect(gateway.url())?.default_stream();
    ///
    /// let (from, mut to) = (stream.clone_htod(&[7u8])?, stream.alloc_zeros(1)?);
    /// stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
    /// stream.memcpy_dtod(&from, &mut to)?;
    /// let graph = stream.end_capture(CUgraphInstantiate_flags(0))?.unwrap();
    /// assert_eq!(stream.clone_dtoh(&to)?, [0]);
    /// graph.launch()?;
    /// assert_eq!(stream.clone_dtoh(&to)?, [7]);
    /// # Ok::<(), farwarp::driver::DriverError>(())
    /// ```
    #[track_caller]
    pub fn begin_capture(&self, _mode: CUstreamCaptureMode) -> Result<()> {
        let call = Call::here(&"begin_capture");
        self.session().begin(call)?.begin_capture(call, self.id)
    }

    /// Ends the capture that this stream began, and returns its graph. Queues.
    ///
    /// The result is never `None`, which cudarc's signature allows. Branches need not rejoin.
    #[track_caller]
    pub fn end_capture(
        self: &Arc<Self>,
        flags: CUgraphInstantiate_flags,
    ) -> Result<Option<CudaGraph>> {
        let call = Call::here(&"end_capture");
        let body = self.session().begin(call)?.end_capture(call, self.id)?;
        let graph = CudaGraph::new(self, body, None, Default::default());
        if flags.0 & CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD.0 != 0 {
            graph.upload()?;
        }
        Ok(Some(graph))
    }

    /// Whether the stream is being captured. Local.
    pub fn capture_status(&self) -> Result<CUstreamCaptureStatus> {
        Ok(if self.session().lock().is_capturing(self.id) {
            CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE
        } else {
            CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE
        })
    }

    /// The node that the stream captured last, for [`CudaGraph::set_kernel_args`]. Local.
    pub fn last_captured_node(self: &Arc<Self>) -> Option<Node> {
        let (graph, index) = self.session().lock().last_captured(self.id)?;
        let owner = Owner::of(self, graph);
        Some(Node { owner, index })
    }
}
