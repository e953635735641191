use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::time::{Duration, Instant};

use farwarp_protocol::command::{Element, Gemm, Matrix};
use farwarp_protocol::{Site, StreamId};
use farwarp_ptx_vm::Memory;
use half::{bf16, f16};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::device::{Kernel, Loop, Node, Shape, Step};

const PTX: &[u8] = include_bytes!("tests.ptx");
const BASE: u64 = Memory::MAPPABLE.start;

struct Rig {
    device: CpuDevice,
    streams: [CpuStream; 2],
    kernels: HashMap<String, Rc<Kernel<CpuFunction>>>,
}

impl Rig {
    fn new(seed: Option<u64>) -> Self {
        let mut device = CpuDevice::new(CpuOptions {
            seed,
            ..CpuOptions::default()
        });
        device.wake_on_progress(std::thread::current());
        for granule in 0..4 {
            device
                .map(BASE + granule * Memory::GRANULE, Memory::GRANULE)
                .unwrap();
        }
        let kernels = device.load_module(PTX).unwrap().kernels.into_iter();
        let kernels = kernels
            .map(|kernel| (kernel.name.clone(), Rc::new(kernel)))
            .collect();
        Self {
            streams: [0, 0].map(|priority| device.create_stream(priority).unwrap()),
            device,
            kernels,
        }
    }

    fn call(&self, name: &str, address: u64, value: u32) -> Launch<CpuFunction> {
        Launch {
            kernel: self.kernels[name].clone(),
            shape: Shape {
                grid: [1; 3],
                block: [1; 3],
                shared_bytes: 0,
                cooperative: false,
            },
            params: address
                .to_le_bytes()
                .into_iter()
                .chain(value.to_le_bytes())
                .collect(),
        }
    }

    fn launch(&mut self, stream: usize, name: &str, address: u64, value: u32) {
        let launch = self.call(name, address, value);
        self.device.launch(&self.streams[stream], &launch).unwrap();
    }

    fn record(&mut self, stream: usize) -> DeviceResult<CpuEvent> {
        let event = self.device.create_event(true)?;
        self.device
            .record(&self.streams[stream], &event)
            .map(|()| event)
    }

    fn synchronize(&mut self) -> DeviceResult<()> {
        let deadline = Instant::now() + Duration::from_secs(60);
        for event in [self.record(0)?, self.record(1)?] {
            while !self.device.is_done(&event)? {
                std::thread::park_timeout(deadline - Instant::now());
                assert!(
                    Instant::now() < deadline,
                    "the device never woke this thread"
                );
            }
        }
        Ok(())
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        self.device.write_staging(0, bytes);
        self.device
            .upload(&self.streams[0], 0, address, bytes.len())
            .unwrap();
        self.synchronize().unwrap();
    }

    fn read(&mut self, address: u64, len: usize) -> Vec<u8> {
        self.synchronize().unwrap();
        self.device
            .download(&self.streams[0], address, 0, len)
            .unwrap();
        self.synchronize().unwrap();
        let mut bytes = Vec::new();
        self.device.read_staging(0, len, &mut bytes);
        bytes
    }

    fn word(&mut self, address: u64) -> u32 {
        bytemuck::pod_read_unaligned(&self.read(address, 4))
    }

    fn append(&self, digit: u32) -> Step<CpuFunction> {
        Step::Launch(self.call("append", BASE, digit))
    }

    fn run_graph(&mut self, spec: &GraphSpec<CpuFunction>) {
        let graph = self.device.instantiate(spec).unwrap();
        self.device.launch_graph(&self.streams[0], &graph).unwrap();
    }
}

fn graph<const N: usize>(nodes: [(&[u32], Step<CpuFunction>); N]) -> GraphSpec<CpuFunction> {
    let node = |(after, step): (&[u32], _)| Node {
        site: Site(0),
        after: after.into(),
        step,
    };
    GraphSpec {
        nodes: nodes.map(node).into(),
    }
}

#[test]
fn an_event_orders_two_streams_under_every_seed() {
    for seed in 0..20 {
        let mut rig = Rig::new(Some(seed));
        for digit in 1..=6 {
            let stream = digit as usize % 2;
            let other = rig.record(1 - stream).unwrap();
            rig.device.wait(&rig.streams[stream], &other).unwrap();
            rig.launch(stream, "append", BASE, digit);
        }
        assert_eq!(rig.word(BASE), 123_456);
    }
}

#[test]
fn seeds_expose_a_missing_event() {
    let orders: BTreeSet<u32> = (0..40)
        .map(|seed| {
            let mut rig = Rig::new(Some(seed));
            let shared = rig.device.shared.clone();
            // Holds the device back until both are queued, however loaded the machine is.
            let held = shared.memory.lock();
            rig.launch(0, "append", BASE, 1);
            rig.launch(1, "append", BASE, 2);
            drop(held);
            rig.word(BASE)
        })
        .collect();
    assert!(orders.is_superset(&[12, 21].into()), "{orders:?}");
}

#[test]
fn seeds_reorder_independent_branches_only() {
    let orders: BTreeSet<u32> = (0..40)
        .map(|seed| {
            let mut rig = Rig::new(Some(seed));
            let [a, b, c, d] = [1, 2, 3, 4].map(|digit| rig.append(digit));
            rig.run_graph(&graph([(&[], a), (&[0], b), (&[0], c), (&[1, 2], d)]));
            rig.word(BASE)
        })
        .collect();
    assert!(orders.is_superset(&[1234, 1324].into()), "{orders:?}");
    assert!(
        orders
            .iter()
            .all(|order| order.to_string().starts_with('1') && order % 10 == 4)
    );
}

#[test]
fn a_spinning_kernel_holds_up_neither_other_streams_nor_the_host() {
    let mut rig = Rig::new(None);
    rig.launch(0, "await_value", BASE, 7);
    let spun = rig.record(0).unwrap();
    rig.device.map(BASE + (1 << 30), Memory::GRANULE).unwrap();
    assert!(!rig.device.is_done(&spun).unwrap());
    rig.launch(1, "append", BASE, 7);
    assert_eq!(rig.word(BASE), 7);

    let later = rig.record(0).unwrap();
    rig.synchronize().unwrap();
    assert!(rig.device.elapsed_ns(&spun, &later).unwrap() > 0);
    assert!(rig.device.elapsed_ns(&later, &spun).unwrap() < 0);
    // Dropping the device must stop this one.
    rig.launch(0, "await_value", BASE, 8);
}

#[test]
fn a_loop_ends_at_its_flag_or_its_cap() {
    let (flag, passes) = (BASE + 4, BASE + 8);
    for (start, max_passes, expected) in [(3u32, 9, 3), (5, 2, 2), (0, 9, 0)] {
        let mut rig = Rig::new(Some(1));
        rig.write(flag, &start.to_le_bytes());
        let body = graph([
            (&[], rig.append(1)),
            (&[], Step::Launch(rig.call("count_down", flag, 1))),
        ]);
        let repeat = Loop {
            max_passes,
            flag: Some(flag),
            passes: Some(passes),
        };
        let child = Step::Child(Rc::new(graph([(&[], rig.append(2))])));
        rig.run_graph(&graph([
            (&[], Step::Loop(Rc::new(body), repeat)),
            (&[0], child),
        ]));
        assert_eq!(rig.word(passes), expected);
        assert_eq!(
            rig.word(BASE).to_string(),
            "1".repeat(expected as usize) + "2"
        );
    }
}

#[test]
fn new_arguments_reach_later_replays_only_and_replays_never_overlap() {
    for seed in 0..10 {
        let mut rig = Rig::new(Some(seed));
        let spec = graph([(&[], rig.append(9)), (&[0], rig.append(0))]);
        let mut graph = rig.device.instantiate(&spec).unwrap();
        for digit in 1..=4 {
            let launch = rig.call("append", BASE, digit);
            rig.device.set_node_params(&mut graph, 0, &launch).unwrap();
            rig.device
                .launch_graph(&rig.streams[digit as usize % 2], &graph)
                .unwrap();
        }
        assert_eq!(rig.word(BASE), 10_203_040);
    }
}

#[test]
fn a_fault_is_sticky_and_keeps_its_text() {
    for (address, code, text) in [
        (BASE, 710, "*found == expected"),
        (8, 700, "0x8"),
        (BASE + 1, 716, "misaligned"),
    ] {
        let mut rig = Rig::new(None);
        rig.launch(0, "expect_value", address, 1);
        let fault = rig.synchronize().unwrap_err();
        assert!(fault.is_fault() && fault.message.contains(text), "{fault}");
        assert_eq!(fault.driver_code, code);
        assert_eq!(
            rig.device.submit(&rig.streams[1], &Work::Nothing),
            Err(fault)
        );
        let output = String::from_utf8(rig.device.take_output()).unwrap();
        assert_eq!(
            output.starts_with("found 0\ntests.cu:"),
            code == 710,
            "{output}"
        );
    }
}

#[test]
fn queued_work_keeps_its_module_and_an_unused_one_is_released() {
    let mut rig = Rig::new(None);
    let loaded = rig.device.load_module(PTX).unwrap();
    let unused = rig
        .device
        .global(&loaded.module, "answer")
        .unwrap()
        .unwrap();
    drop(loaded);
    rig.launch(0, "await_value", BASE, 7);
    rig.launch(0, "copy_answer", BASE + 4, 0);
    rig.kernels.clear();
    rig.device.load_module(PTX).unwrap();
    let release = Work::Fill {
        address: BASE,
        count: 1,
        value: 7,
        width: 4,
    };
    rig.device.submit(&rig.streams[1], &release).unwrap();
    assert_eq!(rig.word(BASE + 4), 42);
    assert!(
        rig.device
            .shared
            .memory
            .lock()
            .read(unused.address, &mut [0])
            .is_err()
    );
}

#[test]
fn refusals_name_their_cause() {
    let mut rig = Rig::new(None);
    let mut refusal = |image: &[u8]| rig.device.load_module(image).err().unwrap();
    assert_eq!(refusal(b"\x7fELF\x02").code, Code::UNSUPPORTED);
    assert!(refusal(b"\n\xff").message.contains("line 2"));
    assert_eq!(
        rig.device.map(BASE + (1 << 30), 9 << 30).unwrap_err().code,
        Code::OUT_OF_MEMORY
    );
    let mut launch = rig.call("append", BASE, 0);
    launch.shape.block = [1025, 1, 1];
    assert_eq!(
        rig.device
            .launch(&rig.streams[0], &launch)
            .unwrap_err()
            .code,
        Code::INVALID_LAUNCH
    );
}

#[test]
fn fills_and_copies_cross_mappings() {
    let mut rig = Rig::new(None);
    let (from, to) = (BASE + Memory::GRANULE - 6, BASE + 2 * Memory::GRANULE - 3);
    let fill = Work::Fill {
        address: from,
        count: 50_001,
        value: 0x0201,
        width: 2,
    };
    for work in [
        fill,
        Work::Copy {
            from,
            to,
            len: 100_004,
        },
    ] {
        rig.device.submit(&rig.streams[0], &work).unwrap();
    }
    assert_eq!(
        rig.read(to, 100_004),
        [[1, 2].repeat(50_001), vec![0, 0]].concat()
    );
}

/// Small whole numbers keep every sum exact, so that results can be compared bit for bit.
#[test]
fn matrix_products_match_their_definition() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(7);
    let shapes = [
        [5, 3, 7, 3],
        [515, 2, 3, 2],
        [2, 259, 3, 1],
        [2, 1, 4100, 1],
        [3, 3, 0, 1],
    ];
    let elements = [Element::F32, Element::F16, Element::BF16];
    for (element, [m, n, k, batch]) in elements
        .into_iter()
        .flat_map(|element| shapes.map(|shape| (element, shape)))
    {
        let encode = |values: &[f32]| -> Vec<u8> {
            let bytes = |&value: &f32| match element {
                Element::F32 => value.to_le_bytes().to_vec(),
                Element::F16 => f16::from_f32(value).to_le_bytes().to_vec(),
                _ => bf16::from_f32(value).to_le_bytes().to_vec(),
            };
            values.iter().flat_map(bytes).collect()
        };
        let mut rig = Rig::new(None);
        let (transpose_a, transpose_b, beta) =
            (rng.random(), rng.random(), f32::from(rng.random::<bool>()));
        let stored = [
            (1, m, k, transpose_a),
            (2, k, n, transpose_b),
            (3, m, n, false),
        ];
        let [(a, a_values), (b, b_values), (c, mut expected)] =
            stored.map(|(granule, rows, columns, transposed)| {
                let (leading, columns) = if transposed {
                    (columns + 1, rows)
                } else {
                    (rows + 2, columns)
                };
                // Each matrix straddles two mappings.
                let matrix = Matrix {
                    address: BASE + granule * Memory::GRANULE - 8,
                    stride: u64::from(leading * columns + 3),
                    leading,
                };
                let is_unread = granule == 3 && beta == 0.0;
                let value = |_| {
                    if is_unread {
                        f32::NAN
                    } else {
                        f32::from(rng.random_range(-3i8..4))
                    }
                };
                let values: Vec<f32> = (0..matrix.stride * u64::from(batch)).map(value).collect();
                rig.write(matrix.address, &encode(&values));
                (matrix, values)
            });
        for (item, row, column) in
            (0..batch * m * n).map(|index| (index / m / n, index % m, index / m % n))
        {
            let at = |matrix: Matrix, row: u32, column: u32, transposed: bool| {
                let (row, column) = if transposed {
                    (column, row)
                } else {
                    (row, column)
                };
                (item * matrix.stride as u32 + column * matrix.leading + row) as usize
            };
            let term =
                |i| a_values[at(a, row, i, transpose_a)] * b_values[at(b, i, column, transpose_b)];
            let result = &mut expected[at(c, row, column, false)];
            *result = 2.0 * (0..k).map(term).sum::<f32>() + if beta == 0.0 { 0.0 } else { *result };
        }
        let (site, queue, alpha) = (Site(0), StreamId(0).into(), 2.0);
        let product = Gemm {
            site,
            queue,
            element,
            transpose_a,
            transpose_b,
            m,
            n,
            k,
            batch,
            alpha,
            beta,
            a,
            b,
            c,
        };
        rig.device
            .submit(&rig.streams[0], &Work::Gemm(Box::new(product)))
            .unwrap();
        let expected = encode(&expected);
        assert!(
            rig.read(c.address, expected.len()) == expected,
            "{element:?} {m}x{n}x{k}"
        );
    }
}
