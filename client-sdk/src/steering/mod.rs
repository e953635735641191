//! Adds a scaled steering vector to each request's rows of a hidden-state matrix.
//!
//! Call it once for each request that is steered. Adjacent calls become one launch, with results
//! that are bit-identical to separate launches:
//!
//! | Adjacent calls | Become | Counter |
//! |---|---|---|
//! | share their vector and scale | one launch | `steering_shared_launches` |
//! | differ in either | one table-driven launch for each 128 | `steering_table_launches` |
//! | overlap, or one writes the other's vector | separate launches | `steering_conflicts` |
//!
//! Calls are adjacent if they have one stream, element type and width, and no other call on the
//! session comes between them. Merging also works in a capture.
//!
//! ```
//! use farwarp::steering::Steering;
//! # let gateway = farwarp_testkit::Gateway::start();
//! # let stream = farwarp::driver::CudaContext::connect(gateway.url())?.default_stream();
//!
//! let steering = Steering::new(stream.clone())?;
//! let mut hidden = stream.alloc_zeros::<f32>(4 * 2)?; // four rows of two
//! let (calm, bold) = (stream.clone_htod(&[1.0, 0.0])?, stream.clone_htod(&[0.0, 1.0])?);
//! steering.add(&mut hidden, 0..2, &calm, 0.5)?;
//! // The request in row 2 is not steered.
//! steering.add(&mut hidden, 3..4, &bold, 2.0)?;
//! assert_eq!(stream.clone_dtoh(&hidden)?, [0.5, 0.0, 0.5, 0.0, 0.0, 0.0, 0.0, 2.0]);
//! # Ok::<(), farwarp::driver::DriverError>(())
//! ```

mod batch;
mod merger;

use std::ops::Range;
use std::sync::Arc;

pub(crate) use merger::Merger;

use crate::Float;
use crate::call::Call;
use crate::driver::{CudaStream, DevicePtr, DevicePtrMut};
use crate::error::{ErrorKind, Result};
use crate::queue::Access;
use batch::{Entry, Shape};

/// Queues steering on one stream.
#[derive(Debug)]
pub struct Steering {
    stream: Arc<CudaStream>,
}

impl Steering {
    /// A handle for that stream. Queues the loading of its kernels, once a session.
    #[track_caller]
    pub fn new(stream: Arc<CudaStream>) -> Result<Self> {
        let call = Call::here(&"Steering::new");
        stream.session().begin(call)?.steering_module(call);
        Ok(Self { stream })
    }

    /// Adds `scale * vector` to each of those rows of `hidden`, a row-major matrix whose rows are
    /// as long as `vector`. Queues.
    ///
    /// Each element gets one fused multiply-add in `f32`, and is then rounded to `T`.
    #[inline]
    #[track_caller]
    pub fn add<T: Float>(
        &self,
        hidden: &mut impl DevicePtrMut<T>,
        rows: Range<usize>,
        vector: &impl DevicePtr<T>,
        scale: f32,
    ) -> Result<()> {
        let (call, stream) = (Call::here(&"Steering::add"), &self.stream);
        let matrix = stream.span(call, hidden, Access::Write)?;
        let direction = stream.span(call, vector, Access::Read)?;
        let end = (rows.end as u64).checked_mul(direction.len);
        let sizes = (rows.end.checked_sub(rows.start))
            .and_then(|count| {
                Some((
                    i32::try_from(count).ok()?,
                    i32::try_from(vector.len()).ok()?,
                ))
            })
            .filter(|&(_, width)| width > 0 && end.is_some_and(|end| end <= matrix.len));
        let Some((row_count, width)) = sizes else {
            let message = format!(
                "rows {rows:?} of width {} are not within a matrix of {} elements",
                vector.len(),
                hidden.len()
            );
            return Err(call.error(ErrorKind::OutOfRange, message));
        };
        let entry = Entry {
            rows: matrix.address + rows.start as u64 * direction.len,
            vector: direction.address,
            scale_bits: scale.to_bits(),
            row_count: row_count as u32,
        };
        let shape = Shape {
            stream: stream.id,
            element: T::ELEMENT,
            width: width as u32,
            row_bytes: direction.len,
        };
        let mut queue = stream.session().admit(call)?;
        queue.steer(call, shape, entry, [matrix.used, direction.used])
    }
}
