"""Maxima and means over windows of channels-last arrays."""

import itertools
import math
from functools import lru_cache

import numpy as np

from tfckpt.eager.ops.numerics import Array
from tfckpt.eager.ops.numerics.ordering import extremes
from tfckpt.eager.ops.numerics.windows import Windows


def _fold(ufunc: np.ufunc, x: Array, windows: Windows, fill: object) -> Array:
    """Reduce windows one axis at a time, which takes fewer passes than one for each element."""
    x = windows.pad(x, fill) if windows.is_padded else x
    axes = zip(windows.size, windows.strides, windows.output, strict=True)
    for axis, (size, stride, count) in enumerate(axes, 1):
        lead = (slice(None),) * axis
        if count == 1:
            x = ufunc.reduce(x[(*lead, slice(size))], axis, x.dtype, keepdims=True)
            continue
        x, *others = (x[(*lead, slice(at, at + count * stride, stride))] for at in range(size))
        for step, other in enumerate(others):
            x = ufunc(x, other, out=x if step else None)
    return x


def maxima(x: Array, windows: Windows) -> Array:
    return _fold(np.maximum, x, windows, extremes(x.dtype)[0])


@lru_cache(maxsize=64)
def _shares(windows: Windows, dtype: str) -> Array:
    """One over the number of elements in each window, which padding does not add to."""
    return 1 / _fold(np.add, np.ones((1, *windows.space, 1), dtype), windows, 0)


def means(x: Array, windows: Windows) -> Array:
    result: Array = _fold(np.add, x, windows, 0) * _shares(windows, x.dtype.char)
    return result


def spread_means(g: Array, windows: Windows) -> Array:
    """The transpose of `means`."""
    return windows.accumulate(itertools.repeat(g * _shares(windows, g.dtype.char)), g, g.shape[-1])


def winners(x: Array, windows: Windows) -> Array:
    """For each window, the place in the flattened `x` of its first maximum."""
    best, area, channels = maxima(x, windows), math.prod(windows.space), x.shape[-1]
    numbers = windows.pad(np.arange(area).reshape(1, *windows.space, 1), -1)
    found = np.zeros(best.shape, np.intp)
    taps = zip(windows.taps(windows.pad(x)), windows.taps(numbers), strict=True)
    for values, number in reversed(list(taps)):
        np.copyto(found, number, where=~(values < best) & (number >= 0))
    found += np.arange(len(x)).reshape(-1, *(1,) * (x.ndim - 1)) * area
    found *= channels
    found += np.arange(channels)
    return found
