"""Whatever happens to the bytes, a read gives the right values or a `CheckpointError`."""

import importlib
import random
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import tfckpt
from support.checkpoints import assert_same, content
from support.damage import DATA

FUZZ = Path(__file__).resolve().parents[3] / "fuzz"
HARNESSES = ("table", "bundle", "v1", "v1_values", "slice_keys", "strings", "safetensors")
HARNESSES += ("object_graph", "tfjs", "onnx", "npy")
VALUES = {
    "n": np.array([-1, 7], np.int32),
    "s": np.array([b"hi", b""], object),
    "w": np.array([[1.5], [2.5]], np.float32),
}


def bit_flips(data):
    for bit in range(8 * len(data)):
        flipped = bytearray(data)
        flipped[bit // 8] ^= 1 << bit % 8
        yield flipped


def cuts(data):
    return (data[:length] for length in range(len(data)))


def read_or_refuse(path):
    """How many tensors could be read. Those must be right, and none may vanish unnoticed."""
    sound = 0
    with suppress(tfckpt.CheckpointError), tfckpt.load_checkpoint(path) as reader:
        assert sorted(reader) == sorted(VALUES)
        for name, expected in VALUES.items():
            with suppress(tfckpt.CheckpointError):
                assert content(reader[name].read()) == content(expected)
                sound += 1
    return sound


@pytest.mark.parametrize("mutants", [bit_flips, cuts])
@pytest.mark.parametrize(("format", "suffix"), [("v1", ""), ("v2", ".index"), ("v2", DATA)])
def test_every_flipped_bit_and_every_cut(tmp_path, format, suffix, mutants):
    path = tfckpt.save(tmp_path / "m", VALUES, format=format, partitions={"w": 2})
    file, refused = Path(path + suffix), []
    for number, mutant in enumerate(mutants(file.read_bytes())):
        file.write_bytes(mutant)
        refused.append(read_or_refuse(path) < len(VALUES))
        if number % 29:
            continue
        with suppress(tfckpt.CheckpointError):
            assert tfckpt.verify(path).ok != refused[-1]
            saved = tfckpt.salvage(path, tmp_path / "out" / "m", force=True)
            assert_same(tfckpt.load(saved.path), {name: VALUES[name] for name in saved.saved})
    # Only the footer's padding and the unused meta-index block are under no checksum that is read.
    assert refused.count(False) <= (0 if mutants is cuts or suffix == DATA else 8 * (40 + 13))


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 4])):
        at = chance.randrange(len(data))
        data[at : at + chance.choice([0, 1, 1, 1])] = chance.choice(
            [chance.randbytes(1), bytes([data[at] ^ 1]), b"\0", b"\x7f", b"\xff" * 9 + b"\x01"]
        )
    return bytes(data)


@pytest.mark.parametrize("name", HARNESSES)
def test_mutants_under_recomputed_checksums(monkeypatch, name):
    """Checksums hide the parsers from plain damage, so the fuzz harnesses put them right."""
    monkeypatch.syspath_prepend(FUZZ)
    harness = importlib.import_module(f"fuzz_{name}")
    seeds, chance, refusals = list(harness.seeds()), random.Random(0), 0
    for seed in seeds:
        harness.exercise(seed)
    for _ in range(300):
        try:
            harness.exercise(mutated(chance.choice(seeds), chance))
        except tfckpt.CheckpointError:
            refusals += 1
    assert refusals < 300
