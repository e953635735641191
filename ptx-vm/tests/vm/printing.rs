//! The text of `printf` and `assert`.

use farwarp_ptx_vm::{FaultKind, LaunchShape, limits};

use crate::rig::Rig;

const PTX: &str = include_str!("printing.ptx");

#[test]
fn printf_formats_as_c_does() {
    let mut rig = Rig::new(PTX);
    rig.run("formats", LaunchShape::linear(1, 1)).unwrap();
    let expected = [
        "-7|   42|42   |-0042|+3| 3|005||4294967295|%",
        "ff|0XFF|010|-2|-1099511627776|8000000000000000|A|1   |0x10",
        "1.500000|2.67|  -3.142|2.|1.234568e+04|1.2E-04|0x1.8p+1|0x1.ap-4",
        "100000|1e+06|0.0001|0|1e+03|1E-05|  inf|-INF",
        "text|    ab|ab    |ab|é",
    ];
    assert_eq!(
        rig.machine.take_output().lines().collect::<Vec<_>>(),
        expected
    );
}

#[test]
fn a_failed_assert_gives_its_text_after_what_was_printed() {
    let mut rig = Rig::new(PTX);
    let fault = rig.run("greet", LaunchShape::linear(2, 2)).unwrap_err();
    let message = "printing.cu:14: assertion `blockIdx.x + threadIdx.x < 2` failed";
    assert_eq!(fault.kind, FaultKind::Assert(message.into()));
    let expected = "thread 0 of block 0\nthread 1 of block 0\nthread 0 of block 1\nthread 1 of block 1\n\
        printing.cu:14: void greet(): block: [1,0,0], thread: [1,0,0] \
        Assertion `blockIdx.x + threadIdx.x < 2` failed.\n";
    assert_eq!(rig.machine.take_output(), expected);
}

#[test]
fn uncollected_output_is_bounded() {
    let mut rig = Rig::new(PTX);
    rig.run("flood", LaunchShape::linear(1, 512)).unwrap();
    assert_eq!(
        rig.machine.take_output().len(),
        limits::OUTPUT_BYTES / 10_001 * 10_001
    );
}
