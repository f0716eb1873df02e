"""What a variable's handle refers to. The ops on it are in ops/variables.py.

An array that was ever read is never written to: an assignment puts a new array in its place, and
a scatter copies it first. So tensors read earlier, and mapped files, do not change.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tfckpt.eager.opdef.specs import Array
from tfckpt_formats.dtypes import DType
from tfckpt_formats.storage.forks import new_lock

if TYPE_CHECKING:
    from tfckpt_formats.core.stored_tensor import StoredTensor


class Buffer:
    """The current value of one variable. `read`, if given, fetches it at first use."""

    __slots__ = ("_read", "_shared", "_value", "assignments", "dtype", "lock", "name", "stored")

    def __init__(self, dtype: DType, name: str, read: Callable[[], Array] | None = None) -> None:
        self.dtype = dtype
        self.name = name
        self.lock = new_lock()
        self.stored: StoredTensor | None = None  # Serves rows until the whole value is needed.
        self._read = read
        self._value: Array | None = None
        self._shared = True
        self.assignments = 0  # Tells whoever keeps a copy that it is out of date.

    def __reduce__(self) -> tuple[Any, ...]:
        value = self.share(self.dtype) if self.initialized else None
        return _restored, (self.dtype, self.name, value)

    @property
    def initialized(self) -> bool:
        return self._value is not None or self._read is not None

    @property
    def is_unread(self) -> bool:
        """Whether it has its first value, and has not fetched that yet."""
        return self._read is not None

    def borrow(self, dtype: DType) -> Array:
        """The value, for as long as the lock is held."""
        self.check(dtype)
        if self._value is None:
            if self._read is None:
                raise ValueError(f"the variable {self.name!r} has no value yet")
            self._hold(np.asarray(self._read(), dtype.numpy))
        assert self._value is not None
        return self._value

    def share(self, dtype: DType) -> Array:
        """The value, for good."""
        with self.lock:
            self._shared = True
            return self.borrow(dtype)

    def own(self, dtype: DType) -> Array:
        """The value, to be written to while the lock is held."""
        value = self.borrow(dtype)
        self.assignments += 1
        if self._shared:
            value = self._value = value.copy()
            self._shared = False
        return value

    def replace(self, value: Array | None) -> None:
        self.assignments += 1
        self._hold(value)

    def _hold(self, value: Array | None) -> None:
        with self.lock:
            self._value, self._shared = value, True
            self._read = self.stored = None

    def check(self, dtype: DType) -> None:
        if dtype is not self.dtype:
            raise TypeError(f"the variable {self.name!r} is {self.dtype}, not {dtype}")

    def check_shape(self, value: Array) -> None:
        shape = self.borrow(self.dtype).shape
        if value.shape != shape:
            raise ValueError(f"the variable {self.name!r} has shape {shape}, not {value.shape}")


def _restored(dtype: DType, name: str, value: Array | None) -> Buffer:
    buffer = Buffer(dtype, name)
    buffer.replace(value)
    return buffer
