//! What to change at a line, judged from the waits seen there.

use std::time::Duration;

use super::line::{Line, WaitKind};
use super::report::time;

/// Fewer waits than this are no pattern.
const HABIT: u64 = 3;

pub(super) fn for_line(line: &Line) -> Option<String> {
    let count = line.count();
    let mostly_avoidable = line.avoidable > 0 && line.avoidable >= count / 2;
    let transfer = Duration::from_nanos(line.transfer_ns);
    let mut gain = line.network().saturating_sub(transfer);
    let advice = match line.kind {
        WaitKind::Poll if line.polls >= HABIT => {
            return Some(format!(
                "polled {} times in vain, with no launch between; that time is in neither the table nor the \
                 prediction. If the program had nothing else to do, keep more work in flight, as \
                 the job pool does",
                line.polls
            ));
        }
        // Where the GPU takes nine tenths of a wait, hiding the network gains little.
        _ if line.network() < line.gpu() / 9 => return None,
        WaitKind::Read if transfer > gain => {
            gain = transfer;
            "most of this time goes to moving data: keep it on the device, or reduce it there and \
             read the result"
                .into()
        }
        kind if transfer > gain || (kind == WaitKind::Queue && count >= HABIT) => {
            gain = gain.max(transfer);
            "most of this time goes to sending what was queued: keep data on the device, or send \
             what never changes through the upload cache"
                .into()
        }
        _ if line.overlapped > count / 2 => return None,
        WaitKind::Sync if line.avoidable >= count && count > 0 => match count {
            1 => "this sync comes just before a read, which waits by itself: remove it".into(),
            _ => format!(
                "these {count} syncs come just before a read, which waits by itself: remove them"
            ),
        },
        WaitKind::Sync if count >= HABIT => format!(
            "{} guard no read: defer them with FARWARP_SYNC=deferred, or sync less often",
            match line.avoidable {
                0 => format!("these {count} syncs"),
                before_reads => format!("{} of these {count} syncs", count - before_reads),
            }
        ),
        WaitKind::Read if mostly_avoidable => format!(
            "{} another read with no launch between, so these reads could be in flight together: \
             start them all with the `_async` calls, then wait",
            match line.avoidable {
                1 => "1 read follows".into(),
                reads => format!("{reads} reads follow"),
            }
        ),
        WaitKind::Read if count >= HABIT => format!(
            "these {count} reads each hold up the next launch: start the read with its `_async` \
             call and queue more work before waiting, or, if the value decides what runs next, \
             loop on the device"
        ),
        WaitKind::Timing if count >= HABIT => format!(
            "these {count} timings each wait for an answer: keep the events, and ask for their \
             times together after the loop"
        ),
        WaitKind::Query if count >= HABIT => format!(
            "these {count} queries each wait for an answer: ask once and keep it, or start them \
             together with the `_async` calls"
        ),
        WaitKind::Connect if count >= HABIT => {
            format!("this connects {count} times: keep one context and share it")
        }
        _ => return None,
    };
    Some(format!("{advice} (up to {} to gain)", time(gain)))
}
