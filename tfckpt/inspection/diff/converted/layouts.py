"""The ways in which a converter may cut a tensor and lay out its elements anew."""

from collections.abc import Iterator
from itertools import accumulate, permutations
from operator import mul
from typing import NamedTuple

from tfckpt_formats.core.boxes import Box, Shape, split_evenly
from tfckpt_formats.core.read_plan import Array

_MOST_RANK = 5
# An axis and a count: the gates of a recurrent layer, a joint query, key and value, two biases.
_CUTS = ((-1, 4), (-1, 3), (-1, 2), (0, 2))


class Piece(NamedTuple):
    box: Box
    steps: tuple[str, ...]


class Layout(NamedTuple):
    axes: Shape  # Of the tensor without its axes of length 1.
    steps: tuple[str, ...]

    def view_of(self, value: Array) -> Array:
        """The elements in their new order, though not yet in their new shape."""
        return value.reshape(squeezed(value.shape) or 1).transpose(self.axes)


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def pieces_of(shape: Shape) -> Iterator[Piece]:
    whole = Box.whole(shape)
    yield Piece(whole, ())
    cuts = dict.fromkeys((axis % len(shape), count) for axis, count in _CUTS if shape)
    for axis, count in cuts:
        if shape[axis] % count == 0 and whole.size > count:
            for number, box in enumerate(split_evenly(whole, count, axis), 1):
                yield Piece(box, (f"part {number} of {count} on axis {axis}",))


def layouts_between(old: Shape, new: Shape) -> Iterator[Layout]:
    """A reshape, and each transpose after which neighbouring axes can be joined to fit."""
    before, after = squeezed(old) or (1,), squeezed(new)
    as_it_is = tuple(range(len(before)))
    yield Layout(as_it_is, () if old == new else ("reshaped",))
    edges = set(accumulate(after, mul))
    steps = ("transposed",) if len(before) == len(after) else ("transposed", "reshaped")
    for axes in permutations(as_it_is) if len(before) <= _MOST_RANK and len(after) > 1 else ():
        if axes != as_it_is and edges <= set(accumulate((before[axis] for axis in axes), mul)):
            yield Layout(axes, steps)
