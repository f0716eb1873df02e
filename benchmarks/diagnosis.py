"""`verify`, `diff` and `stats` against their peers, and the memory of each command.

python benchmarks/diagnosis.py [verify] [diff] [stats] [memory]
"""

import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import tfckpt
import workloads
from harness import FOLDER, best_seconds, peak_megabytes, record, record_speed

DATA = ".data-00000-of-00001"
STEP = 512 << 10


def bare_read(path: str) -> None:
    """Two threads, each reading half the file into its own reused buffer."""
    size = os.path.getsize(path)

    def read(start: int) -> None:
        buffer = bytearray(STEP)
        with open(path, "rb", buffering=0) as file:
            file.seek(start)
            for _ in range(0, size // 2, STEP):
                file.readinto(buffer)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(read, (0, size // 2)))


def tensorflow_values(path: str):
    import tensorflow as tf

    reader = tf.train.load_checkpoint(path)
    return map(reader.get_tensor, sorted(reader.get_variable_to_shape_map()))


def plain_diff(a: str, b: str) -> bool:
    return all(map(np.array_equal, tensorflow_values(a), tensorflow_values(b)))


def plain_stats(path: str) -> list:
    return [
        (
            *(x.min(), x.max(), x.mean(), x.std(), np.linalg.norm(x), np.count_nonzero(x)),
            *(np.isnan(x).sum(), np.isinf(x).sum(), np.histogram(x, 32)),
        )
        for x in tensorflow_values(path)
    ]


def copy_of(path: str, folder: str) -> str:
    for suffix in (".index", DATA):
        shutil.copyfile(path + suffix, f"{folder}/copy{suffix}")
    return f"{folder}/copy"


def measure_verify(dense: str) -> None:
    ours, bare = best_seconds(lambda: tfckpt.verify(dense), lambda: bare_read(dense + DATA))
    record_speed("verify dense", ours, bare, "a bare read", at_least=1 / 2.1)


def measure_diff(dense: str) -> None:
    with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
        twin = copy_of(dense, folder)
        ours, peer = best_seconds(lambda: tfckpt.diff(dense, twin), lambda: plain_diff(dense, twin))
    record_speed("diff dense", ours, peer, "TensorFlow with NumPy", at_least=4)


def measure_stats(dense: str) -> None:
    ours, peer = best_seconds(lambda: tfckpt.stats(dense), lambda: plain_stats(dense), rounds=3)
    record_speed("stats dense", ours, peer, "TensorFlow with NumPy", at_least=3)


def measure_memory(dense: str) -> None:
    for path in (dense, workloads.path("rows"), workloads.path("many")):
        with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
            commands = {
                "verify": [path],
                "stats": [path],
                "diff": [path, path],
                "salvage": [path, f"{folder}/saved"],
                "report": [path, "-o", f"{folder}/report.html"],
            }
            for name, words in commands.items():
                peak = peak_megabytes([sys.executable, "-m", "tfckpt_cli", name, *words])
                record(f"{name} {Path(path).name}, peak memory", peak, "MB", at_most=300)


SUBJECTS = {
    "verify": measure_verify,
    "diff": measure_diff,
    "stats": measure_stats,
    "memory": measure_memory,
}

if __name__ == "__main__":
    for subject in sys.argv[1:] or SUBJECTS:
        SUBJECTS[subject](workloads.path("dense"))
