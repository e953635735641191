//! Runs the conformance corpus on a real GPU, and writes the results to one file.
//!
//! ```text
//! record_corpus FILE [--full]
//! ```
//!
//! `--full` writes every value in place of digests, to find which threads differ.

#[path = "../tests/vm/cases.rs"]
#[expect(dead_code, reason = "only the tests apply tolerances")]
mod cases;
#[path = "../tests/vm/inputs.rs"]
mod inputs;

use std::error::Error;
use std::fs::File;
use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use cases::{BLOB_BYTES, Case, ROWS};
use cudarc::driver::sys::{self, CUfunction_attribute};
use cudarc::driver::{CudaContext, DeviceRepr, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

#[repr(C, align(4))]
struct Blob([u8; BLOB_BYTES]);

// SAFETY: it is plain bytes, of the size and alignment of `Blob` in `memory.cu`.
unsafe impl DeviceRepr for Blob {}

fn run(gpu: &Arc<CudaContext>, case: &Case, inputs: &[u8]) -> Result<Vec<u64>, Box<dyn Error>> {
    let stream = gpu.default_stream();
    let function = gpu
        .load_module(Ptx::from_src(case.ptx))?
        .load_function(case.kernel)?;
    let config = LaunchConfig {
        grid_dim: case.shape.grid.into(),
        block_dim: case.shape.block.into(),
        shared_mem_bytes: case.shape.dynamic_shared_bytes,
    };
    let most_shared = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    function.set_attribute(most_shared, config.shared_mem_bytes as i32)?;

    let input = stream.clone_htod(inputs)?;
    let mut output = stream.alloc_zeros::<u64>(ROWS * case.threads())?;
    let blob = Blob(inputs[..BLOB_BYTES].try_into()?);
    let mut launch = stream.launch_builder(&function);
    launch.arg(&input).arg(&mut output).arg(&blob);
    // SAFETY: every kernel takes these arguments or the first two, and stays inside both buffers,
    // which the interpreter checks when the tests run the same launch.
    unsafe {
        if case.shape.cooperative {
            launch.launch_cooperative(config)?
        } else {
            launch.launch(config)?
        }
    };
    let output = stream.clone_dtoh(&output)?;
    stream.synchronize()?;
    Ok(output)
}

fn record() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let (path, in_full) = match &arguments[..] {
        [path] => (path, false),
        [path, flag] if flag == "--full" => (path, true),
        _ => return Err("usage: record_corpus FILE [--full]".into()),
    };
    // SAFETY: it only opens the driver's library, whose initializers are the vendor's.
    if !unsafe { sys::is_culib_present() } {
        return Err("there is no CUDA driver on this machine".into());
    }
    let gpu = CudaContext::new(0)?;
    gpu.set_limit(sys::CUlimit::CU_LIMIT_STACK_SIZE, 8 << 10)?;
    let mut file = File::create(path).map_err(|error| format!("{}: {error}", path.display()))?;
    writeln!(file, "Written by record_corpus on {}.", gpu.name()?)?;

    let inputs = inputs::generate();
    let mut failures = 0;
    for case in cases::all() {
        match run(&gpu, &case, &inputs) {
            Ok(output) => write!(
                file,
                "\n{}\n{}",
                case.heading(&inputs),
                case.describe(&output, in_full)
            )?,
            Err(error) => {
                eprintln!("{}: {error}", case.kernel);
                failures += 1;
            }
        }
    }
    if failures == 0 {
        Ok(())
    } else {
        Err(format!("{failures} kernels were not recorded").into())
    }
}

fn main() -> ExitCode {
    record().map_or_else(
        |error| {
            eprintln!("record_corpus: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
