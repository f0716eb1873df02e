"""What the edits that move a weight's rows share: its slots must move with it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from typing import TypeVar

from tfckpt.names.optimizer_state import optimizer_keys, slot_owner_of_part
from tfckpt.names.slots import companions
from tfckpt.names.table_names import KEYS, PART, VALUES, key_value_tables, part_families
from tfckpt.tables.new_rows import NewRows
from tfckpt.tables.parts import joined_parts, replacing
from tfckpt.tables.strategies import IN_ORDER, Spread, SpreadFinder, knowing, row_cuts
from tfckpt_formats.core.boxes import Box, split_evenly
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.extras import Caution
from tfckpt_formats.core.stored_tensor import StoredTensor, WindowSlice
from tfckpt_formats.errors import InvalidArgumentError, option, some_of

Wish = TypeVar("Wish", bound=Hashable)


class TableEdit:
    """An edit of some weights. Put what changes into `tensors`, and then call `result`.

    In a graph, a Keras optimizer saves a slot for each partition, as `Adam/NAME/part_0/m`. Those
    are one tensor during the edit, and are cut as their weight is afterwards.
    """

    def __init__(self, checkpoint: Checkpoint, weights: Iterable[str]) -> None:
        self._source, wanted = checkpoint, set(weights)
        self._parted = {
            name: (weight, tuple(keys))
            for name, keys in part_families(checkpoint).items()
            if (weight := slot_owner_of_part(checkpoint, keys[0])) in wanted and weight
        }
        joined = {k: [joined_parts(checkpoint, n, k)] for n, (_, k) in self._parted.items()}
        self.checkpoint = replacing(checkpoint, joined) if joined else checkpoint
        self.tensors = dict(self.checkpoint.tensors)
        self.finder = SpreadFinder(self.checkpoint)
        self.spreads: dict[str, Spread] = {}  # Those of the result.
        self.assumed: list[str] = []
        self.notes: list[str] = []

    @cached_property
    def new_rows(self) -> NewRows:
        return NewRows(self.checkpoint)

    @cached_property
    def hashed(self) -> set[str]:
        """The keys of the hash tables, whose rows have no ids."""
        shards = (shard for table in key_value_tables(self.checkpoint).values() for shard in table)
        return {shard + ending for shard in shards for ending in (KEYS, VALUES)}

    def spread_of(self, key: str) -> Spread:
        """For an edit that changes the number of rows, and keeps that of partitions."""
        if key in self.hashed:
            raise InvalidArgumentError(
                f"{self.checkpoint.path}: {key!r} is half of a hash table, which gets its rows by "
                "key as it is trained. Leave it out of this edit."
            )
        spread = self.finder.as_stored(key)
        if spread is None:
            self.assumed.append(key)
        elif spread.ways > 1:
            self.spreads[key] = spread
        return spread or IN_ORDER

    def with_slots(self, wanted: Mapping[str, Wish]) -> dict[str, Wish]:
        """What is wanted of some weights, and the same of their slots and moving averages."""
        tensors, extended, unclear = self.checkpoint.tensors, dict(wanted), []
        for key, weights, _ in companions(self.checkpoint):
            rows = tensors[key].shape[:1]
            wishes = {extended.get(w) for w in weights if tensors[w].shape[:1] == rows}
            if len(wishes) > 1 and key not in wanted:
                unclear.append(key)
            elif (wish := next(iter(wishes), None)) is not None:
                extended.setdefault(key, wish)
        if unclear:
            raise InvalidArgumentError(
                f"{self.checkpoint.path}: it does not say whether {some_of(unclear)} belong to a "
                "resized weight or to another of that shape. Give each its rows too, or strip the "
                f"optimizer ({option('--strip-optimizer', 'strip_optimizer')})."
            )
        return extended

    def point_out_others(self, edited: Iterable[str], remedy: str) -> None:
        """Name the tensors that have an edited one's old size, such as an output bias."""
        tensors, edited = self.checkpoint.tensors, set(edited)
        sizes = {tensors[key].shape[0] for key in edited if self.tensors[key] is not tensors[key]}
        ignored = edited | self.hashed | optimizer_keys(self.checkpoint)
        for size in sorted(sizes - {1}):
            others = [key for key, t in tensors.items() if size in t.shape and key not in ignored]
            if others:
                self.notes.append(
                    f"{some_of(others)}: left as before, with an axis of {size:,} like the old "
                    f"rows. If that is the same vocabulary, {remedy}."
                )

    def result(self) -> Checkpoint:
        edited = self.checkpoint.holding(self.tensors.values())
        parts: dict[tuple[str, ...], list[StoredTensor]] = {
            (name,): self._parts_of(name) for name in self._parted
        }
        edited = knowing(replacing(edited, parts) if parts else edited, self.spreads)
        return edited.carrying(*self.finder.cautions(self.assumed), *map(Caution, self.notes))

    def _parts_of(self, name: str) -> list[StoredTensor]:
        (weight, keys), slot = self._parted[name], self.tensors[name]
        boxes = sorted(self.tensors[weight].boxes)
        is_cut_alike = boxes == sorted(self._source.tensors[weight].boxes)
        if slot.shape != self.tensors[weight].shape or (
            is_cut_alike and slot is self.checkpoint.tensors[name]
        ):
            return [self._source.tensors[key] for key in keys]
        if len(boxes) == 1 and not is_cut_alike:
            return [
                StoredTensor(name, slot.dtype, slot.shape, [WindowSlice(slot, boxes[0])], slot.path)
            ]
        return [
            StoredTensor(
                PART.sub(f"/part_{number}", keys[0], 1),
                slot.dtype,
                box.shape,
                [WindowSlice(slot, Box.whole(box.shape), box.start)],
                slot.path,
            )
            for number, box in enumerate(boxes)
        ]


def boxes_for(tensor: StoredTensor, rows: int, spread: Spread) -> list[Box]:
    """As the same partitioner would cut a variable of so many rows."""
    count = spread.ways if spread.ways > 1 else len(row_cuts(tensor))
    columns = [box for box in tensor.boxes if box.start[0] == 0]
    stripes = split_evenly(Box.whole((rows,)), max(1, min(count, rows)), 0)
    return [box.along(0, *stripe.start, *stripe.shape) for stripe in stripes for box in columns]
