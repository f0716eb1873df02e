"""Zip members as files that can be read at any offset.

`zipfile` parses the directory. Its own member files have one position, so threads cannot share
them, and they inflate from the start again on each seek backwards.
"""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from tfckpt_formats.errors import CheckpointError, UnsupportedError
from tfckpt_formats.faults import Fault, MalformedError
from tfckpt_formats.storage.forks import new_lock
from tfckpt_formats.storage.interface import File
from tfckpt_formats.storage.spool import Shelf

_MAGIC = b"PK\x03\x04"
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # Magic, and the sizes of the name and the extra field.
_ENCRYPTED = 1
_CHEAP_BYTES = 64 << 10  # So much may be inflated in vain, to pass over it or to start again.


def starts_as_zip(file: File) -> bool:
    return file.read(0, min(file.size, len(_MAGIC))) == _MAGIC


def directory_of(archive: File) -> list[zipfile.ZipInfo]:
    """The entries that are no folders. Damage raises the errors of `zipfile`."""
    with zipfile.ZipFile(archive.stream()) as directory:
        return [info for info in directory.infolist() if not info.filename.endswith("/")]


def open_member(archive: File, info: zipfile.ZipInfo, shelf: Shelf) -> "Member":
    """A compressed member that is read out of order goes to the shelf."""
    kind = {zipfile.ZIP_STORED: Member, zipfile.ZIP_DEFLATED: _Deflated}.get(info.compress_type)
    if kind is None or info.flag_bits & _ENCRYPTED:
        raise UnsupportedError(
            f"{archive.path}: its member {info.filename!r} is encrypted, or compressed in another "
            "way than by deflate. Unpack it, and zip it again."
        )
    if info.header_offset < 0 or (kind is Member and info.file_size != info.compress_size):
        raise MalformedError(f"the zip entry of {info.filename!r} is corrupt")
    return kind(archive, info, shelf)


class Member(File):
    """A member stored as it is. Reading it from front to back computes its CRC32 on the way."""

    may_stream = True  # Whether a compressed one may be inflated without being kept.

    def __init__(self, archive: File, info: zipfile.ZipInfo, shelf: Shelf) -> None:
        self.archive, self._info, self._shelf = archive, info, shelf
        self.path, self.name = archive.path, info.orig_filename
        self.size, self.crc = info.file_size, info.CRC
        self.step_bytes, self.gap_bytes = archive.step_bytes, archive.gap_bytes
        self.concurrency = archive.concurrency
        self.is_compressed = info.compress_type != zipfile.ZIP_STORED
        self._lock, self._offset = new_lock(), 0
        self._seen = 0, 0  # How many of the first bytes were seen, and their CRC32.

    @property
    def offset(self) -> int:
        """Where its stored bytes start in the archive."""
        if not self._offset:
            at = self._info.header_offset
            magic, *sizes = _LOCAL_HEADER.unpack(self.archive.read(at, _LOCAL_HEADER.size))
            if magic != _MAGIC:
                raise self._corrupt("it has no header")
            start = at + _LOCAL_HEADER.size + sum(sizes)
            self.archive.require(start + self._info.compress_size)
            self._offset = start
        return self._offset

    def _corrupt(self, cause: str) -> CheckpointError:
        return Fault("entry", self.path, f"its member {self.name!r} is corrupt: {cause}").error()

    def truncation(self, needed: int, found: int, tensors: tuple[str, ...] = ()) -> Fault:
        fault = super().truncation(needed, found, tensors)
        return replace(fault, cause=fault.cause.replace("the file", f"its member {self.name!r}"))

    def head(self, size: int) -> bytes:
        return self.read(0, min(size, self.size))

    def read_into(self, buffer: memoryview, offset: int) -> None:
        self.require(offset + len(buffer))
        self._fetch(buffer, offset)
        self._add_to_sum(buffer, offset)

    def _add_to_sum(self, data: memoryview, offset: int) -> None:
        with self._lock:
            summed, crc = self._seen
            if offset <= summed < offset + len(data):
                self._seen = offset + len(data), zlib.crc32(data[summed - offset :], crc)

    def place(self) -> tuple[File, int]:
        """The file that holds its plain bytes, and where. A compressed one is inflated now."""
        return self.archive, self.offset

    def _fetch(self, buffer: memoryview, offset: int) -> None:
        self.archive.read_into(buffer, self.offset + offset)

    def sum_up_to(self, end: int) -> None:
        with self._lock:
            while (summed := self._seen[0]) < end:
                self.read(summed, min(self.step_bytes, end - summed))

    def is_sound(self) -> bool:
        """Read what has not gone through the checksum yet, and judge it."""
        self.sum_up_to(self.size)
        return self._seen[1] == self.crc


class _Inflating(NamedTuple):
    produced: int
    consumed: int
    inflater: Any


def _from_the_start() -> _Inflating:
    return _Inflating(0, 0, zlib.decompressobj(-zlib.MAX_WBITS))


class _Deflated(Member):
    """Reads in order are inflated as they come. At the first other, all of it goes to the shelf."""

    _last: _Inflating | None = None
    _kept: tuple[File, int] | None = None

    def head(self, size: int) -> bytes:
        head, self._last = super().head(size), None  # Or listing would keep 40 KB for each member.
        return head

    def place(self) -> tuple[File, int]:
        with self._lock:
            if self._kept is None:
                self._kept, self._last = self._shelf.put(self._pieces()), None
        return self._kept

    def _pieces(self) -> Iterator[bytes]:
        state = _from_the_start()
        while (at := state.produced) < self.size:
            data, state = self._inflate(state, min(at + self.step_bytes, self.size))
            self._add_to_sum(memoryview(data), at)
            yield data

    def _fetch(self, buffer: memoryview, offset: int) -> None:
        with self._lock:
            if self._kept is None and self.may_stream and self._streamed(buffer, offset):
                return
        file, start = self.place()
        file.read_into(buffer, start + offset)

    def _streamed(self, buffer: memoryview, offset: int) -> bool:
        """Fill the buffer by inflating on, unless that means going far back or far ahead."""
        state, self._last = self._last, None
        if state is None or offset < state.produced <= _CHEAP_BYTES:
            state = _from_the_start()
        if not 0 <= offset - state.produced <= _CHEAP_BYTES:
            return False
        end = offset + len(buffer)
        while (at := state.produced) < end:
            data, state = self._inflate(state, offset if at < offset else end)
            if at >= offset:
                buffer[at - offset : state.produced - offset] = data
        self._last = state if end < self.size else None
        return True

    def _inflate(self, state: _Inflating, stop: int) -> tuple[bytes, _Inflating]:
        """One step towards an offset."""
        produced, consumed, inflater = state
        wanted = min(stop - produced, self.step_bytes)
        pending = inflater.unconsumed_tail
        if not pending:
            size = min(self._info.compress_size - consumed, wanted + 1024, self.step_bytes)
            pending, consumed = self.archive.read(self.offset + consumed, size), consumed + size
        try:
            data = inflater.decompress(pending, wanted)
        except zlib.error as error:
            raise self._corrupt(f"it does not inflate ({error})") from None
        if not data and (inflater.eof or not pending):
            raise self._corrupt("it inflates to less than its size")
        return data, _Inflating(produced + len(data), consumed, inflater)
