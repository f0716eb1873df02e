"""Cutting tensors into slices, and joining them."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from tfckpt.names.globs import matching
from tfckpt.reading.reader import CheckpointReader, reader_of
from tfckpt.reading.source import Source, checkpoint_of
from tfckpt.support.arguments import by_name
from tfckpt_formats.core.boxes import Box, split_evenly
from tfckpt_formats.core.stored_tensor import StoredTensor, WindowSlice
from tfckpt_formats.errors import InvalidArgumentError, some_of
from tfckpt_formats.limits import MAX_SLICES, require_within
from tfckpt_formats.storage import StorageOptions

# By glob: a count of slices along axis 0, a count and an axis, or the text "N[:AXIS]".
Partitions: TypeAlias = Mapping[str, int | str | tuple[int, int]]


def partition(
    source: Source, partitions: Partitions, *, storage_options: StorageOptions = None
) -> CheckpointReader:
    """Cut tensors into slices, sized as TensorFlow's partitioners do, or join them.

    Args:
        source: A checkpoint's prefix, file, folder or URL; a reader; or arrays by name.
        partitions: By glob, a count of slices along axis 0, or a count and an axis. 1 joins.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Returns:
        A reader of the result, for `save`, `load` or another edit.

    Raises:
        NotFoundError: A glob matches nothing.
        InvalidArgumentError: No tensor that a glob matches has that axis.

    Example:
        >>> cut = tfckpt.partition("sample_checkpoints/v2", {"embedding*": 8, "*/kernel": (2, 1)})
        >>> len(cut["embedding"].slices)
        8
    """
    checkpoint = checkpoint_of(source, storage_options=storage_options)
    tensors = dict(checkpoint.tensors)
    for glob, spec in checked_partitions(partitions).items():
        count, axis = _parsed(glob, spec)
        matched = [checkpoint.tensors[key] for key in matching(checkpoint, glob)]
        fitting = [
            tensor
            for tensor in matched
            if tensor.dtype.is_numpy_compatible
            and (count == 1 or -tensor.ndim <= axis < tensor.ndim)
        ]
        if not fitting:
            names = some_of(tensor.name for tensor in matched)
            raise InvalidArgumentError(
                f"{checkpoint.path}: there is no axis {axis} to cut in {names}"
            )
        tensors |= {tensor.name: _cut(tensor, count, axis) for tensor in fitting}
    return reader_of(checkpoint.holding(tensors.values()))


def checked_partitions(partitions: object) -> dict[str, object]:
    return by_name("partitions", partitions, "{'embedding': 4}, or {'kernel': (4, 1)} for axis 1")


def _parsed(glob: str, spec: object) -> tuple[int, int]:
    text = ":".join(map(str, spec)) if isinstance(spec, tuple | list) else str(spec)
    typed = re.fullmatch(r"\s*(\d+)\s*(?::\s*(-?\d+)\s*)?", text)
    if not typed or not int(typed[1]):
        raise InvalidArgumentError(
            f"cannot partition {glob!r} as {spec!r}. Give a count of 1 or more, as in 4, "
            "or a count and an axis, as in 4:1."
        )
    require_within(int(typed[1]), MAX_SLICES, f"the number of slices asked for {glob!r}")
    return int(typed[1]), int(typed[2] or 0)


def _cut(tensor: StoredTensor, count: int, axis: int) -> StoredTensor:
    whole = Box.whole(tensor.shape)
    count = min(count, tensor.shape[axis]) if count > 1 else 1
    return in_boxes(
        tensor, split_evenly(whole, count, axis % tensor.ndim) if count > 1 else [whole]
    )


def in_boxes(tensor: StoredTensor, boxes: Sequence[Box]) -> StoredTensor:
    """The same values in other slices, spread over the files that held the old ones."""
    old = tensor.slices
    slices = [WindowSlice(tensor, box) for box in boxes]
    for position, part in enumerate(slices if old else ()):
        part.laid_out_like(old[position * len(old) // len(slices)])
    return StoredTensor(tensor.name, tensor.dtype, tensor.shape, slices, tensor.path)
