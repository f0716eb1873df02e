"""Comparing the values of two tensors of one shape, a piece at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, permutations
from typing import Any, NamedTuple

import numpy as np

from tfckpt.inspection.blocks import Stored, chunks_of, computable, pieces
from tfckpt_formats.core.boxes import Box, Shape
from tfckpt_formats.core.file_slice import FileSlice
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.encoding import checksum

_TILE_ELEMENTS = 1 << 20
_MOST_TRANSPOSED_RANK = 5
_MOST_TRANSPOSITIONS = 24


class Tolerance(NamedTuple):
    """Numbers agree if |a - b| <= atol + rtol * |b|. A NaN agrees with a NaN, and nothing else."""

    atol: float = 0.0
    rtol: float = 0.0


@dataclass
class Mismatch:
    """How many elements disagree, and the worst of them."""

    count: int = 0
    largest: float | None = None  # None for strings and variants.
    index: Shape = ()
    a: Any = None
    b: Any = None

    def include(self, a: Array, b: Array, tolerance: Tolerance, box: Box, first: int) -> None:
        """Take in two vectors that start at the element `first` of a box, in C order."""
        places, distances = _disagreements(a, b, tolerance)
        if not len(places):
            return
        worst = 0 if distances is None else int(distances.argmax())
        largest = None if distances is None else float(distances[worst])
        if not self.count or (largest or 0) > (self.largest or 0):
            at = places[worst]
            within = np.unravel_index(first + at, box.shape) if box.shape else ()
            self.index = tuple(int(i) + start for i, start in zip(within, box.start, strict=True))
            self.largest, self.a, self.b = largest, a.item(at), b.item(at)
        self.count += len(places)


def identical(a: Array, b: Array) -> bool:
    """Whether two contiguous vectors have the same dtype and bytes: the usual case, and quick."""
    if a.dtype != b.dtype or a.dtype == object:
        return False
    if a.nbytes <= 1 << 14:
        return a.tobytes() == b.tobytes()
    word = np.uint8 if a.nbytes % 8 else np.uint64
    return bool((a.view(word) == b.view(word)).all())


def _disagreements(a: Array, b: Array, tolerance: Tolerance) -> tuple[Array, Array | None]:
    if a.dtype == object:
        return np.flatnonzero(a != b), None
    a, b = computable(a), computable(b)
    places = np.flatnonzero(a != b)
    if len(places) < len(a):
        a, b = a[places], b[places]
    wide = np.result_type(a, b, np.float64)
    distances = abs(np.subtract(a, b, dtype=wide))
    if a.dtype.kind in "iu" and b.dtype.kind in "iu":  # In float64, large neighbours are equal.
        wrapped = a.astype(np.uint64) - b.astype(np.uint64)
        distances = np.where(distances < 2**53, np.minimum(wrapped, -wrapped), distances)
    allowed = tolerance.atol + tolerance.rtol * abs(b.astype(wide)) if any(tolerance) else -1
    beyond = distances > allowed
    if not (finite := np.isfinite(distances)).all():
        beyond = np.where(finite, beyond, ~(np.isnan(a) & np.isnan(b)))
        distances[~finite] = np.inf
    return (places, distances) if beyond.all() else (places[beyond], distances[beyond])


def _abreast(left: Iterator[Array], right: Iterator[Array]) -> Iterator[tuple[Array, Array]]:
    """Two streams of vectors, cut to equal lengths. Both are read to their ends."""
    rest = np.empty(0)
    for chunk in left:
        while len(chunk):
            rest = rest if len(rest) else next(right)
            size = min(len(chunk), len(rest))
            yield chunk[:size], rest[:size]
            chunk, rest = chunk[size:], rest[size:]
    next(right, None)


def _same_bytes(a: Stored, b: Stored, advance: Callable[[int], None]) -> bool:
    """Whether both are equal, sound ranges of files. One checksum then serves for the two."""
    if not (isinstance(a, FileSlice) and isinstance(b, FileSlice)):
        return False
    expected = {a.crc, b.crc} - {None}
    if (a.dtype, a.big_endian) != (b.dtype, b.big_endian) or len(expected) > 1:
        return False
    a.check()
    b.check()
    step, crc = max(a.file.step_bytes, b.file.step_bytes), 0
    buffers = np.empty((2, min(step, a.size)), np.uint8)
    for at in range(0, a.size, step):
        ours, theirs = buffers[:, : a.size - at]
        a.file.read_into(ours.data, a.offset + at)
        b.file.read_into(theirs.data, b.offset + at)
        if not identical(ours, theirs):
            return False
        crc = checksum.extend(crc, ours) if expected else 0
        advance(len(ours))
    return expected <= {checksum.mask(crc)}


def _counterparts(a: StoredTensor, b: StoredTensor) -> Iterable[tuple[Box, Stored, Stored]]:
    """Slice by slice where they are stored alike, since that reads each file in order."""
    a.require_covered()
    b.require_covered()
    theirs = {part.box: part for part in b.slices}
    if theirs.keys() == {part.box for part in a.slices}:
        return [(part.box, part, theirs[part.box]) for part in a.slices]
    return [(Box.whole(a.shape), a, b)]


def compare_stored(
    a: StoredTensor,
    b: StoredTensor,
    tolerance: Tolerance,
    advance: Callable[[int], None] = lambda done: None,
) -> Mismatch:
    mismatch = Mismatch()
    if not a.dtype.is_numpy_compatible:
        left_bytes, right_bytes = ([part.encoded() for part in each.slices] for each in (a, b))
        return Mismatch(a.size * (left_bytes != right_bytes))
    for box, left, right in _counterparts(a, b):
        if _same_bytes(left, right, advance):
            continue
        first = 0
        for ours, theirs in _abreast(chunks_of(left), chunks_of(right)):
            if not identical(ours, theirs):
                at = first
                for x, y in zip(pieces([ours]), pieces([theirs]), strict=True):
                    mismatch.include(x, y, tolerance, box, at)
                    at += len(x)
            first += len(ours)
            advance(ours.nbytes)
    return mismatch


def compare_arrays(a: Array, b: Array, tolerance: Tolerance) -> Mismatch:
    mismatch, ours, theirs = Mismatch(), a.ravel(), b.ravel()
    if not identical(ours, theirs):
        mismatch.include(ours, theirs, tolerance, Box.whole(a.shape), 0)
    return mismatch


def transposition(
    a: StoredTensor | Array, b: StoredTensor | Array, tolerance: Tolerance
) -> Shape | None:
    """Axes such that `b` agrees with `a.transpose(axes)`, other than those that change nothing."""
    rank = len(a.shape)
    if not (1 < rank <= _MOST_TRANSPOSED_RANK and a.size and sorted(a.shape) == sorted(b.shape)):
        return None
    orders = (axes for axes in permutations(range(rank)) if _arranged(a.shape, axes) == b.shape)
    moving = (axes for axes in orders if axes != tuple(range(rank)))
    corner = Box.whole(tuple(min(size, 8) for size in a.shape))

    def agree(tile: Box, axes: Shape) -> bool:
        theirs = b[Box(_arranged(tile.start, axes), _arranged(tile.shape, axes)).index]
        return not compare_arrays(a[tile.index].transpose(axes), theirs, tolerance).count

    for axes in islice(moving, _MOST_TRANSPOSITIONS):
        if agree(corner, axes) and all(agree(tile, axes) for tile in _tiles(Box.whole(a.shape))):
            return axes
    return None


def _arranged(sizes: Shape, axes: Shape) -> Shape:
    return tuple(sizes[axis] for axis in axes)


def _tiles(box: Box) -> Iterator[Box]:
    """Squarish boxes, which are cheap to read in either orientation."""
    if box.size <= _TILE_ELEMENTS:
        yield box
        return
    size = max(box.shape)
    axis = box.shape.index(size)
    yield from _tiles(box.along(axis, box.start[axis], size // 2))
    yield from _tiles(box.along(axis, box.start[axis] + size // 2, size - size // 2))
