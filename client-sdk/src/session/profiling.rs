//! Tells the profile's recorder what happens. With none, each of these is one branch.

use std::panic::Location;
use std::time::{Duration, Instant};

use farwarp_protocol::reply::Reply;

use super::inbox::Arrival;
use super::{Session, Shared};
use crate::call::Call;
use crate::profile::{Wait, WaitKind};

impl Shared {
    #[inline]
    pub(super) fn profile_reply(&self, reply: &Reply) {
        let Some(recorder) = &self.recorder else {
            return;
        };
        match reply {
            Reply::Progress(progress) => recorder.busy(progress.busy_ns),
            Reply::Activity(span) => recorder.activity(span.start_ns, span.end_ns, span.launches),
            _ => {}
        }
    }

    /// Passes on the channel's estimate of the round trip and of the gateway's clock.
    pub fn profile_clock(&self) {
        // Any moment of the gateway's clock will do, if this side's clock can express it.
        const GATEWAY_NS: u64 = 3_600_000_000_000;
        if let Some(recorder) = &self.recorder
            && let Some(rtt) = self.sender.stats().round_trip
            && let Some(moment) = self.sender.peer_instant(GATEWAY_NS)
            && let Some(sent) = moment.checked_sub(rtt / 2)
        {
            recorder.pong(sent, rtt, GATEWAY_NS);
        }
    }
}

impl Session {
    #[inline]
    pub fn profile_poll(&self, location: &'static Location<'static>) {
        if let Some(recorder) = &self.shared.recorder {
            let counters = self.lock().counters();
            recorder.polled(location, counters.launches + counters.graph_launches);
        }
    }

    pub(super) fn profile_wait(
        &self,
        call: Call,
        kind: WaitKind,
        [asked, began]: [Instant; 2],
        arrival: Arrival,
    ) {
        if let Some(recorder) = &self.shared.recorder {
            let answered = arrival.at.unwrap_or_else(Instant::now);
            let counters = self.counters();
            recorder.waited(&Wait {
                location: call.location,
                kind,
                asked,
                began,
                answered,
                held: Duration::from_nanos(arrival.held_ns),
                launches: counters.launches + counters.graph_launches,
                bytes: counters.bytes_up + counters.bytes_down,
            });
        }
    }
}
