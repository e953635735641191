//! Finds NVRTC and the CUDA headers.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::config;
use crate::confine::paths::{entries, library_folders};

#[derive(Clone, Serialize, Deserialize)]
pub struct Toolkit {
    pub library: PathBuf,
    pub include_paths: Vec<PathBuf>,
}

impl Toolkit {
    pub fn find(config: &config::Compiler) -> Result<Self, String> {
        let library = match &config.library {
            Some(path) if path.is_dir() => library_in(path),
            Some(path) => fs::canonicalize(path).ok(),
            None => search_path().iter().find_map(|folder| library_in(folder)),
        };
        let library = library.ok_or(match config.library {
            Some(_) => "NVRTC is not installed where `compiler.library` says",
            None => "NVRTC is not installed there",
        })?;
        let include_paths = config.include_paths.clone();
        Ok(Self {
            include_paths: include_paths.unwrap_or_else(|| headers_near(&library)),
            library,
        })
    }
}

/// A toolkit that the environment names, then the loader's folders, then the usual places.
fn search_path() -> Vec<PathBuf> {
    let within = |root: PathBuf| ["lib64", "lib"].map(|folder| root.join(folder));
    let named = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"].map(std::env::var_os);
    let named = named.into_iter().flatten().map(PathBuf::from);
    let usual = ["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from);
    let conda = std::env::var_os("CONDA_PREFIX").map(PathBuf::from);
    named
        .flat_map(within)
        .chain(library_folders())
        .chain(usual.into_iter().chain(conda).flat_map(within))
        .collect()
}

fn library_in(folder: &Path) -> Option<PathBuf> {
    let newest = entries(folder, |name| name.starts_with("libnvrtc.so")).pop()?;
    fs::canonicalize(newest).ok()
}

/// Toolkits, conda and pip put `include` one or two levels above the library.
fn headers_near(library: &Path) -> Vec<PathBuf> {
    let include = library
        .ancestors()
        .skip(2)
        .take(2)
        .flat_map(|root| [root.join("include"), root.join("cuda_runtime/include")])
        .find(|folder| folder.join("cuda_fp16.h").is_file());
    // CUDA 13 moved libcu++, CUB and Thrust into `cccl`.
    let folders = include
        .into_iter()
        .flat_map(|at| [at.clone(), at.join("cccl")]);
    folders.filter(|folder| folder.is_dir()).collect()
}
