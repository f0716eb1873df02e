"""A slice in a V1 table. It is looked up when first read, so that listing reads no data."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from tfckpt_formats import limits
from tfckpt_formats.core.boxes import Box, Shape
from tfckpt_formats.core.file_slice import FileSlice
from tfckpt_formats.core.read_plan import Array, ReadPlan
from tfckpt_formats.core.slice_messages import Extents, slice_key
from tfckpt_formats.core.slices import CHUNK_BYTES, DecodedSlice, allocate
from tfckpt_formats.dtypes import DType
from tfckpt_formats.encoding import wire
from tfckpt_formats.encoding.wire import Bytes
from tfckpt_formats.errors import CheckpointError, UnsupportedError
from tfckpt_formats.faults import Fault, MalformedError
from tfckpt_formats.table import block
from tfckpt_formats.table.table import BLOCK_BYTES, PLAIN, SNAPPY_EXPANSION, Handle, Table
from tfckpt_formats.v1.tensor_proto import FIELDS, RAW_FIELDS, decode_values


class ValueFinder:
    """Fetches values of a table by key, checking and parsing each plain block only once."""

    def __init__(self, table: Table, verify: bool) -> None:
        self.table, self.verify = table, verify
        self._places: dict[Handle, dict[bytes, tuple[int, int]]] = {}

    def value(self, key: bytes) -> Bytes | None:
        handle = self.table.block_holding(key)
        if handle is None:
            return None
        if place := self._places.get(handle, {}).get(key):
            return self.table.file.read(handle.offset + place[0], place[1] - place[0])
        most_bytes = limits.MAX_BLOCK_BYTES if key else limits.MAX_HEADER_BYTES
        data = self.table.read_block(handle, self.verify or not key, most_bytes)
        places = {found: (start, end) for found, start, end in block.entries(data)}
        if self.table.read_trailer(handle)[0] == PLAIN:
            self._places[handle] = places
        return memoryview(data)[slice(*places[key])] if key in places else None


class TableSlice(DecodedSlice):
    __slots__ = ("_raw", "finder")

    def __init__(self, name: str, dtype: DType, extents: Extents, finder: ValueFinder) -> None:
        super().__init__(name, dtype, extents.box)
        self.whole_axes, self.finder = extents.whole_axes, finder

    @property
    def key(self) -> bytes:
        return slice_key(self.name, self.extents)

    def _error(self, kind: str, cause: object) -> CheckpointError:
        return Fault(kind, self.finder.table.file.path, str(cause), (self.name,)).error()

    def check(self) -> None:
        if self.dtype.name not in FIELDS:
            raise UnsupportedError(
                f"{self.finder.table.file.path}: tensor {self.name!r}: "
                f"the V1 format has no way to store {self.dtype}"
            )
        handle = self.finder.table.block_holding(self.key)
        if handle is None or self.box.size > handle.size * SNAPPY_EXPANSION:
            raise self._error("entry", f"the file cannot hold its slice {self.box}")

    def decode(self) -> Array:
        if not self.box.size:
            return allocate(self.shape, self.dtype, self.name)
        try:
            value = self.finder.value(self.key)
        except MalformedError as error:
            raise self._error("checksum", error) from None
        try:
            if value is None:
                raise MalformedError("it is listed, but not stored")
            return decode_values(wire.submessage(value, 2, 3) or b"", self.dtype, self.shape)
        except MalformedError as error:
            raise self._error("entry", f"its slice {self.box} is corrupt: {error}") from None

    def in_file(self) -> FileSlice | None:
        """Large floats lie in a block of their own as NumPy holds them, so the engine can read."""
        if not hasattr(self, "_raw"):
            found = None
            if self.dtype.name in RAW_FIELDS and self.nbytes >= 2 * BLOCK_BYTES:
                with suppress(MalformedError):  # `decode` then says what is wrong.
                    found = self._find_raw()
            self._raw = found
        return self._raw

    def _find_raw(self) -> FileSlice | None:
        table, key = self.finder.table, self.key
        handle = table.block_holding(key)
        if handle is None or handle.size < self.nbytes:
            return None
        kind, crc = table.read_trailer(handle)
        head = table.file.read(handle.offset, min(handle.size, 2 * len(key) + 2048))
        shared, key_bytes, value_bytes, at = block.entry_head(head, 0)
        if kind != PLAIN or shared or head[at : at + key_bytes] != key:
            return None
        at += key_bytes
        end = at + value_bytes
        for wanted in (2, 3, RAW_FIELDS[self.dtype.name]):
            at = _enter_last_field(head, at, end, wanted)
        if end - at != self.nbytes or end > handle.size:
            return None
        box, checked = Box.whole(self.shape), crc if self.finder.verify else None
        raw = FileSlice(self.name, self.dtype, box, table.file, handle.offset + at, checked)
        raw.covered = handle.offset, handle.offset + handle.size + 1
        return raw

    def plan_read(self, plan: ReadPlan, out: Array, start: Shape) -> None:
        raw = self.in_file()
        (raw.plan_read if raw else super().plan_read)(plan, out, start)

    def chunks(self, most_bytes: int = CHUNK_BYTES) -> Iterator[Array]:
        raw = self.in_file()
        return raw.chunks(most_bytes) if raw else super().chunks(most_bytes)

    def verify(self) -> None:
        raw = self.in_file()
        return raw.verify() if raw else super().verify()


def _enter_last_field(head: bytes, at: int, end: int, wanted: int) -> int:
    """Where the content of a field starts, in a message of which only the head was read."""
    while True:
        tag, at = wire.decode_varint(head, at)
        length, at = wire.decode_varint(head, at)
        if tag == wanted << 3 | 2 and at + length == end:
            return at
        if tag & 7 != 2 or tag >> 3 == wanted:
            raise MalformedError("not the usual layout")
        at += length
