//! The conformance corpus: its kernels, how each is launched, and how a recording of one is
//! written. The recorder shares this file.

use std::fmt::Write;

use farwarp_ptx_vm::LaunchShape;

/// The output has a column for each thread, and room for this many rows.
pub const ROWS: usize = 64;
/// A third parameter, if a kernel has one, is this much of the input.
pub const BLOB_BYTES: usize = 32_748;

/// How far a value may be from the GPU's: `absolute + relative * |recorded|`.
#[derive(Clone, Copy)]
pub struct Tolerance {
    pub is_double: bool,
    pub relative: f64,
    pub absolute: f64,
}

pub struct Case {
    pub ptx: &'static str,
    pub kernel: &'static str,
    pub shape: LaunchShape,
    /// Without one, every bit must match.
    pub tolerance: Option<Tolerance>,
}

impl Case {
    pub fn threads(&self) -> usize {
        self.shape
            .grid
            .iter()
            .chain(&self.shape.block)
            .product::<u32>() as usize
    }

    /// Names the kernel, and tells a recording of other code or inputs from a current one.
    pub fn heading(&self, inputs: &[u8]) -> String {
        // Debug information names the folder that it was built in, and changes no result.
        let lines = self.ptx.split_inclusive('\n');
        let lines = lines.take_while(|line| !line.starts_with("\t.file"));
        let code = lines.flat_map(str::bytes).filter(|&byte| byte != b'\r');
        let fingerprint = digest(code.chain(inputs.iter().copied()).map(u64::from));
        format!("kernel {} {fingerprint:016x}", self.kernel)
    }

    /// One line a row, without the unused rows at the end. A row that must match exactly is
    /// written as a digest, unless `in_full`.
    pub fn describe(&self, output: &[u64], in_full: bool) -> String {
        let used = output
            .iter()
            .rposition(|&cell| cell != 0)
            .map_or(0, |last| last / self.threads() + 1);
        let mut text = String::new();
        for row in output.chunks(self.threads()).take(used) {
            if in_full || self.tolerance.is_some() {
                let cells: Vec<_> = row.iter().map(|cell| format!("{cell:x}")).collect();
                writeln!(text, "{}", cells.join(" ")).unwrap();
            } else {
                writeln!(text, "#{:016x}", digest(row.iter().copied())).unwrap();
            }
        }
        text
    }
}

/// Each step is a bijection of the state, so a change to any one value changes the result.
fn digest(values: impl Iterator<Item = u64>) -> u64 {
    values.fold(0, |state, value| {
        (state ^ value)
            .wrapping_add(1)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .rotate_left(29)
    })
}

fn shape(kernel: &str) -> LaunchShape {
    let usual = LaunchShape::linear(4, 256);
    match kernel {
        "bitonic_sort" => LaunchShape::linear(1, 1024),
        "spin_lock" => LaunchShape::linear(3, 48),
        "dynamic_shared" => LaunchShape {
            dynamic_shared_bytes: 64 << 10,
            ..usual
        },
        "grid_sync" => LaunchShape {
            cooperative: true,
            ..usual
        },
        "grid_coordinates" => LaunchShape {
            grid: [2, 3, 2],
            block: [5, 3, 3],
            ..usual
        },
        "tiled_matrix_product" | "jacobi_stencil" => LaunchShape {
            grid: [2, 2, 1],
            block: [16, 16, 1],
            ..usual
        },
        // Their values are recorded in full, so there are fewer.
        _ if tolerance(kernel).is_some() => LaunchShape::linear(2, 32),
        _ => usual,
    }
}

fn tolerance(kernel: &str) -> Option<Tolerance> {
    let power = |exponent| 2f64.powi(exponent);
    let (is_double, relative, absolute) = match kernel {
        "approximate_instructions" | "f32_math" => (false, power(-21), power(-148)),
        "approximate_near_zero" | "softmax" => (false, power(-16), power(-19)),
        "approximate_f64_seeds" => (true, power(-19), 0.0),
        "f64_math" => (true, power(-51), 0.0),
        "half_math" => (false, power(-10), power(-24)),
        "bfloat_math" => (false, power(-7), 0.0),
        "float_atomics_contended" => (false, power(-18), 0.0),
        _ => return None,
    };
    Some(Tolerance {
        is_double,
        relative,
        absolute,
    })
}

pub const MODULES: [&str; 10] = [
    include_str!("../corpus/integers.ptx"),
    include_str!("../corpus/floats.ptx"),
    include_str!("../corpus/halves.ptx"),
    include_str!("../corpus/math.ptx"),
    include_str!("../corpus/fast_math.ptx"),
    include_str!("../corpus/memory.ptx"),
    include_str!("../corpus/control.ptx"),
    include_str!("../corpus/debug_build.ptx"),
    include_str!("../corpus/cooperation.ptx"),
    include_str!("../corpus/intrinsics.ptx"),
];

/// Every kernel of every module.
pub fn all() -> impl Iterator<Item = Case> {
    MODULES.into_iter().flat_map(|ptx| {
        let entries = ptx
            .lines()
            .filter_map(|line| line.strip_prefix(".visible .entry ")?.strip_suffix('('));
        entries.map(move |kernel| Case {
            ptx,
            kernel,
            shape: shape(kernel),
            tolerance: tolerance(kernel),
        })
    })
}
