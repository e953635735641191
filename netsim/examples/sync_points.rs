//! A program to try under `netsim exec`. It does the same work in one of three ways.
//!
//! `netsim exec --rtt 10ms -- sync_points naive|reduced|graph [STEPS] [LAUNCHES] [FLOATS]`

use anyhow::{Result, bail, ensure};
use farwarp::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use farwarp::driver::{CudaContext, LaunchConfig, PushKernelArg};
use farwarp::nvrtc::Ptx;

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().collect();
    let number = |place: usize, usual| {
        args.get(place)
            .map_or(Ok(usual), |text| text.parse::<u32>())
    };
    let pattern = args.get(1).map_or("naive", String::as_str);
    let (steps, launches, floats) = (number(2, 10)?, number(3, 10)?, number(4, 4096)?);

    let gpu = CudaContext::new(0)?;
    let stream = gpu.new_stream()?;
    let module = gpu.load_module(Ptx::from_src(include_str!("sync_points.ptx")))?;
    let add_one = module.load_function("add_one")?;
    let mut values = stream.alloc_zeros::<f32>(floats as usize)?;
    let mut launch = || {
        let config = LaunchConfig::for_num_elems(floats);
        stream
            .launch_builder(&add_one)
            .arg(&mut values)
            .arg(&floats)
            .launch(config)
            .map(drop)
    };

    match pattern {
        "naive" => {
            for _ in 0..steps * launches {
                launch()?;
                stream.synchronize()?;
            }
        }
        "reduced" => {
            for _ in 0..steps {
                (0..launches).try_for_each(|_| launch())?;
                stream.synchronize()?;
            }
        }
        "graph" => {
            stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
            (0..launches).try_for_each(|_| launch())?;
            let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
            let Some(graph) = stream.end_capture(flags)? else {
                bail!("the capture is empty");
            };
            for _ in 0..steps {
                graph.launch()?;
                stream.synchronize()?;
            }
        }
        _ => bail!("the pattern is naive, reduced or graph, not `{pattern}`"),
    }

    let total = (steps * launches) as f32;
    let first = stream.clone_dtoh(&values.slice(..1))?;
    ensure!(first == [total], "counted {first:?} launches, not {total}");
    println!("{pattern}: {total} launches");
    Ok(())
}
