"""`convert` on a cluster. Each worker makes the same plan, and writes the shards it is given."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import tfckpt
from tfckpt.distributed.cluster import ClusterError, PerProcess, connected, map_on_cluster
from tfckpt.distributed.shards import Sums, Workspace, commit_bundle, write_slices
from tfckpt.support.progress import Progress, counter
from tfckpt.writing.save import Destination
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.sharding import Shard, filled_up_to, placed_slices
from tfckpt_formats.errors import UnsupportedError
from tfckpt_formats.interchange import safetensors
from tfckpt_formats.interchange.sharded import write as shard_writing
from tfckpt_formats.registry import Output
from tfckpt_formats.storage import Location, StagedFile

TASK_BYTES = 256 << 20  # Long against a task's overhead, and short enough to share out evenly.
_MOST_TASKS = 20_000


class _BundlePlan:
    def __init__(self, checkpoint: Checkpoint, destination: Destination, task_bytes: int) -> None:
        self._shards = placed_slices(checkpoint, destination.max_shard_size)
        if destination.max_shard_size is None:
            # One worker writes one file, so a large one becomes several, of whole slices.
            most = max(task_bytes, checkpoint.nbytes // _MOST_TASKS)
            self._shards = [piece for shard in self._shards for piece in filled_up_to(shard, most)]
        self.sizes = list(map(_size_of, self._shards))

    def fill(self, number: int, file: StagedFile, output: Output) -> Sums:
        return write_slices([part for _, part in self._shards[number]], file, output)

    def commit(self, output: Output, written: list[tuple[str, Sums]]) -> Location:
        return commit_bundle(output, self._shards, written)


def _size_of(shard: Shard) -> int:
    return sum(part.nbytes for _, part in shard)


class _SafetensorsPlan:
    def __init__(self, checkpoint: Checkpoint, destination: Destination, task_bytes: int) -> None:
        packed = safetensors.packed(checkpoint)
        self._named = shard_writing.plan(packed, destination.target, destination.max_shard_size)
        self._shards = list(self._named.values())
        self.sizes = [sum(each.tensor.nbytes for each in shard.members) for shard in self._shards]

    def fill(self, number: int, file: StagedFile, output: Output) -> Sums:
        safetensors.write_file(self._shards[number], file.stream, output.advance)
        return []

    def commit(self, output: Output, written: list[tuple[str, Sums]]) -> Location:
        files = [output.staging.adopt(name) for name, _ in written]
        return shard_writing.publish(output.target, output.staging, self._named, files)


_Plan = _BundlePlan | _SafetensorsPlan
_PLANS: dict[str, type[_Plan]] = {"v2": _BundlePlan, "safetensors": _SafetensorsPlan}


def write_on_cluster(
    scheduler: Any,
    build: Callable[[], Checkpoint],
    destination: Destination,
    *,
    overwrite: bool,
    progress: Progress = None,
) -> str:
    """`Destination.write` of the checkpoint that `build` makes on any machine."""
    if destination.format.name not in _PLANS:
        raise UnsupportedError(
            f"{destination.target}: a cluster writes V2 and safetensors, not "
            f"{destination.format.name}. Choose one of those, or leave out --scheduler."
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


def _plan(build: Callable[[], Checkpoint], destination: Destination, task_bytes: int) -> _Plan:
    return _PLANS[destination.format.name](build(), destination, task_bytes)


def _outline(plan: _Plan) -> tuple[str, int]:
    return tfckpt.__version__, zlib.crc32(repr(plan.sizes).encode())


def _agreed(make_plan: Callable[[], _Plan], clients_outline: tuple[str, int]) -> _Plan:
    plan = make_plan()
    if _outline(plan) != clients_outline:
        raise ClusterError(
            "a worker plans other shards than the client. Give all the same version of tfckpt, "
            "and the same files under the source's path."
        )
    return plan


def _write_shard(plan: PerProcess[_Plan], workspace: Workspace, number: int) -> tuple[str, Sums]:
    return workspace.write(partial(plan.get().fill, number))
