#!/usr/bin/env python3
"""Holds farwarp-gpt2 to PyTorch and transformers, which it needs.

tokens: continues three prompts with real weights in both, and compares the tokens.
record: rewrites the tiny model and expected values that farwarp-gpt2's tests use.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from local_gateway import output, serve
from safetensors.torch import save_file

PROMPTS = [
    "The quick brown fox jumps over",
    "In 1969, two astronauts landed on the Moon. They",
    "Naïve café owners in 東京 don't always",
]
# Three heads of eight floats, and no size a multiple of a warp.
TINY: dict[str, Any] = {
    "vocab_size": 70,
    "n_positions": 96,
    "n_embd": 24,
    "n_head": 3,
    "n_layer": 2,
    "n_inner": 40,
    "bos_token_id": 0,
    "eos_token_id": 0,
}

# Much of the library has no type annotations.
hf: Any = transformers
hf.logging.set_verbosity_error()
hf.logging.disable_progress_bar()
torch.set_grad_enabled(False)


def seeded_model(shape: dict[str, Any], device: str) -> Any:
    """Unlike a freshly initialized model's, its biases and gains all matter."""
    torch.manual_seed(1)
    with torch.device(device):
        model = hf.GPT2LMHeadModel(hf.GPT2Config(**shape))
    for name, values in model.named_parameters():
        if values.dim() == 1:
            values.normal_(float(name.endswith("weight")), 0.1)
        else:
            values.normal_(0.0, 1.2 * model.config.n_embd**-0.5)
    return model.eval()


def save_model(model: Any, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(model.config.to_json_string())
    tensors = {name: values.detach().cpu() for name, values in model.named_parameters()}
    save_file(tensors, str(folder / "model.safetensors"))


def logits(
    model: Any, tokens: list[int], steering: torch.Tensor | None
) -> torch.Tensor:
    """Those at every position, with `steering` added after each layer: one row, or one for each."""

    def adder(vector: torch.Tensor) -> Any:
        def add(_layer: Any, _inputs: Any, out: Any) -> None:
            (out[0] if isinstance(out, tuple) else out).add_(vector)

        return add

    layers, hooks = model.transformer.h, []
    if steering is not None:
        vectors = steering.to(model.device).expand(len(layers), -1)
        hooks = [h.register_forward_hook(adder(v)) for h, v in zip(layers, vectors)]
    found: torch.Tensor = model(torch.tensor([tokens], device=model.device)).logits[0]
    for hook in hooks:
        hook.remove()
    return found


def record(folder: Path) -> int:
    model = seeded_model(TINY, "cpu")
    save_model(model, folder)
    vectors = torch.randn(TINY["n_layer"], TINY["n_embd"])
    save_file({"steering": vectors}, str(folder / "steering.safetensors"))
    towards = model.transformer.wte.weight[[5, 9]].mean(0)
    long = torch.randint(TINY["vocab_size"], (70,)).tolist()
    cases: list[tuple[dict[str, Any], torch.Tensor | None]] = [
        ({"prompt": [3, 14, 15]}, None),
        ({"prompt": [42], "towards": [5, 9], "scale": 2}, 2 * towards),
        (
            {"prompt": long, "vector": "steering.safetensors", "scale": -0.5},
            -vectors / 2,
        ),
        ({"prompt": [27, 18, 28, 18, 2]}, None),
    ]
    expected = []
    for case, steering in cases:
        new: list[int] = []
        for _ in range(16):
            last = logits(model, case["prompt"] + new, steering)[-1]
            new.append(int(last.argmax()))
        rounded = [round(value, 5) for value in last.tolist()]
        expected.append({"tokens": new, "last_logits": rounded})
    for name, lines in (("prompts", [it for it, _ in cases]), ("expected", expected)):
        text = "".join(json.dumps(line) + "\n" for line in lines)
        (folder / f"{name}.jsonl").write_text(text)
    return 0


def compare_tokens(programs: Path, device: str, name: str, count: int) -> int:
    with serve(programs, device) as (url, _):
        flags = ["--model", name, "--max-tokens", str(count), "--json"]
        command = [str(programs / "farwarp-gpt2"), *flags, *PROMPTS]
        ours = json.loads(output(command, 900, {**os.environ, "FARWARP_URL": url}))
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    model = hf.GPT2LMHeadModel.from_pretrained(name)
    wrong = 0
    for index, prompt in enumerate(PROMPTS):
        inputs = tokenizer(prompt, return_tensors="pt")
        theirs = model.generate(**inputs, max_new_tokens=count, do_sample=False)[0]
        same = theirs.tolist() == ours["prompts"][index] + ours["tokens"][index]
        print("same   " if same else "DIFFERS", repr(prompt + ours["texts"][index]))
        if not same:
            print("theirs ", repr(tokenizer.decode(theirs)))
            wrong += 1
    return 1 if wrong else 0


def main() -> int:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    commands = parser.add_subparsers(dest="command", required=True)
    tokens = commands.add_parser("tokens")
    tokens.add_argument("--bin", type=Path, default=Path("target/release"))
    tokens.add_argument("--device", default="auto", choices=["auto", "cuda", "cpu"])
    tokens.add_argument("--model", default="distilbert/distilgpt2")
    tokens.add_argument("--tokens", type=int, default=40)
    commands.add_parser("record").add_argument("folder", type=Path)
    given = parser.parse_args()
    if given.command == "record":
        return record(given.folder)
    return compare_tokens(given.bin, given.device, given.model, given.tokens)


if __name__ == "__main__":
    sys.exit(main())
