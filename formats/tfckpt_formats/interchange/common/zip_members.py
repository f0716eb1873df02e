"""Zip members as files that can be read at any offset: .npz, .keras and PyTorch files are zips."""

import struct
import threading
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.core.file_slice import checksum_error
from tfckpt_formats.core.read_plan import Array, ReadPlan
from tfckpt_formats.core.slices import CHUNK_BYTES, StoredSlice
from tfckpt_formats.errors import CheckpointError, UnsupportedError
from tfckpt_formats.faults import Fault, MalformedError
from tfckpt_formats.interchange.common.contents import require_modest_expansion
from tfckpt_formats.storage import File

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # Magic, and the sizes of the name and the extra field.
_ENCRYPTED = 1
_RESTART_BYTES = 4 << 20  # How far apart inflating can be taken up again. Each place costs 40 KB.


def members(archive: File) -> list["Member"]:
    try:
        with zipfile.ZipFile(archive.stream()) as directory:
            infos = [info for info in directory.infolist() if not info.filename.endswith("/")]
    except CheckpointError:
        raise
    except (zipfile.BadZipFile, ValueError, OSError, NotImplementedError, OverflowError) as error:
        if _is_cut_off(archive):
            cause = f"it is truncated: it ends after {archive.size:,} bytes, with no zip directory"
            raise Fault("truncated", archive.path, cause).error() from None
        raise MalformedError(f"its zip directory is truncated or corrupt ({error})") from None
    # Stored members count too, since a directory can list the same bytes many times.
    require_modest_expansion(archive, ((info.file_size, info.filename) for info in infos))
    return [_member(archive, info) for info in infos]


def _is_cut_off(archive: File) -> bool:
    starts_right = archive.read(0, min(archive.size, 4)) == b"PK\x03\x04"
    return starts_right and not zipfile.is_zipfile(archive.stream())


def _member(archive: File, info: zipfile.ZipInfo) -> "Member":
    kind = {zipfile.ZIP_STORED: Member, zipfile.ZIP_DEFLATED: _Deflated}.get(info.compress_type)
    if kind is None or info.flag_bits & _ENCRYPTED:
        raise UnsupportedError(
            f"{archive.path}: its member {info.filename!r} is encrypted, or compressed in another "
            "way than by deflate. Unpack it, and zip it again."
        )
    if info.header_offset < 0 or (kind is Member and info.file_size != info.compress_size):
        raise MalformedError(f"the zip entry of {info.filename!r} is corrupt")
    return kind(archive, info)


def fingerprint(listed: list["Member"]) -> int:
    return zlib.crc32(ascii([(member.name, member.size, member.crc) for member in listed]).encode())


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
            if magic != b"PK\x03\x04":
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

    def verify(self, tensor: str) -> None:
        """Read what has not gone through the checksum yet, and judge it."""
        self.sum_up_to(self.size)
        if self._sum != self.crc:
            raise checksum_error(self, tensor)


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


class CheckedSlice(StoredSlice):
    """A slice that lies in a member, whose first read takes all the member through its CRC32."""

    __slots__ = ("_inner", "_member", "_offset")

    def __init__(self, inner: StoredSlice, member: Member, offset: int = 0) -> None:
        """`offset` is where the slice starts in the member, if that is known."""
        super().__init__(inner.name, inner.dtype, inner.box)
        self._inner, self._member, self._offset = inner, member, offset

    @property
    def nbytes(self) -> int:
        return self._inner.nbytes

    def check(self) -> None:
        self._inner.check()

    def plan_read(self, plan: ReadPlan, out: Array, start: Shape) -> None:
        if out.shape == self.shape and out.flags.c_contiguous:
            plan.jobs.append(lambda: self._fill_in_one_pass(out.reshape(-1)))
        else:
            self._member.verify(self.name)
            self._inner.plan_read(plan, out, start)

    def _fill_in_one_pass(self, flat: Array) -> None:
        filled = 0
        for chunk in self.chunks():
            flat[filled : filled + len(chunk)] = chunk
            filled += len(chunk)

    def chunks(self, most_bytes: int = CHUNK_BYTES) -> Iterator[Array]:
        self.check()
        self._member.sum_up_to(self._offset)
        remaining = self.box.size
        for chunk in self._inner.chunks(most_bytes):
            remaining -= len(chunk)
            if not remaining:
                self._member.verify(self.name)
            yield chunk
