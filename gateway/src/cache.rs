//! Uploaded chunks, kept on disk by tenant and content hash.
//!
//! Only the supervisor touches the files, on behalf of the tenant whose worker asks. An entry is
//! `v1/TENANT/HASH`, and its modification time is its last use. There is no index to damage, and
//! several gateways can share the folder.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use farwarp_protocol::limits::CHUNK_BYTES;
use parking_lot::Mutex;

use crate::config::{self, Tenant};

/// An entry counts as whole blocks, which bounds the number of files as well as their bytes.
const BLOCK_BYTES: u64 = 16 * 1024;

pub struct Cache {
    root: PathBuf,
    shelves: Mutex<HashMap<Tenant, Arc<Shelf>>>,
}

impl Cache {
    pub fn directory(config: &config::Cache) -> Option<PathBuf> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from);
        let standard = || {
            let base = variable("XDG_CACHE_HOME").filter(|path| path.is_absolute());
            let base = base.or_else(|| Some(std::env::home_dir()?.join(".cache")))?;
            Some(base.join("farwarp/uploads"))
        };
        config.directory.clone().or_else(standard)
    }

    pub fn open(config: &config::Cache) -> Result<Self> {
        let directory = Self::directory(config).context("there is no home folder")?;
        let root = directory.join("v1");
        create_private(&root)
            .and_then(|()| tempfile::tempfile_in(&root))
            .with_context(|| format!("cannot write to {}", root.display()))?;
        Ok(Self {
            root,
            shelves: Mutex::default(),
        })
    }

    pub fn shelf(&self, tenant: &Tenant) -> Arc<Shelf> {
        let mut shelves = self.shelves.lock();
        let shelf = shelves.entry(tenant.clone()).or_insert_with(|| {
            // Names that differ only in case stay apart on file systems that ignore it.
            let spelling = blake3::hash(tenant.as_str().as_bytes()).to_hex();
            Arc::new(Shelf {
                folder: self.root.join(format!("{tenant}.{}", &spelling[..8])),
                allowance: Mutex::default(),
            })
        });
        shelf.clone()
    }
}

/// One tenant's entries.
pub struct Shelf {
    folder: PathBuf,
    allowance: Mutex<Allowance>,
}

/// How much may be written under `quota` before the folder is measured again.
#[derive(Default)]
struct Allowance {
    quota: u64,
    bytes: u64,
}

impl Shelf {
    pub fn get(&self, hash: [u8; 32]) -> Option<Vec<u8>> {
        let hash = blake3::Hash::from_bytes(hash);
        let path = self.folder.join(hash.to_hex().as_str());
        let file = File::open(&path).ok()?;
        let mut bytes = Vec::with_capacity(CHUNK_BYTES + 1);
        let read = (&file).take(CHUNK_BYTES as u64 + 1).read_to_end(&mut bytes);
        if read.is_err() || blake3::hash(&bytes) != hash {
            let _ = fs::remove_file(path);
            return None;
        }
        let _ = file.set_modified(SystemTime::now());
        Some(bytes)
    }

    pub fn put(&self, bytes: &[u8], quota: u64) -> io::Result<()> {
        let cost = cost(bytes.len() as u64);
        let path = self.folder.join(blake3::hash(bytes).to_hex().as_str());
        if bytes.len() > CHUNK_BYTES || cost > quota || path.exists() {
            return Ok(());
        }
        let mut allowance = self.allowance.lock();
        // Measuring again after each sixteenth also notices what other gateways have written.
        if allowance.quota != quota || allowance.bytes < cost || !self.folder.exists() {
            let bytes = (quota / 16).max(cost);
            self.shrink_to(quota - bytes)?;
            *allowance = Allowance { quota, bytes };
        }
        allowance.bytes -= cost;
        // No sync: an entry that a power cut damages fails its hash.
        let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
        draft.write_all(bytes)?;
        draft.persist(path)?;
        Ok(())
    }

    /// Removes the entries that were used longest ago.
    fn shrink_to(&self, limit: u64) -> io::Result<()> {
        create_private(&self.folder)?;
        let mut entries: Vec<_> = fs::read_dir(&self.folder)?
            .filter_map(|entry| {
                let entry = entry.ok()?;
                let facts = entry.metadata().ok()?;
                Some((facts.modified().ok()?, cost(facts.len()), entry.file_name()))
            })
            .collect();
        entries.sort_unstable();
        let mut total: u64 = entries.iter().map(|(_, cost, _)| cost).sum();
        for (_, cost, name) in entries {
            if total <= limit {
                break;
            }
            let _ = fs::remove_file(self.folder.join(name));
            total -= cost;
        }
        Ok(())
    }
}

fn cost(len: u64) -> u64 {
    len.max(1).next_multiple_of(BLOCK_BYTES)
}

pub fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn shelves(folder: &Path) -> [Arc<Shelf>; 2] {
        let config = config::Cache {
            enabled: true,
            directory: Some(folder.into()),
        };
        let cache = Cache::open(&config).unwrap();
        ["alice", "Alice"].map(|name| cache.shelf(&name.parse().unwrap()))
    }

    fn get(shelf: &Shelf, bytes: &[u8]) -> Option<Vec<u8>> {
        shelf.get(*blake3::hash(bytes).as_bytes())
    }

    fn path_of(shelf: &Shelf, bytes: &[u8]) -> PathBuf {
        shelf.folder.join(blake3::hash(bytes).to_hex().as_str())
    }

    #[test]
    fn an_entry_outlives_the_gateway_and_stays_with_its_tenant() {
        let folder = tempfile::tempdir().unwrap();
        shelves(folder.path())[0].put(b"weights", u64::MAX).unwrap();
        let [own, other] = shelves(folder.path());
        assert_eq!(get(&own, b"weights").unwrap(), b"weights");
        assert_eq!(get(&other, b"weights"), None);
    }

    #[test]
    fn a_damaged_entry_or_a_deleted_folder_is_a_miss_that_heals() {
        let folder = tempfile::tempdir().unwrap();
        let [shelf, _] = shelves(folder.path());
        let path = path_of(&shelf, b"weights");
        for damage in [Some("weighty"), Some(""), None] {
            shelf.put(b"weights", u64::MAX).unwrap();
            match damage {
                Some(text) => fs::write(&path, text).unwrap(),
                None => fs::remove_dir_all(folder.path().join("v1")).unwrap(),
            }
            assert_eq!(get(&shelf, b"weights"), None);
            shelf.put(b"weights", u64::MAX).unwrap();
            assert_eq!(get(&shelf, b"weights").unwrap(), b"weights");
        }
    }

    #[test]
    fn the_quota_holds_and_what_was_used_last_stays() {
        let folder = tempfile::tempdir().unwrap();
        let [shelf, _] = shelves(folder.path());
        let (entries, quota) = (32, 32 * BLOCK_BYTES);
        shelf.put(b"in use", quota).unwrap();
        for number in 0..200u64 {
            let bytes = number.to_le_bytes();
            shelf.put(&bytes, quota).unwrap();
            // The file system's clock may be too coarse to order them.
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(number);
            let file = File::open(path_of(&shelf, &bytes)).unwrap();
            file.set_modified(time).unwrap();
            assert!(get(&shelf, b"in use").is_some());
            assert!(fs::read_dir(&shelf.folder).unwrap().count() <= entries);
        }
        let is_kept = |number: u64| get(&shelf, &number.to_le_bytes()).is_some();
        assert!((175..200).all(is_kept) && !(0..168).any(is_kept));
    }
}
