"""Zip members as files that can be read at any offset.

`zipfile` parses the directory. Its own member files have one position, so threads cannot share
them, and they inflate from the start again on each seek backwards.
"""

import struct
import threading
import zipfile
import zlib
from dataclasses import replace
from typing import Any, NamedTuple

from tfckpt_formats.errors import CheckpointError, UnsupportedError
from tfckpt_formats.faults import Fault, MalformedError
from tfckpt_formats.storage.interface import File

_MAGIC = b"PK\x03\x04"
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # Magic, and the sizes of the name and the extra field.
_ENCRYPTED = 1
_RESTART_BYTES = 4 << 20  # How far apart inflating can be taken up again. Each place costs 40 KB.


def starts_as_zip(file: File) -> bool:
    return file.read(0, min(file.size, len(_MAGIC))) == _MAGIC


def directory_of(archive: File) -> list[zipfile.ZipInfo]:
    """The entries that are no folders. Damage raises the errors of `zipfile`."""
    with zipfile.ZipFile(archive.stream()) as directory:
        return [info for info in directory.infolist() if not info.filename.endswith("/")]


def open_member(archive: File, info: zipfile.ZipInfo) -> "Member":
    kind = {zipfile.ZIP_STORED: Member, zipfile.ZIP_DEFLATED: _Deflated}.get(info.compress_type)
    if kind is None or info.flag_bits & _ENCRYPTED:
        raise UnsupportedError(
            f"{archive.path}: its member {info.filename!r} is encrypted, or compressed in another "
            "way than by deflate. Unpack it, and zip it again."
        )
    if info.header_offset < 0 or (kind is Member and info.file_size != info.compress_size):
        raise MalformedError(f"the zip entry of {info.filename!r} is corrupt")
    return kind(archive, info)


class Member(File):
    """A member stored as it is. Reading it from front to back computes its CRC32 on the way."""

    def __init__(self, archive: File, info: zipfile.ZipInfo) -> None:
        self.archive, self._info = archive, info
        self.path, self.name = archive.path, info.orig_filename
        self.size, self.crc = info.file_size, info.CRC
        self.step_bytes, self.gap_bytes = archive.step_bytes, archive.gap_bytes
        self.concurrency = archive.concurrency
        self.is_compressed = info.compress_type != zipfile.ZIP_STORED
        self._lock, self._offset = threading.RLock(), 0
        self._summed = self._sum = 0  # How many of the first bytes were seen, and their CRC32.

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
        end = offset + len(buffer)
        self.require(end)
        self._fetch(buffer, offset)
        with self._lock:
            if offset <= self._summed < end:
                self._sum = zlib.crc32(buffer[self._summed - offset :], self._sum)
                self._summed = end

    def _fetch(self, buffer: memoryview, offset: int) -> None:
        self.archive.read_into(buffer, self.offset + offset)

    def sum_up_to(self, end: int) -> None:
        with self._lock:
            while self._summed < end:
                self.read(self._summed, min(self.step_bytes, end - self._summed))

    def is_sound(self) -> bool:
        """Read what has not gone through the checksum yet, and judge it."""
        self.sum_up_to(self.size)
        return self._sum == self.crc


class _Inflating(NamedTuple):
    produced: int
    consumed: int
    inflater: Any


class _Deflated(Member):
    """It reads on from the last read, or from the nearest place passed earlier."""

    def __init__(self, archive: File, info: zipfile.ZipInfo) -> None:
        super().__init__(archive, info)
        self._restarts: list[_Inflating] = []  # The nth is at (n + 1) * _RESTART_BYTES.
        self._last: _Inflating | None = None

    def head(self, size: int) -> bytes:
        head, self._last = super().head(size), None  # Or listing would keep 40 KB for each member.
        return head

    def _fetch(self, buffer: memoryview, offset: int) -> None:
        end = offset + len(buffer)
        with self._lock:
            state, self._last = self._nearest(offset), None
            while state.produced < end:
                at = state.produced
                data, state = self._inflate(state, offset if at < offset else end)
                if at >= offset:
                    buffer[at - offset : state.produced - offset] = data
            self._last = state if end < self.size else None

    def _nearest(self, offset: int) -> _Inflating:
        passed = min(offset // _RESTART_BYTES, len(self._restarts))
        if self._last and passed * _RESTART_BYTES <= self._last.produced <= offset:
            return self._last
        if not passed:
            return _Inflating(0, 0, zlib.decompressobj(-zlib.MAX_WBITS))
        restart = self._restarts[passed - 1]
        return restart._replace(inflater=restart.inflater.copy())

    def _inflate(self, state: _Inflating, stop: int) -> tuple[bytes, _Inflating]:
        """One step towards an offset, which never passes over the place of a restart."""
        produced, consumed, inflater = state
        wanted = min(stop - produced, _RESTART_BYTES - produced % _RESTART_BYTES)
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
        state = _Inflating(produced + len(data), consumed, inflater)
        if state.produced == (len(self._restarts) + 1) * _RESTART_BYTES:
            self._restarts.append(state._replace(inflater=inflater.copy()))
        return data, state
