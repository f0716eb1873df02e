"""Colour spaces, and adjustments of contrast, hue and saturation."""

from typing import Any

import numpy as np

from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import FLOAT, Array, Call, define
from tfckpt.eager.opdef.specs import same_shape
from tfckpt.eager.ops.common import checks
from tfckpt.eager.ops.common.derivatives import cast_like, sum_to


def _channels(images: Array) -> Array:
    if images.shape[-1:] != (3,):
        raise ValueError("the last dimension must be 3 channels")
    return np.moveaxis(images, -1, 0)


@define("RGBToHSV(images: T=float32) -> output: T", T=FLOAT, shape=same_shape, widen=True)
def _to_hsv(images: Array) -> Array:
    red, green, blue = _channels(images)
    value = np.maximum(np.maximum(red, green), blue)
    spread = value - np.minimum(np.minimum(red, green), blue)
    sixths = np.select(
        [spread == 0, red == value, green == value],
        [0, (green - blue) / spread, (blue - red) / spread + 2],
        (red - green) / spread + 4,
    )
    hue = sixths / 6 + (sixths < 0)
    return np.stack([hue, np.where(value > 0, spread / value, 0), value], axis=-1)


def _paint(hue: Array, lowest: Array, highest: Array) -> Any:
    """The colours of a hue, given their lowest and highest channels."""
    sixths = hue * 6
    shares = np.stack([abs(sixths - 3) - 1, 2 - abs(sixths - 2), 2 - abs(sixths - 4)], axis=-1)
    return lowest[..., None] + (highest - lowest)[..., None] * shares.clip(0, 1)


@define("HSVToRGB(images: T=float32) -> output: T", T=FLOAT, shape=same_shape, widen=True)
def _to_rgb(images: Array) -> Any:
    hue, saturation, value = _channels(images)
    return _paint(hue, value * (1 - saturation), value)


@define(
    "AdjustHue(images: T=float32, delta: float32) -> output: T",
    T=FLOAT,
    shape=same_shape,
    widen=True,
)
def _adjust_hue(images: Array, delta: Array) -> Any:
    hue = (_to_hsv(images)[..., 0] + checks.scalar(delta, "delta")) % 1
    return _paint(hue, images.min(axis=-1), images.max(axis=-1))


@define(
    "AdjustSaturation(images: T=float32, scale: float32) -> output: T",
    T=FLOAT,
    shape=same_shape,
    widen=True,
)
def _adjust_saturation(images: Array, scale: Array) -> Any:
    hue, saturation, value = _channels(_to_hsv(images))
    return _paint(hue, value * (1 - (saturation * checks.scalar(scale, "scale")).clip(0, 1)), value)


def _contrast_grad(call: Call, g: Tensor) -> Any:
    images, factor = call.inputs

    def for_factor() -> Any:
        deviations = images - execute("AdjustContrastv2", images, 0.0)
        return cast_like(sum_to(g * deviations, factor), factor)

    return lambda: execute("AdjustContrastv2", g, factor), for_factor


@define(
    "AdjustContrastv2(images: T=float32, contrast_factor: float32) -> output: T",
    T=FLOAT,
    shape=same_shape,
    grad=_contrast_grad,
    widen=True,
)
def _adjust_contrast(images: Array, factor: Array) -> Any:
    total = images.sum(axis=(-3, -2), keepdims=True, dtype=np.float64)
    mean = (total / (images.shape[-3] * images.shape[-2])).astype(images.dtype)
    return (images - mean) * checks.scalar(factor, "contrast_factor") + mean
