"""How a bundle stores strings and variants.

    strings   a varint length each | masked CRC of the lengths as uint32 | the contents
    variants  each: varint length | message | masked CRC so far

An entry's checksum takes the lengths at fixed width (uint64 for variants), not as varints.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tfckpt_formats import checksum
from tfckpt_formats.engine import Array
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.varint_arrays import decode_varints, encode_varints
from tfckpt_formats.wire import decode_varint

_FEW = 256  # Below so many strings of one length, NumPy's set-up costs more than slicing.
_BATCH = 1 << 16


def _lengths_crc(lengths: Array, order: str) -> int:
    if lengths.max(initial=0) < 1 << 32:
        return checksum.extend(0, lengths.astype(f"{order}u4"))
    widths = (np.array(n, f"{order}u{8 if n >> 32 else 4}") for n in lengths.tolist())
    return checksum.extend(0, b"".join(width.tobytes() for width in widths))


def encode_strings(items: Sequence[bytes]) -> tuple[list[bytes], int]:
    """The stored bytes, in pieces, and the entry's checksum."""
    lengths = np.fromiter(map(len, items), np.int64, len(items))
    crc = _lengths_crc(lengths, "<")
    pieces = [checksum.mask(crc).to_bytes(4, "little")]
    pieces += (b"".join(items[at : at + _BATCH]) for at in range(0, len(items), _BATCH))
    for piece in pieces:
        crc = checksum.extend(crc, piece)
    return [encode_varints(lengths), *pieces], checksum.mask(crc)


def decode_strings(data: bytes, count: int, big_endian: bool) -> tuple[Array, int]:
    """A vector of `bytes`, and the checksum that its entry should have."""
    lengths = np.empty(count, np.uint64)
    at = decode_varints(data, lengths)
    if lengths.max(initial=0) > len(data) or at + 4 + int(lengths.sum()) != len(data):
        raise MalformedError("its strings are corrupt: their lengths do not add up to its size")
    crc = checksum.extend(_lengths_crc(lengths, ">" if big_endian else "<"), memoryview(data)[at:])
    return _cut(data, at + 4, lengths.view(np.int64)), checksum.mask(crc)


def _cut(data: bytes, first: int, lengths: Array) -> Array:
    """Strings of one length become `bytes` in one NumPy call, twice as fast as slicing each."""
    out = np.empty(len(lengths), object)
    stops = np.cumsum(lengths) + first
    starts = stops - lengths
    order = np.argsort(np.minimum(lengths, 255).astype(np.uint8), kind="stable")
    borders = np.cumsum(np.bincount(np.minimum(lengths, 255))).tolist()
    for length, (low, high) in enumerate(pairwise([0, *borders])):
        places = order[low:high]
        if len(places) >= _FEW and 0 < length < 255:
            at_each_byte = np.ndarray(len(data) - length + 1, f"V{length}", data, strides=(1,))
            out[places] = at_each_byte[starts[places]].astype(object)
        elif len(places):
            spans = zip(starts[places].tolist(), stops[places].tolist(), strict=True)
            out[places] = np.fromiter((data[start:stop] for start, stop in spans), object)
    return out


def variants_checksum(data: bytes, count: int) -> int:
    """The checksum that the entry of these stored variants should have."""
    at = crc = 0
    for _ in range(count):
        length, start = decode_varint(data, at)
        at = start + length + 4
        crc = checksum.extend(crc, length.to_bytes(8, "little"))
        crc = checksum.extend(crc, memoryview(data)[start:at])
    if at != len(data):
        raise MalformedError("its variants are corrupt: their lengths do not add up to its size")
    return checksum.mask(crc)
