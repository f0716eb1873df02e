"""The small steps that many converters take. Sizes and indices are int64, as in ONNX."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfckpt.eager.core.as_tensor import as_tensor
from tfckpt.eager.core.operation import Operation
from tfckpt.eager.core.tensor import Tensor, unwrap, wrap
from tfckpt.eager.export.onnx.known_sizes import sizes_in
from tfckpt.eager.export.onnx.layouts import node, nodes
from tfckpt.eager.export.onnx.nodes import site
from tfckpt.eager.export.onnx.symbols import NoConversion, Symbol, UnknownRank, is_constant
from tfckpt.eager.opdef.specs import Array, Shape, are_compatible, is_known
from tfckpt.eager.ops.common.derivatives import run
from tfckpt.eager.ops.common.shape_rules import merge
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType

LARGE_BYTES = 1 << 20  # A larger constant is not made or kept without need.
END = 2**62  # Past the end of any axis.


def constant(x: Tensor, what: str) -> Any:
    """The value of an input that ONNX wants as an attribute, as a Python number or list."""
    if not is_constant(x):
        raise NoConversion(f"{what} must be constant")
    return unwrap(x).tolist()


def axis_in(x: Tensor) -> int:
    return int(np.ravel(constant(x, "the axis"))[0])


def rank_of(x: Tensor) -> int:
    if x.shape is None:
        raise UnknownRank("the rank of its input must be known")
    return len(x.shape)


def size_of(x: Tensor, axis: int, what: str) -> int:
    if x.shape is None or x.shape[axis] is None:
        raise UnknownRank(f"{what} must be known")
    return int(x.shape[axis])


def shaped(x: Tensor, shape: Shape) -> Tensor:
    """`x`, known to have this shape as well."""
    if not isinstance(x, Symbol) or not are_compatible(x.shape, shape):
        return x
    if (merged := merge(x.shape, shape)) == x.shape:
        return x
    if x.scope is not site().scope:  # It need not hold outside this branch.
        return shaped(node("Identity", x), merged)
    x.known_shape = merged
    if x.moved and merged is not None:
        source, order = x.moved
        if getattr(source, "scope", None) is x.scope:
            shaped(source, tuple(merged[order.index(axis)] for axis in range(len(order))))
    return x


def byte_count(shape: Shape, dtype: DType) -> int:
    """Zero if the shape is not known."""
    return math.prod(size or 0 for size in shape or ()) * dtype.size if is_known(shape) else 0


def like(value: Any, x: Tensor | DType) -> Tensor:
    """A constant of some tensor's dtype. A string's zero is the empty one."""
    dtype = x if isinstance(x, DType) else x.dtype
    return wrap(np.array(b"" if dtype is dtypes.string else value, object).astype(dtype.numpy))


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else run("Cast", x, DstT=dtype)


def long(x: Tensor | int | Sequence[int]) -> Tensor:
    return cast(as_tensor(x, dtypes.int64), dtypes.int64)


def dims(x: Tensor) -> Tensor:
    return run("Shape", x, out_type=dtypes.int64)


def dim(x: Tensor, axis: int) -> Tensor:
    return dims(x)[axis]


def flat(x: Tensor) -> Tensor:
    return x if x.ndim == 1 else run("Reshape", x, [-1])


def scalar(x: Tensor) -> Tensor:
    return x if x.ndim == 0 else run("Reshape", x, [])


def joined(*parts: Tensor | int | Sequence[int]) -> Tensor:
    """One int64 vector of numbers and vectors, such as a shape."""
    vectors = [flat(long(part)) for part in parts]
    return run("ConcatV2", vectors, 0) if vectors[1:] else vectors[0]


def reshape(x: Tensor, *parts: Tensor | int | Sequence[int]) -> Tensor:
    return run("Reshape", x, joined(*parts))


def filled(shape: Tensor, value: Any, dtype: DType) -> Tensor:
    return run("Fill", shape, like(value, dtype))


def arange(count: Tensor | int, dtype: DType = dtypes.int64) -> Tensor:
    return cast(run("Range", long(0), long(count), long(1)), dtype)


def where(condition: Tensor, then: Any, otherwise: Any) -> Tensor:
    return run("SelectV2", condition, then, otherwise)


def clip(x: Tensor, low: Any, high: Any) -> Tensor:
    return run("Minimum", run("Maximum", x, low), high)


def take(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return run("GatherV2", x, indices, axis)


def true_at(mask: Tensor) -> Tensor:
    """The indices at which a vector is true."""
    return run("Where", mask)[:, 0]


def lowest(dtype: DType) -> Any:
    return -np.inf if dtype.is_floating else np.iinfo(dtype.numpy).min


def scattered(target: Tensor, rows: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """Combine updates into rows of `target`. Unlike ScatterND, this is safe when rows repeat."""
    rows, rest = flat(long(rows)), dims(target)[1:]
    if target.ndim == 1:
        return node("ScatterElements", target, rows, flat(updates), reduction=reduction)
    width = run("Prod", rest, 0)
    shape = joined(dim(rows, 0), width)
    places = run("BroadcastTo", rows[:, None], shape)
    matrix, updates = reshape(target, dim(target, 0), width), reshape(updates, shape)
    result = node("ScatterElements", matrix, places, updates, reduction=reduction)
    return reshape(result, dims(target))


def strides_of(shape: Tensor) -> Tensor:
    """How far apart the neighbours along each axis are, in a flat tensor of this shape."""
    if not is_known(shape.shape):
        return run("Cumprod", shape, 0, exclusive=True, reverse=True)
    return joined(*(run("Prod", shape[axis + 1 :], 0) for axis in range(len(shape))), [])


def flat_indices(indices: Tensor, shape: Tensor) -> Tensor:
    """Coordinates along the last axis, as positions in a flat tensor of this shape."""
    return run("Sum", long(indices) * strides_of(long(shape)), -1)


def positions_among(keys: Tensor, known: Array) -> Tensor:
    """Where each integer or string is among some distinct ones, or -1."""
    if not known.size:
        return filled(dims(keys), -1, dtypes.int64)
    is_text = keys.dtype is dtypes.string
    listed = {"keys_strings" if is_text else "keys_int64s": known.tolist()}
    places = list(range(len(known)))
    keys = keys if is_text else long(keys)
    return node("LabelEncoder", keys, values_int64s=places, default_int64=-1, **listed)


def distinct_axes(axes: Sequence[int], x: Tensor) -> list[int]:
    """Counted from the front if they can be: onnxruntime miscounts others in empty tensors."""
    return sorted({axis % x.ndim if x.ndim else axis for axis in axes})


def top_k(x: Tensor, k: Tensor, largest: bool = True) -> list[Tensor]:
    """The first values along the last axis, with their indices. Equal ones keep their order."""
    if sizes_in(k) == (0,):
        return [x[..., :0], long(x[..., :0])]
    return nodes("TopK", 2, x, joined(k), largest=int(largest))


def segment_count(ids: Tensor) -> Tensor:
    """One more than the largest, or 0 if there are none."""
    return run("Max", joined(-1, ids), 0) + 1


def ragged_coordinates(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """For rows of these lengths laid end to end: each element's row, and its place in that."""
    ends, total = run("Cumsum", lengths, 0), run("Sum", lengths, 0)
    steps = run("UnsortedSegmentSum", run("OnesLike", ends), ends, total + 1)
    rows = run("Cumsum", steps, 0)[:-1]
    return rows, arange(total) - take(ends - lengths, rows)


def maker_of(x: Tensor, *ops: str) -> tuple[Operation, Sequence[Tensor]] | None:
    """The op that made a tensor, with its inputs, if it is one of these."""
    made_by = x.made_by if isinstance(x, Symbol) else None
    return made_by if made_by and made_by[0].name in ops else None
