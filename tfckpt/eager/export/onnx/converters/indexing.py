"""Gathers, scatters, segments and diagonals."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from ml_dtypes import finfo

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.export.onnx.converters.table import converts
from tfckpt.eager.export.onnx.layouts import node, nodes, transposed
from tfckpt.eager.export.onnx.shorthand import (
    arange,
    axis_in,
    cast,
    constant,
    dim,
    dims,
    filled,
    flat,
    flat_indices,
    joined,
    like,
    long,
    rank_of,
    reshape,
    scattered,
    segment_count,
    strides_of,
    take,
    true_at,
    where,
)
from tfckpt.eager.export.onnx.symbols import NoConversion
from tfckpt.eager.ops.common.derivatives import run
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType

_REDUCTIONS = {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min"}


@converts("Gather", "GatherV2")
def _gather(x: Tensor, indices: Tensor, axis: Any = None, *, batch_dims: int = 0) -> Tensor:
    along = 0 if axis is None else axis_in(axis)
    indices = indices if indices.dtype is dtypes.int32 else long(indices)
    if not batch_dims:
        return node("Gather", x, indices, axis=along)
    rank, index_rank = rank_of(x), rank_of(indices)
    along, batch = along % rank, batch_dims + index_rank if batch_dims < 0 else batch_dims
    x = transposed(x, list(dict.fromkeys([*range(batch), along, *range(rank)])))
    found = node("GatherND", x, long(indices)[..., None], batch_dims=batch)
    skipped = range(index_rank, index_rank + along - batch)
    order = [*range(batch), *skipped, *range(rank + index_rank - batch - 1)]
    return transposed(found, list(dict.fromkeys(order)))


@converts("GatherNd")
def _gather_nd(x: Tensor, indices: Tensor, *, bad_indices_policy: str = "") -> Tensor:
    _require_checked(bad_indices_policy)
    if indices.shape and indices.shape[-1] == 0:
        return run("BroadcastTo", x, joined(dims(indices)[:-1], dims(x)))
    return node("GatherND", x, long(indices))


def _require_checked(bad_indices_policy: str) -> None:
    if bad_indices_policy == "IGNORE":
        raise NoConversion("ONNX does not ignore bad indices")


def _scatter(
    reduction: str, x: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: str = ""
) -> Tensor:
    _require_checked(bad_indices_policy)
    if indices.ndim == 1 and updates.ndim == x.ndim:  # Old graphs leave out the last axis.
        indices = indices[:, None]
    depth = dim(indices, -1)
    outer = dims(x)[:depth]
    rows = reshape(x, run("Prod", outer, 0), dims(x)[depth:])
    places = flat_indices(indices, outer)
    return reshape(scattered(rows, places, updates, reduction), dims(x))


for _verb, _reduction in {"Update": "none", "Add": "add", "Max": "max", "Min": "min"}.items():
    converts(f"TensorScatter{_verb}")(partial(_scatter, _reduction))


@converts("TensorScatterSub")
def _scatter_sub(x: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: str) -> Tensor:
    return _scatter("add", x, indices, -updates, bad_indices_policy=bad_indices_policy)


@converts("ScatterNd")
def _scatter_nd(indices: Tensor, updates: Tensor, shape: Tensor, **attrs: Any) -> Tensor:
    zeros = filled(long(shape), 0, updates.dtype)
    return _scatter("add", zeros, indices, updates, bad_indices_policy=attrs["bad_indices_policy"])


def _unsorted_segments(kind: str, data: Tensor, ids: Tensor, count: Tensor) -> Tensor:
    if kind in ("Max", "Min"):
        limits = np.iinfo(data.dtype.numpy) if data.dtype.is_integer else finfo(data.dtype.numpy)
        start = limits.min if kind == "Max" else limits.max
    else:
        start = int(kind == "Prod")
    ids, count = long(ids), long(count)
    rest = dims(data)[long(run("Rank", ids)) :]
    # A negative id means to leave the row out, so it goes to a spare segment.
    target = filled(joined(count + 1, rest), start, data.dtype)
    return scattered(target, where(ids < 0, count, ids), data, _REDUCTIONS[kind])[:-1]


def _sorted_segments(kind: str, data: Tensor, ids: Tensor) -> Tensor:
    count = segment_count(ids)
    if kind in ("Sum", "Prod"):
        return _unsorted_segments(kind, data, ids, count)
    result = _unsorted_segments("Sum" if kind == "Mean" else kind, data, ids, count)
    sizes = _unsorted_segments("Sum", run("OnesLike", data), ids, count)
    if kind == "Mean":
        return run("Div", result, run("Maximum", sizes, 1))
    return where(sizes == 0, 0, result)


for _kind in _REDUCTIONS:
    converts(f"UnsortedSegment{_kind}")(partial(_unsorted_segments, _kind))
for _kind in (*_REDUCTIONS, "Mean"):
    converts(f"Segment{_kind}")(partial(_sorted_segments, _kind))


@converts("Where")
def _where(x: Tensor) -> Tensor:
    mask = x if x.dtype.is_bool else x != 0
    if x.ndim == 0:
        return filled(joined(long(mask), 0), 0, dtypes.int64)
    return transposed(node("NonZero", mask), [1, 0])


@converts("Unique")
def _unique(x: Tensor, *, out_idx: DType) -> list[Tensor]:
    return _unique_with_counts(x, out_idx=out_idx)[:2]


@converts("UniqueWithCounts")
def _unique_with_counts(x: Tensor, *, out_idx: DType) -> list[Tensor]:
    wide = long(x) if x.dtype.is_integer or x.dtype.is_bool else x
    values, _, places, counts = nodes("Unique", 4, wide, sorted=0)
    return [cast(values, x.dtype), cast(places, out_idx), cast(counts, out_idx)]


@converts("ListDiff")
def _list_difference(x: Tensor, y: Tensor, *, out_idx: DType) -> list[Tensor]:
    kept = true_at(~run("Any", x[:, None] == y, 1))
    return [take(x, kept), cast(kept, out_idx)]


@converts("UnravelIndex")
def _unravel(indices: Tensor, shape: Tensor) -> Tensor:
    coordinates = indices[..., None] // cast(strides_of(long(shape)), shape.dtype) % shape
    return transposed(coordinates, [1, 0]) if rank_of(indices) else coordinates


@converts("DynamicPartition")
def _partition(data: Tensor, partitions: Tensor, *, num_partitions: int) -> list[Tensor]:
    ids = flat(partitions)
    rows = reshape(data, dim(ids, 0), dims(data)[rank_of(partitions) :])
    return [take(rows, true_at(ids == part)) for part in range(num_partitions)]


@converts("DynamicStitch", "ParallelDynamicStitch")
def _stitch(indices: list[Tensor], data: list[Tensor]) -> Tensor:
    rest = dims(data[0])[long(run("Rank", indices[0])) :]
    places = joined(*indices)
    pieces = [reshape(x, run("Size", at), rest) for at, x in zip(indices, data, strict=True)]
    zeros = filled(joined(segment_count(places), rest), 0, data[0].dtype)
    return scattered(zeros, places, run("ConcatV2", pieces, 0), "none")


def _diagonal_numbers(rows: Tensor, columns: Tensor) -> Tensor:
    return arange(columns) - arange(rows)[:, None]


def _require_main(k: Sequence[Tensor]) -> None:
    if k and np.any(constant(k[0], "the diagonal")):
        raise NoConversion("only the main diagonal is covered")


@converts("MatrixBandPart")
def _band(x: Tensor, below: Tensor, above: Tensor) -> Tensor:
    numbers, below, above = _diagonal_numbers(dim(x, -2), dim(x, -1)), long(below), long(above)
    inside = ((below < 0) | (numbers >= -below)) & ((above < 0) | (numbers <= above))
    return where(inside, x, like(0, x))


@converts("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def _diagonal_matrix(diagonal: Tensor, *options: Tensor) -> Tensor:
    _require_main(options)
    size = dim(diagonal, -1)
    rows, columns = [run("Maximum", long(each), size) for each in options[1:3]] or (size, size)
    shape = joined(dims(diagonal)[:-1], rows, columns)
    return _set_diagonal(run("Fill", shape, options[3] if options else like(0, diagonal)), diagonal)


@converts("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def _set_diagonal(x: Tensor, diagonal: Tensor, *k: Tensor) -> Tensor:
    _require_main(k)
    by_column = take(diagonal, run("Minimum", arange(dim(x, -1)), dim(diagonal, -1) - 1), -1)
    return where(_diagonal_numbers(dim(x, -2), dim(x, -1)) == 0, by_column[..., None, :], x)


@converts("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def _diagonal(x: Tensor, *options: Tensor) -> Tensor:
    _require_main(options)
    rows, columns = dim(x, -2), dim(x, -1)
    places = arange(run("Minimum", rows, columns)) * (columns + 1)
    return take(reshape(x, dims(x)[:-2], rows * columns), places, -1)


@converts("Diag")
def _diag(x: Tensor) -> Tensor:
    return reshape(_diagonal_matrix(flat(x)), dims(x), dims(x))


@converts("DiagPart")
def _diag_part(x: Tensor) -> Tensor:
    half = dims(x)[: rank_of(x) // 2]
    side = run("Prod", half, 0)
    return reshape(_diagonal(reshape(x, side, side)), half)
