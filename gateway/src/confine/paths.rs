//! Where the things are that a worker needs.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::Plan;
use crate::config::Workers;

/// What the C and Rust runtimes read to size their pools.
const RUNTIME: [&str; 5] = [
    "/proc/self",
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/sys/devices/system/cpu",
    "/sys/fs/cgroup",
];

/// What the CUDA driver reads. No other process's folder under `/proc` is among them.
const DRIVER: [&str; 22] = [
    "/etc/ld.so.cache",
    "/etc/nvidia",
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/share/nvidia",
    "/usr/local/nvidia",
    "/run/opengl-driver",
    "/sys",
    "/proc/bus/pci",
    "/proc/devices",
    "/proc/driver",
    "/proc/filesystems",
    "/proc/misc",
    "/proc/modules",
    "/proc/stat",
    "/proc/sys/kernel",
    "/proc/sys/vm",
    "/proc/version",
    "/dev/random",
    "/dev/urandom",
];

pub fn worker_plan(cuda: bool, config: &Workers, hidden: Vec<PathBuf>) -> Plan {
    let mut read = Vec::from(RUNTIME.map(PathBuf::from));
    // Threads are named through files under `task`.
    let mut write = Vec::from(["/proc/self/task", "/dev/null"].map(PathBuf::from));
    if cuda {
        read.extend(DRIVER.map(PathBuf::from));
        // Such folders can hold anything, so only the libraries in them are allowed.
        let libraries: BTreeSet<PathBuf> = library_folders()
            .iter()
            .flat_map(|folder| entries(folder, |name| name.contains(".so")))
            .filter_map(|library| fs::canonicalize(library).ok())
            .filter(|library| library.is_file() && library.to_str().is_some())
            .filter(|library| !read.iter().any(|folder| library.starts_with(folder)))
            .collect();
        read.extend(libraries);
        let is_gpu = |name: &str| name.starts_with("nvidia") || name == "dxg";
        write.extend(entries(Path::new("/dev"), is_gpu));
        write.push("/dev/zero".into());
    }
    read.extend_from_slice(&config.read_paths);
    write.extend_from_slice(&config.write_paths);
    Plan {
        read,
        write,
        hidden,
    }
}

/// The folders in which the dynamic loader can find NVIDIA's libraries, in its own order.
pub fn library_folders() -> Vec<PathBuf> {
    let variable = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let mut folders: Vec<PathBuf> = std::env::split_paths(&variable)
        .filter(|folder| folder.is_absolute())
        .collect();
    // Every version of the loader's cache ends in a table of NUL-terminated paths.
    let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
    for entry in cache.split(|byte| *byte == 0) {
        if let Ok(path) = str::from_utf8(entry)
            && let Some((folder, name)) = path.rsplit_once('/')
            && folder.starts_with('/')
            && (name.starts_with("libcu") || name.starts_with("libnv"))
            && !folders.iter().any(|known| known == Path::new(folder))
        {
            folders.push(folder.into());
        }
    }
    folders
}

/// The entries of `folder` whose names pass `wanted`, sorted. None if it cannot be read.
pub fn entries(folder: &Path, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = all
        .filter(|entry| entry.file_name().to_str().is_some_and(&wanted))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}

/// Splits `allowed` into paths that cover all of it but `hidden`, since Landlock can only allow.
#[cfg(target_os = "linux")]
pub fn carve(allowed: &[PathBuf], hidden: &[PathBuf]) -> Vec<PathBuf> {
    // A secret may be a link, and may be replaced by a file, so both of its places are hidden.
    let in_place = |path: &PathBuf| {
        let folder = fs::canonicalize(path.parent()?).ok()?;
        Some(folder.join(path.file_name()?))
    };
    let hidden: Vec<PathBuf> = hidden
        .iter()
        .flat_map(|path| [fs::canonicalize(path).ok(), in_place(path)])
        .flatten()
        .collect();
    // Drafts and backups of a secret are named after it, and a rule follows a file's renaming.
    let is_secret = |path: &Path| {
        let name = |path: &Path| Some(path.file_name()?.to_string_lossy().into_owned());
        hidden.iter().any(|secret| {
            let names = name(path).zip(name(secret));
            let is_namesake = names.is_some_and(|(name, secret)| name.contains(&secret));
            path.starts_with(secret) || (is_namesake && path.parent() == secret.parent())
        })
    };
    let mut pending: Vec<PathBuf> = allowed.iter().flat_map(fs::canonicalize).collect();
    let mut parts = Vec::new();
    while let Some(path) = pending.pop() {
        // A link needs no rule: what counts is where it leads.
        if is_secret(&path) || path.is_symlink() {
            continue;
        }
        if hidden.iter().any(|secret| secret.starts_with(&path)) {
            pending.extend(entries(&path, |_| true));
        } else {
            parts.push(path);
        }
    }
    parts
}
