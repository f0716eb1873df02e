"""Arithmetic on boxes of elements: intersect, cover, overlap, cut. It knows no files."""

import os
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from math import prod
from operator import add, le, sub
from typing import Any, NamedTuple, Self, TypeAlias

Shape: TypeAlias = tuple[int, ...]


class Box(NamedTuple):
    """A rectangular part of a tensor. Methods marked "Internal" are for tfckpt's own use.

    Attributes:
        start: The position of its first element, along each axis.
        shape: Its length along each axis.
        stop: The position just past its last element.
        size: The number of its elements.

    Example:
        >>> box = tfckpt.Box(start=(25, 0), shape=(25, 16))
        >>> print(box)
        [25:50, 0:16]
        >>> np.zeros((100, 16))[box.index].shape
        (25, 16)
    """

    start: Shape
    shape: Shape

    @classmethod
    def whole(cls, shape: Shape) -> Self:
        """Internal: the box of a whole tensor."""
        return cls((0,) * len(shape), shape)

    @property
    def stop(self) -> Shape:
        return tuple(map(add, self.start, self.shape))

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def index(self) -> tuple[slice, ...]:  # type: ignore[override]
        """The NumPy index of this box."""
        return tuple(map(slice, self.start, self.stop))

    def view_of(self, array: Any) -> Any:
        """Internal: this box of an array: a view, even at rank 0."""
        return array[*self.index, ...]

    def relative_to(self, origin: Shape) -> "Box":
        """Internal: this box, counted from an origin."""
        return Box(tuple(map(sub, self.start, origin)), self.shape)

    def moved_by(self, offset: Shape) -> "Box":
        """Internal: this box, shifted."""
        return Box(tuple(map(add, self.start, offset)), self.shape)

    def along(self, axis: int, start: int, length: int) -> "Box":
        """Internal: this box with another extent on one axis."""
        return Box(
            (*self.start[:axis], start, *self.start[axis + 1 :]),
            (*self.shape[:axis], length, *self.shape[axis + 1 :]),
        )

    def intersection(self, other: "Box") -> "Box | None":
        """Internal: the elements in both boxes, if there are any."""
        start = tuple(map(max, self.start, other.start))
        shape = tuple(map(sub, map(min, self.stop, other.stop), start))
        return Box(start, shape) if min(shape, default=1) > 0 else None

    def fits(self, shape: Shape) -> bool:
        """Internal: whether it lies within a tensor of this shape."""
        return (
            len(self.start) == len(self.shape) == len(shape)
            and min((0, *self.start, *self.shape)) == 0
            and all(map(le, map(add, self.start, self.shape), shape))
        )

    def __str__(self) -> str:
        return f"[{', '.join(f'{axis.start}:{axis.stop}' for axis in self.index)}]"


class Flaw(NamedTuple):
    """A place that is not covered exactly once."""

    place: Box
    covering: list[Box]  # None for a hole, several for an overlap.

    def __str__(self) -> str:
        if not self.covering:
            return f"its slices leave a hole at {self.place}"
        return f"its slices {self.covering[0]} and {self.covering[1]} overlap"


def find_flaw(region: Box, boxes: Sequence[Box]) -> Flaw | None:
    """A hole or overlap among the boxes within a region, found by halving it."""
    if not region.size or _tile(region, boxes):
        return None
    for axis in range(len(region.shape)):
        while True:
            boxes = [box for box in boxes if box.intersection(region)]
            low, high = region.start[axis], region.stop[axis]
            edges = {edge for box in boxes for edge in (box.start[axis], box.stop[axis])}
            inner = sorted(edge for edge in edges if low < edge < high)
            if not inner:
                break
            cut = inner[len(inner) // 2]
            lower = region.along(axis, low, cut - low)
            region = region.along(axis, cut, high - cut) if _tile(lower, boxes) else lower
    return Flaw(region, list(boxes))


def _tile(region: Box, boxes: Sequence[Box]) -> bool:
    """Whether the boxes cover each element of the region once, in time linear in their number.

    Move every edge to a random coordinate. The volumes of a tiling still add up to the region's,
    while holes and overlaps cancel only by a chance of about rank / 2^64.
    """
    moved: dict[tuple[int, int], int] = defaultdict(lambda: int.from_bytes(os.urandom(8)))

    def volume(box: Box | None) -> int:
        if box is None:
            return 0
        edges = enumerate(zip(box.start, box.stop, strict=True))
        return prod(moved[axis, stop] - moved[axis, start] for axis, (start, stop) in edges)

    return sum(volume(box.intersection(region)) for box in boxes) == volume(region)


class _Intervals:
    """Numbered intervals on one axis, searched by bisection.

    Those of about the same length are kept together, so a long one widens no search for short ones.
    """

    def __init__(self) -> None:
        self._starts: dict[int, list[int]] = defaultdict(list)  # By a bound on the length.
        self._numbers: dict[int, list[int]] = defaultdict(list)

    def add(self, start: int, length: int, number: int) -> None:
        bound = 1 << (length - 1).bit_length()
        at = bisect_right(self._starts[bound], start)
        self._starts[bound].insert(at, start)
        self._numbers[bound].insert(at, number)

    def _places(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        for bound, starts in self._starts.items():
            yield bound, bisect_right(starts, start - bound), bisect_left(starts, stop)

    def count_near(self, start: int, stop: int) -> int:
        return sum(last - first for _, first, last in self._places(start, stop))

    def near(self, start: int, stop: int) -> list[int]:
        """The numbers of all that meet this interval, and perhaps of some more."""
        places = self._places(start, stop)
        return [n for bound, first, last in places for n in self._numbers[bound][first:last]]


class BoxIndex:
    """Finds the boxes near a window without looking at all of them. Needs rank 1 or more."""

    def __init__(self, boxes: Sequence[Box]) -> None:
        self._boxes = boxes
        starts_by_axis = list(zip(*(box.start for box in boxes), strict=True))
        self._axis = max(range(len(starts_by_axis)), key=lambda a: len(set(starts_by_axis[a])))
        starts = starts_by_axis[self._axis]
        self._order = sorted(range(len(boxes)), key=starts.__getitem__)
        self._intervals = _Intervals()
        for position in self._order:
            self._intervals.add(starts[position], boxes[position].shape[self._axis], position)

    def are_stripes_of(self, shape: Shape) -> bool:
        """Whether the boxes tile a shape along one axis, which is the usual case.

        For 10,000 slices, that proves a tensor covered six times as fast as `find_flaw` does.
        """
        axis, end = self._axis, 0
        others = shape[:axis], shape[axis + 1 :]
        for position in self._order:
            start, size = self._boxes[position]
            if start[axis] != end or (size[:axis], size[axis + 1 :]) != others:
                return False
            end += size[axis]
        return end == shape[axis]

    def near(self, window: Box) -> list[int]:
        """The positions of all boxes that meet the window, and perhaps of some more."""
        near = self._intervals.near(window.start[self._axis], window.stop[self._axis])
        return sorted(near, key=lambda position: self._boxes[position].start)


class DisjointBoxes:
    """Boxes that come one by one, in any order, and are searched without looking at all."""

    def __init__(self, rank: int) -> None:
        self._boxes: list[Box] = []
        self._axes = [_Intervals() for _ in range(rank)]

    def add(self, box: Box) -> None:
        for axis, start, length in zip(self._axes, box.start, box.shape, strict=True):
            axis.add(start, length, len(self._boxes))
        self._boxes.append(box)

    def overlapping(self, box: Box) -> Box | None:
        near: Iterable[Box] = self._boxes  # At rank 0.
        if searches := list(zip(self._axes, box.start, box.stop, strict=True)):
            axis, start, stop = min(searches, key=lambda search: _Intervals.count_near(*search))
            near = (self._boxes[number] for number in axis.near(start, stop))
        return next((other for other in near if other.intersection(box)), None)


def cut_in_order(box: Box, most: int) -> Iterator[Box]:
    """Boxes of at most `most` elements that follow each other in the C order of `box`."""
    if box.size <= most:
        if box.size:
            yield box
        return
    axis = next(a for a in range(len(box.shape)) if prod(box.shape[a + 1 :]) <= most)
    inner = box.shape[axis + 1 :]
    step, stop = most // prod(inner), box.stop[axis]
    for outer in product(*map(range, box.start[:axis], box.stop[:axis])):
        for start in range(box.start[axis], stop, step):
            shape = (*(1,) * axis, min(step, stop - start), *inner)
            yield Box((*outer, start, *box.start[axis + 1 :]), shape)


def is_one_run(part: Shape, whole: Shape) -> bool:
    """Whether a box of shape `part` is consecutive elements of an array of shape `whole`."""
    first = next((axis for axis, size in enumerate(part) if size != 1), len(part))
    return part[first + 1 :] == whole[first + 1 :]


def split_evenly(box: Box, count: int, axis: int) -> list[Box]:
    """Parts as TensorFlow's partitioners size them: the first ones take the remainder."""
    size, larger = divmod(box.shape[axis], count)
    return [
        box.along(axis, box.start[axis] + part * size + min(part, larger), size + (part < larger))
        for part in range(count)
    ]
