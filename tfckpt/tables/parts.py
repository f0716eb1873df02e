"""Joining tensors end to end, such as the parts of a variable that are saved as `NAME/part_N`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from tfckpt.names.table_names import PART
from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.read_plan import Array, ReadPlan
from tfckpt_formats.core.slices import CHUNK_BYTES, StoredSlice
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import InvalidArgumentError, some_of

if TYPE_CHECKING:
    from tfckpt_formats.core.file_slice import FileSlice


def concatenated(name: str, tensors: Sequence[StoredTensor], axis: int = 0) -> StoredTensor:
    """One tensor with the slices of them all."""
    first = tensors[0]
    if len(tensors) == 1:
        return first.renamed(name)
    kinds = {(t.dtype, t.ndim, t.shape[:axis], t.shape[axis + 1 :]) for t in tensors}
    if len(kinds) > 1 or not 0 <= axis < first.ndim:
        raise InvalidArgumentError(
            f"{first.path}: {some_of(t.name for t in tensors)} cannot be joined along axis {axis}, "
            "since they lack it or differ in dtype or on another axis. `tfckpt ls` shows how."
        )
    slices: list[StoredSlice] = []
    size = 0
    for tensor in tensors:
        slices += (_ShiftedSlice(part, axis, size) for part in tensor.slices if part.box.size)
        size += tensor.shape[axis]
    shape = (*first.shape[:axis], size, *first.shape[axis + 1 :])
    return StoredTensor(name, first.dtype, shape, slices or first.slices, first.path)


def joined_parts(
    checkpoint: Checkpoint, name: str, keys: Sequence[str], axis: int | None = None
) -> StoredTensor:
    """By default along the axis on which the parts differ, or else along the first."""
    numbers = [int(part[1]) for key in keys if (part := PART.search(key))]
    if lacking := [place for place, number in enumerate(numbers) if place != number]:
        raise InvalidArgumentError(
            f"{checkpoint.path}: part_{lacking[0]} of {name!r} is missing. "
            "If workers saved it apart, unite them with `tfckpt merge`."
        )
    tensors = [checkpoint.tensors[key] for key in keys]
    sizes = enumerate(zip(*(tensor.shape for tensor in tensors), strict=False))
    uneven = next((each for each, lengths in sizes if len(set(lengths)) > 1), None)
    return concatenated(
        name, tensors, (axis or 0) % max(1, tensors[0].ndim) if uneven is None else uneven
    )


def replacing(
    checkpoint: Checkpoint, new: Mapping[tuple[str, ...], Sequence[StoredTensor]]
) -> Checkpoint:
    """The checkpoint with other tensors in the place of each group of keys."""
    by_first = {keys[0]: tensors for keys, tensors in new.items()}
    gone = {key for keys in new for key in keys}
    return checkpoint.holding(
        tensor
        for key, old in checkpoint.tensors.items()
        for tensor in (by_first.get(key, ()) if key in gone else [old])
    )


class _ShiftedSlice(StoredSlice):
    __slots__ = ("_inner",)

    def __init__(self, inner: StoredSlice, axis: int, shift: int) -> None:
        box = inner.box.along(axis, inner.start[axis] + shift, inner.shape[axis])
        super().__init__(inner.name, inner.dtype, box)
        self._inner = inner
        self.shard, self.order = inner.shard, inner.order

    @property
    def nbytes(self) -> int:
        return self._inner.nbytes

    def check(self) -> None:
        self._inner.check()

    def plan_read(self, plan: ReadPlan, out: Array, start: Shape) -> None:
        self._inner.plan_read(plan, out, start)

    def chunks(self, most_bytes: int = CHUNK_BYTES) -> Iterator[Array]:
        return self._inner.chunks(most_bytes)

    def in_file(self) -> FileSlice | None:
        return self._inner.in_file()
