"""Lazy changes of layout. Each gives a tensor of one slice, and reads nothing until it is read."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from math import prod

import numpy as np

from tfckpt_formats.core.boxes import Box, Shape, cut_in_order
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slices import CHUNK_BYTES, ComputedSlice, DecodedSlice, chunk_boxes
from tfckpt_formats.core.stored_tensor import StoredTensor, WindowSlice
from tfckpt_formats.dtypes import DType

# A row of a transposed tensor is spread over all of the source, so each read is a pass over it.
_BAND_BYTES = 32 << 20
_STRIP_ROWS = 64  # Of the source, copied together: their cache lines stay until they are used up.
_PADDING = 16  # Elements.


def unpartitioned(tensor: StoredTensor) -> StoredTensor:
    return _window(tensor, Box.whole(tensor.shape)) if tensor.partitioned else tensor


def transposed(tensor: StoredTensor, axes: Sequence[int]) -> StoredTensor:
    part = _TransposedSlice(tensor, tuple(axes))
    return StoredTensor(tensor.name, tensor.dtype, part.shape, [part], tensor.path)


def reshaped(tensor: StoredTensor, shape: Shape) -> StoredTensor:
    assert prod(shape) == tensor.size
    if shape == tensor.shape:
        return tensor
    return StoredTensor(
        tensor.name, tensor.dtype, shape, [_ReshapedSlice(tensor, shape)], tensor.path
    )


def split(tensor: StoredTensor, sizes: Sequence[int], axis: int = 0) -> list[StoredTensor]:
    assert sum(sizes) == tensor.shape[axis]
    whole, starts = Box.whole(tensor.shape), accumulate(sizes, initial=0)
    return [_window(tensor, whole.along(axis, next(starts), size)) for size in sizes]


def concatenated(tensors: Sequence[StoredTensor], axis: int = 0) -> StoredTensor:
    first, sizes = tensors[0], [tensor.shape[axis] for tensor in tensors]
    whole, starts = Box.whole(first.shape).along(axis, 0, sum(sizes)), accumulate(sizes, initial=0)
    parts = [
        WindowSlice(tensor, whole.along(axis, next(starts), tensor.shape[axis]), whole.start)
        for tensor in tensors
    ]
    return unpartitioned(StoredTensor(first.name, first.dtype, whole.shape, parts, first.path))


def filled(dtype: DType, shape: Shape, value: float) -> StoredTensor:
    return _computed("", dtype, shape, lambda window: np.full(window.shape, value, dtype.numpy))


def derived(tensor: StoredTensor, shape: Shape, function: Callable[[Array], Array]) -> StoredTensor:
    """A function of the whole tensor, for changes that no window can be computed alone for."""
    part = _DerivedSlice(tensor, shape, function)
    return StoredTensor(tensor.name, tensor.dtype, shape, [part], tensor.path)


def _computed(name: str, dtype: DType, shape: Shape, fetch: Callable[[Box], Array]) -> StoredTensor:
    return StoredTensor(name, dtype, shape, [ComputedSlice(name, dtype, Box.whole(shape), fetch)])


def _window(tensor: StoredTensor, box: Box) -> StoredTensor:
    part = WindowSlice(tensor, Box.whole(box.shape), box.start)
    return StoredTensor(tensor.name, tensor.dtype, box.shape, [part], tensor.path)


class _DerivedSlice(DecodedSlice):
    __slots__ = ("_function", "_source")

    def __init__(
        self, source: StoredTensor, shape: Shape, function: Callable[[Array], Array]
    ) -> None:
        super().__init__(source.name, source.dtype, Box.whole(shape))
        self._source, self._function = source, function

    def decode(self) -> Array:
        return np.asarray(self._function(self._source.read()), self.dtype.numpy, order="C")


class _RearrangedSlice(ComputedSlice):
    """The elements of another tensor, in other places."""

    __slots__ = ("_source",)
    is_slow = True

    def __init__(self, source: StoredTensor, shape: Shape, fetch: Callable[[Box], Array]) -> None:
        super().__init__(source.name, source.dtype, Box.whole(shape), fetch)
        self._source = source

    def check(self) -> None:
        self._source.check()


class _TransposedSlice(_RearrangedSlice):
    __slots__ = ()

    def __init__(self, source: StoredTensor, axes: Shape) -> None:
        shape = tuple(source.shape[axis] for axis in axes)
        super().__init__(source, shape, partial(_read_transposed, source, axes))

    def chunks(self, most_bytes: int = CHUNK_BYTES) -> Iterator[Array]:
        for band in chunk_boxes(self.shape, self.dtype, _BAND_BYTES):
            view = self._fetch(band)
            for window in chunk_boxes(band.shape, self.dtype, most_bytes):
                yield _contiguous(view[window.index]).reshape(-1)


def _read_transposed(source: StoredTensor, axes: Shape, window: Box) -> Array:
    places = [axes.index(axis) for axis in range(len(axes))]
    start, shape = (tuple(extent[place] for place in places) for extent in window)
    return source.read(Box(start, shape)).transpose(axes)


def _contiguous(view: Array) -> Array:
    """A copy in C order. NumPy's own goes down whole columns, and misses the cache at each step."""
    if view.flags.c_contiguous:
        return view
    out = np.empty(view.shape, view.dtype)
    *others, rows = view.shape
    # Rows that lie a round number of bytes apart evict each other, so pad them on the way.
    padded = np.empty((min(rows, _STRIP_ROWS), prod(others) + _PADDING), view.dtype)
    staged = np.moveaxis(padded[:, :-_PADDING].reshape(-1, *others), 0, -1)
    for first in range(0, rows, _STRIP_ROWS):
        strip = staged[..., : rows - first]
        strip[...] = view[..., first : first + _STRIP_ROWS]
        out[..., first : first + _STRIP_ROWS] = strip
    return out


class _ReshapedSlice(_RearrangedSlice):
    __slots__ = ()

    def __init__(self, source: StoredTensor, shape: Shape) -> None:
        super().__init__(source, shape, partial(_read_reshaped, source, shape))

    def chunks(self, most_bytes: int = CHUNK_BYTES) -> Iterator[Array]:
        return self._source.chunks(most_bytes)


def _read_reshaped(source: StoredTensor, shape: Shape, window: Box) -> Array:
    """Read the runs of consecutive elements that the window lies in, and keep its part of each."""
    out = np.empty(window.shape, source.dtype.numpy)
    outer = next((axis + 1 for axis, size in enumerate(window.shape) if size > 1), len(shape))
    rows = Box(
        (*window.start[:outer], *(0 for _ in shape[outer:])), window.shape[:outer] + shape[outer:]
    )
    for run in cut_in_order(rows, CHUNK_BYTES // source.dtype.size):
        if wanted := run.intersection(window):
            first = sum(index * prod(shape[axis + 1 :]) for axis, index in enumerate(run.start))
            boxes = _boxes_of_run(source.shape, first, first + run.size)
            values = np.concatenate([source.read(box) for box in boxes], axis=None)
            kept = values.reshape(run.shape)[wanted.relative_to(run.start).index]
            out[wanted.relative_to(window.start).index] = kept
    return out


def _boxes_of_run(shape: Shape, start: int, stop: int) -> Iterator[Box]:
    """The boxes that hold elements `start` to `stop` of an array, counted in C order."""
    if not shape:
        yield Box.whole(shape)
        return
    row = prod(shape[1:])
    while start < stop:
        index, offset = divmod(start, row)
        if not offset and (rows := (stop - start) // row):
            yield Box.whole(shape).along(0, index, rows)
            start += rows * row
        else:
            end = min(row, stop - index * row)
            for box in _boxes_of_run(shape[1:], offset, end):
                yield Box((index, *box.start), (1, *box.shape))
            start = index * row + end
