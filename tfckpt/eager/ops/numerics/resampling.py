"""Resizing along one axis, where every method is a weighted sum of nearby pixels.

Positions are computed in float32, as TensorFlow does: rounding decides which pixels are read.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]
_CUBIC_STEPS = 1024  # TensorFlow reads bicubic weights from a table of this many.


class Taps(NamedTuple):
    """For each new pixel, a row of the old pixels that it reads and a row of their weights."""

    pixels: NDArray[np.intp]
    weights: Floats

    def apply(self, images: Floats, axis: int) -> Floats:
        weights = self.weights.astype(images.dtype)
        weights = weights.reshape(*weights.shape, *[1] * (images.ndim - axis - 1))
        total = images.take(self.pixels[:, 0], axis) * weights[:, 0]
        for tap in range(1, self.pixels.shape[1]):
            term = images.take(self.pixels[:, tap], axis)
            term *= weights[:, tap]
            total += term
        result: Floats = total
        return result

    def spread(self, images: Floats, axis: int, size: int) -> Floats:
        """The transpose of `apply`, back to `size` pixels."""
        lines = np.moveaxis(images, axis, 0)
        total = np.zeros((size, *lines.shape[1:]), images.dtype)
        for line, pixels, weights in zip(lines, self.pixels, self.weights, strict=True):
            for pixel, weight in zip(pixels, weights, strict=True):
                total[pixel] += weight * line
        return np.moveaxis(total, 0, axis)


def _taps(pixels: Floats, weights: Floats, size: int) -> Taps:
    return Taps(pixels.clip(0, size - 1).astype(np.intp), weights)


def _scale(old: int, new: int, align_corners: bool) -> np.float32:
    corner = align_corners and new > 1
    return np.float32(old - corner) / np.float32(new - corner)


def _positions(old: int, new: int, align_corners: bool, half_pixel: bool) -> Floats:
    shift = 0.5 * half_pixel
    return (np.arange(new, dtype=np.float32) + shift) * _scale(old, new, align_corners) - shift


def nearest(old: int, new: int, align_corners: bool, half_pixel: bool) -> Taps:
    centers = (np.arange(new, dtype=np.float32) + 0.5 * half_pixel) * _scale(
        old, new, align_corners
    )
    return _taps(np.floor(centers + 0.5 * align_corners)[:, None], np.ones((new, 1), "f4"), old)


def bilinear(old: int, new: int, align_corners: bool, half_pixel: bool) -> Taps:
    positions = _positions(old, new, align_corners, half_pixel)
    below = np.floor(positions)
    part = positions - below
    return _taps(np.stack([below, np.ceil(positions)], 1), np.stack([1 - part, part], 1), old)


def _cubic(x: Floats, a: float = -0.5) -> Floats:
    near = ((a + 2) * x - (a + 3)) * x * x + 1
    return np.where(x < 1, near, (((x - 5) * x + 8) * x - 4) * a * (x < 2))


def _normalized(weights: Floats) -> Floats:
    sums = weights.sum(axis=1, keepdims=True)
    return np.where(np.abs(sums) >= 1000 * np.finfo(np.float32).tiny, weights / sums, 0)


def bicubic(old: int, new: int, align_corners: bool, half_pixel: bool) -> Taps:
    positions = _positions(old, new, align_corners, half_pixel)[:, None]
    below = np.floor(positions)
    steps = np.arange(-1, 3)
    distances = np.abs(np.rint((positions - below) * _CUBIC_STEPS) / _CUBIC_STEPS - steps)
    pixels = below + steps
    if not half_pixel:
        return _taps(pixels, _cubic(distances, -0.75), old)
    return _taps(pixels, _normalized(_cubic(distances) * ((pixels >= 0) & (pixels < old))), old)


def area(old: int, new: int, align_corners: bool) -> Taps:
    scale = _scale(old, new, align_corners)
    edges = np.arange(new + 1, dtype=np.float32)[:, None] * scale
    pixels = np.floor(edges[:-1]) + np.arange(math.ceil(scale) + 1)
    overlap = np.minimum(pixels + 1, edges[1:]) - np.maximum(pixels, edges[:-1])
    return _taps(pixels, overlap.clip(0) / scale, old)


def _lanczos(radius: float) -> tuple[float, Callable[[Floats], Floats]]:
    return radius, lambda x: np.sinc(x) * np.sinc(x / radius) * (x <= radius)


def _mitchell(x: Floats) -> Floats:
    far = ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9
    return np.where(x < 1, (7 / 6 * x - 2) * x * x + 8 / 9, far * (x < 2))


# Each filter's radius, and its weight at a distance.
FILTERS: dict[str, tuple[float, Callable[[Floats], Floats]]] = {
    "lanczos1": _lanczos(1),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
    "gaussian": (1.5, lambda x: np.exp(-2 * x * x) * (x < 1.5)),
    "box": (1, lambda x: (x < 0.5) + 0.5 * (x == 0.5)),
    "triangle": (1, lambda x: (1 - x).clip(0)),
    "keyscubic": (2, _cubic),
    "mitchellcubic": (2, _mitchell),
}


def filtered(old: int, new: int, scale: float, shift: float, name: str, antialias: bool) -> Taps:
    radius, weigh = FILTERS[name]
    step = 1 / np.float32(scale)
    stretch = max(step, np.float32(1)) if antialias else np.float32(1)
    centers = (np.arange(new, dtype=np.float32)[:, None] + 0.5) * step - step * np.float32(shift)
    count = min(2 * math.ceil(radius * stretch) + 1, old)
    first = np.ceil(centers - radius * stretch - 0.5).clip(0, old - 1)
    pixels = first + np.arange(count, dtype=np.float32)
    weights = weigh(np.abs((pixels + 0.5 - centers) * (1 / stretch)))
    inside = (pixels < old) & (centers >= 0) & (centers <= old)
    return _taps(pixels, _normalized(weights * inside), old)
