pub mod certificate;
pub mod http;
pub mod job;
pub mod process;
pub mod relay;

use std::fmt::Debug;
use std::sync::Arc;

use farwarp::driver::CudaContext;
use farwarp::{ContextBuilder, ErrorKind, driver::DriverError};
use farwarp_testkit::{Gateway, PATIENCE, is_cuda};

pub const MIB: u64 = 1 << 20;

pub fn client(url: &str) -> ContextBuilder {
    CudaContext::builder().url(url).connect_timeout(PATIENCE)
}

#[track_caller]
pub fn connect(gateway: &Gateway) -> Arc<CudaContext> {
    client(gateway.url()).connect().unwrap()
}

pub fn connect_as(gateway: &Gateway, tenant: &str) -> Result<Arc<CudaContext>, DriverError> {
    client(gateway.url()).token(gateway.token(tenant)).connect()
}

/// The GPU memory that each session is charged before it allocates.
pub fn context_bytes() -> u64 {
    u64::from(is_cuda()) * farwarp_gateway::device::cuda::CONTEXT_BYTES
}

#[track_caller]
pub fn assert_fails<T: Debug>(outcome: Result<T, DriverError>, kind: ErrorKind, words: &str) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert_mentions(&error.to_string(), words);
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &str) {
    assert!(text.contains(words), "no `{words}` in:\n{text}");
}

pub fn random_bytes(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    let mut hasher = blake3::Hasher::new();
    hasher
        .update(&seed.to_le_bytes())
        .finalize_xof()
        .fill(&mut bytes);
    bytes
}

/// A session whose link the test controls.
pub fn connect_through_relay(gateway: &Gateway) -> (relay::Relay, Arc<CudaContext>) {
    let relay = relay::Relay::start(gateway.address());
    let through = client(gateway.url()).connect_to(relay.address);
    (relay, through.connect().unwrap())
}
