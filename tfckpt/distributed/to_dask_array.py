"""A stored tensor as a Dask array."""

from functools import partial
from itertools import pairwise
from math import prod
from typing import Any

import dask.array
import numpy as np

from tfckpt.distributed.cluster import PerProcess
from tfckpt.reading.reader import CheckpointReader, load_checkpoint
from tfckpt.reading.source import checkpoint_of
from tfckpt_formats import limits
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.storage import PathLike, StorageOptions


def to_dask(
    path: PathLike | CheckpointReader,
    name: str,
    *,
    chunks: Any = None,
    verify: bool = True,
    storage_options: StorageOptions = None,
) -> Any:
    """Give a stored tensor as a Dask array, whose chunks are read by the workers that need them.

    Args:
        path: A checkpoint's prefix, file, folder or URL, or a reader of one.
        name: A key, or a variable's own name.
        chunks: One of Dask's forms, such as "auto". By default each stored slice is a chunk.
        verify: Whether reads check the stored checksums.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Returns:
        The lazy array.

    Raises:
        NotFoundError: There is no such checkpoint or tensor.

    Example:
        >>> tfckpt.distributed.to_dask("sample_checkpoints/v2", "embedding").chunks
        ((25, 25, 25, 25), (16,))
    """
    if not isinstance(path, CheckpointReader):
        with load_checkpoint(path, verify=verify, storage_options=storage_options) as reader:
            return to_dask(reader, name, chunks=chunks)
    tensor = path[name]
    tensor.check()
    source = _Source(PerProcess(partial(checkpoint_of, path)), tensor)
    return dask.array.from_array(
        source,
        chunks=_chunks_of(tensor) if chunks is None else chunks,
        name=f"read-tensor-{source.checkpoint.token}",
        meta=np.empty((0,) * tensor.ndim, source.dtype),
        fancy=False,
        inline_array=True,
    )


def _chunks_of(tensor: StoredTensor) -> tuple[tuple[int, ...], ...]:
    """The coarsest grid that cuts wherever a slice ends."""
    boxes = [part.box for part in tensor.slices if part.box.size]
    chunks = []
    for axis, size in enumerate(tensor.shape):
        edges = sorted({0, size, *(box.start[axis] for box in boxes)})
        chunks.append(tuple(stop - start for start, stop in pairwise(edges)) or (0,))
    what = f"{tensor.path}: the number of chunks of {tensor.name!r}"
    limits.require_within(prod(map(len, chunks)), limits.MAX_SLICES, what)
    return tuple(chunks)


class _Source:
    """What Dask needs of an array, in a few hundred bytes."""

    def __init__(self, checkpoint: PerProcess[Checkpoint], tensor: StoredTensor) -> None:
        self.checkpoint, self.name = checkpoint, tensor.name
        self.shape, self.ndim, self.dtype = tensor.shape, tensor.ndim, tensor.dtype.numpy

    def __getitem__(self, index: Any) -> Array:
        return np.asarray(self.checkpoint.get().tensor(self.name)[index], self.dtype)
