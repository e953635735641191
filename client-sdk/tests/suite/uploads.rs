//! Uploading once.

use std::path::{Path, PathBuf};

use farwarp::driver::UploadReport;

use crate::buffers::noise;
use crate::support::*;

/// One run of a program: uploads a mixed set, checks it, and says what that cost.
fn run(gateway: &Gateway, weights: &[u8]) -> Result<(UploadReport, Counters)> {
    let gpu = builder_for(gateway).connect()?;
    let stream = gpu.default_stream();
    let (biases, nothing) = (vec![0.25f32; 1000], [0u16; 0]);
    let mut there = (
        stream.alloc(weights.len())?,
        stream.alloc(1000)?,
        stream.alloc(0)?,
    );
    let mut set = stream.upload_set();
    (set.add(weights, &mut there.0)?.add(&biases, &mut there.1)?).add(&nothing, &mut there.2)?;
    let report = set.send()?;
    let waited = gpu.counters().round_trips();
    assert_eq!(
        waited,
        u64::from(
            gpu.session_info()
                .supports(farwarp::Capability::UploadCache)
        )
    );

    let other = gpu.new_stream()?;
    assert!(other.clone_dtoh(&there.0)? == weights && other.clone_dtoh(&there.1)? == biases);
    assert_eq!(
        report.bytes_sent() + report.bytes_reused(),
        weights.len() as u64 + 4000
    );
    gpu.close()?;
    Ok((report, gpu.counters()))
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|entry| files_under(&entry.unwrap().path()))
            .collect(),
        Err(_) => vec![path.into()],
    }
}

#[test]
fn a_second_run_sends_only_what_changed_or_was_damaged() -> Result {
    let gateway = Gateway::start();
    let mut weights = noise(3_000_000, 1);
    assert_eq!(run(&gateway, &weights)?.0.bytes_reused(), 0);
    let (report, counters) = run(&gateway, &weights)?;
    assert!(
        report.bytes_sent() == 0 && counters.bytes_up() < 10_000,
        "{counters:?}"
    );

    weights[1_000_000] ^= 1;
    let chunk = farwarp_protocol::limits::CHUNK_BYTES as u64;
    assert_eq!(run(&gateway, &weights)?.0.bytes_sent(), chunk);

    for (index, file) in files_under(&gateway.cache_folder()).into_iter().enumerate() {
        let mut bytes = std::fs::read(&file).unwrap();
        match (index % 3, bytes.last_mut()) {
            (0, Some(last)) => *last ^= 1,
            (1, _) => bytes.truncate(bytes.len() / 2),
            _ => bytes.clear(),
        }
        std::fs::write(file, bytes).unwrap();
    }
    assert_eq!(run(&gateway, &weights)?.0.bytes_reused(), 0);
    assert_eq!(run(&gateway, &weights)?.0.bytes_sent(), 0);
    Ok(())
}

#[test]
fn without_a_cache_it_is_a_plain_upload() -> Result {
    let gateway = Gateway::with_config("[cache]\nenabled = false");
    assert_eq!(run(&gateway, &noise(300_000, 2))?.0.bytes_reused(), 0);
    let stream = builder_for(&gateway).connect()?.default_stream();
    let buffers = stream.clone_htod_once(&[vec![1, 2], vec![3]])?;
    assert_eq!(
        [
            stream.clone_dtoh(&buffers[0])?,
            stream.clone_dtoh(&buffers[1])?
        ],
        [vec![1, 2], vec![3]]
    );
    Ok(())
}
