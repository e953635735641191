//! A model's weights on the host, from safetensors.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::config::Config;

/// A product or a normalization. A product's weight has a row for each input.
pub(crate) struct Affine {
    pub weight: usize,
    pub bias: usize,
}

pub(crate) struct Layer {
    pub attention_norm: Affine,
    pub qkv: Affine,
    pub attention_out: Affine,
    pub feed_norm: Affine,
    pub expand: Affine,
    pub contract: Affine,
}

/// Where each tensor belongs, as an index into a list of them on the host or on the device.
pub(crate) struct Layout {
    pub token_embedding: usize,
    pub position_embedding: usize,
    pub layers: Vec<Layer>,
    pub final_norm: Affine,
    /// Has a row for each token. It is usually the token embedding.
    pub unembedding: usize,
}

pub struct Checkpoint {
    pub config: Config,
    pub(crate) layout: Layout,
    pub(crate) tensors: Vec<Vec<f32>>,
}

impl Checkpoint {
    /// Reads a folder's `config.json` and `model.safetensors`.
    pub fn read(folder: &Path) -> Result<Self> {
        let config = Config::read(&folder.join("config.json"))?;
        with_tensors(&folder.join("model.safetensors"), |file| {
            let mut reader = Reader {
                file,
                tensors: Vec::new(),
            };
            let layout = reader.layout(&config)?;
            Ok(Self {
                config,
                layout,
                tensors: reader.tensors,
            })
        })
    }

    /// The mean of those tokens' embeddings.
    pub fn mean_embedding(&self, tokens: &[u32]) -> Result<Vec<f32>> {
        let width = self.config.width;
        let table = &self.tensors[self.layout.token_embedding];
        check_tokens(tokens, &self.config)?;
        let mean = |column: usize| {
            let values = tokens.iter().map(|&id| table[id as usize * width + column]);
            values.sum::<f32>() / tokens.len() as f32
        };
        Ok((0..width).map(mean).collect())
    }
}

pub(crate) fn check_tokens(tokens: &[u32], config: &Config) -> Result<()> {
    ensure!(!tokens.is_empty(), "it has no tokens");
    let last = config.vocabulary - 1;
    match tokens.iter().find(|&&id| id as usize > last) {
        Some(id) => bail!("token {id} is past the model's last, {last}"),
        None => Ok(()),
    }
}

/// Reads the only tensor of a file: one steering vector, or one for each layer.
pub fn read_steering(path: &Path, config: &Config) -> Result<Vec<f32>> {
    with_tensors(path, |file| {
        let [(_, tensor)] = &file.tensors()[..] else {
            bail!("it holds {} tensors, not one", file.len());
        };
        let (shape, layers, width) = (tensor.shape(), config.layers, config.width);
        ensure!(
            shape == [width] || shape == [1, width] || shape == [layers, width],
            "its tensor has the shape {shape:?}, not [{width}] or [{layers}, {width}]"
        );
        floats(tensor)
    })
}

fn with_tensors<T>(path: &Path, read: impl FnOnce(&SafeTensors) -> Result<T>) -> Result<T> {
    let attempt = || {
        let bytes = std::fs::read(path)?;
        ensure!(
            !bytes.starts_with(b"version https://git-lfs"),
            "it is a Git LFS pointer; `git lfs pull` fetches the weights"
        );
        read(&SafeTensors::deserialize(&bytes).context("it is no whole safetensors file")?)
    };
    attempt().with_context(|| format!("cannot use {}", path.display()))
}

fn floats(tensor: &TensorView) -> Result<Vec<f32>> {
    let halves = tensor.data().as_chunks().0.iter().copied();
    Ok(match tensor.dtype() {
        Dtype::F32 => bytemuck::pod_collect_to_vec(tensor.data()),
        Dtype::F16 => halves.map(|raw| f16::from_le_bytes(raw).into()).collect(),
        Dtype::BF16 => halves.map(|raw| bf16::from_le_bytes(raw).into()).collect(),
        other => bail!("its values are {other:?}, not F32, F16 or BF16"),
    })
}

struct Reader<'a> {
    file: &'a SafeTensors<'a>,
    tensors: Vec<Vec<f32>>,
}

impl Reader<'_> {
    fn layout(&mut self, config: &Config) -> Result<Layout> {
        let (width, table) = (config.width, [config.vocabulary, config.width]);
        let past_the_last = format!("h.{}.ln_1.weight", config.layers);
        ensure!(
            self.find(&past_the_last).is_none(),
            "it has more than the {} layers of config.json",
            config.layers
        );
        let token_embedding = self.tensor("wte.weight", &table)?;
        Ok(Layout {
            token_embedding,
            position_embedding: self.tensor("wpe.weight", &[config.positions, width])?,
            layers: (0..config.layers)
                .map(|index| self.layer(index, config))
                .collect::<Result<_>>()?,
            final_norm: self.affine("ln_f", &[width])?,
            unembedding: if config.tie_word_embeddings {
                token_embedding
            } else {
                self.tensor("lm_head.weight", &table)?
            },
        })
    }

    fn layer(&mut self, index: usize, config: &Config) -> Result<Layer> {
        let (width, inner) = (config.width, config.inner_width());
        let mut affine = |name, shape: &[usize]| self.affine(&format!("h.{index}.{name}"), shape);
        Ok(Layer {
            attention_norm: affine("ln_1", &[width])?,
            qkv: affine("attn.c_attn", &[width, 3 * width])?,
            attention_out: affine("attn.c_proj", &[width, width])?,
            feed_norm: affine("ln_2", &[width])?,
            expand: affine("mlp.c_fc", &[width, inner])?,
            contract: affine("mlp.c_proj", &[inner, width])?,
        })
    }

    fn affine(&mut self, name: &str, shape: &[usize]) -> Result<Affine> {
        Ok(Affine {
            weight: self.tensor(&format!("{name}.weight"), shape)?,
            bias: self.tensor(&format!("{name}.bias"), &shape[shape.len() - 1..])?,
        })
    }

    fn tensor(&mut self, name: &str, shape: &[usize]) -> Result<usize> {
        let tensor = (self.find(name)).with_context(|| format!("it has no tensor {name}"))?;
        ensure!(
            tensor.shape() == shape,
            "{name} has the shape {:?}, and config.json implies {shape:?}",
            tensor.shape()
        );
        let values = floats(&tensor).with_context(|| format!("tensor {name}"))?;
        self.tensors.push(values);
        Ok(self.tensors.len() - 1)
    }

    /// Names have a prefix if the model was saved with its head.
    fn find(&self, name: &str) -> Option<TensorView<'_>> {
        let prefixed = self.file.tensor(&format!("transformer.{name}"));
        prefixed.or_else(|_| self.file.tensor(name)).ok()
    }
}
