"""Faster ways round three slow loops of NumPy."""

from collections.abc import Callable

import numpy as np

from tfckpt.eager.ops.numerics import Array

LARGE = 1 << 15  # Elements. Below this, the cost of a call outweighs that of memory.


def blockwise(formula: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Apply an elementwise formula a block at a time, so that its temporaries stay in cache."""

    def kernel(x: Array) -> Array:
        if x.size <= LARGE:
            return formula(x)
        flat = x.reshape(-1)
        result = np.empty(flat.shape, x.dtype)
        for start in range(0, x.size, LARGE):
            result[start : start + LARGE] = formula(flat[start : start + LARGE])
        return result.reshape(x.shape)

    return kernel


def per_channel(ufunc: np.ufunc, x: Array, vector: Array, *, in_place: bool = False) -> Array:
    """`ufunc(x, vector)` along the last axis, with inner loops longer than a few channels."""
    shape = x.shape
    if x.size > LARGE and x.ndim > 2 and x.flags.c_contiguous and shape[-1] * shape[-2] < LARGE:
        x, vector = x.reshape(-1, shape[-1] * shape[-2]), np.tile(vector, shape[-2])
    result: Array = ufunc(x, vector, out=x if in_place else None)
    return result.reshape(shape)


def combine_rows(ufunc: np.ufunc, target: Array, ids: Array, rows: Array) -> None:
    """Fold each of `rows` into row `ids[i]` of the contiguous matrix `target`, in order."""
    width = target.shape[1]
    if width >= 256:
        for place, row in zip(ids.tolist(), rows, strict=True):
            ufunc(target[place], row, out=target[place])
    else:
        # ufunc.at is only fast on flat arrays.
        places = ids.astype(np.intp)[:, None] * width + np.arange(width)
        ufunc.at(target.reshape(-1), places.reshape(-1), rows.reshape(-1))
