//! Short, bounded busy waits, to try before sleeping.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{hint, thread};

/// It covers a step of a thousand short launches. Waking from sleep costs tens of microseconds.
const LONG: Duration = Duration::from_millis(3);

/// A session keeps four threads awake, so only a machine with cores to spare spins for long.
static USUAL: LazyLock<Duration> =
    LazyLock::new(
        || match thread::available_parallelism().map_or(1, usize::from) {
            ..4 => Duration::ZERO,
            4..8 => Duration::from_micros(200),
            8.. => LONG,
        },
    );

/// Beyond this round trip, the time that a wake-up takes no longer matters.
pub(crate) const WORTHWHILE_ROUND_TRIP: Duration = Duration::from_millis(1);

const YIELD_EVERY: u32 = 64;

pub(crate) fn limit(choice: Option<bool>) -> Duration {
    match choice {
        Some(true) => LONG,
        Some(false) => Duration::ZERO,
        None => *USUAL,
    }
}

pub(crate) fn pause() {
    thread_local!(static TURNS: Cell<u32> = const { Cell::new(0) });
    // The thread that we wait for may need this very core, but yielding is a system call.
    if TURNS
        .replace(TURNS.get().wrapping_add(1))
        .is_multiple_of(YIELD_EVERY)
    {
        thread::yield_now();
    } else {
        hint::spin_loop();
    }
}

/// A busy wait, from a [`Sender`](crate::Sender).
#[derive(Debug, Clone, Copy)]
pub struct Spin {
    pub(crate) until: Instant,
}

impl Spin {
    /// Pauses for an instant and returns true, or returns false once it is time to sleep.
    pub fn again(&self) -> bool {
        let goes_on = Instant::now() < self.until;
        if goes_on {
            pause();
        }
        goes_on
    }
}
