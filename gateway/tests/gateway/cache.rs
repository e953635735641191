//! The upload cache, as tenants meet it.

use std::fs;
use std::path::{Path, PathBuf};

use farwarp_testkit::Gateway;

use crate::support::{MIB, connect_as, random_bytes};

/// Uploads the buffers in a new session, checks them, and returns how many bytes had to travel.
fn upload(gateway: &Gateway, tenant: &str, buffers: &[Vec<u8>]) -> u64 {
    let gpu = connect_as(gateway, tenant).unwrap();
    let stream = gpu.default_stream();
    let mut device: Vec<_> = buffers
        .iter()
        .map(|host| stream.alloc(host.len()).unwrap())
        .collect();
    let mut set = stream.upload_set();
    for (host, device) in buffers.iter().zip(&mut device) {
        set.add(host, device).unwrap();
    }
    let report = set.send().unwrap();
    let reads: Vec<_> = device
        .iter()
        .map(|one| stream.clone_dtoh_async(one).unwrap())
        .collect();
    for (read, host) in reads.into_iter().zip(buffers) {
        assert!(read.wait().unwrap() == *host);
    }
    gpu.close().unwrap();
    report.bytes_sent()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else {
        return vec![folder.into()];
    };
    entries
        .flat_map(|entry| files(&entry.unwrap().path()))
        .collect()
}

#[test]
fn a_second_upload_sends_only_what_is_damaged_and_another_tenant_gains_nothing() {
    let gateway = Gateway::builder().tenant("alice").tenant("bob").start();
    let weights = [random_bytes(1, 2 << 20)];
    assert_eq!(upload(&gateway, "alice", &weights), 2 * MIB);
    assert_eq!(upload(&gateway, "alice", &weights), 0);

    let entries = files(&gateway.cache_folder());
    fs::write(&entries[0], random_bytes(2, 256 << 10)).unwrap();
    fs::remove_file(&entries[1]).unwrap();
    assert_eq!(upload(&gateway, "alice", &weights), MIB / 2);
    assert_eq!(upload(&gateway, "alice", &weights), 0);
    assert_eq!(upload(&gateway, "bob", &weights), 2 * MIB);
}

#[test]
fn the_cache_stays_within_its_quota() {
    let config = "quota.cache = \"1MiB\"\ntenants.bob.cache = 0";
    let gateway = Gateway::builder()
        .config(config)
        .tenant("alice")
        .tenant("bob")
        .start();
    let weights = [random_bytes(1, 4 << 20)];
    assert_eq!(upload(&gateway, "alice", &weights), 4 * MIB);
    assert_eq!(upload(&gateway, "bob", &weights), 4 * MIB);
    let sizes = files(&gateway.cache_folder()).into_iter();
    assert_eq!(
        sizes
            .map(|file| file.metadata().unwrap().len())
            .sum::<u64>(),
        MIB
    );
    assert_eq!(upload(&gateway, "alice", &weights), 3 * MIB);
}

#[test]
fn thousands_of_entries_outlast_the_gateway() {
    let folder = tempfile::tempdir().unwrap();
    let config = format!("cache.directory = {:?}", folder.path());
    let buffers: Vec<_> = (0..2000).map(|seed| random_bytes(seed, 100)).collect();
    for sent in [200_000, 0] {
        let gateway = Gateway::builder().config(&config).tenant("alice").start();
        assert_eq!(upload(&gateway, "alice", &buffers), sent);
    }
}
