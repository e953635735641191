//! Random programs. Streams, buffers, events and graphs are numbers of slots.

use std::ops::Range;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::support::LEN;

pub const STREAMS: usize = 3;
pub const EVENTS: usize = 3;
pub const GRAPHS: usize = 2;
/// The first slots hold hashes. The rest hold floats, which only steering writes.
pub const HASHES: usize = 4;
pub const BUFFERS: usize = HASHES + 3;
pub const WIDTH: usize = 4;

/// Work that a stream or a graph can hold.
#[derive(Clone, Debug)]
pub enum Work {
    Stir {
        to: usize,
        key: u32,
        rounds: u32,
    },
    Mix {
        to: usize,
        from: usize,
        key: u32,
    },
    Copy {
        to: usize,
        from: usize,
        part: Range<usize>,
    },
    Fill {
        to: usize,
        value: u32,
        part: Range<usize>,
    },
    Upload {
        to: usize,
        values: Vec<u32>,
    },
    Steer {
        to: usize,
        rows: Range<usize>,
        from: usize,
        row: usize,
        scale: f32,
    },
}

#[derive(Clone, Debug)]
pub enum Step {
    Work(usize, Work),
    Read {
        stream: usize,
        from: usize,
        is_pending: bool,
    },
    /// Frees the slot's buffer and allocates another.
    Renew {
        stream: usize,
        slot: usize,
        len: usize,
    },
    /// Drops the stream for a fork of another.
    Fork {
        stream: usize,
        of: usize,
    },
    Join {
        stream: usize,
        other: usize,
    },
    Record {
        stream: usize,
        event: usize,
    },
    Wait {
        stream: usize,
        event: usize,
    },
    SyncStream(usize),
    SyncEvent(usize),
    SyncAll,
    /// Each piece of work is on the stream itself, as lane 0, or on a fork of it.
    Capture {
        stream: usize,
        graph: usize,
        work: Vec<(usize, Work)>,
    },
    Replay {
        stream: usize,
        graph: usize,
    },
    /// Stirs on each stream in turn through a bare address, ordered only by syncs.
    Relay {
        streams: [usize; 2],
        to: usize,
        key: u32,
        by_event: bool,
    },
}

pub const RELAY_ROUNDS: u32 = 2000;

struct Dice(Xoshiro256PlusPlus);

impl Dice {
    fn below(&mut self, count: usize) -> usize {
        self.0.random_range(0..count)
    }

    /// Two different slots: one of `to`, and one of `from`.
    fn pair(&mut self, to: Range<usize>, from: Range<usize>) -> (usize, usize) {
        loop {
            let pair = (
                self.0.random_range(to.clone()),
                self.0.random_range(from.clone()),
            );
            if pair.0 != pair.1 {
                return pair;
            }
        }
    }

    fn part(&mut self, len: usize) -> Range<usize> {
        let start = self.below(len);
        start..start + self.below(len - start + 1)
    }

    fn launch(&mut self, rounds: u32) -> Work {
        let ((to, from), key) = (self.pair(0..HASHES, 0..BUFFERS), self.0.random());
        match self.below(2) {
            0 => Work::Stir { to, key, rounds },
            _ => Work::Mix { to, from, key },
        }
    }

    fn work(&mut self) -> Vec<Work> {
        let ((to, from), part) = (self.pair(0..HASHES, 0..BUFFERS), self.part(LEN));
        vec![match self.below(12) {
            0 => Work::Copy { to, from, part },
            1 => Work::Fill {
                to,
                value: self.0.random(),
                part,
            },
            2 => Work::Upload {
                to,
                values: part.map(|_| self.0.random()).collect(),
            },
            3..=5 => return self.steering(),
            6 => self.launch(5000),
            _ => self.launch(1),
        }]
    }

    /// Runs of calls that share a vector, differ, overlap or feed each other.
    fn steering(&mut self) -> Vec<Work> {
        let floats = HASHES..BUFFERS;
        let ((mut to, mut from), mut row) = (self.pair(floats.clone(), floats.clone()), 0);
        let (style, mut scale) = (self.below(4), 0.125);
        let call = |index: usize| {
            let mut rows = index..index + 1;
            if style >= 1 {
                (row, scale) = (self.below(LEN / WIDTH), self.0.random_range(-0.2..0.2));
            }
            if style >= 2 {
                rows = self.part(LEN / WIDTH);
            }
            if style == 3 {
                (to, from) = self.pair(floats.clone(), floats.clone());
            }
            Work::Steer {
                to,
                rows,
                from,
                row,
                scale,
            }
        };
        (0..LEN / WIDTH).map(call).collect()
    }

    /// A loop that is long enough for the gateway to replay. Some of its keys change.
    fn launch_loop(&mut self, stream: usize) -> Vec<Step> {
        let body: Vec<_> = (0..1 + self.below(7)).map(|_| self.launch(1)).collect();
        let (sync_every, varies) = ([1, 64, 160, 2000][self.below(4)], self.below(2) == 0);
        let mut steps = Vec::new();
        for (count, mut work) in (1..=700).zip(body.into_iter().cycle()) {
            if let (true, Work::Stir { key, .. }) = (varies, &mut work) {
                *key = count;
            }
            steps.push(Step::Work(stream, work));
            // A sync after each launch is a round trip each under strict sync, so those end early.
            if count % sync_every == 0 && (sync_every > 1 || count < 20) {
                steps.push(Step::SyncStream(stream));
            }
        }
        steps
    }

    fn steps(&mut self) -> Vec<Step> {
        let (stream, other) = self.pair(0..STREAMS, 0..STREAMS);
        let (event, graph, slot) = (self.below(EVENTS), self.below(GRAPHS), self.below(BUFFERS));
        vec![match self.below(60) {
            0..=4 => Step::Read {
                stream,
                from: slot,
                is_pending: self.below(4) > 0,
            },
            5..=9 => Step::Renew {
                stream,
                slot,
                len: [LEN, LEN, 100, 5000, 400_000][self.below(5)],
            },
            10 => Step::Fork { stream, of: other },
            11 => Step::Join { stream, other },
            12..=13 => Step::Record { stream, event },
            14..=15 => Step::Wait { stream, event },
            16..=17 => Step::SyncStream(stream),
            18 => Step::SyncEvent(event),
            19 => Step::SyncAll,
            20..=21 => {
                let pieces = (0..self.below(8)).flat_map(|_| {
                    let lane = self.below(3);
                    self.work().into_iter().map(move |work| (lane, work))
                });
                Step::Capture {
                    stream,
                    graph,
                    work: pieces.collect(),
                }
            }
            22..=26 => Step::Replay { stream, graph },
            27 => {
                let (to, key, by_event) = (slot % HASHES, self.0.random(), self.below(2) == 0);
                Step::Relay {
                    streams: [stream, other],
                    to,
                    key,
                    by_event,
                }
            }
            28 => return self.launch_loop(stream),
            _ => {
                return self
                    .work()
                    .into_iter()
                    .map(|work| Step::Work(stream, work))
                    .collect();
            }
        }]
    }
}

/// It allocates every buffer first, and reads every one last.
pub fn generate(seed: u64) -> Vec<Step> {
    let mut dice = Dice(Xoshiro256PlusPlus::seed_from_u64(seed));
    let mut steps: Vec<_> = (0..BUFFERS)
        .map(|slot| Step::Renew {
            stream: 0,
            slot,
            len: LEN,
        })
        .collect();
    steps.extend((0..120).flat_map(|_| dice.steps()));
    steps.extend((0..BUFFERS).map(|from| Step::Read {
        stream: from % STREAMS,
        from,
        is_pending: true,
    }));
    steps
}

/// What a new buffer holds: bits that are also small floats.
pub fn fresh_values(slot: usize) -> Vec<u32> {
    (0..LEN)
        .map(|i| ((slot * LEN + i) as f32 / 97.0 - 1.0).to_bits())
        .collect()
}
