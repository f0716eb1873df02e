"""Loading 1,000 tensors of 256 KB from S3 and HTTP servers that add 20 ms to each request.

Also how soon Ctrl-C ends a command while a server stalls.
It needs rclone on PATH, and uses the servers of the tests.
"""

import multiprocessing
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import fsspec
import numpy as np

import tfckpt
from harness import FOLDER, best_seconds, record, record_speed

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.mocks.s3 import S3
from support.servers import Relay, rclone, s3_options
from support.stalling import interrupted
from support.stores import as_flags

COUNT, TENSOR_BYTES, DELAY = 1000, 256 << 10, 0.02
DOWNLOADS = [(4 << 20, 16), (8 << 20, 8), (16 << 20, 16), (64 << 20, 4)]  # Part size, threads.


def relay_to(port: int, ports: multiprocessing.Queue) -> None:
    relay = Relay(port)
    relay.delay = DELAY
    ports.put(relay.port)
    relay.serve_forever()


@contextmanager
def distant(protocol: str, root: Path):
    """The port of a slow server. Its relay is a process, so as not to share our interpreter."""
    processes = multiprocessing.get_context("spawn")
    # With a short memory, rclone would hash the whole file anew for each request's ETag.
    with rclone(protocol, root, root / f"{protocol}.log", cache_seconds=3600) as port:
        ports = processes.Queue()
        relay = processes.Process(target=relay_to, args=(port, ports), daemon=True)
        relay.start()
        try:
            yield ports.get()
        finally:
            relay.kill()


def download(url: str, options: dict, part_bytes: int, threads: int) -> list[bytes]:
    fs, size = fsspec.url_to_fs(url, **options)[0], COUNT * TENSOR_BYTES

    def part(start: int) -> bytes:
        return fs.cat_file(url, start=start, end=min(start + part_bytes, size))

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(part, range(0, size, part_bytes)))


def measure(label: str, prefix: str, options: dict) -> None:
    fetch = partial(download, f"{prefix}.data-00000-of-00001", options)
    ours, *downloads = best_seconds(
        partial(tfckpt.load, prefix, storage_options=options),
        *(partial(fetch, *way) for way in DOWNLOADS),
        rounds=3,
    )
    [one_by_one] = best_seconds(partial(fetch, TENSOR_BYTES, 1), rounds=1)
    work = f"load 1,000 tensors over {label} at 20 ms"
    record_speed(work, ours, min(downloads), "the best concurrent download", at_least=1 / 1.5)
    record_speed(f"{work}, joined", ours, one_by_one, "a request per tensor", at_least=10)


def measure_interrupt(prefix: Path) -> None:
    """An upload is the slowest to end, since it tries to tidy up."""
    with S3() as store:
        words = ["convert", prefix, f"{store.url}/copy", *as_flags(store.options)]
        seconds = interrupted(store, lambda request: len(request.body) > 1e6, words).seconds
    record("Ctrl-C while an upload to S3 stalls", seconds, "s", at_most=1)


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        root, random = Path(scratch), np.random.default_rng(0).random
        tensors = {f"w{n:04d}": random(TENSOR_BYTES // 4, np.float32) for n in range(COUNT)}
        tfckpt.save(root / "bucket/model", tensors)
        with distant("s3", root) as port:
            measure("S3", "s3://bucket/model", s3_options(port))
        with distant("http", root) as port:
            measure("HTTP", f"http://127.0.0.1:{port}/bucket/model", {})
        measure_interrupt(root / "bucket/model")


if __name__ == "__main__":
    main()
