"""Rows of uneven length, as flat values plus `splits`.

Row i is `values[splits[i] : splits[i + 1]]`.
"""

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from tfckpt.eager.core.limits import check_size
from tfckpt.eager.opdef.specs import Array, Shape
from tfckpt.eager.ops.common.allocate import filled
from tfckpt.eager.ops.common.checks import require_rank
from tfckpt_formats import dtypes


def flatten(rows: Sequence[Collection[Any]], dtype: Any) -> tuple[Array, Array]:
    """The values of uneven rows, and each row's length."""
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    return np.fromiter(itertools.chain.from_iterable(rows), dtype), lengths


def splits_of(lengths: Array) -> Array:
    splits = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=splits[1:])
    return splits


def lengths_of(splits: Array, total: int) -> Array:
    """The length of each row, once the splits are found to cover `total` values."""
    require_rank(splits, 1, "row splits")
    lengths = np.diff(splits).astype(np.int64)
    if not splits.size or splits[0] != 0 or splits[-1] != total or (lengths < 0).any():
        raise ValueError(f"row splits must rise from 0 to the number of values, {total}")
    return lengths


def nested_lengths(nested_splits: list[Array], values: Array) -> list[Array]:
    """The lengths of the rows in each dimension of a ragged tensor."""
    totals = [*(len(splits) - 1 for splits in nested_splits[1:]), len(np.atleast_1d(values))]
    return list(map(lengths_of, nested_splits, totals))


def uniform_lengths(shape: Sequence[int]) -> list[Array]:
    """The same for a dense tensor."""
    return [filled(shape[:axis], np.int64, shape[axis]).ravel() for axis in range(1, len(shape))]


def rows_of(values: Array, splits: Array) -> list[list[Any]]:
    require_rank(values, 1, "the values")
    lengths_of(splits, len(values))
    items = values.tolist()
    return [items[start:stop] for start, stop in itertools.pairwise(splits.tolist())]


def coordinates(lengths: Array) -> tuple[Array, Array]:
    """The row and the column of each value, for rows of these lengths."""
    check_size([int(lengths.sum(dtype=np.float64))], dtypes.int64)
    rows = np.arange(len(lengths)).repeat(lengths)
    return rows, np.arange(len(rows)) - (lengths.cumsum() - lengths)[rows]


def splits_shape(rows: int | None) -> Shape:
    return (None if rows is None else rows + 1,)
