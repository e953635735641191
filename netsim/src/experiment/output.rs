//! The outputs that a run was asked for.

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::export::Format;
use super::row::Results;
use crate::output_file::OutputFile;

/// An output without a file goes to standard output.
pub struct Outputs(Vec<(Format, Option<OutputFile>)>);

impl Outputs {
    pub fn open(wanted: Vec<(Format, Option<PathBuf>)>) -> Result<Self> {
        let mut outputs = Vec::new();
        let mut taken = Vec::new();
        for (format, path) in wanted {
            let Some(path) = path else { continue };
            let file = match path.to_str() {
                Some("-" | "/dev/stdout") => None,
                _ => Some(OutputFile::open(format.flag, &path)?),
            };
            let place = file.as_ref().map(|_| path.canonicalize().unwrap_or(path));
            if let Some((flag, _)) = taken.iter().find(|(_, other)| *other == place) {
                let name = file.map_or("standard output".into(), |file| file.name());
                bail!("{flag} and {} would both write to {name}", format.flag);
            }
            taken.push((format.flag, place));
            outputs.push((format, file));
        }
        Ok(Self(outputs))
    }

    pub fn uses_stdout(&self) -> bool {
        self.0.iter().any(|(_, file)| file.is_none())
    }

    /// Tries every output, even after one has failed.
    pub fn write(self, results: &Results) -> Result<()> {
        let written = self.0.into_iter().map(|(format, file)| {
            let bytes = (format.render)(results)?;
            file.map_or_else(|| print(&bytes), |mut file| file.write(&bytes))
        });
        written.collect::<Vec<_>>().into_iter().collect()
    }
}

fn print(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}
