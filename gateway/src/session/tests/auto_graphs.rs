//! Which launches become graphs, with the pauses between command buffers placed exactly.

use std::cell::RefCell;
use std::rc::Rc;

use farwarp_protocol::command::{CreateStream, Notify};
use farwarp_protocol::{Site, StreamId};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::{launch, one_argument};
use crate::session::Settings;
use crate::session::audit::device::{Log, Ran};
use crate::session::audit::session;

#[derive(Default)]
struct Traffic {
    /// A wait on stream 0 follows every this many launches.
    step: Option<usize>,
    /// The client pauses after this many launches on average.
    pause_every: Option<u32>,
    cache_nodes: Option<usize>,
}

/// Runs the launches, and checks that each stream ran exactly its own, in order.
fn run(launches: &[Ran], traffic: &Traffic) -> Log {
    let log = Rc::<RefCell<Log>>::default();
    let defaults = Settings::default();
    let auto_graph_nodes = traffic.cache_nodes.unwrap_or(defaults.auto_graph_nodes);
    let mut executor = session(
        Settings {
            auto_graph_nodes,
            ..defaults
        },
        log.clone(),
    );
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(7);
    for (&(stream, width, argument), count) in launches.iter().zip(1usize..) {
        let command = launch(StreamId(stream as u32).into(), width % 2, width);
        executor.execute(command, &one_argument(argument)).unwrap();
        if traffic.step.is_some_and(|step| count.is_multiple_of(step)) {
            executor
                .execute(
                    Notify {
                        stream: StreamId(0),
                    }
                    .into(),
                    &[],
                )
                .unwrap();
        }
        if traffic
            .pause_every
            .is_some_and(|every| rng.random_ratio(1, every))
        {
            executor.settle().unwrap();
        }
    }
    executor.settle().unwrap();
    let log = log.take();
    for stream in 0..2 {
        let own = |ran: &&Ran| ran.0 == stream;
        assert!(
            log.launches
                .iter()
                .filter(own)
                .eq(launches.iter().filter(own)),
            "stream {stream} differs"
        );
    }
    log
}

/// A loop of `period` differently shaped launches, whose argument differs at every launch.
fn periodic(period: u32, launches: u32) -> Vec<Ran> {
    (0..launches)
        .map(|index| (0, 1 + index % period, index))
        .collect()
}

#[test]
fn a_loop_without_waits_is_found_whatever_its_period() {
    for period in [1, 3, 37, 150, 257, 1001] {
        let log = run(&periodic(period, 100_000), &Traffic::default());
        assert!(
            log.submissions < 10_000,
            "period {period}: {} submissions",
            log.submissions
        );
        assert!(
            log.graphs_built <= 12,
            "period {period}: {} graphs",
            log.graphs_built
        );
    }
}

#[test]
fn a_loop_is_found_wherever_its_buffers_are_cut() {
    for period in [1, 5, 150, 1001] {
        let traffic = Traffic {
            pause_every: Some(700),
            ..Traffic::default()
        };
        let log = run(&periodic(period, 100_000), &traffic);
        assert!(
            log.submissions < 15_000,
            "period {period}: {} submissions",
            log.submissions
        );
        assert!(
            log.graphs_built <= 100,
            "period {period}: {} graphs",
            log.graphs_built
        );
    }
}

#[test]
fn a_short_step_between_waits_becomes_one_graph() {
    let log = run(
        &periodic(7, 7 * 100),
        &Traffic {
            step: Some(7),
            ..Traffic::default()
        },
    );
    // The first step has each kernel's first launch, and the next two are sightings.
    assert_eq!((log.graphs_built, log.submissions), (1, 3 * 7 + 97));
}

#[test]
fn streams_that_take_turns_each_get_graphs() {
    let launches: Vec<Ran> = (0..40_000)
        .map(|index| (index as usize % 2, 1 + index % 6, index))
        .collect();
    let log = run(&launches, &Traffic::default());
    assert!(log.submissions < 4000, "{} submissions", log.submissions);
}

#[test]
fn launches_that_never_repeat_build_nothing() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let launches: Vec<Ran> = (0..50_000)
        .map(|index| (0, rng.random_range(1..1000), index))
        .collect();
    let log = run(
        &launches,
        &Traffic {
            pause_every: Some(500),
            ..Traffic::default()
        },
    );
    assert_eq!((log.graphs_built, log.submissions), (0, launches.len()));
}

#[test]
fn a_loop_larger_than_the_cache_does_not_keep_building() {
    let traffic = Traffic {
        cache_nodes: Some(512),
        ..Traffic::default()
    };
    let log = run(&periodic(2048, 100_000), &traffic);
    assert!(
        log.graphs_built * 256 <= 512 + 100_000 / 32,
        "{} graphs",
        log.graphs_built
    );
}

#[test]
fn launches_spread_over_many_streams_are_not_held_without_bound() {
    const STREAMS: u32 = 20;
    let log = Rc::<RefCell<Log>>::default();
    let mut executor = session(Settings::default(), log.clone());
    for stream in (0..STREAMS).map(StreamId) {
        let (site, priority) = (Site(0), 0);
        let create = CreateStream {
            site,
            stream,
            priority,
        };
        executor.execute(create.into(), &[]).unwrap();
    }
    // No stream fills a block, and the client never pauses.
    for index in 0..255 * STREAMS {
        let command = launch(StreamId(index % STREAMS).into(), 0, 1);
        executor.execute(command, &one_argument(index)).unwrap();
        let held = index as usize + 1 - log.borrow().launches.len();
        assert!(held <= 4096 + 256, "{held} launches are held");
    }
    executor.settle().unwrap();
    let mut ran = log.take().launches;
    ran.sort_by_key(|&(stream, ..)| stream);
    let own = |stream| (0..255).map(move |turn| (stream as usize, 1, turn * STREAMS + stream));
    assert!(ran.into_iter().eq((0..STREAMS).flat_map(own)));
}
