"""Sorting values into buckets, and counting them."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from tfckpt.eager.opdef.registry import INDEX, REAL, Array, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec, same_shape
from tfckpt.eager.ops.common import allocate, checks, ragged_rows
from tfckpt.eager.ops.common.shape_rules import known
from tfckpt.eager.ops.common.sparse_tensors import require_sparse

_COUNT = "int32 int64 float32 float64"


@define("Bucketize(input: T) -> output: int32", T=_COUNT, shape=same_shape, grad=None)
def _bucketize(values: Array, *, boundaries: Sequence[float]) -> Any:
    edges = np.array(boundaries, np.float32)
    if (edges[1:] < edges[:-1]).any():
        raise ValueError("the boundaries must be sorted")
    return edges.searchsorted(values if values.dtype.kind == "f" else values.astype("f4"), "right")


def _define_search(name: str, side: Literal["left", "right"]) -> None:
    @define(
        f"{name}(sorted_inputs: T, values: T) -> output: out_type=int32",
        T=REAL,
        out_type=INDEX,
        shape=lambda edges, values: values.shape,
        grad=None,
        widen=True,
    )
    def search(edges: Array, values: Array) -> Array:
        if edges.ndim != 2 or values.ndim != 2 or len(edges) != len(values):
            raise ValueError("both inputs must be matrices, with the same number of rows")
        found = np.empty(values.shape, np.int64)
        for row, row_edges in enumerate(edges):
            found[row] = row_edges.searchsorted(values[row], side)
        if side == "left":
            found[values != values] = 0  # Nothing is below a NaN, which NumPy sorts last.
        return found


_define_search("LowerBound", "left")
_define_search("UpperBound", "right")


def _count(
    values: Array, size: Array, weights: Array, binary: bool, rows: Any = 0, height: int = 1
) -> Array:
    """A matrix of bins, in which each value is counted in its row."""
    bins = allocate.filled([height, checks.scalar(size, "size")], weights.dtype)
    if (values < 0).any():
        raise ValueError("the values must not be negative")
    if weights.size and weights.shape != values.shape:
        raise ValueError("the weights must be empty, or have the shape of the values")
    counted = values < size
    where = np.broadcast_to(rows, values.shape)[counted], values[counted]
    if binary:
        bins[where] = 1
    else:
        np.add.at(bins, where, weights[counted] if weights.size else 1)
    return bins


@define(
    "Bincount(arr: int32, size: int32, weights: T) -> bins: T",
    T=_COUNT,
    shape=lambda values, size, weights: (known(size),),
)
def _bincount(values: Array, size: Array, weights: Array) -> Any:
    return _count(values, size, weights, binary=False)[0]


def _dense_shape(values: TensorSpec, size: TensorSpec, weights: TensorSpec) -> Shape:
    return None if values.shape is None else (*values.shape[:-1], known(size))


@define(
    "DenseBincount(input: Tidx, size: Tidx, weights: T) -> output: T",
    T=_COUNT,
    Tidx=INDEX,
    shape=_dense_shape,
)
def _dense_bincount(
    values: Array, size: Array, weights: Array, *, binary_output: bool = False
) -> Any:
    if values.ndim < 2:
        return _count(values, size, weights, binary_output)[0]
    checks.require_rank(values, 2, "the input")
    height, _ = allocate.require_room([len(values), 1], np.int64)
    return _count(values, size, weights, binary_output, np.arange(height)[:, None], height)


def _sparse_shape(
    indices: TensorSpec, values: TensorSpec, shape: TensorSpec, size: TensorSpec, _: TensorSpec
) -> Shape:
    return None if shape.value is None else (*known(shape)[:-1][:1], known(size))


@define(
    "SparseBincount(indices: int64, values: Tidx, dense_shape: int64, size: Tidx, weights: T) "
    "-> output: T",
    T=_COUNT,
    Tidx=INDEX,
    shape=_sparse_shape,
)
def _sparse_bincount(
    indices: Array,
    values: Array,
    shape: Array,
    size: Array,
    weights: Array,
    *,
    binary_output: bool = False,
) -> Any:
    require_sparse(indices, values, shape)
    if len(shape) == 1:
        return _count(values, size, weights, binary_output)[0]
    checks.require_below(indices[:, 0], shape[0], "indices")
    return _count(values, size, weights, binary_output, indices[:, 0], shape[0])


@define(
    "RaggedBincount(splits: int64, values: Tidx, size: Tidx, weights: T) -> output: T",
    T=_COUNT,
    Tidx=INDEX,
    shape=lambda splits, values, size, weights: (None, known(size)),
)
def _ragged_bincount(
    splits: Array, values: Array, size: Array, weights: Array, *, binary_output: bool = False
) -> Array:
    rows, _ = ragged_rows.coordinates(ragged_rows.lengths_of(splits, values.size))
    return _count(values, size, weights, binary_output, rows.reshape(values.shape), len(splits) - 1)


@define(
    "HistogramFixedWidth(values: T, value_range: T, nbins: int32) -> out: dtype=int32",
    T=_COUNT,
    dtype=INDEX,
    shape=lambda values, limits, count: (known(count),),
    grad=None,
)
def _histogram(values: Array, limits: Array, nbins: Array) -> Array:
    (count,) = allocate.require_room([checks.scalar(nbins, "nbins")], np.int64)
    low, high = limits.tolist()
    if count < 1 or not low < high or np.isnan(values).any():
        raise ValueError("nbins must be positive, the range must rise, and no value may be NaN")
    bins = (values.astype(np.float64) - low) / ((high - low) / count)
    return np.bincount(bins.clip(0, count - 1).astype(np.int64).ravel(), minlength=count)
