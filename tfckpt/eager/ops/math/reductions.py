"""Reductions over axes, running totals, and finding the largest elements."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from tfckpt.eager.core.tensor import Tensor, static_value
from tfckpt.eager.opdef.registry import (
    FLOAT,
    INDEX,
    INTEGER,
    NUMBER,
    REAL,
    Array,
    Call,
    define,
    undefined_gradient,
)
from tfckpt.eager.opdef.specs import Shape, TensorSpec, same_shape
from tfckpt.eager.ops.common.derivatives import (
    cast_like,
    conj,
    equal,
    pick,
    reshape_like,
    run,
    shape_of,
    static_shape,
    value_of,
    where,
)
from tfckpt.eager.ops.common.shape_rules import (
    known_int,
    merge_dim,
    ranked,
    replace,
    require_rank,
    to_axes,
    to_axis,
    unknown_dims,
)
from tfckpt.eager.ops.numerics.ordering import extremes, top_indices

Axes = tuple[int, ...]
Reducer = Callable[[Array, Axes, bool], Any]
_MOST_PLAIN_TERMS = 4096
_checked_axes = lru_cache(maxsize=256)(to_axes)


def _reduced_shape(x: TensorSpec, axes: TensorSpec, *, keep_dims: bool) -> Shape:
    if x.shape is None or axes.value is None:
        return unknown_dims(x.shape) if keep_dims else None
    reduced = to_axes(axes.value.ravel().tolist(), len(x.shape))
    if keep_dims:
        return tuple(1 if axis in reduced else dim for axis, dim in enumerate(x.shape))
    return tuple(dim for axis, dim in enumerate(x.shape) if axis not in reduced)


def _reduction(name: str, reducer: Reducer, grad: Any, types: str | None = NUMBER) -> None:
    def kernel(x: Array, axes: Array, *, keep_dims: bool = False) -> Any:
        return reducer(x, _checked_axes(tuple(axes.ravel().tolist()), x.ndim), keep_dims)

    dtype = "T" if types else "bool"
    rules: dict[str, Any] = {"T": types} if types else {}
    define(
        f"{name}(input: {dtype}, reduction_indices: Tidx=int32) -> output: {dtype}",
        kernel,
        Tidx=INDEX,
        shape=_reduced_shape,
        grad=grad and (lambda call, g: (grad(call, _with_dims(call, g)),)),
        widen=True,
        **rules,
    )


def _with_dims(call: Call, reduced: Tensor) -> Tensor:
    """Something shaped like a reduction's output, made to broadcast against its input."""
    if call.attrs["keep_dims"] or reduced.shape == ():
        return reduced
    x, axes = call.inputs
    shape, known = static_shape(x), static_value(axes)
    if shape is None or known is None:
        return reshape_like(reduced, run("Sum", x, axes, keep_dims=True))
    kept = np.array(shape, np.int32)
    kept[known] = 1
    return run("Reshape", reduced, kept)


def _sum_grad(call: Call, g: Tensor) -> Tensor:
    return run("BroadcastTo", g, shape_of(call.inputs[0]))


def _mean_grad(call: Call, g: Tensor) -> Tensor:
    shape, reduced = static_shape(call.inputs[0]), static_shape(call.output)
    if shape is not None and reduced is not None:
        return _sum_grad(call, g * (math.prod(reduced) / max(math.prod(shape), 1)))
    share = run("Size", call.output) / run("Maximum", run("Size", call.inputs[0]), 1)
    return _sum_grad(call, g * cast_like(share, g))


def _prod_grad(call: Call, g: Tensor) -> Tensor:
    """Multiply by all the other elements. Dividing the product would fail at zeros."""
    x = conj(call.inputs[0])
    for axis in value_of(call.inputs[1]).ravel().tolist():
        before = run("Cumprod", x, axis, exclusive=True)
        g = g * before * run("Cumprod", x, axis, exclusive=True, reverse=True)
        x = run("Prod", x, axis, keep_dims=True)
    return g


def _extreme_grad(call: Call, g: Tensor) -> Tensor:
    x, axes = call.inputs
    winners = cast_like(equal(x, _with_dims(call, call.output)), g)
    return g * (winners / run("Sum", winners, axes, keep_dims=True))


def _sum(x: Array, axes: Axes, keep: bool) -> Any:
    """Integers are summed in 64 bits."""
    add: np.ufunc = np.add
    # NumPy adds pairwise only along the last axis. Along the others, its error grows with each row.
    is_long = x.size > _MOST_PLAIN_TERMS and x.dtype == np.float32
    if (
        is_long
        and math.prod(x.shape[axis] for axis in axes if axis < x.ndim - 1) > _MOST_PLAIN_TERMS
    ):
        return add.reduce(x, axes, np.float64, keepdims=keep).astype(np.float32)
    return add.reduce(x, axes, keepdims=keep)


def _total(x: Array, axes: Axes, keep: bool) -> Any:
    return _sum(x, axes, keep).astype(x.dtype, copy=False)


def _mean(x: Array, axes: Axes, keep: bool) -> Any:
    total = _sum(x, axes, keep)
    count = x.size // total.size if total.size else 1
    if x.dtype.kind in "iu":
        return np.sign(total) * (np.abs(total) // max(count, 1))
    return total / count


def _norm(x: Array, axes: Axes, keep: bool) -> Any:
    return np.sqrt(_sum(x * x.conj(), axes, keep))


def _plain(ufunc: np.ufunc) -> Reducer:
    return lambda x, axes, keep: ufunc.reduce(x, axes, x.dtype, keepdims=keep)


def _extreme(ufunc: np.ufunc, end: int) -> Reducer:
    return lambda x, axes, keep: ufunc.reduce(
        x, axes, keepdims=keep, initial=extremes(x.dtype)[end]
    )


_reduction("Sum", _total, _sum_grad)
_reduction("Mean", _mean, _mean_grad)
_reduction("Prod", _plain(np.multiply), _prod_grad)
_reduction("Max", _extreme(np.maximum, 0), _extreme_grad, REAL)
_reduction("Min", _extreme(np.minimum, 1), _extreme_grad, REAL)
_reduction("All", _plain(np.logical_and), None, None)
_reduction("Any", _plain(np.logical_or), None, None)
_reduction(
    "EuclideanNorm", _norm, lambda call, g: call.inputs[0] * (g / _with_dims(call, call.output))
)


def _position_shape(x: TensorSpec, dimension: TensorSpec) -> Shape:
    axis = known_int(dimension)
    if x.shape is None or axis is None:
        return x.shape and unknown_dims(x.shape[1:])
    return replace(x.shape, to_axis(axis, len(x.shape)))


def _position(name: str, find: Callable[[Array, int], Any], end: int) -> None:
    @define(
        f"{name}(input: T, dimension: Tidx=int32) -> output: output_type=int64",
        T=f"{REAL} bool",
        Tidx=INTEGER,
        output_type=INTEGER,
        shape=_position_shape,
        grad=None,
        widen=True,
    )
    def kernel(x: Array, dimension: Array) -> Any:
        if x.dtype.kind == "f" and (missing := np.isnan(x)).any():  # NaN never wins.
            x = np.where(missing, extremes(x.dtype)[end], x)
        return find(x, to_axis(dimension.item(), x.ndim))


_position("ArgMax", np.ndarray.argmax, 0)
_position("ArgMin", np.ndarray.argmin, 1)


def _scan(
    name: str, ufunc: np.ufunc, grad: Callable[[Call, Tensor], Any], types: str = NUMBER
) -> None:
    @define(
        f"{name}(x: T, axis: Tidx=int32) -> out: T",
        T=types,
        Tidx=INDEX,
        shape=same_shape,
        grad=grad if grad is undefined_gradient else lambda call, g: (grad(call, g),),
        widen=True,
    )
    def kernel(x: Array, axis: Array, *, exclusive: bool = False, reverse: bool = False) -> Array:
        along = to_axis(axis.item(), x.ndim)
        result = np.empty(x.shape, x.dtype)
        step = -1 if reverse else 1
        source, target = x.swapaxes(0, along)[::step], result.swapaxes(0, along)[::step]
        if exclusive:
            target[:1] = ufunc.identity
            source, target = source[:-1], target[1:]
        ufunc.accumulate(source, 0, x.dtype, target)
        return result


def _cumsum_grad(call: Call, g: Tensor) -> Tensor:
    backward = not call.attrs["reverse"]
    return run("Cumsum", g, call.inputs[1], reverse=backward, **pick(call, "exclusive"))


def _cumprod_grad(call: Call, g: Tensor) -> Tensor:
    """Divide each element out of the products, after standing a 1 in for the first zero."""
    x, axis = conj(call.inputs[0]), call.inputs[1]
    zero = equal(x, 0)
    zeros_so_far = run("Cumsum", run("Cast", zero, DstT="int32"), axis, **pick(call, "reverse"))
    first = zero & equal(zeros_so_far, 1)
    mended = run("Cumprod", where(first, 1, x), axis, **pick(call, "exclusive", "reverse"))
    elsewhere = run("DivNoNan", _cumsum_grad(call, g * conj(call.output)), x)
    return where(first, _cumsum_grad(call, g * mended), elsewhere)


_scan("Cumsum", np.add, _cumsum_grad)
_scan("Cumprod", np.multiply, _cumprod_grad)
_scan("CumulativeLogsumexp", np.logaddexp, undefined_gradient, FLOAT)


def _top_k_shape(x: TensorSpec, k: TensorSpec) -> list[Shape]:
    require_rank(x.shape, 1, "the input")
    return [x.shape and (*x.shape[:-1], known_int(k))] * 2


def _top_k_grad(call: Call, g: Tensor, _: None) -> Any:
    x = call.inputs[0]
    indices = run("Cast", call.outputs[1], DstT="int32")
    size = run("Size", x)
    starts = reshape_like(run("Range", 0, size, 1), x)[..., :1]
    return (reshape_like(run("UnsortedSegmentSum", g, starts + indices, size), x),)


@define(
    "TopKV2(input: T, k: Tk=int32) -> values: T, indices: index_type=int32",
    T=REAL,
    Tk=INTEGER,
    index_type=INTEGER,
    shape=_top_k_shape,
    grad=_top_k_grad,
    widen=True,
)
def _top_k(x: Array, k: Array, *, sorted: bool = True) -> tuple[Array, Array]:
    require_rank(x.shape, 1, "the input")
    if not 0 <= k.item() <= x.shape[-1]:
        raise ValueError(f"k must be from 0 to {x.shape[-1]}, not {k.item()}")
    indices = top_indices(x, k.item())
    return np.take_along_axis(x, indices, -1), indices


def _nth_element_grad(call: Call, g: Tensor) -> Any:
    winners = cast_like(equal(call.inputs[0], call.output[..., None]), g)
    return (g[..., None] * winners / run("Sum", winners, -1, keep_dims=True),)


@define(
    "NthElement(input: T, n: int32) -> values: T",
    T=REAL,
    shape=lambda x, n: x.shape and x.shape[:-1],
    grad=_nth_element_grad,
    widen=True,
)
def _nth_element(x: Array, n: Array, *, reverse: bool = False) -> Array:
    require_rank(x.shape, 1, "the input")
    if not 0 <= n.item() < x.shape[-1]:
        raise ValueError(f"n must be from 0 to {x.shape[-1] - 1}, not {n.item()}")
    place = -1 - n.item() if reverse else n.item()
    return np.partition(x, place)[..., place]


def _in_top_k_shape(predictions: TensorSpec, targets: TensorSpec, *k: TensorSpec) -> Shape:
    rows, _ = ranked(predictions.shape, 2, "predictions")
    return (merge_dim(rows, ranked(targets.shape, 1, "targets")[0], "the batch sizes"),)


def _in_top_k(predictions: Array, targets: Array, *, k: int) -> Any:
    valid = (targets >= 0) & (targets < predictions.shape[1]) & np.isfinite(predictions).all(1)
    scores = np.take_along_axis(predictions, np.where(valid, targets, 0)[:, None], 1)
    return valid & ((predictions > scores).sum(1) < k)


_IN_TOP_K: dict[str, Any] = {"T": INDEX, "shape": _in_top_k_shape, "grad": None, "checked": True}
define("InTopK(predictions: float32, targets: T=int32) -> precision: bool", _in_top_k, **_IN_TOP_K)
define(
    "InTopKV2(predictions: float32, targets: T=int32, k: T) -> precision: bool",
    lambda predictions, targets, k: _in_top_k(predictions, targets, k=k.item()),
    **_IN_TOP_K,
)
