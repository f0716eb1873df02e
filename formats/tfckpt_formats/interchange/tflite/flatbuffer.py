"""FlatBuffers, read in place and with every offset checked.

    table:   int32 distance back to its vtable | fields
    vtable:  uint16 own size | uint16 table size | uint16 place of each field, 0 if it is absent
    vector:  uint32 length | elements

A field that is a table, a vector or a string holds a uint32 distance forward to it. The
`flatbuffers` package would need the whole file in memory, and checks nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfckpt_formats import limits
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slice_messages import decode_name
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.interchange.common.pages import Pages


class Vector(NamedTuple):
    pages: Pages
    start: int
    length: int

    def array(self, dtype: str) -> Array:
        size = self.length * np.dtype(dtype).itemsize
        return np.frombuffer(self.pages.read(self.start, size), dtype)

    def table(self, index: int) -> Table:
        if not 0 <= index < self.length:
            raise MalformedError(f"it is corrupt: it refers to entry {index} of {self.length}")
        return Table.linked_from(self.pages, self.start + 4 * index)

    def tables(self) -> Iterator[Table]:
        self.pages.file.require(self.start + 4 * self.length)
        return map(self.table, range(self.length))


class Table:
    """Fields go by their numbers in the schema. One that is absent is zero, empty or None."""

    __slots__ = ("_pages", "_places", "_start")

    def __init__(self, pages: Pages, start: int) -> None:
        vtable = start - pages.number(start, 4, signed=True)
        size = pages.number(vtable, 2) if vtable >= 0 else 0
        if size < 4:
            raise MalformedError(f"it is corrupt: the table at byte {start:,} has no fields")
        self._pages, self._start = pages, start
        self._places = pages.read(vtable + 4, min(size - 4, 64))

    @classmethod
    def linked_from(cls, pages: Pages, place: int) -> Table:
        return cls(pages, place + pages.number(place, 4))

    def _place(self, field: int) -> int:
        distance = int.from_bytes(self._places[2 * field : 2 * field + 2], "little")
        return distance and self._start + distance

    def number(self, field: int, size: int = 4, signed: bool = False) -> int:
        place = self._place(field)
        return place and self._pages.number(place, size, signed)

    def table(self, field: int) -> Table | None:
        place = self._place(field)
        return Table.linked_from(self._pages, place) if place else None

    def vector(self, field: int) -> Vector:
        if not (place := self._place(field)):
            return Vector(self._pages, 0, 0)
        start = place + self._pages.number(place, 4)
        return Vector(self._pages, start + 4, self._pages.number(start, 4))

    def axes(self, field: int) -> list[int]:
        """A short vector of int32, such as a shape."""
        vector = self.vector(field)
        limits.require_within(vector.length, limits.MAX_RANK, "the rank of a tensor")
        return vector.array("<i4").tolist()  # type: ignore[no-any-return]

    def text(self, field: int) -> str:
        vector = self.vector(field)
        limits.require_within(vector.length, limits.MAX_KEY_BYTES, "the length of a name")
        return decode_name(self._pages.read(vector.start, vector.length))
