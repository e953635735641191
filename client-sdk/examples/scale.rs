//! Doubles a million numbers on a remote GPU, in one round trip.
//!
//! ```text
//! farwarp-gateway serve &
//! cargo run -p farwarp --example scale
//! ```
//!
//! `FARWARP_URL` and `FARWARP_TOKEN` choose another gateway than `ws://127.0.0.1:7400`.

use farwarp::driver::{CudaContext, DriverError, LaunchConfig, PushKernelArg};
use farwarp::nvrtc::Ptx;

fn main() -> Result<(), DriverError> {
    let data: Vec<f32> = (0..1_000_000).map(|i| i as f32).collect();

    let gpu = CudaContext::new(0)?;
    let stream = gpu.default_stream();
    let module = gpu.load_module(Ptx::from_src(include_str!("scale.ptx")))?;
    let scale = module.load_function("scale")?;
    let input = stream.clone_htod(&data)?;
    let mut output = stream.alloc_zeros::<f32>(data.len())?;
    stream
        .launch_builder(&scale)
        .arg(&mut output)
        .arg(&input)
        .arg(&(data.len() as i32))
        .launch(LaunchConfig::for_num_elems(data.len() as u32))?;
    // The only call that waits.
    let result = stream.clone_dtoh(&output)?;

    assert!(result.iter().zip(&data).all(|(got, x)| *got == 2.0 * x));
    let counters = gpu.counters();
    println!(
        "{} doubled {} numbers: {} round trip of {:.1?}, {} bytes up and {} down",
        gpu.name()?,
        result.len(),
        counters.round_trips(),
        counters.round_trip_time(),
        counters.bytes_up(),
        counters.bytes_down(),
    );
    gpu.close()
}
