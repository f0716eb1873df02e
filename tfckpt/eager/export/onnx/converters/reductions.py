"""Reductions, running totals, sorting and counting."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.export.onnx.control import Values, loop
from tfckpt.eager.export.onnx.converters.table import converts
from tfckpt.eager.export.onnx.layouts import (
    channels_first,
    in_format,
    is_held_channels_first,
    node,
)
from tfckpt.eager.export.onnx.shorthand import (
    END,
    arange,
    axis_in,
    cast,
    clip,
    constant,
    dim,
    dims,
    distinct_axes,
    filled,
    flat,
    joined,
    like,
    long,
    rank_of,
    reshape,
    scalar,
    scattered,
    shaped,
    size_of,
    top_k,
)
from tfckpt.eager.export.onnx.symbols import is_constant
from tfckpt.eager.ops.common.derivatives import run
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType


def _reduced(op: str, x: Tensor, axes: Tensor, *, keep_dims: bool) -> Tensor:
    listed = flat(long(axes))
    if is_constant(axes):
        listed = long(distinct_axes(constant(listed, "the axes"), x))
    if listed.shape == (0,) or x.ndim == 0:
        return x
    return node(op, x, listed, keepdims=int(keep_dims), noop_with_empty_axes=1)


for _name in ("Sum", "Prod", "Max", "Min"):
    converts(_name)(partial(_reduced, f"Reduce{_name}"))


@converts("Mean")
def _mean(x: Tensor, axes: Tensor, *, keep_dims: bool) -> Tensor:
    if x.dtype.is_integer:
        total = _reduced("ReduceSum", long(x), axes, keep_dims=keep_dims)
        count = run("Div", run("Size", x), run("Maximum", run("Size", total), 1))
        return cast(run("Div", total, long(run("Maximum", count, 1))), x.dtype)
    if is_held_channels_first(x) and is_constant(axes):
        space = list(range(1, rank_of(x) - 1))
        reduced = distinct_axes(constant(flat(axes), "the axes"), x)
        if space and reduced in (space, [0, *space]):
            layout = "N" + "DHW"[-len(space) :].rjust(len(space), "D") + "C"
            pooled = in_format(node("GlobalAveragePool", channels_first(x, layout)), layout)
            if reduced != space:  # In two steps, since onnxruntime's long sums lose digits.
                pooled = node("ReduceMean", pooled, [0], keepdims=1)
            return pooled if keep_dims else node("Squeeze", pooled, reduced)
    return _reduced("ReduceMean", x, axes, keep_dims=keep_dims)


@converts("Any")
def _any(x: Tensor, axes: Tensor, *, keep_dims: bool) -> Tensor:
    return _reduced("ReduceSum", cast(x, dtypes.int32), axes, keep_dims=keep_dims) > 0


@converts("All")
def _all(x: Tensor, axes: Tensor, *, keep_dims: bool) -> Tensor:
    return ~_any(~x, axes, keep_dims=keep_dims)


@converts("EuclideanNorm")
def _norm(x: Tensor, axes: Tensor, *, keep_dims: bool) -> Tensor:
    total = run("Sum", x * x, axes, keep_dims=keep_dims)
    return cast(run("Sqrt", cast(total, dtypes.float64) if x.dtype.is_integer else total), x.dtype)


@converts("L2Loss")
def _l2_loss(x: Tensor) -> Tensor:
    return run("Sum", flat(x * x), 0) / 2


@converts("BiasAddGrad")
def _bias_grad(g: Tensor, *, data_format: str) -> Tensor:
    channels = 1 if data_format == "NCHW" else rank_of(g) - 1
    return run("Sum", g, [axis for axis in range(rank_of(g)) if axis != channels])


def _arg_extreme(op: str, x: Tensor, axis: Tensor, *, output_type: DType) -> Tensor:
    [along] = distinct_axes([axis_in(axis)], x)
    return cast(node(op, x, axis=along, keepdims=0), output_type)


for _name in ("ArgMax", "ArgMin"):
    converts(_name)(partial(_arg_extreme, _name))


@converts("Cumsum")
def _cumsum(x: Tensor, axis: Tensor, *, exclusive: bool, reverse: bool) -> Tensor:
    return node("CumSum", x, long(axis), exclusive=int(exclusive), reverse=int(reverse))


@converts("Cumprod")
def _cumprod(x: Tensor, axis: Tensor, *, exclusive: bool, reverse: bool) -> Tensor:
    """Each turn doubles the number of factors that every element has gathered."""
    length = dim(x, axis_in(axis))

    def shifted(values: Tensor, by: Any) -> Tensor:
        amounts, bounds = ((0, by), (by, END)) if reverse else ((by, 0), (0, length))
        padded = node("Pad", values, joined(*amounts), like(1, x), joined(axis))
        return shaped(node("Slice", padded, *map(joined, bounds), joined(axis)), x.shape)

    def double(values: Values) -> Values:
        products, reach = values
        return products * shifted(products, reach), reach * 2

    start = shifted(x, 1) if exclusive else x
    products: Tensor = loop([start, long(1)], lambda values: values[1] < length, double)[0]
    return products


@converts("TopKV2")
def _top_k(x: Tensor, k: Tensor, *, index_type: DType = dtypes.int32) -> list[Tensor]:
    values, indices = top_k(x, k)
    return [values, cast(indices, index_type)]


@converts("NthElement")
def _nth_element(x: Tensor, n: Tensor, *, reverse: bool) -> Tensor:
    return top_k(x, n + 1, reverse)[0][..., -1]


@converts("InTopKV2")
def _in_top_k(predictions: Tensor, targets: Tensor, k: Any) -> Tensor:
    targets, classes = long(targets), dim(predictions, 1)
    own = run("GatherV2", predictions, clip(targets, 0, classes - 1), 1, batch_dims=1)
    better = run("Sum", long(predictions > own[:, None]), 1)
    is_sound = (targets >= 0) & (targets < classes) & run("All", run("IsFinite", predictions), 1)
    return is_sound & (better < long(k))


converts("InTopK")(lambda predictions, targets, *, k: _in_top_k(predictions, targets, k))


def _count_true(mask: Tensor, dtype: DType) -> Tensor:
    return run("Sum", cast(mask, dtype), -1)


@converts("Bucketize")
def _bucketize(x: Tensor, *, boundaries: Sequence[float]) -> Tensor:
    x = x if x.dtype.is_floating else cast(x, dtypes.float32)
    edges = like(np.array(boundaries, np.float32), x)
    return _count_true(~(x[..., None] < edges), dtypes.int32)


@converts("LowerBound")
def _lower_bound(edges: Tensor, values: Tensor, *, out_type: DType) -> Tensor:
    return _count_true(edges[:, None] < values[..., None], out_type)


@converts("UpperBound")
def _upper_bound(edges: Tensor, values: Tensor, *, out_type: DType) -> Tensor:
    return _count_true(~(values[..., None] < edges[:, None]), out_type)


def _bins(
    values: Tensor, size: Tensor, weights: Tensor, binary: bool, rows: Any = 0, height: Any = 1
) -> Tensor:
    """A matrix of bins, in which each value is counted in its row."""
    size, height = long(scalar(size)), long(height)
    places = flat(rows * (size + 1) + run("Minimum", long(values), size))
    ones = filled(dims(places), 1, weights.dtype)
    amounts = ones if binary else run("ConcatV2", [flat(weights), ones], 0)[: dim(places, 0)]
    zeros = filled(joined(height * (size + 1)), 0, weights.dtype)
    bins = scattered(zeros, places, amounts, "none" if binary else "add")
    return reshape(bins, height, size + 1)[:, :-1]


@converts("Bincount")
def _bincount(values: Tensor, size: Tensor, weights: Tensor) -> Tensor:
    return _bins(values, size, weights, binary=False)[0]


@converts("DenseBincount")
def _dense_bincount(values: Tensor, *inputs: Tensor, binary_output: bool) -> Tensor:
    size, weights = inputs
    if rank_of(values) < 2:
        return _bins(values, size, weights, binary_output)[0]
    height = dim(values, 0)
    return _bins(values, size, weights, binary_output, arange(height)[:, None], height)


@converts("SparseBincount")
def _sparse_bincount(indices: Tensor, *inputs: Tensor, binary_output: bool) -> Tensor:
    values, shape, size, weights = inputs
    if size_of(shape, 0, "the rank") < 2:
        return _bins(values, size, weights, binary_output)[0]
    return _bins(values, size, weights, binary_output, indices[:, 0], shape[0])


@converts("HistogramFixedWidth")
def _histogram(values: Tensor, bounds: Tensor, count: Tensor, *, dtype: DType) -> Tensor:
    values, bounds, bins = (cast(each, dtypes.float64) for each in (values, bounds, count))
    places = clip((values - bounds[0]) / ((bounds[1] - bounds[0]) / bins), 0, bins - 1)
    return _bincount(places, count, like([], dtype))
