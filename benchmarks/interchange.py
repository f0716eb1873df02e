"""Converting to and from HDF5, .npz and safetensors: memory, scaling, and loading against peers.

usage: python benchmarks/interchange.py [memory] [scaling] [loading]
"""

import shutil
import sys
from functools import partial

import h5py
import numpy as np
from safetensors.numpy import load_file

import tfckpt
from harness import FOLDER, best_seconds, peak_megabytes, record

SCRATCH = FOLDER / "interchange"
CONVERT = [sys.executable, "-m", "tfckpt_cli", "convert", "--force"]


def load_hdf5(path):
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        return [node[()] for node in map(file.get, names) if isinstance(node, h5py.Dataset)]


PEERS = {".h5": load_hdf5, ".npz": lambda path: dict(np.load(path)), ".safetensors": load_file}


def memory():
    for workload in ("dense", "rows", "columns"):
        for suffix in PEERS:
            path = SCRATCH / f"model{suffix}"
            out = peak_megabytes([*CONVERT, FOLDER / workload, path])
            record(f"convert {workload} to {suffix}, peak memory", out, "MB", at_most=300)
            back = peak_megabytes([*CONVERT, path, SCRATCH / "back"])
            record(f"convert {workload} from {suffix}, peak memory", back, "MB", at_most=300)
            path.unlink()


def round_trip(path, values):
    tfckpt.load(tfckpt.save(path, values, sync=False))


def scaling():
    few, many = (
        {f"layer_{n // 10}/w{n % 10}": np.ones(4, "f4") for n in range(count)}
        for count in (10_000, 100_000)
    )
    for suffix in PEERS:
        trips = (partial(round_trip, SCRATCH / f"many{suffix}", values) for values in (few, many))
        small, large = best_seconds(*trips, rounds=1)
        work = f"save and load {suffix}, 100,000 tensors against 10,000"
        record(work, large / small, "x", at_most=15, note=f"{large:.1f} s")


def loading():
    for suffix, peer in PEERS.items():
        path = tfckpt.save(
            SCRATCH / f"model{suffix}", tfckpt.load_checkpoint(FOLDER / "dense"), sync=False
        )
        ours, theirs = best_seconds(partial(tfckpt.load, path), partial(peer, path), rounds=3)
        work = f"load dense from {suffix}, against its own library"
        record(work, theirs / ours, "x", at_least=1, note=f"{ours:.2f} s")


if __name__ == "__main__":
    subjects = {subject.__name__: subject for subject in (memory, scaling, loading)}
    try:
        for name in sys.argv[1:] or subjects:
            subjects[name]()
    finally:
        shutil.rmtree(SCRATCH, ignore_errors=True)
