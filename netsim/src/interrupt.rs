//! Ctrl-C, as a request to wind up.

use std::io;
use std::sync::atomic::{AtomicI32, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

static RECEIVED: AtomicI32 = AtomicI32::new(0);

/// Catches SIGINT and SIGTERM. The first makes [`requested`] true and runs `wind_up` on a thread
/// of its own; a second ends the process at once.
pub fn watch(wind_up: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    std::thread::Builder::new()
        .name("interrupt".into())
        .spawn(move || {
            let mut signals = signals.forever();
            if let Some(signal) = signals.next() {
                RECEIVED.store(signal, Ordering::SeqCst);
                std::thread::spawn(wind_up);
            }
            if let Some(signal) = signals.next() {
                signal_hook::low_level::exit(128 + signal);
            }
        })?;
    Ok(())
}

/// Whether the user has asked to stop.
pub fn requested() -> bool {
    RECEIVED.load(Ordering::SeqCst) != 0
}

/// If the user has asked to stop, ends the process with the status that a shell expects: 130 after
/// Ctrl-C, 143 after SIGTERM. No exit handler runs: the CUDA driver's would pull its state from
/// under a thread that is still launching.
pub fn exit_if_requested() {
    match RECEIVED.load(Ordering::SeqCst) {
        0 => {}
        signal => signal_hook::low_level::exit(128 + signal),
    }
}
