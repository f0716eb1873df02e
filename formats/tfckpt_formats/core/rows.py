"""Reading scattered rows of a stored tensor.

Where its slices lie in files as NumPy holds them, a few array operations turn all the rows into
file offsets, and no object is made for any one row. Other tensors are read window by window.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.read_plan import Array, Range, ReadPlan
from tfckpt_formats.core.slices import CHUNK_BYTES, StoredSlice, allocate
from tfckpt_formats.storage import File

if TYPE_CHECKING:
    from tfckpt_formats.core.stored_tensor import StoredTensor

_NEARBY_BYTES = 128 << 10  # Of rows that are computed: a window costs as much as this many bytes.
_ROUND_BYTES = 32 << 20  # The most that is held beside the result.
_LONG_SPAN_BYTES = 16 << 10  # From here on, the read engine's threads gain more than it costs.
_OFFSET_BITS = 44  # An address is a file's number, and then an offset in that file.
_OFFSET_MASK = (1 << _OFFSET_BITS) - 1


class RowReader:
    """Reads rows of one tensor, and remembers where its slices lie. Threads may share it."""

    def __init__(self, tensor: StoredTensor, *, mmap: bool = False) -> None:
        # A copy, so that the tensor can keep its reader without a cycle that holds files open.
        self._tensor = tensor.renamed(tensor.name)
        self._whole = Box.whole(tensor.shape)
        self._row_bytes = prod(tensor.shape[1:]) * tensor.dtype.size
        columns = defaultdict(list)
        for part in tensor.slices if self._row_bytes and not tensor.flaw() else ():
            if part.box.size:
                columns[part.start[1:], part.shape[1:]].append(part)
        heights = (sum(part.shape[0] for part in parts) for parts in columns.values())
        is_grid = all(height == tensor.shape[0] for height in heights)
        self._bands = [_Band(parts, mmap) for parts in columns.values()] if is_grid else []

    def read(self, rows: Array, window: Box | None = None) -> Array:
        """The rows at valid int64 positions, in that order. A window chooses their columns."""
        window = window or self._whole
        is_narrowed = window.shape[1:] != self._whole.shape[1:]
        if len(rows) and not (is_narrowed and self._row_bytes > _LONG_SPAN_BYTES):
            found = self._from_files(rows)
            if found is not None:
                return found[:, *window.index[1:]].copy() if is_narrowed else found
        distinct, places = np.unique(rows, return_inverse=True)
        found = self._from_windows(distinct, window)
        return found if np.array_equal(distinct, rows) else found[places]

    def cost(self, rows: Array) -> int:
        """About how many bytes could be read in order in the time that reading these takes."""
        gap = (self._bands[0].gap_bytes if self._bands else 0) or _NEARBY_BYTES
        between = np.diff(np.sort(rows)) * self._row_bytes
        return int(np.minimum(between, gap + self._row_bytes).sum())

    def _from_files(self, rows: Array) -> Array | None:
        tensor = self._tensor
        addresses = []
        for band in self._bands:
            if (found := band.addresses(rows)) is None:
                return None
            addresses.append(found)
        if not addresses:
            return None
        out = allocate((len(rows), *tensor.shape[1:]), tensor.dtype, tensor.name)
        if len(addresses) == 1:
            self._bands[0].fill(out, addresses[0])
            return out
        for band, where in zip(self._bands, addresses, strict=True):
            columns = out[:, *band.box.index[1:]]
            columns[...] = band.fill(np.empty(columns.shape, out.dtype), where)
        return out

    def _from_windows(self, rows: Array, window: Box) -> Array:
        """`rows` are distinct and in order."""
        tensor = self._tensor
        tensor.check(window.along(0, int(rows[0]) if len(rows) else 0, min(len(rows), 1)))
        out = allocate((len(rows), *window.shape[1:]), tensor.dtype, tensor.name)
        if not out.size:
            return out
        row_bytes = out.nbytes // len(rows)
        # Between two wanted rows may lie a hole, which is no fault of theirs.
        nearby = 1 if tensor.flaw() else max(1, _NEARBY_BYTES // row_bytes)
        borders = _borders(rows, nearby, max(1, CHUNK_BYTES // row_bytes)).tolist()
        plan, pending, held = ReadPlan(), [], 0
        for first, stop in pairwise(borders):
            low, high = int(rows[first]), int(rows[stop - 1])
            stretch = tensor.plan_read(plan, window.along(0, low, high - low + 1))
            pending.append((out[first:stop], stretch, rows[first:stop] - low))
            held += stretch.nbytes
            if held >= _ROUND_BYTES or stop == len(rows):
                plan.run()
                for target, source, positions in pending:
                    target[...] = source[positions]
                plan, pending, held = ReadPlan(), [], 0
        return out


class _Band:
    """Slices that hold the same columns of all the rows. Each is checked when first touched."""

    def __init__(self, parts: Sequence[StoredSlice], mmap: bool) -> None:
        self._parts = sorted(parts, key=lambda part: part.start)
        self.box = self._parts[0].box
        self._row = np.dtype((np.void, prod(self.box.shape[1:]) * parts[0].dtype.size))
        self._stops = np.array([part.box.stop[0] for part in self._parts])
        self._origins = np.zeros(len(parts), np.int64)  # The address that row 0 would have in each.
        self._unchecked = np.ones(len(parts), bool)
        self._is_checked = False
        self._numbers: dict[File, int] = {}
        self._files: dict[int, File] = {}
        self._mapped: dict[int, Array] | None = {} if mmap else None
        self.gap_bytes = 0  # Until it is known to lie in a file.

    def addresses(self, rows: Array) -> Array | None:
        """Where each row starts, or None if one is not stored plainly."""
        parts = self._stops.searchsorted(rows, "right")
        if not self._is_checked and not self._check(np.unique(parts[self._unchecked[parts]])):
            return None
        found: Array = self._origins[parts] + rows * self._row.itemsize
        return found

    def _check(self, touched: Array) -> bool:
        plan = ReadPlan()
        for position in touched.tolist():
            part = self._parts[position]
            part.check()
            stored = part.in_file()
            if stored is None or stored.big_endian or stored.file.size > _OFFSET_MASK:
                return False
            stored.plan_verify(plan)
            file, start = stored.file.place()
            number = self._numbers.setdefault(file, position)
            self._files[number], self.gap_bytes = file, file.gap_bytes
            offset = start + stored.offset - part.start[0] * self._row.itemsize
            self._origins[position] = (number << _OFFSET_BITS) + offset
            if self._mapped is not None and (memory := file.mapped()) is not None:
                self._mapped[number] = self._rows_at_each_byte(memory)
        if len(touched):
            plan.run()
            self._unchecked[touched] = False
            self._is_checked = not self._unchecked.any()
        return True

    def _rows_at_each_byte(self, memory: memoryview | bytes) -> Array:
        """A view whose item i is the row that starts at byte i, so that offsets index it."""
        return np.ndarray(len(memory) - self._row.itemsize + 1, self._row, memory, 0, (1,))

    def fill(self, out: Array, addresses: Array) -> Array:
        """Fill a contiguous array with the rows at these addresses."""
        rows = out.reshape(-1).view(np.uint8).view(self._row)
        if self._mapped and len(self._mapped) == len(self._files):
            numbers, offsets = addresses >> _OFFSET_BITS, addresses & _OFFSET_MASK
            for number, mapped in list(self._mapped.items()):
                (places,) = (numbers == number).nonzero()
                rows[places] = mapped[offsets[places]]
            return out
        order = addresses.argsort()
        for places, content, offsets in self._rounds(addresses[order]):
            rows[order[places]] = self._rows_at_each_byte(content)[offsets]
        return out

    def _rounds(self, addresses: Array) -> Iterator[tuple[slice, memoryview | bytes, Array]]:
        """For sorted addresses: some of them, bytes that hold their rows, and where in those."""
        file, width = self._files[int(addresses[0]) >> _OFFSET_BITS], self._row.itemsize
        borders = _borders(addresses, file.gap_bytes + width, file.step_bytes)
        starts = addresses[borders[:-1]]
        sizes = addresses[borders[1:] - 1] + width - starts
        before = sizes.cumsum() - sizes
        offsets = addresses + (before - starts).repeat(borders[1:] - borders[:-1])
        is_small = before[-1] < _ROUND_BYTES
        rounds = [0, len(starts)] if is_small else _runs(before // _ROUND_BYTES).tolist()
        for first, stop in pairwise(rounds):
            places = slice(borders[first], borders[stop])
            content = self._read_spans(starts[first:stop], sizes[first:stop])
            yield places, content, offsets[places] - before[first]

    def _read_spans(self, starts: Array, sizes: Array) -> memoryview | bytes:
        numbers = starts >> _OFFSET_BITS
        offsets, lengths = (starts & _OFFSET_MASK).tolist(), sizes.tolist()
        by_file = [
            (self._files[int(numbers[first])], offsets[first:stop], lengths[first:stop])
            for first, stop in pairwise(_runs(numbers).tolist())
        ]
        total = int(sizes.sum())
        is_remote = any(file.concurrency for file, _, _ in by_file)
        if not is_remote and total < _LONG_SPAN_BYTES * len(starts):
            pieces = []
            for file, offsets, lengths in by_file:
                pieces += file.read_spans(offsets, lengths)
            return b"".join(pieces)
        plan, content, at = ReadPlan(), np.empty(total, np.uint8), 0
        for file, offsets, lengths in by_file:
            for offset, size in zip(offsets, lengths, strict=True):
                plan.ranges[file].append(Range(offset, size, content[at : at + size], None, False))
                at += size
        plan.run()
        return content.data


def _borders(places: Array, most_apart: int, step: int) -> Array:
    """Where the groups of sorted places begin and end. None crosses a multiple of `step`."""
    steps = places // step
    return _cut_where((places[1:] - places[:-1] > most_apart) | (steps[1:] != steps[:-1]))


def _runs(values: Array) -> Array:
    """Where the runs of equal values begin and end."""
    return _cut_where(values[1:] != values[:-1])


def _cut_where(between: Array) -> Array:
    cuts = np.ones(len(between) + 2, bool)
    cuts[1:-1] = between
    return cuts.nonzero()[0]
