"""Accidents that happen to checkpoint files, and checkpoints for them to happen to."""

from pathlib import Path

import numpy as np

import tfckpt
from tfckpt_formats.storage import MemoryFile
from tfckpt_formats.table.table import Table

DATA = ".data-00000-of-00001"


def weights(seed=0, count=12, size=300):
    random = np.random.default_rng(seed)
    return {f"layer_{n:02}/w": random.normal(size=size).astype("f4") for n in range(count)}


def save_many(path, seed=0):
    """A bundle whose index has several blocks."""
    random = np.random.default_rng(seed)
    values = {f"{n:04}/{'name' * 100}": random.normal(size=2) for n in range(2500)}
    return tfckpt.save(path, values, sync=False), values


def overwrite(path, at, data):
    with open(path, "r+b") as file:
        file.seek(at)
        file.write(data)


def blocks_of(path):
    """Each block's handle and keys."""
    table = Table(MemoryFile(str(path), Path(path).read_bytes()))
    keys = ([key for key, _ in rows] for rows in table.sound_blocks([]))
    return list(zip(table.handles, keys, strict=True))


def only_fault(path):
    verdict = tfckpt.verify(path)
    assert not verdict
    (fault,) = verdict.faults
    return fault
