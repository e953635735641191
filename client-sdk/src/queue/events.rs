use farwarp_protocol::command::{DestroyEvent, RecordEvent, WaitEvent};
use farwarp_protocol::{EventId, StreamId};

use super::capture::Point;
use super::{Mark, Queue};
use crate::call::Call;
use crate::error::{ErrorKind, Result};

/// Events with lower ids stay on the gateway for their next owner. That keeps a loop's commands
/// the same from one pass to the next.
const KEPT_EVENTS: u32 = 64;

/// An event's latest record.
#[derive(Clone)]
pub(super) enum Record {
    Never,
    At(Mark),
    Captured(Point),
}

impl Queue {
    pub fn open_event(&mut self) -> EventId {
        EventId(self.events.insert(Record::Never) as u32)
    }

    pub fn close_event(&mut self, event: EventId) {
        let record = self.events.remove(event.0 as usize);
        if event.0 >= KEPT_EVENTS && matches!(record, Record::At(_)) {
            self.wire.push(&DestroyEvent { event }, &[]);
        }
    }

    pub fn record_event(&mut self, call: Call, stream: StreamId, event: EventId, timing: bool) {
        let record = self.capture_point(stream).map(Record::Captured);
        self.events[event.0 as usize] = record.unwrap_or_else(|| {
            self.order(stream, &[]);
            let record = RecordEvent {
                site: self.site(call),
                stream,
                event,
                timing,
            };
            let op = self.wire.push(&record, &[]);
            self.mark(stream, &[], op);
            self.stream(stream).notified = op;
            Record::At(Mark { stream, op })
        });
    }

    pub fn wait_event(&mut self, call: Call, stream: StreamId, event: EventId) -> Result<()> {
        let mark = match self.events[event.0 as usize].clone() {
            Record::Never => return Ok(()),
            Record::Captured(point) => return self.follow_captured(call, stream, &point),
            Record::At(mark) => mark,
        };
        self.forbid_capture(call, stream, "wait for an event from outside the capture")?;
        if mark.stream != stream && self.lags(stream, mark) {
            let wait = WaitEvent {
                site: self.site(call),
                stream,
                event,
            };
            let op = self.wire.push(&wait, &[]);
            self.mark(stream, &[], op);
            self.stream(stream).seen.advance(mark);
        }
        Ok(())
    }

    /// Where the event was last recorded, if anywhere.
    pub fn event_mark(&self, call: Call, event: EventId) -> Result<Option<Mark>> {
        match self.events[event.0 as usize] {
            Record::Never => Ok(None),
            Record::At(mark) => Ok(Some(mark)),
            Record::Captured(_) => Err(call.error(
                ErrorKind::Capture,
                "the event was last recorded during a capture, where it only orders nodes",
            )),
        }
    }
}
