//! A model's shape, from the `config.json` that `transformers` writes.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::text;

/// The attention kernel needs a thread for every four of a head's floats.
const WIDEST_HEAD: usize = 512;

/// Absent keys mean what they mean to `transformers`: the smallest GPT-2.
#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub struct Config {
    model_type: String,
    activation_function: String,
    #[serde(rename = "vocab_size")]
    pub vocabulary: usize,
    #[serde(rename = "n_positions")]
    pub positions: usize,
    #[serde(rename = "n_embd")]
    pub width: usize,
    #[serde(rename = "n_layer")]
    pub layers: usize,
    #[serde(rename = "n_head")]
    pub heads: usize,
    n_inner: Option<usize>,
    pub layer_norm_epsilon: f32,
    scale_attn_weights: bool,
    scale_attn_by_inverse_layer_idx: bool,
    pub tie_word_embeddings: bool,
    eos_token_id: Option<EndTokens>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(
    untagged,
    expecting = "eos_token_id must be a token id or a list of them"
)]
enum EndTokens {
    One(u32),
    Several(Vec<u32>),
}

impl Default for Config {
    fn default() -> Self {
        Self {
            model_type: "gpt2".into(),
            activation_function: "gelu_new".into(),
            vocabulary: 50257,
            positions: 1024,
            width: 768,
            layers: 12,
            heads: 12,
            n_inner: None,
            layer_norm_epsilon: 1e-5,
            scale_attn_weights: true,
            scale_attn_by_inverse_layer_idx: false,
            tie_word_embeddings: true,
            eos_token_id: Some(EndTokens::One(50256)),
        }
    }
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&text::read(path)?).with_context(|| format!("cannot use {}", path.display()))
    }

    pub fn parse(json: &str) -> Result<Self> {
        // serde would take a list as the fields in order.
        ensure!(json.trim_start().starts_with('{'), "it is no JSON object");
        let config: Self = serde_json::from_str(json)?;
        config.check()?;
        Ok(config)
    }

    fn check(&self) -> Result<()> {
        let (kind, activation) = (&self.model_type, self.activation_function.as_str());
        ensure!(kind == "gpt2", "model_type is {kind:?}, not \"gpt2\"");
        ensure!(
            matches!(activation, "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh"),
            "activation_function is {activation:?}; only the tanh form of GELU is supported"
        );
        for (key, value, most) in [
            // Token ids pass through a float.
            ("vocab_size", self.vocabulary, 1 << 24),
            // Attention keeps a float for each in shared memory.
            ("n_positions", self.positions, 8192),
            ("n_embd", self.width, 1 << 16),
            ("n_inner", self.n_inner.unwrap_or(1), 1 << 18),
            ("n_layer", self.layers, 1024),
            ("n_head", self.heads, 1024),
        ] {
            let is_usable = (1..=most).contains(&value);
            ensure!(is_usable, "{key} is {value}, and must be from 1 to {most}");
        }
        ensure!(
            self.width.is_multiple_of(4 * self.heads) && self.head_width() <= WIDEST_HEAD,
            "n_embd / n_head is {} / {}, and must be a multiple of 4 up to {WIDEST_HEAD}",
            self.width,
            self.heads
        );
        let epsilon = self.layer_norm_epsilon;
        ensure!(
            epsilon > 0.0 && epsilon.is_finite(),
            "layer_norm_epsilon is {epsilon}, and must be above 0"
        );
        Ok(())
    }

    /// The width inside a feed-forward block.
    pub fn inner_width(&self) -> usize {
        self.n_inner.unwrap_or(4 * self.width)
    }

    pub fn head_width(&self) -> usize {
        self.width / self.heads
    }

    /// What that layer multiplies its attention scores by.
    pub fn attention_scale(&self, layer: usize) -> f32 {
        let mut divisor = 1.0;
        if self.scale_attn_weights {
            divisor *= (self.head_width() as f32).sqrt();
        }
        if self.scale_attn_by_inverse_layer_idx {
            divisor *= (layer + 1) as f32;
        }
        1.0 / divisor
    }

    /// The tokens that end a text.
    pub fn end_tokens(&self) -> &[u32] {
        match &self.eos_token_id {
            None => &[],
            Some(EndTokens::One(token)) => std::slice::from_ref(token),
            Some(EndTokens::Several(tokens)) => tokens,
        }
    }
}
