"""NumPy indexing on a stored tensor: read the least that covers it, and let NumPy do the rest."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.errors import BadIndexError

if TYPE_CHECKING:
    from tfckpt_formats.core.stored_tensor import StoredTensor


def select(tensor: StoredTensor, index: Any) -> Any:
    if tensor.ndim and isinstance(index, list | np.ndarray):
        ids = _positions(tensor, 0, index)
        if isinstance(ids, np.ndarray):  # Whole rows, which need no second copy.
            return tensor.row_reader().read(ids.ravel()).reshape(*ids.shape, *tensor.shape[1:])
    window, axis = Box.whole(tensor.shape), 0
    rest: list[Any] = []  # The index that is left to apply to what was read.
    rows = None  # Scattered rows to read, in place of the window's whole first axis.
    for item in _spelled_out(tensor, index):
        if item is None or item is Ellipsis:
            rest.append(item)
            continue
        wanted = _positions(tensor, axis, item)
        start, length, within = _bounds(wanted)
        if axis == 0 and isinstance(wanted, np.ndarray):
            rows, within = wanted.ravel(), np.arange(wanted.size).reshape(wanted.shape)
        elif axis == 0 and isinstance(wanted, range) and length > len(wanted) and tensor.size:
            rows = np.arange(start, start + length, abs(wanted.step))
            within = slice(None, None, 1 if wanted.step > 0 else -1)
        window = window.along(axis, start, length)
        rest.append(within)
        axis += 1
    value = tensor.read(window) if rows is None else tensor.row_reader().read(rows, window)
    result = value[tuple(rest)]
    # A strided view would keep all that was read alive.
    return result.copy() if isinstance(result, np.ndarray) and result.size < value.size else result


def _bounds(wanted: int | range | Array) -> tuple[int, int, Any]:
    """The start and length of the stretch that holds some positions, and their index in it."""
    if isinstance(wanted, int):
        return wanted, 1, 0
    if isinstance(wanted, range):
        low, high = sorted((wanted[0], wanted[-1])) if wanted else (0, -1)
        return low, high + 1 - low, slice(None, None, wanted.step)
    low, high = (int(wanted.min()), int(wanted.max())) if wanted.size else (0, -1)
    return low, high + 1 - low, wanted - low


def _spelled_out(tensor: StoredTensor, index: Any) -> list[Any]:
    """The items of an index, with a `:` for each axis that an ellipsis stands for."""
    items = list(index) if isinstance(index, tuple) else [index]
    ellipses = [at for at, item in enumerate(items) if item is Ellipsis]
    spare = tensor.ndim - sum(item is not None for item in items) + len(ellipses)
    if spare < 0 or len(ellipses) > 1:
        raise BadIndexError(
            f"tensor {tensor.name!r}: too many indices for its shape {list(tensor.shape)}"
        )
    if ellipses:  # It stays, since it makes NumPy give an array and not a scalar.
        items[ellipses[0] : ellipses[0]] = [slice(None)] * spare
    return items


def _positions(tensor: StoredTensor, axis: int, item: Any) -> int | range | Array:
    size = tensor.shape[axis]
    where = f"tensor {tensor.name!r}, axis {axis} of size {size}"
    if isinstance(item, slice):
        try:
            return range(*item.indices(size))
        except (TypeError, ValueError) as error:
            raise BadIndexError(f"{where}: {error}") from None
    ids = np.asarray(item)
    if ids.dtype == bool and ids.shape == (size,):
        return np.flatnonzero(ids)
    if ids.size and ids.dtype.kind not in "iu":
        raise BadIndexError(f"{where}: an index must be integers, a slice or a mask of that size")
    for extreme in (ids.min(), ids.max()) if ids.size else ():
        if not -size <= int(extreme) < size:
            raise BadIndexError(f"{where}: index {extreme} is out of bounds")
    return ids.astype(np.int64) % max(size, 1) if ids.ndim else operator.index(ids) % size
