"""The work of `convert` and `verify`, on a cluster."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

import tfckpt
from tfckpt.distributed.cluster import ClusterError, PerProcess, connected, map_on_cluster
from tfckpt.distributed.shards import Workspace
from tfckpt.support.progress import Progress, counter
from tfckpt.writing.save import Destination
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.protocols import ShardPlan
from tfckpt_formats.errors import UnsupportedError, option

Item = TypeVar("Item")
Result = TypeVar("Result")

TASK_BYTES = 256 << 20  # Long against a task's overhead, and short enough to share out evenly.
_MOST_TASKS = 20_000


class ClusterRunner:
    """The twin of `writing.runner.LocalRunner`. Workers open the checkpoint for themselves."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler

    def map(
        self,
        checkpoint: Checkpoint,
        reopen: Callable[[], Checkpoint],
        function: Callable[[Checkpoint, Item], Result],
        items: Iterable[Item],
    ) -> Iterator[Result]:
        return map_on_cluster(self._scheduler, partial(_on_reopened, reopen, function), items)

    def write(
        self,
        checkpoint: Checkpoint,
        reopen: Callable[[], Checkpoint],
        destination: Destination,
        *,
        overwrite: bool,
        progress: Progress,
    ) -> str:
        """Each worker makes the same plan, and writes the shards that it is given."""
        if not destination.format.shard_planning:
            raise UnsupportedError(
                f"{destination.target}: a cluster writes V2 and safetensors, not "
                f"{destination.format.name}. Choose one of those, or leave out "
                f"{option('--scheduler', 'scheduler=')}."
            )
        make_plan = partial(_plan, reopen, destination, TASK_BYTES)
        plan = _plan(lambda: checkpoint, destination, TASK_BYTES)
        on_worker = PerProcess(partial(_agreed, make_plan, _outline(plan)))
        model_files = destination.model_files(checkpoint)
        advance = counter(progress, sum(plan.sizes))
        with (
            connected(self._scheduler) as client,
            on_worker.on(client),
            destination.output(overwrite=overwrite) as output,
        ):
            model_files.require_replaceable(output.staging)
            workspace = Workspace(output.staging.workspace(), destination.sync)
            results = map_on_cluster(
                client, partial(_write_shard, on_worker, workspace), range(len(plan.sizes))
            )
            written = []
            for size, result in zip(plan.sizes, results, strict=True):
                written.append(result)
                advance(size)
            path = plan.commit(output, written)
        model_files.copy(destination.sync)
        return destination.record(path)


def _on_reopened(
    reopen: Callable[[], Checkpoint], function: Callable[[Checkpoint, Item], Result], item: Item
) -> Result:
    with closing(reopen()) as checkpoint:
        return function(checkpoint, item)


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
