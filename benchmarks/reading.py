"""Loading and listing, beside TensorFlow. Name workloads to run only those."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import tensorflow as tf

import tfckpt
import workloads
from harness import best_seconds, peak_megabytes, record

SPEEDUPS = {"dense": 2.5, "rows": 4, "columns": 2, "v1": 2, "many": 12, "strings": 1.3}


def get_tensor_loop(path: str) -> object:
    reader = tf.train.load_checkpoint(path)
    return [reader.get_tensor(name) for name in reader.get_variable_to_shape_map()]


def restore(path: str, window: str = "") -> object:
    dtypes = tf.train.load_checkpoint(path).get_variable_to_dtype_map()
    tensors = tf.raw_ops.RestoreV2(
        prefix=path,
        tensor_names=list(dtypes),
        shape_and_slices=[window] * len(dtypes),
        dtypes=list(dtypes.values()),
    )
    return [tensor.numpy() for tensor in tensors]


def bare_read(path: str) -> object:
    out = np.empty(os.path.getsize(path), np.uint8)

    def fill(start: int, stop: int) -> None:
        with open(path, "rb", buffering=0) as file:
            file.seek(start)
            file.readinto(out[start:stop].data)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fill, (0, len(out) // 2), (len(out) // 2, len(out))))
    return out


def compare(work: str, at_least: float, ours, *peers) -> None:
    mine, *theirs = best_seconds(ours, *peers)
    note = f"{mine * 1000:.2f} ms against {min(theirs) * 1000:.0f} ms"
    record(work, min(theirs) / mine, "x TensorFlow", at_least=at_least, note=note)


def dense_extras(path: str) -> None:
    data = f"{path}.data-00000-of-00001"
    ours, bare = best_seconds(partial(tfckpt.load, path), partial(bare_read, data))
    record("load dense, bare read", ours / bare, "x the time", at_most=1.15, note=f"{bare:.3f} s")
    peak = peak_megabytes([sys.executable, "-c", f"import tfckpt; tfckpt.load({path!r})"])
    record(
        "load dense, memory", peak, "MB", at_most=round(1.05 * os.path.getsize(data) / 1e6 + 100)
    )


def command_line(path: str) -> None:
    ours = [sys.executable, "-m", "tfckpt_cli", "ls", path]
    script = "tensorflow.python.tools.inspect_checkpoint"
    theirs = [sys.executable, "-m", script, f"--file_name={path}"]
    runs = (partial(subprocess.run, c, check=True, capture_output=True) for c in (ours, theirs))
    compare("tfckpt ls dense", 25, *runs)
    record("tfckpt ls dense, memory", peak_megabytes(ours), "MB", at_most=50)


def window(path: str) -> None:
    def ours() -> object:
        with tfckpt.load_checkpoint(path, verify=False) as reader:
            return reader["embedding"][124_500:125_500]

    compare("1,000 rows", 75, ours, partial(restore, path, "4000000 64 124500,1000:-"))


def scaling() -> None:
    """Ten times the tensors, or the slices, should cost about ten times the time."""

    def load_of(count: int, sliced: bool):
        path = f"{workloads.FOLDER}/scratch/{count}-{sliced}"
        values = np.zeros((count, 4), np.float32)
        if sliced:
            tfckpt.save(path, {"w": values}, partitions={"w": count}, sync=False)
        else:
            tfckpt.save(path, {f"w{n}": row for n, row in enumerate(values)}, sync=False)
        return partial(tfckpt.load, path)

    for sliced, noun in ((False, "tensors"), (True, "slices")):
        small, large = best_seconds(load_of(5_000, sliced), load_of(50_000, sliced), rounds=3)
        record(f"load ten times the {noun}", large / small, "x the time", at_most=13)


def main(wanted: list[str]) -> None:
    for name, speedup in SPEEDUPS.items():
        if name in wanted:
            path = workloads.path(name)
            contenders = (partial(f, path) for f in (tfckpt.load, get_tensor_loop, restore))
            compare(f"load {name}", speedup, *contenders)
    if "dense" in wanted:
        dense_extras(workloads.path("dense"))
    if "list" in wanted:
        listers = (tfckpt.list_variables, tf.train.list_variables)
        compare("list_variables many", 3, *(partial(f, workloads.path("many")) for f in listers))
    if "window" in wanted:
        window(workloads.path("rows"))
    if "ls" in wanted:
        command_line(workloads.path("dense"))
    if "scaling" in wanted:
        scaling()


if __name__ == "__main__":
    main(sys.argv[1:] or [*SPEEDUPS, "list", "window", "ls", "scaling"])
