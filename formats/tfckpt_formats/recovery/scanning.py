"""Finding the blocks of a table that has lost its footer or its list of blocks.

A plain block shows where it ends: its entries are followed by the restart offset 0, which no entry
starts with. A snappy block ends wherever a trailer matches. Past a stretch that does not parse,
whatever looks like the end of a block marks the start of the next.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress

from tfckpt_formats import limits
from tfckpt_formats.encoding import checksum
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.storage import File
from tfckpt_formats.table import block
from tfckpt_formats.table.table import BLOCK_BYTES, PLAIN, SNAPPY, TRAILER_BYTES, Handle

_FIRST_RESTART = bytes(4)
_WINDOW_BYTES = 4 * BLOCK_BYTES


def _read_up_to(file: File, start: int, size: int) -> bytes:
    return file.read(start, min(size, file.size - start)) if start < file.size else b""


def block_at(file: File, start: int) -> Handle | None:
    """The block that seems to start here. Its checksum may yet be wrong."""
    head = _read_up_to(file, start, 2 * BLOCK_BYTES)
    with suppress(MalformedError):
        # A plain block's first key shares nothing; a snappy block starts with its size.
        return _plain(file, start, head) if head.startswith(b"\0") else _snappy(start, head)
    return None


def _plain(file: File, start: int, head: bytes) -> Handle | None:
    at = entries = 0
    while at < BLOCK_BYTES and not head.startswith(_FIRST_RESTART, at):
        _, key_bytes, value_bytes, at = block.entry_head(head, at)
        at, entries = at + key_bytes + value_bytes, entries + 1
    tail = _read_up_to(file, start + at, 4 * (entries + 2) + TRAILER_BYTES)
    if not tail.startswith(_FIRST_RESTART) or at > limits.MAX_BLOCK_BYTES:
        return None
    # An entry takes at least three bytes, so only the count of restarts equals its own position.
    for position in range(1, (len(tail) - TRAILER_BYTES) // 4):
        if struct.unpack_from("<IB", tail, 4 * position) == (position, PLAIN):
            return Handle(start, at + 4 * position + 4)
    return None


def _snappy(start: int, head: bytes) -> Handle | None:
    crc = done = 0
    for kind in re.finditer(bytes([SNAPPY]), head[:-4]):
        crc, done = checksum.extend(crc, head[done : kind.end()]), kind.end()
        if checksum.mask(crc) == int.from_bytes(head[done : done + 4], "little"):
            return Handle(start, kind.start())
    return None


def likely_starts(file: File, after: int) -> Iterator[int]:
    """The places that follow restart offsets, their count and a plain block's trailer."""
    import numpy as np

    for first in range(after, file.size, _WINDOW_BYTES - BLOCK_BYTES):
        window = _read_up_to(file, first, _WINDOW_BYTES)
        if len(window) < 16:
            return
        words = np.ndarray(len(window) - 8, "<u4", window, strides=(1,))
        kinds = np.frombuffer(window, np.uint8)[4:]
        places = np.flatnonzero((words > 0) & (words < BLOCK_BYTES // 16))
        counts = words[places].astype(np.int64)
        inside = places >= 4 * counts
        places, counts = places[inside], counts[inside]
        last_restarts = words[places - 4]
        likely = (words[places - 4 * counts] == 0) & (kinds[places] == PLAIN)
        likely &= (last_restarts >= 3 * (counts - 1)) & (last_restarts < BLOCK_BYTES)
        yield from (first + places[likely] + 4 + TRAILER_BYTES).tolist()
