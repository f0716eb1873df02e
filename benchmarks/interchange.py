"""Converting to and from HDF5, .npz and safetensors: memory, scaling, and loading against peers.

usage: python benchmarks/interchange.py [memory] [scaling] [loading] [many_in_hdf5]
"""

import shutil
import sys
from functools import partial

import h5py
import numpy as np
from safetensors.numpy import load_file

import tfckpt
import workloads
from harness import FOLDER, best_seconds, peak_megabytes, record, record_speed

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
        record_speed(f"load dense from {suffix}", ours, theirs, "its own library", at_least=1)


def low_level_write(path, values):
    """h5py's thin bindings, with every type, shape and property list made once."""
    space, kind = h5py.h5s.create_simple((4, 4)), h5py.h5t.IEEE_F32LE
    parents = h5py.h5p.create(h5py.h5p.LINK_CREATE)
    parents.set_create_intermediate_group(True)
    with h5py.File(path, "w") as file:
        for name, value in values.items():
            dataset = h5py.h5d.create(file.id, name.encode(), kind, space, lcpl=parents)
            dataset.write(space, space, value, kind)


def low_level_list(path):
    found = []
    with h5py.File(path) as file:

        def note(name):
            node = h5py.h5o.open(file.id, name)
            if isinstance(node, h5py.h5d.DatasetID):
                found.append((name, node.shape, node.dtype))

        file.id.links.visit(note)
    return found


def many_in_hdf5():
    values, peer = tfckpt.load(workloads.path("many")), "h5py's low-level calls"
    ours, theirs = SCRATCH / "ours.h5", SCRATCH / "theirs.h5"
    save = partial(tfckpt.save, ours, values, sync=False)
    times = best_seconds(save, partial(low_level_write, theirs, values), rounds=3)
    record_speed("save many to HDF5", *times, peer, at_least=1 / 1.2)
    listers = partial(tfckpt.list_variables, ours), partial(low_level_list, ours)
    record_speed("list many in HDF5", *best_seconds(*listers, rounds=3), peer, at_least=1 / 1.2)


if __name__ == "__main__":
    subjects = {subject.__name__: subject for subject in (memory, scaling, loading, many_in_hdf5)}
    SCRATCH.mkdir(parents=True, exist_ok=True)
    try:
        for name in sys.argv[1:] or subjects:
            subjects[name]()
    finally:
        shutil.rmtree(SCRATCH, ignore_errors=True)
