"""Tensors whose stored numbers stand for others, as in TFLite, TF.js and ONNX files."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Self

from tfckpt_formats.core.boxes import Box, Shape
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.extras import Extra, not_kept
from tfckpt_formats.core.quantization import Quantization
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slices import ComputedSlice
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import InvalidArgumentError, UnsupportedError, option, some_of
from tfckpt_formats.faults import Fault


class QuantizedTensor(StoredTensor):
    """A rename keeps its quantization. An edit of its values gives a plain tensor."""

    __slots__ = ("_quantization",)

    def __init__(self, stored: StoredTensor, quantization: Quantization) -> None:
        super().__init__(stored.name, stored.dtype, stored.shape, stored.slices, stored.path)
        self._quantization = quantization

    @property
    def quantization(self) -> Quantization:
        return self._quantization

    def renamed(self, name: str) -> StoredTensor:
        return QuantizedTensor(super().renamed(name), self._quantization)


@dataclass(frozen=True)
class Scales(Extra):
    """Names the tensors that mean nothing without their scales, which no format writes."""

    names: tuple[str, ...]

    def describe(self) -> str:
        return f"the quantization of {some_of(self.names, 3)}" if self.names else ""

    def notes_if_lost(self, result: Checkpoint) -> list[str]:
        left = Scales(tuple(name for name in self.names if name in result.tensors))
        flag = option("--dequantize", "dequantize=True")
        advice = f"Their numbers are written as stored; {flag} gives the values they stand for."
        return [f"{note} {advice}" for note in not_kept(left.describe())]

    def renamed(self, names: Mapping[str, str]) -> Self:
        return replace(self, names=tuple(names[name] for name in self.names if name in names))

    def united(self, other: Self) -> list[Extra]:
        return [Scales(tuple(dict.fromkeys(self.names + other.names)))]


def mark_quantized(checkpoint: Checkpoint, found: Mapping[str, Quantization]) -> Checkpoint:
    """For a reader, once it has listed the tensors as they are stored."""
    for name, quantization in found.items():
        checkpoint.tensors[name] = QuantizedTensor(checkpoint.tensors[name], quantization)
    scaled = tuple(name for name, each in found.items() if each.scheme != "cast")
    return checkpoint.carrying(Scales(scaled)) if scaled else checkpoint


def dequantized(checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint with the values that its quantized tensors stand for."""
    tensors = checkpoint.tensors
    scaled = (checkpoint.extra(Scales) or Scales(())).names
    if edited := [name for name in scaled if name in tensors and not tensors[name].quantization]:
        raise InvalidArgumentError(
            f"{checkpoint.path}: an edit has changed the stored numbers of {some_of(edited, 3)}, "
            "so their scales no longer apply. Dequantize before any other edit."
        )
    if not any(tensor.quantization for tensor in tensors.values()):
        return checkpoint
    result = checkpoint.holding(map(real_values, tensors.values()))
    result.extras = tuple(extra for extra in result.extras if not isinstance(extra, Scales))
    return result


def real_values(tensor: StoredTensor) -> StoredTensor:
    """The tensor that a quantized one stands for. Any other stands for itself."""
    if (quantization := tensor.quantization) is None:
        return tensor
    return tensor.holding([_DequantizedSlice(tensor, quantization)], quantization.dtype)


def steps_in(tensor: StoredTensor, window: Box) -> Array | None:
    """The distance between neighbouring values that a window can hold, if that is even."""
    quantization = tensor.quantization
    if quantization is None or quantization.scale is None or tensor.dtype.is_floating:
        return None
    return abs(_spread(quantization.scale, tensor, quantization, window))


class _DequantizedSlice(ComputedSlice):
    __slots__ = ("_quantization", "_source")
    is_slow = True

    def __init__(self, source: StoredTensor, quantization: Quantization) -> None:
        super().__init__(source.name, quantization.dtype, Box.whole(source.shape), self._window)
        self._source, self._quantization = source, quantization

    def check(self) -> None:
        self._source.check()
        if self._quantization.scheme == "unknown":
            raise UnsupportedError(
                f"{self._source.path}: tensor {self.name!r}: tfckpt cannot undo its kind of "
                f"quantization. Leave it out with {option('--exclude', 'exclude=')}, "
                "or read it as it is stored."
            )

    def _window(self, window: Box) -> Array:
        import numpy as np

        source, quantization = self._source, self._quantization
        stored, scale, zero_point = source.read(window), quantization.scale, quantization.zero_point
        if scale is None or zero_point is None:
            return stored.astype(self.dtype.numpy)
        # The result is rounded once, as the formats' own runtimes do. Often float32 is enough.
        is_narrow = stored.itemsize <= 2 and scale.itemsize <= 4 and not quantization.offset
        values: Array = stored.astype(np.float32 if is_narrow else np.float64)
        with np.errstate(all="ignore"):
            values -= _spread(zero_point, source, quantization, window).astype(values.dtype)
            values *= _spread(scale, source, quantization, window).astype(values.dtype)
            if quantization.offset:
                values += quantization.offset
            if self.dtype.is_integer:
                values = np.floor(values + 0.5)
            return np.asarray(values).astype(self.dtype.numpy, copy=False)


def _spread(numbers: Array, tensor: StoredTensor, quantization: Quantization, window: Box) -> Array:
    """The scales or zero points of a window, in a shape that broadcasts to it."""
    import numpy as np

    if numbers.size == 1:
        return numbers.reshape(())
    grid, axis = _grid(tensor.shape, quantization), quantization.axis
    if axis is None or grid is None or numbers.size != prod(grid):
        cause = f"its {numbers.size:,} scales or zero points do not fit {list(tensor.shape)}"
        raise Fault("entry", tensor.path, cause, (tensor.name,)).error()
    index: list[slice | Array] = [
        part if size > 1 else slice(None) for part, size in zip(window.index, grid, strict=True)
    ]
    index[axis] = np.arange(window.start[axis], window.stop[axis]) // (quantization.block_size or 1)
    return numbers.reshape(grid)[tuple(index)]


def _grid(shape: Shape, quantization: Quantization) -> Shape | None:
    """How many scales there are along each axis."""
    axis, block_size = quantization.axis, quantization.block_size
    if axis is None or not 0 <= axis < len(shape):
        return None
    if block_size:
        return (*shape[:axis], -(-shape[axis] // block_size), *shape[axis + 1 :])
    return tuple(size if each == axis else 1 for each, size in enumerate(shape))
