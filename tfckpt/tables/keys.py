"""A table's keys or a vocabulary's tokens, kept compactly, and searched many at a time."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from tfckpt.tables.moved_rows import NONE
from tfckpt_formats.core.read_plan import Array

_BLOCK = 1 << 16


def blocks_of(count: int, size: int = _BLOCK) -> Iterator[Array]:
    """The numbers below a count, some at a time."""
    return (np.arange(first, min(first + size, count)) for first in range(0, count, size))


def positions_type(count: int) -> type:
    return np.int32 if count < 2**31 else np.int64


def shown(key: Any) -> Any:
    """A key as users write it: a `str` or an `int`."""
    return key.decode(errors="surrogateescape") if isinstance(key, bytes) else int(key)


def encoded(word: object) -> bytes:
    if not isinstance(word, str | bytes):
        raise TypeError(word)
    return word.encode(errors="surrogateescape") if isinstance(word, str) else word


class Keys:
    """Integers in some order. `Words` is the same for text."""

    is_text = False

    def __init__(self, values: Array) -> None:
        self._values = values

    def __len__(self) -> int:
        return len(self._values)

    def at(self, positions: Array) -> Array:
        """An array of int64, or of `bytes`."""
        found: Array = self._values[positions]
        return found

    def _codes(self, keys: Array) -> Array:
        """Integers that are equal for equal keys."""
        return keys

    @cached_property
    def _index(self) -> tuple[Array, Array]:
        """The codes in order, and the position of each."""
        codes = np.empty(len(self), np.int64)
        for block in blocks_of(len(self)):
            codes[block] = self._codes(self.at(block))
        order: Array = codes.argsort().astype(positions_type(len(self)))
        codes.sort()
        return codes, order

    def forget_index(self) -> None:
        """Free the memory that searching takes."""
        vars(self).pop("_index", None)

    def find(self, keys: Array) -> Array:
        """The position of each of these keys, or NONE."""
        found = np.full(len(keys), NONE)
        codes, order = self._index
        wanted = self._codes(keys)
        waiting = wanted.argsort()  # Searching in order stays in the processor's cache.
        places = codes.searchsorted(wanted[waiting])
        while len(waiting):  # Again only for different words with one code.
            alike = places < len(codes)
            alike[alike] = codes[places[alike]] == wanted[waiting[alike]]
            waiting, places = waiting[alike], places[alike]
            same = self.at(order[places]) == keys[waiting]
            found[waiting[same]] = order[places[same]]
            waiting, places = waiting[~same], places[~same] + 1
        return found

    def find_all(self, other: Keys) -> Array:
        """The position here of each of another's keys, or NONE."""
        found: Array = np.full(len(other), NONE, positions_type(len(self)))
        for block in blocks_of(len(other)) if other.is_text == self.is_text else ():
            found[block] = self.find(other.at(block))
        return found

    @cached_property
    def repeats(self) -> dict[int, int]:
        """For each position of a key that is there twice or more, another of its positions."""
        codes, order = self._index
        (places,) = (codes[1:] == codes[:-1]).nonzero()
        firsts, seconds = order[places], order[places + 1]
        same = self.at(firsts) == self.at(seconds)
        pairs = dict(zip(firsts[same].tolist(), seconds[same].tolist(), strict=True))
        return {second: first for first, second in pairs.items()} | pairs


class Words(Keys):
    """All in one `bytes`, with a byte after each. A list and a dict would take five times that."""

    is_text = True

    def __init__(self, content: bytes, ends: Array) -> None:
        self._content = content
        self._starts: Array = np.zeros(len(ends) + 1, positions_type(len(content) + 1))
        self._starts[1:] = ends
        self._starts[1:] += 1

    @classmethod
    def of_lines(cls, content: bytes) -> Words:
        """Each line ends in a newline."""
        return cls(content, np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n")))

    @classmethod
    def of_list(cls, words: list[bytes]) -> Words:
        lengths = np.fromiter(map(len, words), np.int64, len(words))
        return cls(b"\n".join(words), (lengths + 1).cumsum() - 1)

    def __len__(self) -> int:
        return len(self._starts) - 1

    def at(self, positions: Array) -> Array:
        starts, stops = self._starts[positions], self._starts[positions + 1] - 1
        cuts = map(slice, starts.tolist(), stops.tolist())
        return np.fromiter(map(self._content.__getitem__, cuts), object, len(positions))

    def _codes(self, keys: Array) -> Array:
        return np.fromiter(map(hash, keys.tolist()), np.int64, len(keys))


def keys_of(stored: Array) -> Keys:
    """From a stored vector. A key of several columns becomes their text, with commas between."""
    if stored.ndim > 1 and stored.shape[1] != 1:
        rows = stored.tolist() if stored.dtype == object else stored.astype(bytes).tolist()
        return Words.of_list([b",".join(c.replace(b",", b"\\,") for c in row) for row in rows])
    if stored.dtype == object:
        return Words.of_list(stored.ravel().tolist())
    return Keys(stored.ravel().astype(np.int64, copy=False))
