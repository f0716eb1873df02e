"""Repartitioning a 4 GB embedding on two Dask workers of 500 MB each, and the cost of a task."""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster

import tfckpt
from harness import FOLDER, record

ROWS, COLUMNS, SLICES = 16_000_000, 64, 32
MEMORY_MB = 500
TINY_TASKS = 200


def write_embedding(path: Path) -> None:
    random, rows = np.random.default_rng(0).random, ROWS // SLICES
    with tfckpt.CheckpointWriter(path) as writer:
        for start in range(0, ROWS, rows):
            values = random((rows, COLUMNS), np.float32)
            writer.add_slice("embedding", (ROWS, COLUMNS), (start, 0), values)


def peak_megabytes() -> float:
    if sys.platform == "linux":  # There, getrusage counts the peak of the parent too.
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def seconds_to_convert(client: Client, source: Path, target: Path, **options) -> float:
    start = time.perf_counter()
    tfckpt.convert(source, target, scheduler=client, force=True, **options)
    return time.perf_counter() - start


def measure(client: Client, folder: Path) -> None:
    source, target, workers = folder / "source", folder / "target", set(client.nthreads())
    write_embedding(source)
    for how, partition in (("rows", 20), ("columns", (4, 1))):
        seconds = seconds_to_convert(client, source, target, partitions={"embedding": partition})
        assert set(client.nthreads()) == workers, "a worker was killed for its memory"
        assert tfckpt.diff(source, target).same
        peak = max(client.run(peak_megabytes).values())
        speed = ROWS * COLUMNS * 4 / 1e6 / seconds / len(workers)
        note = f"{seconds:.1f} s, {speed:.0f} MB/s a worker"
        work = f"repartition 4 GB by {how} on two workers"
        record(work, peak, "MB a worker", at_most=MEMORY_MB, note=note)
    tfckpt.save(source, {"embedding": np.zeros((TINY_TASKS, 1))})
    seconds = seconds_to_convert(client, source, target, max_shard_size=8)
    print(f"     A shard with next to no data costs {1000 * seconds / TINY_TASKS:.1f} ms in all")


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=FOLDER) as scratch,
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=f"{MEMORY_MB}MB",
            host="127.0.0.1",
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        measure(client, Path(scratch))


if __name__ == "__main__":
    main()
