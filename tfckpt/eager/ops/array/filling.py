"""Tensors made from a few numbers: constants, ranges and one-hot rows."""

import math
from typing import Any

import numpy as np

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import FLOAT, INDEX, INTEGER, NUMBER, REAL, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec, same_shape
from tfckpt.eager.ops.common.derivatives import run, sum_to, where
from tfckpt.eager.ops.common.shape_rules import (
    first_spelled_shape,
    known_int,
    ranked,
    sizes,
    to_axis,
)
from tfckpt_formats.dtypes import DType


def zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Like np.zeros, but the zero of strings is the empty one."""
    return np.full(shape, b"", dtype) if dtype.kind == "O" else np.zeros(shape, dtype)


def filled(shape: tuple[int, ...], value: Array) -> Array:
    if value.shape not in ((), (1,)):
        raise ValueError("the value to fill with must be a scalar")
    result = np.empty(shape, value.dtype)
    result[...] = value
    return result


define(
    "ZerosLike(x: T) -> y: T",
    lambda x: zeros(x.shape, x.dtype),
    T=f"{NUMBER} quantized bool string",
    shape=same_shape,
    grad=None,
    bounded=True,
)
define(
    "OnesLike(x: T) -> y: T",
    lambda x: np.ones(x.shape, x.dtype),
    T=f"{NUMBER} bool",
    shape=same_shape,
    grad=None,
)
define(
    "Fill(dims: index_type=int32, value: T) -> output: T",
    lambda dims, value: filled(sizes(dims), value),
    index_type=INDEX,
    shape=first_spelled_shape,
    grad=lambda call, g: (None, sum_to(g, call.inputs[1])),
)


@define("Empty(shape: int32) -> output: dtype", shape=first_spelled_shape, grad=None)
def _empty(shape: Array, *, dtype: DType, init: bool = False) -> Array:
    return zeros(sizes(shape), dtype.numpy)


def _range_length(start: Array, limit: Array, delta: Array) -> int:
    first, last, step = start.item(), limit.item(), delta.item()
    if step == 0 or (last - first) * step < 0:
        raise ValueError(f"steps of {step} never lead from {first} to {last}")
    if isinstance(step, int):
        return len(range(first, last, step))
    return math.ceil(float((limit - start) / delta))  # Rounded in the inputs' own precision.


def _range_shape(start: TensorSpec, limit: TensorSpec, delta: TensorSpec) -> Shape:
    if start.value is None or limit.value is None or delta.value is None:
        return (None,)
    return (_range_length(start.value, limit.value, delta.value),)


@define(
    "Range(start: Tidx=int32, limit: Tidx, delta: Tidx) -> output: Tidx",
    Tidx=REAL,
    shape=_range_shape,
    grad=None,
)
def _range(start: Array, limit: Array, delta: Array) -> Any:
    return np.arange(_range_length(start, limit, delta)).astype(start.dtype) * delta + start


@define(
    "LinSpace(start: T, stop: T, num: Tidx=int32) -> output: T",
    T=FLOAT,
    Tidx=INDEX,
    shape=lambda start, stop, num: (known_int(num),),
    grad=None,
)
def _linspace(start: Array, stop: Array, num: Array) -> Any:
    if num.item() < 1:
        raise ValueError(f"num must be positive, not {num.item()}")
    return np.linspace(start.item(), stop.item(), num.item())


def _one_hot_dims(shape: tuple[Any, ...], depth: int | None, axis: int) -> tuple[Any, ...]:
    if depth is not None and depth < 0:
        raise ValueError(f"depth must not be negative, and is {depth}")
    axis = to_axis(axis, len(shape) + 1)
    return (*shape[:axis], depth, *shape[axis:])


def _one_hot_shape(
    indices: TensorSpec, depth: TensorSpec, on: TensorSpec, off: TensorSpec, *, axis: int
) -> Shape:
    ranked(on.shape, 0, "on_value")
    ranked(off.shape, 0, "off_value")
    return None if indices.shape is None else _one_hot_dims(indices.shape, known_int(depth), axis)


def _one_hot_grad(call: Call, g: Tensor) -> Any:
    indices, depth, on, off = call.inputs
    hot = run("OneHot", indices, depth, True, False, axis=call.attrs["axis"])
    return None, None, lambda: sum_to(where(hot, g, 0), on), lambda: sum_to(where(hot, 0, g), off)


@define(
    "OneHot(indices: TI=int64, depth: int32, on_value: T, off_value: T) -> output: T",
    TI=INTEGER,
    shape=_one_hot_shape,
    grad=_one_hot_grad,
)
def _one_hot(indices: Array, depth: Array, on: Array, off: Array, *, axis: int = -1) -> Array:
    shape = _one_hot_dims(indices.shape, depth.item(), axis)
    axis %= len(shape)
    before, after = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    result = filled((before, shape[axis], after), off)
    grid = indices.reshape(before, after)
    rows, columns = ((grid >= 0) & (grid < shape[axis])).nonzero()
    result[rows, grid[rows, columns], columns] = on
    return result.reshape(shape)
