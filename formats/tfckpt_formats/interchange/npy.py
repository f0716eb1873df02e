"""NumPy's .npy: one array, which is named as its file is. There is no checksum.

magic | version | header size | {'descr': '<f4', 'fortran_order': False, 'shape': ()} | data
"""

import io
import posixpath
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from tfckpt_formats import dtypes
from tfckpt_formats.core.boxes import Box, Shape
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.extras import Extra, NotKept
from tfckpt_formats.core.file_slice import require_range
from tfckpt_formats.core.process_state import warnings_ignored
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slices import CHUNK_BYTES, DecodedSlice, StoredSlice, array_chunks
from tfckpt_formats.errors import CheckpointError, LimitError, UnsupportedError, some_of
from tfckpt_formats.faults import Fault, MalformedError
from tfckpt_formats.interchange.common.contents import (
    Contents,
    counts,
    of_foreign_dtype,
    unreadable,
)
from tfckpt_formats.interchange.common.read_file import read_file
from tfckpt_formats.interchange.common.strided import slice_at, strides_of
from tfckpt_formats.storage import File, Location

_USUAL_HEADER_BYTES = 128
_MOST_HEADER_BYTES = 10_000  # NumPy's own limit.


class Header(NamedTuple):
    shape: Shape
    fortran_order: bool
    dtype: np.dtype[Any]
    size: int


def read(location: Location, *, verify: bool = True) -> Checkpoint:
    name = posixpath.splitext(location.name)[0]
    return read_file(location, "npy", partial(_contents, name), verify)


def _contents(name: str, file: File, verify: bool) -> Contents:
    start = file.read(0, min(file.size, len(npy.MAGIC_PREFIX)))
    if start.strip(b"\0") and not npy.MAGIC_PREFIX.startswith(start):
        raise UnsupportedError(f"{file.path}: this is not a .npy file, which numpy.save writes.")
    header = header_of(file, lambda size: file.read(0, min(size, file.size)), "its array")
    part = array_in(file, name, header)
    extras = text_notes([name] if header.dtype.kind == "U" else [])
    # Saving again to an open file appends an array, and `numpy.load` gives only the first.
    rest = file.size - header.size - prod(header.shape) * header.dtype.itemsize
    if rest > 0 and not header.dtype.hasobject:
        extras += (NotKept(f"the {rest:,} bytes that follow its array"),)
    return Contents([part], extras=extras)


def header_of(file: File, first_bytes: Callable[[int], bytes], what: str) -> Header:
    head = first_bytes(_USUAL_HEADER_BYTES)
    length_end = 10 if head[6:7] == b"\x01" else 12
    size = length_end + int.from_bytes(head[8:length_end], "little")
    if head.startswith(npy.MAGIC_PREFIX) and file.size >= size > length_end + _MOST_HEADER_BYTES:
        raise LimitError(
            f"the header of {what} has {size:,} bytes, past NumPy's own limit "
            f"of {_MOST_HEADER_BYTES:,}"
        )
    if head.startswith(npy.MAGIC_PREFIX) and head[6:7] > b"\x03":
        raise UnsupportedError(
            f"{file.path}: {what} is in version {head[6]} of NumPy's format, "
            "and tfckpt reads 1 to 3."
        )
    try:
        if size > len(head):
            head = first_bytes(min(size, length_end + _MOST_HEADER_BYTES))
        return _parsed_header(head[:size])
    except (CheckpointError, MemoryError):
        raise
    except Exception as error:  # NumPy lets through whatever Python's tokenizer and parser raise.
        cause = f"the header of {what} is corrupt ({error!s:.100})"
        raise MalformedError(cause) from None


@lru_cache(maxsize=1024)
def _parsed_header(head: bytes) -> Header:
    stream = io.BytesIO(head)
    is_first = npy.read_magic(stream) == (1, 0)
    with warnings_ignored():  # About files from Python 2.
        fields = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(stream)
    return Header(*fields, len(head))


def array_in(file: File, key: str, header: Header) -> StoredSlice:
    shape, stored = counts(header.shape, f"the shape of tensor {key!r}"), header.dtype
    if stored.hasobject:
        cause = "it is a pickled array of Python objects, and unpickling could run code"
        return unreadable(file, key, dtypes.string, shape, cause)
    try:
        dtype = dtypes.from_numpy(stored)
    except UnsupportedError:
        return of_foreign_dtype(file, key, stored.name, shape)
    if dtype is dtypes.string:
        return _PaddedStrings(key, file, header)
    strides = strides_of(shape[::-1])[::-1] if header.fortran_order else strides_of(shape)
    return slice_at(key, dtype, shape, strides, file, header.size, stored.byteorder == ">")


def text_notes(names: list[str]) -> tuple[Extra, ...]:
    return (NotKept(f"the text type of {some_of(names)}, now UTF-8 bytes"),) if names else ()


class _PaddedStrings(DecodedSlice):
    """NumPy's fixed-width bytes, or its text, which becomes UTF-8."""

    __slots__ = ("_file", "_header")

    def __init__(self, name: str, file: File, header: Header) -> None:
        super().__init__(name, dtypes.string, Box.whole(header.shape))
        self._file, self._header = file, header

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * max(1, self._header.dtype.itemsize)

    def check(self) -> None:
        require_range(self._file, self._header.size + self.nbytes, self.name)

    def _runs(self, most_bytes: int) -> Iterator[Array]:
        """The strings in stored order, a few at a time, since padding can dwarf them."""
        stored, start = self._header.dtype, self._header.size
        step = max(1, most_bytes // (stored.itemsize + 64)) * max(1, stored.itemsize)
        for at in range(0, self.nbytes, step):
            data = self._file.read(start + at, min(step, self.nbytes - at))
            try:
                run = np.frombuffer(data, stored)
                if stored.kind == "U":
                    run = np.strings.encode(run, "utf-8", "surrogateescape")
            except (ValueError, SystemError) as error:
                cause = f"its text is corrupt ({error!s:.100})"
                raise Fault("entry", self._file.path, cause, (self.name,)).error() from None
            yield run.astype(object)

    def decode(self) -> Array:
        flat = np.concatenate([np.empty(0, object), *self._runs(CHUNK_BYTES)])
        return flat.reshape(self.shape, order="F" if self._header.fortran_order else "C")

    def chunks(self, most_bytes: int = CHUNK_BYTES) -> Iterator[Array]:
        self.check()
        if self._header.fortran_order:
            return array_chunks(self.decode(), self.dtype, most_bytes)
        return self._runs(most_bytes)
