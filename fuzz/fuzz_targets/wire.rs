//! Gives any bytes to a session, as messages from its client.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    farwarp_gateway::session::fuzz_one(bytes);
});
