"""Key-value tables: `NAME-keys` and `NAME-values`, in one shard or several, in no useful order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from tfckpt.names.table_names import KEYS, VALUES
from tfckpt.reading.from_arrays import stored_tensor
from tfckpt.reading.keep_layout import in_layout_of
from tfckpt.tables.buckets import Buckets, fill_buckets, is_buckets, read_buckets
from tfckpt.tables.keys import Keys, keys_of
from tfckpt.tables.model_graph import graphs_of
from tfckpt.tables.moved_rows import NONE, RowMap, moved
from tfckpt.tables.parts import concatenated
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import InvalidArgumentError, some_of

_MOST_KEY_COLUMNS = 1024


class KeyValues:
    """One table. An entry is a key with its value; they are numbered in the order stored."""

    def __init__(self, checkpoint: Checkpoint, name: str, shards: Sequence[str]) -> None:
        self.checkpoint, self.name, self.shards = checkpoint, name, shards
        self._stored_keys = concatenated(name, [checkpoint.tensors[s + KEYS] for s in shards])
        # Those of all shards, with the empty buckets.
        self.values = concatenated(name, [checkpoint.tensors[s + VALUES] for s in shards])
        self._heights = [checkpoint.tensors[shard + KEYS].shape[0] for shard in shards]

    @property
    def tensor_names(self) -> list[str]:
        return [shard + ending for shard in self.shards for ending in (KEYS, VALUES)]

    @property
    def kind(self) -> tuple[object, ...]:
        """Equal for tables whose entries can be set side by side."""
        keys, values = self._stored_keys, self.values
        return keys.dtype, keys.shape[1:], values.dtype, values.shape[1:]

    @cached_property
    def _buckets(self) -> list[Buckets]:
        """Those of each shard, if it is a dense table."""
        tensors = [self.checkpoint.tensors[shard + KEYS] for shard in self.shards]
        if not all(is_buckets(tensor.shape) for tensor in tensors):
            return []
        declared = [
            (empty.read().ravel(), deleted.read().ravel())
            for _, graph in graphs_of(self.checkpoint)
            for lookups in graph.lookups
            for empty, deleted in lookups.reserved_keys
            if max(empty.nbytes, deleted.nbytes) <= 8 * _MOST_KEY_COLUMNS
        ]
        return [read_buckets(tensor.read(), declared) for tensor in tensors]

    @property
    def notes(self) -> list[str]:
        return [f"{self.name!r}: {each.note}" for each in self._buckets if each.note]

    @cached_property
    def rows(self) -> Array | None:
        """The stored row of each entry, or None where every row is an entry."""
        masks = [each.used for each in self._buckets]
        return np.flatnonzero(np.concatenate(masks)) if masks else None

    def rows_of(self, entries: Array) -> Array:
        """NONE stays NONE."""
        if self.rows is None or not len(self.rows):
            return entries
        return np.where(entries == NONE, NONE, self.rows[entries])

    def raw_keys(self) -> Array:
        """The entries' keys, in the dtype and rank stored."""
        stored = self._stored_keys.read()
        return stored if self.rows is None else stored[self.rows]

    @cached_property
    def keys(self) -> Keys:
        return keys_of(self.raw_keys())

    def sorted_keys(self) -> Array:
        return self.raw_keys()[self.keys.at(np.arange(len(self.keys))).argsort()]

    def values_at(self, entries: Array) -> StoredTensor:
        """The values of distinct entries, lazily. NONE gives zeros."""
        return _rows_at(self.values, self.rows_of(entries))

    def entries_like(self, other: KeyValues) -> Array:
        """For each stored row of another table, this one's entry with that key, or NONE."""
        found = self.keys.find_all(other.keys)
        if other.rows is None:
            return found
        entries = np.full(other.values.shape[0], NONE, found.dtype)
        entries[other.rows] = found
        return entries

    def with_values(self, values: StoredTensor) -> Iterator[StoredTensor]:
        """The tensors of values, holding these in place of `self.values`."""
        first = 0
        for shard, height in zip(self.shards, self._heights, strict=True):
            yield in_layout_of(self.checkpoint.tensors[shard + VALUES], values, first)
            first += height

    def with_keys_of(self, other: KeyValues) -> KeyValues:
        """The table with the entries that only another has, each in the shard that it is in."""
        lacking = np.flatnonzero(self.keys.find_all(other.keys) == NONE)
        if not len(lacking):
            return self
        self._require_growable(other, len(lacking))
        keys = np.concatenate([self.raw_keys(), other.raw_keys()[lacking]])
        values = concatenated(self.name, [self.values, other.values])
        own = np.arange(len(self.keys))
        rows = np.concatenate([self.rows_of(own), other.rows_of(lacking) + self.values.shape[0]])
        shards = np.concatenate([self._shards_of(own), other._shards_of(lacking)])
        shards %= len(self.shards)  # A table of one shard takes them all.
        tensors, buckets = dict(self.checkpoint.tensors), []
        for number, shard in enumerate(self.shards):
            new_keys, sources = keys[shards == number], rows[shards == number]
            if self._buckets:
                held = fill_buckets(new_keys, self._heights[number])
                empty = self._buckets[number].empty_key
                new_keys = np.concatenate([new_keys, np.reshape(empty, (1, -1))])[held]  # type: ignore[arg-type]
                sources = np.append(sources, NONE)[held]
                buckets.append(Buckets(held != NONE, empty))
            tensors[shard + KEYS] = stored_tensor(shard + KEYS, new_keys)
            tensors[shard + VALUES] = _rows_at(values, sources).renamed(shard + VALUES)
        result = KeyValues(self.checkpoint.holding(tensors.values()), self.name, self.shards)
        result._buckets = buckets
        return result

    def _shards_of(self, entries: Array) -> Array:
        return np.cumsum(self._heights).searchsorted(self.rows_of(entries), "right")

    def _require_growable(self, other: KeyValues, count: int) -> None:
        starts, own = tuple(f"{shard}-" for shard in self.shards), set(self.tensor_names)
        heights = {(height,) for height in self._heights}
        beside = [
            key
            for key, tensor in self.checkpoint.tensors.items()
            if key.startswith(starts) and key not in own and tensor.shape[:1] in heights
        ]
        if len(self.shards) not in (1, len(other.shards)):
            cause = "they have different numbers of shards, so nothing tells where those belong"
        elif beside:
            cause = f"{some_of(beside, 3)} would need a row for each of them too"
        elif any(each.empty_key is None for each in self._buckets):
            cause = "nothing tells the key of its empty buckets"
        else:
            return
        raise InvalidArgumentError(
            f"{self.checkpoint.path}: the table {self.name!r} lacks {count:,} keys that "
            f"{other.checkpoint.path} has, and {cause}. Exclude the table from all but one."
        )


def _rows_at(values: StoredTensor, rows: Array) -> StoredTensor:
    blank = np.full(values.shape[1:], 0 if values.dtype.size else b"", values.dtype.numpy)
    return moved(values, RowMap.listed(rows, values.shape[0]), new_row=lambda: blank)
