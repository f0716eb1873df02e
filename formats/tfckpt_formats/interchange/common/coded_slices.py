"""Slices whose elements do not lie in a file as NumPy holds them."""

from collections.abc import Callable
from math import prod
from operator import mul

import numpy as np

from tfckpt_formats.core.boxes import Box, Shape
from tfckpt_formats.core.file_slice import FileSlice, require_range
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slices import (
    CHUNK_BYTES,
    ComputedSlice,
    DecodedSlice,
    LostSlice,
    StoredSlice,
)
from tfckpt_formats.dtypes import DType
from tfckpt_formats.faults import Fault, MalformedError
from tfckpt_formats.interchange.common.strided import strides_of
from tfckpt_formats.storage import File

_PACKED_BITS = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}


def packed_size(dtype: DType, count: int) -> int:
    """The bytes of so many elements, where narrow ones share bytes."""
    return -(-count * _PACKED_BITS.get(dtype.name, 8 * dtype.size) // 8)


def packed_slice(
    name: str, dtype: DType, shape: Shape, file: File, offset: int, size: int
) -> StoredSlice:
    """Little-endian numbers in C order, which are said to take `size` bytes."""
    if size != packed_size(dtype, prod(shape)):
        cause = f"its {size:,} bytes do not fit {dtype} {list(shape)}"
        return corrupt_slice(name, dtype, shape, file, cause)
    if dtype.name in _PACKED_BITS:
        return _NarrowSlice(name, dtype, shape, file, offset)
    return FileSlice(name, dtype, Box.whole(shape), file, offset)


def corrupt_slice(name: str, dtype: DType, shape: Shape, file: File, cause: str) -> StoredSlice:
    error = Fault("entry", file.path, cause, (name,)).error()
    return LostSlice(name, dtype, Box.whole(shape), error)


class _NarrowSlice(ComputedSlice):
    """Two or four elements to a byte, the first in the lowest bits."""

    __slots__ = ("_file", "_offset")

    def __init__(self, name: str, dtype: DType, shape: Shape, file: File, offset: int) -> None:
        super().__init__(name, dtype, Box.whole(shape), self._window)
        self._file, self._offset = file, offset

    def _claim(self) -> tuple[File, int]:
        return self._file, packed_size(self.dtype, self.box.size)

    def check(self) -> None:
        require_range(self._file, self._offset + self._claim()[1], self.name)

    def _window(self, window: Box) -> Array:
        strides, bits = strides_of(self.shape), _PACKED_BITS[self.dtype.name]
        span = 1 + sum(map(mul, (size - 1 for size in window.shape), strides))
        if span > 2 * CHUNK_BYTES:  # A few columns of many rows.
            axis = next(axis for axis, size in enumerate(window.shape) if size > 1)
            start, size = window.start[axis], window.shape[axis]
            halves = ((start, size // 2), (start + size // 2, size - size // 2))
            return np.concatenate([self._window(window.along(axis, *h)) for h in halves], axis)
        byte, skipped = divmod(sum(map(mul, window.start, strides)), 8 // bits)
        data = self._file.read(self._offset + byte, packed_size(self.dtype, skipped + span))
        stored = np.frombuffer(data, np.uint8)
        spread = np.stack([stored >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)], 1)
        return np.ndarray(window.shape, self.dtype.numpy, spread, skipped, strides)


class WholeSlice(DecodedSlice):
    """Strings, varints or a sparse tensor, which a function decodes at once."""

    __slots__ = ("_elements", "_file", "_stored_bytes")

    def __init__(
        self,
        name: str,
        dtype: DType,
        shape: Shape,
        file: File,
        stored_bytes: int,
        elements: Callable[[], Array],
    ) -> None:
        """`elements` gives them as a vector, or raises `MalformedError`."""
        super().__init__(name, dtype, Box.whole(shape))
        self._file, self._stored_bytes, self._elements = file, stored_bytes, elements

    @property
    def nbytes(self) -> int:
        return super().nbytes if self.dtype.size else self._stored_bytes

    def _claim(self) -> tuple[File, int]:
        return self._file, self._stored_bytes

    def decode(self) -> Array:
        try:
            elements = self._elements()
            if len(elements) != self.box.size:
                raise MalformedError(f"its {len(elements):,} values do not fit {list(self.shape)}")
        except MalformedError as error:
            raise Fault("entry", self._file.path, str(error), (self.name,)).error() from None
        return elements.reshape(self.shape)


def scattered(values: Array, places: Array, size: int) -> Array:
    """A vector of zeros, with the values of a sparse tensor in their places."""
    if len(values) != len(places) or ((places < 0) | (places >= size)).any():
        raise MalformedError("its sparse indices do not fit its values and its shape")
    dense = np.full(size, b"", object) if values.dtype == object else np.zeros(size, values.dtype)
    dense[places] = values
    return dense
