"""Adding rows, as for a larger vocabulary."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from functools import cache, partial

import numpy as np

from tfckpt.edits.partition import in_boxes
from tfckpt.names.globs import matching
from tfckpt.names.optimizer_state import optimizer_keys
from tfckpt.names.slots import companions
from tfckpt.reading.reader import CheckpointReader, reader_of
from tfckpt.reading.source import Source, checkpoint_of
from tfckpt.support.arguments import by_name, wrong_kind
from tfckpt_formats.core.boxes import Box, cut_in_order, split_evenly
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slices import CHUNK_BYTES, ComputedSlice, allocate
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import InvalidArgumentError, option, some_of
from tfckpt_formats.storage import StorageOptions


def resize(
    source: Source, rows: Mapping[str, int], *, storage_options: StorageOptions = None
) -> CheckpointReader:
    """Add rows to tensors, as for a larger vocabulary.

    New rows are the mean row. A weight's optimizer slots grow with it, by zeros.

    Args:
        source: A checkpoint's prefix, file, folder or URL; a reader; or arrays by name.
        rows: By glob, the number of rows to have.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Returns:
        A reader of the result, for `save`, `load` or another edit.

    Raises:
        NotFoundError: A glob matches nothing.
        InvalidArgumentError: A tensor has more rows than that, or none, or is not of numbers.

    Example:
        >>> tfckpt.resize("sample_checkpoints/v2", {"embedding": 120})["embedding/Adam"].shape
        (120, 16)
    """
    checkpoint = checkpoint_of(source, storage_options=storage_options)
    tensors = dict(checkpoint.tensors)
    wanted = {
        key: count
        for glob, count in checked_rows("rows", rows).items()
        for key in matching(checkpoint, glob)
    }
    zeroed, unclear = optimizer_keys(checkpoint), []
    for key, weights, is_average in companions(checkpoint):
        counts = {wanted.get(w) for w in weights if tensors[w].shape[:1] == tensors[key].shape[:1]}
        if len(counts) > 1 and key not in wanted:
            unclear.append(key)
        elif count := next(iter(counts), None):
            wanted.setdefault(key, count)
        if is_average:
            zeroed.discard(key)
    if unclear:
        raise InvalidArgumentError(
            f"{checkpoint.path}: it does not say whether {some_of(unclear)} belong to a resized "
            "weight or to another of that shape. Give each its rows too, or strip the "
            f"optimizer ({option('--strip-optimizer', 'strip_optimizer')})."
        )
    for key, count in wanted.items():
        tensors[key] = _grown(tensors[key], count, key in zeroed)
    return reader_of(checkpoint.holding(tensors.values()))


def checked_rows(keyword: str, rows: object) -> dict[str, int]:
    example = "{'embedding': 32000}"
    try:
        return {glob: operator.index(n) for glob, n in by_name(keyword, rows, example).items()}
    except TypeError:
        raise wrong_kind(keyword, rows, example) from None


def _grown(tensor: StoredTensor, rows: int, with_zeros: bool) -> StoredTensor:
    if not (tensor.ndim and tensor.dtype.size and tensor.size and rows >= tensor.shape[0]):
        raise InvalidArgumentError(
            f"{tensor.path}: cannot resize {tensor.name!r}, {tensor.dtype} {list(tensor.shape)}, "
            f"to {rows} rows. Resizing adds rows to numbers that have some."
        )
    old_rows, shape = tensor.shape[0], (rows, *tensor.shape[1:])
    if rows == old_rows:
        return tensor
    for part in () if with_zeros else tensor.slices:
        part.expect_rereading()  # For the mean, and for the copy.
    zeros = partial(np.zeros, shape[1:], tensor.dtype.numpy)
    new_row = cache(zeros if with_zeros else partial(_mean_row, tensor))
    added = Box.whole(shape).along(0, old_rows, rows - old_rows)
    extra = ComputedSlice(tensor.name, tensor.dtype, added, partial(_repeated, new_row))
    extra.laid_out_like(tensor.slices[-1])
    longer = StoredTensor(tensor.name, tensor.dtype, shape, [*tensor.slices, extra], tensor.path)
    boxes = tensor.boxes
    if all(box.shape[1:] == shape[1:] for box in boxes):
        # As the same partitioner would cut the larger variable.
        return in_boxes(longer, split_evenly(Box.whole(shape), len(boxes), 0))
    stretched = [
        b.along(0, b.start[0], rows - b.start[0]) if b.stop[0] == old_rows else b for b in boxes
    ]
    return in_boxes(longer, stretched)


def _repeated(row: Callable[[], Array], window: Box) -> Array:
    return np.broadcast_to(row()[window.index[1:]], window.shape)


def _mean_row(tensor: StoredTensor) -> Array:
    """A band of columns at a time, since the sums are wider than the values."""
    row = allocate(tensor.shape[1:], tensor.dtype, tensor.name)
    wide = np.complex128 if tensor.dtype.is_complex else np.float64
    exact = tensor.dtype.is_floating or tensor.dtype.is_complex
    most = CHUNK_BYTES // tensor.dtype.size
    for columns in cut_in_order(Box.whole(row.shape), most):
        band = Box((0, *columns.start), (tensor.shape[0], *columns.shape))
        windows = map(tensor.read, cut_in_order(band, most))
        mean = sum(window.astype(wide).sum(axis=0) for window in windows) / tensor.shape[0]
        columns.view_of(row)[...] = np.asarray(mean if exact else np.rint(mean)).astype(row.dtype)
    return row
