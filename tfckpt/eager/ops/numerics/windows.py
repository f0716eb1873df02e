"""Sliding windows over channels-last arrays of any rank: [batch, *space, channels]."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from tfckpt.eager.ops.numerics import Array

Ints = tuple[int, ...]


@dataclass(frozen=True)
class Windows:
    """Where the windows lie. Each field has one entry for each spatial axis."""

    space: Ints  # The size of the input.
    size: Ints
    strides: Ints
    dilations: Ints
    padding: tuple[tuple[int, int], ...]
    output: Ints

    @cached_property
    def is_padded(self) -> bool:
        return any(map(any, self.padding))

    @cached_property
    def padded_space(self) -> Ints:
        return tuple(n + sum(pads) for n, pads in zip(self.space, self.padding, strict=True))

    @cached_property
    def interior(self) -> tuple[slice, ...]:
        """The index of the input within its padded copy."""
        pairs = zip(self.space, self.padding, strict=True)
        return (slice(None), *(slice(before, before + n) for n, (before, _) in pairs))

    def pad(self, x: Array, fill: object = 0) -> Array:
        """`x` with its padding, contiguous."""
        if not self.is_padded:
            return np.ascontiguousarray(x)
        padded = np.empty((len(x), *self.padded_space, x.shape[-1]), x.dtype)
        padded[self.interior] = x
        for axis, (n, (before, _)) in enumerate(zip(self.space, self.padding, strict=True), 1):
            lead = (slice(None),) * axis
            padded[(*lead, slice(before))] = fill
            padded[(*lead, slice(before + n, None))] = fill
        return padded

    def view(self, padded: Array) -> Array:
        """Every window of a padded input, without a copy: [batch, *output, *size, channels]."""
        batch_step, *steps, channel_step = padded.strides
        shape = (len(padded), *self.output, *self.size, padded.shape[-1])
        between = map(int.__mul__, steps, self.strides)
        within = map(int.__mul__, steps, self.dilations)
        if 0 in shape:
            return np.empty(shape, padded.dtype)
        strides = (batch_step, *between, *within, channel_step)
        return np.ndarray(shape, padded.dtype, padded, 0, strides)

    def taps(self, padded: Array) -> Iterator[Array]:
        """For each position in a window, in order, a view of that element of every window."""
        view = self.view(padded)
        for position in itertools.product(*map(range, self.size)):
            index: tuple[Any, ...] = (..., *position, slice(None))
            yield view[index]

    def accumulate(self, parts: Iterator[Array], like: Array, channels: int) -> Array:
        """The transpose of `taps`: add one array for each tap into a new input."""
        padded = np.zeros((len(like), *self.padded_space, channels), like.dtype)
        for tap, part in zip(self.taps(padded), parts, strict=False):
            tap += part
        return padded[self.interior]


def place_axis(
    length: int, size: int, stride: int, dilation: int, padding: str | tuple[int, int]
) -> tuple[int, tuple[int, int]]:
    """The number of windows along one axis, and the padding before and after it."""
    reach = (size - 1) * dilation + 1
    if padding == "SAME":
        count = -(-length // stride)
        needed = max((count - 1) * stride + reach - length, 0)
        return count, (needed // 2, needed - needed // 2)
    pads = (0, 0) if isinstance(padding, str) else padding
    room = length + sum(pads) - reach + stride
    if room <= -stride:
        raise ValueError(f"a window of {reach} does not fit in a dimension of {length + sum(pads)}")
    return max(room, 0) // stride, pads


@lru_cache(maxsize=1024)
def place(
    space: Ints,
    size: Ints,
    strides: Ints,
    dilations: Ints,
    padding: tuple[str | tuple[int, int], ...],
) -> Windows:
    """Lay windows over `space`. An axis's padding is "SAME", "VALID" or (before, after)."""
    counts, pads = zip(*map(place_axis, space, size, strides, dilations, padding), strict=True)
    return Windows(space, size, strides, dilations, pads, counts)
