//! A batch of requests on the device.

use std::ops::Range;

use anyhow::{Context, Result};
use farwarp::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use farwarp::driver::{CudaGraph, CudaSlice};

use crate::network::{Cache, Rows};
use crate::{Model, Request};

pub(crate) struct Decoder<'a> {
    stack: Stack<'a>,
    requests: &'a [Request],
    /// Each request's newest token.
    pub newest: Rows,
    /// What those were chosen from.
    pub logits: CudaSlice<f32>,
}

/// The layers, with what they keep for each request.
struct Stack<'a> {
    model: &'a Model,
    caches: Vec<Cache>,
    /// Distinct vectors, so that the SDK can tell when requests share one.
    vectors: Vec<CudaSlice<f32>>,
    /// For each request, an index into `vectors` and a scale.
    steers: Vec<Option<(usize, f32)>>,
}

impl<'a> Decoder<'a> {
    /// The requests have been checked, and none will pass `positions`.
    pub fn new(model: &'a Model, requests: &'a [Request], positions: usize) -> Result<Self> {
        let mut distinct: Vec<&[f32]> = Vec::new();
        let mut place = |vectors: &'a [f32]| {
            let known = distinct.iter().position(|other| *other == vectors);
            known.unwrap_or_else(|| {
                distinct.push(vectors);
                distinct.len() - 1
            })
        };
        let steers = (requests.iter().map(|request| request.steer.as_ref()))
            .map(|steer| steer.map(|steer| (place(&steer.vectors), steer.scale)))
            .collect();
        let vectors = distinct.iter().map(|&each| model.stream.clone_htod(each));
        let caches = (0..model.config.layers).map(|_| model.cache(requests.len(), positions));
        let last_rows: Vec<_> = (requests.iter().zip(0..))
            .map(|(request, index)| [0, index, request.tokens.len() as u32 - 1])
            .collect();
        Ok(Self {
            stack: Stack {
                model,
                caches: caches.collect::<Result<_>>()?,
                vectors: vectors.collect::<Result<_, _>>()?,
                steers,
            },
            requests,
            newest: model.rows(&last_rows)?,
            logits: (model.stream).alloc(requests.len() * model.config.vocabulary)?,
        })
    }

    /// Reads all the prompts in one pass, without padding, and chooses each one's first token.
    pub fn prefill(&mut self) -> Result<()> {
        let (model, width) = (self.stack.model, self.stack.model.config.width);
        let (mut packed, mut spans) = (Vec::new(), Vec::new());
        for (request, index) in self.requests.iter().zip(0..) {
            spans.push(packed.len()..packed.len() + request.tokens.len());
            packed.extend((request.tokens.iter().zip(0..)).map(|(&id, at)| [id, index, at]));
        }
        let mut rows = model.rows(&packed)?;
        self.stack
            .run(&mut rows, |request| spans[request].clone())?;

        let targets = self.newest.hidden.as_view_mut().chunks_exact_mut(width);
        for (span, mut target) in spans.iter().zip(targets) {
            let last = rows.hidden.slice((span.end - 1) * width..span.end * width);
            model.stream.memcpy_dtod(&last, &mut target)?;
        }
        model.choose(&mut self.newest, &mut self.logits)
    }

    /// Gives each request one more token.
    pub fn step(&mut self) -> Result<()> {
        (self.stack).run(&mut self.newest, |request| request..request + 1)?;
        self.stack.model.choose(&mut self.newest, &mut self.logits)
    }

    /// [`step`](Self::step) as one graph.
    pub fn capture_step(&mut self) -> Result<CudaGraph> {
        let stream = &self.stack.model.stream;
        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
        self.step()?;
        let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
        stream.end_capture(flags)?.context("nothing was captured")
    }
}

impl Stack<'_> {
    fn run(&mut self, rows: &mut Rows, rows_of: impl Fn(usize) -> Range<usize>) -> Result<()> {
        let (model, width) = (self.model, self.model.config.width);
        model.embed(rows)?;
        for (layer, cache) in self.caches.iter_mut().enumerate() {
            model.attend(layer, rows, cache)?;
            model.feed_forward(layer, rows)?;
            // One call a request. The SDK merges them into one launch.
            for (request, steer) in self.steers.iter().enumerate() {
                let &Some((index, scale)) = steer else {
                    continue;
                };
                let start = layer * width % self.vectors[index].len();
                let vector = self.vectors[index].slice(start..start + width);
                (model.steering).add(&mut rows.hidden, rows_of(request), &vector, scale)?;
            }
        }
        Ok(())
    }
}
