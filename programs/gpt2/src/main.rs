use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{ArgGroup, Parser};
use farwarp::Counters;
use farwarp::driver::CudaContext;
use farwarp_gpt2::checkpoint::Checkpoint;
use farwarp_gpt2::prompt::{self, Prompt, Words};
use farwarp_gpt2::text::Vocabulary;
use farwarp_gpt2::{Decoding, Generation, Model, Options, Request, generate, hub};
use safetensors::tensor::{Dtype, TensorView};
use serde_json::json;

/// Continues prompts with GPT-2 on the GPU at FARWARP_URL.
#[derive(Parser)]
#[command(version, group = ArgGroup::new("input").required(true))]
struct Args {
    /// The texts to continue, as one batch
    #[arg(value_name = "PROMPT", group = "input")]
    texts: Vec<String>,
    /// A prompt as token ids, such as 464,2068. Repeat it for a batch
    #[arg(long, group = "input", value_parser = parse_ids)]
    ids: Vec<Words>,
    /// Prompts as JSON Lines, each with its own steering
    #[arg(long, value_name = "FILE", group = "input")]
    prompts: Option<PathBuf>,
    /// A folder, or a Hugging Face name
    #[arg(long, default_value = "distilbert/distilgpt2")]
    model: String,
    /// The most tokens to add to each prompt
    #[arg(long, value_name = "COUNT", default_value = "64")]
    max_tokens: NonZeroUsize,
    /// Go on past the end-of-text token
    #[arg(long)]
    ignore_end: bool,
    /// Steer every prompt towards these words
    #[arg(long, value_name = "TEXT", conflicts_with = "prompts")]
    towards: Option<String>,
    /// How hard to steer [default: 1]
    #[arg(long, requires = "towards", allow_negative_numbers = true)]
    scale: Option<f32>,
    /// How steps reach the GPU
    #[arg(long, value_enum, default_value_t = Decoding::Graph)]
    decoding: Decoding,
    /// Write every step's logits as safetensors
    #[arg(long, value_name = "FILE")]
    logits: Option<PathBuf>,
    /// Generate several times, for timing
    #[arg(long, value_name = "COUNT", default_value = "1")]
    runs: NonZeroUsize,
    /// Print a line of JSON for each run, in place of the text
    #[arg(long)]
    json: bool,
}

fn parse_ids(list: &str) -> Result<Words> {
    let ids = list.split([',', ' ']).filter(|id| !id.is_empty());
    let ids = ids.map(str::parse).collect::<Result<_, _>>();
    Ok(Words::Ids(ids.context("write token ids as 464,2068")?))
}

impl Args {
    fn prompts(&self) -> Result<Vec<Prompt>> {
        if let Some(path) = &self.prompts {
            return prompt::read(path);
        }
        let texts = self.texts.iter().cloned().map(Words::Text);
        let prompts = texts.chain(self.ids.iter().cloned()).map(|prompt| Prompt {
            prompt,
            towards: self.towards.clone().map(Words::Text),
            vector: None,
            scale: self.scale,
        });
        Ok(prompts.collect())
    }
}

fn main() -> ExitCode {
    match run(&Args::parse()) {
        // The reader has seen enough, as with `| head`.
        Err(error) if error.downcast_ref().is_some_and(is_broken_pipe) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("farwarp-gpt2: {error:#}");
            ExitCode::FAILURE
        }
        Ok(()) => ExitCode::SUCCESS,
    }
}

fn is_broken_pipe(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe
}

fn run(args: &Args) -> Result<()> {
    let prompts = args.prompts()?;
    let options = Options {
        max_tokens: args.max_tokens.get(),
        stops_at_end: !args.ignore_end,
        decoding: args.decoding,
        keeps_logits: args.logits.is_some(),
    };
    let folder = hub::locate(&args.model)?;
    let (checkpoint, vocabulary) = (Checkpoint::read(&folder)?, Vocabulary::read(&folder)?);
    let mut requests = Vec::new();
    for (prompt, number) in prompts.iter().zip(1..) {
        let request = (prompt.to_request(&checkpoint, &vocabulary)).and_then(|it| {
            it.check(&checkpoint.config, options.max_tokens)
                .map(|()| it)
        });
        requests.push(request.with_context(|| format!("prompt {number}"))?);
    }

    let gpu = CudaContext::new(0)?;
    if let Some(path) = &args.logits {
        let file = OpenOptions::new().create(true).append(true).open(path);
        file.with_context(|| format!("cannot write {}", path.display()))?;
    }
    let model = Model::upload(gpu.default_stream(), checkpoint)?;
    let mut earlier = Counters::default();
    for _ in 0..args.runs.get() {
        let generation = if args.json {
            generate(&model, &requests, options, |_, _| Ok(()))?
        } else {
            print_as_it_comes(&model, &requests, options, &vocabulary)?
        };
        let counters = gpu.counters();
        let spent = counters.since(&earlier);
        if args.json {
            let texts = generation.tokens.iter().map(|new| vocabulary.decode(new));
            let texts = texts.collect::<Result<Vec<_>>>()?;
            let report = json!({
                "device": gpu.name()?,
                "prompts": requests.iter().map(|it| &it.tokens).collect::<Vec<_>>(),
                "tokens": generation.tokens,
                "texts": vocabulary.has_text().then_some(texts),
                "first_token_seconds": generation.first_token.as_secs_f64(),
                "tokens_per_second": generation.rate(),
                "weight_bytes_sent": model.upload.bytes_sent(),
                "weight_bytes_reused": model.upload.bytes_reused(),
                "bytes_up": spent.bytes_up(),
                "round_trips": spent.round_trips(),
                "submissions": spent.submissions(),
            });
            writeln!(io::stdout(), "{report}")?;
        } else {
            print_summary(&model, &generation, &gpu.name()?)?;
        }
        if let Some(path) = &args.logits {
            let row = [requests.len(), model.config.vocabulary];
            (write_logits(path, &generation.logits, row))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        earlier = counters;
    }
    Ok(gpu.close()?)
}

/// A terminal has one cursor, so it follows the first prompt, and the others come after it.
fn print_as_it_comes(
    model: &Model,
    requests: &[Request],
    options: Options,
    vocabulary: &Vocabulary,
) -> Result<Generation> {
    let (mut out, mut unprinted) = (io::stdout(), requests[0].tokens.clone());
    let generation = generate(model, requests, options, |request, token| {
        if request == 0 {
            unprinted.push(token);
            let text = vocabulary.decode(&unprinted)?;
            // A character may span several tokens.
            if !text.ends_with(char::REPLACEMENT_CHARACTER) {
                unprinted.clear();
                write!(out, "{text}")?;
                out.flush()?;
            }
        }
        Ok(())
    })?;
    writeln!(out, "{}", vocabulary.decode(&unprinted)?)?;
    for (request, new) in requests.iter().zip(&generation.tokens).skip(1) {
        let text = vocabulary.decode(&[&request.tokens[..], new].concat())?;
        writeln!(out, "---\n{text}")?;
    }
    Ok(generation)
}

fn print_summary(model: &Model, generation: &Generation, device: &str) -> io::Result<()> {
    let rate = generation.rate();
    let rate = rate.map(|rate| format!(", then {rate:.1} tokens/s"));
    let [sent, reused] = [model.upload.bytes_sent(), model.upload.bytes_reused()];
    writeln!(
        io::stderr(),
        "\n{device}: first token in {:.2} s{}; sent {:.1} of {:.1} MB of weights",
        generation.first_token.as_secs_f64(),
        rate.unwrap_or_default(),
        sent as f64 / 1e6,
        (sent + reused) as f64 / 1e6,
    )
}

fn write_logits(path: &Path, logits: &[f32], [requests, vocabulary]: [usize; 2]) -> Result<()> {
    let shape = vec![logits.len() / (requests * vocabulary), requests, vocabulary];
    let tensor = TensorView::new(Dtype::F32, shape, bytemuck::cast_slice(logits))?;
    Ok(fs::write(
        path,
        safetensors::serialize([("logits", tensor)], None)?,
    )?)
}
