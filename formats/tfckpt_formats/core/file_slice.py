"""A slice whose numbers lie in a file in C order: what every byte-range format is made of."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import prod
from operator import mul

from tfckpt_formats.core.boxes import Box, Shape, cut_in_order, is_one_run
from tfckpt_formats.core.impostors import impostor, is_blank
from tfckpt_formats.core.read_plan import PART_BYTES, Array, Range, ReadPlan, bytes_of
from tfckpt_formats.core.slices import CHUNK_BYTES, StoredSlice, allocate
from tfckpt_formats.dtypes import DType
from tfckpt_formats.encoding import checksum
from tfckpt_formats.errors import CheckpointError
from tfckpt_formats.faults import Fault
from tfckpt_formats.storage import File


def require_range(file: File, end: int, name: str) -> None:
    if end > file.size:
        raise (impostor(file, (name,)) or file.truncation(end, file.size, (name,))).error()


def checksum_error(file: File, name: str, end: int = 0) -> CheckpointError:
    """`end` is where the tensor ends in the file, if that is known."""
    cause = "its checksum does not match, so the file is corrupt or belongs to another save"
    if is_blank(file, end):
        cause += "; it ends in zeros, which an interrupted download may have left"
    remedy = "Run `tfckpt verify` for a diagnosis"
    return (impostor(file, (name,)) or Fault("checksum", file.path, cause, (name,), remedy)).error()


class FileSlice(StoredSlice):
    """Raw elements at an offset of a file, perhaps under a masked CRC32C.

    The first read streams all that the checksum covers; later ones read only their own bytes.
    """

    __slots__ = ("big_endian", "covered", "crc", "file", "offset", "size", "trusted")

    def __init__(
        self,
        name: str,
        dtype: DType,
        box: Box,
        file: File,
        offset: int,
        crc: int | None = None,
        big_endian: bool = False,
    ) -> None:
        super().__init__(name, dtype, box)
        self.file, self.offset, self.crc, self.big_endian = file, offset, crc, big_endian
        self.size = prod(box.shape) * dtype.size
        self.covered = (offset, offset + self.size)  # What the checksum is of; more in V1.
        self.trusted = crc is None

    def _claim(self) -> tuple[File, int]:
        return self.file, self.size

    def check(self) -> None:
        if self.size and self.covered[1] > self.file.size:
            require_range(self.file, self.covered[1], self.name)

    def plan_read(self, plan: ReadPlan, out: Array, start: Shape) -> None:
        checked = not self.trusted and self not in plan.checking
        if out.nbytes == self.size <= self.file.step_bytes:
            ranges = [Range(self.offset, self.size, out, None, checked)]
        else:
            strides = tuple(self.dtype.size * prod(self.shape[a + 1 :]) for a in range(out.ndim))
            offset = self.offset + sum(map(mul, start, strides))
            ranges = list(self._ranges(out, offset, strides, checked))
        if checked:
            ranges = self._plan_checksum(plan, ranges)
        plan.ranges[self.file] += ranges
        if self.big_endian:
            plan.afterwards.append(partial(self._swap, out))

    def _ranges(self, out: Array, offset: int, strides: Shape, checked: bool) -> Iterator[Range]:
        """The ranges, in file order, that hold a window starting at `offset`."""
        file, width = self.file, self.dtype.size
        one_run = is_one_run(out.shape, self.shape)
        if one_run and out.flags.c_contiguous:
            flat, step = out.reshape(-1), max(PART_BYTES, file.step_bytes) // width
            for first in range(0, len(flat), step):
                part = flat[first : first + step]
                yield Range(offset + first * width, part.nbytes, part, None, checked)
            return
        axis = next(axis for axis, size in enumerate(out.shape) if size > 1)
        inner = zip(out.shape[axis + 1 :], strides[axis + 1 :], strict=True)
        row_span = width + sum((size - 1) * stride for size, stride in inner)
        # Rows that lie close are read together, gaps and all; the rest one by one.
        together = row_span <= file.step_bytes and strides[axis] - row_span <= file.gap_bytes
        step = max(1, file.step_bytes // strides[axis]) if together else 1
        for first in range(0, out.shape[axis], step):
            rows = out[*[slice(None)] * axis, first : first + step]
            at = offset + first * strides[axis]
            if together:
                span = (rows.shape[axis] - 1) * strides[axis] + row_span
                yield Range(at, span, rows, strides, checked)
            else:
                yield from self._ranges(rows, at, strides, checked)

    def _plan_checksum(self, plan: ReadPlan, wanted: list[Range]) -> list[Range]:
        """The wanted ranges, and the gaps between them that the checksum covers too."""
        at, end = self.covered
        ranges = wanted
        if len(wanted) != 1 or wanted[0].size != end - at:
            ranges = []
            for part in wanted:
                ranges += (*self._unwanted(at, part.offset), part)
                at = part.offset + part.size
            ranges += self._unwanted(at, end)
        plan.checking.add(self)
        plan.afterwards.append(partial(self._judge_ranges, ranges))
        return ranges

    def _unwanted(self, start: int, end: int) -> list[Range]:
        step = max(PART_BYTES, self.file.step_bytes)
        return [Range(at, min(step, end - at), None, None, True) for at in range(start, end, step)]

    def _judge_ranges(self, ranges: list[Range]) -> None:
        crc = 0
        for part in ranges:
            crc = checksum.join(crc, part.crc or 0, part.size)
        self._judge(crc)

    def _judge(self, crc: int) -> None:
        if checksum.mask(crc) != self.crc:
            raise checksum_error(self.file, self.name, self.offset + self.size)
        self.trusted = True

    def _swap(self, out: Array) -> None:
        (out.view(f"u{out.itemsize}") if self.dtype.extended else out).byteswap(inplace=True)

    def plan_verify(self, plan: ReadPlan) -> None:
        """Arrange for the checksum to be checked, keeping no data."""
        self.check()
        if not self.trusted and self.size:
            plan.ranges[self.file] += self._plan_checksum(plan, [])

    def verify(self) -> None:
        plan = ReadPlan()
        self.plan_verify(plan)
        plan.run()

    def chunks(self, most_bytes: int = CHUNK_BYTES) -> Iterator[Array]:
        """In one pass: the checksum is judged before the last chunk is given out."""
        self.check()
        if self.covered != (self.offset, self.offset + self.size):
            self.verify()
        width, crc, checked = self.dtype.size, 0, not self.trusted
        count = self.size // width
        for run in cut_in_order(Box.whole((count,)), max(1, most_bytes // width)):
            chunk = allocate(run.shape, self.dtype, self.name)
            offset, target = self.offset + run.start[0] * width, bytes_of(chunk)
            for at in range(0, len(target), self.file.step_bytes):
                step = target[at : at + self.file.step_bytes]
                self.file.read_into(step, offset + at)
                crc = checksum.extend(crc, step) if checked else 0
            if checked and run.stop[0] == count:
                self._judge(crc)
            if self.big_endian:
                self._swap(chunk)
            yield chunk

    def in_file(self) -> FileSlice:
        return self

    def mapped(self) -> Array | None:
        import numpy as np

        self.check()
        memory = self.file.mapped() if self.size and not self.big_endian else None
        if memory is None:
            return None
        return np.ndarray(self.shape, self.dtype.numpy, memory, self.offset)
