//! Prompts as users write them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::checkpoint::{self, Checkpoint};
use crate::text::{self, Vocabulary};
use crate::{Request, Steer};

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(
    deny_unknown_fields,
    expecting = r#"an object such as {"prompt": "Hello"}"#
)]
pub struct Prompt {
    pub prompt: Words,
    /// Steers by the mean embedding of these.
    pub towards: Option<Words>,
    /// Steers by the tensor in this safetensors file.
    pub vector: Option<PathBuf>,
    /// The strength of either, 1 by default.
    pub scale: Option<f32>,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(untagged, expecting = "expected a string or a list of token ids")]
pub enum Words {
    Text(String),
    Ids(Vec<u32>),
}

/// Reads JSON objects, one after another or in a list. Their paths start from the file's folder.
pub fn read(path: &Path) -> Result<Vec<Prompt>> {
    let json = text::read(path)?;
    let prompts: Result<Vec<Prompt>, _> = if json.trim_start().starts_with('[') {
        serde_json::from_str(&json)
    } else {
        serde_json::Deserializer::from_str(&json)
            .into_iter()
            .collect()
    };
    let mut prompts = prompts.with_context(|| {
        let example = r#"{"prompt": "Hello"}"#;
        format!(
            "cannot use {}, which needs lines like {example}",
            path.display()
        )
    })?;
    ensure!(!prompts.is_empty(), "{} has no prompts", path.display());
    for vector in prompts.iter_mut().filter_map(|each| each.vector.as_mut()) {
        *vector = path.with_file_name(&*vector);
    }
    Ok(prompts)
}

impl Prompt {
    pub fn to_request(&self, checkpoint: &Checkpoint, vocabulary: &Vocabulary) -> Result<Request> {
        let tokens = |words: &Words| match words {
            Words::Text(text) => vocabulary.encode(text),
            Words::Ids(ids) => Ok(ids.clone()),
        };
        let vectors = match (&self.towards, &self.vector) {
            (Some(_), Some(_)) => bail!("it has both `towards` and `vector`"),
            (Some(words), None) => {
                let mean = tokens(words).and_then(|tokens| checkpoint.mean_embedding(&tokens));
                Some(mean.context("`towards`")?)
            }
            (None, Some(path)) => Some(checkpoint::read_steering(path, &checkpoint.config)?),
            (None, None) if self.scale.is_some() => bail!("`scale` needs `towards` or `vector`"),
            (None, None) => None,
        };
        let scale = self.scale.unwrap_or(1.0);
        Ok(Request {
            tokens: tokens(&self.prompt)?,
            steer: vectors.map(|vectors| Steer { vectors, scale }),
        })
    }
}
