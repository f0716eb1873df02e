"""How a table's ids are spread over its partitions.

With "div", id i is stored row i. With "mod" and n partitions, id i is row i // n of partition
i % n. So 7 ids in 3 partitions are stored in the order 0 3 6, 1 4, 2 5.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from tfckpt.names.globs import matching
from tfckpt.names.slots import companions
from tfckpt.support.arguments import by_name
from tfckpt.tables.model_graph import ModelGraph, graphs_of
from tfckpt_formats.core.checkpoint import OBJECT_GRAPH_KEY, Checkpoint
from tfckpt_formats.core.extras import Caution, Extra
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.discovery.graph_beside import GraphBeside
from tfckpt_formats.errors import InvalidArgumentError, option, some_of

# By glob: "div", "mod", or "mod:N" where the N partitions are not those stored.
Strategies: TypeAlias = Mapping[str, str]


class Spread(NamedTuple):
    strategy: str
    ways: int = 1  # Among how many partitions "mod" deals the ids. 1 is the order of the ids.

    def over(self, partitions: int) -> Spread:
        """The same strategy, with another number of partitions."""
        return Spread("mod", partitions) if self.strategy == "mod" else self

    def rows_of(self, ids: Array, count: int) -> Array:
        """The stored rows of some ids, in a table of `count` rows."""
        if not 1 < self.ways < count:
            return ids
        size, larger = divmod(count, self.ways)
        within = ids // self.ways
        part = ids - within * self.ways
        rows: Array = part * size + np.minimum(part, larger) + within
        return rows

    def ids_of(self, rows: Array, count: int) -> Array:
        """The ids of some stored rows."""
        if not 1 < self.ways < count:
            return rows
        size, larger = divmod(count, self.ways)
        part = np.maximum(rows // (size + 1), (rows - larger) // size)
        ids: Array = (rows - part * size - np.minimum(part, larger)) * self.ways + part
        return ids


IN_ORDER = Spread("div")


@dataclass(frozen=True)
class KnownSpreads(Extra):
    """The spreads that the user gave, or that an edit made. They count before the graph."""

    spreads: Mapping[str, Spread]

    def describe(self) -> str:
        return ""

    def renamed(self, names: Mapping[str, str]) -> Self:
        return type(self)({names[key]: s for key, s in self.spreads.items() if key in names})

    def united(self, other: Self) -> list[Extra]:
        return [type(self)({**other.spreads, **self.spreads})]


def knowing(checkpoint: Checkpoint, spreads: Mapping[str, Spread]) -> Checkpoint:
    if not spreads:
        return checkpoint
    old = checkpoint.extra(KnownSpreads)
    new = KnownSpreads({**(old.spreads if old else {}), **spreads})
    return replace(checkpoint, extras=(*(e for e in checkpoint.extras if e is not old), new))


def forgetting(checkpoint: Checkpoint, keys: Collection[str]) -> Checkpoint:
    """The checkpoint with nothing to say of some tables, since another's take their place."""
    rest = {key: key for key in checkpoint.tensors if key not in keys}
    extras = (
        extra.renamed(rest) if isinstance(extra, KnownSpreads | GraphBeside) else extra
        for extra in checkpoint.extras
    )
    return replace(checkpoint, extras=tuple(extras))


def checked_strategies(strategies: object) -> dict[str, str]:
    return by_name("strategies", strategies, "{'embedding': 'mod'}")


def with_strategies(checkpoint: Checkpoint, strategies: Strategies | None) -> Checkpoint:
    """The checkpoint, knowing what the user says of its tables."""
    finder = SpreadFinder(checkpoint)
    spreads: dict[str, Spread] = {}
    for glob, text in checked_strategies(strategies).items():
        keys = [key for key in matching(checkpoint, glob) if checkpoint.tensors[key].ndim]
        spreads |= {key: finder.as_told(key, text) for key in map(finder.weight_of, keys)}
    if spreads:  # For the slots too, in case their weight is left out later.
        spreads |= {k: spreads[w] for k, w in finder.weights_by_slot.items() if w in spreads}
    return knowing(checkpoint, spreads)


def all_with_strategies(
    checkpoints: Sequence[Checkpoint], strategies: Strategies | None
) -> list[Checkpoint]:
    """As `with_strategies`, where a glob need match in only one of several checkpoints."""
    told = list(checkpoints)
    for glob, text in checked_strategies(strategies).items():
        having = [at for at, each in enumerate(told) if matching(each, glob, required=False)]
        for at in having or [0]:  # With none, the first says what is wrong.
            told[at] = with_strategies(told[at], {glob: text})
    return told


def row_cuts(tensor: StoredTensor) -> list[int]:
    """The first row of each of its row partitions."""
    return sorted({part.start[0] for part in tensor.slices}) if tensor.ndim else [0]


def _even_partitions(tensor: StoredTensor) -> int | None:
    """The number of its row partitions, if they have the sizes that a partitioner gives."""
    cuts = row_cuts(tensor) or [0]
    size, larger = divmod(tensor.shape[0], len(cuts))
    return len(cuts) if cuts == [n * size + min(n, larger) for n in range(len(cuts))] else None


def _telling(strategy: str) -> str:
    return option(f"--strategy 'GLOB={strategy}'", f"strategies={{GLOB: '{strategy}'}}")


class SpreadFinder:
    """Tells the spread of each table of a checkpoint. A slot has that of its weight."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        known = checkpoint.extra(KnownSpreads)
        self._known = known.spreads if known else {}

    @cached_property
    def weights_by_slot(self) -> dict[str, str]:
        """Of the slots and moving averages that have a row for each of their weight's."""
        tensors = self._checkpoint.tensors
        return {
            key: weights[0]
            for key, weights, _ in companions(self._checkpoint)
            if len(weights) == 1 and tensors[key].shape[:1] == tensors[weights[0]].shape[:1]
        }

    @cached_property
    def _slots_by_weight(self) -> dict[str, list[str]]:
        slots = defaultdict(list)
        for slot, weight in self.weights_by_slot.items():
            slots[weight].append(slot)
        return slots

    def slots_of(self, key: str) -> list[str]:
        return self._slots_by_weight.get(key, [])

    def weight_of(self, key: str) -> str:
        return self.weights_by_slot.get(key, key)

    def of(self, key: str) -> Spread | None:
        """None if nothing tells."""
        if key in self._known or not self._checkpoint.tensors[key].ndim:
            return self._known.get(key)
        if not (self._known or any(graph.lookups for _, graph in graphs_of(self._checkpoint))):
            return None
        weight = self.weight_of(key)
        return self._known.get(weight) or self._from_graph(weight)

    def as_stored(self, key: str) -> Spread | None:
        """As `of`, for a use that keeps the partitions. One partition needs no graph."""
        if key not in self._known and len(row_cuts(self._checkpoint.tensors[key])) < 2:
            return self._known.get(self.weight_of(key), IN_ORDER) if self._known else IN_ORDER
        return self.of(key)

    def as_told(self, key: str, text: object) -> Spread:
        typed = re.fullmatch(r"(div)|mod(?::([1-9]\d{0,8}))?", str(text).replace(" ", "").lower())
        if not typed:
            raise InvalidArgumentError(
                f"{text!r} is no partition strategy. Give 'mod' or 'div', or 'mod:4' if the model "
                "has 4 partitions and the checkpoint has others."
            )
        if typed[1] or typed[2]:
            return IN_ORDER if typed[1] else Spread("mod", int(typed[2]))
        known = self._known.get(key)
        if known and known.strategy == "mod":
            return known
        ways = _even_partitions(self._checkpoint.tensors[key])
        if spread := Spread("mod", ways) if ways else self._from_graph(key):
            return spread
        raise InvalidArgumentError(
            f'{self._checkpoint.path}: the slices of {key!r} do not have the sizes that "mod" '
            "gives. Say how many partitions the model has, as in 'mod:4'."
        )

    def _from_graph(self, key: str) -> Spread | None:
        for place, graph in graphs_of(self._checkpoint):
            name = place.stored_name(key)
            # One that was joined from `NAME/part_N` is not among the stored.
            stored = place.tensors.get(name) or self._checkpoint.tensors[key].renamed(name)
            if spread := self._judged(key, stored, graph):
                return spread
        return None

    def _judged(self, key: str, stored: StoredTensor, graph: ModelGraph) -> Spread | None:
        uses = {use for each in graph.lookups for use in each.strategies.get(stored.name, ())}
        spreads = {Spread(strategy).over(count) for strategy, count in uses}
        where = f"{self._checkpoint.path}: {graph.file}"
        if len(spreads) > 1:
            raise InvalidArgumentError(
                f'{where} looks {key!r} up both by "mod" and in another way, so an id has two '
                f"rows. Say which counts, with {_telling('mod')} or 'div'."
            )
        spread = next(iter(spreads), None)
        # Uneven slices were cut to fit files, which moves no row.
        count = _even_partitions(stored)
        if spread is None or spread.strategy == "div" or count == spread.ways:
            return spread
        if not graph.is_own:
            return None
        if count:
            raise InvalidArgumentError(
                f'{where} looks {key!r} up by "mod" in {spread.ways} partitions, but it is stored '
                f"in {count}. If its rows were moved to suit those, give {_telling('mod')}; "
                f"if not, 'mod:{spread.ways}'."
            )
        return spread

    def assumption(self, keys: Iterable[str], telling: str = "") -> str:
        """What to say of tensors whose spread nothing tells, if any may be a table."""
        graphs = graphs_of(self._checkpoint)
        keys = list(dict.fromkeys(map(self.weight_of, keys)))
        if (readable := [pair for pair in graphs if pair[1].lookups]) and not (
            self._checkpoint.object_graph
        ):
            keys = [
                key
                for key in keys
                for place, graph in readable
                if not graph.is_own
                or any(place.stored_name(key) in each.gathered for each in graph.lookups)
            ]
        if not keys:
            return ""
        troubles = "".join(f" ({graph.trouble})" for _, graph in graphs if graph.trouble)
        return (
            f"No graph tells how the ids of {some_of(dict.fromkeys(keys), 3)} are spread over "
            f'partitions{troubles}, so "div" was assumed: row i is id i. '
            f'TF1\'s embedding_lookup uses "mod" by default; for that, give '
            f"{telling or _telling('mod')}."
        )

    def cautions(self, keys: Iterable[str]) -> list[Caution]:
        """As a note of an edit. A whole tensor is in doubt only if TF1 may have saved it."""
        checkpoint = self._checkpoint
        is_tf1 = checkpoint.extra(GraphBeside) and OBJECT_GRAPH_KEY not in checkpoint.tensors
        keys = [key for key in keys if is_tf1 or checkpoint.tensors[key].partitioned]
        sentence = self.assumption(keys) if keys else ""
        return [Caution(sentence)] if sentence else []


def dealt_anew(old: StoredTensor, new: Checkpoint) -> bool:
    """Whether a graph that looks ids up in the old tensor would find other rows in the new one."""
    known = new.extra(KnownSpreads)
    spread = known.spreads.get(old.name) if known else None
    is_mod = spread is not None and spread.strategy == "mod"
    return is_mod and row_cuts(old) != row_cuts(new.tensors[old.name])


def notes_on_order(result: Checkpoint, *, is_tensorflow: bool) -> list[str]:
    """Of the tables that are written in the order of "mod", without a graph that says so."""
    finder, ways = SpreadFinder(result), {}
    known = result.extra(KnownSpreads)
    if is_tensorflow:  # Otherwise its graph goes along, or is said not to.
        keys = [key for key in known.spreads if key in result.tensors] if known else []
    else:
        keys = [key for key, tensor in result.tensors.items() if tensor.partitioned]
    for key in keys:
        with suppress(InvalidArgumentError):  # Only an edit that moves rows needs to be sure.
            if (spread := finder.as_stored(key)) and spread.ways > 1:
                ways[finder.weight_of(key)] = spread.ways
    joining = option("--partition 'GLOB=1'", "partitions={GLOB: 1}")
    return [
        f"The rows of {some_of([key for key in ways if ways[key] == count], 3)} are stored in the "
        f'order of "mod" over {count} partitions, so row i is not id i. Where no graph says so, '
        f"use the result with {_telling(f'mod:{count}')}. {joining} puts the rows in id order."
        for count in sorted(set(ways.values()))
    ]
