"""The attributes of convolutions and pools, checked and reduced to the spatial axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfckpt.eager.core.limits import check_size
from tfckpt.eager.opdef.registry import Array
from tfckpt.eager.opdef.specs import Shape
from tfckpt.eager.ops.common.shape_rules import Dim, Dims, ranked
from tfckpt.eager.ops.numerics.windows import Windows, place, place_axis
from tfckpt_formats.dtypes import float32


def spatial(values: Sequence[int], data_format: str, what: str, rest: int = 1) -> tuple[int, ...]:
    """The spatial entries of an attribute whose batch and channel entries must be `rest`."""
    if len(values) != len(data_format):
        raise ValueError(f"{what} must have an entry for each of {data_format}")
    entries = dict(zip(data_format, values, strict=True))
    if (entries.pop("N"), entries.pop("C")) != (rest, rest) or min(values) < rest:
        raise ValueError(f"{what} must be {rest} for batch and channels, and no less elsewhere")
    return tuple(entries.values())


@dataclass(frozen=True)
class Layout:
    channels_first: bool
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: tuple[str | tuple[int, int], ...]
    size: tuple[int, ...]  # Of a pool's windows. A convolution's come from its filters.

    @classmethod
    def read(
        cls,
        data_format: str,
        strides: Sequence[int],
        padding: str,
        *,
        explicit: Sequence[int] = (),
        dilations: Sequence[int] | None = None,
        ksize: Sequence[int] | None = None,
    ) -> "Layout":
        steps = spatial(strides, data_format, "strides")
        pads: tuple[str | tuple[int, int], ...] = (padding,) * len(steps)
        if padding == "EXPLICIT":
            sides = (spatial(explicit[side::2], data_format, "each padding", 0) for side in (0, 1))
            pads = tuple(zip(*sides, strict=True))
        elif explicit:
            raise ValueError("explicit_paddings is only for the padding 'EXPLICIT'")
        gaps = (
            (1,) * len(steps) if dilations is None else spatial(dilations, data_format, "dilations")
        )
        size = () if ksize is None else spatial(ksize, data_format, "ksize")
        return cls(data_format[1] == "C", steps, gaps, pads, size)

    def to_last(self, x: Array) -> Array:
        return np.moveaxis(x, 1, -1) if self.channels_first else x

    def from_last(self, x: Array) -> Array:
        return np.moveaxis(x, -1, 1) if self.channels_first else x

    def split(self, shape: Shape, what: str = "the input") -> tuple[Any, tuple[Any, ...], Any]:
        """An image's batch size, space and channels."""
        dims = ranked(shape, len(self.strides) + 2, what)
        return (
            (dims[0], dims[2:], dims[1]) if self.channels_first else (dims[0], dims[1:-1], dims[-1])
        )

    def windows(self, shape: tuple[int, ...], size: tuple[int, ...] = ()) -> Windows:
        """The windows over an image of this channels-last shape."""
        windows = place(shape[1:-1], size or self.size, self.strides, self.dilations, self.padding)
        if windows.is_padded:  # Attributes alone can ask for any amount, with a small output.
            check_size((shape[0], *windows.padded_space, shape[-1]), float32)
        return windows

    def output_dims(self, batch: Dim, space: Dims, size: Dims, channels: Dim) -> Dims:
        counts: list[Dim] = []
        for axis, (length, taps) in enumerate(zip(space, size, strict=True)):
            steps = (self.strides[axis], self.dilations[axis], self.padding[axis])
            if self.padding[axis] == "SAME":
                taps = 1  # Any size gives the same count.
            unknown = length is None or taps is None
            counts.append(None if unknown else place_axis(length or 0, taps or 0, *steps)[0])
        return (batch, channels, *counts) if self.channels_first else (batch, *counts, channels)
