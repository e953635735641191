use std::fs;
use std::path::Path;
use std::process::Command;

use farwarp_testkit::Gateway;
use serde_json::{Value, json};

use crate::{CONFIG, PROMPTS, WEIGHTS, expected_tokens, tiny};

pub fn program(folder: &Path, args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_farwarp-gpt2"));
    command.current_dir(folder).args(args.split(' '));
    command.env("FARWARP_URL", Gateway::shared().url());
    command.env_remove("FARWARP_TOKEN");
    command
}

/// What it printed if it succeeded, and otherwise its message.
pub fn outcome(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    match output.status.code() {
        Some(0) => Ok(text(output.stdout)),
        Some(1 | 2) => Err(text(output.stderr)),
        _ => panic!("{output:?}"),
    }
}

fn run(folder: &Path, args: &str) -> Result<String, String> {
    outcome(&mut program(folder, &format!("--model . {args}")))
}

#[test]
fn ids_come_out_as_they_went_in_where_there_is_no_tokenizer() {
    let printed = run(
        tiny().path(),
        "--ids 3,14,15 --ids 27,18,28,18,2 --max-tokens 2",
    );
    let [first, .., last] = &expected_tokens()[..] else {
        panic!("too few prompts");
    };
    let first = format!("3 14 15 {} {} ", first[0], first[1]);
    let last = format!("27 18 28 18 2 {} {} ", last[0], last[1]);
    assert_eq!(printed.unwrap(), format!("{first}\n---\n{last}\n"));
}

#[cfg(feature = "text")]
#[test]
fn text_goes_through_the_models_tokenizer() {
    let folder = tiny();
    let letter = |id: u32| char::from_u32('0' as u32 + id).unwrap();
    let vocabulary: serde_json::Map<_, _> =
        (0..70).map(|id| (letter(id).into(), id.into())).collect();
    let tokenizer = json!({
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
        "decoder": {"type": "Fuse"},
    });
    fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();
    let prompt = String::from_iter([3, 14, 15].map(letter));
    let new: String = expected_tokens()[0].iter().copied().map(letter).collect();
    let printed = run(folder.path(), &format!("--max-tokens 16 {prompt}"));
    assert_eq!(printed.unwrap(), format!("{prompt}{new}\n"));
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let folder = tiny();
    let windows = |text: &str| format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n"));
    let utf16 = |text: &str| {
        windows(text)
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect()
    };
    let list = format!("[\n{}\n]", PROMPTS.trim().replace('\n', ",\n"));
    for (config, prompts) in [
        (windows(CONFIG).into_bytes(), windows(PROMPTS).into_bytes()),
        (utf16(CONFIG), utf16(PROMPTS)),
        (CONFIG.into(), list.into_bytes()),
    ] {
        fs::write(folder.path().join("config.json"), config).unwrap();
        fs::write(folder.path().join("prompts.jsonl"), prompts).unwrap();
        let printed = run(
            folder.path(),
            "--prompts prompts.jsonl --max-tokens 16 --json",
        );
        let report: Value = serde_json::from_str(&printed.unwrap()).unwrap();
        assert_eq!(report["tokens"], json!(expected_tokens()));
    }
}

#[test]
fn a_bad_prompt_is_named() {
    let folder = tiny();
    for (line, cause) in [
        (r#"{"prompt": []}"#, "it has no tokens"),
        (
            r#"{"prompt": [70]}"#,
            "token 70 is past the model's last, 69",
        ),
        (r#"{"prompt": [-1]}"#, "a list of token ids at line 2"),
        (r#"{"prompt": "Hello"}"#, "give token ids"),
        (r#"{"promt": [1]}"#, "unknown field `promt`"),
        (r#"{"prompt": [1], "scale": 2}"#, "`scale` needs"),
        (r#"{"prompt": [1], "towards": [99]}"#, "token 99"),
        (
            r#"{"prompt": [1], "towards": [2], "scale": 1e39}"#,
            "not finite",
        ),
        (
            r#"{"prompt": [1], "vector": "model.safetensors"}"#,
            "not one",
        ),
        ("Hello", "needs lines like"),
    ] {
        let lines = format!("{{\"prompt\": [1]}}\n{line}\n");
        fs::write(folder.path().join("bad.jsonl"), lines).unwrap();
        let message = run(folder.path(), "--prompts bad.jsonl").unwrap_err();
        assert!(message.contains(cause), "{line}: {message}");
    }
    let message = run(folder.path(), "--ids 1 --max-tokens 96").unwrap_err();
    assert!(
        message.contains("exceed the model's 96 positions"),
        "{message}"
    );
    assert!(run(folder.path(), "--ids 1 --max-tokens 95").is_ok());
}

#[test]
fn a_bad_model_is_named() {
    for (key, value, cause) in [
        ("model_type", json!("llama"), "model_type is \"llama\""),
        ("activation_function", json!("relu"), "only the tanh form"),
        ("n_head", json!(0), "n_head is 0"),
        ("n_head", json!(5), "a multiple of 4"),
        ("n_layer", json!(1), "more than the 1 layers"),
        ("n_layer", json!(3), "no tensor h.2.ln_1.weight"),
        ("vocab_size", json!(71), "config.json implies [71, 24]"),
        (
            "tie_word_embeddings",
            json!(false),
            "no tensor lm_head.weight",
        ),
    ] {
        let (folder, mut config) = (tiny(), serde_json::from_str::<Value>(CONFIG).unwrap());
        config[key] = value;
        fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
        let message = run(folder.path(), "--ids 1").unwrap_err();
        assert!(message.contains(cause), "{key}: {message}");
    }
    let pointer = b"version https://git-lfs.github.com/spec/v1\n";
    for (weights, cause) in [
        (&WEIGHTS[..9000], "no whole safetensors"),
        (pointer, "git lfs pull"),
    ] {
        let folder = tiny();
        fs::write(folder.path().join("model.safetensors"), weights).unwrap();
        let message = run(folder.path(), "--ids 1").unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}
