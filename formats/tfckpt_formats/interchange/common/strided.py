"""A slice whose numbers lie in a file in another order than C's: Fortran's, or a PyTorch view's."""

from collections.abc import Iterator
from functools import partial
from operator import mul

import numpy as np

from tfckpt_formats.core.boxes import Box, Shape
from tfckpt_formats.core.file_slice import FileSlice, require_range
from tfckpt_formats.core.read_plan import Array, ReadPlan
from tfckpt_formats.core.slices import CHUNK_BYTES, StoredSlice, array_chunks
from tfckpt_formats.dtypes import DType
from tfckpt_formats.storage import File

_BAND_BYTES = 64 << 20  # A few rows can touch the whole file, so take many at each pass.


def strides_of(shape: Shape) -> Shape:
    """Those of C order, in elements."""
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= size
    return tuple(reversed(strides))


def slice_at(
    name: str,
    dtype: DType,
    shape: Shape,
    strides: Shape,
    file: File,
    offset: int,
    big_endian: bool = False,
) -> StoredSlice:
    """The simplest slice for an array whose strides are given in elements."""
    box = Box.whole(shape)
    axes = zip(shape, strides, strides_of(shape), strict=True)
    if not box.size or all(size == 1 or stride == usual for size, stride, usual in axes):
        return FileSlice(name, dtype, box, file, offset, None, big_endian)
    return _StridedSlice(name, dtype, box, strides, file, offset, big_endian)


class _StridedSlice(StoredSlice):
    __slots__ = ("_big_endian", "_file", "_offset", "_strides")

    def __init__(
        self,
        name: str,
        dtype: DType,
        box: Box,
        strides: Shape,
        file: File,
        offset: int,
        big_endian: bool,
    ) -> None:
        super().__init__(name, dtype, box)
        self._strides = tuple(stride * dtype.size for stride in strides)
        self._file, self._offset, self._big_endian = file, offset, big_endian

    def _span(self, shape: Shape) -> int:
        """The bytes from the first element of a window to the end of its last."""
        return self.dtype.size + sum(map(mul, (size - 1 for size in shape), self._strides))

    def check(self) -> None:
        require_range(self._file, self._offset + self._span(self.shape), self.name)

    def plan_read(self, plan: ReadPlan, out: Array, start: Shape) -> None:
        offset = self._offset + sum(map(mul, start, self._strides))
        plan.jobs.append(partial(self._fill, out, offset))

    def _fill(self, out: Array, offset: int) -> None:
        """Halve the window along its longest stride, until it is short and has no wide gaps."""
        file, span = self._file, self._span(out.shape)
        axis = max(range(out.ndim), key=lambda a: self._strides[a] * (out.shape[a] > 1))
        size, stride = out.shape[axis], self._strides[axis]
        gap = size * stride - span
        if size > 1 and stride and (span > file.step_bytes or gap > file.gap_bytes):
            first, second = np.split(out, [size // 2], axis)
            self._fill(first, offset)
            self._fill(second, offset + size // 2 * stride)
        else:
            stored = out.dtype.newbyteorder(">") if self._big_endian else out.dtype
            out[...] = np.ndarray(out.shape, stored, file.read(offset, span), 0, self._strides)

    def chunks(self, most_bytes: int = CHUNK_BYTES) -> Iterator[Array]:
        for band in super().chunks(max(most_bytes, _BAND_BYTES)):
            yield from array_chunks(band, self.dtype, most_bytes)
