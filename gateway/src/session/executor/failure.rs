//! Tells the client what failed, and which work may have caused a fault.

use std::rc::Rc;
use std::time::Instant;

use farwarp_protocol::limits::NAME_BYTES;
use farwarp_protocol::reply::{Failed, Skipped, Suspect};
use farwarp_protocol::{Op, Site};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Executor;
use crate::device::{Device, DeviceError, DeviceResult, GraphSpec, Kernel, Step};
use crate::session::Ending;
use crate::session::auto_graph::Ahead;
use crate::session::shared::Doing;

/// With these, a report always fits in one message.
const MESSAGE_BYTES: usize = 128 * 1024;
const SUSPECT_NAME_BYTES: usize = 1024;
const MOST_SUSPECTS: usize = 64;

/// What one call site put on a stream.
pub(super) enum Culprit<F> {
    Kernel(Rc<Kernel<F>>),
    /// A replay, with what its nodes are.
    Graph(Rc<Suspects>),
    /// A copy, fill or product. Its ranges were checked, so it cannot fault and is never blamed.
    Checked,
}

/// The work between two markers.
pub(super) struct Span<F> {
    pub first_op: Op,
    pub launches: u64,
    entries: SmallVec<[(Site, Culprit<F>, u64); 1]>,
}

impl<F> Default for Span<F> {
    fn default() -> Self {
        Self {
            first_op: 0,
            launches: 0,
            entries: SmallVec::new(),
        }
    }
}

impl<F> Span<F> {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn distinct(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub fn add_launch(&mut self, op: Op, site: Site, kernel: &Rc<Kernel<F>>) {
        self.launches += 1;
        let known = self
            .entries
            .iter_mut()
            .rev()
            .find(|(known_site, culprit, _)| {
                *known_site == site
                    && matches!(culprit, Culprit::Kernel(known) if Rc::ptr_eq(known, kernel))
            });
        match known {
            Some((.., count)) => *count += 1,
            None => self.add(op, site, Culprit::Kernel(kernel.clone())),
        }
    }

    pub fn add(&mut self, op: Op, site: Site, culprit: Culprit<F>) {
        if self.is_empty() {
            self.first_op = op;
        }
        self.entries.push((site, culprit, 1));
    }
}

/// Work by call site and kernel, in the order first seen.
#[derive(Default)]
pub(super) struct Suspects {
    listed: Vec<Suspect>,
    omitted: u32,
}

impl Suspects {
    pub fn of_graph<F>(graph: &GraphSpec<F>) -> Self {
        let mut counts = FxHashMap::default();
        let mut suspects = Self::default();
        suspects.add_graph(graph, &mut counts);
        suspects
    }

    /// `places` spares a graph of many like nodes from comparing their names.
    fn add_graph<F>(
        &mut self,
        graph: &GraphSpec<F>,
        places: &mut FxHashMap<(Site, *const Kernel<F>), Option<usize>>,
    ) {
        for node in &graph.nodes {
            match &node.step {
                Step::Launch(launch) => {
                    let key = (node.site, Rc::as_ptr(&launch.kernel));
                    let place = places
                        .entry(key)
                        .or_insert_with(|| self.add(node.site, &launch.kernel.name, 0));
                    if let Some(place) = *place {
                        self.listed[place].count += 1;
                    }
                }
                Step::Work(_) => {}
                Step::Child(inner) | Step::Loop(inner, _) => self.add_graph(inner, places),
            }
        }
    }

    fn add_span<F>(&mut self, span: &Span<F>) {
        for (site, culprit, count) in &span.entries {
            let kernel = match culprit {
                Culprit::Kernel(kernel) => kernel.name.as_str(),
                Culprit::Graph(_) => "",
                Culprit::Checked => continue,
            };
            self.add(*site, kernel, *count);
            if let Culprit::Graph(nodes) = culprit {
                for node in &nodes.listed {
                    self.add(node.site, &node.kernel, node.count);
                }
                self.omitted = self.omitted.max(nodes.omitted);
            }
        }
    }

    /// Returns its place in the list, if there is room.
    fn add(&mut self, site: Site, kernel: &str, count: u64) -> Option<usize> {
        let kernel = clip(kernel, SUSPECT_NAME_BYTES);
        let place = self
            .listed
            .iter()
            .position(|known| known.site == site && known.kernel == kernel);
        if place.is_none() && self.listed.len() == MOST_SUSPECTS {
            self.omitted = self.omitted.saturating_add(1);
            return None;
        }
        let place = place.unwrap_or_else(|| {
            self.listed.push(Suspect {
                site,
                kernel: kernel.into(),
                count: 0,
            });
            self.listed.len() - 1
        });
        self.listed[place].count += count;
        Some(place)
    }
}

impl<D: Device> Executor<D> {
    /// Reports the current command's failure, or passes on an error that ends the session.
    pub(super) fn conclude(
        &mut self,
        site: Site,
        is_request: bool,
        result: DeviceResult<()>,
    ) -> DeviceResult<()> {
        let skipped = is_request && result.is_err();
        self.conclude_kernel(site, "", result)?;
        if skipped {
            self.replies.push(&Skipped {
                op: self.current.op,
            });
        }
        Ok(())
    }

    pub(super) fn conclude_kernel(
        &mut self,
        site: Site,
        kernel: &str,
        result: DeviceResult<()>,
    ) -> DeviceResult<()> {
        match result {
            Err(error) if !error.code.ends_session() => {
                // The launches before it still run.
                self.release_launches(Ahead::Pause)?;
                self.fail(self.current.op, site, kernel, &error);
                Ok(())
            }
            other => other,
        }
    }

    /// Enters the failed state. Only the first failure is reported: the rest may follow from it.
    pub(super) fn fail(&mut self, op: Op, site: Site, kernel: &str, error: &DeviceError) {
        if !std::mem::replace(&mut self.failed, true) {
            self.report(op, site, kernel, error, Suspects::default());
        }
    }

    /// Ends the session for `reason`.
    pub(super) fn end(&mut self, reason: &DeviceError) {
        // A client may hang up the moment that it has the last replies, so they go out last.
        let ending = Ending::new(reason.code, clip(&reason.message, 1024));
        self.shared.decide(ending.clone());
        if reason.is_fault() {
            self.report_fault(reason.clone());
        }
        self.publish(Doing::Nothing(Instant::now()));
        self.replies.flush();
        self.shared.finish(ending);
    }

    fn report_fault(&mut self, mut fault: DeviceError) {
        let mut spans: Vec<_> = self
            .streams
            .iter()
            .flat_map(|stream| stream.unfinished())
            .collect();
        spans.sort_by_key(|span| span.first_op);
        let op = spans.first().map_or(self.current.op, |span| span.first_op);
        let mut suspects = Suspects::default();
        spans.into_iter().for_each(|span| suspects.add_span(span));

        if self.switches.pinpoint_faults
            && suspects
                .listed
                .iter()
                .any(|suspect| !suspect.kernel.is_empty())
        {
            fault.message += &format!(
                ", in launch {} of the session",
                self.replies.progress.submissions
            );
        }
        let (site, kernel) = match suspects.listed.as_slice() {
            [only] => (only.site, only.kernel.clone()),
            several => (
                several.first().map(|first| first.site).unwrap_or_default(),
                String::new(),
            ),
        };
        let text = self.device.take_last_output();
        self.replies.output(&text);
        self.report(op, site, &kernel, &fault, suspects);
    }

    fn report(
        &mut self,
        op: Op,
        site: Site,
        kernel: &str,
        error: &DeviceError,
        suspects: Suspects,
    ) {
        self.replies.status.errors += 1;
        self.replies.push(&Failed {
            op,
            site,
            code: error.code,
            driver_code: error.driver_code,
            fatal: error.code.ends_session(),
            kernel: clip(kernel, NAME_BYTES).into(),
            message: clip(&error.message, MESSAGE_BYTES).into(),
            suspects: suspects.listed,
            suspects_omitted: suspects.omitted,
        });
    }
}

fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
