"""How well some expected values account for a tensor of the converted model."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

from tfckpt.inspection.diff.compare_values import Tolerance
from tfckpt_formats.core.quantized import real_values, steps_in
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slices import CHUNK_BYTES, chunk_boxes
from tfckpt_formats.core.stored_tensor import StoredTensor

_PROBE_ELEMENTS = 1024
_ARITHMETIC_ERROR = 1e-5  # Of what a converter computes in float32, as a share of the largest.


class Fit(NamedTuple):
    largest: float  # The largest difference.
    is_within_rounding: bool
    unexplained: float  # The share of the tensor's variance that is in the differences.


class Result:
    """A tensor of the converted model, with the values that it stands for."""

    def __init__(self, stored: StoredTensor, tolerance: Tolerance) -> None:
        self.stored, self._tolerance = stored, tolerance
        self.value = real_values(stored).read()
        self._boxes = list(chunk_boxes(stored.shape, stored.dtype, CHUNK_BYTES // 8))
        self.low, self.high = float(self.value.min()), float(self.value.max())

    def fit(self, laid_out: Array, scales: Array | None = None, *, is_computed: bool) -> Fit:
        """`scales` broadcast to the tensor, and multiply what is expected."""
        stored, (atol, rtol) = self.stored, self._tolerance
        precision = ml_dtypes.finfo(stored.dtype.numpy if stored.dtype.is_floating else np.float32)
        atol += float(precision.smallest_subnormal)
        atol += _ARITHMETIC_ERROR * max(-self.low, self.high) if is_computed else 0
        rtol += float(precision.eps)
        largest, is_within, missed, spread = 0.0, True, 0.0, 0.0
        mean = self.value.mean(dtype=np.float64)
        for box in self._boxes:
            found, expected = (box.view_of(x).astype(np.float64) for x in (self.value, laid_out))
            if scales is not None:
                expected *= box.view_of(np.broadcast_to(scales, stored.shape))
            distances, steps = abs(found - expected), steps_in(stored, box)
            # A whole step, since converters move a range so that it holds zero exactly.
            allowed = atol + rtol * abs(expected) + (0 if steps is None else steps)
            is_within = is_within and bool((distances <= allowed).all())
            largest = max(largest, float(distances.max()))
            missed += float(np.square(distances).sum())
            spread += float(np.square(found - mean).sum())
        return Fit(largest, is_within, missed / spread if spread else np.inf)

    def best_scales(self, laid_out: Array, axis: int) -> tuple[Array, Array]:
        """By least squares, for each position of an axis. Then how much each one counts."""
        products, weights = np.zeros((2, self.stored.shape[axis]))
        others = tuple(each for each in range(self.stored.ndim) if each != axis)
        for box in self._boxes:
            expected = box.view_of(laid_out).astype(np.float64)
            products[box.index[axis]] += (expected * box.view_of(self.value)).sum(others)
            weights[box.index[axis]] += np.square(expected).sum(others)
        return np.nan_to_num(products / weights), weights


def probe_places(shape: tuple[int, ...]) -> Array:
    """An even grid over a tensor, as places in C order. It has the tensor's rank."""
    side = max(4, round(_PROBE_ELEMENTS ** (1 / max(1, sum(size > 1 for size in shape)))))
    places = np.zeros((), np.int64)
    for size in shape:
        places = places[..., None] * size + np.linspace(
            0, size - 1, min(size, side), dtype=np.int64
        )
    return places


def probe(value: Array, places: Array) -> Array:
    return np.nan_to_num(np.asarray(value.flat[places], np.float32))


def scaled_misfits(probes: Array, found: Array, axis: int) -> Array:
    """For each of a stack of probes, what is left of `found` after the best scales on an axis."""
    others = tuple(1 + each for each in range(found.ndim) if each != axis)
    explained = np.square((probes * found).sum(others)) / np.square(probes).sum(others)
    misfits: Array = np.square(found).sum() - np.nan_to_num(explained).sum(1)
    return misfits
