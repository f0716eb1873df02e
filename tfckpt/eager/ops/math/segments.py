"""Reductions over the rows that share an id."""

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfckpt.eager.core.limits import check_size
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import INTEGER, NUMBER, REAL, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec
from tfckpt.eager.ops.array.indexing import check_range
from tfckpt.eager.ops.common.derivatives import cast_like, conj, equal, run, shape_of, where
from tfckpt.eager.ops.common.shape_rules import join, known_int, ranked, slice_shape
from tfckpt.eager.ops.numerics.loops import combine_rows
from tfckpt_formats.dtypes import DType

Rule = Callable[[Call, Tensor], Tensor]


def _start(ufunc: np.ufunc, dtype: DType) -> Any:
    """What a segment holds before any row: for extremes, the far end of the finite range."""
    if ufunc.identity is not None:
        return ufunc.identity
    limits = importlib.import_module("ml_dtypes" if dtype.extended else "numpy")
    info = limits.iinfo(dtype.numpy) if dtype.is_integer else limits.finfo(dtype.numpy)
    return info.min if ufunc is np.maximum else info.max


def _reduce(ufunc: np.ufunc, data: Array, ids: Array, count: int, start: Any) -> Array:
    inner = data.shape[ids.ndim :]
    result = np.full((count, math.prod(inner)), start, data.dtype)
    ids, rows = ids.ravel(), data.reshape(ids.size, result.shape[1])
    if ids.size and ids.min() < 0:  # Rows with negative ids are dropped.
        ids, rows = ids[ids >= 0], rows[ids >= 0]
    check_range(ids, count, "segment_ids")
    combine_rows(ufunc, result, ids, rows)
    return result.reshape(count, *inner)


def _spread(call: Call, segments: Tensor) -> Tensor:
    """Each row's part of `segments`, or zeros for a row that was dropped."""
    ids = call.inputs[1]
    spare = run("Fill", run("ConcatV2", [[1], shape_of(segments)[1:]], 0), 0, T=segments.dtype)
    return run("GatherV2", run("ConcatV2", [spare, segments], 0), run("Maximum", ids, -1) + 1, 0)


def _collect(call: Call, kind: str, rows: Tensor) -> Tensor:
    return run(f"UnsortedSegment{kind}", rows, call.inputs[1], shape_of(call.output)[0])


def _mean_grad(call: Call, g: Tensor) -> Tensor:
    counts = _collect(call, "Sum", run("OnesLike", call.inputs[0]))
    return _spread(call, run("DivNoNan", g, counts))


def _extreme_grad(call: Call, g: Tensor) -> Tensor:
    winners = cast_like(equal(call.inputs[0], _spread(call, call.output)), g)
    return winners * _spread(call, run("DivNoNan", g, _collect(call, "Sum", winners)))


def _prod_grad(call: Call, g: Tensor) -> Tensor:
    """The product of the other rows, found without dividing by a zero."""
    data = conj(call.inputs[0])
    zero = equal(data, 0)
    nonzero, is_zero = where(zero, 1, data), cast_like(zero, g)
    other_zeros = _spread(call, _collect(call, "Sum", is_zero)) - is_zero
    others = _spread(call, g * _collect(call, "Prod", nonzero)) / nonzero
    return where(equal(other_zeros, 0), others, 0)


def _unsorted_shape(data: TensorSpec, ids: TensorSpec, count: TensorSpec) -> Shape:
    return join((known_int(count),), slice_shape(data.shape, ids.shape))


def _unsorted(kind: str, ufunc: np.ufunc, rule: Rule, types: str) -> None:
    @define(
        f"UnsortedSegment{kind}(data: T, segment_ids: Tindices, num_segments: Tnumsegments=int32)"
        " -> output: T",
        T=types,
        Tindices=INTEGER,
        Tnumsegments=INTEGER,
        shape=_unsorted_shape,
        grad=lambda call, g: (rule(call, g),),
        widen=True,
        checked=True,
    )
    def kernel(data: Array, ids: Array, count: Array, *, T: DType) -> Array:
        return _reduce(ufunc, data, ids, count.item(), _start(ufunc, T))


def _sorted_shape(data: TensorSpec, ids: TensorSpec) -> Shape:
    return join((None,), slice_shape(data.shape, ranked(ids.shape, 1, "segment_ids")))


def _sorted(kind: str, ufunc: np.ufunc, rule: Rule, types: str) -> None:
    @define(
        f"Segment{kind}(data: T, segment_ids: Tindices) -> output: T",
        T=types,
        Tindices=INTEGER,
        shape=_sorted_shape,
        grad=lambda call, g: (rule(call, g),),
        widen=True,
        checked=True,
    )
    def kernel(data: Array, ids: Array, *, T: DType) -> Array:
        steps = np.diff(ids, prepend=-1)
        if ids.size and (ids[0] < 0 or steps.min() < 0):
            raise ValueError("segment_ids must be sorted, and not negative")
        shape = (int(ids[-1]) + 1 if ids.size else 0, *data.shape[1:])
        check_size(shape, T)
        starts = np.flatnonzero(steps)
        reduced = ufunc.reduceat(data, starts)
        if kind == "Mean":
            reduced = (reduced.T / np.diff(starts, append=ids.size)).T
        result = np.full(shape, ufunc.identity or 0, data.dtype)
        result[ids[starts]] = reduced
        return result


for _family in (_unsorted, _sorted):
    _family("Sum", np.add, _spread, NUMBER)
    _family("Prod", np.multiply, _prod_grad, NUMBER)
    _family("Max", np.maximum, _extreme_grad, REAL)
    _family("Min", np.minimum, _extreme_grad, REAL)
_sorted("Mean", np.add, _mean_grad, NUMBER)
