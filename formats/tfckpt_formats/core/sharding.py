"""Which slice goes to which file, and in which order."""

from collections.abc import Iterator
from typing import TypeAlias

from tfckpt_formats import limits
from tfckpt_formats.core.boxes import cut_in_order
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.slices import StoredSlice
from tfckpt_formats.core.stored_tensor import StoredTensor, WindowSlice

Shard: TypeAlias = list[tuple[StoredTensor, StoredSlice]]

# TensorFlow restores other dtypes only in the very slices stored, and aborts past this rank.
_JOINABLE = {
    *("float32", "float64", "bfloat16", "complex64", "complex128", "bool"),
    *("int8", "int16", "int32", "int64", "uint8", "qint8", "quint8", "qint32", "int4", "uint4"),
}
_MOST_JOINABLE_RANK = 8


def tensorflow_can_join(tensor: StoredTensor) -> bool:
    """Whether TensorFlow can restore it from a V2 bundle in slices other than those stored."""
    return tensor.dtype.name in _JOINABLE and tensor.ndim <= _MOST_JOINABLE_RANK


def placed_slices(checkpoint: Checkpoint, max_shard_size: int | None) -> list[Shard]:
    """The slices of each file: as they were stored, or filled up to a size."""
    tensors = list(checkpoint.tensors.values())
    if max_shard_size is not None:
        tensors = [cut_to_fit(tensor, max_shard_size) for tensor in tensors]
    ordered = [(tensor, part) for tensor in tensors for part in tensor.slices]
    ordered.sort(key=lambda pair: (pair[1].shard, pair[1].order))
    if max_shard_size is not None:
        return filled_up_to(ordered, max_shard_size)
    shards: list[Shard] = [[] for _ in range(checkpoint.shard_count)]
    for pair in ordered:
        shards[min(pair[1].shard, len(shards) - 1)].append(pair)
    return shards


def cut_to_fit(tensor: StoredTensor, most_bytes: int) -> StoredTensor:
    """The tensor with no slice over a size, unless TensorFlow could then not restore it."""
    if not tensorflow_can_join(tensor) or all(p.nbytes <= most_bytes for p in tensor.slices):
        return tensor
    limits.require_within(tensor.nbytes // most_bytes, limits.MAX_SHARDS, "the number of shards")
    slices = [piece for part in tensor.slices for piece in _pieces(tensor, part, most_bytes)]
    limits.require_within(len(slices), limits.MAX_SLICES, f"the slice count of {tensor.name!r}")
    return StoredTensor(tensor.name, tensor.dtype, tensor.shape, slices, tensor.path)


def _pieces(tensor: StoredTensor, part: StoredSlice, most_bytes: int) -> Iterator[StoredSlice]:
    boxes = list(cut_in_order(part.box, max(1, most_bytes // tensor.dtype.size)))
    if len(boxes) < 2:
        yield part
    else:
        yield from (WindowSlice(tensor, box).laid_out_like(part) for box in boxes)


def filled_up_to(ordered: Shard, most_bytes: int) -> list[Shard]:
    shards: list[Shard] = [[]]
    filled = 0
    for tensor, part in ordered:
        if filled and filled + part.nbytes > most_bytes:
            shards.append([])
            filled = 0
        shards[-1].append((tensor, part))
        filled += part.nbytes
    limits.require_within(len(shards), limits.MAX_SHARDS, "the number of shards")
    return shards
