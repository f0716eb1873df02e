"""Cutting a pass over a whole checkpoint into batches of work."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from tfckpt.support.progress import Progress, require_progress
from tfckpt_formats import limits
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import CheckpointError
from tfckpt_formats.storage import File

Item = TypeVar("Item")

_MOST_ITEMS = 4096


def batched(
    items: Iterable[Item], size: Callable[[Item], int], most_bytes: int
) -> Iterator[list[Item]]:
    """Runs of items that stay within a size, unless one alone is larger."""
    batch: list[Item] = []
    filled = 0
    for item in items:
        nbytes = size(item)
        if batch and (filled + nbytes > most_bytes or len(batch) == _MOST_ITEMS):
            yield batch
            batch, filled = [], 0
        batch.append(item)
        filled += nbytes
    if batch:
        yield batch


def stage(progress: Progress, position: int, count: int) -> Progress:
    """The progress of one of several passes, each taken to be as long as this one.

    The passes share one total, so that a checkpoint's bytes are counted once.
    """
    if progress is None:
        return None
    require_progress(progress)
    return lambda done, total: progress((position * total + done) // count, total)


def require_bounded(tensors: Iterable[StoredTensor]) -> None:
    """Refuse entries that share their bytes so often that a pass over them would not end."""
    claimed: Counter[File] = Counter()
    for tensor in tensors:
        for part in tensor.slices:
            # A slice that is missing or cut off will be refused by itself, and cheaply.
            with suppress(CheckpointError):
                if (claim := part._claim()) and claim[1]:
                    part.check()
                    claimed[claim[0]] += claim[1]
    for file, total in claimed.items():
        what = f"{file.path}: the number of bytes that its entries claim together"
        limits.require_within(total, limits.most_expanded(file.size), what)
