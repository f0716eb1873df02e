"""Saving Dask arrays: each chunk becomes a slice, written by the worker that computes it."""

import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from itertools import accumulate, product
from typing import Any

import dask
import dask.array
import numpy as np

from tfckpt.distributed.cluster import connected, losses_explained
from tfckpt.distributed.shards import Workspace
from tfckpt.reading.from_arrays import as_array, stored_tensor
from tfckpt.writing.save import Destination
from tfckpt_formats import limits
from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.sharding import Shard, filled_up_to, tensorflow_can_join
from tfckpt_formats.core.slices import ArraySlice, StoredSlice
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import InvalidArgumentError, UnsupportedError
from tfckpt_formats.registry import Format
from tfckpt_formats.storage import PathLike, StorageOptions, location_of

_SHARED_SHARD_BYTES = 32 << 20  # Small arrays of one chunk share a file, and so a task.
_MOST_JOINED_BYTES = 256 << 20


def save(
    path: PathLike,
    arrays: Mapping[str, Any],
    *,
    scheduler: Any = None,
    sync: bool = True,
    update_state: bool = False,
    keep_last: int | None = None,
    storage_options: StorageOptions = None,
) -> str:
    """Write Dask arrays as one V2 checkpoint. Their data never comes to this process.

    Args:
        path: The prefix or URL to write, which every worker must reach.
        arrays: Values by name. Each chunk of a Dask array becomes a slice. Other values are written
            from here, as `tfckpt.save` would.
        scheduler: A cluster's address or client. By default Dask chooses, as for `compute`.
        sync: Whether to wait until the files are on the disk, so that they survive a power cut.
        update_state: Make this the latest checkpoint in its folder's state file.
        keep_last: Update the state file, and delete all but so many of the checkpoints it lists.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Returns:
        The path to open.

    Raises:
        UnsupportedError: The path's suffix is that of another format.
        StorageError: The cluster cannot be reached, or keeps losing workers.

    Example:
        >>> embedding = tfckpt.distributed.to_dask("sample_checkpoints/v2", "embedding")
        >>> tfckpt.distributed.save("halved.ckpt", {"embedding": embedding / 2})
        'halved.ckpt'
    """
    target = location_of(path, storage_options)
    destination = Destination(target, None, None, sync, update_state, keep_last)
    if not destination.format.slice_writing:
        raise UnsupportedError(
            f"{target}: Dask arrays are saved as V2, not {destination.format.name}. "
            "Save them under a plain prefix, and then `tfckpt convert --scheduler` that."
        )
    lazy = [_LazyTensor(name, value) for name, value in arrays.items() if _is_lazy(value)]
    at_hand = [
        stored_tensor(name, np.empty(value.shape, value.dtype) if _is_dask(value) else value)
        for name, value in arrays.items()
        if not _is_lazy(value)
    ]
    given = Checkpoint({tensor.name: tensor for tensor in (*lazy, *at_hand)})
    checkpoint = destination.completed(given)
    destination.require_holds(checkpoint)
    destination.warn_of_notes(checkpoint)
    at_hand = [each for each in checkpoint.tensors.values() if not isinstance(each, _LazyTensor)]
    shards, writer = _shards_of(lazy), destination.format.slice_writer()
    cluster = nullcontext() if scheduler is None else connected(scheduler)
    with cluster as client, destination.output(overwrite=True) as output:
        workspace = Workspace(output.staging.workspace(), sync)
        with losses_explained():
            tasks = [_task(destination.format, workspace, shard) for shard in shards]
            written = list(dask.compute(*tasks, scheduler=client))
        if at_hand or not shards:
            shards.append([(tensor, part) for tensor in at_hand for part in tensor.slices])
            written.append(
                workspace.write(partial(writer.write_slices, [p for _, p in shards[-1]]))
            )
        saved = writer.commit_slices(output, shards, written)
    return destination.record(saved)


def _is_dask(value: object) -> bool:
    return isinstance(value, dask.array.Array)


def _is_lazy(value: Any) -> bool:
    return _is_dask(value) and 0 not in value.shape


class _LazyTensor(StoredTensor):
    """The layout of a Dask array, with the delayed chunk of each slice."""

    def __init__(self, name: str, array: Any) -> None:
        dtype = stored_tensor(name, np.empty(0, array.dtype)).dtype
        if np.isnan(array.size):
            raise InvalidArgumentError(
                f"tensor {name!r}: its shape is unknown. Call its compute_chunk_sizes() first."
            )
        super().__init__(name, dtype, tuple(map(int, array.shape)), (), "the given arrays")
        if array.npartitions > 1 and not tensorflow_can_join(self):
            array = self._restorable(array)
        edges = (zip(accumulate(sizes, initial=0), sizes, strict=False) for sizes in array.chunks)
        boxes = (
            Box(tuple(int(start) for start, _ in spans), tuple(int(size) for _, size in spans))
            for spans in product(*edges)
        )
        pairs = zip(boxes, array.to_delayed().ravel(), strict=True)
        self.blocks = {box: block for box, block in pairs if box.size}
        self._slices = [StoredSlice(name, dtype, box) for box in self.blocks]

    def _restorable(self, array: Any) -> Any:
        if array.nbytes <= _MOST_JOINED_BYTES:
            return array.rechunk(-1)
        warnings.warn(
            f"tensor {self.name!r}: TensorFlow can restore this {self.dtype} tensor only in the "
            "very slices that are saved. For one piece, save its rechunk(-1).",
            stacklevel=4,
        )
        return array


def _shards_of(tensors: list[_LazyTensor]) -> list[Shard]:
    whole: Shard = [(tensor, tensor.slices[0]) for tensor in tensors if not tensor.partitioned]
    shards: list[Shard] = [[(t, part)] for t in tensors if t.partitioned for part in t.slices]
    shards += filled_up_to(whole, _SHARED_SHARD_BYTES) if whole else []
    what = "the number of chunks, which `rechunk` can lower,"
    limits.require_within(len(shards), limits.MAX_SHARDS - 1, what)
    return shards


def _task(format: Format, workspace: Workspace, shard: Shard) -> Any:
    blocks = [tensor.blocks[part.box] for tensor, part in shard if isinstance(tensor, _LazyTensor)]
    write = partial(_write_blocks, format, workspace, [part for _, part in shard])
    return dask.delayed(write, name="write-shard", pure=False)(*blocks)


def _write_blocks(
    format: Format, workspace: Workspace, places: list[StoredSlice], *blocks: Any
) -> tuple[str, Any]:
    slices: list[StoredSlice] = []
    for place, block in zip(places, blocks, strict=True):
        value, dtype = as_array(place.name, block)
        if (dtype, value.shape) != (place.dtype, place.shape):
            raise InvalidArgumentError(
                f"tensor {place.name!r}: its chunk {place.box} came out as {dtype} "
                f"{list(value.shape)}, not the {place.dtype} {list(place.shape)} that it declares"
            )
        slices.append(ArraySlice(place.name, dtype, place.start, value))
    return workspace.write(partial(format.slice_writer().write_slices, slices))
