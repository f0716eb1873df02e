"""Reading images at fractional positions: crops and projective transforms."""

import itertools
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.errors import GradientError
from tfckpt.eager.opdef.registry import FLOAT, REAL, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec
from tfckpt.eager.ops.common import allocate, checks
from tfckpt.eager.ops.common.shape_rules import dim, known, merge_dim
from tfckpt.eager.ops.media.resizing import image_size, resized_shape

Method = Literal["bilinear", "nearest"]
Interpolation = Literal["BILINEAR", "NEAREST"]
FillMode = Literal["CONSTANT", "REFLECT", "WRAP", "NEAREST"]


def _neighbours(positions: Array, nearest: bool) -> list[tuple[Array, Array]]:
    if nearest:
        return [(np.trunc(positions + np.copysign(0.5, positions)), np.ones_like(positions))]
    below = np.floor(positions)
    return [(below, 1 - (positions - below)), (below + 1, positions - below)]


def _corners(
    shape: Any, images: Array, ys: Array, xs: Array, nearest: bool
) -> Iterator[tuple[tuple[Array, ...], Array]]:
    """The pixels around each position, with their weights: zero outside the image."""
    height, width = shape[1:3]
    for (y, y_weight), (x, x_weight) in itertools.product(
        _neighbours(ys, nearest), _neighbours(xs, nearest)
    ):
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        pixels = y.astype(np.intp).clip(0, height - 1), x.astype(np.intp).clip(0, width - 1)
        yield (images[:, None, None], *pixels), np.where(inside, y_weight * x_weight, 0)[..., None]


def _crop_grid(
    shape: Any, boxes: Array, box_images: Array, size: Any
) -> tuple[Array, Array, Array]:
    """The positions that each crop reads, and whether they are inside the image."""
    if boxes.shape != (len(box_images), 4) or not np.isfinite(boxes).all():
        raise ValueError("there must be four finite coordinates for each box index")
    checks.require_below(box_images, shape[0], "the box indices")
    allocate.require_room([len(boxes) or 1, *size, shape[3] or 1], np.float32)

    def axis(start: Array, stop: Array, last: int, count: int) -> tuple[Array, Array]:
        step = (stop - start) * last / max(count - 1, 1)
        first = start * last if count > 1 else 0.5 * (start + stop) * last
        positions = first + np.arange(count, dtype=np.float32) * step
        return positions, (positions >= 0) & (positions <= last)

    top, left, bottom, right = boxes.T[..., None]
    ys, y_inside = axis(top, bottom, int(shape[1]) - 1, size[0])
    xs, x_inside = axis(left, right, int(shape[2]) - 1, size[1])
    return ys[:, :, None], xs[:, None, :], (y_inside[:, :, None] & x_inside[:, None, :])[..., None]


def _crop_shape(images: TensorSpec, boxes: TensorSpec, ids: TensorSpec, size: TensorSpec) -> Shape:
    count = merge_dim(dim(boxes, 0), dim(ids, 0), "the numbers of boxes")
    return count, *(resized_shape(images, size) or ())[1:]


def _no_box_gradient() -> None:
    raise GradientError("CropAndResize has no gradient for its boxes: pass them to StopGradient")


def _crop_grad(call: Call, g: Tensor) -> Any:
    images, boxes, box_images, _ = call.inputs
    inputs = g, boxes, box_images, execute("Shape", images)
    method = call.attrs["method"]
    return (
        lambda: execute("CropAndResizeGradImage", *inputs, T=images.dtype, method=method),
        _no_box_gradient,
    )


@define(
    "CropAndResize(image: T, boxes: float32, box_ind: int32, crop_size: int32) -> crops: float32",
    T=REAL,
    shape=_crop_shape,
    grad=_crop_grad,
    widen=True,
)
def _crop(
    images: Array,
    boxes: Array,
    box_images: Array,
    size: Array,
    *,
    method: Method = "bilinear",
    extrapolation_value: float = 0.0,
) -> Array:
    ys, xs, inside = _crop_grid(images.shape, boxes, box_images, image_size(images, size))
    corners = _corners(images.shape, box_images, ys, xs, method == "nearest")
    crops = sum(images[pixels] * weights for pixels, weights in corners)
    return np.where(inside, crops, extrapolation_value)


def _crop_transpose_grad(call: Call, g: Tensor) -> Any:
    crops, boxes, box_images, _ = call.inputs
    size = execute("Shape", crops)[1:3]
    return (
        lambda: execute("CropAndResize", g, boxes, box_images, size, method=call.attrs["method"]),
        _no_box_gradient,
    )


@define(
    "CropAndResizeGradImage(grads: float32, boxes: float32, box_ind: int32, image_size: int32) "
    "-> output: T",
    T=FLOAT,
    shape=lambda g, boxes, box_images, shape: tuple(known(shape) or [None] * 4),
    grad=_crop_transpose_grad,
)
def _crop_transpose(
    g: Array, boxes: Array, box_images: Array, shape: Array, *, method: Method = "bilinear"
) -> Array:
    total = allocate.filled(shape, np.float32)
    ys, xs, inside = _crop_grid(shape, boxes, box_images, image_size(total, g.shape[1:3]))
    for pixels, weights in _corners(shape, box_images, ys, xs, method == "nearest"):
        np.add.at(total, pixels, g * weights * inside)
    return total


def _fold(positions: Array, size: int, mode: FillMode) -> Array:
    """Bring positions outside an image back inside."""
    if mode == "CONSTANT":
        return positions
    before, after = positions < 0, positions > size - 1
    if mode == "REFLECT":
        folded = np.fmod(positions, 2 * size)
        from_before = np.where(positions < -2 * size, folded, positions)
        from_before = np.where(from_before < -size, from_before + 2 * size, -from_before - 1)
        from_after = np.where(folded >= size, 2 * size - folded - 1, folded)
        positions = np.select([before, after], [from_before, from_after], positions)
    elif mode == "WRAP":
        turns = np.trunc(positions / max(size - 1, 1)) - before
        positions = np.where(before | after, positions - size * turns, positions)
    return positions.clip(0, size - 1)


_TRANSFORM = "images: dtype, transforms: float32, output_shape: int32"


@define(
    f"ImageProjectiveTransformV3({_TRANSFORM}, fill_value: float32) -> transformed_images: dtype",
    dtype=REAL,
    shape=lambda images, transforms, size, fill: resized_shape(images, size),
    widen=True,
)
@define(
    f"ImageProjectiveTransformV2({_TRANSFORM}) -> transformed_images: dtype",
    dtype=REAL,
    shape=lambda images, transforms, size: resized_shape(images, size),
    widen=True,
)
def _transform(
    images: Array,
    transforms: Array,
    size: Array,
    fill_value: Array | None = None,
    *,
    interpolation: Interpolation,
    fill_mode: FillMode = "CONSTANT",
) -> Any:
    height, width = image_size(images, size)
    if transforms.shape not in ((1, 8), (len(images), 8)):
        raise ValueError("there must be one transform of 8 numbers, or one for each image")
    allocate.require_room([len(images) or 1, height, width, images.shape[3] or 1], np.float32)
    y, x = np.indices((height, width), np.float32, sparse=True)
    a0, a1, a2, b0, b1, b2, c0, c1 = transforms.T[..., None, None]
    depth = c0 * x + c1 * y + 1
    xs = _fold((a0 * x + a1 * y + a2) / depth, images.shape[2], fill_mode)
    ys = _fold((b0 * x + b1 * y + b2) / depth, images.shape[1], fill_mode)
    xs[depth == 0] = np.nan
    fill = np.asarray(0 if fill_value is None else fill_value).astype(images.dtype)
    corners = list(
        _corners(images.shape, np.arange(len(images)), ys, xs, interpolation == "NEAREST")
    )
    uncovered = 1 - sum(weights for _, weights in corners)
    return sum(images[pixels] * weights for pixels, weights in corners) + fill * uncovered
