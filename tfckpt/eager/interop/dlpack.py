"""DLPack in both directions, without copies.

NumPy makes and consumes the capsules, so memory is owned and freed by C code alone. It knows no
bfloat16 or float8: those cross it as unsigned integers, with the capsule's type code rewritten.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from tfckpt.eager.core.tensor import Tensor, unwrap, wrap
from tfckpt.eager.errors import DTypeError
from tfckpt.eager.opdef.specs import Array
from tfckpt_formats import dtypes

_UNSIGNED = 1
_EXTENDED_CODES = {
    "bfloat16": 4,
    "float8_e4m3b11fnuz": 9,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
}
_EXTENDED_NAMES = {code: name for name, code in _EXTENDED_CODES.items()}
_TENSORFLOW_ALIGNMENT = 64  # Its kernels abort the process on a tensor with less.


class _DLTensor(ctypes.Structure):
    """The start of that struct, which an unversioned capsule points at."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


# Prototypes of our own, since the attributes of `ctypes.pythonapi` are shared by all libraries.
_is_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _header(capsule: object) -> Any:
    if _is_capsule(capsule, b"dltensor"):
        return _DLTensor.from_address(_pointer(capsule, b"dltensor"))
    if _is_capsule(capsule, b"dltensor_versioned"):
        return _Versioned.from_address(_pointer(capsule, b"dltensor_versioned")).tensor
    raise DTypeError(
        f"a {type(capsule).__name__} has no `__dlpack__`, and is no unused DLPack capsule"
    )


def export(
    tensor: Tensor,
    *,
    stream: None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    dtype = tensor.dtype
    if not dtype.size or (dtype.extended and dtype.name not in _EXTENDED_CODES):
        raise BufferError(f"DLPack has no type for {dtype}")
    array = unwrap(tensor)
    versioned = max_version is not None and max_version[0] >= 1
    if copy or not (_suits_versioned(array) if versioned else _suits_unversioned(array)):
        if copy is False:
            raise BufferError("this consumer cannot share the tensor's memory, and forbids a copy")
        movable = not copy and tensor._direct and array.flags.writeable
        array = _aligned_copy(array)
        if movable:  # The tensor moves in too, so the memory is shared and not held twice.
            tensor._value = array
    array = array.view(f"u{dtype.size}") if dtype.extended else array.view()
    array.flags.writeable = bool(copy) or not versioned
    capsule = array.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device)
    if dtype.extended:
        _header(capsule).code = _EXTENDED_CODES[dtype.name]
    return capsule


def _suits_versioned(array: Array) -> bool:
    """torch cannot take negative strides."""
    return all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)


def _suits_unversioned(array: Array) -> bool:
    aligned = array.ctypes.data % _TENSORFLOW_ALIGNMENT == 0
    return array.flags.writeable and array.flags.c_contiguous and aligned


def _aligned_copy(array: Array) -> Array:
    memory = np.empty(array.nbytes + _TENSORFLOW_ALIGNMENT, np.uint8)
    offset = -memory.ctypes.data % _TENSORFLOW_ALIGNMENT
    copy: Array = np.ndarray(array.shape, array.dtype, memory, offset)
    copy[...] = array
    return copy


class _Capsule:
    """Hands NumPy a capsule that was made already."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule


def from_dlpack(source: Any) -> Tensor:
    """Make a tensor that shares the memory of another library's, such as torch's.

    If its owner writes to the memory later, the tensor changes; `eager.constant` makes a copy.

    Args:
        source: An object with `__dlpack__`, or a capsule. It may be strided, or freed first.

    Returns:
        The tensor.

    Raises:
        DTypeError: `source` is not a DLPack tensor, or is a capsule that was used already.

    Example:
        >>> eager.from_dlpack(np.arange(3.0))
        <Tensor float64[3] on CPU:0: [0., 1., 2.]>
    """
    capsule = source
    if hasattr(source, "__dlpack__"):
        try:
            capsule = source.__dlpack__(max_version=(1, 0))
        except (TypeError, RuntimeError):  # A producer from before DLPack 1.0, such as TensorFlow.
            capsule = source.__dlpack__()
    header = _header(capsule)
    extended = _EXTENDED_NAMES.get(header.code)
    if extended is None:
        return wrap(np.from_dlpack(_Capsule(capsule)))
    header.code = _UNSIGNED
    dtype = dtypes.as_dtype(extended)
    return wrap(np.from_dlpack(_Capsule(capsule)).view(dtype.numpy), dtype)
