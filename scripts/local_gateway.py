"""Starts a gateway for the length of a script's measurements."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# A warm worker would start its context in the middle of a measurement.
CONFIG = '[workers]\nwarm = 0\n[cache]\ndirectory = "uploads"\n'


class CaseError(Exception):
    """A program failed, or gave a wrong result."""


@contextmanager
def serve(programs: Path, device: str) -> Iterator[tuple[str, int]]:
    """Gives the URL and process id of a gateway whose upload cache starts empty."""
    with tempfile.TemporaryDirectory() as folder:
        config, log = Path(folder, "gateway.toml"), Path(folder, "log")
        config.write_text(CONFIG)
        flags = ["--listen", "127.0.0.1:0", "--device", device, "--config", str(config)]
        command = [str(programs / "farwarp-gateway"), "serve", *flags]
        with log.open("w") as errors:
            process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=errors, text=True
            )
        try:
            line = process.stdout.readline() if process.stdout else ""
            if not line.startswith("listening on "):
                raise CaseError(f"{' '.join(command)}\n{log.read_text().strip()}")
            yield line.split()[-1], process.pid
        finally:
            process.terminate()
            process.communicate()


def output(command: list[str], limit: float, env: dict[str, str] | None = None) -> str:
    """Runs a program for at most `limit` seconds, and gives what it printed."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdout=pipe, stderr=pipe, text=True, env=env
    ) as process:
        try:
            printed, errors = process.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            # Unlike a kill, netsim passes this on to its own program.
            process.terminate()
            printed, errors = "", f"still running after {limit} s"
            process.wait()
    if process.returncode != 0 or not printed:
        raise CaseError(f"{' '.join(command)}\n{errors.strip()}")
    return printed
