"""`tensor[key]`, as StridedSlice for NumPy's basic indexing and as a gather for an array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tfckpt.eager.core.as_tensor import as_tensor
from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.operators import Operators
from tfckpt.eager.core.tensor import Tensor, wrap
from tfckpt.eager.core.variables import Variable
from tfckpt.eager.errors import DTypeError, OpError
from tfckpt.eager.opdef.specs import are_compatible
from tfckpt_formats import dtypes

_run: Callable[..., Tensor] = execute
_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def index(source: Operators, key: Any) -> Tensor:
    parts = key if isinstance(key, tuple) else (key,)
    arrays = [place for place, part in enumerate(parts) if _is_array(part)]
    if not arrays:
        return _strided_slice(source, parts)
    [place, *others] = arrays
    rest = parts[:place] + parts[place + 1 :]
    if others or not all(isinstance(part, slice) or part is Ellipsis for part in rest):
        raise OpError("an array index goes only with slices and `...`; for more, use gather_nd")
    if any(isinstance(part, slice) and part != slice(None) for part in rest):
        source = _strided_slice(source, (*parts[:place], slice(None), *parts[place + 1 :]))
    axis = place - len(parts) if Ellipsis in parts[:place] else place
    return _gather(source, as_tensor(parts[place]), axis)


def _is_array(part: Any) -> bool:
    return isinstance(part, list) or (isinstance(part, Operators | np.ndarray) and bool(part.shape))


def _gather(source: Any, indices: Tensor, axis: int) -> Tensor:
    if indices.dtype.is_bool:
        rank = len(indices.shape)
        covered = source.shape and source.shape[axis:][:rank]
        if not are_compatible(covered, indices.shape) or (axis and rank > 1):
            raise OpError(f"a mask of shape {indices.shape} does not fit shape {source.shape}")
        places = _run("Where", indices)
        if rank > 1:
            return _run("GatherNd", source, places)
        indices = places[:, 0]
    elif indices.shape == (0,):
        indices = as_tensor([], dtypes.int32)
    if axis == 0 and isinstance(source, Variable):
        return source.sparse_read(indices)
    return _run("GatherV2", source, indices, axis)


def _strided_slice(source: Operators, parts: tuple[Any, ...]) -> Tensor:
    masks = dict.fromkeys(_MASKS, 0)
    steps: list[tuple[Any, Any, Any]] = []
    for place, part in enumerate(parts):
        bit = 1 << place
        if isinstance(part, slice):
            masks["begin_mask"] |= bit * (part.start is None)
            masks["end_mask"] |= bit * (part.stop is None)
            steps.append((_bound(part.start, 0), _bound(part.stop, 0), _bound(part.step, 1)))
        elif part is None or part is Ellipsis:
            masks["new_axis_mask" if part is None else "ellipsis_mask"] |= bit
            steps.append((0, 0, 1))
        else:
            masks["shrink_axis_mask"] |= bit
            position = _bound(part, 0)
            steps.append((position, position + 1, 1))
    begin, end, strides = (_vector([step[column] for step in steps]) for column in range(3))
    return _run("StridedSlice", source, begin, end, strides, **masks)


def _bound(value: Any, default: int) -> Any:
    if value is None:
        return default
    if isinstance(value, Operators) and value.dtype.is_integer:
        return _run("Cast", value, DstT=dtypes.int64)
    if isinstance(value, bool) or not hasattr(value, "__index__") or isinstance(value, Operators):
        raise DTypeError(f"an index is an integer, a slice, None, `...` or an array, not {value!r}")
    return max(-(2**62), min(value.__index__(), 2**62))


def _vector(values: list[Any]) -> Tensor:
    if all(type(value) is int for value in values):
        return wrap(np.array(values, np.int64), dtypes.int64)
    return as_tensor(values, dtypes.int64)
