//! Turns calls on capturing streams into graph nodes, ordered as the calls would have been.

use farwarp_protocol::{GraphId, Site, StreamId};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Access, GraphBody, Nodes, Queue, ResourceId, Use, Work};
use crate::call::Call;
use crate::error::{ErrorKind, Result};

pub(super) struct Capture {
    origin: StreamId,
    body: GraphBody,
    touched: FxHashMap<ResourceId, Touches>,
    lanes: u32,
}

/// A place in a capture: just after these nodes.
#[derive(Clone)]
pub(super) struct Point {
    graph: GraphId,
    after: Nodes,
}

/// A stream's part in a capture. Its nodes form a chain.
pub(super) struct Lane {
    number: u32,
    point: Point,
    last_node: Option<u32>,
}

/// A use that is over once these nodes are.
#[derive(Clone)]
struct Touch {
    lane: u32,
    nodes: Nodes,
}

#[derive(Default)]
struct Touches {
    write: Option<Touch>,
    /// Each lane's latest since that write.
    reads: SmallVec<[Touch; 2]>,
}

impl Lane {
    fn follow(&mut self, nodes: &[u32]) {
        self.point.after.extend_from_slice(nodes);
        self.point.after.sort_unstable();
        self.point.after.dedup();
    }
}

impl Capture {
    fn new_lane(&mut self) -> Lane {
        self.lanes += 1;
        Lane {
            number: self.lanes,
            point: Point {
                graph: self.body.id,
                after: Nodes::new(),
            },
            last_node: None,
        }
    }

    /// Moves the lane past the nodes of other lanes that conflict with these uses.
    fn order(&self, lane: &mut Lane, uses: &[Use]) {
        for used in uses.iter().filter(|used| used.access != Access::Keep) {
            let Some(touches) = self.touched.get(&used.resource) else {
                continue;
            };
            let reads = (touches.reads.iter()).filter(|_| used.access == Access::Write);
            for touch in touches.write.iter().chain(reads) {
                if touch.lane != lane.number {
                    lane.follow(&touch.nodes);
                }
            }
        }
    }

    /// Notes that the lane's work so far makes these uses.
    fn mark(&mut self, lane: &Lane, uses: &[Use]) {
        let touch = || Touch {
            lane: lane.number,
            nodes: lane.point.after.clone(),
        };
        for used in uses.iter().filter(|used| used.resource != ResourceId::NONE) {
            let touches = self.touched.entry(used.resource).or_default();
            match used.access {
                Access::Write => {
                    touches.write = Some(touch());
                    touches.reads.clear();
                }
                Access::Read => {
                    touches.reads.retain(|read| read.lane != lane.number);
                    touches.reads.push(touch());
                }
                Access::Keep => {}
            }
        }
    }
}

impl Queue {
    #[inline]
    pub fn is_capturing(&self, stream: StreamId) -> bool {
        self.streams[stream.0 as usize].lane.is_some()
    }

    /// `action` completes "a capturing stream cannot".
    #[inline]
    pub fn forbid_capture(&self, call: Call, stream: StreamId, action: &str) -> Result<()> {
        if self.is_capturing(stream) {
            let message = format_args!("a stream that is being captured cannot {action}");
            return Err(call.error(ErrorKind::Capture, message));
        }
        Ok(())
    }

    pub fn begin_capture(&mut self, call: Call, origin: StreamId) -> Result<()> {
        self.forbid_capture(call, origin, "begin another capture")?;
        let mut capture = Box::new(Capture {
            origin,
            body: GraphBody::new(self.new_graph_id()),
            touched: FxHashMap::default(),
            lanes: 0,
        });
        self.begin_graph(call, capture.body.id);
        self.stream(origin).lane = Some(capture.new_lane());
        self.captures.insert(capture.body.id, capture);
        Ok(())
    }

    pub fn end_capture(&mut self, call: Call, stream: StreamId) -> Result<GraphBody> {
        let Some(body) = self.take_capture(stream) else {
            let message = if self.is_capturing(stream) {
                "a capture must end on the stream that began it"
            } else {
                "the stream is not being captured"
            };
            return Err(call.error(ErrorKind::Capture, message));
        };
        self.end_graph(call, body.id);
        Ok(body)
    }

    /// For a stream that is dropped. A capture that it began is abandoned.
    pub(super) fn leave_capture(&mut self, stream: StreamId) {
        if let Some(body) = self.take_capture(stream) {
            self.destroy_graph(&body);
        }
        self.stream(stream).lane = None;
    }

    /// Ends the capture that `origin` began, on all of its streams.
    fn take_capture(&mut self, origin: StreamId) -> Option<GraphBody> {
        let graph = self.stream(origin).lane.as_ref()?.point.graph;
        if self.captures.get(&graph)?.origin != origin {
            return None;
        }
        for stream in &mut self.streams {
            stream.lane.take_if(|lane| lane.point.graph == graph);
        }
        Some(self.captures.remove(&graph)?.body)
    }

    pub(super) fn capture_point(&mut self, stream: StreamId) -> Option<Point> {
        Some(self.stream(stream).lane.as_ref()?.point.clone())
    }

    /// The graph and number of the stream's latest captured node.
    pub fn last_captured(&mut self, stream: StreamId) -> Option<(GraphId, u32)> {
        let lane = self.stream(stream).lane.as_ref()?;
        Some((lane.point.graph, lane.last_node?))
    }

    /// Puts the stream's later work after `point`, drawing the stream into that capture.
    pub(super) fn follow_captured(
        &mut self,
        call: Call,
        stream: StreamId,
        point: &Point,
    ) -> Result<()> {
        let Some(capture) = self.captures.get_mut(&point.graph) else {
            let message = "the event was last recorded in a capture that has ended";
            return Err(call.error(ErrorKind::Capture, message));
        };
        let lane = (self.streams[stream.0 as usize].lane).get_or_insert_with(|| capture.new_lane());
        if lane.point.graph != point.graph {
            let message = "streams of two different captures cannot wait for each other";
            return Err(call.error(ErrorKind::Capture, message));
        }
        lane.follow(&point.after);
        Ok(())
    }

    /// Runs `action` if the stream is being captured, and returns whether it is.
    fn in_capture(
        &mut self,
        stream: StreamId,
        action: impl FnOnce(&mut Self, &mut Capture, &mut Lane),
    ) -> bool {
        let Some(mut lane) = self.stream(stream).lane.take() else {
            return false;
        };
        if let Some(mut capture) = self.captures.remove(&lane.point.graph) {
            action(self, &mut capture, &mut lane);
            self.captures.insert(lane.point.graph, capture);
        }
        self.stream(stream).lane = Some(lane);
        true
    }

    pub(super) fn capture(
        &mut self,
        site: Site,
        stream: StreamId,
        work: (&Work, &[u8]),
        uses: &[Use],
    ) {
        self.in_capture(stream, |queue, capture, lane| {
            capture.order(lane, uses);
            let after = std::mem::take(&mut lane.point.after);
            let node = queue.add_node(&mut capture.body, site, work, uses, after);
            lane.point.after.push(node);
            lane.last_node = Some(node);
            capture.mark(lane, uses);
        });
    }

    /// The program is about to reach a buffer through its address, on this stream.
    pub fn begin_raw_use(&mut self, stream: StreamId, used: Use) {
        let is_captured = self.in_capture(stream, |queue, capture, lane| {
            capture.order(lane, &[used]);
            queue.retain(&[used]);
            capture.body.kept.push(used);
        });
        if !is_captured {
            self.order(stream, &[used]);
        }
    }

    pub fn end_raw_use(&mut self, stream: StreamId, used: Use) {
        if !self.in_capture(stream, |_, capture, lane| capture.mark(lane, &[used])) {
            // A capture may have ended meanwhile, in which case the stream itself was not ordered.
            self.order(stream, &[used]);
            self.mark(stream, &[used], self.now(stream).op);
        }
    }
}
