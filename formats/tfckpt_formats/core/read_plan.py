"""The read engine: plans byte ranges, joins neighbours, and reads and checksums them on threads."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeAlias

from tfckpt_formats import limits
from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.core.threads import Job, run_jobs, thread_count
from tfckpt_formats.encoding import checksum
from tfckpt_formats.storage import File

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array: TypeAlias = NDArray[Any]
else:
    Array = Any  # Listing a checkpoint does not wait for NumPy.

PART_BYTES = 8 << 20  # A large tensor is shared among threads in parts of this size.
_THREADED_BYTES = 1 << 20  # Below this, starting threads costs more than it saves.
# Some wait for the disk while others checksum. On two cores, a cold load takes a tenth less.
_FEWEST_READERS = 4


class Range:
    """Bytes of a file, and where they go."""

    __slots__ = ("crc", "offset", "out", "size", "strides")

    def __init__(
        self, offset: int, size: int, out: Array | None, strides: Shape | None, checked: bool
    ) -> None:
        self.offset, self.size = offset, size
        self.out = out  # None for bytes that only a checksum needs.
        self.strides = strides  # Those of the wanted elements in the file; None if back to back.
        self.crc = 0 if checked else None


class ReadPlan:
    """Reads to be done together. No result may be used before `run` has returned."""

    def __init__(self) -> None:
        self.ranges: defaultdict[File, list[Range]] = defaultdict(list)
        self.jobs: list[Job] = []  # Work that is no plain range, such as decoding strings.
        self.afterwards: list[Job] = []  # Checks that need all the ranges.
        self.checking: set[object] = set()  # The slices whose checksum is planned already.
        # What is wanted of each slice that must be decoded whole, so that this happens once.
        self.windows: defaultdict[object, list[tuple[Array, Shape]]] = defaultdict(list)

    def run(self) -> None:
        jobs, threads, total = list(self.jobs), 1, 0
        for file, ranges in self.ranges.items():
            wanted = sum(map(attrgetter("size"), ranges))
            what = f"{file.path}: the number of bytes that its entries claim together"
            limits.require_within(wanted, limits.most_expanded(file.size), what)
            jobs += [partial(_read, file, batch) for batch in _batches(file, ranges)]
            threads, total = max(threads, file.concurrency or 1), total + wanted
        if total >= _THREADED_BYTES or len(self.jobs) > 1:
            threads = max(threads, thread_count())
            if not self.jobs:  # Those need the processor, so more threads would only take memory.
                threads = max(threads, _FEWEST_READERS)
        run_jobs(jobs, threads)
        for step in self.afterwards:
            step()


def require_all_unchanged(files: list[File]) -> None:
    if files:
        run_jobs([file.require_unchanged for file in files], files[0].concurrency or 1)


def _batches(file: File, ranges: list[Range]) -> Iterator[list[Range]]:
    """Ranges in file order, small neighbours together so that one read serves them."""
    batch: list[Range] = []
    end = limit = 0
    for part in sorted(ranges, key=attrgetter("offset")):
        stop = part.offset + part.size
        if batch and (stop > limit or part.offset - end > file.gap_bytes):
            yield batch
            batch = []
        if not batch:
            end, limit = stop, part.offset + file.step_bytes
            limit = limit if stop <= limit else 0
        batch.append(part)
        if stop > end:
            end = stop
    if batch:
        yield batch


def _read(file: File, batch: list[Range]) -> None:
    import numpy as np

    first = batch[0]
    if len(batch) == 1 and first.strides is None:
        if first.out is None:
            return _read_in_steps(file, first, None)
        if first.out.flags.c_contiguous:
            return _read_in_steps(file, first, bytes_of(first.out))
    if file.scatters and _lie_apart(batch):
        return _read_scattered(file, batch)
    buffer = _scratch(max(part.offset + part.size for part in batch) - first.offset)
    file.read_into(buffer, first.offset)
    for part in batch:
        at, out = part.offset - first.offset, part.out
        if part.crc is not None:
            part.crc = checksum.extend(0, buffer[at : at + part.size])
        if out is not None:
            out[...] = np.ndarray(out.shape, out.dtype, buffer, at, part.strides)
    return None


def _lie_apart(batch: list[Range]) -> bool:
    """Whether each byte goes to one place at most, in the order of the file."""
    return all(a.offset + a.size <= b.offset for a, b in pairwise(batch)) and all(
        part.strides is None and (part.out is None or part.out.flags.c_contiguous) for part in batch
    )


def _read_scattered(file: File, batch: list[Range]) -> None:
    """One read, straight into the results. Only what nobody wants goes to the scratch buffer."""
    start = end = batch[0].offset
    spare = _scratch(batch[-1].offset + batch[-1].size - start)
    buffers = []
    for part in batch:
        at = part.offset - start
        target = spare[at : at + part.size] if part.out is None else bytes_of(part.out)
        buffers += [spare[end - start : at], target]
        end = part.offset + part.size
    file.read_scattered(buffers, start)
    for part, target in zip(batch, buffers[1::2], strict=True):
        if part.crc is not None:
            part.crc = checksum.extend(0, target)


def _read_in_steps(file: File, part: Range, target: memoryview | None) -> None:
    for at in range(0, part.size, file.step_bytes):
        size = min(file.step_bytes, part.size - at)
        step = _scratch(size) if target is None else target[at : at + size]
        file.read_into(step, part.offset + at)
        if part.crc is not None:
            part.crc = checksum.extend(part.crc, step)


_per_thread = threading.local()


def _scratch(size: int) -> memoryview:
    """This thread's reused buffer, which stays in the processor's cache."""
    buffer: memoryview = getattr(_per_thread, "buffer", memoryview(b""))
    if len(buffer) < size:
        import numpy as np  # Unlike a bytearray, its memory is not cleared, and has large pages.

        buffer = _per_thread.buffer = np.empty(size, np.uint8).data
    return buffer[:size]


def bytes_of(array: Array) -> memoryview:
    """The memory of a C-contiguous array of numbers, as bytes."""
    return array.reshape(-1).view("uint8").data
