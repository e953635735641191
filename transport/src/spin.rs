use std::cell::Cell;
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{hint, thread};

/// A session keeps four threads awake, so only a machine with cores to spare spins for long.
/// 3 ms covers a step of a thousand short launches; waking from sleep costs tens of microseconds.
static LIMIT: LazyLock<Duration> =
    LazyLock::new(
        || match thread::available_parallelism().map_or(1, usize::from) {
            ..4 => Duration::ZERO,
            4..8 => Duration::from_micros(200),
            8.. => Duration::from_millis(3),
        },
    );

const YIELD_EVERY: u32 = 64;

/// A short, bounded busy wait, to try before sleeping.
#[derive(Debug, Clone, Copy)]
pub struct Spin {
    until: Instant,
}

impl Spin {
    /// Beyond this round trip, the time that a wake-up takes no longer matters.
    pub const WORTHWHILE_ROUND_TRIP: Duration = Duration::from_millis(1);

    pub fn start() -> Self {
        Self::since(Instant::now())
    }

    pub fn since(start: Instant) -> Self {
        Self {
            until: start + *LIMIT,
        }
    }

    /// Pauses for an instant and returns true, or returns false once it is time to sleep.
    pub fn again(&self) -> bool {
        thread_local!(static TURNS: Cell<u32> = const { Cell::new(0) });
        if Instant::now() >= self.until {
            return false;
        }
        // The thread that we wait for may need this very core, but yielding is a system call.
        if TURNS
            .replace(TURNS.get().wrapping_add(1))
            .is_multiple_of(YIELD_EVERY)
        {
            thread::yield_now();
        } else {
            hint::spin_loop();
        }
        true
    }
}
