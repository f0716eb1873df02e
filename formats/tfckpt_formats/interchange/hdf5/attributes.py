"""What an HDF5 file holds besides its datasets' values: attributes, and groups with no dataset.

Keras needs them. A legacy file's layer names, order of weights and configuration are attributes.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, NamedTuple, Self

import h5py
import numpy as np
from h5py import h5a

from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.extras import Extra, NotKept, not_kept
from tfckpt_formats.errors import some_of
from tfckpt_formats.faults import Fault, MalformedError
from tfckpt_formats.interchange import MANIFEST_NAME
from tfckpt_formats.interchange.common.pack import is_utf8
from tfckpt_formats.interchange.hdf5.walk import (
    groups_of,
    groups_of_all,
    is_dataset,
    library_errors,
    opened,
)
from tfckpt_formats.storage import File

_LIST_OF_PATHS = re.compile(r"(layer|weight)_names\d*")  # Keras's, from the group that has it.


class Source(NamedTuple):
    """Where an attribute is read from."""

    file: File
    path: str
    name: str


@dataclass(frozen=True, eq=False)
class Attributes(Extra):
    """Paths are those that the edits so far have led to. The root's is empty."""

    sources: dict[str, list[Source]]
    empty_groups: list[str]
    # Where each dataset and group of a file is now. A group whose datasets have parted is absent.
    places: dict[File, dict[str, str]]
    datasets: set[str]
    lost: list[str] = field(default_factory=list)

    def describe(self) -> str:
        names = dict.fromkeys(each.name for listed in self.sources.values() for each in listed)
        # Keras 2 needs `vars` at the root, so every .weights.h5 is given one.
        empty = [path for path in self.empty_groups if path != "vars"]
        parts = [f"the HDF5 attributes {some_of(names)}"] if names else []
        if empty:
            parts.append(f"the empty groups {some_of(empty, 3)}")
        return ", and ".join([*parts, *self.lost])

    def notes_if_kept(self, result: Checkpoint) -> list[str]:
        notes = not_kept(*self.lost)
        has_config = any(each.name == "model_config" for each in self.sources.get("", ()))
        if has_config and any(old != new for p in self.places.values() for old, new in p.items()):
            notes.append("The Keras configuration, 'model_config', still has the old names.")
        return notes

    def verify(self) -> None:
        deque(_values(each for listed in self.sources.values() for each in listed), 0)

    def name_of_owner(self, key: str) -> str:
        names = [
            each for each in self.sources.get(key.rpartition("/")[0], ()) if each.name == "name"
        ]
        return "".join(str(value) for _, value, _ in _values(names))

    def renamed(self, names: Mapping[str, str]) -> Self:
        moves = {old: new for old, new in names.items() if old in self.datasets}
        ways = _ways_of_groups(moves)
        parted = {group for group, new in ways.items() if len(new) != 1 or None in new}
        moves |= {group: str(*new) for group, new in ways.items() if group not in parted}
        for path in self.empty_groups:
            parent = next((g for g in reversed([*groups_of(path)]) if g in moves), "")
            moves[path] = moves.get(parent, "") + path.removeprefix(parent)
        # A group stays where it is as long as any dataset does.
        remaining = groups_of_all(names.values())
        moves |= {path: path for path in ("", *(parted & remaining))}
        sources: dict[str, list[Source]] = {}
        stranded = list(parted.difference(moves).intersection(self.sources))
        for path, listed in self.sources.items():
            if path in moves and sources.setdefault(moves[path], listed) is not listed:
                stranded.append(path)
        lost = f"the HDF5 attributes of {some_of(sorted(stranded))}, which the new names lack"
        return replace(
            self,
            sources=sources,
            empty_groups=[moves[path] for path in self.empty_groups],
            places={
                file: {old: moves[now] for old, now in places.items() if now in moves}
                for file, places in self.places.items()
            },
            datasets={moves[path] for path in self.datasets if path in moves},
            lost=[*self.lost, lost] if stranded else self.lost,
        )

    def united(self, other: Self) -> list[Extra]:
        sources = {path: list(listed) for path, listed in self.sources.items()}
        pairs = []
        for path, listed in other.sources.items():
            ours = {each.name: each for each in sources.setdefault(path, [])}
            pairs += [(ours[each.name], each) for each in listed if each.name in ours]
            sources[path] += [each for each in listed if each.name not in ours]
        both = replace(
            self,
            sources=sources,
            empty_groups=list(dict.fromkeys([*self.empty_groups, *other.empty_groups])),
            places=other.places | self.places,
            datasets=self.datasets | other.datasets,
            lost=[*self.lost, *other.lost],
        )
        ours_read, theirs_read = (_values(pair[side] for pair in pairs) for side in (0, 1))
        differing = dict.fromkeys(
            source.name
            for (source, first, _), (_, second, _) in zip(ours_read, theirs_read, strict=True)
            if not np.array_equal(first, second)
        )
        lost = NotKept(f"another input's values of the HDF5 attributes {some_of(differing)}")
        return [both, lost] if differing else [both]

    def copy_to(self, root: Any, keys: Mapping[str, str]) -> None:
        """Complete a file whose datasets are made. `keys` has the path of each tensor in it."""
        made = {"", *groups_of_all(keys.values())}
        datasets = set(keys.values())
        for path in sorted(self.empty_groups):
            if path.rpartition("/")[0] in made and path not in made and path not in datasets:
                root.create_group(path)
                made.add(path)
        found = {path: keys.get(path) or path for path in (*made, *keys)}
        targets = [
            (each, found[path])
            for path, listed in self.sources.items()
            if path in found
            for each in listed
        ]
        values = _values(each for each, _ in targets)
        for (_, path), (source, value, dtype) in zip(targets, values, strict=True):
            if _LIST_OF_PATHS.fullmatch(source.name) and dtype.kind in "OS" and np.ndim(value) == 1:
                value, dtype = self._relisted(source, value, dtype, path, found)
            root[path or "/"].attrs.create(source.name, value, dtype=dtype)

    def _relisted(
        self, source: Source, value: Any, dtype: Any, group: str, found: Mapping[str, str]
    ) -> tuple[Any, Any]:
        """A list of Keras's, true to the renamed tensors and without those left out."""
        old = [each if isinstance(each, str) else each.decode(errors="replace") for each in value]
        old_start, new_start = (f"{path}/" if path else "" for path in (source.path, group))
        places = (self.places[source.file].get(old_start + name) for name in old)
        paths = (found[place] for place in places if place and place in found)
        new = [path.removeprefix(new_start) for path in paths if path.startswith(new_start)]
        if new == old:
            return value, dtype
        return np.array(new, object), h5py.string_dtype()


class AttributeFinder:
    """Is shown each dataset and group as a file is listed. It reads no attribute's value."""

    def __init__(self, root: Any, file: File) -> None:
        self._file = file
        self._sources: dict[str, list[Source]] = defaultdict(list)
        self._datasets: set[str] = set()
        self._link_counts: dict[str, int] = {}
        self._references: list[str] = []
        self._has_user_block = bool(root.userblock_size)
        self.see("", root["/"].id)

    def see(self, path: str, node: Any) -> None:
        if is_dataset(node):
            self._datasets.add(path)
        else:
            self._link_counts[path] = node.get_num_objs()
        for number in range(h5a.get_num_attrs(node)):
            attribute = h5a.open(node, index=number)
            name = attribute.name.decode("utf-8", "surrogateescape")
            is_label = name == "dtype" and is_dataset(node) and _is_opaque(node)
            if is_label or (name == MANIFEST_NAME and not path):
                continue
            if _can_copy(attribute) and is_utf8(path + name):
                self._sources[path].append(Source(self._file, path, name))
            else:
                self._references.append(name)

    def found(self) -> Attributes:
        paths = [*self._datasets, *self._link_counts]
        filled = {"", *groups_of_all(self._datasets)}
        seen = Counter(path.rpartition("/")[0] for path in paths if path)
        lost = ["the user block at the start of the HDF5 file"] if self._has_user_block else []
        if self._references:
            names = some_of(dict.fromkeys(self._references))
            lost.append(f"the HDF5 attributes {names}, which make sense only in their own file")
        if linking := [path or "/" for path, n in self._link_counts.items() if n > seen[path]]:
            lost.append(f"the links to groups, or the named types, in {some_of(linking)}")
        empty = [path for path in self._link_counts if path not in filled and is_utf8(path)]
        places = {self._file: {path: path for path in paths}}
        return Attributes(dict(self._sources), empty, places, self._datasets, lost)


def _is_opaque(dataset: Any) -> bool:
    return bool(dataset.get_type().get_class() == h5py.h5t.OPAQUE)


def _can_copy(attribute: Any) -> bool:
    """References would point into the old file, and NumPy lacks some of HDF5's types."""
    try:
        stored = attribute.dtype
    except (TypeError, ValueError):
        return False
    return not stored.hasobject or bool(h5py.check_string_dtype(stored))


def _ways_of_groups(moves: Mapping[str, str]) -> dict[str, set[str | None]]:
    """For each group, where each of its datasets would have it go. None is nowhere."""
    ways: dict[str, set[str | None]] = defaultdict(set)
    for old, new in moves.items():
        olds, news = list(groups_of(old)), list(groups_of(new))
        for depth, group in enumerate(olds):
            if group in news:
                ways[group].add(group)
            else:  # It is as far above the dataset as it was.
                place = depth + len(news) - len(olds)
                ways[group].add(news[place] if place >= 0 else None)
    return ways


def _values(sources: Iterable[Source]) -> Iterator[tuple[Source, Any, Any]]:
    """Each attribute with its value and its stored type."""
    for file, run in groupby(sources, lambda source: source.file):
        with _reading(file) as root:
            owners = ((source, root[source.path or "/"].attrs) for source in run)
            read = [(s, attrs[s.name], attrs.get_id(s.name).dtype) for s, attrs in owners]
        yield from read


@contextmanager
def _reading(file: File) -> Iterator[Any]:
    try:
        with library_errors(), opened(file) as root:
            yield root
    except MalformedError as error:
        raise Fault("index", file.path, str(error)).error() from None
