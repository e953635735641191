use std::collections::BTreeMap;

use crate::session::Status;

/// One tenant's counters since the gateway started.
#[derive(Debug, Clone, Default)]
pub struct Totals {
    pub started: u64,
    pub resumed: u64,
    /// By the name of the ending's code.
    pub ended: BTreeMap<&'static str, u64>,
    /// The sum of its sessions' counters.
    pub work: Status,
}

impl Totals {
    /// A worker may report any number, so the sums saturate.
    pub fn add(&mut self, status: &Status) {
        let work = &mut self.work;
        let counters = [
            (&mut work.launches, status.launches),
            (&mut work.submissions, status.submissions),
            (&mut work.bytes_received, status.bytes_received),
            (&mut work.bytes_sent, status.bytes_sent),
            (&mut work.errors, status.errors),
        ];
        let waits = work.waits.iter_mut().zip(status.waits);
        for (sum, more) in counters.into_iter().chain(waits) {
            *sum = sum.saturating_add(more);
        }
        work.waited = work.waited.saturating_add(status.waited);
    }
}
