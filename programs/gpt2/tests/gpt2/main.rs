//! GPT-2 through a real gateway, on a tiny seeded model.
//!
//! `scripts/gpt2_reference.py record programs/gpt2/tests/gpt2/tiny` writes that model, its prompts,
//! and the tokens and logits that PyTorch gives for them.

mod command_line;
mod decoding;
#[cfg(feature = "hub")]
mod hub;

use std::fs;

use serde::Deserialize;
use tempfile::TempDir;

const CONFIG: &str = include_str!("tiny/config.json");
const WEIGHTS: &[u8] = include_bytes!("tiny/model.safetensors");
const PROMPTS: &str = include_str!("tiny/prompts.jsonl");

#[derive(Deserialize)]
struct Expected {
    tokens: Vec<u32>,
    last_logits: Vec<f32>,
}

fn expected() -> Vec<Expected> {
    let lines = include_str!("tiny/expected.jsonl").lines();
    lines
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn expected_tokens() -> Vec<Vec<u32>> {
    expected().into_iter().map(|each| each.tokens).collect()
}

/// A copy of the model and its prompts.
fn tiny() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in [
        ("config.json", CONFIG.as_bytes()),
        ("model.safetensors", WEIGHTS),
        ("prompts.jsonl", PROMPTS.as_bytes()),
        (
            "steering.safetensors",
            include_bytes!("tiny/steering.safetensors"),
        ),
    ] {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    folder
}
