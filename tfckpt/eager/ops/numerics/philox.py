"""Philox 4x32-10, and TensorFlow's ways from its bits to numbers, so that equal seeds agree."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tfckpt.eager.ops.numerics import Array
from tfckpt_formats.storage.forks import new_lock, renew_in_children

_WORD = 0xFFFFFFFF
_LONG = (1 << 64) - 1
MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
SCRAMBLING_KEY = 0x02461E29_3EC8F720
_MANTISSA_BITS = {"float16": 10, "bfloat16": 7, "float32": 23}
BLOCKS_PER_SAMPLE = 256  # What TensorFlow sets aside for each number that it draws.


@dataclass(frozen=True)
class Stream:
    """A sequence of blocks of four words, named by a 64-bit key and a 128-bit counter."""

    key: int
    counter: int

    @classmethod
    def from_seeds(cls, seed: int, seed2: int) -> "Stream":
        return cls(seed & _LONG, (seed2 & _LONG) << 64)

    @classmethod
    def from_stateless_seeds(cls, seed: int, seed2: int) -> "Stream":
        mixer = cls(SCRAMBLING_KEY, (seed & _LONG) | (seed2 & _LONG) << 64)
        key, high = mixer.integers(2, 8).tolist()
        return cls(key, high << 64)

    def skip(self, blocks: int) -> "Stream":
        return Stream(self.key, self.counter + blocks)

    def blocks(self, offsets: Array) -> Array:
        """The four words of the block at each offset, along a new last axis."""
        low = offsets.astype(np.uint64) + np.uint64(self.counter & _LONG)
        high = (low < np.uint64(self.counter & _LONG)) + np.uint64(self.counter >> 64 & _LONG)
        a, b, c, d = low & _WORD, low >> 32, high & _WORD, high >> 32
        for turn in range(10):
            first, second = a * MULTIPLIERS[0], c * MULTIPLIERS[1]
            a = (second >> 32) ^ b ^ ((self.key + turn * KEY_STEPS[0]) & _WORD)
            c = (first >> 32) ^ d ^ (((self.key >> 32) + turn * KEY_STEPS[1]) & _WORD)
            b, d = second & _WORD, first & _WORD
        return np.stack([a, b, c, d], axis=-1).astype("<u4")

    def words(self, count: int) -> Array:
        return self.blocks(np.arange(-(-count // 4))).reshape(-1)[:count]

    def integers(self, count: int, itemsize: int) -> Array:
        """Unsigned integers of four or eight bytes."""
        return self.words(count * itemsize // 4).view(f"<u{itemsize}")


class _Unseeded(Stream):
    """Where no seed asks for TensorFlow's numbers, NumPy's compiled generator is far quicker."""

    def words(self, count: int) -> Array:
        longs: Array = streams.unseeded.bit_generator.random_raw(-(-count // 2))
        return longs.view("<u4")[:count]

    def blocks(self, offsets: Array) -> Array:
        return self.words(4 * offsets.size).reshape(*offsets.shape, 4)


_UNSEEDED = _Unseeded(0, 0)


class _Streams:
    """How far each stateful op has drawn from the stream of each pair of seeds."""

    def __init__(self) -> None:
        self._lock = new_lock()
        self.reset(None)
        renew_in_children(self)

    def _after_fork(self) -> None:
        """Without a seed each worker draws its own numbers. A copy has a lock of its own."""
        if (inherited := vars(self).pop("unseeded", None)) and self.seed is not None:
            self.unseeded = copy.deepcopy(inherited)

    def reset(self, seed: int | None) -> None:
        with self._lock:
            self.seed = seed
            vars(self).pop("unseeded", None)
            self._drawn: dict[tuple[object, ...], int] = {}

    @cached_property
    def unseeded(self) -> "np.random.Generator":
        """Made at first use, since importing numpy.random is slow."""
        return np.random.default_rng(None if self.seed is None else self.seed & _LONG)

    def reserve(self, seed: int, seed2: int, blocks: int, *op: object) -> Stream:
        if seed == seed2 == 0:
            return _UNSEEDED
        with self._lock:
            key = (seed, seed2, *op)
            start = self._drawn.get(key, 0)
            self._drawn[key] = start + blocks
            return Stream.from_seeds(seed, seed2).skip(start)


streams = _Streams()


def _words_per_number(dtype: np.dtype[Any]) -> int:
    return 2 if dtype == np.float64 else 1


def _to_unit(words: Array, dtype: np.dtype[Any]) -> Array:
    """Numbers in [0, 1), whose mantissas are the low bits of the words."""
    if dtype == np.float64:
        high = (words[..., ::2] & 0xFFFFF).astype(np.uint64)
        unit: Array = (high << 32 | words[..., 1::2]) * 2.0**-52
        return unit
    bits = _MANTISSA_BITS[dtype.type.__name__]  # `dtype.name` is worked out at each call.
    single: Array = (words & ((1 << bits) - 1)).astype(np.float32)
    single *= 2.0**-bits
    return single.astype(dtype, copy=False)


def _box_muller(words: Array, dtype: np.dtype[Any]) -> Array:
    unit = _to_unit(words, dtype if dtype == np.float64 else np.dtype(np.float32))
    radius = np.sqrt(-2 * np.log(np.maximum(unit[..., ::2], 1e-7)))
    angle = 2 * np.pi * unit[..., 1::2]
    return np.stack([radius * np.sin(angle), radius * np.cos(angle)], axis=-1).reshape(unit.shape)


def uniform(stream: Stream, count: int, dtype: np.dtype[Any]) -> Array:
    if stream is _UNSEEDED and dtype.itemsize >= 4:
        drawn: Array = streams.unseeded.random(count, dtype)
        return drawn
    return _to_unit(stream.words(count * _words_per_number(dtype)), dtype)


def normal(stream: Stream, count: int, dtype: np.dtype[Any]) -> Array:
    words = stream.words((count + count % 2) * _words_per_number(dtype))
    return _box_muller(words, dtype)[:count].astype(dtype)


def truncated_normal(stream: Stream, count: int, dtype: np.dtype[Any]) -> Array:
    """Normal numbers within two deviations. Each group draws from a stretch of its own."""
    group = 4 // _words_per_number(dtype)
    result = np.empty((-(-count // group), group), dtype)
    waiting = np.arange(len(result))
    blocks = 2
    while waiting.size:
        offsets = waiting[:, None] * (group * BLOCKS_PER_SAMPLE // 4) + np.arange(blocks)
        drawn = _box_muller(stream.blocks(offsets).reshape(len(waiting), -1), dtype)
        kept = np.abs(drawn) < 2
        place = kept.cumsum(axis=1)
        full = place[:, -1] >= group
        result[waiting[full]] = drawn[kept & (place <= group) & full[:, None]].reshape(-1, group)
        waiting = waiting[~full]
        blocks *= 2
    return result.reshape(-1)[:count]


def uniform_integers(stream: Stream, count: int, low: Array, high: Array) -> Array:
    span = int(high) - int(low)
    result: Array = (stream.integers(count, low.itemsize) % span).astype(low.dtype) + low
    return result


def permutation(stream: Stream, count: int) -> list[int]:
    order = list(range(count))
    for place, word in enumerate(stream.words(max(count - 1, 0)).tolist()):
        other = place + word % (count - place)
        order[place], order[other] = order[other], order[place]
    return order


def categories(stream: Stream, logits: Array, samples: int) -> Array:
    """For each row of logits, `samples` draws of a column."""
    finite = np.where(np.isfinite(logits), logits, -np.inf).astype(np.float64)
    totals = np.exp(finite - finite.max(axis=1, keepdims=True)).cumsum(axis=1)
    draws = uniform(stream, len(logits) * samples, totals.dtype).reshape(len(logits), samples)
    result = np.empty(draws.shape, np.int64)
    for row, total, draw in zip(result, totals, draws, strict=True):
        row[:] = total.searchsorted(draw * total[-1], side="right")
    return result


Distribution = Callable[[Stream, int, np.dtype[Any]], Array]
