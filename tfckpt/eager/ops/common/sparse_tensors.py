"""A sparse tensor is three arrays: indices [count, rank], values [count] and a shape [rank]."""

import numpy as np

from tfckpt.eager.opdef.specs import Array, Shape
from tfckpt.eager.ops.common.ragged_rows import coordinates


def as_sparse(values: Array, lengths: Array) -> tuple[Array, Array, Array]:
    """Uneven rows as the indices, values and dense shape of a sparse matrix."""
    indices = np.empty((len(values), 2), np.int64)
    indices[:, 0], indices[:, 1] = coordinates(lengths)
    return indices, values, np.array([len(lengths), lengths.max(initial=0)])


def is_rising(values: Array, *, strictly: bool) -> bool:
    falls = values[1:] <= values[:-1] if strictly else values[1:] < values[:-1]
    return not np.count_nonzero(falls)


def require_sparse(indices: Array, values: Array, shape: Array) -> None:
    if values.ndim != 1 or shape.ndim != 1 or indices.shape != (len(values), len(shape)):
        raise ValueError(
            "a sparse tensor is indices [count, rank], values [count] and a shape [rank], not "
            f"{list(indices.shape)}, {list(values.shape)} and {list(shape.shape)}"
        )


def sparse_shapes(rank: int | None) -> list[Shape]:
    return [(None, rank), (None,), (rank,)]
