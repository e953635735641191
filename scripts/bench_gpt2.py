#!/usr/bin/env python3
"""Checks and times farwarp-gpt2 on seeded weights of GPT-2's shape, with no network.

It needs PyTorch and transformers, and release builds of farwarp-gpt2, netsim and farwarp-gateway
in one folder. Its rates are medians of three runs, after the first token, in 32-bit floats.
The exit status is 1 if a check fails or the 70 ms target is missed.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from gpt2_reference import TINY, logits, save_model, seeded_model
from local_gateway import CaseError, output, serve
from safetensors.torch import load_file, save_file

Run = dict[str, Any]

PROMPT = [46, 20, 68, 7, 58, 21, 18, 45]
REQUESTS = 32
MOST_LOGIT_ERROR = 1e-3
LEAST_FAR_SHARE = 0.9
# With a read for each token, 70 ms allows 14 a second.
FAR_READBACK_TOKENS = 16


@dataclass
class Bench:
    programs: Path
    folder: Path
    url: str
    model: Any
    tokens: int
    limit: float
    raw: list[Run] = field(default_factory=list)
    # What one graph a step generates from PROMPT. Every other way must agree.
    expected: list[int] = field(default_factory=list)

    def run(
        self, prompts: list[Run], rtt: str, flags: str, **switches: str
    ) -> list[Run]:
        path = self.folder / "prompts.jsonl"
        path.write_text("".join(json.dumps(prompt) + "\n" for prompt in prompts))
        command = [
            *(str(self.programs / "netsim"), "exec", "--rtt", rtt),
            *("--gateway", self.url, "--", str(self.programs / "farwarp-gpt2")),
            *("--model", str(self.folder), "--prompts", str(path)),
            *("--ignore-end", "--json", *flags.split()),
        ]
        printed = output(command, self.limit, {**os.environ, **switches})
        runs: list[Run] = [json.loads(line) for line in printed.splitlines()]
        bulky = ("prompts", "tokens")
        brief = [{k: v for k, v in run.items() if k not in bulky} for run in runs]
        self.raw.append({"rtt": rtt, "flags": flags, **switches, "runs": brief})
        return runs

    def vector(self, name: str) -> torch.Tensor:
        vectors = torch.randn(self.model.config.n_layer, self.model.config.n_embd)
        save_file({"steering": vectors}, str(self.folder / name))
        return vectors

    def rate(self, rtt: str, decoding: str, tokens: int) -> float:
        flags = f"--decoding {decoding} --max-tokens {tokens} --runs 3"
        runs = self.run([{"prompt": PROMPT}], rtt, flags)
        self.expected = self.expected or runs[0]["tokens"][0]
        if any(run["tokens"] != [self.expected[:tokens]] for run in runs):
            raise CaseError(f"{flags} at {rtt} gave other tokens than the first run")
        return median(runs)


def median(runs: list[Run], key: str = "tokens_per_second") -> float:
    return float(statistics.median(run[key] for run in runs))


def check_logits(bench: Bench) -> bool:
    """PyTorch reads the program's own tokens, so a near tie cannot part the two."""
    config, steps, path = bench.model.config, 12, bench.folder / "logits.safetensors"
    long = torch.randint(config.vocab_size, (config.n_positions * 2 // 3,)).tolist()
    cases: list[tuple[Run, torch.Tensor | None]] = [
        ({"prompt": PROMPT}, None),
        ({"prompt": [1], "vector": "v", "scale": 0.5}, 0.5 * bench.vector("v")),
        ({"prompt": long}, None),
    ]
    flags = f"--max-tokens {steps} --logits {path}"
    [run] = bench.run([case for case, _ in cases], "0", flags)
    ours, errors, agreed = load_file(str(path))["logits"], [], 0
    for index, (case, steering) in enumerate(cases):
        new = run["tokens"][index]
        theirs = logits(bench.model, case["prompt"] + new[:-1], steering)[-steps:].cpu()
        errors.append((ours[:, index] - theirs).abs().max())
        agreed += int((theirs.argmax(1) == torch.tensor(new)).sum())
    error = float(torch.stack(errors).max())
    print(f"Device: {run['device']}")
    print(
        f"Logits against PyTorch: off by at most {error:.1e} (limit {MOST_LOGIT_ERROR}), "
        f"where their deviation is {float(ours.std()):.2f}; "
        f"{agreed} of {steps * len(cases)} tokens are its choice too"
    )
    print(f"Bytes up on the first run: {run['bytes_up']:,}")
    return error <= MOST_LOGIT_ERROR


def graph(bench: Bench) -> bool:
    near, far = (bench.rate(rtt, "graph", bench.tokens) for rtt in ("0", "70ms"))
    near_runs, far_runs = (entry["runs"] for entry in bench.raw[-2:])
    print(f"Bytes up on a later run: {near_runs[0]['bytes_up']:,}")
    print(f"Tokens a second over {bench.tokens} tokens, at 0 ms and at 70 ms:")
    show("one graph a step", near, far)
    firsts = [1e3 * median(it, "first_token_seconds") for it in (near_runs, far_runs)]
    print("    first token after {:.0f} ms and {:.0f} ms".format(*firsts))
    # One request takes other cuBLAS kernels than a batch, so its choices are checked too.
    theirs = logits(bench.model, PROMPT + bench.expected[:-1], None)[-bench.tokens :]
    chosen = theirs[range(bench.tokens), bench.expected]
    right = int((theirs.max(1).values - chosen <= MOST_LOGIT_ERROR).sum())
    print(f"    {right} of these tokens are PyTorch's choice too")
    is_fast = far >= LEAST_FAR_SHARE * near or bench.model.device.type == "cpu"
    return bool(is_fast and right == bench.tokens)


def no_graph(bench: Bench) -> bool:
    near, far = (bench.rate(rtt, "launches", bench.tokens) for rtt in ("0", "70ms"))
    show("no graph", near, far)
    return True


def readback(bench: Bench) -> bool:
    few = min(FAR_READBACK_TOKENS, bench.tokens)
    near = bench.rate("0", "readback", bench.tokens)
    show(f"each read back ({few} at 70 ms)", near, bench.rate("70ms", "readback", few))
    return True


def local(bench: Bench) -> bool:
    prompt = torch.tensor([PROMPT], device=bench.model.device)

    def seconds(count: int) -> float:
        started = time.perf_counter()
        counts = {"min_new_tokens": count, "max_new_tokens": count}
        bench.model.generate(prompt, do_sample=False, **counts).tolist()
        return time.perf_counter() - started

    seconds(8)
    rate = (bench.tokens - 1) / (seconds(bench.tokens) - seconds(1))
    label = f"local transformers {transformers.__version__}"
    print(f"  {label:34}{rate:9.1f}   (generate, one run)")
    return True


def steering(bench: Bench) -> bool:
    plain: list[Run] = [{"prompt": [*PROMPT, index]} for index in range(REQUESTS)]
    steered = [{**it, "vector": f"v{n}", "scale": 0.1} for n, it in enumerate(plain)]
    for prompt in steered:
        bench.vector(prompt["vector"])
    tokens = bench.tokens // 4
    flags = f"--max-tokens {tokens} --runs 3"
    base = median(bench.run(plain, "0", flags))
    print(f"Tokens a second for {REQUESTS} requests of {tokens} tokens, at 0 ms:")
    print(f"  {'not steered':34}{base:9.1f}")
    results = []
    for label, on in (("each its own vector, batched", "1"), ("not batched", "0")):
        runs = bench.run(steered, "0", flags, FARWARP_MERGE_STEERING=on)
        print(f"  {label:34}{median(runs):9.1f}   costs {1 - median(runs) / base:.1%}")
        results.append(runs[0]["tokens"])
    return bool(results[0] == results[1])


def show(label: str, near: float, far: float) -> None:
    print(f"  {label:34}{near:9.1f}{far:9.1f}{far / near:8.1%}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("target/release"))
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--json", type=Path, help="write every run's figures here")
    given = parser.parse_args()
    started, failed = time.monotonic(), False
    # The CPU device only tries the script out.
    shape, tokens, limit = ({}, 512, 30) if given.device == "cuda" else (TINY, 32, 300)
    model = seeded_model(shape, given.device)
    programs = given.bin.resolve()
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(programs, given.device) as (url, _),
    ):
        save_model(model, Path(folder))
        bench = Bench(programs, Path(folder), url, model, tokens, limit)
        for part in (check_logits, graph, no_graph, readback, local, steering):
            try:
                if not part(bench):
                    raise CaseError("a result is wrong, or a target was missed")
            except (CaseError, RuntimeError) as error:
                failed = True
                print(f"FAILED {part.__name__}: {error}")
            sys.stdout.flush()
            if given.json:
                given.json.write_text(json.dumps(bench.raw, indent=1) + "\n")
    print(f"{'Failed' if failed else 'Passed'} in {time.monotonic() - started:.0f} s")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
