//! What sharing a gateway costs: connecting over a 70 ms link, TLS, and a busy neighbour.
//!
//! `FARWARP_TEST_DEVICE=cuda cargo bench -p farwarp-gateway --bench sharing`

#[allow(dead_code)]
#[path = "../tests/gateway/support/mod.rs"]
mod support;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use farwarp::ContextBuilder;
use farwarp_netsim::link::{Link, LinkConfig};
use farwarp_testkit::Gateway;
use support::certificate::{TLS, issue};
use support::job::Job;

const RTT: Duration = Duration::from_millis(70);

/// Long enough for the next warm worker to have its context.
const WARM_UP: Duration = Duration::from_millis(900);

fn main() {
    let gateways = [("ws", "", 2), ("wss", TLS, 3)].map(|(scheme, config, round_trips)| {
        let builder = Gateway::builder().config(config).tenant("alice");
        let authority = issue(builder.folder(), "authority");
        let gateway = builder.start();
        let client = support::client(gateway.url()).ca_file(authority);
        let client = client.token(gateway.token("alice"));
        (scheme, gateway, client, round_trips)
    });
    let direct = &gateways[0].2;
    println!("device: {}", direct.connect().unwrap().name().unwrap());

    println!("\nconnecting to a warm worker at {RTT:?}, median of 5");
    for (scheme, gateway, client, round_trips) in &gateways {
        let link = Link::start(LinkConfig::with_rtt(RTT), gateway.address()).unwrap();
        let client = client.clone().connect_to(link.local_addr());
        let time = median(5, || {
            std::thread::sleep(WARM_UP);
            timed(|| client.connect().unwrap())
        });
        let beyond = time.saturating_sub(RTT * *round_trips);
        println!("  {scheme:<4}{time:>10.1?} = {round_trips} round trips + {beyond:.1?}");
    }

    println!("\non loopback, median");
    for (scheme, _, client, _) in &gateways {
        let mut job = warmed_up(client);
        let wait = launch_and_sync(&mut job);
        let (up, down) = transfer_rates(&job);
        println!("  {scheme:<4}launch and sync {wait:.1?}; up {up:.2} GB/s; down {down:.2} GB/s");
    }
    neighbours(direct);
}

fn neighbours(client: &ContextBuilder) {
    println!("\nbeside another session, median");
    let (mut job, neighbour) = (warmed_up(client), warmed_up(client));
    for (state, is_busy) in [("idle", false), ("busy", true)] {
        let is_over = AtomicBool::new(!is_busy);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    neighbour.spin(Duration::from_millis(200)).unwrap();
                    neighbour.stream.synchronize().unwrap();
                }
            });
            let wait = launch_and_sync(&mut job);
            let batch = median(5, || {
                timed(|| {
                    (0..20_000).for_each(|_| job.spin(Duration::ZERO).unwrap());
                    job.stream.synchronize().unwrap();
                })
            });
            is_over.store(true, Ordering::Relaxed);
            println!("  {state}  launch and sync {wait:.1?}; 20,000 short launches {batch:.1?}");
        });
    }
    job.verify().unwrap();
}

fn warmed_up(client: &ContextBuilder) -> Job {
    let mut job = Job::new(&client.connect().unwrap()).unwrap();
    job.exercise(0, 1).unwrap();
    std::thread::sleep(WARM_UP);
    job
}

fn launch_and_sync(job: &mut Job) -> Duration {
    median(501, || {
        timed(|| {
            job.fold([1]).unwrap();
            job.stream.synchronize().unwrap();
        })
    })
}

fn transfer_rates(job: &Job) -> (f64, f64) {
    let mut host = support::random_bytes(1, 256 << 20);
    let mut device = job.stream.clone_htod(&host).unwrap();
    job.stream.synchronize().unwrap();
    let up = median(3, || {
        timed(|| {
            job.stream.memcpy_htod(&host, &mut device).unwrap();
            job.stream.synchronize().unwrap();
        })
    });
    let down = median(3, || {
        timed(|| job.stream.memcpy_dtoh(&device, &mut host).unwrap())
    });
    let rate = |time: Duration| host.len() as f64 / time.as_secs_f64() / 1e9;
    (rate(up), rate(down))
}

/// Dropping the result is not timed.
fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    let _result = work();
    start.elapsed()
}

fn median(runs: usize, run: impl FnMut() -> Duration) -> Duration {
    let mut times: Vec<Duration> = std::iter::repeat_with(run).take(runs).collect();
    times.sort();
    times[runs / 2]
}
