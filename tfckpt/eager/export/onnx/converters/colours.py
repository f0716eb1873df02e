"""Colour spaces, and adjustments of contrast, hue and saturation."""

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.export.onnx.converters.table import converts
from tfckpt.eager.export.onnx.shorthand import cast, clip, where
from tfckpt.eager.ops.common.derivatives import run


def _extremes(images: Tensor) -> tuple[Tensor, Tensor]:
    return run("Min", images, -1), run("Max", images, -1)


@converts("RGBToHSV")
def _to_hsv(images: Tensor) -> Tensor:
    red, green, blue = (images[..., channel] for channel in range(3))
    least, value = _extremes(images)
    spread = value - least
    sixths = where(green == value, (blue - red) / spread + 2, (red - green) / spread + 4)
    sixths = where(spread == 0, 0, where(red == value, (green - blue) / spread, sixths))
    hue = sixths / 6 + cast(sixths < 0, images.dtype)
    return run("Pack", [hue, where(value > 0, spread / value, 0), value], axis=-1)


def _painted(hue: Tensor, least: Tensor, most: Tensor) -> Tensor:
    sixths = hue * 6
    shares = run("Pack", [abs(sixths - 3) - 1, 2 - abs(sixths - 2), 2 - abs(sixths - 4)], axis=-1)
    return least[..., None] + (most - least)[..., None] * clip(shares, 0, 1)


@converts("HSVToRGB")
def _to_rgb(images: Tensor) -> Tensor:
    return _painted(images[..., 0], images[..., 2] * (1 - images[..., 1]), images[..., 2])


@converts("AdjustHue")
def _adjust_hue(images: Tensor, delta: Tensor) -> Tensor:
    return _painted((_to_hsv(images)[..., 0] + cast(delta, images.dtype)) % 1, *_extremes(images))


@converts("AdjustSaturation")
def _adjust_saturation(images: Tensor, scale: Tensor) -> Tensor:
    hsv = _to_hsv(images)
    saturation = clip(hsv[..., 1] * cast(scale, images.dtype), 0, 1)
    return _painted(hsv[..., 0], hsv[..., 2] * (1 - saturation), hsv[..., 2])


@converts("AdjustContrastv2")
def _adjust_contrast(images: Tensor, factor: Tensor) -> Tensor:
    mean = run("Mean", images, [-3, -2], keep_dims=True)
    return (images - mean) * cast(factor, images.dtype) + mean
