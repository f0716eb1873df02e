"""Making a kernel's results, within the size limit of the model that is running."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

from tfckpt.eager.core.limits import check_size
from tfckpt.eager.opdef.specs import Array
from tfckpt_formats import dtypes

_as_dtype = cache(dtypes.as_dtype)


def require_room(shape: Iterable[Any], dtype: Any) -> tuple[int, ...]:
    """Check a shape that a model asks for, before anything of that size is allocated."""
    sizes = tuple(map(int, shape))
    if sizes and min(sizes) < 0:
        raise ValueError(f"the shape {list(sizes)} has a negative size")
    check_size(sizes, _as_dtype(dtype))
    return sizes


def filled(shape: Iterable[Any], dtype: Any, value: Any = None) -> Array:
    """A new array of `value`, or else of zeros or empty strings."""
    result = np.zeros(require_room(shape, dtype), dtype)
    if value is not None:
        result[...] = value
    elif result.dtype == object:
        result.fill(b"")
    return result


def map_elements(function: Callable[[Any], Any], values: Array, dtype: Any = object) -> Array:
    mapped = map(function, values.ravel().tolist())
    return np.fromiter(mapped, dtype, values.size).reshape(values.shape)


def join(separator: bytes, pieces: Sequence[bytes]) -> bytes:
    check_size([sum(map(len, pieces)) + len(separator) * len(pieces)], dtypes.uint8)
    return separator.join(pieces)
