//! Follows work on the device. A *marker* is an event behind some work; when it completes, the
//! client is told whatever waited for it.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Instant;

use farwarp_protocol::Code;
use farwarp_protocol::reply::{Activity, Completed, Data};

use super::Executor;
use super::failure::Span;
use crate::device::{Device, DeviceError, DeviceResult};
use crate::session::auto_graph::Ahead;
use crate::session::replies::Asked;
use crate::session::shared::Doing;
use crate::session::staging::Slot;

/// Bounds the events and the bookkeeping that a client can tie up.
pub(super) const MOST_MARKERS: usize = 4096;

/// One record of a device event.
pub(super) struct Mark<D: Device> {
    pub event: D::Event,
    pub timing: bool,
    pub done: Cell<bool>,
}

/// What happens when a marker completes.
pub(super) enum Then {
    Nothing,
    Notify,
    /// Sends this many bytes of the slot.
    Deliver(Slot, usize),
}

pub(super) struct Marker<D: Device> {
    mark: Rc<Mark<D>>,
    /// Counts markers over all streams.
    number: u64,
    asked: Asked,
    then: Then,
    pub span: Span<D::Function>,
    uploads: Vec<Slot>,
}

/// What is in flight, over all streams.
pub(super) struct Flight<D: Device> {
    /// The streams that have unfinished work.
    active: Vec<usize>,
    markers: usize,
    markers_made: u64,
    /// Events to record again, without and with timing.
    spare_events: [Vec<D::Event>; 2],
    pub timings: Vec<(Asked, [Rc<Mark<D>>; 2])>,
    pub polled: Instant,
    /// The oldest marker, and since when it has been that. Nothing else can hold it up, so this
    /// tells a stuck kernel from a stream that waits for a busy one.
    oldest: (u64, Instant),
    /// Since when the device has had work, and how many launches it has finished in that time.
    busy: Option<(Instant, u64)>,
    earlier_busy_ns: u64,
}

impl<D: Device> Flight<D> {
    pub fn new(now: Instant) -> Self {
        Self {
            active: Vec::new(),
            markers: 0,
            markers_made: 0,
            spare_events: Default::default(),
            timings: Vec::new(),
            polled: now,
            oldest: (0, now),
            busy: None,
            earlier_busy_ns: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.markers == 0
    }

    pub fn recycle(&mut self, mark: Rc<Mark<D>>) {
        if let Some(mark) = Rc::into_inner(mark)
            && self.spare_events[usize::from(mark.timing)].len() < MOST_MARKERS
        {
            self.spare_events[usize::from(mark.timing)].push(mark.event);
        }
    }
}

impl<D: Device> Executor<D> {
    /// Call before putting anything on a stream.
    #[inline]
    pub(super) fn activate(&mut self, slot: usize) {
        if !std::mem::replace(&mut self.streams[slot].active, true) {
            self.flight.active.push(slot);
        }
    }

    /// Call before putting work on a stream. Returns where to note it.
    #[inline]
    pub(super) fn begin_work(&mut self, slot: usize) -> &mut Span<D::Function> {
        self.activate(slot);
        self.flight.busy.get_or_insert_with(|| (Instant::now(), 0));
        &mut self.streams[slot].unmarked
    }

    /// Puts a marker behind everything on the stream.
    pub(super) fn mark(
        &mut self,
        slot: usize,
        timing: bool,
        then: Then,
    ) -> DeviceResult<Rc<Mark<D>>> {
        if self.flight.markers >= MOST_MARKERS {
            self.wait_until(|this| this.flight.markers < MOST_MARKERS)?;
        }
        let spare = self.flight.spare_events[usize::from(timing)].pop();
        let event = spare
            .map_or_else(|| self.device.create_event(timing), Ok)
            .map_err(fatal)?;
        self.activate(slot);
        let stream = &mut self.streams[slot];
        self.device.record(&stream.handle, &event).map_err(fatal)?;

        let mark = Rc::new(Mark {
            event,
            timing,
            done: Cell::new(false),
        });
        self.flight.markers += 1;
        self.flight.markers_made += 1;
        stream.marked_launches += stream.unmarked.launches;
        stream.markers.push_back(Marker {
            mark: mark.clone(),
            number: self.flight.markers_made,
            asked: self.current,
            then,
            span: std::mem::take(&mut stream.unmarked),
            uploads: std::mem::take(&mut stream.uploads),
        });
        Ok(mark)
    }

    /// Puts a marker behind all work that has none.
    pub(super) fn mark_all(&mut self) -> DeviceResult<()> {
        while let Some(&slot) = self
            .flight
            .active
            .iter()
            .find(|&&slot| !self.streams[slot].unmarked.is_empty())
        {
            self.mark(slot, false, Then::Nothing)?;
        }
        Ok(())
    }

    /// Waits until all work so far has finished.
    pub(super) fn drain(&mut self) -> DeviceResult<()> {
        self.release_launches(Ahead::Pause)?;
        self.mark_all()?;
        self.wait_until(|this| this.flight.is_empty())
    }

    /// Reports the work that has finished, and returns whether there was any.
    pub(super) fn poll(&mut self, now: Instant) -> DeviceResult<bool> {
        if let Some(ending) = self.shared.ending.get() {
            return Err(DeviceError::new(ending.code, &ending.message));
        }
        self.flight.polled = now;
        let before = self.flight.markers;
        let mut oldest = u64::MAX;
        let mut index = 0;
        while let Some(&slot) = self.flight.active.get(index) {
            self.poll_stream(slot)?;
            let stream = &mut self.streams[slot];
            oldest = stream
                .markers
                .front()
                .map_or(oldest, |marker| oldest.min(marker.number));
            stream.active = !stream.markers.is_empty() || !stream.unmarked.is_empty();
            if stream.active {
                index += 1;
            } else {
                self.flight.active.swap_remove(index);
            }
        }
        let progressed = self.flight.markers < before;
        if progressed {
            self.answer_timings()?;
        }
        self.replies.flush();
        if oldest != self.flight.oldest.0 || oldest == u64::MAX {
            self.flight.oldest = (oldest, now);
        }
        self.publish(Doing::Working(self.flight.oldest.1));
        Ok(progressed)
    }

    fn poll_stream(&mut self, slot: usize) -> DeviceResult<()> {
        while let Some(marker) = self.streams[slot].markers.front() {
            if !self.device.is_done(&marker.mark.event).map_err(fatal)? {
                break;
            }
            if let Some(marker) = self.streams[slot].markers.pop_front() {
                self.complete(slot, marker);
            }
        }
        Ok(())
    }

    fn complete(&mut self, slot: usize, marker: Marker<D>) {
        let Marker {
            mark,
            asked,
            then,
            span,
            uploads,
            ..
        } = marker;
        mark.done.set(true);
        self.flight.recycle(mark);
        self.flight.markers -= 1;
        self.streams[slot].marked_launches -= span.launches;
        uploads
            .into_iter()
            .for_each(|upload| self.staging.release(upload));
        self.account_for(span.launches);
        if span.launches > 0 {
            let text = self.device.take_output();
            self.replies.output(&text);
        }
        if matches!(then, Then::Nothing) {
            return;
        }

        let (op, held_ns) = (asked.op, self.replies.held_ns(asked));
        self.replies.push(&Completed {
            stream: self.streams[slot].id,
            op,
            held_ns,
        });
        if let Then::Deliver(staged, len) = then {
            let read = |out: &mut Vec<u8>| self.device.read_staging(staged.offset, len, out);
            self.replies.push_with(&Data { op, held_ns }, len, read);
            self.staging.release(staged);
        }
    }

    /// Brings the busy time up to a marker that has just completed.
    fn account_for(&mut self, launches: u64) {
        let Some((since, finished)) = &mut self.flight.busy else {
            return;
        };
        *finished += launches;
        let (since, launches, now) = (*since, *finished, Instant::now());
        self.replies.progress.busy_ns =
            self.flight.earlier_busy_ns + (now - since).as_nanos() as u64;
        let has_work = |&slot: &usize| self.streams[slot].unfinished().next().is_some();
        if self.flight.active.iter().any(has_work) {
            return;
        }
        self.flight.busy = None;
        self.flight.earlier_busy_ns = self.replies.progress.busy_ns;
        if self.switches.trace {
            let [start_ns, end_ns] = [since, now].map(|time| self.shared.sender.clock_ns(time));
            self.replies.push(&Activity {
                start_ns,
                end_ns,
                launches,
            });
        }
    }

    pub(super) fn answer_timings(&mut self) -> DeviceResult<()> {
        let ready =
            |(_, marks): &mut (Asked, [Rc<Mark<D>>; 2])| marks.iter().all(|mark| mark.done.get());
        for (asked, [start, end]) in self.flight.timings.extract_if(.., ready) {
            let elapsed = self
                .device
                .elapsed_ns(&start.event, &end.event)
                .map_err(fatal)?;
            self.replies.answer(asked, [elapsed as u64, 0]);
        }
        Ok(())
    }
}

/// Without its markers the session cannot tell what has happened, so it cannot go on.
fn fatal(error: DeviceError) -> DeviceError {
    DeviceError {
        code: Code::FAULT,
        ..error
    }
}
