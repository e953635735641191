//! The decoding loop: steps run ahead on the device while their tokens stream back.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use farwarp::Pending;

use crate::Model;
use crate::checkpoint::check_tokens;
use crate::config::Config;
use crate::decoder::Decoder;

/// No card decodes faster than this. It turns a round trip into a number of steps.
const FASTEST_STEP: Duration = Duration::from_micros(100);
/// Steps in flight on top of those, for a host that is briefly busy.
const SPARE_STEPS: usize = 16;

/// One prompt.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub tokens: Vec<u32>,
    pub steer: Option<Steer>,
}

/// After each layer, `scale` times a vector is added to the request's hidden states.
#[derive(Clone, Debug, PartialEq)]
pub struct Steer {
    /// One vector for all layers, or one for each in turn.
    pub vectors: Vec<f32>,
    pub scale: f32,
}

/// How steps reach the device. All give the same tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Decoding {
    /// One graph a step, with enough steps in flight to fill the round trip
    Graph,
    /// The same with separate launches
    Launches,
    /// One graph a step, and each token read back before the next step
    Readback,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The most tokens to add to each prompt.
    pub max_tokens: usize,
    /// Whether a request stops at the model's end-of-text token.
    pub stops_at_end: bool,
    pub decoding: Decoding,
    pub keeps_logits: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Generation {
    /// The new tokens of each request, with the end token if it came.
    pub tokens: Vec<Vec<u32>>,
    /// If they were kept: by step, then request, then token.
    pub logits: Vec<f32>,
    /// From the call until the first tokens arrived.
    pub first_token: Duration,
    /// From then until the last ones arrived.
    pub later_tokens: Duration,
}

impl Generation {
    /// Tokens a second after the first, over all requests.
    pub fn rate(&self) -> Option<f64> {
        let later: usize = self.tokens.iter().map(|tokens| tokens.len() - 1).sum();
        (later > 0).then(|| later as f64 / self.later_tokens.as_secs_f64())
    }
}

impl Request {
    /// Says why the model cannot add so many tokens to it, if it cannot.
    pub fn check(&self, config: &Config, max_tokens: usize) -> Result<()> {
        check_tokens(&self.tokens, config)?;
        ensure!(
            self.tokens.len().saturating_add(max_tokens) <= config.positions,
            "its {} tokens and {max_tokens} new ones exceed the model's {} positions",
            self.tokens.len(),
            config.positions
        );
        if let Some(Steer { vectors, scale }) = &self.steer {
            let lengths = [config.width, config.layers * config.width];
            ensure!(
                lengths.contains(&vectors.len()),
                "its steering has {} values, not one of {lengths:?}",
                vectors.len()
            );
            let is_finite = vectors.iter().all(|value| (value * scale).is_finite());
            ensure!(is_finite, "its steering is not finite");
        }
        Ok(())
    }
}

/// The reads that follow one step.
struct Reads {
    tokens: Pending<Vec<u32>>,
    logits: Option<Pending<Vec<f32>>>,
}

/// Continues every request greedily. `on_token` gets a request's index and its token as it arrives.
pub fn generate(
    model: &Model,
    requests: &[Request],
    options: Options,
    mut on_token: impl FnMut(usize, u32) -> Result<()>,
) -> Result<Generation> {
    let (started, stream, steps) = (Instant::now(), &model.stream, options.max_tokens);
    ensure!(steps > 0, "there are no tokens to generate");
    for (request, number) in requests.iter().zip(1..) {
        (request.check(&model.config, steps)).with_context(|| format!("prompt {number}"))?;
    }
    let longest = requests.iter().map(|request| request.tokens.len()).max();
    let positions = longest.context("there are no prompts")? + steps;
    let mut decoder = Decoder::new(model, requests, positions)?;
    let graph = (options.decoding != Decoding::Launches).then(|| decoder.capture_step());
    let graph = graph.transpose()?;

    let mut queue_step = |step: usize| -> Result<Reads> {
        match &graph {
            _ if step == 0 => decoder.prefill()?,
            Some(graph) => graph.launch()?,
            None => decoder.step()?,
        }
        let logits = (options.keeps_logits).then(|| stream.clone_dtoh_async(&decoder.logits));
        Ok(Reads {
            logits: logits.transpose()?,
            tokens: stream.clone_dtoh_async(&decoder.newest.tokens)?,
        })
    };
    // Steps beyond the last end token are wasted, so no more are in flight than the link needs.
    let round_trip = stream.context().counters().round_trip_time();
    let window = match options.decoding {
        Decoding::Readback => 1,
        _ => SPARE_STEPS + round_trip.div_duration_f64(FASTEST_STEP) as usize,
    };
    let is_over = |tokens: &Vec<u32>| {
        let ends = |token| model.config.end_tokens().contains(token);
        tokens.len() == steps || options.stops_at_end && tokens.last().is_some_and(ends)
    };

    let mut result = Generation {
        tokens: vec![Vec::new(); requests.len()],
        ..Generation::default()
    };
    let (mut in_flight, mut queued) = (VecDeque::new(), 0);
    while !result.tokens.iter().all(is_over) {
        // A token that has arrived goes out before more work is queued.
        let has_arrived = |reads: &Reads| reads.tokens.is_ready();
        let has_room = queued < steps && in_flight.len() < window;
        let Some(reads) = in_flight.pop_front_if(|reads| !has_room || has_arrived(reads)) else {
            in_flight.push_back(queue_step(queued)?);
            queued += 1;
            continue;
        };
        let tokens = reads.tokens.wait()?;
        if result.tokens[0].is_empty() {
            result.first_token = started.elapsed();
        }
        result.later_tokens = started.elapsed() - result.first_token;
        if let Some(logits) = reads.logits {
            result.logits.extend(logits.wait()?);
        }
        for (request, token) in tokens.into_iter().enumerate() {
            if !is_over(&result.tokens[request]) {
                result.tokens[request].push(token);
                on_token(request, token)?;
            }
        }
    }
    Ok(result)
}
