"""Load a partitioned embedding across the workers of a Dask cluster, and look rows up.

    python examples/distributed_embedding.py [CHECKPOINT NAME [SCHEDULER]]

Each worker reads its own rows, and only the rows that are asked for ever travel. With no
arguments it starts two workers on this machine, and takes the sample checkpoint.
"""

import sys
from pathlib import Path

import numpy as np
from distributed import Client

from tfckpt import eager
from tfckpt.distributed import RemoteDevice
from tfckpt.eager import ops

SAMPLE = Path(__file__).resolve().parents[1] / "sample_checkpoints" / "v2"


def look_up(client: Client, path: str | Path, name: str, ids: list[int]) -> np.ndarray:
    """Rows of a table that is partitioned along its first axis."""
    workers = eager.ParallelDevice([RemoteDevice(client, worker) for worker in client.nthreads()])
    table = eager.load(path, include=name, device=workers)[name]
    first_row = workers.pack([box.start[0] for box in table.slices])
    row_count = workers.pack([box.shape[0] for box in table.slices])

    # Every worker answers for every id: with the row if it has it, and else with zeros.
    own_ids = eager.constant(ids) - first_row
    is_own = (own_ids >= 0) & (own_ids < row_count)
    rows = table.gather(ops.where(is_own, own_ids, 0))
    rows = ops.where(is_own[:, None], rows, ops.zeros_like(rows))
    return workers.unpack(workers.all_reduce(rows))[0].numpy()


def main(path: str | Path = SAMPLE, name: str = "embedding", scheduler: str | None = None) -> None:
    on_this_machine = {
        "n_workers": 2,
        "host": "127.0.0.1",
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with Client(scheduler) if scheduler else Client(**on_this_machine) as client:
        ids = [7, 99, 50]
        for row_id, row in zip(ids, look_up(client, path, name, ids), strict=True):
            print(row_id, row[:4])


if __name__ == "__main__":
    main(*sys.argv[1:])
