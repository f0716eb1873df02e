"""Following the known sizes in a shape such as [?, 7, 7, 64] while a graph slices and joins it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tfckpt.eager.core.operation import Operation
from tfckpt.eager.core.tensor import Tensor, static_value, wrap
from tfckpt.eager.export.onnx.symbols import Symbol
from tfckpt.eager.opdef.signature import grouped
from tfckpt.eager.opdef.specs import Array, Shape, is_known
from tfckpt_formats import dtypes

_UNKNOWN = -(2**31) + 12345  # It stands for an unknown element, and both index dtypes hold it.
_MOST_ELEMENTS = 32
_INDEX = (dtypes.int32, dtypes.int64)

# Ops that only move elements about, and which of their arguments holds those.
_MOVERS = {
    **dict.fromkeys(("StridedSlice", "Slice", "Gather", "GatherV2", "Unpack", "SplitV"), 0),
    **dict.fromkeys(("Reshape", "Squeeze", "ExpandDims", "Transpose", "ReverseV2", "Cast"), 0),
    **dict.fromkeys(("Pack", "ConcatV2"), 0),
    **dict.fromkeys(("Split", "Concat"), 1),
}


def sizes_in(x: Tensor) -> Shape:
    """The elements of a small tensor of integers, with None for each unknown one."""
    value = _elements(x)
    return None if value is None else tuple(None if n == _UNKNOWN else int(n) for n in value.flat)


def knowing(x: Tensor, sizes: Sequence[int | None] | Array) -> Tensor:
    """`x` with what is known of its elements. If that is all, it is a constant."""
    if not isinstance(sizes, np.ndarray):
        sizes = np.array([_UNKNOWN if size is None else size for size in sizes], x.dtype.numpy)
    if _UNKNOWN not in sizes:
        return wrap(sizes)
    if isinstance(x, Symbol):
        x.sizes = sizes
    return x


def moved_sizes(operation: Operation, inputs: Sequence[Tensor]) -> list[Array] | None:
    """What is known of the outputs' elements, for `knowing`."""
    if operation.name not in _MOVERS or not all(d in _INDEX for d in operation.output_dtypes):
        return None
    values: list[Array | None] = []
    for place, given in enumerate(grouped(inputs, operation.input_sizes)):
        read = _elements if place == _MOVERS[operation.name] else static_value
        values += map(read, given if isinstance(given, list) else [given])
    return None if any(value is None for value in values) else operation.compute(values)


def _elements(x: Tensor) -> Array | None:
    if x.dtype not in _INDEX or not is_known(x.shape) or math.prod(x.shape) > _MOST_ELEMENTS:
        return None
    if not isinstance(x, Symbol):
        return static_value(x)
    return np.full(x.shape, _UNKNOWN, x.dtype.numpy) if x.sizes is None else x.sizes
