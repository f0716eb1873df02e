"""Explaining "Key not found": which of the other checkpoint's names a missing one may have now."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np

from tfckpt.inspection.blocks import pieces
from tfckpt.inspection.diff.compare_values import Tolerance, compare_stored, transposition
from tfckpt.inspection.diff.comparison import Rename
from tfckpt.inspection.diff.similar_names import pair_by_name
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.core.threads import parallel_map
from tfckpt_formats.encoding import checksum

_LEAST_LIKENESS = 0.5
_MOST_TRIES = 8  # For each tensor, among those that hold the same values in another order.
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Unmatched(NamedTuple):
    """The tensors that only one side has, and the names by which people know them."""

    tensors: dict[str, StoredTensor]
    labels: Mapping[str, str]

    def labelled(self, names: Iterable[str]) -> dict[str, str]:
        return {name: self.labels.get(name, name) for name in names if name in self.tensors}


def suggest_renames(left: Unmatched, right: Unmatched, tolerance: Tolerance) -> list[Rename]:
    """Equal contents count first, then likeness of names. Matched tensors leave both sides."""
    matcher = _Matcher(left, right, tolerance)
    for ours, theirs in _alike(left.tensors, right.tensors, _kind):
        matcher.match_contents(ours, theirs)
    for key in (_shape, _sorted_shape):
        for ours, theirs in _alike(left.tensors, right.tensors, key):
            matcher.match_names(ours, theirs)
    return sorted(matcher.renames, key=lambda rename: rename.a)


def _shape(tensor: StoredTensor) -> Hashable:
    return tensor.shape, bool(tensor.dtype.size)


def _sorted_shape(tensor: StoredTensor) -> Hashable:
    return tuple(sorted(tensor.shape)), bool(tensor.dtype.size)


def _kind(tensor: StoredTensor) -> Hashable:
    return tuple(sorted(tensor.shape)), tensor.dtype.name


def _alike(
    left: Mapping[str, StoredTensor],
    right: Mapping[str, StoredTensor],
    key: Callable[[StoredTensor], Hashable],
) -> Iterator[tuple[list[str], list[str]]]:
    """The names of both sides that have one key, for each key that both have."""
    groups: dict[Hashable, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, tensors in enumerate((left, right)):
        for name, tensor in tensors.items():
            groups[key(tensor)][side].append(name)
    return (group for group in groups.values() if all(group))


def _digest(tensor: StoredTensor) -> int:
    """A sum over its elements, so that neither their order nor the partitioning matters."""
    total = 0
    for piece in pieces(chunk for part in tensor.slices for chunk in part.chunks()):
        if piece.dtype == object:
            total += sum(checksum.extend(0, item) for item in piece)
        else:
            mixed = piece.view(f"u{min(piece.itemsize, 8)}") * _ODD_MULTIPLIER
            total += int((mixed ^ mixed >> np.uint64(29)).sum())
    return total % (1 << 64)


class _Matcher:
    def __init__(self, left: Unmatched, right: Unmatched, tolerance: Tolerance) -> None:
        self._left, self._right, self._tolerance = left, right, tolerance
        self.renames: list[Rename] = []

    def match_contents(self, ours: list[str], theirs: list[str]) -> None:
        left = {name: self._left.tensors[name] for name in ours}
        right = {name: self._right.tensors[name] for name in theirs}
        tensors = [*left.values(), *right.values()]
        if not (tensors[0].size and tensors[0].dtype.is_numpy_compatible):
            return
        digests = dict(zip(tensors, parallel_map(_digest, tensors), strict=True))
        for names, others in _alike(left, right, digests.__getitem__):
            # Many tensors can be equal, such as fresh biases. Then names decide among them.
            for name, other in self._by_name(names, others, least=0):
                self._take(self._by_values(name, other))
            free = self._right.labelled(others)
            for name in self._left.labelled(names):
                tried = (self._by_values(name, other) for other in islice(free, _MOST_TRIES))
                if rename := next(filter(None, tried), None):
                    self._take(rename)
                    del free[rename.b]

    def match_names(self, ours: list[str], theirs: list[str]) -> None:
        for name, other in self._by_name(ours, theirs, _LEAST_LIKENESS):
            same_shape = self._left.tensors[name].shape == self._right.tensors[other].shape
            guess = Rename(name, other, "name") if same_shape else None
            self._take(self._by_values(name, other) or guess)

    def _by_name(self, ours: list[str], theirs: list[str], least: float) -> list[tuple[str, str]]:
        if not least and len(ours) == len(theirs) == 1:
            return [(ours[0], theirs[0])]
        return list(pair_by_name(self._left.labelled(ours), self._right.labelled(theirs), least))

    def _by_values(self, name: str, other: str) -> Rename | None:
        a, b = self._left.tensors[name], self._right.tensors[other]
        if not (a.size and a.dtype.is_numpy_compatible and b.dtype.is_numpy_compatible):
            return None
        if a.shape == b.shape and not compare_stored(a, b, self._tolerance).count:
            return Rename(name, other, "equal")
        axes = transposition(a, b, self._tolerance)
        return Rename(name, other, "transposed", axes) if axes else None

    def _take(self, rename: Rename | None) -> None:
        if rename:
            self.renames.append(rename)
            del self._left.tensors[rename.a], self._right.tensors[rename.b]
