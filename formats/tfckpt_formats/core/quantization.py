"""What the stored numbers of a quantized tensor stand for. `quantized.py` applies it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from tfckpt_formats import dtypes
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.dtypes import DType


class Quantization:
    """What the stored numbers of a tensor stand for: `(stored - zero_point) * scale + offset`.

    `tensor.quantization` gives it, and `str` of it tells it in a few words.

    Attributes:
        scheme: "tensor" for one scale, "axis" for one at each position of `axis`, "block" for one
            in each `block_size` elements along `axis`, "cast" for floats that are only stored
            narrower, or "unknown" for a kind that tfckpt cannot undo.
        dtype: The `DType` of the values that it stands for.
        axis, block_size: As `scheme` says, or None.
        scale, zero_point: Arrays, read on first use. They are None for "cast" and "unknown".
        offset: Zero, except in TF.js, which has it in place of a zero point.

    Example:
        >>> model = tfckpt.load_checkpoint("sample_checkpoints/model.tflite")
        >>> found = model["tfl.pseudo_qconst3"].quantization
        >>> found.scheme, found.axis, found.scale.shape
        ('axis', 0, (32,))
    """

    def __init__(
        self,
        scheme: str,
        dtype: DType = dtypes.float32,
        *,
        read_scale: Callable[[], Array] | None = None,
        read_zero_point: Callable[[], Array] | None = None,
        axis: int | None = None,
        block_size: int | None = None,
        offset: float = 0.0,
    ) -> None:
        self.scheme, self.dtype = scheme, dtype
        self.axis, self.block_size, self.offset = axis, block_size, offset
        self._read_scale, self._read_zero_point = read_scale, read_zero_point

    @cached_property
    def scale(self) -> Array | None:
        return self._read_scale() if self._read_scale else None

    @cached_property
    def zero_point(self) -> Array | None:
        import numpy as np

        if self._read_zero_point:
            return self._read_zero_point()
        return None if self.scale is None else np.zeros(self.scale.shape, np.int8)

    def __str__(self) -> str:
        if self.scheme == "axis":
            return f"per channel on axis {self.axis}"
        if self.scheme == "block":
            return f"per block of {self.block_size} on axis {self.axis}"
        if self.scale is None or self.zero_point is None:
            return f"cast from {self.dtype}" if self.scheme == "cast" else "of an unknown kind"
        if self.offset:
            return f"scale {self.scale.item(0):.6g}, offset {self.offset:.6g}"
        zero = self.zero_point.item(0) if self.zero_point.size else 0
        return f"scale {self.scale.item(0):.6g}, zero point {zero:g}"

    def __repr__(self) -> str:
        return f"<Quantization {self}>"
