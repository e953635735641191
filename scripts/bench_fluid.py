#!/usr/bin/env python3
"""Checks the fluid solver against Ghia, Ghia and Shin, and times it at 70 ms.

It needs release builds of farwarp-fluid and netsim in one folder. The exit status is 1 if a
target is missed.
"""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from local_gateway import CaseError, output

MOST_ERROR = 0.02
MOST_SLOWDOWN = 1.10
MOST_ROUND_TRIPS = 3
LEAST_NATIVE_SECONDS = 4.0
LIMIT_SECONDS = 120


def accuracy(given: argparse.Namespace) -> bool:
    side = "128" if given.device == "cuda" else "32"
    command = [
        *(str(given.bin / "netsim"), "exec", "--rtt", "70ms", "--device", given.device),
        *("--", str(given.bin / "farwarp-fluid"), "--side", side),
        *("--picture", str(given.picture), "--json"),
    ]
    run = json.loads(output(command, LIMIT_SECONDS))
    u, v = run["ghia_errors"]
    print(f"Device: {run['device']}")
    print(
        f"{side} by {side} cells, {run['steps']:,} steps in {run['seconds']:.2f} s: "
        f"u is within {u:.2%} and v within {v:.2%} of lid speed (limit {MOST_ERROR:.0%})"
    )
    return bool(max(u, v) <= MOST_ERROR)


def measure(given: argparse.Namespace, pattern: str, flags: str) -> dict[str, Any]:
    common = f"--rtt 70ms --device {given.device} --sync strict --json -"
    flags = f"--workload fluid --pattern {pattern} {common} {flags}"
    printed = output([str(given.bin / "netsim"), *flags.split()], LIMIT_SECONDS)
    row: dict[str, Any] = json.loads(printed)["rows"][0]
    row["slowdown"] = row["seconds"] / row["native_seconds"]
    print(
        f"{pattern:10} {row['launches']:>10,} launches: {row['seconds']:.3f} s, "
        f"native {row['native_seconds']:.4f} s, {row['slowdown']:.3f}x, "
        f"{row['round_trips']} round trips, {row['waits_for_room']} waits for room"
    )
    return row


def on_device(given: argparse.Namespace) -> bool:
    steps = given.steps
    while True:
        print(f"{steps:,} steps:")
        row = measure(given, "on-device", f"--steps {steps} --budget none")
        if row["native_seconds"] >= LEAST_NATIVE_SECONDS:
            break
        # The first steps are the dearest, so this aims well past the mark.
        steps = round(steps * 1.5 * LEAST_NATIVE_SECONDS / row["native_seconds"])
    is_fast = row["slowdown"] <= MOST_SLOWDOWN
    return bool(is_fast and row["round_trips"] <= MOST_ROUND_TRIPS and row["verified"])


def readback(given: argparse.Namespace) -> bool:
    print("The first step alone, since each of its passes takes a round trip:")
    return bool(measure(given, "readback", "--steps 1 --budget none")["verified"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("target/release"))
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--picture", type=Path, default=Path("cavity.png"))
    parser.add_argument("--steps", type=int, default=25_000, help="the first try")
    given = parser.parse_args()
    given.bin = given.bin.resolve()
    failed = False
    for part in (accuracy, on_device, readback):
        try:
            if not part(given):
                raise CaseError("a target was missed")
        except CaseError as error:
            failed = True
            print(f"FAILED {part.__name__}: {error}")
        sys.stdout.flush()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
