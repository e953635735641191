//! Profiles as JSON lines. Each line is a part of one session, so processes can share a file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Line, Profile, Session, Span};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Part {
    farwarp_profile: u32,
    sessions: Vec<Session>,
    lines: Vec<Line>,
    spans: Vec<Span>,
    spans_omitted: u64,
}

impl Profile {
    /// Reads a file written through `FARWARP_PROFILE=FILE.jsonl`, and joins all the sessions in it.
    pub fn load(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        let named = |error: io::Error| {
            let message = format!("cannot read the profile {}: {error}", path.display());
            io::Error::new(error.kind(), message)
        };
        let file = File::open(path).map_err(named)?;
        Self::read(BufReader::new(file)).map_err(named)
    }

    pub(super) fn read(mut input: impl BufRead) -> io::Result<Self> {
        let mut profile = Self::default();
        let mut text = Vec::new();
        for number in 1u64.. {
            text.clear();
            if input.read_until(b'\n', &mut text)? == 0 {
                break;
            }
            let json = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
            if json.trim_ascii().is_empty() {
                continue;
            }
            let problem = match serde_json::from_slice::<Part>(json) {
                Ok(part) if part.farwarp_profile == VERSION => {
                    profile.absorb(Self {
                        sessions: part.sessions,
                        lines: part.lines,
                        spans: part.spans,
                        spans_omitted: part.spans_omitted,
                        run_time: None,
                    });
                    continue;
                }
                Ok(part) => format!("has format {}, not {VERSION}", part.farwarp_profile),
                // Its writer is still at work, or was killed.
                Err(error) if error.is_eof() && !text.ends_with(b"\n") => break,
                Err(error) => format!("is not profile data ({error})"),
            };
            let message = format!("line {number} {problem}");
            return Err(io::Error::new(ErrorKind::InvalidData, message));
        }
        Ok(profile)
    }

    pub(super) fn into_json_line(self) -> io::Result<Vec<u8>> {
        let mut line = serde_json::to_vec(&Part {
            farwarp_profile: VERSION,
            sessions: self.sessions,
            lines: self.lines,
            spans: self.spans,
            spans_omitted: self.spans_omitted,
        })?;
        line.push(b'\n');
        Ok(line)
    }
}
