"""The arithmetic of `stats`, on blocks whose rows each belong to one tensor.

A large tensor is many blocks of one row, and many small tensors are one block. The first pass
finds each row's range. The second needs it: for the histogram's bins, and to sum in float64 from
an origin inside the range, so that a large offset cancels exactly.
"""

from __future__ import annotations

import numpy as np

from tfckpt.inspection.blocks import dot_products
from tfckpt_formats.core.read_plan import Array

BINS = 32
_SLOTS = BINS + 1  # The largest value falls just past the last bin.


def _count(mask: Array) -> Array | int:
    # Counting along an axis is ten times slower.
    return int(np.count_nonzero(mask)) if len(mask) == 1 else np.count_nonzero(mask, axis=1)


def _tally(bins: Array) -> Array:
    """How often each bin occurs in each row."""
    rows, length = bins.shape
    if rows > 1 or length % 2:
        numbered = bins + np.arange(rows)[:, None] * _SLOTS
        return np.bincount(numbered.reshape(-1), minlength=rows * _SLOTS).reshape(rows, _SLOTS)
    # Counting is the slowest step, and counting pairs halves it.
    first, second = bins.reshape(2, -1)
    pairs = np.bincount(first * _SLOTS + second, minlength=_SLOTS**2).reshape(_SLOTS, _SLOTS)
    return np.asarray(pairs.sum(axis=0) + pairs.sum(axis=1))[None]


class Extremes:
    """The first pass. `low` and `high` are of the finite values."""

    def __init__(self, rows: int) -> None:
        self.count = 0
        self.zeros, self.nan, self.inf = np.zeros((3, rows), np.int64)
        self.low = self.high = np.empty(0)

    def add(self, block: Array) -> None:
        low, high = block.min(axis=1), block.max(axis=1)
        if not (np.isfinite(low).all() and np.isfinite(high).all()):
            finite = np.isfinite(block)
            self.nan += _count(np.isnan(block))
            self.inf += _count(np.isinf(block))
            low = np.where(finite, block, np.inf).min(axis=1)
            high = np.where(finite, block, -np.inf).max(axis=1)
        self.zeros += _count(block == 0)
        self.low = np.minimum(self.low, low) if self.count else low
        self.high = np.maximum(self.high, high) if self.count else high
        self.count += block.shape[1]

    @property
    def finite(self) -> Array:
        return self.count - self.nan - self.inf


class Moments:
    """The second pass. Non-finite values are moved to the origin, and later taken out again."""

    def __init__(self, extremes: Extremes) -> None:
        self._count, self._finite = extremes.count, extremes.finite
        self._all_finite = bool((self._finite == self._count).all())
        low, high = (
            np.where(self._finite, end, 0)[:, None] for end in (extremes.low, extremes.high)
        )
        self._origin = np.clip(np.zeros_like(low), low, high)
        self._shifts = bool(self._origin.any())
        # Squares of float64 can overflow or vanish. A power of two scales them without rounding.
        largest = np.maximum(abs(low.astype(float)), abs(high.astype(float)))
        exponent = np.frexp(largest)[1]
        self._unit = np.ldexp(1.0, np.where(abs(exponent) > 200, exponent - 1, 0))
        self._scales = bool((self._unit != 1).any())
        self._first_edge = self._centred(low)
        width = self._centred(high) - self._first_edge
        self._bins_per_unit = np.divide(BINS, width, out=np.zeros_like(width), where=width > 0)
        self._counts = np.zeros((len(low), _SLOTS), np.int64)
        self._sum, self._squares = np.zeros((2, len(low)))

    def _centred(self, block: Array) -> Array:
        if self._shifts and block.dtype.kind != "f":  # float64 would round large integers.
            return np.asarray(block - self._origin, np.float64)
        values = block.astype(np.float64)
        if self._shifts:
            values -= self._origin
        if self._scales:
            values /= self._unit
        return values

    def _bins(self, values: Array) -> Array:
        values -= self._first_edge
        values *= self._bins_per_unit
        return values.astype(np.int16)

    def add(self, block: Array) -> None:
        if not self._all_finite:
            block = np.where(np.isfinite(block), block, self._origin)
        values = self._centred(block)
        self._sum += np.einsum("ij->i", values)
        self._squares += dot_products(values, values)
        self._counts += _tally(self._bins(values))

    def histograms(self) -> Array:
        moved = (self._count - self._finite)[:, None]
        counts: Array = self._counts - moved * _tally(self._bins(self._centred(self._origin)))
        counts[:, BINS - 1] += counts[:, BINS]
        return counts[:, :BINS]

    def mean_std_norm(self) -> tuple[Array, Array, Array]:
        unit, count = self._unit[:, 0], self._finite
        origin, mean = self._origin[:, 0].astype(np.float64) / unit, self._sum / count
        variance = np.maximum(self._squares / count - mean * mean, 0)
        squares = self._squares + origin * (2 * self._sum + count * origin)
        return (origin + mean) * unit, np.sqrt(variance) * unit, np.sqrt(squares) * unit
