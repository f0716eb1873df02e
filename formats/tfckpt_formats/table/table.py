"""The sorted table: a V2 index, or a whole V1 file.

    file     data block* | empty meta-index block | index block | footer
    trailer  after each block: a type byte (0 plain, 1 snappy) | masked CRC of block and type
    index    per data block: a key >= its keys and < the next block's -> its handle
    handle   varint offset | varint size, without the trailer
    footer   meta-index handle | index handle | zeros up to 40 bytes | magic

The writer follows TensorFlow's choices, and so writes the same bytes.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tfckpt_formats import limits
from tfckpt_formats.core.impostors import impostor, is_blank
from tfckpt_formats.encoding import checksum
from tfckpt_formats.encoding.wire import Bytes, decode_varint, encode_varint
from tfckpt_formats.errors import UnsupportedError
from tfckpt_formats.faults import Fault, MalformedError
from tfckpt_formats.storage import File
from tfckpt_formats.table import block

MAGIC = bytes.fromhex("57fb808b247547db")
FOOTER_BYTES = 48
TRAILER_BYTES = 5
PLAIN, SNAPPY = 0, 1
BLOCK_BYTES = 256 << 10
SNAPPY_EXPANSION = 22  # Its densest code copies 64 bytes for 3.


class Handle(NamedTuple):
    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.offset + self.size + TRAILER_BYTES

    def encode(self) -> bytes:
        return encode_varint(self.offset) + encode_varint(self.size)


def is_table(file: File) -> bool:
    return file.size >= FOOTER_BYTES and file.read(file.size - len(MAGIC), len(MAGIC)) == MAGIC


class Table:
    """An open table. Opening reads the footer and the index block, and raises if they are bad."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.last_keys: list[bytes] = []  # For each block, a key that none of its own is above.
        self.handles: list[Handle] = []
        if not is_table(file):
            cause = "it does not end in a table footer, so it is truncated or not a checkpoint"
            fault = Fault("truncated", file.path, cause)
            if is_blank(file, file.size):
                cause = "it ends in zeros and not a table footer, as an interrupted download leaves"
                fault = Fault("zeros", file.path, cause)
            raise (impostor(file) or fault).error()
        try:
            footer = file.read(file.size - FOOTER_BYTES, FOOTER_BYTES)
            listing = self._handle(footer, self._handle(footer, 0)[1])[0]
            index = self.read_block(listing, most_bytes=limits.MAX_INDEX_BLOCK_BYTES)
            for key, start, end in block.entries(index):
                handle = self._handle(index[start:end], 0)[0]
                if self.handles and (
                    handle.offset < self.handles[-1].end or key <= self.last_keys[-1]
                ):
                    raise MalformedError("its blocks are out of order")
                self.last_keys.append(key)
                self.handles.append(handle)
        except MalformedError as error:
            cause = f"its list of blocks is damaged: {error}"
            raise Fault("index", file.path, cause).error() from None

    def _handle(self, data: bytes, at: int) -> tuple[Handle, int]:
        offset, at = decode_varint(data, at)
        size, at = decode_varint(data, at)
        handle = Handle(offset, size)
        if handle.end > self.file.size - FOOTER_BYTES:
            raise MalformedError(f"a block of {size:,} bytes at {offset:,} lies outside the file")
        limits.require_within(size, limits.MAX_BLOCK_BYTES, "the size of a block")
        return handle, at

    def block_holding(self, key: bytes) -> Handle | None:
        position = bisect_left(self.last_keys, key)
        return self.handles[position] if position < len(self.handles) else None

    def read_trailer(self, handle: Handle) -> tuple[int, int]:
        """A block's type and masked checksum."""
        trailer = self.file.read(handle.offset + handle.size, TRAILER_BYTES)
        return trailer[0], int.from_bytes(trailer[1:], "little")

    def read_block(
        self, handle: Handle, verify: bool = True, most_bytes: int = limits.MAX_BLOCK_BYTES
    ) -> bytes:
        limits.require_within(handle.size, most_bytes, "the size of a block")
        stored = self.file.read(handle.offset, handle.size)
        kind, expected = self.read_trailer(handle)
        if verify and _block_checksum([stored], kind) != expected:
            raise MalformedError(f"the checksum of the block at byte {handle.offset:,} is wrong")
        if kind not in (PLAIN, SNAPPY) and verify:
            raise UnsupportedError(
                f"{self.file.path}: this table is compressed in a way that TensorFlow does not "
                f"write (type {kind}), so it is likely a part of a LevelDB or RocksDB database."
            )
        if kind not in (PLAIN, SNAPPY):
            raise MalformedError(f"the block at byte {handle.offset:,} has the unknown type {kind}")
        return _decompress(stored, most_bytes) if kind == SNAPPY else stored

    def sound_blocks(self, faults: list[Fault]) -> Iterator[list[tuple[bytes, bytes]]]:
        """The keys and values of each block. Damaged ones are left out, and added to `faults`."""
        for handle in self.handles:
            try:
                data = self.read_block(handle, most_bytes=limits.MAX_INDEX_BLOCK_BYTES)
                yield [(key, data[start:end]) for key, start, end in block.entries(data)]
            except MalformedError as error:
                faults.append(Fault("index", self.file.path, f"an index block is damaged: {error}"))


def _decompress(stored: bytes, most_bytes: int) -> bytes:
    import cramjam

    size = decode_varint(stored, 0)[0]
    if size > len(stored) * SNAPPY_EXPANSION:
        raise MalformedError(f"a snappy block of {len(stored):,} bytes claims to hold {size:,}")
    limits.require_within(size, most_bytes, "the size of a decompressed block")
    try:
        return bytes(cramjam.snappy.decompress_raw(stored))
    except cramjam.DecompressionError as error:
        raise MalformedError(f"a snappy block does not decompress ({error})") from None


def _block_checksum(pieces: Sequence[Bytes], kind: int) -> int:
    crc = 0
    for piece in pieces:
        crc = checksum.extend(crc, piece)
    return checksum.mask(checksum.extend(crc, bytes([kind])))


class TableWriter:
    """Takes entries in key order, and hands the bytes of the table to `write`.

    It refuses what `Table` would: `most_bytes` is the limit on a block of entries.
    """

    def __init__(
        self, write: Callable[[Bytes], object], most_bytes: int = limits.MAX_INDEX_BLOCK_BYTES
    ) -> None:
        self._write, self._most_bytes = write, most_bytes
        self._offset = 0
        self._data = block.BlockBuilder(restart_interval=16)
        self._written: list[tuple[bytes, Handle]] = []  # Each block's index key and handle.

    def add(self, key: bytes, *value: Bytes) -> None:
        """Add an entry whose value is these pieces, joined."""
        limits.require_within(len(key), limits.MAX_KEY_BYTES, "the length of a name to be stored")
        value_bytes = sum(map(len, value))
        if len(key) + value_bytes >= 2 * BLOCK_BYTES:
            self._end_block()
        if self._written and not self._data.count:
            last_key, handle = self._written[-1]
            self._written[-1] = _key_between(last_key, key), handle
        if self._data.add(key, value, value_bytes) >= BLOCK_BYTES:
            self._end_block()

    def add_all(self, rows: Sequence[tuple[bytes, bytes]]) -> None:
        row = 0
        while row < len(rows):
            self.add(*rows[row])
            row += 1
            if self._data.count:
                ahead = map(rows.__getitem__, range(row, min(row + 2048, len(rows))))
                row += self._data.add_short(ahead, BLOCK_BYTES)

    def finish(self) -> int:
        """End the table, and return its size."""
        self._end_block()
        meta_index = self._write_block(block.BlockBuilder(restart_interval=1))
        index = block.BlockBuilder(restart_interval=1)
        for position, (key, handle) in enumerate(self._written, 1):
            value = handle.encode()
            index.add(
                key if position < len(self._written) else _key_after(key), [value], len(value)
            )
        listing = self._write_block(index)
        what = "the size of the list of blocks to be stored"
        limits.require_within(listing.size, limits.MAX_INDEX_BLOCK_BYTES, what)
        handles = meta_index.encode() + listing.encode()
        self._write(handles.ljust(FOOTER_BYTES - len(MAGIC), b"\0") + MAGIC)
        return self._offset + FOOTER_BYTES

    def _end_block(self) -> None:
        if self._data.count:
            self._written.append((self._data.last_key, self._write_block(self._data)))
            self._data = block.BlockBuilder(restart_interval=16)

    def _write_block(self, builder: block.BlockBuilder) -> Handle:
        pieces = builder.finish()
        handle = Handle(self._offset, sum(map(len, pieces)))
        limits.require_within(handle.size, self._most_bytes, "the size of a block to be stored")
        if handle.size < 4 * BLOCK_BYTES:
            pieces = [b"".join(pieces)]
        for piece in pieces:
            self._write(piece)
        self._write(bytes([PLAIN]) + _block_checksum(pieces, PLAIN).to_bytes(4, "little"))
        self._offset = handle.end
        return handle


def _key_between(last: bytes, following: bytes) -> bytes:
    at = block.shared_length(last, following)
    if at < len(last) and last[at] + 1 < following[at]:
        return last[:at] + bytes([last[at] + 1])
    return last


def _key_after(last: bytes) -> bytes:
    at = len(last) - len(last.lstrip(b"\xff"))
    return last[:at] + bytes([last[at] + 1]) if at < len(last) else last
