//! The short, seeded form of the wire's fuzz target.

use farwarp_protocol::command::*;
use farwarp_protocol::record::Scratch;
use farwarp_protocol::{EventId, FunctionId, GraphId, ModuleId, Queue, Site, StreamId};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::{launch, one_argument};
use crate::session::audit::device::{GRANULE, IMAGE};
use crate::session::audit::{MAPPED_BYTES, fuzz_one};

/// Mostly valid values, and those at the edges.
struct Dice(Xoshiro256PlusPlus);

impl Dice {
    fn pick<T: Copy>(&mut self, values: &[T]) -> T {
        *values.choose(&mut self.0).unwrap()
    }

    fn id(&mut self) -> u32 {
        self.pick(&[0, 0, 0, 1, 1, 2])
    }

    fn small(&mut self) -> u32 {
        self.pick(&[0, 1, 1, 2, 2, 4, 4, 8, 9, 1025, u32::MAX])
    }

    fn address(&mut self) -> u64 {
        let end = GRANULE + MAPPED_BYTES;
        self.pick(&[
            0,
            GRANULE,
            GRANULE,
            GRANULE + 1,
            4096,
            8192,
            end - 4,
            end,
            end,
            u64::MAX - 255,
        ])
    }

    fn len(&mut self) -> u64 {
        self.pick(&[
            0,
            1,
            4,
            5,
            GRANULE,
            GRANULE,
            MAPPED_BYTES,
            1 << 62,
            u64::MAX,
        ])
    }

    fn queue(&mut self) -> Queue {
        let id = self.id();
        self.pick(&[StreamId(id).into(), GraphId(id).into()])
    }

    fn matrix(&mut self) -> Matrix {
        Matrix {
            address: self.address(),
            stride: self.len(),
            leading: self.pick(&[0, 9, 9, 9, u32::MAX]),
        }
    }

    fn command(&mut self) -> Command {
        let site = Site(1);
        let (stream, event, graph) = (StreamId(self.id()), EventId(self.id()), GraphId(self.id()));
        let (module, function, other) = (ModuleId(self.id()), FunctionId(self.id()), self.id());
        let (queue, address, len, small) = (self.queue(), self.address(), self.len(), self.small());
        let [yes, also] = self.0.random::<[bool; 2]>();
        match self.0.random_range(0..50) {
            0 => Configure {
                auto_graphs: yes,
                pinpoint_faults: also,
                trace: true,
            }
            .into(),
            1 => Map { site, address, len }.into(),
            2 => Unmap { address }.into(),
            3 => CreateStream {
                site,
                stream: StreamId(small),
                priority: 0,
            }
            .into(),
            4 => Fence {
                stream,
                after: StreamId(other),
            }
            .into(),
            5 => Notify { stream }.into(),
            6 => RecordEvent {
                site,
                stream,
                event,
                timing: yes,
            }
            .into(),
            7 => WaitEvent {
                site,
                stream,
                event,
            }
            .into(),
            8 => DestroyEvent { event }.into(),
            9 => QueryElapsed {
                site,
                start: event,
                end: EventId(other),
            }
            .into(),
            10 => ModuleData { site, module }.into(),
            11 => LoadModule {
                site,
                module,
                source: yes && also,
            }
            .into(),
            12 => UnloadModule {
                module: ModuleId(small),
            }
            .into(),
            13 => LoadFunction {
                site,
                function,
                module,
                name: self.pick(&["a", "c"]).into(),
            }
            .into(),
            14 => SetFunctionAttribute {
                site,
                function,
                attribute: small,
                value: self.small() as i32,
            }
            .into(),
            15 => QueryOccupancy {
                site,
                function,
                block_threads: small,
                shared_bytes: self.small(),
            }
            .into(),
            16 => QueryBlockSize {
                site,
                function,
                max_threads: small,
                shared_bytes: self.small(),
            }
            .into(),
            17 => Fill {
                site,
                queue,
                address,
                count: len,
                value: 7,
                width: small as u8,
            }
            .into(),
            18 => DeviceCopy {
                site,
                queue,
                from: address,
                to: self.address(),
                len,
            }
            .into(),
            19 | 20 => Gemm {
                site,
                queue,
                element: Element(other as u8),
                transpose_a: yes,
                transpose_b: also,
                m: small,
                n: self.small(),
                k: self.small(),
                batch: self.small(),
                alpha: 1.0,
                beta: 0.0,
                a: self.matrix(),
                b: self.matrix(),
                c: self.matrix(),
            }
            .into(),
            21 => Upload {
                site,
                stream,
                address,
                cache: yes,
            }
            .into(),
            22 => UploadCached {
                site,
                stream,
                address,
                len: len as u32,
                hash: [0; 32],
            }
            .into(),
            23 => Download {
                site,
                stream,
                address,
                len: len as u32,
            }
            .into(),
            24 | 25 => BeginGraph { site, graph }.into(),
            26 => After {
                site,
                graph,
                nodes: vec![other, small],
            }
            .into(),
            27 => AddChild {
                site,
                graph,
                child: GraphId(other),
            }
            .into(),
            28 => AddLoop {
                site,
                graph,
                body: GraphId(other),
                max_passes: small,
                flag: address,
                passes: 0,
            }
            .into(),
            29 => EndGraph { site, graph }.into(),
            30 | 31 => LaunchGraph {
                site,
                stream,
                graph,
            }
            .into(),
            32 => SetNodeArgs {
                site,
                graph,
                node: other,
            }
            .into(),
            33 => DestroyGraph { graph }.into(),
            34 => SetLimit {
                site,
                limit: small,
                value: len,
            }
            .into(),
            35 => QueryLimit { site, limit: small }.into(),
            36 => Command::Unknown(999),
            37..43 => launch(queue, function.0, small),
            _ => ClearError {}.into(),
        }
    }

    fn message(&mut self) -> Vec<u8> {
        let (mut message, mut scratch) = (Vec::new(), Scratch::default());
        let argument = one_argument(5);
        for _ in 0..300 {
            let tail = self.pick(&[&argument, &argument, &argument, &argument[..3], IMAGE, &[]]);
            self.command().write(&mut scratch, &mut message, tail);
        }
        Command::from(Close {}).write(&mut scratch, &mut message, &[]);
        message
    }
}

#[test]
fn wrong_commands_never_reach_the_device() {
    let mut dice = Dice(Xoshiro256PlusPlus::seed_from_u64(1));
    for _ in 0..600 {
        fuzz_one(&dice.message());
    }
}

#[test]
fn damaged_bytes_never_reach_the_device() {
    let mut dice = Dice(Xoshiro256PlusPlus::seed_from_u64(2));
    for _ in 0..600 {
        let mut message = dice.message();
        for _ in 0..dice.0.random_range(1..20) {
            let at = dice.0.random_range(0..message.len());
            message[at] = dice.0.random();
        }
        fuzz_one(&message);
    }
}
