"""Looking rows up, against a loop of pread and a mapped file; editing a table, against a copy.

    python benchmarks/tables.py [lookups] [edits]

`edits` writes a table of 4 GB, and needs 12 GB of disk with the result and the sorted copy.
"""

import os
import resource
import shutil
import sys
import time
from functools import partial

import numpy as np

import tfckpt
import workloads
from harness import FOLDER, best_seconds, peak_megabytes, record, record_speed

IDS, ROUNDS = 10_000, 40
ROWS, WIDTH, PARTS = int(os.environ.get("TFCKPT_BENCH_ROWS", 4_000_000)), 256, 32
SCRATCH = FOLDER / "scratch" / "tables"


def pread_loop(descriptor: int, offsets: list[int], size: int) -> object:
    """Its offsets are worked out beforehand, and it makes no array."""
    return [os.pread(descriptor, size, offset) for offset in offsets]


def lookups() -> None:
    path = workloads.path("rows")
    table, mapped = (tfckpt.load_table(path, "embedding", mmap=mmap) for mmap in (False, True))
    stored = tfckpt.load_checkpoint(path)["embedding"]
    flat = table.export(SCRATCH / "rows.npy").path
    bare, descriptor = np.asarray(np.load(flat, mmap_mode="r")), os.open(flat, os.O_RDONLY)
    ids, size = np.random.default_rng(0).integers(0, len(table), IDS), bare[0].nbytes
    offsets = (os.path.getsize(flat) - bare.nbytes + ids * size).tolist()
    assert all(np.array_equal(each[ids], bare[ids]) for each in (table, mapped, stored))

    def compare(work: str, ours, theirs, peer: str, target: float) -> None:
        record_speed(work, *best_seconds(ours, theirs, rounds=ROUNDS), peer, at_least=target)

    loop, many = partial(pread_loop, descriptor, offsets, size), lambda: table[ids]
    compare("10,000 ids", many, loop, "a loop of `os.pread`", 1 / 1.5)
    compare("10,000 rows of a reader", lambda: stored[ids], loop, "a loop of `os.pread`", 1 / 1.5)
    compare("10,000 ids, mapped", lambda: mapped[ids], lambda: bare[ids], "NumPy", 1 / 8)
    compare("100 ids", lambda: table[ids[:100]], many, "10,000 ids", 20)
    os.close(descriptor)


def large_table() -> str:
    random, height = np.random.default_rng(0), ROWS // PARTS
    part = random.random((height, WIDTH), np.float32)
    with tfckpt.CheckpointWriter(SCRATCH / "table", sync=False) as writer:
        for number in range(PARTS):
            writer.add_slice("t", (ROWS, WIDTH), (number * height, 0), part)
    for name, order in {"old": np.arange(ROWS), "new": random.permutation(ROWS) + 1000}.items():
        (SCRATCH / f"{name}.txt").write_text("".join(f"w{n}\n" for n in order.tolist()))
    return str(SCRATCH / "table")


def measured(*words: object) -> tuple[float, float, float]:
    """The seconds, seconds of CPU and peak megabytes of a command, with its output synced."""
    os.sync()
    start, cpu = time.perf_counter(), -sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    peak = peak_megabytes([sys.executable, "-m", "tfckpt_cli", *words])
    seconds = time.perf_counter() - start
    shutil.rmtree(SCRATCH / "out")
    return seconds, cpu + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), peak


def edits() -> None:
    source, out = large_table(), SCRATCH / "out"
    to_v2, mod = ("convert", source, out / "m"), ("--strategy", "t=mod")
    rows = ("rows", source, "t", "--strategy", "mod", "-o")
    files = f"t={SCRATCH / 'old.txt'},{SCRATCH / 'new.txt'}"
    copies = {"V2": measured(*to_v2), ".npz": measured("convert", source, out / "m.npz")}
    works = {
        "repartition": ("V2", *to_v2, *mod, "--partition", "t=50"),
        "resize": ("V2", *to_v2, *mod, "--resize", f"t={ROWS + 1000}"),
        "shuffle the vocabulary of": ("V2", *to_v2, *mod, "--vocabulary", files),
        "export to .npy": (".npz", *rows, out / "t.npy"),
        "export to .parquet": (".npz", *rows, out / "t.parquet"),
    }
    for name, (format, *words) in works.items():
        (seconds, cpu, peak), (plain, plain_cpu, _) = measured(*words), copies[format]
        work = f'{name} a "mod" table of {ROWS * WIDTH * 4 / 1e9:.0f} GB'
        note = f"{seconds:.1f} s against {plain:.1f} s; CPU {cpu:.1f} s against {plain_cpu:.1f} s"
        record(work, seconds / plain, f"x a convert to {format}", at_most=3, note=note)
        record(f"{work}, peak memory", peak, "MB", at_most=300)


if __name__ == "__main__":
    for chosen in sys.argv[1:] or ["lookups", "edits"]:
        try:
            {"lookups": lookups, "edits": edits}[chosen]()
        finally:
            shutil.rmtree(SCRATCH, ignore_errors=True)
