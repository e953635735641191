//! Holds the machine to what a real GPU computed.

use std::collections::HashMap;

use crate::cases::{self, BLOB_BYTES, Case, ROWS, Tolerance};
use crate::rig::{INPUT, OUTPUT, Rig};

fn run(case: &Case, inputs: &[u8], fuel: u32) -> Vec<u64> {
    let mut rig = Rig::new(case.ptx);
    rig.memory.write(INPUT, inputs).unwrap();
    let parameters = [
        &INPUT.to_le_bytes(),
        &OUTPUT.to_le_bytes(),
        &inputs[..BLOB_BYTES],
    ]
    .concat();
    rig.run_with(case.kernel, case.shape, &parameters, fuel)
        .unwrap_or_else(|fault| panic!("{fault}"));
    rig.output(ROWS * case.threads())
}

fn is_close(ours: u64, recorded: u64, tolerance: Tolerance) -> bool {
    let value = |bits: u64| {
        if tolerance.is_double {
            f64::from_bits(bits)
        } else {
            f32::from_bits(bits as u32).into()
        }
    };
    let allowed = tolerance.absolute + tolerance.relative * value(recorded).abs();
    ours == recorded
        || (value(recorded).is_finite() && (value(ours) - value(recorded)).abs() <= allowed)
}

/// What is wrong with a row, if anything.
fn difference(ours: &str, recorded: &str, tolerance: Option<Tolerance>) -> Option<String> {
    if recorded.starts_with('#') {
        return (ours != recorded).then(|| "differs".into());
    }
    let cells = |row: &str| {
        row.split(' ')
            .map(|cell| u64::from_str_radix(cell, 16).unwrap())
            .collect::<Vec<_>>()
    };
    let wrong: Vec<_> = (cells(ours).into_iter().zip(cells(recorded)).enumerate())
        .filter(|&(_, (ours, recorded))| {
            !tolerance.map_or(ours == recorded, |within| is_close(ours, recorded, within))
        })
        .map(|(thread, (ours, recorded))| {
            format!("thread {thread} has {ours:#x}, not {recorded:#x}")
        })
        .collect();
    (!wrong.is_empty()).then(|| {
        format!(
            "differs in {} threads: {}",
            wrong.len(),
            wrong[..wrong.len().min(4)].join("; ")
        )
    })
}

/// `FARWARP_RECORDING` names another recording to compare with, such as a full one.
#[test]
fn the_corpus_gives_what_a_gpu_gave() {
    let other =
        std::env::var_os("FARWARP_RECORDING").map(|path| std::fs::read_to_string(path).unwrap());
    let recording = other
        .as_deref()
        .unwrap_or(include_str!("../corpus/recording.txt"))
        .replace('\r', "");
    let sections: HashMap<_, _> = recording
        .split("\n\n")
        .filter_map(|section| section.split_once('\n'))
        .collect();
    let inputs = crate::inputs::generate();
    let mut problems = Vec::new();
    for case in cases::all() {
        let Some(recorded) = sections.get(case.heading(&inputs).as_str()) else {
            problems.push(format!("{} has changed since it was recorded", case.kernel));
            continue;
        };
        let ours = case.describe(&run(&case, &inputs, u32::MAX), !recorded.starts_with('#'));
        if ours.lines().count() != recorded.lines().count() {
            problems.push(format!("{} fills another number of rows", case.kernel));
        }
        for (row, (ours, recorded)) in ours.lines().zip(recorded.lines()).enumerate() {
            let problem = difference(ours, recorded, case.tolerance);
            problems.extend(problem.map(|problem| format!("{}, row {row} {problem}", case.kernel)));
        }
    }
    assert!(cases::all().count() >= 30);
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

#[test]
fn results_do_not_depend_on_where_a_launch_is_paused() {
    let inputs = crate::inputs::generate();
    for case in cases::all().filter(|case| case.kernel != "float_atomics_contended") {
        let whole = run(&case, &inputs, u32::MAX);
        assert!(
            whole.iter().any(|&cell| cell != 0),
            "{} wrote nothing",
            case.kernel
        );
        assert!(run(&case, &inputs, 7) == whole, "{}", case.kernel);
    }
}
