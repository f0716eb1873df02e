"""Setting the tables of several checkpoints side by side, by key or by id and not by position."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

import numpy as np

from tfckpt.names.table_names import KEYS, VALUES, key_value_tables
from tfckpt.reading.from_arrays import stored_tensor
from tfckpt.tables.key_values import KeyValues
from tfckpt.tables.moved_rows import NONE, respread
from tfckpt.tables.parts import replacing
from tfckpt.tables.strategies import SpreadFinder, knowing, row_cuts
from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import InvalidArgumentError


def shared_tables(checkpoints: Sequence[Checkpoint]) -> list[list[KeyValues]]:
    """The versions of each hash table that several have whole, with one kind of key and value."""
    versions = defaultdict(list)
    for checkpoint in checkpoints:
        for name, shards in key_value_tables(checkpoint).items():
            with suppress(InvalidArgumentError):  # Shards that differ in kind are no table.
                table = KeyValues(checkpoint, name, shards)
                if not any(checkpoint.tensors[key].flaw() for key in table.tensor_names):
                    versions[name].append(table)
    return [each for each in versions.values() if each[1:] and len({t.kind for t in each}) == 1]


def shared_values(first: KeyValues, second: KeyValues) -> tuple[StoredTensor, StoredTensor]:
    """Each table's values of the keys that both have, in the first one's order."""
    theirs = second.keys.find_all(first.keys)
    ours = np.flatnonzero(theirs != NONE).astype(theirs.dtype)
    return first.values_at(ours), second.values_at(theirs[ours])


def spread_like(checkpoint: Checkpoint, model: Checkpoint, keys: Collection[str]) -> Checkpoint:
    """The checkpoint with each id in the row where another has it, if both tell where that is."""
    ours, theirs = SpreadFinder(checkpoint), SpreadFinder(model)
    tensors, spreads, unknown = dict(checkpoint.tensors), {}, []
    for key in _cut_differently(checkpoint, model, keys):
        old, new = ours.of(key), theirs.of(key)
        if old is None or new is None:
            unknown.append(key)
        elif old.ways != new.ways:
            for each in (key, *(slot for slot in ours.slots_of(key) if slot not in model.tensors)):
                tensors[each] = respread(
                    tensors[each], old, new, _boxes_like(model, key, tensors[each])
                )
                spreads[each] = new
    aligned = knowing(checkpoint.holding(tensors.values()), spreads) if spreads else checkpoint
    return aligned.carrying(*ours.cautions(unknown))


def _boxes_like(model: Checkpoint, key: str, tensor: StoredTensor) -> list[Box] | None:
    return model.tensors[key].boxes if model.tensors[key].shape == tensor.shape else None


def _cut_differently(first: Checkpoint, second: Checkpoint, keys: Collection[str]) -> Iterator[str]:
    for key in keys if first is not second else ():
        a, b = first.tensors.get(key), second.tensors.get(key)
        is_cut = a and b and (a.partitioned or b.partitioned) and a.shape == b.shape
        if a and b and is_cut and row_cuts(a) != row_cuts(b) and not (a.flaw() or b.flaw()):
            yield key


def comparable(
    first: Checkpoint, second: Checkpoint, keys: Collection[str]
) -> tuple[Checkpoint, Checkpoint]:
    """Both, so that the tensors of these keys can be compared by position.

    A hash table becomes its sorted keys, and its values for the keys that both have.
    """
    sides = [first, spread_like(second, first, keys)]
    changes: tuple[dict[tuple[str, ...], list[StoredTensor]], ...] = {}, {}
    for a, b in shared_tables(sides):
        for pair in _shard_by_shard(a, b):
            if any(key in keys for key in pair[0].tensor_names):
                for new, table, values in zip(changes, pair, shared_values(*pair), strict=True):
                    new[tuple(table.tensor_names)] = [
                        stored_tensor(table.name + KEYS, table.sorted_keys()),
                        values.renamed(table.name + VALUES),
                    ]
    ours, theirs = (replacing(c, new) if new else c for c, new in zip(sides, changes, strict=True))
    return ours, theirs


def _shard_by_shard(a: KeyValues, b: KeyValues) -> list[tuple[KeyValues, KeyValues]]:
    """Or as a whole, under the table's own name, if their shards differ."""
    if a.shards != b.shards:
        return [(a, b)]
    return [(KeyValues(a.checkpoint, s, [s]), KeyValues(b.checkpoint, s, [s])) for s in a.shards]
