"""Loading and listing, beside TensorFlow and bare reads. Name parts to run only those."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import tfckpt
import workloads
from harness import best_seconds, peak_megabytes, record, record_speed

REPEATED = {"dense": 1.5, "rows": 4, "columns": 2, "v1": 2, "many": 12, "strings": 1.3}
FIRST = {"dense": 2.5, "rows": 4}


def get_tensor_loop(path: str) -> object:
    import tensorflow as tf

    reader = tf.train.load_checkpoint(path)
    return [reader.get_tensor(name) for name in reader.get_variable_to_shape_map()]


def restore(path: str, window: str = "") -> object:
    import tensorflow as tf

    dtypes = tf.train.load_checkpoint(path).get_variable_to_dtype_map()
    tensors = tf.raw_ops.RestoreV2(
        prefix=path,
        tensor_names=list(dtypes),
        shape_and_slices=[window] * len(dtypes),
        dtypes=list(dtypes.values()),
    )
    # `numpy()` copies numbers, and `asarray` does not.
    return [each.numpy() if each.dtype == tf.string else np.asarray(each) for each in tensors]


LOADERS = {"tfckpt": tfckpt.load, "get_tensor": get_tensor_loop, "RestoreV2": restore}


def repeated_loads() -> None:
    for name, target in REPEATED.items():
        loads = (partial(loader, workloads.path(name)) for loader in LOADERS.values())
        ours, *theirs = best_seconds(*loads)
        record_speed(f"load {name}, repeated", ours, min(theirs), "TensorFlow", at_least=target)


def print_first_load(loader: str, path: str) -> None:
    """Runs in a process of its own. Imports and TensorFlow's start are not timed."""
    if loader != "tfckpt":
        import tensorflow as tf

        tf.constant(0) + 1
    print(*best_seconds(partial(LOADERS[loader], path), rounds=1))


def first_loads() -> None:
    def seconds(loader: str, path: str) -> float:
        code = f"import reading; reading.print_first_load({loader!r}, {path!r})"
        return float(subprocess.check_output([sys.executable, "-c", code], cwd=sys.path[0]))

    for name, target in FIRST.items():
        rounds = [[seconds(loader, workloads.path(name)) for loader in LOADERS] for _ in range(3)]
        ours, *theirs = np.min(rounds, axis=0)
        work = f"load {name}, first in a process"
        record_speed(work, ours, min(theirs), "TensorFlow", at_least=target)


def data_file(path: str) -> Path:
    return Path(f"{path}.data-00000-of-00001")


def bare_read(path: str, arrays: dict[str, np.ndarray]) -> None:
    """Two threads fill `arrays`, which are in the file's order. No index, and no checksums."""
    offsets = np.cumsum([0, *(array.nbytes for array in arrays.values())]).tolist()
    with data_file(path).open("rb") as file, ThreadPoolExecutor(2) as pool:
        buffers = ([array] for array in arrays.values())
        list(pool.map(partial(os.preadv, file.fileno()), buffers, offsets))


def against_bare_reads() -> None:
    path = workloads.path("dense")
    arrays = {name: np.ones_like(values) for name, _, values in workloads.contents("dense")}
    into, bare = partial(tfckpt.load, path, out=arrays), partial(bare_read, path, arrays)
    bare()
    assert tfckpt.diff(path, arrays).same

    unchecked, new = partial(into, verify=False), partial(tfckpt.load, path)
    *ours, fresh, limit = best_seconds(into, unchecked, new, bare, rounds=9)
    for label, seconds in zip(("", ", no checksums"), ours, strict=True):
        work = f"load dense into existing arrays{label}"
        record_speed(work, seconds, limit, "a bare read", at_least=1 / 1.25)
    print(f"     New memory is {1 - ours[0] / fresh:.0%} of a load of {fresh:.3f} s")

    def evict() -> None:
        with data_file(path).open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    cold, limit = best_seconds(into, bare, before=evict)
    record_speed("load dense, cold cache", cold, limit, "a bare read", at_least=1 / 1.1)

    peak = peak_megabytes([sys.executable, "-c", f"import tfckpt; tfckpt.load({path!r})"])
    megabytes = data_file(path).stat().st_size / 1e6
    record("load dense, memory", peak, "MB", at_most=round(1.05 * megabytes + 100))


def listing() -> None:
    import tensorflow as tf

    listers = (tfckpt.list_variables, tf.train.list_variables)
    times = best_seconds(*(partial(lister, workloads.path("many")) for lister in listers))
    record_speed("list_variables many", *times, "TensorFlow", at_least=3)

    path, script = workloads.path("dense"), "tensorflow.python.tools.inspect_checkpoint"
    ours = [sys.executable, "-m", "tfckpt_cli", "ls", path]
    theirs = [sys.executable, "-m", script, f"--file_name={path}", "--all_tensor_names"]
    runs = (partial(subprocess.run, c, check=True, capture_output=True) for c in (ours, theirs))
    record_speed("tfckpt ls dense", *best_seconds(*runs), "inspect_checkpoint.py", at_least=25)
    record("tfckpt ls dense, memory", peak_megabytes(ours), "MB", at_most=50)


def window() -> None:
    """Each round opens the checkpoint. The rows lie in two slices of 32 MB, each under one CRC."""
    path = workloads.path("rows")

    def ours(verify: bool) -> object:
        with tfckpt.load_checkpoint(path, verify=verify) as reader:
            return reader["embedding"][124_500:125_500]

    peer = partial(restore, path, "4000000 64 124500,1000:-")
    checked, unchecked, theirs = best_seconds(partial(ours, True), partial(ours, False), peer)
    record_speed("1,000 rows", checked, theirs, "TensorFlow", at_least=1)
    record_speed("1,000 rows, no checksums", unchecked, theirs, "TensorFlow", at_least=75)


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


if __name__ == "__main__":
    parts = (repeated_loads, first_loads, against_bare_reads, listing, window, scaling)
    by_name = {part.__name__: part for part in parts}
    for name in sys.argv[1:] or by_name:
        by_name[name]()
