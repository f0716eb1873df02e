"""A tensor whose rows are another's, in a new order. Nothing is read until it is.

A window of it reads its rows from the source. Where those lie far apart, a copy would go through
the source many times. So once that has proved costly, the source is read once, in blocks, into a
temporary file, and each block is sorted by where its rows go. A window then takes one run of rows
from each block.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from tfckpt.tables.strategies import Spread
from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.read_plan import Array, bytes_of
from tfckpt_formats.core.slices import CHUNK_BYTES, ComputedSlice, allocate, chunk_boxes
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.core.threads import parallel_map
from tfckpt_formats.storage.forks import new_lock
from tfckpt_formats.storage.spool import Spool

NONE = -1  # In place of a row's position: it is new, or it is left out.
_BLOCK_BYTES = 24 << 20
_MOST_BLOCK_ROWS = 1 << 19  # Each takes some integers while its block is sorted.
_MOST_WINDOW_ROWS = 1 << 16
_MARKS = 4096  # Of the result's rows, at which each block's progress is noted.
_LARGE_WINDOW_BYTES = 512 << 10  # Smaller ones are lookups, and no sign of a copy.
_WORST_OVERHEAD = 3  # Scattered reads may cost so many times their bytes.


class RowMap(NamedTuple):
    """Where the rows of a result come from, and the other way round. Both take arrays."""

    count: int  # type: ignore[assignment]
    sources: Callable[[Array], Array]
    targets: Callable[[Array], Array]

    @classmethod
    def listed(cls, sources: Array, source_count: int) -> RowMap:
        """From the source of each row. No source may be named twice."""
        inverse: list[Array] = []

        def targets(rows: Array) -> Array:
            if not inverse:
                found = np.full(source_count + 1, NONE, sources.dtype)  # NONE indexes the last.
                found[sources] = np.arange(len(sources), dtype=sources.dtype)
                inverse.append(found)
            return inverse[0][rows].astype(np.int64)

        return cls(len(sources), lambda rows: sources[rows].astype(np.int64), targets)

    @classmethod
    def grown(cls, count: int, source_count: int) -> RowMap:
        return cls(count, lambda rows: np.where(rows < source_count, rows, NONE), lambda rows: rows)

    @classmethod
    def dealing(cls, spread: Spread, count: int) -> RowMap:
        """From the order of the ids to a spread's."""
        return cls(count, partial(spread.ids_of, count=count), partial(spread.rows_of, count=count))

    @classmethod
    def collecting(cls, spread: Spread, count: int) -> RowMap:
        """From a spread's order to that of the ids."""
        return cls(count, partial(spread.rows_of, count=count), partial(spread.ids_of, count=count))

    def then(self, later: RowMap) -> RowMap:
        return RowMap(
            later.count,
            partial(_through, later.sources, self.sources),
            partial(_through, self.targets, later.targets),
        )


def _through(
    first: Callable[[Array], Array], second: Callable[[Array], Array], rows: Array
) -> Array:
    between = first(rows)
    if not len(rows) or between.min() != NONE:
        return second(between)
    present = between != NONE
    found = np.full(len(rows), NONE)
    found[present] = second(between[present])
    return found


def moved(
    tensor: StoredTensor,
    row_map: RowMap,
    boxes: Sequence[Box] | None = None,
    new_row: Callable[[], Array] | None = None,
) -> StoredTensor:
    """The rows in a new order, in these slices or in one. `new_row` gives those of no source."""
    old, shape = tensor.slices, (row_map.count, *tensor.shape[1:])
    earlier = {part.mover if isinstance(part, _MovedSlice) else None for part in old}
    if new_row is None and len(earlier) == 1 and (first := earlier.pop()) and not tensor.flaw():
        mover = _Mover(first.source, first.row_map.then(row_map), first.new_row)
    else:
        mover = _Mover(tensor, row_map, new_row)
    slices = [_MovedSlice(mover, box) for box in boxes or [Box.whole(shape)]]
    for position, part in enumerate(slices if old else ()):
        part.laid_out_like(old[position * len(old) // len(slices)])
    return StoredTensor(tensor.name, tensor.dtype, shape, slices, tensor.path)


def respread(
    tensor: StoredTensor, old: Spread, new: Spread, boxes: Sequence[Box] | None = None
) -> StoredTensor:
    """The same vector for each id, in another spread."""
    count = tensor.shape[0]
    return moved(tensor, RowMap.collecting(old, count).then(RowMap.dealing(new, count)), boxes)


def has_moved_rows(tensor: StoredTensor) -> bool:
    return any(isinstance(part, _MovedSlice) for part in tensor.slices[:1])


class _MovedSlice(ComputedSlice):
    __slots__ = ("mover",)

    def __init__(self, mover: _Mover, box: Box) -> None:
        fetch = partial(mover.window, box)
        super().__init__(mover.source.name, mover.source.dtype, box, fetch)
        self.mover = mover

    def chunks(self, most_bytes: int = CHUNK_BYTES) -> Iterator[Array]:
        for window in chunk_boxes(self.shape, self.dtype, most_bytes):
            yield self._fetch(window).ravel()


class _Mover:
    def __init__(
        self, source: StoredTensor, row_map: RowMap, new_row: Callable[[], Array] | None
    ) -> None:
        self.source, self.row_map, self.new_row = source, row_map, new_row
        self._row_bytes = prod(source.shape[1:]) * source.dtype.size
        self._lock = new_lock()
        self._wasted = 0
        self._sorted: _SortedBlocks | None = None

    def window(self, box: Box, within: Box) -> Array:
        window = within.moved_by(box.start)
        first, stop = window.start[0], window.stop[0]
        if stop - first > _MOST_WINDOW_ROWS:
            starts = range(0, stop - first, _MOST_WINDOW_ROWS)
            sizes = ((at, min(_MOST_WINDOW_ROWS, stop - first - at)) for at in starts)
            pieces = (within.along(0, within.start[0] + at, size) for at, size in sizes)
            return np.concatenate([self.window(box, piece) for piece in pieces])
        sources = self.row_map.sources(np.arange(first, stop))
        is_new = sources == NONE
        kept = sources[~is_new] if is_new.any() else sources
        if blocks := self._blocks_for(kept):
            found = blocks.read(first, kept)[:, *window.index[1:]]
        else:
            found = self.source.row_reader().read(kept, window)
        if kept is sources or self.new_row is None:
            return found
        out = allocate(window.shape, self.source.dtype, self.source.name)
        out[~is_new], out[is_new] = found, self.new_row()[window.index[1:]]
        return out

    def _blocks_for(self, rows: Array) -> _SortedBlocks | None:
        """The sorted copy, if this window should come from it."""
        size = len(rows) * self._row_bytes
        is_large = size >= _LARGE_WINDOW_BYTES or len(rows) >= _MOST_WINDOW_ROWS // 2
        if not is_large or not self._row_bytes or self.source.nbytes <= _BLOCK_BYTES:
            return None
        with self._lock:
            if self._sorted is None:
                self._wasted += self.source.row_reader().cost(rows) - _WORST_OVERHEAD * size
                if self._wasted > self.source.nbytes // 8:
                    self._sorted = _SortedBlocks(self.source, self.row_map)
            return self._sorted


class _SortedBlocks:
    """A copy of the source in which each block's rows are sorted by their place in the result."""

    def __init__(self, source: StoredTensor, row_map: RowMap) -> None:
        self._source, self._map = source, row_map
        self._row_bytes = prod(source.shape[1:]) * source.dtype.size
        self._block_rows = max(1, min(_BLOCK_BYTES // self._row_bytes, _MOST_BLOCK_ROWS))
        self._mark_rows = row_map.count // _MARKS + 1
        self._spool, self._lock = Spool(source.path), new_lock()
        firsts = range(0, source.shape[0], self._block_rows)
        # For each block and mark: the first row in the spool that goes to that mark or past it.
        self._marks = np.stack(parallel_map(self._copy_block, firsts, threads=2))

    def _copy_block(self, first: int) -> Array:
        count = min(self._block_rows, self._source.shape[0] - first)
        targets = self._map.targets(np.arange(first, first + count))
        order = targets.argsort()[np.count_nonzero(targets == NONE) :]
        block = self._source.read(Box.whole(self._source.shape).along(0, first, count))
        step = max(1, CHUNK_BYTES // 4 // self._row_bytes)
        with self._lock:
            start = self._spool.size // self._row_bytes
            for at in range(0, len(order), step):
                self._spool.append(bytes_of(block.take(order[at : at + step], axis=0)))
        marks: Array = targets[order].searchsorted(np.arange(_MARKS) * self._mark_rows)
        return start + marks

    def read(self, first: int, sources: Array) -> Array:
        """The result's rows from `first` on, less the new ones. These are their sources."""
        mark, blocks = first // self._mark_rows, sources // self._block_rows
        passed = self._map.sources(np.arange(mark * self._mark_rows, first))
        tally = partial(np.bincount, minlength=len(self._marks))
        starts = self._marks[:, mark] + tally(passed[passed != NONE] // self._block_rows)
        runs = allocate((len(sources), *self._source.shape[1:]), self._source.dtype, "")
        content, at = bytes_of(runs), 0
        offsets, sizes = starts * self._row_bytes, tally(blocks) * self._row_bytes
        for offset, size in zip(
            offsets[sizes > 0].tolist(), sizes[sizes > 0].tolist(), strict=True
        ):
            self._spool.read_into(content[at : (at := at + size)], offset)
        places = np.empty(len(sources), np.int64)
        # A stable sort of 16-bit numbers takes linear time.
        order = blocks.astype(np.min_scalar_type(len(self._marks))).argsort(kind="stable")
        places[order] = np.arange(len(sources))
        return runs.take(places, axis=0)
