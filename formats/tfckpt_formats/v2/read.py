"""Opening a bundle. Listing decodes only dtypes and shapes; the rest of an entry waits for use."""

import zlib
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import lru_cache, partial
from math import prod
from typing import Any

from tfckpt_formats import dtypes, limits
from tfckpt_formats.core.boxes import Box, Shape
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.file_slice import FileSlice
from tfckpt_formats.core.process_state import collector_paused
from tfckpt_formats.core.slice_messages import (
    Extents,
    decode_slice,
    is_slice_key,
    require_readable,
    slice_key,
)
from tfckpt_formats.core.slices import LostSlice, StoredSlice
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.dtypes import DType
from tfckpt_formats.encoding import wire
from tfckpt_formats.errors import CheckpointError, LimitError
from tfckpt_formats.faults import Fault, MalformedError, fault_of
from tfckpt_formats.storage import MOST_HELD_FILES, File, Location, MemoryFile
from tfckpt_formats.table import block
from tfckpt_formats.table.table import Table
from tfckpt_formats.v2 import INDEX_SUFFIX, data_suffix
from tfckpt_formats.v2.encoded_slice import EncodedSlice
from tfckpt_formats.v2.entries import Place, decode_place, decode_type, encode_type


def read(prefix: Location, *, verify: bool = True) -> Checkpoint:
    with closing(prefix.plus(INDEX_SUFFIX).open()) as index:
        limits.require_within(
            index.size, limits.MAX_INDEX_BYTES, f"{index.path}: its size in bytes"
        )
        content, bundle = index.read(0, index.size), Bundle(prefix, verify, index)
        try:
            checkpoint = bundle.listing(Table(MemoryFile(index.path, content)))
        except LimitError as error:
            raise LimitError(f"{index.path}: {error}") from None
        if prefix.is_local:  # Its data files are open by now, or have failed to open.
            index.require_unchanged()
    # Blocks end in their own CRC, which would cancel their content out of a CRC32C of the file.
    checkpoint.fingerprint = zlib.crc32(content)
    return checkpoint


def shapes(prefix: Location) -> list[tuple[str, list[int]]] | None:
    """Just the names and shapes. None if anything is unusual.

    For 50,000 tensors, `list_variables` is 2.3 times as fast with it as through `read`.
    """
    with suppress(CheckpointError):
        index = prefix.plus(INDEX_SUFFIX)
        table = Table(MemoryFile(str(index), index.read_bytes(limits.MAX_INDEX_BYTES)))
        with collector_paused():
            return _shapes_in(table)
    return None


def _shapes_in(table: Table) -> list[tuple[str, list[int]]] | None:
    listed: list[tuple[str, list[int]]] = []
    header, head = b"", encode_type(dtypes.float32, ())
    shape: Shape = ()
    for handle in table.handles:
        data = table.read_block(handle, most_bytes=limits.MAX_INDEX_BLOCK_BYTES)
        for key, start, end in block.entries(data):
            if key >= b"\x01":
                if not data.startswith(head, start, end):
                    head = _type_head(data[start:end])
                    if not head:
                        return None
                    shape = _shape_in(head)
                listed.append((key.decode("utf-8", "surrogateescape"), [*shape]))
            elif not key:
                header = data[start:end]
            elif not is_slice_key(key):
                return None
        limits.require_within(len(listed), limits.MAX_TENSORS, "the tensor count")
    decode_header(header, table.file.path)
    return listed


@lru_cache(maxsize=4096)
def _shape_in(head: bytes) -> Shape:
    return decode_type(head)[1]


def shard_count_of(prefix: Location) -> int:
    """The number of shards, from the first block of the index alone."""
    file = prefix.plus(INDEX_SUFFIX).open()
    try:
        rows = next(Table(file).sound_blocks([]), [])
        return decode_header(dict(rows[:1]).get(b"", b""), file.path)[0]
    finally:
        file.close()


def decode_header(header: bytes, path: str) -> tuple[int, bool]:
    """The number of shards, and whether they are big-endian."""
    numbers = {number: value for number, value, _ in wire.fields(header)}
    require_readable(wire.submessage(header, 3) or b"", path)
    if not header.startswith(b"\x08") or numbers.get(2, 0) > 1:
        raise MalformedError("it has no bundle header; if it is a V1 file, drop its suffix")
    limits.require_within(numbers[1], limits.MAX_SHARDS, "the number of shards")
    return numbers[1], numbers.get(2) == 1


def _type_head(entry: bytes) -> bytes:
    """The start of an entry, if it is as TensorFlow writes it: 08 dtype 12 length shape."""
    usual = len(entry) > 3 and entry[0] == 0x08 and entry[2] == 0x12 and entry[3] < 128
    return entry[: 4 + entry[3]] if usual and len(entry) >= 4 + entry[3] else b""


class Bundle:
    """What the tensors of one bundle share: the header, the data files, the slices' entries."""

    def __init__(self, prefix: Location, verify: bool, index: File | None = None) -> None:
        self.prefix, self.verify, self._index = prefix, verify, index
        self.path, self.index_path = str(prefix), str(prefix.plus(INDEX_SUFFIX))
        self.shard_count, self.big_endian = 0, False
        self.slice_entries: dict[bytes, bytes] = {}
        self._shards: dict[int, File] = {}
        self._open_files: list[File] = []

    def listing(self, table: Table) -> Checkpoint:
        checkpoint = Checkpoint({}, self.path, "v2", files=self._open_files)
        header = None
        with collector_paused():
            for rows in table.sound_blocks(checkpoint.faults):
                if rows and not rows[0][0]:
                    header = rows.pop(0)[1]
                if rows and rows[0][0] < b"\x01":
                    self.slice_entries.update(row for row in rows if row[0] < b"\x01")
                    rows = [row for row in rows if row[0] >= b"\x01"]
                self._add_tensors(checkpoint, rows)
        # A name may start with a NUL too, as slice keys do.
        odd = [row for row in self.slice_entries.items() if not is_slice_key(row[0])]
        self._add_tensors(checkpoint, odd)
        self._take_header(header, checkpoint)
        return checkpoint

    def _take_header(self, header: bytes | None, checkpoint: Checkpoint) -> None:
        try:
            self.shard_count, self.big_endian = decode_header(header or b"", self.index_path)
        except MalformedError as error:
            if header is not None or not checkpoint.faults:
                checkpoint.faults.append(Fault("index", self.index_path, str(error)))
        checkpoint.shard_count = max(1, self.shard_count)
        if self.prefix.is_local and self.shard_count <= MOST_HELD_FILES:
            # Held from the start, so that saving over an open checkpoint does not disturb it.
            for shard in range(self.shard_count):
                with suppress(CheckpointError):
                    self.shard(shard)

    def _add_tensors(self, checkpoint: Checkpoint, rows: Sequence[tuple[bytes, bytes]]) -> None:
        tensors = checkpoint.tensors
        limits.require_within(len(tensors) + len(rows), limits.MAX_TENSORS, "the tensor count")
        # Entries repeat their first bytes, the dtype and shape, so each is decoded once.
        types: dict[bytes, tuple[DType, Shape]] = {}
        head, kind = b"", decode_type(b"")
        for key, entry in rows:
            name = key.decode("utf-8", "surrogateescape")
            try:
                if not (head and entry.startswith(head)):
                    head = _type_head(entry)
                    kind = types.get(head or entry) or decode_type(head or entry)
                    types[head or entry] = kind
                if name in tensors or not name:
                    raise MalformedError("the index lists it twice")
            except MalformedError as error:
                checkpoint.faults.append(self.bad_entry(name, error))
                head = b""
            else:
                tensors[name] = BundleTensor(name, kind, entry[len(head) :], self)

    def bad_entry(self, name: str, error: CheckpointError) -> Fault:
        return Fault("entry", self.index_path, f"its entry is corrupt: {error}", (name,))

    def shard(self, shard: int) -> File:
        if shard not in self._shards:
            location = self.prefix.plus(data_suffix(shard, self.shard_count))
            file = location.open_later(hold=self.shard_count <= MOST_HELD_FILES, index=self._index)
            self._open_files.append(self._shards.setdefault(shard, file))
        return self._shards[shard]

    def slice_of(self, name: str, dtype: DType, extents: Extents) -> StoredSlice:
        """One slice of a partitioned tensor, from the entry under its own key."""
        entry = self.slice_entries.get(slice_key(name, extents))
        try:
            if entry is None or decode_type(entry) != (dtype, extents.box.shape):
                raise MalformedError(
                    f"its slice {extents.box} is missing, or has another dtype or shape"
                )
            part = self.slice_at(name, dtype, extents.box, decode_place(entry))
        except (MalformedError, LimitError) as error:
            part = LostSlice(name, dtype, extents.box, self.bad_entry(name, error).error())
        part.whole_axes = extents.whole_axes
        return part

    def slice_at(self, name: str, dtype: DType, box: Box, place: Place) -> StoredSlice:
        part: StoredSlice
        try:
            self._require_plausible(dtype, box, place)
            file = self.shard(place.shard) if place.size else _NOTHING
        except MalformedError as error:
            part = LostSlice(name, dtype, box, self.bad_entry(name, error).error())
        except CheckpointError as error:
            fault = fault_of(error)
            named = replace(fault, tensors=(name,)).error() if fault else error
            part = LostSlice(name, dtype, box, named)
        else:
            if dtype.size:
                crc = place.crc if self.verify else None
                part = FileSlice(name, dtype, box, file, place.offset, crc, self.big_endian)
            else:
                part = EncodedSlice(name, dtype, box, file, place, self.verify, self.big_endian)
        # An empty tensor has the offset of the next one, and was saved before it.
        part.shard, part.order = place.shard, 2 * place.offset + (place.size > 0)
        return part

    def _require_plausible(self, dtype: DType, box: Box, place: Place) -> None:
        count = prod(box.shape)
        if place.shard >= self.shard_count:
            raise MalformedError(f"it names shard {place.shard} of {self.shard_count}")
        if place.size != count * dtype.size if dtype.size else place.size < count:
            raise MalformedError(f"{place.size:,} bytes cannot hold {dtype} {list(box.shape)}")


_NOTHING = MemoryFile("an empty tensor", b"")


class _ListedSlices(Sequence[StoredSlice]):
    """A partitioned tensor's slices, each looked up when first used: a window needs only a few."""

    def __init__(self, listed: list[Extents], look_up: Callable[[Extents], StoredSlice]) -> None:
        self.listed, self._look_up = listed, look_up
        self._found: dict[int, StoredSlice] = {}

    def __len__(self) -> int:
        return len(self.listed)

    def __getitem__(self, position: Any) -> Any:
        position = range(len(self))[position]
        if isinstance(position, range):
            return [self[each] for each in position]
        found = self._found.get(position)
        return found or self._found.setdefault(position, self._look_up(self.listed[position]))

    def __repr__(self) -> str:
        return repr(list(self))


class BundleTensor(StoredTensor):
    """Keeps the rest of its entry, after dtype and shape, undecoded until it is needed."""

    __slots__ = ("bundle", "entry")

    def __init__(self, name: str, kind: tuple[DType, Shape], entry: bytes, bundle: Bundle) -> None:
        self.name, self.path = name, bundle.path
        self.dtype, self.shape = kind
        self._slices = ()
        self.entry, self.bundle = entry, bundle

    @property
    def slices(self) -> Sequence[StoredSlice]:
        if not self._slices:
            try:
                self._slices = self._decode_slices()
            except MalformedError as error:
                self._slices = self._lost(self.bundle.bad_entry(self.name, error).error())
            except LimitError as error:
                self._slices = self._lost(LimitError(f"{self.path}: {self.name!r}: {error}"))
        return self._slices

    @property
    def boxes(self) -> list[Box]:
        slices = self.slices
        if isinstance(slices, _ListedSlices):
            return [extents.box for extents in slices.listed]
        return super().boxes

    def _decode_slices(self) -> Sequence[StoredSlice]:
        place = decode_place(self.entry)
        self._partitioned = bool(place.slices)
        if place.slices:
            listed = [decode_slice(encoded, self.shape) for encoded in place.slices]
            return _ListedSlices(listed, partial(self.bundle.slice_of, self.name, self.dtype))
        return (self.bundle.slice_at(self.name, self.dtype, Box.whole(self.shape), place),)

    def _lost(self, error: CheckpointError) -> Sequence[StoredSlice]:
        self._partitioned = False
        return (LostSlice(self.name, self.dtype, Box.whole(self.shape), error),)
