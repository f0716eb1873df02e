"""How far apart two tensors are as a whole: their norms, their distance and their angle."""

import math
from dataclasses import dataclass

import numpy as np

from tfckpt.inspection.blocks import dot_products, norms
from tfckpt_formats.core.read_plan import Array

_SHORT = 4096  # For these a call costs more than its arithmetic, and BLAS starts no threads.
_LEAST_SQUARES, _MOST_SQUARES = 1e-280, 1e280


def _dot(a: Array, b: Array) -> float:
    return float(a.dot(b) if len(a) <= _SHORT else dot_products(a[None], b[None])[0])


@dataclass(slots=True)
class Distance:
    """It is gathered a piece at a time, as norms, whose squares might overflow."""

    norm_a: float = 0.0
    norm_b: float = 0.0
    apart: float = 0.0
    _cosine: float = 0.0

    @property
    def relative(self) -> float:
        return self.apart / self.norm_a if self.norm_a and self.apart < math.inf else math.inf

    @property
    def cosine(self) -> float | None:
        is_defined = self.norm_a and self.norm_b and self.apart < math.inf
        return max(-1.0, min(self._cosine, 1.0)) if is_defined else None

    def include(self, a: Array, b: Array, gaps: Array) -> None:
        """Take in two float64 vectors, and how far apart their elements are."""
        aa, bb, squares = _dot(a, a), _dot(b, b), _dot(gaps, gaps)
        if all(_LEAST_SQUARES < each < _MOST_SQUARES for each in (aa, bb, squares)):
            norm_a, norm_b = math.sqrt(aa), math.sqrt(bb)
            return self._join(norm_a, norm_b, math.sqrt(squares), _dot(a, b) / (norm_a * norm_b))
        a, b = (np.where(np.isfinite(each), each, 0) for each in (a, b))
        norm_a, norm_b, apart = (float(norms(each[None])[0]) for each in (a, b, gaps))
        cosine = _dot(a / norm_a, b / norm_b) if norm_a and norm_b else 0.0
        return self._join(norm_a, norm_b, apart, cosine)

    def include_same(self, values: Array) -> None:
        """Take in a float64 vector that both tensors have."""
        norm = float(norms(values[None])[0])
        if not math.isfinite(norm):
            norm = float(norms(np.where(np.isfinite(values), values, 0)[None])[0])
        self._join(norm, norm, 0.0, 1.0)

    def _join(self, norm_a: float, norm_b: float, apart: float, cosine: float) -> None:
        whole_a, whole_b = math.hypot(self.norm_a, norm_a), math.hypot(self.norm_b, norm_b)
        if whole_a and whole_b:
            self._cosine *= (self.norm_a / whole_a) * (self.norm_b / whole_b)
            self._cosine += cosine * (norm_a / whole_a) * (norm_b / whole_b)
        self.norm_a, self.norm_b, self.apart = whole_a, whole_b, math.hypot(self.apart, apart)
