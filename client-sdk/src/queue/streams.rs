//! Streams, and the fences that order their work.

use farwarp_protocol::command::{CreateStream, Fence, Notify};
use farwarp_protocol::{Op, StreamId};

use super::capture::Lane;
use super::{Access, Mark, Marks, Queue, Use};
use crate::call::Call;
use crate::error::Result;
use crate::session::Goal;

#[derive(Default)]
pub(super) struct Stream {
    pub last_op: Op,
    /// The latest command whose completion the gateway will report.
    pub notified: Op,
    /// The work on other streams that this one's next work is known to follow.
    pub seen: Marks,
    /// The latest barrier that it has passed.
    epoch: u64,
    priority: i32,
    pub lane: Option<Lane>,
}

impl Queue {
    #[inline]
    pub(super) fn stream(&mut self, id: StreamId) -> &mut Stream {
        &mut self.streams[id.0 as usize]
    }

    /// The end of what is queued on the stream.
    #[inline]
    pub fn now(&self, stream: StreamId) -> Mark {
        let op = self.streams[stream.0 as usize].last_op;
        Mark { stream, op }
    }

    pub fn all_streams(&self) -> impl Iterator<Item = StreamId> + use<> {
        (0..self.streams.len() as u32).map(StreamId)
    }

    pub fn open_stream(&mut self, call: Call, priority: i32) -> StreamId {
        let idle = (self.idle_streams.iter())
            .position(|id| self.streams[id.0 as usize].priority == priority);
        let idle = idle.and_then(|at| self.idle_streams.remove(at));
        let stream = idle.unwrap_or_else(|| self.add_stream(priority));
        let create = CreateStream {
            site: self.site(call),
            stream,
            priority,
        };
        self.push_fallible(&create, &[]);
        stream
    }

    pub(super) fn add_stream(&mut self, priority: i32) -> StreamId {
        self.shared.inbox.lock().completed.push(Default::default());
        self.streams.push(Stream {
            priority,
            ..Stream::default()
        });
        StreamId(self.streams.len() as u32 - 1)
    }

    pub fn close_stream(&mut self, stream: StreamId) {
        self.leave_capture(stream);
        self.idle_streams.push_back(stream);
    }

    /// Makes later work on `stream` run after what is queued on `other`.
    pub fn join(&mut self, call: Call, stream: StreamId, other: StreamId) -> Result<()> {
        if let Some(point) = self.capture_point(other) {
            return self.follow_captured(call, stream, &point);
        }
        self.forbid_capture(call, stream, "follow a stream that is not in the capture")?;
        self.follow(stream, self.now(other));
        Ok(())
    }

    /// Makes later work on `stream` run after `mark`.
    #[inline]
    pub(super) fn follow(&mut self, stream: StreamId, mark: Mark) {
        if mark.stream != stream && self.lags(stream, mark) {
            self.fence(stream, mark.stream);
        }
    }

    /// Whether work on `stream` could still overtake `mark`.
    pub(super) fn lags(&mut self, stream: StreamId, mark: Mark) -> bool {
        if self.stream(stream).seen.covers(mark) {
            return false;
        }
        let op = self.shared.inbox.lock().completed(mark.stream);
        self.stream(stream).seen.advance(Mark { op, ..mark });
        op < mark.op
    }

    fn fence(&mut self, stream: StreamId, after: StreamId) {
        let op = self.wire.push(&Fence { stream, after }, &[]);
        let reached = self.now(after);
        let ids = [stream, after].map(|id| id.0 as usize);
        if let Ok([this, other]) = self.streams.get_disjoint_mut(ids) {
            this.last_op = op;
            this.seen.advance(reached);
            this.seen.merge(&other.seen);
        }
    }

    /// Orders the stream's next work after deferred syncs, and after conflicting uses elsewhere.
    #[inline]
    pub fn order(&mut self, stream: StreamId, uses: &[Use]) {
        if self.streams.len() == 1 {
            return;
        }
        if self.stream(stream).epoch != self.epoch {
            self.stream(stream).epoch = self.epoch;
            for index in 0..self.barrier.len() {
                self.follow(stream, self.barrier[index]);
            }
        }
        let (resources, seen) = (&self.resources, &self.streams[stream.0 as usize].seen);
        let is_followed = |mark: &Mark| mark.stream == stream || seen.covers(*mark);
        let is_in_order = |used: &Use| match (used.access, resources.get(used.resource.index())) {
            (Access::Keep, _) | (_, None) => true,
            (Access::Read, Some(resource)) => is_followed(&resource.write),
            (Access::Write, Some(resource)) => {
                is_followed(&resource.write) && resource.reads.iter().all(is_followed)
            }
        };
        if !uses.iter().all(is_in_order) {
            self.follow_conflicts(stream, uses);
        }
    }

    #[inline(never)]
    fn follow_conflicts(&mut self, stream: StreamId, uses: &[Use]) {
        for used in uses.iter().filter(|used| used.access != Access::Keep) {
            let index = used.resource.index();
            let Some(resource) = self.resources.get(index) else {
                continue;
            };
            let reads = match used.access {
                Access::Write => resource.reads.len(),
                _ => 0,
            };
            self.follow(stream, resource.write);
            for read in 0..reads {
                self.follow(stream, self.resources[index].reads[read]);
            }
        }
    }

    /// Notes that the stream's work up to `op` makes these uses.
    #[inline]
    pub fn mark(&mut self, stream: StreamId, uses: &[Use], op: Op) {
        self.stream(stream).last_op = op;
        let mark = Mark { stream, op };
        for used in uses {
            match (used.access, self.resources.get_mut(used.resource.index())) {
                (Access::Write, Some(resource)) => {
                    resource.write = mark;
                    resource.reads.clear();
                }
                (Access::Read, Some(resource)) => _ = resource.reads.advance(mark),
                _ => {}
            }
        }
    }

    /// A deferred sync. It sends nothing: other streams fence before their next work.
    #[inline]
    pub fn add_barrier(&mut self, mark: Mark) {
        self.epoch += u64::from(self.barrier.advance(mark));
    }

    /// What a strict sync of these streams waits for: their work, and any command that may fail.
    pub fn completion(&mut self, streams: impl Iterator<Item = StreamId>) -> Goal {
        let inbox = self.shared.inbox.lock();
        let mut first = None;
        let mut marks: Marks = streams
            .inspect(|&stream| _ = first.get_or_insert(stream))
            .map(|stream| self.now(stream))
            .filter(|mark| inbox.completed(mark.stream) < mark.op)
            .collect();
        if inbox.carried_out < self.last_fallible
            && let Some(stream) = first
        {
            let op = self.last_fallible;
            marks.advance(Mark { stream, op });
        }
        drop(inbox);
        marks.iter().for_each(|&mark| self.notify(mark));
        Goal::All(marks)
    }

    /// Has the gateway report when the stream passes `mark`, unless it will anyway.
    pub fn notify(&mut self, Mark { stream, op }: Mark) {
        if self.stream(stream).notified < op {
            self.stream(stream).notified = self.wire.push(&Notify { stream }, &[]);
        }
    }
}
