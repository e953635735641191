//! Loads any text as PTX, and briefly runs what loads.
#![no_main]

#[path = "../../ptx-vm/tests/vm/exercise.rs"]
mod exercise;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    exercise::load_and_run(&text);
    exercise::load_and_run(&exercise::kernel_around(&text));
});
