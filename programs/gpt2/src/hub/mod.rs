//! Finding a model's folder.

#[cfg(feature = "hub")]
mod download;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

/// The folder of that name or, failing that, a download of the Hugging Face model.
pub fn locate(model: &str) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        return Ok(model.into());
    }
    let is_word = |part: &str| {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        part.starts_with(|c: char| c.is_ascii_alphanumeric()) && part.chars().all(is_plain)
    };
    ensure!(
        model.splitn(2, '/').all(is_word) && !Path::new(model).exists(),
        "{model:?} is neither a folder nor a name such as distilbert/distilgpt2"
    );
    #[cfg(feature = "hub")]
    return download::fetch(model);
    #[cfg(not(feature = "hub"))]
    anyhow::bail!("{model:?} is no folder, and this build lacks the feature `hub` to download it")
}
