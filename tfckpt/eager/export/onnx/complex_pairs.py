"""Complex tensors, which ONNX runtimes lack, as their real and imaginary parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfckpt.eager.core.tensor import Tensor, unwrap, wrap
from tfckpt.eager.export.onnx.symbols import Compound
from tfckpt_formats import dtypes


class Pair(Compound):
    """The parts have the same shape."""

    def __init__(self, real: Tensor, imaginary: Tensor) -> None:
        self.real, self.imaginary = real, imaginary
        self._dtype = dtypes.complex128 if real.dtype is dtypes.float64 else dtypes.complex64

    @property
    def shape(self) -> Any:
        return self.real.shape

    @property
    def parts(self) -> list[Tensor]:
        return [self.real, self.imaginary]

    def rebuilt(self, parts: Sequence[Tensor], *alternatives: Any) -> Pair:
        return Pair(*parts)


def as_pair(z: Tensor) -> Pair:
    return z if isinstance(z, Pair) else Pair(wrap(unwrap(z).real), wrap(unwrap(z).imag))
