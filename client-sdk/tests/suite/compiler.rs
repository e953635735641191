//! CUDA C++ source, compiled by the gateway.

use std::sync::Arc;

use farwarp::Capability;
use farwarp::nvrtc::{CompileOptions, Ptx, compile_ptx, compile_ptx_with_opts};

use crate::support::*;

fn compiling_session() -> Result<Option<Arc<CudaContext>>> {
    let gpu = builder().connect()?;
    if gpu.session_info().supports(Capability::Compile) {
        return Ok(Some(gpu));
    }
    let refusal = fails(
        gpu.load_module(compile_ptx("").unwrap())?.wait_loaded(),
        ErrorKind::Unsupported,
        &[],
    );
    farwarp_testkit::skip(refusal.message());
    Ok(None)
}

fn answer(gpu: &Arc<CudaContext>, ptx: Ptx) -> Result<f32> {
    let (stream, kernel) = (
        gpu.default_stream(),
        gpu.load_module(ptx)?.load_function("answer")?,
    );
    let mut out = stream.alloc_zeros::<f32>(1)?;
    stream.launch_builder(&kernel).arg(&mut out).launch(ONE)?;
    Ok(stream.clone_dtoh(&out)?[0])
}

#[test]
fn source_compiles_with_options_and_the_users_own_headers() -> Result {
    let Some(gpu) = compiling_session()? else {
        return Ok(());
    };
    let folder = tempfile::tempdir().unwrap();
    // Two files go by one name, and one file by two.
    for (name, text) in [
        (
            "size.h",
            "\u{feff}#pragma once\r\nconstexpr int OUTER = \\\r\n 1000;\r\n",
        ),
        ("lib/size.h", "constexpr int INNER = 200;"),
        (
            "lib/all.cuh",
            "#include \"size.h\"\n  #  include \"../size.h\" // again\n",
        ),
    ] {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    let source = "\u{feff}#include <cuda_fp16.h>\r\n#include <size.h>\r\n\
        #include \"lib/all.cuh\"\r\n#include \"given.h\"\r\n\
        extern \"C\" __global__ void answer(float *out) {\r\n\
            *out = OUTER + INNER + DEFINED + GIVEN + __half2float(__float2half(*out + 0.5f));\r\n}";
    let options = CompileOptions {
        include_paths: vec!["no such folder".into(), folder.path().display().to_string()],
        options: vec!["-DDEFINED=30".into(), "--std=c++17".into()],
        use_fast_math: Some(true),
        fmad: Some(false),
        maxrregcount: Some(64),
        arch: Some("compute_75"),
        ..Default::default()
    };
    let ptx = compile_ptx_with_opts(source, options)
        .unwrap()
        .with_header("given.h", "#define GIVEN 4");
    assert_eq!(answer(&gpu, ptx)?, 1234.5);
    assert_eq!(gpu.counters().round_trips(), 1);
    Ok(())
}

#[test]
fn source_reads_no_file_outside_its_include_paths() -> Result {
    let Some(gpu) = compiling_session()? else {
        return Ok(());
    };
    let folder = tempfile::tempdir().unwrap();
    let (allowed, outside) = (
        folder.path().join("allowed"),
        folder.path().join("private.h"),
    );
    std::fs::create_dir(&allowed).unwrap();
    std::fs::write(&outside, "#error for_no_eyes").unwrap();
    for name in [outside.display().to_string(), "../private.h".into()] {
        let include_paths = vec![allowed.display().to_string()];
        let options = CompileOptions {
            include_paths,
            ..Default::default()
        };
        let ptx = compile_ptx_with_opts(format!("#include \"{name}\""), options).unwrap();
        let error = fails(answer(&gpu, ptx), ErrorKind::CompileFailed, &["private.h"]);
        assert!(!error.message().contains("for_no_eyes"), "{error}");
        gpu.clear_error()?;
    }
    Ok(())
}

#[test]
fn a_compile_error_comes_back_with_its_log() -> Result {
    let Some(gpu) = compiling_session()? else {
        return Ok(());
    };
    let options = CompileOptions {
        name: Some("mine.cu".into()),
        ..Default::default()
    };
    let broken =
        compile_ptx_with_opts("\n__global__ void answer(float *o) { *o = nil; }", options).unwrap();
    fails(
        answer(&gpu, broken),
        ErrorKind::CompileFailed,
        &["mine.cu(2)", "nil", "load_module"],
    );
    gpu.clear_error()?;
    let mended = compile_ptx("extern \"C\" __global__ void answer(float *o) { *o = 7; }").unwrap();
    assert_eq!(answer(&gpu, mended)?, 7.0);
    Ok(())
}
