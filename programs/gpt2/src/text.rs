//! Text files, and the way between text and tokens.

use std::path::Path;

use anyhow::{Context, Result, anyhow};

/// Reads UTF-8, or the UTF-16 that Windows shells write, without its byte-order mark.
pub fn read(path: &Path) -> Result<String> {
    let decode = || {
        let bytes = std::fs::read(path)?;
        let unit = match bytes[..] {
            [0xff, 0xfe, ..] => u16::from_le_bytes,
            [0xfe, 0xff, ..] => u16::from_be_bytes,
            _ => return String::from_utf8(bytes).context("it is not UTF-8"),
        };
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).context("it is damaged UTF-16")
    };
    let text = decode().with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// A model's tokenizer, if it has one. Without it, prompts and output are token ids.
pub struct Vocabulary(Option<Tokenizer>);

#[cfg(feature = "text")]
use tokenizers::Tokenizer;

#[cfg(not(feature = "text"))]
enum Tokenizer {}

impl Vocabulary {
    pub fn has_text(&self) -> bool {
        self.0.is_some()
    }
}

#[cfg(feature = "text")]
impl Vocabulary {
    /// Reads a folder's `tokenizer.json`, if that is there.
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join("tokenizer.json");
        if !path.exists() {
            return Ok(Self(None));
        }
        let attempt = |json: String| -> tokenizers::Result<Tokenizer> {
            let mut tokenizer: Tokenizer = json.parse()?;
            // A tokenizer that was saved after training may still pad and cut.
            tokenizer.with_padding(None).with_truncation(None)?;
            Ok(tokenizer)
        };
        let tokenizer = attempt(read(&path)?);
        let tokenizer = tokenizer.map_err(|why| anyhow!("cannot use {}: {why}", path.display()))?;
        Ok(Self(Some(tokenizer)))
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let tokenizer =
            (self.0.as_ref()).context("the model has no tokenizer.json; give token ids")?;
        let encoding = tokenizer.encode(text, true).map_err(|why| anyhow!(why))?;
        Ok(encoding.get_ids().into())
    }

    /// The text, or the ids where there is no tokenizer. Either can be joined to what follows.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        match &self.0 {
            Some(tokenizer) => tokenizer.decode(tokens, true).map_err(|why| anyhow!(why)),
            None => Ok(ids(tokens)),
        }
    }
}

#[cfg(not(feature = "text"))]
impl Vocabulary {
    pub fn read(_folder: &Path) -> Result<Self> {
        Ok(Self(None))
    }

    pub fn encode(&self, _text: &str) -> Result<Vec<u32>> {
        Err(anyhow!(
            "this build lacks the feature `text`; give token ids"
        ))
    }

    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        Ok(ids(tokens))
    }
}

fn ids(tokens: &[u32]) -> String {
    tokens.iter().map(|id| format!("{id} ")).collect()
}
