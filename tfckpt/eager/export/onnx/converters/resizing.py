"""Resizing and sampling images. Positions are worked out as in `ops/numerics/resampling.py`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.export.onnx.converters.table import converts
from tfckpt.eager.export.onnx.known_sizes import sizes_in
from tfckpt.eager.export.onnx.layouts import channels_first, in_format, node
from tfckpt.eager.export.onnx.shorthand import (
    arange,
    cast,
    clip,
    dim,
    dims,
    joined,
    like,
    long,
    reshape,
    shaped,
    take,
    where,
)
from tfckpt.eager.export.onnx.symbols import NoConversion
from tfckpt.eager.ops.common.derivatives import run
from tfckpt_formats import dtypes

_FLOAT = dtypes.float32
_CUBIC_STEPS = 1024


def _scale(old: Tensor, new: Tensor, align_corners: bool) -> Tensor:
    corner = long(new > 1) if align_corners else 0
    return cast(old - corner, _FLOAT) / cast(new - corner, _FLOAT)


def _axes(images: Tensor, size: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
    """The height and the width, each as its axis with its old and new size."""
    return ((axis, dim(images, axis), long(size)[axis - 1]) for axis in (2, 1))


def _resize(images: Tensor, size: Tensor, **options: str) -> Tensor:
    x = channels_first(images, "NHWC")
    sizes = joined(dims(x)[:2], size)
    return in_format(
        shaped(node("Resize", x, None, None, sizes, **options), sizes_in(sizes)), "NHWC"
    )


@converts("ResizeBilinear")
def _bilinear(
    images: Tensor, size: Tensor, *, align_corners: bool, half_pixel_centers: bool
) -> Tensor:
    mode = (
        "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
    )
    return _resize(cast(images, _FLOAT), size, mode="linear", coordinate_transformation_mode=mode)


@converts("ResizeNearestNeighbor")
def _nearest(
    images: Tensor, size: Tensor, *, align_corners: bool, half_pixel_centers: bool
) -> Tensor:
    # ONNX rounds in another way, which picks other pixels unless each is simply repeated.
    rests = sizes_in(long(size) % dims(images)[1:3])
    if rests == (0, 0) and not align_corners and images.dtype is _FLOAT:
        options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return _resize(images, size, mode="nearest", **options)
    for axis, old, new in _axes(images, size):
        centers = (arange(new, _FLOAT) + 0.5 * half_pixel_centers) * _scale(old, new, align_corners)
        images = take(images, run("Minimum", long(centers + 0.5 * align_corners), old - 1), axis)
    return images


def _cubic(x: Tensor, a: float = -0.5) -> Tensor:
    far = where(x < 2, (((x - 5) * x + 8) * x - 4) * a, 0)
    return where(x < 1, ((a + 2) * x - (a + 3)) * x * x + 1, far)


def _normalized(weights: Tensor) -> Tensor:
    return run("DivNoNan", weights, run("Sum", weights, 1, keep_dims=True))


@converts("ResizeBicubic")
def _bicubic(
    images: Tensor, size: Tensor, *, align_corners: bool, half_pixel_centers: bool
) -> Tensor:
    images, shift, steps = (
        cast(images, _FLOAT),
        0.5 * half_pixel_centers,
        like([-1, 0, 1, 2], _FLOAT),
    )
    for axis, old, new in _axes(images, size):
        positions = ((arange(new, _FLOAT) + shift) * _scale(old, new, align_corners) - shift)[
            :, None
        ]
        below = run("Floor", positions)
        distances = abs(run("Rint", (positions - below) * _CUBIC_STEPS) / _CUBIC_STEPS - steps)
        pixels, weights = long(below + steps), _cubic(distances, -0.75)
        if half_pixel_centers:
            weights = _normalized(where((pixels >= 0) & (pixels < old), _cubic(distances), 0))
        terms = [
            take(images, clip(pixels[:, tap], 0, old - 1), axis)
            * reshape(weights[:, tap], new, [1] * (3 - axis))
            for tap in range(4)
        ]
        images = run("AddN", terms)
    return images


def _mixed(images: Tensor, weights: Tensor, axis: int) -> Tensor:
    """Weights have a row for each new pixel, and a column for each old one."""
    equation = "nhwc,ih->niwc" if axis == 1 else "nhwc,iw->nhic"
    return run("Einsum", [cast(images, _FLOAT), weights], equation=equation)


@converts("ResizeArea")
def _area(images: Tensor, size: Tensor, *, align_corners: bool) -> Tensor:
    for axis, old, new in _axes(images, size):
        scale, starts = _scale(old, new, align_corners), arange(old, _FLOAT)
        stops = where(arange(old) == old - 1, np.inf, starts + 1)  # The last pixel repeats.
        edges = arange(new + 1, _FLOAT)[:, None] * scale
        overlap = run("Minimum", stops, edges[1:]) - run("Maximum", starts, edges[:-1])
        images = _mixed(images, run("Relu", overlap) / scale, axis)
    return images


def _lanczos(radius: int, x: Tensor) -> Tensor:
    angle = x * np.pi
    value = radius * run("Sin", angle) * run("Sin", angle / radius) / (angle * angle)
    return where(x <= 1e-3, 1, where(x <= radius, value, 0))


def _mitchell(x: Tensor) -> Tensor:
    far = where(x < 2, ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9, 0)
    return where(x < 1, (7 / 6 * x - 2) * x * x + 8 / 9, far)


_FILTERS: dict[str, Callable[[Tensor], Tensor]] = {
    **{f"lanczos{radius}": partial(_lanczos, radius) for radius in (1, 3, 5)},
    "gaussian": lambda x: where(x < 1.5, run("Exp", -2 * x * x), 0),
    "box": lambda x: cast(x < 0.5, _FLOAT) + 0.5 * cast(x == 0.5, _FLOAT),
    "triangle": lambda x: run("Relu", 1 - x),
    "keyscubic": _cubic,
    "mitchellcubic": _mitchell,
}


@converts("ScaleAndTranslate")
def _filtered(images: Tensor, size: Tensor, scales: Tensor, shifts: Tensor, **attrs: Any) -> Tensor:
    if not (weigh := _FILTERS.get(attrs["kernel_type"].lower())):
        raise NoConversion(f"its kernel_type is none of {', '.join(_FILTERS)}")
    for axis, old, new in _axes(images, size):
        step = 1 / scales[axis - 1]
        stretch = run("Maximum", step, 1) if attrs["antialias"] else 1
        centers = (arange(new, _FLOAT)[:, None] + 0.5) * step - step * shifts[axis - 1]
        weights = weigh(abs((arange(old, _FLOAT) + 0.5 - centers) * (1 / stretch)))
        inside = (centers >= 0) & (centers <= cast(old, _FLOAT))
        images = _mixed(images, _normalized(where(inside, weights, 0)), axis)
    return images


def _neighbours(positions: Tensor, nearest: bool) -> list[tuple[Tensor, Any]]:
    if nearest:
        return [(long(positions + 0.5 * run("Sign", positions)), 1)]
    below = run("Floor", positions)
    return [(long(below), 1 - (positions - below)), (long(below) + 1, positions - below)]


def _sampled(
    images: Tensor, which: Tensor, ys: Tensor, xs: Tensor, nearest: bool, fill: Any
) -> Tensor:
    """Read the images numbered `which` at fractional positions. Outside them lies `fill`."""
    height, width = dim(images, 1), dim(images, 2)
    pixels = reshape(cast(images, _FLOAT), dim(images, 0) * height * width, dim(images, 3))
    terms = []
    for y, y_weight in _neighbours(ys, nearest):
        for x, x_weight in _neighbours(xs, nearest):
            row = which[:, None, None] * height + clip(y, 0, height - 1)
            values = take(pixels, row * width + clip(x, 0, width - 1))
            if fill is not None:
                inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
                values = where(inside[..., None], values, fill)
            terms.append(values if nearest else values * (y_weight * x_weight)[..., None])
    return run("AddN", terms)


@converts("CropAndResize")
def _crop(images: Tensor, boxes: Tensor, which: Tensor, size: Tensor, **attrs: Any) -> Tensor:
    positions, inside = {}, {}
    for axis, old, new in _axes(images, size):
        start, stop = boxes[:, axis - 1, None], boxes[:, axis + 1, None]
        last = cast(old - 1, _FLOAT)
        step = (stop - start) * last / cast(run("Maximum", new - 1, 1), _FLOAT)
        first = where(new > 1, start * last, 0.5 * (start + stop) * last)
        positions[axis] = first + arange(new, _FLOAT) * step
        inside[axis] = (positions[axis] >= 0) & (positions[axis] <= last)
    ys, xs = positions[1][:, :, None], positions[2][:, None]
    crops = _sampled(images, long(which), ys, xs, attrs["method"] == "nearest", None)
    covered = inside[1][:, :, None, None] & inside[2][:, None, :, None]
    return where(covered, crops, attrs["extrapolation_value"])


def _folded(positions: Tensor, size: Tensor, mode: str) -> Tensor:
    """Bring positions outside an image back inside."""
    if mode == "CONSTANT":
        return positions
    outside = (positions < 0) | (positions > size - 1)
    if mode == "REFLECT":
        turned = positions % (2 * size)
        positions = where(outside, where(turned >= size, 2 * size - turned - 1, turned), positions)
    elif mode == "WRAP":
        turns = run("TruncateDiv", positions, run("Maximum", size - 1, 1))
        wrapped = positions - size * (turns - cast(positions < 0, _FLOAT))
        positions = where(outside, wrapped, positions)
    return clip(positions, 0, size - 1)


@converts("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def _transform(
    images: Tensor, transforms: Tensor, size: Tensor, *fill: Tensor, **attrs: Any
) -> Tensor:
    y, x = arange(size[0], _FLOAT)[:, None], arange(size[1], _FLOAT)
    a0, a1, a2, b0, b1, b2, c0, c1 = (transforms[:, at, None, None] for at in range(8))
    depth = c0 * x + c1 * y + 1
    height, width = (cast(dim(images, axis), _FLOAT) for axis in (1, 2))
    xs = _folded((a0 * x + a1 * y + a2) / depth, width, attrs["fill_mode"])
    ys = _folded((b0 * x + b1 * y + b2) / depth, height, attrs["fill_mode"])
    xs = where(depth == 0, -2, xs)
    nearest, value = attrs["interpolation"] == "NEAREST", fill[0] if fill else 0
    return cast(_sampled(images, arange(dim(images, 0)), ys, xs, nearest, value), images.dtype)
