"""Adding rows, as for a larger vocabulary."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from tfckpt.edits.partition import in_boxes
from tfckpt.names.globs import matching
from tfckpt.reading.reader import CheckpointReader, reader_of
from tfckpt.reading.source import Source, checkpoint_of
from tfckpt.support.arguments import by_name, wrong_kind
from tfckpt.tables.moved_rows import RowMap, moved
from tfckpt.tables.strategies import Strategies, with_strategies
from tfckpt.tables.table_edit import TableEdit, boxes_for
from tfckpt_formats.core.boxes import Box, split_evenly
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slices import ComputedSlice
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import InvalidArgumentError, option
from tfckpt_formats.storage import StorageOptions


def resize(
    source: Source,
    rows: Mapping[str, int],
    *,
    strategies: Strategies | None = None,
    storage_options: StorageOptions = None,
) -> CheckpointReader:
    """Add rows to tensors, as for a larger vocabulary.

    Each id keeps its row, and new rows are the mean row. A weight's optimizer slots grow with it,
    by zeros or, where training would divide by those, by the value that the slot started at.

    Args:
        source: A checkpoint's prefix, file, folder or URL; a reader; or arrays by name.
        rows: By glob, the number of rows to have.
        strategies: By glob, "mod" or "div", where no graph tells how ids are spread.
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
    checkpoint = with_strategies(checkpoint_of(source, storage_options=storage_options), strategies)
    wanted = {
        key: count
        for glob, count in checked_rows("rows", rows).items()
        for key in matching(checkpoint, glob)
    }
    edit = TableEdit(checkpoint, wanted)
    wanted = edit.with_slots(wanted)
    for key, count in wanted.items():
        edit.tensors[key] = _grown(edit, edit.tensors[key], count)
    edit.point_out_others(wanted, f"name it in {option('--resize', 'resize=')} too")
    return reader_of(edit.result())


def checked_rows(keyword: str, rows: object) -> dict[str, int]:
    example = "{'embedding': 32000}"
    try:
        return {glob: operator.index(n) for glob, n in by_name(keyword, rows, example).items()}
    except TypeError:
        raise wrong_kind(keyword, rows, example) from None


def _grown(edit: TableEdit, tensor: StoredTensor, rows: int) -> StoredTensor:
    if not (tensor.ndim and tensor.dtype.size and tensor.size and rows >= tensor.shape[0]):
        raise InvalidArgumentError(
            f"{tensor.path}: cannot resize {tensor.name!r}, {tensor.dtype} {list(tensor.shape)}, "
            f"to {rows} rows. Resizing adds rows to numbers that have some."
        )
    old_rows, shape = tensor.shape[0], (rows, *tensor.shape[1:])
    if rows == old_rows:
        return tensor
    new_row, spread = edit.new_rows.of(tensor), edit.spread_of(tensor.name)
    if spread.ways > 1:
        row_map = RowMap.collecting(spread, old_rows).then(RowMap.grown(rows, old_rows))
        row_map = row_map.then(RowMap.dealing(spread, rows))
        return moved(tensor, row_map, boxes_for(tensor, rows, spread), new_row)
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
