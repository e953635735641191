//! CUDA C++ compiled on the gateway, by a process that can read only the toolkit's headers.

use std::sync::Arc;

use farwarp::driver::{CudaContext, CudaModule, DriverError, PushKernelArg};
use farwarp::nvrtc::{CompileOptions, compile_ptx, compile_ptx_with_opts};
use farwarp::{Capability, ErrorKind};
use farwarp_testkit::{Gateway, skip};

use crate::support::job::{ONE_THREAD, assert_works};
use crate::support::{assert_fails, assert_mentions, connect, connect_as};

/// Twelve doublings of a macro, three times over: 2^36 tokens.
const ENDLESS_SOURCE: &str = "
    #define A(x) x x
    #define B(x) A(A(A(A(A(A(A(A(A(A(A(A(x))))))))))))
    void f() { B(B(B(;))) }";

fn can_compile(gpu: Arc<CudaContext>) -> Option<Arc<CudaContext>> {
    if gpu.session_info().supports(Capability::Compile) {
        return Some(gpu);
    }
    skip(load(&gpu, "", &[]).unwrap_err().message());
    None
}

fn load(
    gpu: &Arc<CudaContext>,
    source: &str,
    options: &[&str],
) -> Result<Arc<CudaModule>, DriverError> {
    gpu.clear_error()?;
    let options = CompileOptions {
        options: options.iter().map(|option| option.to_string()).collect(),
        ..CompileOptions::default()
    };
    let module = gpu.load_module(compile_ptx_with_opts(source, options).unwrap())?;
    module.wait_loaded().map(|()| module)
}

#[test]
fn source_compiles_with_options_its_own_headers_and_the_toolkits() {
    let Some(gpu) = can_compile(connect(Gateway::shared())) else {
        return;
    };
    let source = "\u{feff}#include <cuda_fp16.h>\r\n#include \"mine/bias.h\"\r\n\
        extern \"C\" __global__ void run(float *out) { \\\r\n\
            *out = __half2float(__float2half(*out + SCALE) * __float2half(BIAS)); }\r\n";
    let options = CompileOptions {
        options: vec!["-DSCALE=2.5f".into(), "--std=c++17".into()],
        use_fast_math: Some(true),
        arch: Some("sm_52"),
        ..CompileOptions::default()
    };
    let program = compile_ptx_with_opts(source, options).unwrap();
    let program = program.with_header("mine/bias.h", "\u{feff}#define BIAS 4.0f\r\n");
    let run = gpu
        .load_module(program)
        .unwrap()
        .load_function("run")
        .unwrap();
    let stream = gpu.default_stream();
    let mut out = stream.clone_htod(&[1.0f32]).unwrap();
    stream
        .launch_builder(&run)
        .arg(&mut out)
        .launch(ONE_THREAD)
        .unwrap();
    assert_eq!(stream.clone_dtoh(&out).unwrap(), [14.0]);
}

#[test]
fn an_error_comes_back_with_its_log_and_the_session_goes_on() {
    let Some(gpu) = can_compile(connect(Gateway::shared())) else {
        return;
    };
    let outcome = load(&gpu, "\n__global__ void k() { oops(); }", &[]);
    assert_fails(
        outcome,
        ErrorKind::CompileFailed,
        "(2): error: identifier \"oops\"",
    );
    assert_fails(load(&gpu, "a\0b", &[]), ErrorKind::CompileFailed, "NUL");
    gpu.clear_error().unwrap();
    assert_works(&gpu);
}

#[test]
fn source_cannot_read_the_gateways_files() {
    // Even a token file among the headers stays out of reach.
    let builder = Gateway::builder().config("compiler.include_paths = [\".\"]");
    let gateway = builder.tenant("alice").start();
    let Some(gpu) = can_compile(connect_as(&gateway, "alice").unwrap()) else {
        return;
    };
    let outside = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&outside, "#error leaked").unwrap();
    std::fs::write(gateway.folder().join("open.h"), "#error readable").unwrap();
    // Through a macro, which the SDK does not follow to a header of the client's own.
    let include = |path: &str| load(&gpu, &format!("#define H \"{path}\"\n#include H"), &[]);

    assert_fails(
        include("open.h"),
        ErrorKind::CompileFailed,
        "#error readable",
    );
    let outside = outside.path().to_str().unwrap();
    let climbing = format!("../../../../../../../..{outside}");
    for path in [outside, &climbing, "tokens.toml", "gateway.toml"] {
        assert_fails(include(path), ErrorKind::CompileFailed, "Permission denied");
    }
    let option = format!("--pre-include={outside}");
    assert_fails(
        load(&gpu, "", &[&option]),
        ErrorKind::CompileFailed,
        "does not allow",
    );
}

#[test]
fn compiling_is_bounded_in_time_and_memory() {
    for (config, words) in [
        ("compiler.timeout = \"300ms\"", "limit of 300ms"),
        ("compiler.memory = \"512MiB\"", "memory"),
    ] {
        let gateway = Gateway::with_config(config);
        let Some(gpu) = can_compile(connect(&gateway)) else {
            return;
        };
        assert_fails(
            load(&gpu, ENDLESS_SOURCE, &[]),
            ErrorKind::CompileFailed,
            words,
        );
        gpu.clear_error().unwrap();
        assert_works(&gpu);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_compiler_ends_with_its_session() {
    use crate::support::process::{children, status};

    let gateway = Gateway::with_config("compiler.timeout = \"1h\"");
    let Some(gpu) = can_compile(connect(&gateway)) else {
        return;
    };
    // Each level expands to nothing, so this takes no memory, and 10^12 steps.
    let levels = (1..13).map(|n| format!("#define L{n} {}\n", format!("L{} ", n - 1).repeat(10)));
    let source = format!("#define L0\n{}L12", levels.collect::<String>());
    let _module = gpu.load_module(compile_ptx(source).unwrap()).unwrap();
    let is_compiler = |pid| status(pid, "Name").is_some_and(|name| name.contains("compile"));
    let is_compiling = || children(gateway.pid()).into_iter().any(is_compiler);
    farwarp_testkit::eventually("it compiles", is_compiling);
    gateway.run(&["sessions", "end", "1"]).unwrap();
    farwarp_testkit::eventually("the compiler is gone", || !is_compiling());
}

#[test]
fn a_gateway_without_the_compiler_says_so() {
    let gateway = Gateway::with_config("compiler.library = \"nowhere\"");
    assert_mentions(&gateway.log(), "NVRTC is not installed");
    let gpu = connect(&gateway);
    assert!(!gpu.session_info().supports(Capability::Compile));
    let loaded = gpu.load_module(compile_ptx("").unwrap());
    let outcome = loaded.and_then(|module| module.wait_loaded());
    assert_fails(outcome, ErrorKind::Unsupported, "NVRTC is not installed");
}
