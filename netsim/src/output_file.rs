//! A file for results, opened before a run so that a bad path costs no time.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use farwarp_netsim::terminal::plain;

/// It keeps its old contents until it is written, and is not left behind empty.
pub struct OutputFile {
    path: PathBuf,
    file: File,
    is_placeholder: bool,
}

impl OutputFile {
    /// `flag` is what named the file, for the error.
    pub fn open(flag: &str, path: &Path) -> Result<Self> {
        let is_placeholder = path.symlink_metadata().is_err();
        let file = (File::options().write(true).create(true).truncate(false))
            .open(path)
            .with_context(|| format!("{flag} cannot write to {}", quoted(path)))?;
        Ok(Self {
            path: path.into(),
            file,
            is_placeholder,
        })
    }

    pub fn name(&self) -> String {
        quoted(&self.path)
    }

    /// Replaces the contents.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let is_regular = self
            .file
            .metadata()
            .is_ok_and(|metadata| metadata.is_file());
        let emptied = if is_regular {
            self.file.set_len(0)
        } else {
            Ok(())
        };
        (emptied.and_then(|()| self.file.write_all(bytes)))
            .with_context(|| format!("cannot write {}", self.name()))?;
        self.is_placeholder = false;
        Ok(())
    }
}

impl Drop for OutputFile {
    fn drop(&mut self) {
        if self.is_placeholder {
            _ = fs::remove_file(&self.path);
        }
    }
}

fn quoted(path: &Path) -> String {
    format!("`{}`", plain(&path.to_string_lossy()))
}
