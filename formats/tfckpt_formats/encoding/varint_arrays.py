"""Many varints at once, with NumPy: string lengths in V2, and integers in V1."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfckpt_formats.encoding.wire import Bytes
from tfckpt_formats.faults import MalformedError

_STEP = 1 << 18  # Bytes decoded at a time; temporaries are up to 30 times that.


def decode_varints(data: Bytes, out: NDArray[Any]) -> int:
    """Fill the vector `out` from the start of `data`, and return how many bytes that took."""
    stored = np.frombuffer(data, np.uint8)
    at = filled = 0
    while filled < len(out):
        piece = stored[at : at + min(_STEP, 10 * (len(out) - filled))]
        single = piece[: len(out) - filled]
        if len(single) and single.max() < 128:
            out[filled : filled + len(single)] = single
            at, filled = at + len(single), filled + len(single)
            continue
        ends = np.flatnonzero(piece < 128)[: len(out) - filled]
        lengths = np.diff(ends, prepend=-1)
        if not len(ends) or lengths.max() > 10:
            raise MalformedError(f"it holds fewer than the {len(out):,} values of its shape")
        numbers = piece[ends].astype(np.uint64)
        for back in range(1, lengths.max()):
            longer = np.flatnonzero(lengths > back)
            numbers[longer] = numbers[longer] << 7 | piece[ends[longer] - back] & 127
        out[filled : filled + len(ends)] = numbers
        at, filled = at + int(ends[-1]) + 1, filled + len(ends)
    return at


def encode_varints(numbers: NDArray[Any]) -> bytes:
    """The varints of a vector of integers; a negative one takes ten bytes."""
    if not len(numbers):
        return b""
    groups, needed = varint_rows(numbers)
    return groups[needed].tobytes()


def varint_rows(numbers: NDArray[Any]) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """A row of bytes for each of some integers, and which of those bytes its varint has."""
    rest = numbers.astype(np.int64).view(np.uint64)
    width = max(1, -(-int(rest.max()).bit_length() // 7))
    groups = np.empty((len(rest), width), np.uint8)
    needed = np.ones(groups.shape, bool)
    for place in range(width):
        groups[:, place] = rest & 127
        rest >>= np.uint64(7)
        if place + 1 < width:
            needed[:, place + 1] = rest != 0
            groups[:, place] |= needed[:, place + 1].view(np.uint8) << 7
    return groups, needed
