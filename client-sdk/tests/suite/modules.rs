//! Modules, their facts, and what kernels can do beyond computing.

use std::process::Command;
use std::sync::{Arc, Mutex};

use farwarp::Capability;
use farwarp::driver::sys::{CUdevice_attribute, CUfunction_attribute, CUlimit};
use farwarp::nvrtc::Ptx;

use crate::support::*;

/// Checks a module that holds the `scale` kernel.
fn assert_scales(gpu: &Arc<CudaContext>, image: Ptx) -> Result {
    let (stream, scale) = (
        gpu.default_stream(),
        gpu.load_module(image)?.load_function("scale")?,
    );
    let (input, mut output) = (stream.clone_htod(&[1.5f32])?, stream.alloc_zeros::<f32>(1)?);
    stream
        .launch_builder(&scale)
        .arg(&mut output)
        .arg(&input)
        .arg(&1)
        .launch(ONE)?;
    drop(scale);
    assert_eq!(stream.clone_dtoh(&output)?, [3.0]);
    Ok(())
}

#[test]
fn ptx_loads_however_an_editor_saved_it() -> Result {
    let (gpu, folder) = (builder().connect()?, tempfile::tempdir().unwrap());
    let windows = format!("\u{feff}{}", SCALE.replace('\n', "\r\n"));
    assert_scales(&gpu, windows.as_str().into())?;
    assert_scales(&gpu, Ptx::from_binary(format!("{SCALE}\0").into()))?;
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.into_bytes(), utf16] {
        let path = folder.path().join("scale é.ptx");
        std::fs::write(&path, bytes).unwrap();
        assert_scales(&gpu, Ptx::from_file(path))?;
    }
    Ok(())
}

#[test]
fn cubins_and_fatbins_load_on_a_gpu_and_are_refused_elsewhere() -> Result {
    let gpu = builder().connect()?;
    assert_eq!(
        gpu.session_info().supports(Capability::BinaryModules),
        is_cuda()
    );
    if !is_cuda() {
        let module = gpu.load_module(Ptx::from_binary([&b"\x7fELF"[..], &[0; 60]].concat()))?;
        let error = module.wait_loaded().unwrap_err();
        assert!(error.message().contains("PTX"), "{error}");
        return Ok(());
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("scale.cu"),
        include_str!("../../examples/scale.cu"),
    )
    .unwrap();
    let (major, minor) = gpu.compute_capability()?;
    for form in ["cubin", "fatbin"] {
        let mut nvcc = Command::new(std::env::var_os("NVCC").unwrap_or("nvcc".into()));
        nvcc.args([format!("-{form}"), format!("-arch=sm_{major}{minor}")]);
        let Ok(status) = nvcc
            .args(["scale.cu", "-o", form])
            .current_dir(&folder)
            .status()
        else {
            farwarp_testkit::skip("nvcc is not on PATH or in NVCC");
            return Ok(());
        };
        assert!(status.success());
        let image = std::fs::read(folder.path().join(form)).unwrap();
        let truncated = gpu.load_module(Ptx::from_binary(image[..image.len() / 2].into()))?;
        fails(truncated.wait_loaded(), ErrorKind::InvalidModule, &[]);
        gpu.clear_error()?;
        assert_scales(&gpu, Ptx::from_file(folder.path().join(form)))?;
    }
    Ok(())
}

#[test]
fn globals_and_constants_are_views() -> Result {
    let Rig {
        gpu,
        stream,
        module,
        ..
    } = Rig::new()?;
    let mut weights = module.get_global("weights", &stream)?;
    assert_eq!(weights.len(), 16);
    stream.memcpy_htod(
        &[1u32, 20, 300, 4000],
        &mut weights.transmute_mut(4).unwrap(),
    )?;
    stream
        .launch_builder(&module.load_function("weigh")?)
        .launch(threads(4))?;
    let total = module.get_global("total", &stream)?;
    assert_eq!(
        stream.clone_dtoh(&total.transmute::<u32>(1).unwrap())?,
        [4326]
    );

    let before = gpu.counters();
    module.get_global("weights", &stream)?;
    assert_eq!(gpu.counters().since(&before).round_trips(), 0);
    fails(
        module.get_global("wieghts", &stream),
        ErrorKind::NotFound,
        &["wieghts"],
    );
    Ok(())
}

#[test]
fn facts_about_the_device_are_free_and_a_modules_cost_one_wait() -> Result {
    let Rig {
        gpu, module, stir, ..
    } = Rig::new()?;
    assert!(!gpu.name()?.is_empty() && gpu.compute_capability()?.0 >= 7 && gpu.ordinal() == 0);
    assert_eq!(
        gpu.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
        32
    );
    assert_eq!(gpu.counters().round_trips(), 0);

    let (narrow, reverse) = (
        module.load_function("narrow")?,
        module.load_function("reverse")?,
    );
    assert_eq!(
        (
            stir.max_threads_per_block()?,
            narrow.max_threads_per_block()?
        ),
        (1024, 64)
    );
    assert_eq!(stir.shared_size_bytes()?, 0);
    assert!(stir.num_regs()? > 0 && stir.ptx_version()? >= 75);
    let dynamic = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    assert_eq!(reverse.get_attribute(dynamic)?, 48 * 1024);
    reverse.set_attribute(dynamic, 50_000)?;
    assert_eq!(
        module.load_function("reverse")?.get_attribute(dynamic)?,
        50_000
    );
    fails(
        reverse.set_attribute(dynamic, 1 << 30),
        ErrorKind::InvalidValue,
        &["within"],
    );
    let fixed = CUfunction_attribute::CU_FUNC_ATTRIBUTE_NUM_REGS;
    fails(
        reverse.set_attribute(fixed, 1),
        ErrorKind::InvalidValue,
        &["cannot be set"],
    );
    assert!(gpu.counters().round_trips() <= 1);

    gpu.set_limit(CUlimit::CU_LIMIT_STACK_SIZE, 2048)?;
    assert_eq!(gpu.get_limit(CUlimit::CU_LIMIT_STACK_SIZE)?, 2048);
    Ok(())
}

#[test]
fn occupancy_follows_the_block_and_its_shared_memory() -> Result {
    extern "C" fn none(_: i32) -> usize {
        0
    }
    extern "C" fn greedy(threads: i32) -> usize {
        threads as usize * 256
    }
    let Rig { module, stir, .. } = Rig::new()?;
    let resident =
        |threads, bytes| stir.occupancy_max_active_blocks_per_multiprocessor(threads, bytes, None);
    assert!(resident(64, 0)? >= resident(1024, 0)? && resident(1024, 0)? >= 1);
    assert!(resident(64, 0)? >= resident(64, 40_000)?);

    let (grid, block) = stir.occupancy_max_potential_block_size(none, 0, 256, None)?;
    assert!(
        grid >= 1 && (32..=256).contains(&block),
        "{grid} of {block}"
    );
    let (grid, block) = stir.occupancy_max_potential_block_size(greedy, 0, 0, None)?;
    assert!(
        grid >= 1 && (32..=192).contains(&block),
        "{grid} of {block}"
    );
    let narrow = module.load_function("narrow")?;
    assert!(
        narrow
            .occupancy_max_potential_block_size(greedy, 0, 0, None)?
            .1
            <= 64
    );
    Ok(())
}

#[test]
fn a_cooperative_launch_synchronizes_its_grid() -> Result {
    let gpu = builder().connect()?;
    let module = gpu.load_module(include_str!("kernels/cooperative.ptx").into())?;
    let (stream, pass_on) = (gpu.default_stream(), module.load_function("pass_on")?);
    let (mut written, mut read) = (stream.alloc_zeros::<u32>(2)?, stream.alloc_zeros::<u32>(2)?);
    let mut args = stream.launch_builder(&pass_on);
    args.arg(&mut written).arg(&mut read);
    args.launch_cooperative(LaunchConfig {
        grid_dim: (2, 1, 1),
        ..WARP
    })?;
    args.launch_cooperative(LaunchConfig {
        grid_dim: (1 << 20, 1, 1),
        ..WARP
    })?;
    fails(
        stream.synchronize(),
        ErrorKind::InvalidLaunch,
        &["launch_cooperative"],
    );
    gpu.clear_error()?;
    assert_eq!(stream.clone_dtoh(&read)?, [11, 10]);
    Ok(())
}

#[test]
fn printf_and_assert_text_arrives_before_the_wait_returns() -> Result {
    let printed = Arc::new(Mutex::new(String::new()));
    let sink = printed.clone();
    let take = move |text: &[u8]| *sink.lock().unwrap() += &String::from_utf8_lossy(text);
    let gpu = builder().on_output(take).connect()?;
    let (stream, module) = (gpu.default_stream(), gpu.load_module(TALK.into())?);
    let (greet, insist) = (
        module.load_function("greet")?,
        module.load_function("insist")?,
    );
    for number in [1, 2] {
        stream.launch_builder(&greet).arg(&number).launch(ONE)?;
    }
    stream.launch_builder(&insist).arg(&42).launch(ONE)?;
    stream.synchronize()?;
    assert_eq!(
        *printed.lock().unwrap(),
        "hello 1 and 0.5\nhello 2 and 1.0\n"
    );

    stream.launch_builder(&insist).arg(&41).launch(ONE)?;
    let error = fails(stream.synchronize(), ErrorKind::Fault, &["insist"]);
    assert_eq!(error.driver_code(), Some(710));
    let printed = printed.lock().unwrap();
    assert!(
        printed.contains("number == 42") && printed.contains("talk.cu"),
        "{printed}"
    );
    Ok(())
}
