"""Saving beside TensorFlow and a bare write, and the memory of conversions and edits."""

import os
import shutil
import sys
import time
from collections.abc import Callable

import numpy as np

import tfckpt
import workloads
from harness import FOLDER, best_seconds, peak_megabytes, record, record_speed

SCRATCH = FOLDER / "scratch"
TARGETS = ("out.h5", "out.npz", "out.safetensors", "out")
EDITS = {
    "dense": ["--strip-optimizer", "--cast=float16", "--rename=^=bert/", "--max-shard-size=50MB"],
    "rows": ["--partition=*=16:1", "--partition=*=1", "--cast=bfloat16", "--resize=*=5000000"],
    "columns": ["--partition=*=16", "--partition=*=1", "--cast=float64", "--resize=*=20000"],
}


def clear() -> None:
    shutil.rmtree(SCRATCH, ignore_errors=True)
    SCRATCH.mkdir(parents=True)
    os.sync()


def best_from_clean(*writers: Callable[[], object]) -> list[float]:
    """As `best_seconds`, with the last round's files and dirty pages out of the way."""
    times = []
    for _ in range(5):
        for writer in writers:
            clear()
            times += best_seconds(writer, rounds=1)
    return [min(times[place :: len(writers)]) for place in range(len(writers))]


def bare_write(values: dict[str, np.ndarray]) -> None:
    with open(SCRATCH / "bare", "wb", buffering=0) as file:
        for value in values.values():
            file.write(value.data)
        os.fsync(file.fileno())


def against_save_v2(workload: str, at_least: float) -> None:
    import tensorflow as tf

    values, path = tfckpt.load(workloads.path(workload)), str(SCRATCH / "out")
    ready = {
        "tensor_names": tf.constant(list(values)),
        "shape_and_slices": tf.constant([""] * len(values)),
        "tensors": [tf.constant(value) for value in values.values()],
    }
    ours, theirs = best_from_clean(
        lambda: tfckpt.save(path, values, sync=False),
        lambda: tf.raw_ops.SaveV2(prefix=path, **ready),
    )
    record_speed(f"save {workload}, unsynced", ours, theirs, "TensorFlow", at_least=at_least)


def against_bare_write() -> None:
    values = tfckpt.load(workloads.path("dense"))
    ours, bare = best_from_clean(
        lambda: tfckpt.save(SCRATCH / "out", values), lambda: bare_write(values)
    )
    record_speed("save dense, synced", ours, bare, "a bare write", at_least=1 / 1.15)


def memory(workload: str) -> None:
    source, out = workloads.path(workload), SCRATCH / "out"
    commands = [["convert", source, SCRATCH / target] for target in TARGETS]
    commands += [["convert", source, out, edit] for edit in EDITS[workload]]
    commands += [["average", source, source, "-o", out], ["merge", source, source, "-o", out]]
    peaks = []
    for command in commands:
        clear()
        start = time.perf_counter()
        peaks.append(peak_megabytes([sys.executable, "-m", "tfckpt_cli", *command, "--no-sync"]))
        print(f"     {peaks[-1]:4.0f} MB {time.perf_counter() - start:5.1f} s", *command)
    record(f"convert and edit {workload}, memory", max(peaks), "MB", at_most=300)


PARTS = {
    "synced": against_bare_write,
    "unsynced": lambda: against_save_v2("dense", 1.5),
    "many": lambda: against_save_v2("many", 1),
    **{f"memory-{name}": lambda name=name: memory(name) for name in EDITS},
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
    clear()
