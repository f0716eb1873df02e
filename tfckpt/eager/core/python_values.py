"""Python values to arrays, by TensorFlow's rules: float32 and int32 unless told otherwise."""

from __future__ import annotations

import reprlib
from typing import Any

import numpy as np

from tfckpt.eager.errors import DTypeError, OpError
from tfckpt.eager.opdef.specs import Array
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType

# A value converts to a kind of the same or a higher level, which keeps its meaning.
_LEVELS = {"bool": 0, "int": 1, "uint": 1, "quantized": 1, "float": 2, "complex": 3}
_HOLD_INT32 = {"int32", "int64", "float32", "float64"}


def is_small_ints(value: Any) -> bool:
    """Whether it is an int32 or a short list of them, as axes and shapes are."""
    if type(value) is int:
        return -(2**31) <= value < 2**31
    if type(value) not in (list, tuple) or not 0 < len(value) <= 8:
        return False
    return set(map(type, value)) == {int} and min(value) >= -(2**31) and max(value) < 2**31


def to_array(value: Any, dtype: DType | None) -> tuple[Array, DType]:
    """A new array that holds `value`, and its dtype."""
    kind = type(value)
    if kind is float and (dtype is None or dtype.is_floating) and -6e4 < value < 6e4:
        dtype = dtype or dtypes.float32  # Small enough for any float, so nothing to check.
        return np.array(value, dtype.numpy), dtype
    if (dtype is None or dtype.name in _HOLD_INT32) and is_small_ints(value):
        dtype = dtype or dtypes.int32
        return np.array(value, dtype.numpy), dtype

    array = _parse(value)
    found = dtypes.from_numpy(array.dtype)
    if dtype is None:
        dtype = found if hasattr(value, "__array__") else _default_dtype(value, array, found)
    if found is dtypes.string and dtype is dtypes.string:
        return _encoded(value), dtype
    if array.size:
        _check_convertible(value, array, found, dtype)
    with np.errstate(over="ignore"):
        return array.astype(dtype.numpy), dtype


def read_only(array: Array) -> Array:
    """The elements, in an array through which no flag can be set to change them."""
    if array.dtype.hasobject:  # These have no buffer. The strings themselves are still shared.
        array = array.copy()
        array.flags.writeable = False
        return array
    # NumPy lets a view be made writable again, unless what it views is a read-only buffer.
    plain = array if issubclass(array.dtype.type, np.number) else array.view(f"u{array.itemsize}")
    sealed = np.asarray(plain.data.toreadonly())
    return sealed if sealed.dtype is array.dtype else sealed.view(array.dtype)


def _parse(value: Any) -> Array:
    try:
        return np.asarray(value)
    except ValueError as error:
        raise OpError(f"{reprlib.repr(value)} is not rectangular, so it is no tensor") from error


def _default_dtype(value: Any, array: Array, found: DType) -> DType:
    """The dtype for Python numbers. A list of NumPy values keeps theirs."""
    while isinstance(value, list | tuple) and value:
        value = value[0]
    if isinstance(value, np.ndarray | np.generic):
        return found
    if found is dtypes.float64:
        return dtypes.float32
    if found is dtypes.int64 and _fits(array, dtypes.int32):
        return dtypes.int32
    return found


def _fits(array: Array, dtype: DType) -> bool:
    return bool((array.astype(dtype.numpy) == array).all())


def _check_convertible(value: Any, array: Array, found: DType, dtype: DType) -> None:
    if _LEVELS.get(found.kind, 4) > _LEVELS.get(dtype.kind, -1):
        raise DTypeError(f"{reprlib.repr(value)} cannot be converted to {dtype}")
    if found is not dtype and dtype.is_integer and not _fits(array, dtype):
        raise DTypeError(f"{reprlib.repr(value)} is out of the range of {dtype}")


def _encoded(value: Any) -> Array:
    # NumPy's own string types drop trailing NULs, so start again from the objects.
    array = np.array(value, dtype=object, order="C")
    flat = array.reshape(-1)
    for place, item in enumerate(flat):
        if isinstance(item, str):
            flat[place] = item.encode("utf-8", "surrogateescape")
        elif not isinstance(item, bytes):
            raise DTypeError(f"{reprlib.repr(item)} cannot be an element of a tensor")
    return array
