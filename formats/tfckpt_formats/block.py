"""One block of a sorted table.

    block  entry* | uint32 offset of each restart entry | uint32 count of those
    entry  varint bytes shared with the last key | varint other key bytes | varint value bytes
           | the other key bytes | value

A restart entry shares nothing.
"""

import struct
from collections.abc import Iterator, Sequence

from tfckpt_formats.faults import MalformedError
from tfckpt_formats.limits import MAX_KEY_BYTES, most_expanded, require_within
from tfckpt_formats.wire import Bytes, decode_varint, encode_varint


def entries(block: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Each key, with where its value starts and ends in the block."""
    end = len(block) - 4 - 4 * int.from_bytes(block[-4:], "little")
    if end < 0:
        raise MalformedError("a block is too short for its restart points")
    at, key, long_key_bytes = 0, b"", 0
    while at < end:
        shared, fresh, size = block[at : at + 3]
        if shared | fresh | size < 128:
            at += 3
        else:
            shared, fresh, size, at = entry_head(block, at)
            long_key_bytes += shared + fresh
            require_within(shared + fresh, MAX_KEY_BYTES, "the length of a name")
            require_within(long_key_bytes, most_expanded(end), "the size of a block's names")
        start = at + fresh
        if start + size > end or shared > len(key):
            raise MalformedError("an entry runs past the end of its block")
        key = key[:shared] + block[at:start]
        at = start + size
        yield key, start, at


def entry_head(block: Bytes, at: int) -> tuple[int, int, int, int]:
    """An entry's three lengths, and where its key bytes start."""
    shared, at = decode_varint(block, at)
    fresh, at = decode_varint(block, at)
    size, at = decode_varint(block, at)
    return shared, fresh, size, at


def shared_length(first: bytes, second: bytes) -> int:
    length = min(len(first), len(second))
    difference = int.from_bytes(first[:length]) ^ int.from_bytes(second[:length])
    return length - (difference.bit_length() + 7) // 8


class BlockBuilder:
    """Collects entries in key order. Values stay in pieces, so that large ones are not copied."""

    def __init__(self, restart_interval: int) -> None:
        self._restart_interval = restart_interval
        self._pieces: list[Bytes] = []
        self._restarts = [0]
        self._entry_bytes = 0
        self.count = 0
        self.last_key = b""

    def add(self, key: bytes, value: Sequence[Bytes], value_bytes: int) -> int:
        """Add an entry, and return the size that the block now has."""
        shared = 0
        if self.count % self._restart_interval:
            shared = shared_length(self.last_key, key)
        elif self.count:
            self._restarts.append(self._entry_bytes)
        head = b"".join(map(encode_varint, (shared, len(key) - shared, value_bytes))) + key[shared:]
        self._pieces += (head, *value)
        self._entry_bytes += len(head) + value_bytes
        self.count += 1
        self.last_key = key
        return self._entry_bytes + 4 * len(self._restarts) + 4

    def add_short(self, rows: Sequence[tuple[bytes, bytes]], first: int, most_bytes: int) -> int:
        """`add` for many rows, three times as fast, while their lengths take a byte each.

        It stops before the block would reach a size, and returns the first row that it left.
        """
        count, size, last = self.count, self._entry_bytes, self.last_key
        last_number = int.from_bytes(last, "little")
        for row in range(first, len(rows)):
            key, value = rows[row]
            number, shared = int.from_bytes(key, "little"), 0
            if len(key) | len(value) > 127 or size + 4 * len(self._restarts) + 300 > most_bytes:
                break
            if count % self._restart_interval:
                difference = number ^ last_number
                shared = ((difference & -difference).bit_length() - 1) >> 3
                shared = shared if 0 <= shared < len(last) else len(last)
            else:
                self._restarts.append(size)
            piece = b"%c%c%c%b%b" % (shared, len(key) - shared, len(value), key[shared:], value)
            self._pieces.append(piece)
            count, size, last, last_number = count + 1, size + len(piece), key, number
        added = count - self.count
        self.count, self._entry_bytes, self.last_key = count, size, last
        return first + added

    def finish(self) -> list[Bytes]:
        count = len(self._restarts)
        return [*self._pieces, struct.pack(f"<{count + 1}I", *self._restarts, count)]
