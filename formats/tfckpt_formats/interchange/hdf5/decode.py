"""Datasets that only libhdf5 can read: chunked or converted numbers, and strings.

A chunked dataset is read a tile at a time. A tile is a few whole chunks, because libhdf5 takes
kilobytes of memory for each chunk that one read touches, and inflates a chunk whole.
"""

import weakref
from collections.abc import Iterator
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from tfckpt_formats import dtypes, limits
from tfckpt_formats.core.boxes import Box, Shape, cut_in_order
from tfckpt_formats.core.file_slice import FileSlice
from tfckpt_formats.core.read_plan import Array, ReadPlan, bytes_of
from tfckpt_formats.core.slices import CHUNK_BYTES, ComputedSlice, StoredSlice, array_chunks
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import LimitError
from tfckpt_formats.faults import Fault, MalformedError
from tfckpt_formats.interchange.common.contents import require_modest_expansion
from tfckpt_formats.interchange.hdf5.walk import library_errors, opened
from tfckpt_formats.storage import File
from tfckpt_formats.storage.forks import new_lock
from tfckpt_formats.storage.spool import Shelf

HEAP_POINTER = np.dtype([("length", "<u4"), ("place", "V12")])  # A string of variable length.

_MOST_TILE_CHUNKS = 1024
_FILTERED_TILE_BYTES = 256 << 10  # Small, since one row costs its whole tile.
_MOST_BAND_BYTES = 64 << 20


class Decoder:
    """Reads through h5py, which is opened on first use. One dataset stays open, with its cache."""

    def __init__(self, file: File) -> None:
        self.file, self.shelf, self.lock = file, Shelf(file.path), new_lock()
        self._root: Any = None
        self._last: tuple[str, Any] | None = None
        self._counted: set[tuple[str, Shape]] = set()
        self._string_bytes = 0

    def window(self, key: str, dtype: DType, box: Box) -> Array:
        try:
            with self.lock, library_errors():
                dataset = self._opened(key)
                if dtype is dtypes.string:
                    return _as_strings(dataset[box.index], box.shape)
                value: Array = np.asarray(dataset[box.index])
                return value.view(dtype.numpy) if dtype.extended else value
        except MalformedError as error:
            raise Fault("checksum", self.file.path, str(error), (key,)).error() from None

    def _opened(self, key: str) -> Any:
        if self._root is None:
            self._root = opened(self.file)
            weakref.finalize(self, self._root.close)  # At exit too, while Python can still help.
        if self._last is None or self._last[0] != key:
            self._last = key, self._root[key.encode("utf-8", "surrogateescape")]
        return self._last[1]

    def count_strings(self, key: str, start: Shape, size: int) -> None:
        """Elements can all point to one string, so the file's strings share one allowance."""
        with self.lock:
            if (key, start) not in self._counted:
                try:
                    require_modest_expansion(self.file, [(self._string_bytes + size, key)])
                except LimitError as error:
                    raise LimitError(f"{self.file.path}: {error}") from None
                self._counted.add((key, start))
                self._string_bytes += size


def _as_strings(value: Any, shape: Shape) -> Array:
    """h5py gives `bytes`, fixed-width strings, or a vector of uint8 for each string."""
    items = value.flat if shape else [value]
    return np.fromiter(map(bytes, items), object, prod(shape)).reshape(shape)


class _LibrarySlice(StoredSlice):
    __slots__ = ("_decoder", "_size")

    def __init__(self, key: str, dtype: DType, box: Box, decoder: Decoder, size: int) -> None:
        super().__init__(key, dtype, box)
        self._decoder, self._size = decoder, size

    @property
    def nbytes(self) -> int:
        return super().nbytes if self.dtype.size else self._size

    def _decoded(self, window: Box) -> Array:
        return self._decoder.window(self.name, self.dtype, window)


class ListedStrings(_LibrarySlice):
    """Strings of variable length, with a plain table of where each lies."""

    __slots__ = ("_longest", "_table_offset")

    def __init__(self, key: str, box: Box, decoder: Decoder, table_offset: int) -> None:
        super().__init__(key, dtypes.string, box, decoder, box.size * HEAP_POINTER.itemsize)
        self._table_offset = table_offset
        self._longest: int | None = None

    def check(self) -> None:
        """libhdf5 allocates whatever length a string claims, so add those up first."""
        if self._longest is None:
            file = self._decoder.file
            table = np.frombuffer(file.read(self._table_offset, self._size), HEAP_POINTER)
            if (claimed := int(table["length"].sum(dtype=np.uint64))) > file.size:
                cause = (
                    f"it is corrupt: its strings claim {claimed:,} bytes, more than the file has"
                )
                raise Fault("entry", file.path, cause, (self.name,)).error()
            self._decoder.count_strings(self.name, self.start, claimed)
            self._longest = int(table["length"].max())

    def plan_read(self, plan: ReadPlan, out: Array, start: Shape) -> None:
        ComputedSlice(self.name, self.dtype, self.box, self._decoded).plan_read(plan, out, start)

    def chunks(self, most_bytes: int = CHUNK_BYTES) -> Iterator[Array]:
        self.check()
        windows = cut_in_order(self.box, max(1, most_bytes // ((self._longest or 0) + 64)))
        return (self.read(window).reshape(-1) for window in windows)


class Tiled(_LibrarySlice):
    """Elements of one size. `chunk` is the shape of the dataset's chunks, if it has any."""

    __slots__ = ("_tile",)

    _tile_bytes = CHUNK_BYTES

    def __init__(
        self,
        key: str,
        dtype: DType,
        box: Box,
        decoder: Decoder,
        size: int,
        chunk: Shape | None,
        width: int,
    ) -> None:
        super().__init__(key, dtype, box, decoder, size)
        self._tile = self._tile_shape(chunk, width)

    def _tile_shape(self, chunk: Shape | None, width: int) -> Shape:
        elements = self._tile_bytes // width
        if chunk is None:
            return self._grown((1,) * len(self.shape), elements)
        return self._grown(chunk, min(_MOST_TILE_CHUNKS, elements // prod(chunk)))

    def _grown(self, unit: Shape, count: int) -> Shape:
        """The shape of up to so many units together, filling the last axes first."""
        shape = []
        for size, step in zip(self.shape[::-1], unit[::-1], strict=True):
            taken = max(1, min(count, -(-size // step)))
            shape.append(taken * step)
            count //= taken
        return tuple(shape[::-1])

    def plan_read(self, plan: ReadPlan, out: Array, start: Shape) -> None:
        plan.jobs.append(partial(self._fill, out, Box(start, out.shape)))

    def _fill(self, out: Array, window: Box) -> None:
        axes = zip(window.start, window.stop, self._tile, strict=True)
        for corner in product(*(range(at - at % step, stop, step) for at, stop, step in axes)):
            tile = Box(corner, self._tile).intersection(self.box)
            if tile and (wanted := tile.intersection(window)):
                wanted.relative_to(window.start).view_of(out)[...] = self._part(tile, wanted)

    def _part(self, tile: Box, wanted: Box) -> Array:
        return self._decoded(wanted)


class Filtered(Tiled):
    """Compressed numbers. A tile that is wanted in part is kept on disk, for its other parts."""

    __slots__ = ("_keeps_all", "_kept")

    _tile_bytes = _FILTERED_TILE_BYTES

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._kept: dict[Box, FileSlice] = {}
        self._keeps_all = False

    def expect_rereading(self) -> None:
        self._keeps_all = True

    def _part(self, tile: Box, wanted: Box) -> Array:
        with self._decoder.lock:
            if tile not in self._kept:
                value = self._decoded(tile)
                if wanted == tile and not self._keeps_all:
                    return value
                plain = np.ascontiguousarray(value, self.dtype.numpy)
                place = self._decoder.shelf.put([bytes_of(plain)])
                self._kept[tile] = FileSlice(self.name, self.dtype, tile, *place)
        return self._kept[tile].read(wanted.relative_to(tile.start))

    def chunks(self, most_bytes: int = CHUNK_BYTES) -> Iterator[Array]:
        """In bands of whole tiles where those are small, so that nothing needs keeping."""
        rows, band = self._tile[0], self._tile[0] * prod(self.shape[1:]) * self.dtype.size
        if not 0 < band <= _MOST_BAND_BYTES:
            yield from super().chunks(most_bytes)
            return
        rows *= max(1, most_bytes // band)
        for first in range(0, self.shape[0], rows):
            value = self.read(self.box.along(0, first, min(rows, self.shape[0] - first)))
            yield from array_chunks(value, self.dtype, most_bytes)


class UnlistedStrings(Tiled):
    """Strings whose lengths show only as they are read: chunked ones, and fill values."""

    __slots__ = ()

    def _tile_shape(self, chunk: Shape | None, width: int) -> Shape:
        """So few that they stay near the limit even if each is as long as the file."""
        count = max(limits.MAX_EXPANSION, _MOST_BAND_BYTES // 4 // self._decoder.file.size)
        return self._grown((1,) * len(self.shape), min(count, _MOST_TILE_CHUNKS))

    def _part(self, tile: Box, wanted: Box) -> Array:
        value = self._decoded(tile)
        self._decoder.count_strings(self.name, tile.start, sum(map(len, value.flat)))
        part: Array = wanted.relative_to(tile.start).view_of(value)
        return part
