"""What the ops on strings, sparse and ragged tensors share.

Rows of uneven length are flat values plus `splits`: row i is `values[splits[i] : splits[i + 1]]`.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from tfckpt.eager.core.limits import check_size
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import Array
from tfckpt.eager.opdef.specs import Shape, TensorSpec
from tfckpt.eager.ops.common.derivatives import reshape_like, run
from tfckpt_formats import dtypes

_as_dtype = cache(dtypes.as_dtype)


def scalar(value: Array, name: str) -> Any:
    if value.size != 1:
        raise ValueError(f"{name} must be a scalar, not of shape {list(value.shape)}")
    return value.item()


def require_rank(value: Array | TensorSpec, rank: int, name: str) -> None:
    if value.shape is not None and len(value.shape) != rank:
        raise ValueError(f"{name} must have rank {rank}, not the shape {list(value.shape)}")


def require_below(indices: Array, bound: Any, name: str) -> None:
    """Refuse indices outside [0, bound), where NumPy would count from the end."""
    outside = indices.astype(np.uint64) >= bound
    if np.count_nonzero(outside):
        first = indices[np.nonzero(outside)[0][0]] if indices.ndim else indices
        raise ValueError(f"{name} has {first.tolist()}, out of bounds for {np.ravel(bound)}")


def require_room(shape: Iterable[Any], dtype: Any) -> tuple[int, ...]:
    """Check a shape that a model asks for, before anything of that size is allocated."""
    sizes = tuple(map(int, shape))
    if sizes and min(sizes) < 0:
        raise ValueError(f"the shape {list(sizes)} has a negative size")
    check_size(sizes, _as_dtype(dtype))
    return sizes


def filled(shape: Iterable[Any], dtype: Any, value: Any = None) -> Array:
    """A new array of `value`, or else of zeros or empty strings."""
    result = np.zeros(require_room(shape, dtype), dtype)
    if value is not None:
        result[...] = value
    elif result.dtype == object:
        result.fill(b"")
    return result


def map_elements(function: Callable[[Any], Any], values: Array, dtype: Any = object) -> Array:
    mapped = map(function, values.ravel().tolist())
    return np.fromiter(mapped, dtype, values.size).reshape(values.shape)


def join(separator: bytes, pieces: Sequence[bytes]) -> bytes:
    check_size([sum(map(len, pieces)) + len(separator) * len(pieces)], dtypes.uint8)
    return separator.join(pieces)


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


def dim(spec: TensorSpec, axis: int) -> int | None:
    """The size of one axis, where it is known."""
    if spec.shape is not None and not -len(spec.shape) <= axis < len(spec.shape):
        raise ValueError(f"the shape {list(spec.shape)} has too few dimensions")
    return None if spec.shape is None else spec.shape[axis]


def known(spec: TensorSpec) -> Any:
    """The value of a constant as Python numbers, else None."""
    return None if spec.value is None else spec.value.tolist()


def with_rows(rows: int | None, spec: TensorSpec) -> Shape:
    return None if spec.shape is None else (rows, *spec.shape[1:])


def splits_shape(rows: int | None) -> Shape:
    return (None if rows is None else rows + 1,)


def sparse_shapes(rank: int | None) -> list[Shape]:
    return [(None, rank), (None,), (rank,)]


def moved_gradient(values: Tensor, g: Tensor, move: Callable[[Tensor], Tensor]) -> Tensor:
    """The gradient of an op that only moves, repeats or drops elements.

    `move` applies the op to the elements' numbers, which shows where each result came from.
    It marks a result that came from elsewhere with -1.
    """
    size = run("Size", values)
    sources = move(reshape_like(run("Range", 0, size, 1), values))
    return reshape_like(run("UnsortedSegmentSum", g, sources, size), values)
