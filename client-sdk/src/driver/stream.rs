use std::sync::Arc;

use farwarp_protocol::StreamId;

use super::CudaContext;
use crate::call::Call;
use crate::error::{ErrorKind, Result};
use crate::pending::Pending;
use crate::profile::WaitKind;
use crate::queue::Queue;
use crate::session::{Goal, Session};

const DEFAULT: StreamId = StreamId(0);

/// A queue of device work that runs in order.
///
/// Streams run independently, except that a buffer passed to work on two of them orders that work,
/// judged from `&` and `&mut`. The default stream is a stream like any other, and can be captured.
#[derive(Debug, PartialEq, Eq)]
pub struct CudaStream {
    pub(crate) id: StreamId,
    context: Arc<CudaContext>,
}

impl CudaContext {
    /// The stream that every session starts with. Local.
    pub fn default_stream(self: &Arc<Self>) -> Arc<CudaStream> {
        self.stream(DEFAULT)
    }

    /// A new stream. Queues.
    #[track_caller]
    pub fn new_stream(self: &Arc<Self>) -> Result<Arc<CudaStream>> {
        self.new_stream_with_priority(0)
    }

    /// A new stream, whose work is preferred if `priority` is lower than the usual 0. Queues.
    #[track_caller]
    pub fn new_stream_with_priority(self: &Arc<Self>, priority: i32) -> Result<Arc<CudaStream>> {
        let call = Call::here(&"new_stream");
        let id = self.session.begin(call)?.open_stream(call, priority);
        Ok(self.stream(id))
    }

    fn stream(self: &Arc<Self>, id: StreamId) -> Arc<CudaStream> {
        let context = self.clone();
        Arc::new(CudaStream { id, context })
    }
}

impl CudaStream {
    /// Its session.
    #[inline]
    pub fn context(&self) -> &Arc<CudaContext> {
        &self.context
    }

    /// A new stream whose work runs after what this one has queued. Queues. During a capture, the
    /// new stream is captured too.
    #[track_caller]
    pub fn fork(&self) -> Result<Arc<Self>> {
        let branch = self.context.new_stream()?;
        branch.join(self)?;
        Ok(branch)
    }

    /// Makes this stream's later work run after what `other` has queued. Queues.
    #[track_caller]
    pub fn join(&self, other: &Self) -> Result<()> {
        let call = Call::here(&"join");
        self.check_session(call, &other.context, "stream")?;
        self.session().begin(call)?.join(call, self.id, other.id)
    }

    /// Under strict sync, **waits** for the stream's work; with none outstanding it is free.
    /// Under deferred sync it is local, and all later work on any stream runs after that work.
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        if !self.context.defers_sync() {
            return self.synchronize_async()?.block();
        }
        let call = Call::here(&"synchronize");
        let mut queue = self.session().begin(call)?;
        queue.forbid_capture(call, self.id, "be synchronized")?;
        let now = queue.now(self.id);
        queue.add_barrier(now);
        self.session().check()
    }

    /// A handle that is ready once the stream's work so far has really finished, under either sync
    /// policy. Queues, and orders nothing.
    #[track_caller]
    pub fn synchronize_async(&self) -> Result<Pending<()>> {
        let call = Call::here(&"synchronize");
        let ask = |queue: &mut Queue| self.completion(call, queue);
        self.context
            .ticket(call, WaitKind::Sync, ask)
            .map(Pending::done)
    }

    /// Whether the stream's work is known to have finished. Queues a request for that news.
    #[track_caller]
    pub fn try_is_complete(&self) -> Result<bool> {
        Ok(self.synchronize_async()?.try_wait()?.is_some())
    }

    fn completion(&self, call: Call, queue: &mut Queue) -> Result<Goal> {
        queue.forbid_capture(call, self.id, "be synchronized or queried")?;
        Ok(queue.completion([self.id].into_iter()))
    }

    #[inline]
    pub(crate) fn session(&self) -> &Session {
        &self.context.session
    }

    #[inline]
    pub(crate) fn check_session(&self, call: Call, other: &CudaContext, what: &str) -> Result<()> {
        if *self.context != *other {
            let message = format_args!("the {what} belongs to another session");
            return Err(call.error(ErrorKind::WrongSession, message));
        }
        Ok(())
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        if self.id != DEFAULT {
            self.session().lock().close_stream(self.id);
        }
    }
}
