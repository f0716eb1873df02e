"""Comparing the values of two tensors of one shape, a piece at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice, permutations
from typing import Any, NamedTuple

import numpy as np

from tfckpt.inspection.blocks import (
    Stored,
    abreast,
    chunks_of,
    computable,
    counterparts,
    pieces,
    widened,
)
from tfckpt.inspection.diff.distance import Distance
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
    """How many elements disagree, the worst of them, and how far apart the tensors are."""

    count: int = 0
    largest: float | None = None  # None for strings and variants.
    index: Shape = ()
    a: Any = None
    b: Any = None
    distance: Distance = field(default_factory=Distance)

    def include(self, a: Array, b: Array, tolerance: Tolerance, box: Box, first: int) -> None:
        """Take in two vectors that start at the element `first` of a box, in C order."""
        if a.dtype == object:
            differing = a != b
            count, at, largest = np.count_nonzero(differing), differing.argmax(), None
        else:
            gaps = _gaps_beyond(computable(a), computable(b), tolerance, self.distance)
            count, at = np.count_nonzero(gaps > 0), gaps.argmax()
            largest = float(gaps[at])
        if count and (not self.count or (largest or 0) > (self.largest or 0)):
            within = np.unravel_index(first + at, box.shape) if box.shape else ()
            self.index = tuple(int(i) + start for i, start in zip(within, box.start, strict=True))
            self.largest, self.a, self.b = largest, a.item(at), b.item(at)
        self.count += int(count)


def identical(a: Array, b: Array) -> bool:
    """Whether two contiguous vectors have the same dtype and bytes: the usual case, and quick."""
    if a.dtype != b.dtype or a.dtype == object:
        return False
    if a.nbytes <= 1 << 14:
        return a.tobytes() == b.tobytes()
    word = np.uint8 if a.nbytes % 8 else np.uint64
    return bool((a.view(word) == b.view(word)).all())


def _gaps_beyond(a: Array, b: Array, tolerance: Tolerance, distance: Distance) -> Array:
    """|a - b| for each element, or 0 where they agree. `distance` takes in all of them."""
    wide = np.result_type(a, b, np.float64)
    x, y = a.astype(wide), b.astype(wide)
    gaps: Array = x - y
    gaps = abs(gaps) if wide.kind == "c" else np.abs(gaps, out=gaps)
    if a.dtype.kind in "iu" and b.dtype.kind in "iu":  # In float64, large neighbours are equal.
        wrapped = a.astype(np.uint64) - b.astype(np.uint64)
        gaps = np.where(gaps < 2**53, np.minimum(wrapped, -wrapped), gaps)
    if not math.isfinite(gaps.max()):
        gaps[np.isnan(gaps)] = np.inf
        gaps[(x == y) | (np.isnan(x) & np.isnan(y))] = 0
    distance.include(x.view(np.float64), y.view(np.float64), gaps)
    if any(tolerance):
        allowed = tolerance.atol + tolerance.rtol * abs(y) if tolerance.rtol else tolerance.atol
        gaps *= (gaps > allowed) | (gaps == np.inf)
    return gaps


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
    # The norm of what both have is needed only if they differ elsewhere, so it is read again then.
    unmeasured: list[tuple[Stored, int]] = []
    for box, left, right in counterparts(a, b):
        same = box.size
        if not _same_bytes(left, right, advance):
            same = _compare_streams(mismatch, box, left, right, tolerance, advance)
        unmeasured.append((left, same))
    for stored, count in unmeasured if mismatch.count and a.dtype.size else ():
        for piece in _start_of(stored, count):
            mismatch.distance.include_same(widened(computable(piece)))
    return mismatch


def _compare_streams(
    mismatch: Mismatch,
    box: Box,
    a: Stored,
    b: Stored,
    tolerance: Tolerance,
    advance: Callable[[int], None],
) -> int:
    """Returns how many elements at the start are identical, and are left out of `mismatch`."""
    at = skipped = 0
    for ours, theirs in abreast(pieces(chunks_of(a)), pieces(chunks_of(b))):
        if not identical(ours, theirs):
            mismatch.include(ours, theirs, tolerance, box, at)
        elif skipped == at:
            skipped += len(ours)
        else:
            mismatch.distance.include_same(widened(computable(ours)))
        at += len(ours)
        advance(ours.nbytes)
    return skipped


def _start_of(stored: Stored, count: int) -> Iterator[Array]:
    for piece in pieces(chunks_of(stored)) if count else ():
        yield piece[:count]
        if (count := count - len(piece)) <= 0:
            return


def compare_arrays(a: Array, b: Array, tolerance: Tolerance) -> Mismatch:
    mismatch, ours, theirs = Mismatch(), a.ravel(), b.ravel()
    if ours.size and not identical(ours, theirs):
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
