//! Internal to Farwarp: starts real gateways for tests.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `FARWARP_TEST_DEVICE` | `cpu` (the default) or `cuda` |
//! | `FARWARP_TEST_SEED` | How the CPU device interleaves streams; 1 by default |
//! | `FARWARP_TEST_GATEWAY` | The gateway's binary, if it is not where cargo puts it |
//! | `FARWARP_TEST_REQUIRE_ALL` | `1` makes a test fail where it would skip for want of a tool |

mod binary;
mod gateway;

use std::io::Write;
use std::time::{Duration, Instant};

pub use binary::gateway_binary;
pub use gateway::{Builder, Gateway};

/// How long anything may take on a loaded machine before a test calls it a hang.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The device under test: `cpu` or `cuda`.
pub fn device() -> &'static str {
    match std::env::var("FARWARP_TEST_DEVICE").as_deref() {
        Ok("cuda") => "cuda",
        Ok("cpu" | "") | Err(_) => "cpu",
        Ok(other) => panic!("FARWARP_TEST_DEVICE is `{other}`; it must be cpu or cuda"),
    }
}

pub fn is_cuda() -> bool {
    device() == "cuda"
}

pub fn seed() -> u64 {
    let seed = std::env::var("FARWARP_TEST_SEED");
    seed.map_or(1, |seed| {
        seed.parse().expect("FARWARP_TEST_SEED is a number")
    })
}

/// Says that the calling test is skipped because something is missing. The test then returns.
///
/// # Panics
/// If `FARWARP_TEST_REQUIRE_ALL=1`.
#[track_caller]
pub fn skip(why: &str) {
    let is_required = std::env::var("FARWARP_TEST_REQUIRE_ALL").is_ok_and(|value| value == "1");
    assert!(!is_required, "FARWARP_TEST_REQUIRE_ALL is set, and {why}");
    let thread = std::thread::current();
    // Past the harness's capture, which would hide it.
    let test = thread.name().unwrap_or("a test");
    let _ = writeln!(std::io::stderr(), "skipped {test}: {why}");
}

/// Polls until `condition` holds.
///
/// # Panics
/// After [`PATIENCE`], naming `what` was awaited.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        let pause = started.elapsed() / 8;
        std::thread::sleep(pause.clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
}

/// Starts a gateway that lasts as long as this process, and points `FARWARP_URL` at it.
///
/// Only for a doctest's first line, as `# farwarp_testkit::doctest();`.
pub fn doctest() {
    // SAFETY: a doctest is a process of its own, and at its first line it has no other thread.
    unsafe {
        std::env::set_var("FARWARP_URL", Gateway::shared().url());
        for name in ["FARWARP_TOKEN", "FARWARP_SYNC", "FARWARP_CONNECT_TO"] {
            std::env::remove_var(name);
        }
    }
}
