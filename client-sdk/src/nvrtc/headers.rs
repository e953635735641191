//! Finds the user's own headers on this machine, so that they can travel with the source.
//!
//! NVRTC matches a header by its name alone. So each file gets one name, and an `#include` that
//! spells it otherwise, or whose spelling is taken by another file, is rewritten.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use farwarp_protocol::command::SourceFile;

use crate::text;

struct Finder {
    folders: Vec<PathBuf>,
    /// The files found so far and their names, in order.
    files: Vec<(PathBuf, String)>,
    by_identity: HashMap<PathBuf, usize>,
}

/// Returns the source and the headers that it reaches within `folders`. Any other header is left for
/// the compiler, which has the toolkit's and complains of the rest. So source that a program did
/// not write cannot read that program's files.
pub(super) fn gather(
    source: &str,
    folders: &[PathBuf],
) -> Result<(String, Vec<SourceFile>), String> {
    let folders = (folders
        .iter()
        .filter_map(|folder| folder.canonicalize().ok()))
    // A local toolkit's headers may not suit the gateway's compiler, which has its own.
    .filter(|folder| !folder.join("cuda_runtime_api.h").is_file());
    let mut finder = Finder {
        folders: folders.collect(),
        files: Vec::new(),
        by_identity: HashMap::new(),
    };
    let source = finder.resolve_includes(source, None);
    let mut headers = Vec::new();
    while let Some((path, name)) = finder.files.get(headers.len()).cloned() {
        let bytes = std::fs::read(&path)
            .map_err(|error| format!("cannot read the header {}: {error}", path.display()))?;
        let text = text::source(&String::from_utf8_lossy(&text::normalize(bytes)));
        let text = finder.resolve_includes(&text, path.parent());
        headers.push(SourceFile { name, text });
    }
    Ok((source, headers))
}

impl Finder {
    fn resolve_includes(&mut self, text: &str, own_folder: Option<&Path>) -> String {
        let mut resolved = String::with_capacity(text.len());
        for line in text.split_inclusive('\n') {
            let start = resolved.len();
            resolved.push_str(line);
            if let Some((at, is_quoted)) = included_name(line)
                && let Some(name) = self.find(&line[at.clone()], own_folder.filter(|_| is_quoted))
            {
                resolved.replace_range(start + at.start..start + at.end, name);
            }
        }
        resolved
    }

    fn find(&mut self, spelling: &str, own_folder: Option<&Path>) -> Option<&str> {
        let folders = self.folders.iter().map(PathBuf::as_path);
        let is_allowed = |path: &PathBuf| self.folders.iter().any(|f| path.starts_with(f));
        let path = (own_folder.into_iter().chain(folders))
            .map(|folder| without_parent_steps(&folder.join(spelling)))
            .find(|path| is_allowed(path) && path.is_file())?;
        let identity = path.canonicalize().unwrap_or_else(|_| path.clone());
        let index = *self.by_identity.entry(identity).or_insert(self.files.len());
        if index == self.files.len() {
            let is_plain = |part| matches!(part, Component::Normal(_));
            let is_taken = self.files.iter().any(|(_, name)| name == spelling);
            let name = if !is_taken && Path::new(spelling).components().all(is_plain) {
                spelling.into()
            } else {
                format!("header-{index}/{}", path.file_name()?.to_string_lossy())
            };
            self.files.push((path, name));
        }
        Some(&self.files[index].1)
    }
}

/// By spelling alone, so that links within a folder work and `..` cannot climb out through one.
fn without_parent_steps(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = plain.pop(),
            part => plain.push(part),
        }
    }
    plain
}

/// Where an `#include` line has its name, and whether that is in quotes.
fn included_name(line: &str) -> Option<(Range<usize>, bool)> {
    let directive = line.trim_start().strip_prefix('#')?.trim_start();
    let operand = directive.strip_prefix("include")?.trim_start();
    let name = operand.strip_prefix(['"', '<'])?;
    let is_quoted = operand.starts_with('"');
    let start = line.len() - name.len();
    let len = name.find(if is_quoted { '"' } else { '>' })?;
    Some((start..start + len, is_quoted))
}
