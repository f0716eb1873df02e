"""Stored slices: boxes of a tensor, each knowing how to fetch its elements."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

from tfckpt_formats.core.boxes import Box, Shape, cut_in_order
from tfckpt_formats.core.read_plan import Array, ReadPlan
from tfckpt_formats.core.slice_messages import Extents
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import CheckpointError, LimitError, UnsupportedError
from tfckpt_formats.storage import File
from tfckpt_formats.storage.forks import new_lock

if TYPE_CHECKING:
    from tfckpt_formats.core.file_slice import FileSlice

CHUNK_BYTES = 4 << 20  # What writers and scans hold of a tensor at a time.
_STRING_BYTES = 64  # A guess, for sizing chunks.
# Of tensors that are decoded whole, and then read by turns in windows.
_MOST_HELD_TENSORS = 64
_MOST_HELD_BYTES = 256 << 20


def allocate(shape: Shape, dtype: DType, name: str) -> Array:
    import numpy as np

    try:
        return np.empty(shape, dtype.numpy)
    except (ValueError, MemoryError):
        raise LimitError(
            f"tensor {name!r}: an array of {dtype} {list(shape)} does not fit in memory. "
            "Read a window of it, as in reader[name][:1000]."
        ) from None


def chunk_boxes(shape: Shape, dtype: DType, most_bytes: int) -> Iterator[Box]:
    return cut_in_order(Box.whole(shape), max(1, most_bytes // (dtype.size or _STRING_BYTES)))


class StoredSlice:
    """One stored box of a tensor, as `StoredTensor.slices` lists them.

    What is marked "Internal" is for tfckpt's own use. A window is counted from the slice's own
    first element.

    Attributes:
        name: The tensor that it was stored under.
        dtype: Its `DType`.
        start: Where in the tensor its first element lies.
        shape: Its length along each axis.
        box: `start` and `shape` together, as a `Box`.
        shard: The number of its data file.
        order: Internal: its rank in that file.
        whole_axes: Internal: the axes that its key spells as whole.

    Example:
        >>> part = tfckpt.load_checkpoint("sample_checkpoints/v2")["embedding"].slices[1]
        >>> part.start, part.read().shape
        ((25, 0), (25, 16))
    """

    __slots__ = ("dtype", "name", "order", "shape", "shard", "start", "whole_axes")

    def __init__(self, name: str, dtype: DType, box: Box) -> None:
        self.name = name
        self.dtype = dtype
        self.start, self.shape = box
        # The layout that a faithful copy keeps: spelling, file number, and rank in that file.
        self.whole_axes: tuple[int, ...] = ()
        self.shard = self.order = 0

    def laid_out_like(self, other: StoredSlice) -> Self:
        """Internal: this slice, given another's file, order and spelling."""
        self.shard, self.order = other.shard, other.order
        self.whole_axes = other.whole_axes if other.box == self.box else ()
        return self

    def unplaced(self) -> Self:
        """Internal: a copy for use among other tensors, where its file and order mean nothing."""
        moved = copy.copy(self)
        moved.shard = moved.order = 0
        return moved

    @property
    def box(self) -> Box:
        return Box(self.start, self.shape)

    @property
    def extents(self) -> Extents:
        """Internal: its box, as a checkpoint spells it."""
        return Extents(self.box, self.whole_axes)

    @property
    def nbytes(self) -> int:
        """Its size: in memory for numbers, and as stored (0 if unknown) for the rest."""
        return self.box.size * self.dtype.size

    def _claim(self) -> tuple[File, int] | None:
        """The file that holds it as it is, and how many bytes of that file it takes."""
        return None

    def check(self) -> None:
        """Internal: raise if its storage cannot hold what it claims. Done before allocating."""

    def expect_rereading(self) -> None:
        """Internal: it will be read twice, so what is decompressed for it is worth keeping."""

    def plan_read(self, plan: ReadPlan, out: Array, start: Shape) -> None:
        """Internal: arrange for `out`, which is not empty, to get the window at `start`.

        Each subclass gives this.
        """
        raise NotImplementedError

    def read(self, window: Box | None = None) -> Array:
        """Read the slice, or a box of it.

        Args:
            window: The box to read. By default, all of it.

        Returns:
            A new array.

        Raises:
            DataLossError: The slice is damaged.
        """
        self.check()
        window = window or Box.whole(self.shape)
        out = allocate(window.shape, self.dtype, self.name)
        if out.size:
            plan = ReadPlan()
            self.plan_read(plan, out, window.start)
            plan.run()
        return out

    def chunks(self, most_bytes: int = CHUNK_BYTES) -> Iterator[Array]:
        """Read it piece by piece, in little memory.

        Args:
            most_bytes: About the largest size of a piece.

        Yields:
            Its elements in C order, as contiguous vectors. Trust none until the last has come.
        """
        self.check()
        for window in chunk_boxes(self.shape, self.dtype, most_bytes):
            yield self.read(window).reshape(-1)

    def verify(self) -> None:
        """Raise `DataLossError` unless everything in it checks out."""
        for _ in self.chunks():
            pass

    def in_file(self) -> FileSlice | None:
        """Internal: the same elements as plain bytes of a file, if they are stored so."""
        return None

    def mapped(self) -> Array | None:
        """Internal: an unchecked, read-only view of its file, if it is stored as NumPy holds it."""
        return None

    def encoded(self) -> tuple[bytes, int]:
        """Internal: the V2 bytes and checksum of a variant, which can be copied but not read."""
        raise UnsupportedError(f"tensor {self.name!r}: this {self.dtype} cannot be copied")

    def __repr__(self) -> str:
        return f"<slice {self.box}>"


class ComputedSlice(StoredSlice):
    """A slice whose windows come from a function: an edit, or a library that decodes."""

    __slots__ = ("_fetch",)
    is_slow = False  # Whether its chunks keep one thread busy, so that writers should start early.

    def __init__(self, name: str, dtype: DType, box: Box, fetch: Callable[[Box], Array]) -> None:
        super().__init__(name, dtype, box)
        self._fetch = fetch

    def plan_read(self, plan: ReadPlan, out: Array, start: Shape) -> None:
        # In chunks, so that a function's temporaries stay small.
        for part in chunk_boxes(out.shape, self.dtype, CHUNK_BYTES):
            plan.jobs.append(partial(self._fill, part.view_of(out), part.moved_by(start)))

    def _fill(self, out: Array, window: Box) -> None:
        out[...] = self._fetch(window)


class DecodedSlice(StoredSlice):
    """A slice that can only be decoded whole. Subclasses give `decode`."""

    __slots__ = ("__weakref__",)

    def decode(self) -> Array:
        raise NotImplementedError

    def decode_into(self, out: Array) -> None:
        """Fill a contiguous array of its shape. A subclass may do so without the copy."""
        out[...] = self.decode()

    def plan_read(self, plan: ReadPlan, out: Array, start: Shape) -> None:
        if out.shape == self.shape and out.flags.c_contiguous:
            plan.jobs.append(partial(self.decode_into, out))
            return
        if self not in plan.windows:
            plan.jobs.append(partial(self._fill, plan.windows[self]))
        plan.windows[self].append((out, start))

    def _fill(self, windows: list[tuple[Array, Shape]]) -> None:
        value = self._decoded_for(sum(out.size for out, _ in windows))
        for out, start in windows:
            out[...] = Box(start, out.shape).view_of(value)

    def _decoded_for(self, wanted: int) -> Array:
        return _in_use.decoded(self, wanted)

    def chunks(self, most_bytes: int = CHUNK_BYTES) -> Iterator[Array]:
        self.check()
        yield from array_chunks(self.decode(), self.dtype, most_bytes)


class _Held(NamedTuple):
    parts: weakref.WeakKeyDictionary[DecodedSlice, tuple[Array, int]]  # With the elements left.
    size: int  # About the bytes that they take.


class _SlicesInUse:
    """Decoded slices that are being read window by window, which would otherwise be quadratic.

    One goes when as many elements were taken as it has, or when too many other tensors have had
    their turn since. The last two tensors stay whatever their size.
    """

    def __init__(self) -> None:
        self._lock = new_lock()
        self._tensors: dict[str, _Held] = {}  # The latest last.

    def decoded(self, part: DecodedSlice, wanted: int) -> Array:
        with self._lock:
            found = self._tensors[part.name].parts.get(part) if part.name in self._tensors else None
        value = found[0] if found else part.decode()
        own = value.nbytes if part.dtype.size else part.nbytes + value.size * _STRING_BYTES
        with self._lock:
            parts, size = self._tensors.pop(part.name, _Held(weakref.WeakKeyDictionary(), 0))
            if part in parts:
                size -= own
            left = parts.pop(part, (value, value.size))[1] - wanted
            if left > 0:
                parts[part] = value, left
                size += own
            if parts:
                self._tensors[part.name] = _Held(parts, size)
            self._make_room()
        return value

    def _make_room(self) -> None:
        tensors = self._tensors
        while len(tensors) > _MOST_HELD_TENSORS or (
            len(tensors) > 2 and sum(held.size for held in tensors.values()) > _MOST_HELD_BYTES
        ):
            del tensors[next(iter(tensors))]


_in_use = _SlicesInUse()


class ArraySlice(DecodedSlice):
    """A slice that is in memory already."""

    __slots__ = ("value",)

    def __init__(self, name: str, dtype: DType, start: Shape, value: Array) -> None:
        super().__init__(name, dtype, Box(start, value.shape))
        self.value = value

    @property
    def nbytes(self) -> int:
        if self.dtype.size:
            return self.value.nbytes
        return 4 + self.value.size + sum(map(len, self.value.flat))

    def decode(self) -> Array:
        return self.value

    def _decoded_for(self, wanted: int) -> Array:
        return self.value


def array_chunks(value: Array, dtype: DType, most_bytes: int) -> Iterator[Array]:
    if 0 < value.nbytes <= most_bytes:
        yield value.ravel()
        return
    for window in chunk_boxes(value.shape, dtype, most_bytes):
        yield window.view_of(value).ravel()


class LostSlice(StoredSlice):
    """A slice that is listed but cannot be read. The other slices stay usable."""

    __slots__ = ("_error",)

    def __init__(self, name: str, dtype: DType, box: Box, error: CheckpointError) -> None:
        super().__init__(name, dtype, box)
        self._error = error

    def check(self) -> None:
        raise self._error.with_traceback(None)
