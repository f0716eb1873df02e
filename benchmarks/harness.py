"""What every benchmark shares: alternating timing, peak memory, and one line per figure."""

import compileall
import importlib.util
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

# An install compiles the packages. Without that, a checkout would compile them in every run.
for _package in ("tfckpt", "tfckpt_cli", "tfckpt_formats"):
    compileall.compile_dir(Path(importlib.util.find_spec(_package).origin).parent, quiet=2)

# The workloads of workloads.py, scratch output and results.jsonl all go here.
FOLDER = Path(os.environ.get("TFCKPT_BENCH", "build/bench")).resolve()

# A child's peak includes what it inherits, so a small process starts the measured one.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def best_seconds(
    *contenders: Callable[[], object], rounds: int = 5, before: Callable[[], object] = lambda: None
) -> list:
    """The best time of each contender. They take turns, so that noise hits all alike."""
    best = [float("inf")] * len(contenders)
    for _ in range(rounds):
        for place, contender in enumerate(contenders):
            before()
            start = time.perf_counter()
            result = contender()
            best[place] = min(best[place], time.perf_counter() - start)
            del result
    return best


def peak_megabytes(command: Sequence[object]) -> float:
    """The peak resident memory of a command."""
    printed = subprocess.check_output([sys.executable, "-c", _MEASURE, *map(str, command)])
    return int(printed) * (1 if sys.platform == "darwin" else 1024) / 1e6


def record(work: str, value: float, unit: str, *, at_least=None, at_most=None, note="") -> None:
    """Print one figure beside its target, and append it to results.jsonl."""
    met = value >= at_least if at_least else value <= at_most
    target = f">= {at_least:.3g}" if at_least else f"<= {at_most:g}"
    print(f"{'ok  ' if met else 'MISS'} {work}: {value:.2f} {unit} ({target}) {note}", flush=True)
    row = {"work": work, "value": value, "unit": unit, "at_least": at_least, "at_most": at_most}
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / "results.jsonl").open("a") as results:
        print(json.dumps(row | {"note": note}), file=results)


def record_speed(work: str, ours: float, theirs: float, peer: str, *, at_least: float) -> None:
    """Record how many times as fast as `peer` we are, given the seconds of each."""
    note = f"{_duration(ours)} against {_duration(theirs)}"
    record(work, theirs / ours, f"x as fast as {peer}", at_least=at_least, note=note)


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1000:.3g} ms"
