"""StridedSlice, with its five masks, as a NumPy index."""

from functools import lru_cache
from types import EllipsisType
from typing import Any

import numpy as np

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import INTEGER, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec, same_shape
from tfckpt.eager.ops.array.filling import zeros
from tfckpt.eager.ops.common.attributes import configured
from tfckpt.eager.ops.common.derivatives import pick, run, shape_of, sum_to
from tfckpt.eager.ops.common.shape_rules import Dim, first_spelled_shape, sizes

Index = tuple[int | slice | EllipsisType | None, ...]
Masks = tuple[int, int, int, int, int]
_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
_BOUNDS = "begin: Index, end: Index, strides: Index"


def _masks(
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Masks:
    return begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask


@lru_cache(maxsize=4096)
def _decode(masks: Masks, *bounds: tuple[int, ...]) -> Index:
    if len(set(map(len, bounds))) > 1:
        raise ValueError("begin, end and strides must be equally long")
    index: list[Any] = []
    for place, (begin, end, stride) in enumerate(zip(*bounds, strict=True)):
        from_start, to_end, ellipsis, new_axis, shrink = (mask >> place & 1 for mask in masks)
        if ellipsis or new_axis:
            index.append(... if ellipsis else None)
        elif stride == 0 or (shrink and stride < 0):
            raise ValueError(f"strides[{place}] cannot be {stride}")
        elif shrink:
            index.append(begin)
        else:
            index.append(slice(None if from_start else begin, None if to_end else end, stride))
    if index.count(...) > 1:
        raise ValueError("there can be only one ellipsis")
    return tuple(index) if ... in index else (*index, ...)


def _index(masks: Masks, begin: Array, end: Array, strides: Array) -> Index:
    if not begin.ndim == end.ndim == strides.ndim == 1:
        raise ValueError("begin, end and strides must be vectors")
    return _decode(masks, tuple(begin.tolist()), tuple(end.tolist()), tuple(strides.tolist()))


def _strided_slice_shape(x: TensorSpec, *bounds: TensorSpec, **attrs: Any) -> Shape:
    count = next(
        (spec.shape[0] for spec in bounds if spec.shape and spec.shape[0] is not None), None
    )
    if x.shape is None or count is None:
        return None
    # Ones stand in for unknown bounds, and what they would decide is left unknown.
    begin, end, strides = (np.ones(count, int) if b.value is None else b.value for b in bounds)
    no_begin, no_end, no_strides = (spec.value is None for spec in bounds)
    index = _index(_masks(**{name: attrs[name] for name in _MASKS}), begin, end, strides)
    skipped = len(x.shape) - sum(item is not None and item is not ... for item in index)
    if skipped < 0:
        raise ValueError(f"there are more indices than the input's {len(x.shape)} dimensions")

    dims = iter(x.shape)
    result: list[Dim] = []
    for item in index:
        if item is None:
            result.append(1)
        elif item is ...:
            result += [next(dims) for _ in range(skipped)]
        elif isinstance(item, slice):
            dim = next(dims)
            guessed = (no_begin and item.start is not None) or (no_end and item.stop is not None)
            result.append(None if dim is None or guessed or no_strides else len(range(dim)[item]))
        elif (dim := next(dims)) is not None and not no_begin and not -dim <= item < dim:
            raise ValueError(f"index {item} is out of range for a dimension of {dim}")
    return tuple(result)


def _spread(call: Call, g: Tensor) -> Any:
    x, *bounds = call.inputs
    bounds = [run("Cast", b, DstT="int32") if b.dtype.size < 4 else b for b in bounds]
    return (run("StridedSliceGrad", shape_of(x, bounds[0]), *bounds, g, **pick(call, *_MASKS)),)


def _take(call: Call, g: Tensor) -> Tensor:
    return run("StridedSlice", g, *call.inputs[1:4], **pick(call, *_MASKS))


@define(
    f"StridedSlice(input: T, {_BOUNDS}) -> output: T",
    Index=INTEGER,
    shape=_strided_slice_shape,
    grad=_spread,
    bounded=True,
)
def _strided_slice(
    x: Array,
    begin: Array,
    end: Array,
    strides: Array,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Array:
    masks = (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    return x[_index(masks, begin, end, strides)]


@define(
    f"StridedSliceGrad(shape: Index, {_BOUNDS}, dy: T) -> output: T",
    Index=INTEGER,
    shape=first_spelled_shape,
    grad=lambda call, g: (None, None, None, None, _take(call, g)),
)
@configured(_masks)
def _strided_slice_grad(
    masks: Masks, shape: Array, begin: Array, end: Array, strides: Array, dy: Array
) -> Array:
    result = zeros(sizes(shape), dy.dtype)
    window = result[_index(masks, begin, end, strides)]
    if window.shape != dy.shape:
        raise ValueError(f"dy must have the slice's shape, {list(window.shape)}")
    window[...] = dy
    return result


def _update_grad(call: Call, g: Tensor) -> Any:
    *bounds, value = call.inputs[1:]
    zeros, masks = run("ZerosLike", value), pick(call, *_MASKS)
    return (
        lambda: run("TensorStridedSliceUpdate", g, *bounds, zeros, **masks),
        *(None, None, None),
        lambda: sum_to(_take(call, g), value),
    )


@define(
    f"TensorStridedSliceUpdate(input: T, {_BOUNDS}, value: T) -> output: T",
    Index=INTEGER,
    shape=same_shape,
    grad=_update_grad,
)
@configured(_masks)
def _update(
    masks: Masks, x: Array, begin: Array, end: Array, strides: Array, value: Array
) -> Array:
    result = x.copy()
    result[_index(masks, begin, end, strides)] = value
    return result
