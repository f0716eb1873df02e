"""Ops that read or change a shape, or make a tensor of one."""

from collections.abc import Sequence
from typing import Any

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.export.onnx.converters.table import converts
from tfckpt.eager.export.onnx.known_sizes import knowing, sizes_in
from tfckpt.eager.export.onnx.layouts import node, transposed
from tfckpt.eager.export.onnx.nodes import site
from tfckpt.eager.export.onnx.shorthand import (
    arange,
    cast,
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
    true_at,
    where,
)
from tfckpt.eager.export.onnx.symbols import Symbol, is_constant
from tfckpt.eager.opdef.specs import as_shape, is_known
from tfckpt.eager.ops.common.derivatives import run
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType


@converts("Identity", "Snapshot", "GuaranteeConst", "DeepCopy", "StopGradient", "PreventGradient")
@converts("IdentityN", "EnsureShape", "XlaSharding", "Print")
def _unchanged(x: Any, *_: Any) -> Any:
    return x


@converts("CheckNumerics", "CheckNumericsV2")
def _check_numerics(x: Tensor) -> Tensor:
    site().left_out[site().origin] = None
    return x


@converts("Assert")
def _assert(condition: Tensor, _: list[Tensor]) -> None:
    if not (is_constant(condition) and condition):
        site().left_out[site().origin] = None


@converts("NoOp", "PrintV2")
def _nothing(*_: Tensor) -> None:
    """Nor does the executor print."""


@converts("Shape")
def _shape(x: Tensor, *, out_type: DType) -> Tensor:
    if is_known(x.shape):
        return like(x.shape, out_type)
    if isinstance(x, Symbol) and x.moved:
        found = node("Gather", node("Shape", x.moved.source), x.moved.order)
    else:
        found = node("Shape", x)
    found = cast(found, out_type)
    return found if x.shape is None else knowing(found, x.shape)


@converts("ShapeN")
def _shapes(inputs: list[Tensor], *, out_type: DType) -> list[Tensor]:
    return [run("Shape", x, out_type=out_type) for x in inputs]


@converts("Size")
def _size(x: Tensor, *, out_type: DType) -> Tensor:
    return cast(run("Prod", dims(x), 0), out_type)


@converts("Rank")
def _rank(x: Tensor) -> Tensor:
    return cast(dim(dims(x), 0), dtypes.int32)


@converts("Reshape")
def _reshape(x: Tensor, shape: Tensor) -> Tensor:
    sizes = sizes_in(shape)
    if sizes is None:
        return node("Reshape", x, flat(long(shape)), allowzero=1)
    expected = as_shape(sizes)
    if expected == x.shape and x.shape.count(None) <= 1:
        return x
    if sizes.count(None) == 1 and -1 not in sizes and 0 not in sizes:
        shape = long([size or -1 for size in sizes])
        return shaped(run("Reshape", x, shape), expected)
    # Without `allowzero`, a size of 0 would mean that of the input.
    is_literal = 0 in sizes or None in sizes
    return shaped(node("Reshape", x, flat(long(shape)), allowzero=int(is_literal)), expected)


@converts("ExpandDims")
def _expand_dims(x: Tensor, axis: Tensor) -> Tensor:
    return node("Unsqueeze", x, flat(long(axis)))


@converts("Squeeze")
def _squeeze(x: Tensor, *, squeeze_dims: Sequence[int]) -> Tensor:
    if not squeeze_dims and not is_known(x.shape):
        return node("Squeeze", x)
    axes = squeeze_dims or [axis for axis, size in enumerate(x.shape) if size == 1]
    return node("Squeeze", x, distinct_axes(axes, x)) if axes else x


@converts("Transpose")
def _transpose(x: Tensor, order: Tensor) -> Tensor:
    axes = constant(order, "the order of the axes")
    return transposed(x, [axis % len(axes) for axis in axes])


@converts("InvertPermutation")
def _invert_permutation(x: Tensor) -> Tensor:
    return scattered(x, x, arange(dim(x, 0), x.dtype), "none")


@converts("BroadcastTo")
def _broadcast_to(x: Tensor, shape: Tensor) -> Tensor:
    return shaped(node("Expand", x, flat(long(shape))), sizes_in(shape))


def _equally_long(first: Tensor, second: Tensor) -> list[Tensor]:
    rank = run("Maximum", dim(first, 0), dim(second, 0))
    return [
        run("ConcatV2", [filled(joined(rank - dim(s, 0)), 1, s.dtype), s], 0)
        for s in (first, second)
    ]


@converts("BroadcastArgs")
def _broadcast_shape(first: Tensor, second: Tensor) -> Tensor:
    first, second = _equally_long(first, second)
    return where(first == 1, second, first)


@converts("BroadcastGradientArgs")
def _broadcast_axes(first: Tensor, second: Tensor) -> list[Tensor]:
    shapes = _equally_long(first, second)
    differ = run("Any", shapes[0] != shapes[1], 0) | (dim(first, 0) != dim(second, 0))
    return [cast(true_at((shape == 1) & differ), shape.dtype) for shape in shapes]


@converts("Fill")
def _fill(shape: Tensor, value: Tensor) -> Tensor:
    return _broadcast_to(scalar(value), shape)


@converts("Empty")
def _empty(shape: Tensor, *, dtype: DType) -> Tensor:
    return filled(shape, 0, dtype)


converts("ZerosLike")(lambda x: filled(dims(x), 0, x.dtype))
converts("OnesLike")(lambda x: filled(dims(x), 1, x.dtype))


@converts("Range")
def _range(*bounds: Tensor) -> Tensor:
    wide = dtypes.float32 if bounds[0].dtype is dtypes.float16 else bounds[0].dtype
    return cast(node("Range", *(cast(scalar(each), wide) for each in bounds)), bounds[0].dtype)


@converts("LinSpace")
def _linear_space(start: Tensor, stop: Tensor, count: Tensor) -> Tensor:
    step = (stop - start) / cast(run("Maximum", count - 1, 1), start.dtype)
    return start + arange(count, start.dtype) * step


@converts("OneHot")
def _one_hot(indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int) -> Tensor:
    classes = arange(depth)
    if axis != -1:
        classes = reshape(classes, depth, [1] * (rank_of(indices) - axis))
    return where(run("ExpandDims", long(indices), axis) == classes, on, off)
