"""The buckets of a `DenseHashTable`, which are saved as they are: empty and deleted ones too.

Those hold two reserved keys, which the checkpoint does not name. A key's first bucket is its hash,
modulo their number. From a taken bucket it moves on by 1, then by 2, and so on.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tfckpt.support.hashes import murmur
from tfckpt.tables.keys import shown
from tfckpt.tables.moved_rows import NONE
from tfckpt_formats.core.read_plan import Array

_MOST_PROBES = 1000  # When judging a key, which is then taken to be sound.
_MOST_LOAD = 0.8  # TensorFlow's.


class Buckets(NamedTuple):
    used: Array  # A mask.
    empty_key: Array | None
    note: str = ""


def is_buckets(shape: tuple[int, ...]) -> bool:
    """Whether a table's keys have the shape of buckets: a matrix of 4, 8, 16 or more rows."""
    return len(shape) == 2 and shape[0] >= 4 and shape[0].bit_count() == 1 and shape[1] > 0


def read_buckets(keys: Array, declared: Iterable[tuple[Array, Array]]) -> Buckets:
    """`declared` are the empty and deleted keys of the graph's tables, if there is a graph."""
    repeated = _repeated(keys)
    fitting = {
        (tuple(empty.flat), tuple(deleted.flat))
        for empty, deleted in declared
        if (empty.size, empty.dtype, deleted.size) == (keys.shape[1], keys.dtype, keys.shape[1])
        and all((key == empty).all() or (key == deleted).all() for key in repeated)
    }
    if len(fitting) == 1:
        empty, deleted = (np.array(key, keys.dtype) for key in fitting.pop())
        return Buckets(~(_holding(keys, empty) | _holding(keys, deleted)), empty)
    if not repeated:
        note = "No key repeats, so nothing tells its empty buckets, and all count as keys."
        return Buckets(np.ones(len(keys), bool), None, note)
    used = ~np.logical_or.reduce([_holding(keys, key) for key in repeated])
    if len(repeated) > 1:  # Under the true empty key, every key can be found.
        empty = min(repeated, key=lambda key: len(_stranded(keys, used, _holding(keys, key))))
        return Buckets(used, empty)
    return _with_one_deleted(keys, used, repeated[0])


def _with_one_deleted(keys: Array, used: Array, empty: Array) -> Buckets:
    """The deleted key may be there just once. It then lies where no search for it would lead."""
    note, odd = "", _stranded(keys, used, ~used)
    if not len(odd) and keys.dtype != object:  # Or it lies there by chance.
        odd = np.flatnonzero(used & (keys[:, 0] < 0))
        odd = odd if len(odd) == 1 and keys[odd[0], 0] >= -2 else odd[:0]
        for bucket in odd:
            note = (
                f"Its only negative key, {shown(keys[bucket, 0])}, was taken for its deleted key."
            )
    if len(odd) == 1:
        used[odd] = False
    return Buckets(used, empty, note)


def _repeated(keys: Array) -> list[Array]:
    """The two commonest keys, of those that are in several buckets."""
    common: list[tuple[Any, int]]
    if keys.dtype == object or keys.shape[1] > 1:
        common = Counter(map(tuple, keys.tolist())).most_common(2)
    else:
        values, counts = np.unique(keys, return_counts=True)
        common = [((values[at],), counts[at]) for at in counts.argsort()[:-3:-1]]
    return [np.array(key, keys.dtype) for key, count in common if count > 1]


def _holding(keys: Array, key: Array) -> Array:
    mask: Array = (keys == key).all(axis=1)
    return mask


def _first_buckets(keys: Array, count: int) -> Array:
    if keys.dtype == object:
        hashes = np.fromiter(map(murmur, keys.flat), np.uint64, keys.size).reshape(keys.shape)
    else:
        hashes = keys.astype(np.uint64)
    total = hashes[:, 0]
    if keys.shape[1] > 1:
        total = np.zeros(len(keys), np.uint64)
        for column in hashes.T:
            total = total ^ (column + 0x9E3779B97F4A7800 + (total << 10) + (total >> 4))
    first: Array = (total % count).astype(np.int64)
    return first


def _stranded(keys: Array, used: Array, is_empty: Array) -> Array:
    """The used buckets that a search for their key would not reach."""
    own = np.flatnonzero(used)
    at, stranded = _first_buckets(keys[own], len(keys)), [own[:0]]
    for step in range(1, _MOST_PROBES):
        stranded.append(own[is_empty[at]])
        going = (at != own) & ~is_empty[at]
        own, at = own[going], (at[going] + step) % len(keys)
        if not len(own):
            break
    return np.concatenate(stranded)


def fill_buckets(keys: Array, least: int) -> Array:
    """For so many buckets or more: the position of each one's key among these, or NONE."""
    count = least
    while len(keys) > count * _MOST_LOAD:
        count *= 2
    held = np.full(count, NONE)
    waiting, at, step = np.arange(len(keys)), _first_buckets(keys, count), 0
    while len(waiting):
        free = held[at] == NONE
        held[at[free]] = waiting[free]  # Of several for one bucket, one stays.
        going, step = held[at] != waiting, step + 1
        waiting, at = waiting[going], (at[going] + step) % count
    return held
