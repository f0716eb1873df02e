"""Where the work of `convert` and `verify` is done: in this process, or on a Dask cluster."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from tfckpt.support.progress import Progress
from tfckpt.writing.save import Destination
from tfckpt_formats.core.checkpoint import Checkpoint

if TYPE_CHECKING:
    from tfckpt.distributed.cluster_runner import ClusterRunner

Item = TypeVar("Item")
Result = TypeVar("Result")


class LocalRunner:
    """`reopen` gives the same checkpoint on another machine, so only a cluster needs it."""

    def map(
        self,
        checkpoint: Checkpoint,
        reopen: Callable[[], Checkpoint],
        function: Callable[[Checkpoint, Item], Result],
        items: Iterable[Item],
    ) -> Iterator[Result]:
        return (function(checkpoint, item) for item in items)

    def write(
        self,
        checkpoint: Checkpoint,
        reopen: Callable[[], Checkpoint],
        destination: Destination,
        *,
        overwrite: bool,
        progress: Progress,
    ) -> str:
        return destination.write(checkpoint, overwrite=overwrite, progress=progress)


def runner_for(scheduler: Any) -> LocalRunner | ClusterRunner:
    if scheduler is None:
        return LocalRunner()
    from tfckpt.distributed.cluster_runner import ClusterRunner  # Dask is an extra.

    return ClusterRunner(scheduler)
