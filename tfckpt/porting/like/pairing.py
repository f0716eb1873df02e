"""Which layer of the source goes into which of the template, where shapes leave a choice."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from tfckpt.porting.like.units import Unit
from tfckpt.porting.like.words import numbers, part_of, spelling, telling_words, words

Pairs = list[tuple[Unit, Unit]]


class Group(NamedTuple):
    """Layers that compete for each other."""

    sources: list[Unit]
    targets: list[Unit]


class Pairing:
    """Making one does the work. Layers that fit nothing are in none of its results.

    Attributes:
        pairs: The target of each source.
        by_order: The sources that only their order has placed.
        open: What nothing settles.
    """

    def __init__(
        self,
        sources: list[Unit],
        targets: list[Unit],
        fits: Callable[[Unit, Unit], bool],
        known: Pairs,
        optional: set[Unit],
    ) -> None:
        """The `optional` targets may stay empty, if that makes the counts agree."""
        self.pairs, self.by_order, self._optional = dict(known), list[Unit](), optional
        parts = {unit: part_of(unit.name) for unit in (*sources, *targets)}
        self._fitting = {
            source: [
                target
                for target in targets
                if not source.sizes.isdisjoint(target.sizes)
                if len({parts[source], parts[target]} - {""}) < 2 and fits(source, target)
            ]
            for source in sources
        }
        self.open = self._groups()
        while any(self._settle(way) for way in (self._by_evidence, self._by_order)):
            self.open = self._groups()

    def _groups(self) -> list[Group]:
        taken = set(self.pairs.values())
        groups: list[Group] = []
        for source, fitting in self._fitting.items():
            free = dict.fromkeys(target for target in fitting if target not in taken)
            if free and source not in self.pairs:
                met = [group for group in groups if not free.keys().isdisjoint(group.targets)]
                rivals = [each for group in met for each in group.sources]
                wanted = dict.fromkeys(each for group in met for each in group.targets) | free
                groups = [group for group in groups if group not in met]
                groups.append(Group([*rivals, source], list(wanted)))
        return groups

    def _settle(self, way: Callable[[Group], Pairs]) -> bool:
        count = len(self.pairs)
        for group in self.open:
            needed = [target for target in group.targets if target not in self._optional]
            self.pairs.update(way(group) or way(group._replace(targets=needed)))
        return len(self.pairs) > count

    def _by_evidence(self, group: Group) -> Pairs:
        ways = (_alone, _by_names, _by_words, self._by_neighbours)
        return next(filter(None, (self._if_all_fit(way(group)) for way in ways)), [])

    def _if_all_fit(self, pairs: Pairs) -> Pairs:
        return pairs if all(target in self._fitting[source] for source, target in pairs) else []

    def _by_neighbours(self, group: Group) -> Pairs:
        """Two layers belong together if the others in their scopes do."""

        def partners(unit: Unit, paired: Iterable[tuple[Unit, Unit]]) -> frozenset[Unit]:
            scopes = [unit.name[: end.end()] for end in re.finditer(r"[./]", unit.name)]
            for scope in reversed(scopes):
                if found := frozenset(t for near, t in paired if near.name.startswith(scope)):
                    return found
            return frozenset()

        targets = [(target, target) for target in self.pairs.values()]
        ours = _grouped(group.sources, lambda unit: partners(unit, self.pairs.items()))
        theirs = _grouped(group.targets, lambda unit: partners(unit, targets))
        shared = (key for key in ours if key and key in theirs)
        return [pair for key in shared for pair in _alone(Group(ours[key], theirs[key]))]

    def _by_order(self, group: Group) -> Pairs:
        ours, theirs = (_grouped(side, lambda unit: part_of(unit.name)) for side in group)
        is_alike = ours.keys() == theirs.keys()
        for part in [Group(ours[key], theirs[key]) for key in ours] if is_alike else [group]:
            if pairs := self._if_all_fit(_alone(part)):
                return pairs
            if pairs := self._if_all_fit(_in_order(part)):
                self.by_order += part.sources
                return pairs
        return []


def _grouped(units: list[Unit], key: Callable[[Unit], Hashable]) -> dict[Hashable, list[Unit]]:
    groups = defaultdict(list)
    for unit in units:
        groups[key(unit)].append(unit)
    return dict(groups)


def _series(units: list[Unit]) -> dict[Hashable, list[Unit]]:
    """Those whose names differ only in numbers, in the order of these."""
    in_order = sorted(units, key=lambda unit: numbers(unit.name))
    return _grouped(in_order, lambda unit: words(unit.name))


def _alone(group: Group) -> Pairs:
    return list(zip(*group, strict=True)) if len(group.sources) == len(group.targets) == 1 else []


def _by_names(group: Group) -> Pairs:
    """Keras numbers `dense_7` by all the layers made before, so that name alone says nothing."""
    ours, theirs = map(_series, group)
    pairs = []
    for key in (key for key in ours if key in theirs):
        named = {spelling(unit.name): unit for unit in theirs[key]}
        same = [(u, named[spelling(u.name)]) for u in ours[key] if spelling(u.name) in named]
        is_whole = len(same) == len(ours[key]) == len(theirs[key]) == len(named)
        is_part = len(ours[key]) != len(named) and len(named) == len(theirs[key])
        if is_whole or (is_part and telling_words(ours[key][0].name)):
            pairs += same
    return pairs


def _by_words(group: Group) -> Pairs:
    """Series whose names have more in common with each other than with any third."""
    ours, theirs = (list(_series(side).values()) for side in group)
    if len(ours) == len(theirs) == 1:
        return []
    first, second = (list(_own_words(side)) for side in (ours, theirs))
    scores = [[len(a & b) / (len(a | b) or 1) for b in second] for a in first]
    pairs: Pairs = []
    for row, sources in zip(scores, ours, strict=True):
        best = row.index(score := max(row, default=0)) if row else 0
        if score and sum(other[best] >= score for other in scores) == row.count(score) == 1:
            pairs += _in_order(Group(sources, theirs[best])) or _alone(Group(sources, theirs[best]))
    return pairs


def _own_words(series: list[list[Unit]]) -> Iterator[frozenset[str]]:
    """Without the words that all of several have."""
    told = [telling_words(units[0].name) for units in series]
    common = frozenset.intersection(*told) if told[1:] else frozenset()
    return (each - common for each in told)


def _in_order(group: Group) -> Pairs:
    """By the order of use, or else by the numbers in the names of both sides."""
    if len(group.sources) != len(group.targets):
        return []
    placed = [_by_place(side) for side in group]
    numbered = [_by_number(side) for side in group]
    measures = [_measure(side) for side in group]
    is_parallel = any(measure and not by for measure, by in zip(measures, placed, strict=True))
    if is_parallel or measures == ["definition", "definition"]:  # Neither is an order of use.
        placed = [None, None]
    ours, theirs = (by or other for by, other in zip(placed, numbered, strict=True))
    return list(zip(ours, theirs, strict=True)) if ours and theirs else []


def _measure(units: list[Unit]) -> str | None:
    measures = {unit.place and unit.place.measure for unit in units}
    return measures.pop() if len(measures) == 1 else None


def _by_place(units: list[Unit]) -> list[Unit] | None:
    places = {unit.place: unit for unit in units if unit.place}
    is_known = _measure(units) and len(places) == len(units)
    return [places[place] for place in sorted(places)] if is_known else None


def _by_number(units: list[Unit]) -> list[Unit] | None:
    series = list(_series(units).values())
    is_distinct = len({numbers(unit.name) for unit in units}) == len(units)
    return series[0] if len(series) == 1 and is_distinct else None
