//! The forward pass. Nothing here waits, so any of it can be captured.

use anyhow::Result;
use farwarp::cublas::sys::cublasOperation_t::{self, CUBLAS_OP_N, CUBLAS_OP_T};
use farwarp::cublas::{Gemm, GemmConfig};
use farwarp::driver::{CudaSlice, DeviceRepr, LaunchConfig, PushKernelArg};

use crate::Model;
use crate::checkpoint::Affine;

/// The most threads that `attend` takes.
const ATTENTION_THREADS: usize = 512;

/// Tokens that pass through the network together, each with its own request and position.
pub(crate) struct Rows {
    pub tokens: CudaSlice<u32>,
    requests: CudaSlice<u32>,
    positions: CudaSlice<u32>,
    pub hidden: CudaSlice<f32>,
    /// Scratch space, as wide as `hidden`.
    narrow: CudaSlice<f32>,
    /// Scratch space for queries, keys and values, or for a feed-forward block's inside.
    wide: CudaSlice<f32>,
}

/// One layer's keys and values, for every request.
pub(crate) struct Cache {
    keys: CudaSlice<f32>,
    values: CudaSlice<f32>,
    heads: Heads,
}

/// As in `kernels.cu`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Heads {
    count: i32,
    size: i32,
    capacity: i32,
}

// SAFETY: it is `repr(C)` and holds only integers.
unsafe impl DeviceRepr for Heads {}

impl Model {
    /// Each row is a token, its request and its position.
    pub(crate) fn rows(&self, rows: &[[u32; 3]]) -> Result<Rows> {
        let (stream, width) = (&self.stream, self.config.width);
        let column = |index: usize| {
            let values: Vec<u32> = rows.iter().map(|row| row[index]).collect();
            stream.clone_htod(&values)
        };
        Ok(Rows {
            tokens: column(0)?,
            requests: column(1)?,
            positions: column(2)?,
            hidden: stream.alloc(rows.len() * width)?,
            narrow: stream.alloc(rows.len() * width)?,
            wide: stream.alloc(rows.len() * self.config.inner_width().max(3 * width))?,
        })
    }

    pub(crate) fn cache(&self, requests: usize, positions: usize) -> Result<Cache> {
        let len = requests * positions * self.config.width;
        Ok(Cache {
            keys: self.stream.alloc(len)?,
            values: self.stream.alloc(len)?,
            heads: Heads {
                count: self.config.heads as i32,
                size: self.config.head_width() as i32 / 4,
                capacity: positions as i32,
            },
        })
    }

    pub(crate) fn embed(&self, rows: &mut Rows) -> Result<()> {
        let (count, width) = (rows.tokens.len(), self.config.width);
        (self.stream.launch_builder(&self.kernels.embed))
            .arg(&mut rows.hidden)
            .arg(&self.tensors[self.layout.token_embedding])
            .arg(&self.tensors[self.layout.position_embedding])
            .arg(&rows.tokens)
            .arg(&rows.positions)
            .arg(&(width as i32))
            .launch(thread_per_cell(count, width))?;
        Ok(())
    }

    pub(crate) fn attend(&self, index: usize, rows: &mut Rows, cache: &mut Cache) -> Result<()> {
        let (layer, heads) = (&self.layout.layers[index], cache.heads);
        let (count, width) = (rows.tokens.len(), self.config.width);
        let (qkv_bias, out) = (&self.tensors[layer.qkv.bias], &layer.attention_out);
        self.normalize(rows, &layer.attention_norm, &self.tensors[out.bias])?;
        self.product(&layer.qkv, count, &rows.narrow, 0.0, &mut rows.wide)?;
        (self.stream.launch_builder(&self.kernels.remember))
            .arg(&mut cache.keys)
            .arg(&mut cache.values)
            .arg(&rows.wide)
            .arg(qkv_bias)
            .arg(&rows.requests)
            .arg(&rows.positions)
            .arg(&heads)
            .launch(thread_per_cell(count, width / 4))?;
        let threads = (heads.size * heads.capacity) as usize;
        (self.stream.launch_builder(&self.kernels.attend))
            .arg(&mut rows.narrow)
            .arg(&cache.keys)
            .arg(&cache.values)
            .arg(&rows.wide)
            .arg(qkv_bias)
            .arg(&rows.requests)
            .arg(&rows.positions)
            .arg(&heads)
            .arg(&self.config.attention_scale(index))
            .launch(LaunchConfig {
                grid_dim: (count as u32, heads.count as u32, 1),
                shared_mem_bytes: 4 * heads.capacity as u32,
                ..block_per_row(count, threads.min(ATTENTION_THREADS))
            })?;
        self.product(out, count, &rows.narrow, 1.0, &mut rows.hidden)
    }

    pub(crate) fn feed_forward(&self, index: usize, rows: &mut Rows) -> Result<()> {
        let layer = &self.layout.layers[index];
        let (count, inner) = (rows.tokens.len(), self.config.inner_width());
        self.normalize(rows, &layer.feed_norm, &self.tensors[layer.contract.bias])?;
        self.product(&layer.expand, count, &rows.narrow, 0.0, &mut rows.wide)?;
        (self.stream.launch_builder(&self.kernels.activate))
            .arg(&mut rows.wide)
            .arg(&self.tensors[layer.expand.bias])
            .arg(&(inner as i32))
            .launch(thread_per_cell(count, inner))?;
        self.product(&layer.contract, count, &rows.wide, 1.0, &mut rows.hidden)
    }

    /// Replaces each row's token with the likeliest next one, and advances its position.
    pub(crate) fn choose(&self, rows: &mut Rows, logits: &mut CudaSlice<f32>) -> Result<()> {
        let (count, width) = (rows.tokens.len(), self.config.width);
        let vocabulary = self.config.vocabulary;
        self.normalize(rows, &self.layout.final_norm, &self.no_bias)?;
        let shape = product_shape(CUBLAS_OP_T, [count, width, vocabulary], 0.0);
        let unembedding = &self.tensors[self.layout.unembedding];
        self.blas.gemm(shape, unembedding, &rows.narrow, logits)?;
        (self.stream.launch_builder(&self.kernels.choose))
            .arg(&mut rows.tokens)
            .arg(&mut rows.positions)
            .arg(&*logits)
            .arg(&(vocabulary as i32))
            .launch(block_per_row(count, vocabulary))?;
        Ok(())
    }

    /// Normalizes `hidden` into `narrow`, and then adds `next_bias` to `hidden`.
    fn normalize(&self, rows: &mut Rows, norm: &Affine, next_bias: &CudaSlice<f32>) -> Result<()> {
        let (count, width) = (rows.tokens.len(), self.config.width);
        (self.stream.launch_builder(&self.kernels.normalize))
            .arg(&mut rows.narrow)
            .arg(&mut rows.hidden)
            .arg(&self.tensors[norm.weight])
            .arg(&self.tensors[norm.bias])
            .arg(next_bias)
            .arg(&(width as i32))
            .arg(&self.config.layer_norm_epsilon)
            .launch(block_per_row(count, width))?;
        Ok(())
    }

    /// `output = input * weight + keep * output`. A neighbouring kernel adds the bias.
    fn product(
        &self,
        affine: &Affine,
        rows: usize,
        input: &CudaSlice<f32>,
        keep: f32,
        output: &mut CudaSlice<f32>,
    ) -> Result<()> {
        let (weight, outputs) = (
            &self.tensors[affine.weight],
            self.tensors[affine.bias].len(),
        );
        let shape = product_shape(CUBLAS_OP_N, [rows, weight.len() / outputs, outputs], keep);
        Ok(self.blas.gemm(shape, weight, input, output)?)
    }
}

/// cuBLAS sees row-major matrices transposed, so the weight comes first.
fn product_shape(weight: cublasOperation_t, sizes: [usize; 3], keep: f32) -> GemmConfig<f32> {
    let [rows, inputs, outputs] = sizes.map(|size| size as i32);
    GemmConfig {
        transa: weight,
        transb: CUBLAS_OP_N,
        m: outputs,
        n: rows,
        k: inputs,
        alpha: 1.0,
        lda: if weight == CUBLAS_OP_T {
            inputs
        } else {
            outputs
        },
        ldb: inputs,
        beta: keep,
        ldc: outputs,
    }
}

fn block_per_row(rows: usize, threads: usize) -> LaunchConfig {
    LaunchConfig {
        grid_dim: (rows as u32, 1, 1),
        block_dim: (threads.next_multiple_of(32).min(1024) as u32, 1, 1),
        shared_mem_bytes: 0,
    }
}

fn thread_per_cell(rows: usize, columns: usize) -> LaunchConfig {
    let threads = columns.min(256);
    LaunchConfig {
        grid_dim: (rows as u32, columns.div_ceil(threads) as u32, 1),
        ..block_per_row(rows, threads)
    }
}
