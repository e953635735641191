use std::sync::Arc;

use farwarp_protocol::EventId;
use farwarp_protocol::command::QueryElapsed;

use super::sys::CUevent_flags;
use super::{CudaContext, CudaStream};
use crate::call::Call;
use crate::error::{ErrorKind, Result};
use crate::pending::Pending;
use crate::profile::WaitKind;
use crate::queue::Queue;
use crate::session::Goal;

/// A point in a stream's work. One that was never recorded counts as complete.
///
/// The gateway reports each record's completion unasked, so polling sends nothing.
#[derive(Debug)]
pub struct CudaEvent {
    id: EventId,
    timing: bool,
    context: Arc<CudaContext>,
}

impl CudaContext {
    /// A new event. As in cudarc, `None` gives one that cannot be timed. Local.
    pub fn new_event(self: &Arc<Self>, flags: Option<CUevent_flags>) -> Result<CudaEvent> {
        Ok(CudaEvent {
            id: self.session.lock().open_event(),
            timing: flags.is_some_and(|flags| flags != CUevent_flags::CU_EVENT_DISABLE_TIMING),
            context: self.clone(),
        })
    }
}

impl CudaStream {
    /// Records a [new event](CudaContext::new_event) after the stream's work so far. Queues.
    #[track_caller]
    pub fn record_event(&self, flags: Option<CUevent_flags>) -> Result<CudaEvent> {
        let event = self.context().new_event(flags)?;
        event.record(self)?;
        Ok(event)
    }

    /// Makes the stream's later work run after the event's latest record. Queues.
    #[track_caller]
    pub fn wait(&self, event: &CudaEvent) -> Result<()> {
        let call = Call::here(&"wait");
        self.check_session(call, &event.context, "event")?;
        (self.session().begin(call)?).wait_event(call, self.id, event.id)
    }
}

impl CudaEvent {
    /// Its session.
    pub fn context(&self) -> &Arc<CudaContext> {
        &self.context
    }

    /// Moves the event to just after the stream's work so far. Queues.
    #[track_caller]
    pub fn record(&self, stream: &CudaStream) -> Result<()> {
        let call = Call::here(&"record");
        stream.check_session(call, &self.context, "event")?;
        (stream.session().begin(call)?).record_event(call, stream.id, self.id, self.timing);
        Ok(())
    }

    /// Under strict sync, **waits** for the event, unless it is known to be complete.
    /// Under deferred sync it is local, and all later work on any stream runs after the event.
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        if !self.context.defers_sync() {
            return self.synchronize_async()?.block();
        }
        let (call, session) = (Call::here(&"synchronize"), &self.context.session);
        let mut queue = session.begin(call)?;
        if let Some(mark) = queue.event_mark(call, self.id)? {
            queue.add_barrier(mark);
        }
        session.check()
    }

    /// A handle that is ready once the latest record has really completed, under either sync
    /// policy. Local.
    #[track_caller]
    pub fn synchronize_async(&self) -> Result<Pending<()>> {
        let call = Call::here(&"synchronize");
        let ticket = self.context.ticket(call, WaitKind::Sync, |queue| {
            let mark = queue.event_mark(call, self.id)?;
            let inbox = self.context.session.shared.inbox.lock();
            let open = mark.filter(|mark| inbox.completed(mark.stream) < mark.op);
            Ok(Goal::All(open.into_iter().collect()))
        });
        ticket.map(Pending::done)
    }

    /// Whether the event is known to be complete. Local, and truthful under either sync policy.
    #[track_caller]
    pub fn try_is_complete(&self) -> Result<bool> {
        let is_complete = self.query(Call::here(&"try_is_complete"))?;
        self.context.session.check().map(|()| is_complete)
    }

    /// As [`try_is_complete`](Self::try_is_complete), but an error gives `true`, so that a polling
    /// loop ends and the next wait reports it. Local.
    #[track_caller]
    pub fn is_complete(&self) -> bool {
        self.query(Call::here(&"is_complete")).unwrap_or(true)
    }

    fn query(&self, call: Call) -> Result<bool> {
        let session = &self.context.session;
        let mark = session.lock().event_mark(call, self.id)?;
        let inbox = session.shared.inbox.lock();
        let is_complete = mark.is_none_or(|mark| inbox.completed(mark.stream) >= mark.op);
        if let Some(error) = inbox
            .ending()
            .filter(|_| !is_complete && inbox.problem().is_none())
        {
            return Err(error.clone());
        }
        let is_settled = is_complete || inbox.problem().is_some();
        drop(inbox);
        if !is_settled {
            session.profile_poll(call.location);
        }
        Ok(is_settled)
    }

    /// The device's milliseconds from this event to `end`. **Waits**, under either sync policy.
    #[track_caller]
    pub fn elapsed_ms(&self, end: &Self) -> Result<f32> {
        self.elapsed_ms_async(end)?.block()
    }

    /// Asks for the milliseconds from this event to `end`. Queues.
    #[track_caller]
    pub fn elapsed_ms_async(&self, end: &Self) -> Result<Pending<f32>> {
        let call = Call::here(&"elapsed_ms");
        if self.context != end.context {
            let message = "the two events belong to different sessions";
            return Err(call.error(ErrorKind::WrongSession, message));
        }
        let ticket = self.context.ticket(call, WaitKind::Timing, |queue| {
            self.check_timed(call, queue)?;
            end.check_timed(call, queue)?;
            let (start, end) = (self.id, end.id);
            Ok(queue.request(call, |site| QueryElapsed { site, start, end }))
        })?;
        Ok(Pending::new(ticket, 0, |ticket, _| {
            Ok((ticket.value()?[0] as i64 as f64 / 1e6) as f32)
        }))
    }

    fn check_timed(&self, call: Call, queue: &Queue) -> Result<()> {
        let message = if !self.timing {
            "an event cannot be timed unless it is made with Some(CU_EVENT_DEFAULT)"
        } else if queue.event_mark(call, self.id)?.is_none() {
            "an event was never recorded"
        } else {
            return Ok(());
        };
        Err(call.error(ErrorKind::InvalidValue, message))
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        self.context.session.lock().close_event(self.id);
    }
}
