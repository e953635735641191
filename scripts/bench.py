#!/usr/bin/env python3
"""Measures Farwarp against its speed targets, and prints a Markdown table of both.

It needs release builds of netsim, farwarp-gateway and farwarp-microbench in one folder, and
nothing else on the GPU. Each ratio is taken within one repetition; the table gives the median.
The exit status is 0 if every target was met, 1 if one was missed, and 2 if a case failed to run.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from local_gateway import CaseError, serve

Row = dict[str, Any]

PROGRAMS = ("netsim", "farwarp-gateway", "farwarp-microbench")
FULL_STEPS = 1000
LAUNCHES_A_STEP = 1000
FULL_TRANSFER_MIB = 1024


@dataclass(frozen=True)
class Figure:
    """One measured value, and the most that it may be."""

    name: str
    value: float
    unit: str
    at_most: float | None = None
    detail: str = ""

    def show(self, value: float) -> str:
        digits = 3 if value < 10 else 1
        return f"{value:.{digits}f}{self.unit}"


@dataclass
class Bench:
    """Runs the programs, and keeps all that they report."""

    folder: Path
    device: str
    steps: int
    share_native: bool
    natives: dict[str, list[float | None]] = field(default_factory=dict)
    device_name: str = "no device"
    raw: list[Row] = field(default_factory=list)
    # Shared by the cases of one repetition.
    native_graph: float | None = None

    def run(self, program: str, arguments: list[str]) -> Row:
        command = [str(self.folder / program), *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise CaseError(f"{' '.join(command)}\n{done.stderr.strip()}")
        output: Row = json.loads(done.stdout)
        self.raw.append({"command": [program, *arguments], "output": output})
        self.device_name = "{name} ({kind})".format(**output["device"])
        return output

    def netsim(self, flags: str, budget: str = "none") -> list[Row]:
        common = (
            f"--device {self.device} --steps {self.steps} --budget {budget} --json -"
        )
        natives = self.natives.get(flags)
        if natives and "--no-native" not in flags:
            common += " --no-native"
        rows: list[Row] = self.run("netsim", f"{flags} {common}".split())["rows"]
        if natives:
            return [
                {**row, "native_seconds": natives[at]} for at, row in enumerate(rows)
            ]
        if self.share_native and budget == "none":
            self.natives[flags] = [row["native_seconds"] for row in rows]
        return rows

    def micro(self, flags: str) -> Row:
        with serve(self.folder, self.device) as (url, pid):
            common = f"--url {url} --gateway-pid {pid}"
            return self.run("farwarp-microbench", f"{common} {flags}".split())

    def graph_seconds(self) -> float:
        if self.native_graph is None:
            row = self.netsim("--rtt 0 --sync strict --pattern graph")[0]
            self.native_graph = float(row["native_seconds"])
        return self.native_graph


def ratio(
    row: Row, at_most: float | None, base: float | None = None, of: str = "native"
) -> Figure:
    """The row's time over `base`, which is its own native time unless given."""
    base = base or row["native_seconds"]
    name = f"{row['rtt_ms']:g} ms, {row['sync']}: `{row['pattern']}`, against {of}"
    detail = f"{row['seconds']:.3f} s / {base:.3f} s"
    if row["launches"]:
        each = 1e6 / row["launches"]
        detail += f" ({row['seconds'] * each:.2f} / {base * each:.2f} µs a launch)"
    return Figure(name, row["seconds"] / base, "×", at_most, detail)


def renamed(figure: Figure, old: str, new: str) -> Figure:
    return Figure(**{**asdict(figure), "name": figure.name.replace(old, new)})


def deferred(bench: Bench) -> Iterator[Figure]:
    """70 ms, deferred: naive, reduced, graph, varying"""
    graph, varying = bench.netsim("--rtt 70ms --sync deferred --pattern graph,varying")
    bench.native_graph = graph["native_seconds"]
    loops = bench.netsim(
        "--rtt 70ms --sync deferred --pattern naive,reduced --no-native"
    )
    for row in [*loops, graph]:
        yield ratio(row, 1.10, bench.native_graph, "native `graph`")
    yield ratio(varying, 0.75)


def pool(bench: Bench) -> Iterator[Figure]:
    """70 ms, strict: the job pool"""
    row = bench.netsim("--rtt 70ms --sync strict --pattern pool")[0]
    yield ratio(row, 1.014, of="native `interleaved`")


def narrow(bench: Bench) -> Iterator[Figure]:
    """70 ms and 10 Mbit/s, deferred: naive"""
    flags = "--rtt 70ms --bandwidth 10mbit --sync deferred --pattern naive --no-native"
    row = bench.netsim(flags)[0]
    figure = ratio(row, 1.10, bench.graph_seconds(), "native `graph`")
    yield renamed(figure, "70 ms", "70 ms and 10 Mbit/s")
    traffic = (row["bytes_up"] + row["bytes_down"]) / row["launches"]
    detail = f"{row['bytes_up']} up, {row['bytes_down']} down"
    yield Figure("The same: bytes a launch, both ways", traffic, " B", 1, detail)


def near_naive(bench: Bench) -> Iterator[Figure]:
    """0 ms, strict: naive (the slowest case)"""
    row = bench.netsim("--rtt 0 --sync strict --pattern naive")[0]
    yield ratio(row, 3.0)
    trip = bench.micro("loopback")["seconds"]
    floor = 1 + trip * row["round_trips"] / row["native_seconds"]
    name = "The same: its floor, native plus a bare TCP round trip a sync"
    yield Figure(name, floor, "×", None, f"{trip * 1e6:.2f} µs a round trip")


def near(bench: Bench) -> Iterator[Figure]:
    """0 ms, strict: reduced, graph"""
    reduced, graph = bench.netsim("--rtt 0 --sync strict --pattern reduced,graph")
    yield ratio(reduced, 0.70)
    yield ratio(graph, 1.03)


def steering(bench: Bench) -> Iterator[Figure]:
    """0 ms, deferred: homogeneous, heterogeneous"""
    for row in bench.netsim(
        "--rtt 0 --sync deferred --pattern homogeneous,heterogeneous"
    ):
        yield ratio(row, 0.08)


def transfer(bench: Bench) -> Iterator[Figure]:
    """0 ms: upload, download"""
    size = max(1, FULL_TRANSFER_MIB * bench.steps // FULL_STEPS)
    for row in bench.netsim(
        f"--rtt 0 --sync strict --workload transfer --bytes {size}MiB"
    ):
        yield ratio(row, 1.33, of="a bare TCP stream")


def never_repeat(bench: Bench) -> Iterator[Figure]:
    """Launches that never repeat, with automatic graphs on and off"""
    out = bench.micro(f"never-repeat --launches {bench.steps * LAUNCHES_A_STEP // 4}")
    on, off = out["seconds_on"], out["seconds_off"]
    name = "Launches that never repeat, against automatic graphs off"
    yield Figure(name, on / off, "×", 1.05, f"{on:.3f} s / {off:.3f} s")


def queue(bench: Bench) -> Iterator[Figure]:
    """Queueing one launch in the SDK"""
    out = bench.micro("queue")
    for kind in ("repeated", "varying"):
        name, cost = f"Queueing one {kind} launch", out[kind]
        yield Figure(name, cost["nanoseconds"], " ns", 200)
        name = f"Heap allocations in {cost['calls']:,} {kind} launches"
        yield Figure(name, cost["allocations"], "", 0)


def strict(bench: Bench) -> Iterator[Figure]:
    """70 ms, strict: how close a row is to native time plus its round trips"""
    for row in bench.netsim(
        "--rtt 70ms --sync strict --pattern naive,reduced,graph", "1500ms"
    ):
        model = row["native_seconds"] + row["round_trips"] * row["rtt_ms"] / 1e3
        name = f"70 ms, strict: `{row['pattern']}`, off native + round trips × RTT by"
        detail = f"{row['seconds']:.3f} s against {model:.3f} s"
        yield Figure(name, abs(row["seconds"] / model - 1) * 100, "%", 3, detail)


def requests(bench: Bench) -> Iterator[Figure]:
    """0 ms, deferred: steering at 1, 8, 32 and 128 requests"""
    for count in (1, 8, 32, 128):
        flags = f"--rtt 0 --sync deferred --workload steering --requests {count}"
        for row in bench.netsim(flags, "300ms"):
            yield renamed(
                ratio(row, None), ", against", f" in batches of {count}, against"
            )


def detection(bench: Bench) -> Iterator[Figure]:
    """What a steering call costs in the SDK, and what of that is detection"""
    out = bench.micro("detection")
    for key, name in [
        ("homogeneous", "A steering call that merges, same vector"),
        ("heterogeneous", "A steering call that merges, own vector"),
        ("overlapping", "A steering call that cannot merge"),
        ("unbatched", "The same with merging off"),
    ]:
        yield Figure(name, out[key]["nanoseconds"], " ns")
    wasted = out["overlapping"]["nanoseconds"] - out["unbatched"]["nanoseconds"]
    yield Figure("Detection, when it finds nothing to merge", wasted, " ns")


def memory(bench: Bench) -> Iterator[Figure]:
    """Client and worker memory after one and after ten million launches"""
    launches = bench.steps * LAUNCHES_A_STEP
    out = bench.micro(f"memory --launches {launches}")
    for side in ("client", "worker"):
        early, late = (out[moment][side] / 2**20 for moment in ("early", "late"))
        name = f"Peak {side} memory at {10 * launches:,} launches, against {launches:,}"
        yield Figure(name, late / early, "×", 1.05, f"{late:.1f} MiB / {early:.1f} MiB")


Case = Callable[[Bench], Iterator[Figure]]

TARGETS: list[Case] = [
    deferred,
    pool,
    narrow,
    near_naive,
    near,
    steering,
    transfer,
    never_repeat,
    queue,
]
# These run in the first repetition only.
EXTRAS: list[Case] = [strict, requests, detection, memory]
CASES = {case.__name__.replace("_", "-"): case for case in TARGETS + EXTRAS}
GROUPS = {"all": TARGETS + EXTRAS, "targets": TARGETS, "extras": EXTRAS}


def choose(text: str) -> list[Case]:
    chosen: list[Case] = []
    for name in (part.strip() for part in text.split(",")):
        if name not in CASES and name not in GROUPS:
            known = ", ".join([*GROUPS, *CASES])
            raise argparse.ArgumentTypeError(
                f"no case is called {name!r}; choose from {known}"
            )
        chosen += GROUPS.get(name) or [CASES[name]]
    return [case for case in CASES.values() if case in chosen]


def count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    listing = [f"  {name:14}{case.__doc__}" for name, case in CASES.items()]
    listing.insert(len(TARGETS), "extras, which run once:")
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(["targets:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    root = Path(__file__).resolve().parent.parent
    add = parser.add_argument
    add(
        "--bin",
        type=Path,
        default=root / "target/release",
        help="default: target/release",
    )
    add(
        "--cases",
        type=choose,
        default="all",
        help="all, targets, extras or names, with commas",
    )
    add("--repeat", type=count, default=3, help="repetitions (default: 3)")
    add(
        "--steps",
        type=count,
        default=FULL_STEPS,
        help="scales every case (full size: 1000)",
    )
    add(
        "--share-native",
        action="store_true",
        help="run native twins in one repetition only",
    )
    add("--device", choices=["cuda", "cpu"], default="cuda", help="default: cuda")
    add(
        "--json",
        type=Path,
        default=Path("bench.json"),
        help="raw results (default: bench.json)",
    )
    arguments = parser.parse_args()
    for program in PROGRAMS:
        if not (arguments.bin / program).is_file():
            hint = "run `cargo build --release --workspace`, or give --bin"
            parser.error(f"{arguments.bin} has no {program}; {hint}")
    try:
        arguments.json.open("a").close()
    except OSError as error:
        parser.error(f"--json cannot write to {arguments.json}: {error.strerror}")
    return arguments


def summarize(bench: Bench, figures: list[Figure]) -> tuple[str, bool]:
    """The table, and whether every target in it was met."""
    size = (
        "full size"
        if bench.steps == FULL_STEPS
        else f"{bench.steps} of {FULL_STEPS} steps"
    )
    counts = bench.steps == FULL_STEPS and bench.device == "cuda"
    caveat = "" if counts else " The targets are meant for a GPU at full size."
    lines = [
        f"{bench.device_name}, {size}.{caveat}\n",
        "| Case | At most | Measured | Met | Runs | Range | Median run |",
        "|---|--:|--:|---|--:|--:|---|",
    ]
    all_met = True
    for name in dict.fromkeys(figure.name for figure in figures):
        runs = sorted(
            (one for one in figures if one.name == name), key=lambda one: one.value
        )
        middle, median = (
            runs[len(runs) // 2],
            statistics.median(one.value for one in runs),
        )
        target, verdict = "", ""
        if middle.at_most is not None:
            met = median <= middle.at_most
            all_met &= met
            target, verdict = (
                f"{middle.at_most:g}{middle.unit}",
                "yes" if met else "**no**",
            )
        spread = " to ".join(
            dict.fromkeys(middle.show(runs[end].value) for end in (0, -1))
        )
        cells = [
            name,
            target,
            middle.show(median),
            verdict,
            str(len(runs)),
            spread,
            middle.detail,
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines), all_met


def main() -> int:
    arguments = parse_arguments()
    bench = Bench(
        arguments.bin.resolve(),
        arguments.device,
        arguments.steps,
        arguments.share_native,
    )
    figures: list[Figure] = []
    failed = False
    started = time.monotonic()

    def report(text: str) -> None:
        print(
            f"[{time.monotonic() - started:4.0f} s] {text}", file=sys.stderr, flush=True
        )

    try:
        for repetition in range(arguments.repeat):
            bench.native_graph = None
            for case in arguments.cases:
                if repetition > 0 and case in EXTRAS:
                    continue
                try:
                    for figure in case(bench):
                        figures.append(figure)
                        report(
                            f"{figure.name}: {figure.show(figure.value)}  {figure.detail}"
                        )
                except CaseError as error:
                    failed = True
                    report(f"FAILED: {error}")
                saved = {
                    "figures": [asdict(figure) for figure in figures],
                    "runs": bench.raw,
                }
                arguments.json.write_text(json.dumps(saved, indent=1) + "\n")
    except KeyboardInterrupt:
        failed = True
    table, all_met = summarize(bench, figures)
    print(table)
    return 2 if failed else 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
