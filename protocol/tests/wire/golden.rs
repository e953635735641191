//! Pins the bytes of `farwarp.v1`. A line of `golden.txt` never changes; a new kind adds one.

use std::fmt::{Debug, Write};

use farwarp_protocol::command::*;
use farwarp_protocol::control::*;
use farwarp_protocol::envelope::Envelope;
use farwarp_protocol::record::{Record, Scratch};
use farwarp_protocol::reply::*;
use farwarp_protocol::*;

fn line(text: &mut String, value: &impl Debug, bytes: &[u8]) {
    let name = format!("{value:?}");
    let name = name.split(['(', ' ']).next().unwrap();
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    writeln!(text, "{name} {hex}").unwrap();
}

/// Adds a line for each record, and checks that it reads back.
macro_rules! pin {
    ($text:ident, $family:ident: $($record:expr),* $(,)?) => {$(
        let (record, mut bytes, mut scratch) = ($family::from($record), Vec::new(), Scratch::default());
        record.write(&mut scratch, &mut bytes, b"\xaa");
        assert_eq!($family::decode(&Record::take(&mut &bytes[..]).unwrap(), &mut scratch), Ok(record.clone()));
        line(&mut $text, &record, &bytes);
    )*};
}

#[test]
fn the_wire_is_as_released() {
    let (site, stream, event, module) = (Site(1), StreamId(2), EventId(3), ModuleId(4));
    let (function, graph, address, len) = (FunctionId(5), GraphId(6), 0x7_0000_0008, 9);
    let (queue, op, held_ns) = (Queue::from(graph), 10, 11);
    let name = || "a long name".to_string();
    let matrix = |leading| Matrix {
        address,
        stride: 12,
        leading,
    };
    let mut text = String::new();

    pin!(text, Command:
        Configure { auto_graphs: true, pinpoint_faults: false, trace: true },
        ClearError {},
        Close {},
        Map { site, address, len },
        Unmap { address },
        CreateStream { site, stream, priority: -1 },
        Fence { stream, after: StreamId(3) },
        Notify { stream },
        RecordEvent { site, stream, event, timing: true },
        WaitEvent { site, stream, event },
        DestroyEvent { event },
        QueryElapsed { site, start: event, end: EventId(4) },
        ModuleData { site, module },
        LoadModule { site, module, source: true },
        UnloadModule { module },
        LoadFunction { site, function, module, name: name() },
        SetFunctionAttribute { site, function, attribute: 8, value: -2 },
        QueryGlobal { site, module, name: "short".into() },
        QueryOccupancy { site, function, block_threads: 6, shared_bytes: 7 },
        QueryBlockSize { site, function, max_threads: 6, shared_bytes: 7 },
        Launch { site, queue, function, grid: [1, 2, 3], block: [4, 5, 6], shared_bytes: 7, cooperative: true },
        Fill { site, queue, address, count: 2, value: 3, width: 4 },
        DeviceCopy { site, queue, from: address, to: 2, len },
        Gemm {
            site, queue, element: Element::BF16, transpose_a: true, transpose_b: false, m: 2, n: 3, k: 4,
            batch: 5, alpha: 1.0, beta: 2.0, a: matrix(6), b: matrix(7), c: matrix(8),
        },
        Upload { site, stream, address, cache: true },
        UploadCached { site, stream, address, len: 3, hash: [4; 32] },
        Download { site, stream, address, len: 3 },
        BeginGraph { site, graph },
        After { site, graph, nodes: vec![2, 3] },
        AddChild { site, graph, child: GraphId(2) },
        AddLoop { site, graph, body: GraphId(2), max_passes: 3, flag: 4, passes: 5 },
        EndGraph { site, graph },
        PrepareGraph { site, graph },
        LaunchGraph { site, stream, graph },
        SetNodeArgs { site, graph, node: 2 },
        DestroyGraph { graph },
        QueryMemory { site },
        SetLimit { site, limit: 2, value: 3 },
        QueryLimit { site, limit: 2 },
    );
    let device = DeviceFacts {
        kind: "cuda".into(),
        name: name(),
        ordinal: 1,
        count: 2,
        uuid: [3; 16],
        driver_version: 4,
        total_memory: 5,
        address_base: 6,
        address_len: 7,
        granule: 8,
        attributes: vec![Attribute { id: 9, value: -1 }],
    };
    pin!(text, Reply:
        Greeting {
            gateway_version: "1".into(), capabilities: vec!["gemm".into()], tenant: "t".into(), session: 1, device,
            memory_ceiling: 2, module_bytes: 3, window_ops: 4, window_bytes: 5, grace_ms: 6, heartbeat_ms: 7,
        },
        Progress {
            ops: 1, bytes: 2, submissions: 3, auto_graphs_built: 4, auto_graph_replays: 5, auto_graph_launches: 6,
            busy_ns: 7,
        },
        Completed { stream, op, held_ns },
        Data { op, held_ns },
        Answer { op, held_ns, values: [1, 2] },
        Skipped { op },
        Failed {
            op, site, code: Code::FAULT, driver_code: 700, fatal: true, kernel: "k".into(), message: name(),
            suspects: vec![Suspect { site, kernel: "s".into(), count: 2 }], suspects_omitted: 3,
        },
        MapRefused { op, address },
        KernelFacts { module, name: name(), param_sizes: vec![8], attributes: vec![-1] },
        GlobalFacts { module, name: name(), address, len },
        Output {},
        Activity { start_ns: 1, end_ns: 2, launches: 3 },
    );
    pin!(text, Control:
        Ping { sent_ns: 1 },
        Pong { sent_ns: 1, clock_ns: 2 },
        Goodbye { code: Code::IDLE, message: name() },
    );

    let file = |name: &str| SourceFile {
        name: name.into(),
        text: "text".into(),
    };
    let source = Source {
        program: file("p"),
        headers: vec![file("h")],
        options: vec!["-G".into()],
    };
    line(&mut text, &source, Scratch::default().archive(&source));
    let envelope = Envelope {
        number: 1,
        received: 2,
    };
    line(&mut text, &envelope, &envelope.to_bytes());
    for code in (0..=u16::MAX)
        .map(Code)
        .filter(|code| code.name() != "unknown")
    {
        writeln!(text, "{} {}", code.name(), code.0).unwrap();
    }

    let golden = include_str!("golden.txt");
    assert!(text.lines().eq(golden.lines()), "the wire is now:\n{text}");
}

#[test]
fn back_references_are_as_released() {
    let notify = |stream| Notify {
        stream: StreamId(stream),
    };
    let message = [
        [22, 4, 0, 5, 0, 0, 0].as_slice(),
        &[1, 1, 1, 3, 6, 0],
        &[0, 2, 3],
    ]
    .concat();
    let (mut decoder, mut body) = (Decoder::default(), &message[..]);
    for stream in [5, 6, 5, 6, 5] {
        assert_eq!(
            decoder.next(&mut body),
            Ok(Some((notify(stream).into(), &[][..])))
        );
    }
    assert_eq!(decoder.next(&mut body), Ok(None));
}
