//! A CUDA while node, which cudarc offers only through its raw bindings.

use std::ptr;
use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg, sys};
use farwarp_fluid::scheme::MAX_PASSES;

use super::twin::Loops;
use crate::gpu::{Cuda, Gpu};

pub struct Helper {
    /// Captures the loop's body while the other stream captures what surrounds it.
    stream: Arc<CudaStream>,
    decide: CudaFunction,
}

impl Loops for Cuda {
    type Helper = Helper;

    fn helper(&self) -> Result<Helper> {
        let mut kernels = self.load(include_str!("conditional.ptx"), &["decide"])?;
        Ok(Helper {
            stream: self.stream()?,
            decide: kernels.remove(0),
        })
    }

    fn capture_until_converged<'a>(
        &self,
        helper: &Helper,
        stream: &Arc<CudaStream>,
        pass: impl FnOnce(&Arc<CudaStream>) -> Result<&'a CudaSlice<f32>>,
    ) -> Result<()> {
        let (condition, body) = add_while_node(stream)?;
        let inner = helper.stream.cu_stream();
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the while node keeps its empty body alive, and no dependencies are passed.
        unsafe { sys::cuStreamBeginCaptureToGraph(inner, body, ptr::null(), ptr::null(), 0, mode) }
            .result()?;
        let status = pass(&helper.stream)?;
        let mut decide = helper.stream.launch_builder(&helper.decide);
        decide.arg(&condition).arg(status).arg(&MAX_PASSES);
        // SAFETY: these are the parameters in conditional.cu, and the status outlives the graph.
        // Ending the capture writes one handle, the body's, which the while node still owns.
        unsafe {
            decide.launch(LaunchConfig {
                grid_dim: (1, 1, 1),
                block_dim: (1, 1, 1),
                shared_mem_bytes: 0,
            })?;
            Ok(sys::cuStreamEndCapture(inner, &mut ptr::null_mut()).result()?)
        }
    }
}

/// Appends it to the stream's capture, and gives its condition, true at first, and its body.
fn add_while_node(stream: &CudaStream) -> Result<(sys::CUgraphConditionalHandle, sys::CUgraph)> {
    let (raw, context) = (stream.cu_stream(), stream.context().cu_ctx());
    let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    let (mut graph, mut node, mut condition) = (ptr::null_mut(), ptr::null_mut(), 0);
    let (mut latest, mut edges, mut count) = (ptr::null(), ptr::null(), 0);
    // SAFETY: each call writes only through the pointers to these locals. The driver's list of the
    // latest nodes is used before the next call on the stream. The parameters are plain data that
    // must be zero where unused, and on success the driver points them at the body.
    unsafe {
        sys::cuStreamGetCaptureInfo_v3(
            raw,
            &mut status,
            ptr::null_mut(),
            &mut graph,
            &mut latest,
            &mut edges,
            &mut count,
        )
        .result()?;
        let at_each_launch = sys::CU_GRAPH_COND_ASSIGN_DEFAULT;
        sys::cuGraphConditionalHandleCreate(&mut condition, graph, context, 1, at_each_launch)
            .result()?;
        let mut params: sys::CUgraphNodeParams = std::mem::zeroed();
        params.type_ = sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL;
        let conditional = &mut params.__bindgen_anon_1.conditional;
        conditional.type_ = sys::CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_WHILE;
        (conditional.handle, conditional.size, conditional.ctx) = (condition, 1, context);
        sys::cuGraphAddNode_v2(&mut node, graph, latest, edges, count, &mut params).result()?;
        let replace =
            sys::CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES;
        sys::cuStreamUpdateCaptureDependencies_v2(raw, &mut node, ptr::null(), 1, replace as u32)
            .result()?;
        Ok((condition, *params.__bindgen_anon_1.conditional.phGraph_out))
    }
}
