//! Streams, events, and work that is no kernel.

use std::collections::VecDeque;
use std::rc::Rc;

use farwarp_protocol::command::RecordEvent;
use farwarp_protocol::reply::Completed;
use farwarp_protocol::{Code, EventId, Queue, Site, StreamId};

use super::Executor;
use super::completion::{MOST_MARKERS, Mark, Marker, Then};
use super::failure::{Culprit, Span};
use crate::device::{Device, DeviceError, DeviceResult, Step, Work};
use crate::session::Resource;
use crate::session::auto_graph::{Queued, Rhythm};
use crate::session::staging::Slot;

/// A marker follows this much work at the latest. Markers show progress and narrow down faults.
const MARK_EVERY: u64 = 128;

/// The device gets no more for a stream that is this many launches ahead: 7 ms of short ones.
/// The rest stays here, where it can still form graphs and is no suspect in a fault.
const LAUNCHES_AHEAD: u64 = 4096;
/// But large graphs must be able to queue behind each other.
const MARKERS_ALWAYS_ALLOWED: usize = 16;

/// About what a busy stream keeps for automatic graphs: its latest shapes, and room for a block.
const STREAM_BYTES: u64 = 256 * 1024;
/// Further streams count against the tenant's host memory.
const INCLUDED_STREAMS: usize = 32;

pub(super) type Recorded<D> = Rc<Mark<D>>;

pub(super) struct Stream<D: Device> {
    pub id: StreamId,
    pub handle: D::Stream,
    /// Launches not yet handed to the device.
    pub held: Vec<Queued<D::Function>>,
    pub rhythm: Rhythm,
    /// Work since the last marker, and the staging memory that it reads.
    pub unmarked: Span<D::Function>,
    pub uploads: Vec<Slot>,
    pub markers: VecDeque<Marker<D>>,
    pub marked_launches: u64,
    /// Whether it is among the flight's active streams.
    pub active: bool,
    has_workspace: bool,
}

impl<D: Device> Stream<D> {
    pub fn unfinished(&self) -> impl Iterator<Item = &Span<D::Function>> {
        let marked = self.markers.iter().map(|marker| &marker.span);
        marked
            .chain([&self.unmarked])
            .filter(|span| !span.is_empty())
    }

    fn is_far_ahead(&self) -> bool {
        self.marked_launches > LAUNCHES_AHEAD && self.markers.len() > MARKERS_ALWAYS_ALLOWED
    }
}

impl<D: Device> Executor<D> {
    pub(super) fn create_stream(&mut self, id: StreamId, priority: i32) -> DeviceResult<()> {
        if self.stream_slots.contains(id) {
            return Ok(());
        }
        let bytes = STREAM_BYTES * u64::from(self.streams.len() >= INCLUDED_STREAMS);
        let handle = self.charged(Resource::HostMemory, bytes, |this| {
            this.with_handle(|this| this.device.create_stream(priority))
        });
        let handle = handle.inspect_err(|cause| self.stream_slots.note_failure(id, cause))?;
        self.stream_slots.insert(id, self.streams.len());
        self.streams.push(Stream {
            id,
            handle,
            held: Vec::new(),
            rhythm: Rhythm::default(),
            unmarked: Span::default(),
            uploads: Vec::new(),
            markers: VecDeque::new(),
            marked_launches: 0,
            active: false,
            has_workspace: false,
        });
        Ok(())
    }

    pub(super) fn slot(&self, stream: StreamId) -> DeviceResult<usize> {
        self.stream_slots.get(stream).copied()
    }

    /// Call after putting work on a stream.
    pub(super) fn after_work(&mut self, slot: usize) -> DeviceResult<()> {
        let unmarked = &self.streams[slot].unmarked;
        if self.switches.pinpoint_faults {
            self.mark_all()?;
            return self.wait_until(|this| this.flight.is_empty());
        }
        if unmarked.launches.max(unmarked.distinct() as u64) >= MARK_EVERY {
            self.mark(slot, false, Then::Nothing)?;
        }
        if self.streams[slot].is_far_ahead() {
            self.wait_until(|this| !this.streams[slot].is_far_ahead())?;
        }
        Ok(())
    }

    pub(super) fn queue_work(
        &mut self,
        site: Site,
        queue: Queue,
        work: DeviceResult<Work>,
    ) -> DeviceResult<()> {
        match queue.graph() {
            Ok(graph) => self.building(site, graph, |this| {
                this.add_node(site, graph, Step::Work(work?))
            }),
            Err(stream) => {
                self.unless_failed(site, |this| this.submit(this.slot(stream)?, site, &work?))
            }
        }
    }

    pub(super) fn submit(&mut self, slot: usize, site: Site, work: &Work) -> DeviceResult<()> {
        if matches!(work, Work::Gemm(_)) && !self.streams[slot].has_workspace {
            self.ledger
                .take(Resource::DeviceMemory, D::GEMM_WORKSPACE_BYTES)?;
            self.streams[slot].has_workspace = true;
        }
        let op = self.current.op;
        self.begin_work(slot).add(op, site, Culprit::Checked);
        self.device.submit(&self.streams[slot].handle, work)?;
        self.after_work(slot)
    }

    pub(super) fn fence(&mut self, stream: StreamId, after: StreamId) -> DeviceResult<()> {
        // A stream that could not be made has run nothing, but the client may count on what it
        // was to wait for.
        if self.stream_slots.has_failed(after) {
            return self.drain();
        }
        let (slot, after) = (self.slot(stream)?, self.slot(after)?);
        // Even an idle stream may be waiting for a third.
        let mark = self.mark(after, false, Then::Nothing)?;
        self.device.wait(&self.streams[slot].handle, &mark.event)
    }

    /// Runs a command that owes the client a completion, even if it fails.
    pub(super) fn notifying(
        &mut self,
        site: Site,
        stream: StreamId,
        handler: impl FnOnce(&mut Self) -> DeviceResult<()>,
    ) -> DeviceResult<()> {
        let result = handler(self);
        let owed = result.is_err();
        self.conclude(site, false, result)?;
        if owed && self.stream_slots.contains(stream) {
            self.notify(stream)?;
        } else if owed {
            self.replies.push(&Completed {
                stream,
                op: self.current.op,
                held_ns: 0,
            });
        }
        Ok(())
    }

    pub(super) fn notify(&mut self, stream: StreamId) -> DeviceResult<()> {
        self.mark(self.slot(stream)?, false, Then::Notify).map(drop)
    }

    pub(super) fn record_event(&mut self, record: &RecordEvent) -> DeviceResult<()> {
        let slot = self.slot(record.stream)?;
        if !self.events.contains(record.event) {
            let taken = self.ledger.take(Resource::Handles, 1);
            taken.inspect_err(|cause| self.events.note_failure(record.event, cause))?;
        }
        let mark = self.mark(slot, record.timing, Then::Notify)?;
        if let Some(earlier) = self.events.insert(record.event, mark) {
            self.flight.recycle(earlier);
        }
        Ok(())
    }

    pub(super) fn wait_event(&mut self, stream: StreamId, event: EventId) -> DeviceResult<()> {
        let (slot, mark) = (self.slot(stream)?, self.events.get(event)?);
        if mark.done.get() {
            Ok(())
        } else {
            self.device.wait(&self.streams[slot].handle, &mark.event)
        }
    }

    pub(super) fn destroy_event(&mut self, event: EventId) {
        if let Some(mark) = self.events.remove(event) {
            self.flight.recycle(mark);
            self.ledger.give(Resource::Handles, 1);
        }
    }

    pub(super) fn query_elapsed(&mut self, start: EventId, end: EventId) -> DeviceResult<()> {
        let marks = [
            self.events.get(start)?.clone(),
            self.events.get(end)?.clone(),
        ];
        if !marks.iter().all(|mark| mark.timing) {
            return Err(DeviceError::new(
                Code::INVALID_HANDLE,
                "an event was made without timing",
            ));
        }
        self.wait_until(|this| this.flight.timings.len() < MOST_MARKERS)?;
        self.flight.timings.push((self.current, marks));
        self.answer_timings()
    }
}
