"""`convert` on a cluster. Each worker makes the same plan, and writes the shards it is given."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import tfckpt
from tfckpt.distributed.cluster import ClusterError, PerProcess, connected, map_on_cluster
from tfckpt.distributed.shards import Workspace
from tfckpt.support.progress import Progress, counter
from tfckpt.writing.save import Destination
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.protocols import ShardPlan
from tfckpt_formats.errors import UnsupportedError, option

TASK_BYTES = 256 << 20  # Long against a task's overhead, and short enough to share out evenly.
_MOST_TASKS = 20_000


def write_on_cluster(
    scheduler: Any,
    build: Callable[[], Checkpoint],
    destination: Destination,
    *,
    overwrite: bool,
    progress: Progress = None,
) -> str:
    """`Destination.write` of the checkpoint that `build` makes on any machine."""
    if not destination.format.shard_planning:
        raise UnsupportedError(
            f"{destination.target}: a cluster writes V2 and safetensors, not "
            f"{destination.format.name}. Choose one of those, or leave out "
            f"{option('--scheduler', 'scheduler=')}."
        )
    make_plan = partial(_plan, build, destination, TASK_BYTES)
    plan = make_plan()
    on_worker = PerProcess(partial(_agreed, make_plan, _outline(plan)))
    advance = counter(progress, sum(plan.sizes))
    with (
        connected(scheduler) as client,
        on_worker.on(client),
        destination.output(overwrite=overwrite) as output,
    ):
        workspace = Workspace(output.staging.workspace(), destination.sync)
        results = map_on_cluster(
            client, partial(_write_shard, on_worker, workspace), range(len(plan.sizes))
        )
        written = []
        for size, result in zip(plan.sizes, results, strict=True):
            written.append(result)
            advance(size)
        path = plan.commit(output, written)
    return destination.record(path)


def _plan(build: Callable[[], Checkpoint], destination: Destination, task_bytes: int) -> ShardPlan:
    checkpoint = build()
    task_bytes = max(task_bytes, checkpoint.nbytes // _MOST_TASKS)
    return destination.format.shard_plan(
        checkpoint, destination.target, destination.max_shard_size, task_bytes
    )


def _outline(plan: ShardPlan) -> tuple[str, int]:
    return tfckpt.__version__, zlib.crc32(repr(plan.sizes).encode())


def _agreed(make_plan: Callable[[], ShardPlan], clients_outline: tuple[str, int]) -> ShardPlan:
    plan = make_plan()
    if _outline(plan) != clients_outline:
        raise ClusterError(
            "a worker plans other shards than the client. Give all the same version of tfckpt, "
            "and the same files under the source's path."
        )
    return plan


def _write_shard(plan: PerProcess[ShardPlan], workspace: Workspace, number: int) -> tuple[str, Any]:
    return workspace.write(partial(plan.get().fill, number))
