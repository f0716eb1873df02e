"""Fuzz one parser with atheris (pip install atheris), under a memory cap.

    python fuzz/run.py table -max_total_time=300
    python fuzz/run.py table build/fuzz/table/crash-1a2b    # replay a finding

Each `fuzz_NAME.py` has `seeds()` and `exercise(data)`. Any exception but a `CheckpointError` is a
finding, and so is an input that takes over two seconds or allocates over 200 MB at once.
"""

import importlib
import sys
from contextlib import suppress
from pathlib import Path

import atheris

CAPS = ["-rss_limit_mb=1024", "-malloc_limit_mb=200", "-timeout=2", "-max_len=4096"]


def main(name: str, *flags: str) -> None:
    with atheris.instrument_imports(include=["tfckpt", "tfckpt_formats"]):
        target = importlib.import_module(f"fuzz_{name}")
        errors = importlib.import_module("tfckpt_formats.errors")
        seeds = list(target.seeds())
        for seed in seeds:  # Parsers are imported on first use, and that must happen here.
            target.exercise(seed)

    def run_one(data: bytes) -> None:
        with suppress(errors.CheckpointError):
            target.exercise(data)

    folder = Path("build/fuzz", name)
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / "corpus" / f"seed-{number}").write_bytes(seed)
    replays = any(not flag.startswith("-") for flag in flags)
    corpus = [] if replays else [str(folder / "corpus")]
    atheris.Setup([sys.argv[0], *CAPS, f"-artifact_prefix={folder}/", *flags, *corpus], run_one)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
