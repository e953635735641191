//! Everything that a call reads or changes while it queues commands, under the session's one lock.
//!
//! Nothing here waits. Buffers, streams and events are entries in tables here, and the public
//! handles only name them, so no handle is ever dropped while the lock is held.

mod allocator;
mod capture;
mod events;
mod graph;
mod marks;
mod resources;
mod streams;
mod transfer;
mod wire;
mod work;

use std::collections::VecDeque;
use std::sync::Arc;

use farwarp_protocol::command::{ClearError, Close};
use farwarp_protocol::record::Kind;
use farwarp_protocol::reply::Greeting;
use farwarp_protocol::{GraphId, Op, Site, StreamId};
use rustc_hash::FxHashMap;
use slab::Slab;

pub(crate) use graph::{GraphBody, Nodes, Uses, arg_sizes};
pub(crate) use marks::{Mark, Marks};
pub(crate) use resources::{Access, ResourceId, Use};
pub(crate) use transfer::Span;
pub(crate) use wire::Wire;
pub(crate) use work::{Kernel, Work};

use crate::Counters;
use crate::call::Call;
use crate::error::{DriverError, ErrorKind, Result};
use crate::session::{Calls, Goal, Shared, flag};
use crate::steering::Merger;

/// How soon the session's thread should tick again.
#[derive(Clone, Copy)]
pub(crate) enum Pace {
    Busy,
    /// Nothing is being queued, but there is spare memory to give back if that lasts.
    Idle,
}

pub(crate) struct Queue {
    pub wire: Wire,
    /// Calls wait for room from this command on, as far as was last known.
    pub op_limit: Op,
    /// The counters that calls themselves move.
    pub tally: Counters,
    pub steering: Merger,
    shared: Arc<Shared>,
    /// By the addresses of a call's location and name, which is quicker than by their text.
    sites: FxHashMap<(usize, usize), Site>,
    merged_sites: FxHashMap<Vec<Site>, Site>,
    ids_issued: u32,
    /// The latest command that is on no stream and may fail.
    last_fallible: Op,
    streams: Vec<streams::Stream>,
    idle_streams: VecDeque<StreamId>,
    /// What deferred syncs have promised, and how often that has moved.
    barrier: Marks,
    epoch: u64,
    resources: Slab<resources::Resource>,
    allocator: allocator::Allocator,
    has_refusals: bool,
    events: Slab<events::Record>,
    captures: FxHashMap<GraphId, Box<capture::Capture>>,
}

impl Queue {
    pub fn new(shared: Arc<Shared>, greeting: &Greeting, merge_steering: bool) -> Self {
        let device = &greeting.device;
        let addresses = device.address_base..device.address_base + device.address_len;
        let mut queue = Self {
            wire: Wire::new(shared.clone()),
            op_limit: greeting.window_ops,
            tally: Counters::default(),
            steering: Merger::new(merge_steering),
            shared,
            sites: FxHashMap::default(),
            merged_sites: FxHashMap::default(),
            ids_issued: 0,
            last_fallible: 0,
            streams: Vec::new(),
            idle_streams: VecDeque::new(),
            barrier: Marks::default(),
            epoch: 0,
            resources: Slab::new(),
            allocator: allocator::Allocator::new(
                addresses,
                device.granule,
                greeting.memory_ceiling,
            ),
            has_refusals: false,
            events: Slab::new(),
            captures: FxHashMap::default(),
        };
        queue.add_stream(0);
        queue
    }

    #[inline]
    pub fn site(&mut self, call: Call) -> Site {
        let key = (
            std::ptr::from_ref(call.location).addr(),
            std::ptr::from_ref(call.operation).addr(),
        );
        match self.sites.get(&key) {
            Some(&site) => site,
            None => {
                let site = self.add_site(Calls::from_buf([call]));
                self.sites.insert(key, site);
                site
            }
        }
    }

    /// One site for work that several calls have in common.
    pub fn merged_site(&mut self, calls: &[Call]) -> Site {
        if let [only] = *calls {
            return self.site(only);
        }
        let mut key: smallvec::SmallVec<[Site; 8]> = calls.iter().map(|&c| self.site(c)).collect();
        key.sort_unstable();
        if let Some(&site) = self.merged_sites.get(&key[..]) {
            return site;
        }
        let site = self.add_site(calls.into());
        self.merged_sites.insert(key.into_vec(), site);
        site
    }

    #[cold]
    fn add_site(&mut self, calls: Calls) -> Site {
        self.shared.inbox.lock().add_site(calls)
    }

    /// For a module, function or graph. Graph ids must stay below 2^31.
    fn new_id(&mut self) -> u32 {
        self.ids_issued = (self.ids_issued + 1) & (u32::MAX >> 1);
        self.ids_issued
    }

    /// Queues work on the stream, or adds it to the stream's capture.
    #[inline]
    pub fn submit(
        &mut self,
        call: Call,
        stream: StreamId,
        (work, args): (&Work, &[u8]),
        uses: &[Use],
    ) -> Result<()> {
        self.check_mapped(call, uses)?;
        if !self.is_capturing(stream) {
            match work {
                Work::Launch(_) | Work::Gemm(_) => self.tally.launches += 1,
                Work::Graph(_) => self.tally.graph_launches += 1,
                _ => {}
            }
        }
        let site = self.site(call);
        self.submit_at(site, stream, (work, args), uses);
        Ok(())
    }

    /// As [`submit`](Self::submit), with a short way for the usual launch.
    #[inline(always)]
    pub fn launch(
        &mut self,
        call: Call,
        stream: StreamId,
        (kernel, args): (Kernel, &[u8]),
        uses: &[Use],
    ) -> Result<()> {
        if self.has_refusals || self.is_capturing(stream) {
            std::hint::cold_path();
            return self.submit(call, stream, (&Work::Launch(kernel), args), uses);
        }
        self.tally.launches += 1;
        let site = self.site(call);
        self.order(stream, uses);
        let op = (self.wire).push_launch(&kernel.command(site, stream.into()), args);
        self.mark(stream, uses, op);
        Ok(())
    }

    #[inline]
    pub fn submit_at(&mut self, site: Site, stream: StreamId, work: (&Work, &[u8]), uses: &[Use]) {
        if self.is_capturing(stream) {
            return self.capture(site, stream, work, uses);
        }
        self.order(stream, uses);
        let op = self.wire.push_work(site, stream.into(), work.0, work.1);
        self.mark(stream, uses, op);
    }

    /// Pushes a command that is on no stream, and whose failure any sync should still report.
    pub fn push_fallible(&mut self, command: &impl Kind, tail: &[u8]) -> Op {
        self.last_fallible = self.wire.push(command, tail);
        self.last_fallible
    }

    /// Gets ready for the answers to the next `count` commands, which the caller then pushes.
    /// The goal must go into a ticket, which tidies up.
    pub fn expect(&mut self, count: u64) -> Goal {
        if count == 0 {
            return Goal::nothing();
        }
        let (first, last) = (self.wire.op() + 1, self.wire.op() + count);
        self.shared.inbox.lock().expect(first..last + 1);
        Goal::Requests { first, last }
    }

    pub fn request<T: Kind>(&mut self, call: Call, command: impl FnOnce(Site) -> T) -> Goal {
        let command = command(self.site(call));
        let goal = self.expect(1);
        self.wire.push(&command, &[]);
        goal
    }

    pub fn clear_error(&mut self, call: Call) -> Goal {
        // The program cannot load steering's kernels again, should they be what was refused.
        let kind = self.shared.inbox.lock().era.get().map(DriverError::kind);
        if matches!(
            kind,
            Some(ErrorKind::QuotaExceeded | ErrorKind::OutOfMemory)
        ) {
            self.forget_steering_kernels();
        }
        let op = self.wire.op() + 1;
        self.shared.inbox.lock().expect_clear(op);
        self.request(call, |_| ClearError {})
    }

    /// Sends everything, and returns the latest command's number.
    pub fn flush(&mut self) -> Op {
        self.launch_steering();
        self.wire.flush();
        self.wire.op()
    }

    /// Sends what must not wait for another tick.
    pub fn flush_due(&mut self) {
        self.age_steering();
        self.wire.flush();
    }

    /// Returns when to tick again, if at all.
    pub fn tick(&mut self) -> Option<Pace> {
        let was_idle = !self.wire.is_ticking();
        if was_idle {
            self.trim_if_finished();
        }
        self.flush_due();
        let has_more = self.has_steering_to_send();
        if self.wire.keep_ticking(has_more) {
            return Some(Pace::Busy);
        }
        self.allocator.has_spares().then_some(Pace::Idle)
    }

    /// Returns the request's number, or 0 if the session was closed or over already.
    pub fn close(&mut self) -> Op {
        let mut inbox = self.shared.inbox.lock();
        self.shared.raise(flag::OVER);
        if inbox.close.is_some() || inbox.ending.is_some() {
            return 0;
        }
        inbox.close = Some(self.wire.op() + 1);
        drop(inbox);
        let op = self.wire.push(&Close {}, &[]);
        self.wire.close();
        op
    }

    pub fn counters(&self) -> Counters {
        Counters {
            memory_in_use: self.allocator.in_use,
            memory_mapped: self.allocator.mapped,
            ..self.tally
        }
    }
}
