use std::path::Path;
use std::sync::Arc;

use farwarp::driver::CudaContext;
use farwarp_gpt2::checkpoint::Checkpoint;
use farwarp_gpt2::text::Vocabulary;
use farwarp_gpt2::{Decoding, Generation, Model, Options, Request, generate, prompt};
use farwarp_testkit::Gateway;

use crate::{CONFIG, expected, expected_tokens, tiny};

const OPTIONS: Options = Options {
    max_tokens: 16,
    stops_at_end: true,
    decoding: Decoding::Graph,
    keeps_logits: false,
};

fn connect() -> Arc<CudaContext> {
    CudaContext::connect(Gateway::shared().url()).unwrap()
}

fn load(gpu: &Arc<CudaContext>, folder: &Path) -> (Model, Vec<Request>) {
    let checkpoint = Checkpoint::read(folder).unwrap();
    let vocabulary = Vocabulary::read(folder).unwrap();
    let prompts = prompt::read(&folder.join("prompts.jsonl")).unwrap();
    let requests = prompts
        .iter()
        .map(|it| it.to_request(&checkpoint, &vocabulary));
    let requests = requests.collect::<Result<_, _>>().unwrap();
    let model = Model::upload(gpu.default_stream(), checkpoint).unwrap();
    (model, requests)
}

/// Also checks that the streamed tokens are the returned ones.
fn run(model: &Model, requests: &[Request], options: Options) -> Generation {
    let mut streamed = vec![Vec::new(); requests.len()];
    let generation = generate(model, requests, options, |request, token| {
        streamed[request].push(token);
        Ok(())
    });
    let generation = generation.unwrap();
    assert_eq!(streamed, generation.tokens);
    generation
}

#[test]
fn every_way_of_decoding_gives_pytorchs_tokens_and_logits() {
    let mut all_logits = Vec::new();
    for (decoding, merges) in [
        (Decoding::Graph, true),
        (Decoding::Graph, false),
        (Decoding::Launches, true),
        (Decoding::Readback, true),
    ] {
        let builder = CudaContext::builder().url(Gateway::shared().url());
        let gpu = builder.merge_steering(merges).connect().unwrap();
        let (model, requests) = load(&gpu, tiny().path());
        let options = Options {
            decoding,
            keeps_logits: true,
            ..OPTIONS
        };
        let generation = run(&model, &requests, options);
        assert_eq!(generation.tokens, expected_tokens());
        assert_eq!(gpu.counters().steering_table_launches() > 0, merges);
        all_logits.push(generation.logits);
    }
    assert!(all_logits.iter().all(|logits| *logits == all_logits[0]));
    let theirs: Vec<f32> = expected()
        .into_iter()
        .flat_map(|it| it.last_logits)
        .collect();
    assert_eq!(all_logits[0].len(), OPTIONS.max_tokens * theirs.len());
    for (ours, theirs) in all_logits[0].iter().rev().zip(theirs.iter().rev()) {
        assert!((ours - theirs).abs() < 1e-4, "{ours}, not {theirs}");
    }
}

#[test]
fn a_request_alone_gets_the_tokens_that_it_gets_in_a_batch() {
    let (model, requests) = load(&connect(), tiny().path());
    for (request, tokens) in requests.into_iter().zip(expected_tokens()) {
        assert_eq!(run(&model, &[request], OPTIONS).tokens, [tokens]);
    }
}

#[test]
fn a_step_is_one_graph_and_only_readback_waits_for_each() {
    let gpu = connect();
    let (model, requests) = load(&gpu, tiny().path());
    let spend = |decoding, max_tokens| {
        let before = gpu.counters();
        let options = Options {
            decoding,
            max_tokens,
            ..OPTIONS
        };
        run(&model, &requests, options);
        gpu.counters().since(&before)
    };
    let (prefill, whole) = (spend(Decoding::Graph, 1), spend(Decoding::Graph, 16));
    assert_eq!(whole.graph_launches(), 15);
    assert_eq!(whole.launches(), prefill.launches());
    assert!(whole.round_trips() <= 1, "{whole:?}");
    assert!(spend(Decoding::Readback, 16).round_trips() > 1);
}

#[test]
fn each_request_stops_at_its_own_end_token() {
    let folder = tiny();
    let config = CONFIG.replace(r#""eos_token_id": 0"#, r#""eos_token_id": [21, 26]"#);
    std::fs::write(folder.path().join("config.json"), config).unwrap();
    let gpu = connect();
    let (model, requests) = load(&gpu, folder.path());
    let mut expected = expected_tokens();
    let onwards = Options {
        stops_at_end: false,
        ..OPTIONS
    };
    assert_eq!(run(&model, &requests, onwards).tokens, expected);
    for tokens in &mut expected {
        let end = tokens.iter().position(|token| [21, 26].contains(token));
        tokens.truncate(end.unwrap() + 1);
    }
    assert_eq!(run(&model, &requests, OPTIONS).tokens, expected);
}

#[test]
fn a_second_session_sends_no_weights() {
    let gateway = Gateway::start();
    let [first, second] = [(); 2].map(|()| {
        let gpu = CudaContext::connect(gateway.url()).unwrap();
        let (model, requests) = load(&gpu, tiny().path());
        assert_eq!(run(&model, &requests, OPTIONS).tokens, expected_tokens());
        gpu.close().unwrap();
        model.upload
    });
    assert!(first.bytes_sent() > 50_000);
    assert_eq!(
        (second.bytes_sent(), second.bytes_reused()),
        (0, first.bytes_sent())
    );
}
