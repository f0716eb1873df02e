"""How a bundle stores strings and variants.

    strings   a varint length each | masked CRC of the lengths as uint32 | the contents
    variants  each: varint length | message | masked CRC so far

An entry's checksum takes the lengths at fixed width (uint64 for variants), not as varints.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.encoding import checksum
from tfckpt_formats.encoding.varint_arrays import decode_varints, encode_varints
from tfckpt_formats.encoding.wire import decode_varint
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.storage import File

_FEW = 256  # Below so many strings, NumPy's set-up costs more than slicing.
_CUT_BATCH = 1 << 14
_BATCH = 1 << 16
_WRONG_LENGTHS = "its strings are corrupt: their lengths do not add up to its size"


def _lengths_crc(lengths: Array, order: str, crc: int = 0) -> int:
    if lengths.max(initial=0) < 1 << 32:
        return checksum.extend(crc, lengths.astype(f"{order}u4"))
    widths = (np.array(n, f"{order}u{8 if n >> 32 else 4}") for n in lengths.tolist())
    return checksum.extend(crc, b"".join(width.tobytes() for width in widths))


def encode_strings(items: Sequence[bytes]) -> tuple[list[bytes], int]:
    """The stored bytes, in pieces, and the entry's checksum."""
    lengths = np.fromiter(map(len, items), np.int64, len(items))
    crc = _lengths_crc(lengths, "<")
    pieces = [checksum.mask(crc).to_bytes(4, "little")]
    pieces += (b"".join(items[at : at + _BATCH]) for at in range(0, len(items), _BATCH))
    for piece in pieces:
        crc = checksum.extend(crc, piece)
    return [encode_varints(lengths), *pieces], checksum.mask(crc)


def decode_strings(
    data: bytes, count: int, big_endian: bool, out: Array | None = None
) -> tuple[Array, int]:
    """A vector of `bytes`, and the checksum that its entry should have."""
    lengths = np.empty(count, np.uint64)
    at = decode_varints(data, lengths)
    if lengths.max(initial=0) > len(data) or at + 4 + int(lengths.sum()) != len(data):
        raise MalformedError(_WRONG_LENGTHS)
    crc = checksum.extend(_lengths_crc(lengths, ">" if big_endian else "<"), memoryview(data)[at:])
    return _cut(data, at + 4, lengths.view(np.int64), out), checksum.mask(crc)


class StoredStrings:
    """Strings in a file, read a part at a time. Making one reads their lengths."""

    def __init__(self, file: File, offset: int, size: int, count: int, big_endian: bool) -> None:
        self._file, self._offset, self._end, self._count = file, offset, offset + size, count
        self._crc, self._lengths_end, total = 0, offset, 0
        for lengths, end in self._lengths():
            self._crc = _lengths_crc(lengths, ">" if big_endian else "<", self._crc)
            self._lengths_end, total = end, total + int(lengths.sum())
        if self._lengths_end + 4 + total != self._end:
            raise MalformedError(_WRONG_LENGTHS)

    def _lengths(self) -> Iterator[tuple[Array, int]]:
        """Batches of lengths, each with where it ends in the file."""
        at = self._offset
        for first in range(0, self._count, _BATCH):
            lengths = np.empty(min(_BATCH, self._count - first), np.uint64)
            stored = self._file.read(at, min(10 * len(lengths), self._end - at))
            at += decode_varints(stored, lengths)
            if lengths.max() > self._end - at:
                raise MalformedError(_WRONG_LENGTHS)
            yield lengths.view(np.int64), at

    def checksum(self) -> int:
        """The checksum that their entry should have."""
        return checksum.mask(_extended(self._crc, self._file, self._lengths_end, self._end))

    def chunks(self, most_bytes: int) -> Iterator[Array]:
        at = self._lengths_end + 4
        for lengths, _ in self._lengths():
            borders = np.flatnonzero(np.diff(np.cumsum(lengths) // most_bytes)) + 1
            for part in np.split(lengths, borders):
                size = int(part.sum())
                yield _cut(self._file.read(at, size), 0, part)
                at += size


def _extended(crc: int, file: File, start: int, end: int) -> int:
    for at in range(start, end, file.step_bytes):
        crc = checksum.extend(crc, file.read(at, min(file.step_bytes, end - at)))
    return crc


def _cut(data: bytes, first: int, lengths: Array, out: Array | None = None) -> Array:
    """The strings that follow each other from `first` on, in `out` if that is given."""
    out = np.empty(len(lengths), object) if out is None else out
    for at in range(0, len(lengths), _CUT_BATCH):
        batch = lengths[at : at + _CUT_BATCH]
        stops = np.cumsum(batch) + first
        starts, first = stops - batch, int(stops[-1])
        target = out[at : at + _CUT_BATCH]
        many = min(len(batch), len(data)) >= _FEW
        rest = _cut_short(data, starts, batch, target) if many else slice(None)
        spans = zip(starts[rest].tolist(), stops[rest].tolist(), strict=True)
        target[rest] = np.fromiter((data[start:stop] for start, stop in spans), object)
    return out


def _cut_short(data: bytes, starts: Array, lengths: Array, out: Array) -> Array:
    """Make short strings in one NumPy call, three times as fast as slicing. Return the others.

    It goes through NumPy's fixed-width strings, which cannot end in a NUL.
    """
    width = max(1, min(int(lengths.max()), 32))
    at_each_byte = np.ndarray(len(data) - width + 1, f"V{width}", data, strides=(1,))
    rows = at_each_byte[np.minimum(starts, len(at_each_byte) - 1)].view(np.uint8)
    kept = np.tri(width + 1, width, -1, np.uint8).view(f"V{width}")[:, 0]
    rows *= kept[np.minimum(lengths, width)].view(np.uint8)
    out[...] = rows.view(f"S{width}")
    ends_in_nul = (np.frombuffer(data, np.uint8)[starts + lengths - 1] == 0) & (lengths > 0)
    return np.flatnonzero((lengths > width) | (starts >= len(at_each_byte)) | ends_in_nul)


def variants_checksum(file: File, offset: int, size: int, count: int) -> int:
    """The checksum that the entry of these stored variants should have."""
    at, end, crc = offset, offset + size, 0
    for _ in range(count):
        length, head = decode_varint(file.read(at, min(10, end - at)), 0)
        start, at = at + head, at + head + length + 4
        if at > end:
            break
        crc = _extended(checksum.extend(crc, length.to_bytes(8, "little")), file, start, at)
    if at != end:
        raise MalformedError("its variants are corrupt: their lengths do not add up to its size")
    return checksum.mask(crc)


def plain_checksum(file: File, offset: int, size: int) -> int:
    return checksum.mask(_extended(0, file, offset, offset + size))
