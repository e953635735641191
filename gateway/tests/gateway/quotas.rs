//! A tenant's share holds across its sessions, and passing it is an error that a session survives.

use std::sync::Arc;

use farwarp::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use farwarp::driver::{CudaContext, CudaSlice};
use farwarp::nvrtc::Ptx;
use farwarp::{ErrorKind, driver::DriverError};
use farwarp_testkit::Gateway;

use crate::support::http::metric;
use crate::support::job::{Job, assert_works};
use crate::support::{MIB, assert_fails, connect, connect_as, context_bytes};

fn two_tenants(config: &str) -> Gateway {
    let builder = Gateway::builder().tenant("alice").tenant("bob");
    builder.config(config).start()
}

fn hold(gpu: &Arc<CudaContext>, mebibytes: u64) -> Result<CudaSlice<u8>, DriverError> {
    let buffer = gpu
        .default_stream()
        .alloc_zeros((mebibytes * MIB) as usize)?;
    gpu.synchronize().map(|()| buffer)
}

#[track_caller]
fn assert_survives(gpu: &Arc<CudaContext>) {
    gpu.clear_error().unwrap();
    assert_works(gpu);
}

#[test]
fn gpu_memory_is_shared_by_a_tenants_sessions_and_by_nobody_else() {
    let quota = 2 * context_bytes() + 100 * MIB;
    let gateway = two_tenants(&format!("quota.gpu_memory = {quota}"));
    let [first, second, bob] =
        ["alice", "alice", "bob"].map(|name| connect_as(&gateway, name).unwrap());
    assert_eq!(
        first.session_info().memory_ceiling(),
        quota - context_bytes()
    );

    let _held = hold(&first, 64).unwrap();
    let held = metric(&gateway, "alice", "gpu_memory_bytes") - 2 * context_bytes();
    assert!((64 * MIB..=70 * MIB).contains(&held), "{held}");
    assert_fails(
        hold(&second, 64),
        ErrorKind::QuotaExceeded,
        "GPU memory quota of `alice`",
    );
    hold(&bob, 64).unwrap();
    assert_survives(&second);

    first.close().unwrap();
    hold(&second, 64).unwrap();
}

#[test]
fn sessions_are_counted_by_tenant_and_a_closed_one_frees_its_place_at_once() {
    let gateway = two_tenants("quota.sessions = 1\ntenants.bob.sessions = 2");
    let _bob = [(); 2].map(|()| connect_as(&gateway, "bob").unwrap());
    for _ in 0..3 {
        let gpu = connect_as(&gateway, "alice").unwrap();
        assert_fails(
            connect_as(&gateway, "alice"),
            ErrorKind::Full,
            "quota of sessions is 1",
        );
        gpu.close().unwrap();
    }
}

#[test]
fn host_memory_covers_queues_staging_and_modules() {
    // A session takes 20 MiB: the window twice, and its staging.
    let gateway = Gateway::with_config("limits.window = \"2MiB\"\nquota.host_memory = \"41MiB\"");
    let sessions = [connect(&gateway), connect(&gateway)];
    assert_eq!(metric(&gateway, "anonymous", "host_memory_bytes"), 40 * MIB);
    let third = CudaContext::connect(gateway.url());
    assert_fails(third, ErrorKind::Full, "host memory quota");

    let large = format!("{}{}", include_str!("kernels.ptx"), "\n".repeat(2 << 20));
    let _module = sessions[0].load_module(Ptx::from_src(large)).unwrap();
    assert_fails(
        sessions[0].synchronize(),
        ErrorKind::QuotaExceeded,
        "host memory quota",
    );
    assert_survives(&sessions[0]);
}

#[test]
fn handles_are_counted_across_sessions() {
    let gateway = Gateway::with_config("quota.handles = 160");
    let [first, second] = [connect(&gateway), connect(&gateway)];
    let events = |gpu: &Arc<CudaContext>| {
        let stream = gpu.default_stream();
        let events: Vec<_> = (0..100)
            .map(|_| stream.record_event(None).unwrap())
            .collect();
        gpu.synchronize().map(|()| events)
    };
    let _held = events(&first).unwrap();
    assert_fails(events(&second), ErrorKind::QuotaExceeded, "handle quota");
    first.close().unwrap();
    assert_survives(&second);
}

#[test]
fn graph_nodes_are_counted_and_given_back() {
    let gateway = Gateway::with_config("quota.graph_nodes = 50");
    let gpu = connect(&gateway);
    let graph = || {
        let mut job = Job::new(&gpu)?;
        job.stream
            .begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
        job.fold(0..30)?;
        let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        let graph = job.stream.end_capture(flags)?.unwrap();
        graph.launch()?;
        job.verify().map(|()| graph)
    };
    let first = graph().unwrap();
    assert_eq!(metric(&gateway, "anonymous", "graph_nodes"), 30);
    assert_fails(graph(), ErrorKind::QuotaExceeded, "graph node quota");
    gpu.clear_error().unwrap();
    drop(first);
    graph().unwrap();
}

#[test]
fn a_reload_changes_a_quota_under_a_running_session() {
    let quota = |mebibytes| format!("quota.gpu_memory = {}", context_bytes() + mebibytes * MIB);
    let gateway = Gateway::with_config(&quota(200));
    let gpu = connect(&gateway);
    let held = hold(&gpu, 32).unwrap();
    gateway.rewrite_config(&quota(16));
    gateway.run(&["reload"]).unwrap();
    assert_fails(hold(&gpu, 32), ErrorKind::QuotaExceeded, "GPU memory quota");
    gpu.clear_error().unwrap();
    assert_eq!(
        gpu.default_stream().clone_dtoh(&held.slice(..2)).unwrap(),
        [0, 0]
    );
}

#[test]
fn memory_is_zero_before_a_tenant_first_sees_it() {
    const LEN: usize = 16 << 20;
    let gateway = two_tenants("");
    let alice = connect_as(&gateway, "alice").unwrap();
    let secret = alice
        .default_stream()
        .clone_htod(&vec![0xa5u8; LEN])
        .unwrap();
    alice.close().unwrap();
    drop(secret);

    let stream = connect_as(&gateway, "bob").unwrap().default_stream();
    let fresh = stream.alloc::<u8>(LEN).unwrap();
    assert!(stream.clone_dtoh(&fresh).unwrap() == vec![0; LEN]);
}

#[test]
fn many_streams_count_against_host_memory() {
    // The session takes 20 MiB, which leaves room for four streams beyond its first 32.
    let gateway = Gateway::with_config("limits.window = \"2MiB\"\nquota.host_memory = \"21MiB\"");
    let gpu = connect(&gateway);
    let open = || {
        let stream = gpu.new_stream()?;
        stream.record_event(None)?.synchronize().map(|()| stream)
    };
    let _streams = [(); 35].map(|()| open().unwrap());
    assert_fails(open(), ErrorKind::QuotaExceeded, "host memory quota");
}
