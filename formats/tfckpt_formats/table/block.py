"""One block of a sorted table.

    block  entry* | uint32 offset of each restart entry | uint32 count of those
    entry  varint bytes shared with the last key | varint other key bytes | varint value bytes
           | the other key bytes | value

A restart entry shares nothing.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any

from tfckpt_formats.encoding.wire import Bytes, decode_varint, encode_varint
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.limits import MAX_KEY_BYTES, most_expanded, require_within


def entries(block: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Each key, with where its value starts and ends in the block."""
    end = len(block) - 4 - 4 * int.from_bytes(block[-4:], "little")
    if end < 0:
        raise MalformedError("a block is too short for its restart points")
    at, key, long_key_bytes = 0, b"", 0
    while at < end:
        shared, fresh, size = block[at], block[at + 1], block[at + 2]
        if shared < 128 and fresh < 128 and size < 128:
            first = at + 3
        else:
            shared, fresh, size, first = entry_head(block, at)
            long_key_bytes += shared + fresh
            require_within(shared + fresh, MAX_KEY_BYTES, "the length of a name")
            require_within(long_key_bytes, most_expanded(end), "the size of a block's names")
        start = first + fresh
        at = start + size
        if at > end or shared > len(key):
            raise MalformedError("an entry runs past the end of its block")
        key = key[:shared] + block[first:start]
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

    def add_short(self, rows: Iterable[tuple[bytes, bytes]], most_bytes: int) -> int:
        """`add` for many rows at once, while their lengths take a byte each.

        It stops before the block would reach a size, and returns how many it took.
        """
        import numpy as np

        short = list(takewhile(lambda row: len(row[0]) | len(row[1]) < 128, rows))
        if len(short) < 32:
            return 0
        keys, key_lengths = _padded([self.last_key[:128], *(key for key, _ in short)])
        values, value_lengths = _padded([value for _, value in short])
        differs = keys[1:] != keys[:-1]
        differs[:, -1] = True
        restarts = np.arange(self.count, self.count + len(short)) % self._restart_interval == 0
        shared = np.where(restarts, 0, np.minimum(differs.argmax(1), key_lengths[:-1]))
        heads = np.stack([shared, key_lengths[1:] - shared, value_lengths], 1)
        sizes = 3 + heads[:, 1] + value_lengths
        ends = self._entry_bytes + np.cumsum(sizes)
        block_sizes = ends + 4 * (len(self._restarts) + np.cumsum(restarts)) + 4
        taken = int(np.searchsorted(block_sizes, most_bytes))
        if taken:
            key_columns, value_columns = np.arange(keys.shape[1]), np.arange(values.shape[1])
            fresh = (key_columns >= shared[:, None]) & (key_columns < key_lengths[1:, None])
            stored = np.hstack([heads >= 0, fresh, value_columns < value_lengths[:, None]])
            table = np.hstack([heads.astype(np.uint8), keys[1:], values])
            self._pieces.append(table[:taken][stored[:taken]].tobytes())
            self._restarts += (ends - sizes)[:taken][restarts[:taken]].tolist()
            self._entry_bytes, self.last_key = int(ends[taken - 1]), short[taken - 1][0]
            self.count += taken
        return taken

    def finish(self) -> list[Bytes]:
        count = len(self._restarts)
        return [*self._pieces, struct.pack(f"<{count + 1}I", *self._restarts, count)]


def _padded(texts: list[bytes]) -> tuple[Any, Any]:
    """A matrix with a row of bytes for each text and then at least one zero, and their lengths."""
    import numpy as np

    lengths = np.fromiter(map(len, texts), np.intp, len(texts))
    return np.array(texts, f"S{lengths.max() + 1}").view(np.uint8).reshape(len(texts), -1), lengths
