"""A stored tensor: a dtype, a shape and the slices that hold its elements. It holds no data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from tfckpt_formats.core.boxes import Box, BoxIndex, Flaw, Shape, find_flaw, is_one_run
from tfckpt_formats.core.quantization import Quantization
from tfckpt_formats.core.read_plan import Array, ReadPlan
from tfckpt_formats.core.slices import CHUNK_BYTES, ArraySlice, StoredSlice, allocate, chunk_boxes
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import CheckpointError, UnsupportedError
from tfckpt_formats.faults import Fault

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from tfckpt_formats.core.rows import RowReader


class StoredTensor:
    """A tensor in a checkpoint, as `reader[name]` gives it.

    Only indexing it, or making an array of it, reads data. It takes NumPy's indices: integers,
    slices, lists of ids and masks. Methods marked "Internal" are for tfckpt's own use.

    Attributes:
        name: The key that it is stored under.
        dtype: Its `DType`.
        shape: Its whole shape, however it is partitioned.
        path: The path of its checkpoint, for messages.
        ndim: The number of its axes.
        size: The number of its elements.

    Raises:
        BadIndexError: An index does not fit the shape. This is an `IndexError` too.
        DataLossError: The part that is read is damaged.
        UnsupportedError: Its dtype has no NumPy value.

    Example:
        >>> stored = tfckpt.load_checkpoint("sample_checkpoints/v2")["embedding"]
        >>> stored
        <StoredTensor 'embedding': float32 [100, 16] in 4 slices>
        >>> stored[20:30, ::2].shape, stored[[7, 99, 7]].shape, np.asarray(stored).shape
        ((10, 8), (3, 16), (100, 16))
    """

    __slots__ = ("_index", "_partitioned", "_rows", "_slices", "dtype", "name", "path", "shape")

    def __init__(
        self,
        name: str,
        dtype: DType,
        shape: Shape,
        slices: Sequence[StoredSlice],
        path: str = "",
        partitioned: bool = False,
    ) -> None:
        self.name, self.dtype, self.shape = name, dtype, shape
        self.path = path
        self._slices, self._partitioned = slices, partitioned

    @property
    def slices(self) -> Sequence[StoredSlice]:
        """The stored boxes, in saving order. Each has a `start` and a `shape`."""
        return self._slices

    @property
    def partitioned(self) -> bool:
        """Whether it is stored as slices, even if as only one."""
        slices = self.slices
        return self._partitioned or len(slices) != 1 or slices[0].shape != self.shape

    @property
    def boxes(self) -> list[Box]:
        """The `Box` of each of its slices."""
        return [part.box for part in self.slices]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        """Its size in memory; for strings and variants, as stored."""
        return self.size * self.dtype.size or sum(part.nbytes for part in self.slices)

    @property
    def quantization(self) -> Quantization | None:
        """What its stored numbers stand for, if a TFLite, TF.js or ONNX model has it quantized."""
        return None

    def renamed(self, name: str) -> StoredTensor:
        """Internal: the same tensor under another name."""
        return StoredTensor(name, self.dtype, self.shape, self.slices, self.path, self.partitioned)

    def holding(self, slices: Sequence[StoredSlice], dtype: DType | None = None) -> StoredTensor:
        """Internal: a tensor of the same name and shape, with other slices."""
        dtype = dtype or self.dtype
        return StoredTensor(self.name, dtype, self.shape, slices, self.path, self.partitioned)

    def flaw(self) -> Flaw | None:
        """Internal: a hole or an overlap among its slices, if there is one."""
        return self._layout()[0] if self.partitioned else None

    def _layout(self) -> tuple[Flaw | None, BoxIndex | None]:
        if not hasattr(self, "_index"):
            boxes = self.boxes
            index = BoxIndex(boxes) if boxes and self.shape else None
            sound = index is not None and index.are_stripes_of(self.shape)
            self._index = None if sound else find_flaw(Box.whole(self.shape), boxes), index
        return self._index

    def _flaw_error(self, flaw: Flaw) -> CheckpointError:
        if flaw.covering:
            kind, remedy = "overlap", "Save it again, with each element in one slice"
        else:
            kind, remedy = "hole", "If workers saved it apart, unite them with `tfckpt merge`"
        return Fault(kind, self.path or "checkpoint", str(flaw), (self.name,), remedy).error()

    def require_covered(self) -> None:
        """Internal: raise if its slices have a hole or an overlap."""
        if self.partitioned and (flaw := self.flaw()):
            raise self._flaw_error(flaw)

    def _require_values(self) -> None:
        if not self.dtype.is_numpy_compatible:
            raise UnsupportedError(
                f"{self.path}: tensor {self.name!r} is a {self.dtype}, which has no NumPy value. "
                "It can only be listed, left out, or copied to another V2 checkpoint."
            )

    def _parts(self, window: Box) -> list[tuple[StoredSlice, Box]]:
        """The slices that hold a window, each with its share of it, checked for soundness."""
        self._require_values()
        slices = self.slices
        if not self.partitioned:
            slices[0].check()
            return [(slices[0], window)] if window.size else []
        flaw, index = self._layout()
        near = [slices[position] for position in index.near(window)] if index else slices
        if flaw and not flaw.covering:
            flaw = find_flaw(window, [part.box for part in near])
        if flaw:
            raise self._flaw_error(flaw)
        parts = [(part, common) for part in near if (common := part.box.intersection(window))]
        for part, _ in parts:
            part.check()
        return parts

    def check(self, window: Box | None = None) -> None:
        """Internal: raise for whatever can be known to spoil a read without reading."""
        self._parts(window or Box.whole(self.shape))

    def plan_read(self, plan: ReadPlan, window: Box | None = None) -> Array:
        """Internal: an array that will hold a window, or all of it, once the plan has run."""
        window = window or Box((0,) * len(self.shape), self.shape)
        parts = self._parts(window)
        out = allocate(window.shape, self.dtype, self.name)
        self._plan_parts(plan, parts, out, window)
        return out

    def plan_read_into(self, plan: ReadPlan, out: Array, window: Box) -> None:
        """Internal: as `plan_read`, into an array that exists."""
        self._plan_parts(plan, self._parts(window), out, window)

    @staticmethod
    def _plan_parts(
        plan: ReadPlan, parts: list[tuple[StoredSlice, Box]], out: Array, window: Box
    ) -> None:
        for part, common in parts:
            if common is window:
                part.plan_read(plan, out, window.start)
            else:
                target = common.relative_to(window.start).view_of(out)
                part.plan_read(plan, target, common.relative_to(part.start).start)

    def read(self, window: Box | None = None) -> Array:
        """Read the tensor, or a box of it.

        Args:
            window: The box to read. By default, all of it.

        Returns:
            A new array. Strings are `bytes` in an array of objects.

        Raises:
            DataLossError: A slice that the window touches is damaged or missing.
        """
        plan = ReadPlan()
        out = self.plan_read(plan, window)
        plan.run()
        return out

    def chunks(self, most_bytes: int = CHUNK_BYTES) -> Iterator[Array]:
        """Read it piece by piece, in little memory.

        Args:
            most_bytes: About the largest size of a piece.

        Yields:
            Its elements in C order, as contiguous vectors. A checksum is judged at the end of its
            slice, so trust none until the last has come.
        """
        self._require_values()
        self.require_covered()
        if all(is_one_run(part.shape, self.shape) for part in self.slices):
            for part in sorted(self.slices, key=attrgetter("start")):
                yield from part.chunks(most_bytes)
        else:
            for window in chunk_boxes(self.shape, self.dtype, most_bytes):
                yield self.read(window).reshape(-1)

    def row_reader(self) -> RowReader:
        """Internal: what reads its scattered rows."""
        if not hasattr(self, "_rows"):
            from tfckpt_formats.core.rows import RowReader  # It needs NumPy.

            self._rows = RowReader(self)
        return self._rows

    def __getitem__(self, index: Any) -> Any:
        from tfckpt_formats.core.indexing import select

        return select(self, index)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError(f"tensor {self.name!r} is on disk, so an array of it is a copy")
        value = self.read()
        return value if dtype is None else value.astype(dtype, copy=False)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"tensor {self.name!r} is a scalar, and has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        parts = f" in {len(self.slices)} slices" if len(self.slices) > 1 else ""
        return f"<StoredTensor {self.name!r}: {self.dtype} {list(self.shape)}{parts}>"


class ArrayTensor(StoredTensor):
    """An array in memory. A save may make 100,000 of these, so its one slice is made on demand."""

    __slots__ = ("value",)

    def __init__(self, name: str, dtype: DType, value: Array) -> None:
        self.name, self.dtype, self.shape, self.value = name, dtype, value.shape, value
        self.path, self._slices = "", ()

    @property
    def slices(self) -> Sequence[StoredSlice]:
        if not self._slices:
            self._slices = (ArraySlice(self.name, self.dtype, (0,) * self.ndim, self.value),)
        return self._slices

    @property
    def partitioned(self) -> bool:
        return False


class WindowSlice(StoredSlice):
    """A box of another tensor: how a tensor gets new partitions without being read."""

    __slots__ = ("_origin", "_source")

    def __init__(self, source: StoredTensor, box: Box, origin: Shape | None = None) -> None:
        """`origin` is where the box starts in the source, if not at the same place."""
        super().__init__(source.name, source.dtype, box)
        self._source, self._origin = source, box.start if origin is None else origin

    def check(self) -> None:
        self._source.check(Box(self._origin, self.shape))

    def plan_read(self, plan: ReadPlan, out: Array, start: Shape) -> None:
        self._source.plan_read_into(plan, out, Box(start, out.shape).moved_by(self._origin))

    def chunks(self, most_bytes: int = CHUNK_BYTES) -> Iterator[Array]:
        if self.shape == self._source.shape:
            yield from self._source.chunks(most_bytes)
        elif self.dtype.size:
            for window in chunk_boxes(self.shape, self.dtype, most_bytes):
                yield self._source.read(window.moved_by(self._origin)).reshape(-1)
        elif self.box.size:  # Strings decode whole, so each further window would start over.
            yield self.read().reshape(-1)
