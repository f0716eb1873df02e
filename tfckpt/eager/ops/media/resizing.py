"""Resizing batches of images, [batch, height, width, channels]. It is linear in the pixels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import FLOAT, REAL, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec
from tfckpt.eager.ops.common import allocate, checks
from tfckpt.eager.ops.common.shape_rules import dim, known
from tfckpt.eager.ops.numerics import resampling
from tfckpt.eager.ops.numerics.resampling import Taps

# For the height and for the width: from the old and the new size to the taps.
_Methods = Sequence[Callable[[int, int], Taps]]


def resized_shape(images: TensorSpec, size: TensorSpec, *_: TensorSpec) -> Shape:
    checks.require_rank(images, 4, "the images")
    return dim(images, 0), *(known(size) or [None] * 2), dim(images, 3)


def image_size(images: Array, size: Any) -> tuple[int, int]:
    """The height and width that were asked for, once they are found to be sound."""
    checks.require_rank(images, 4, "the images")
    if np.shape(size) != (2,) or min(*size, *images.shape[1:3]) < 1:
        raise ValueError("the old and the new size must each be a positive height and width")
    height, width = map(int, size)
    return height, width


def _taps(images: Array, old: Any, new: Any, methods: _Methods) -> list[Taps]:
    # Whichever axis goes first, the half-resized images fit in this.
    allocate.require_room(
        [len(images) or 1, *np.maximum(old, new), images.shape[3] or 1], "float32"
    )
    return [method(*sizes) for method, *sizes in zip(methods, old, new, strict=True)]


def _resize(images: Array, size: Array, methods: _Methods) -> Array:
    rows, columns = _taps(images, images.shape[1:3], image_size(images, size), methods)
    images = images.astype(np.float32, copy=False)
    # Rows are the faster to gather, so the columns are done while there are the fewest rows.
    if len(rows.pixels) < images.shape[1]:
        return columns.apply(rows.apply(images, 1), 2)
    return rows.apply(columns.apply(images, 2), 1)


def _spread(g: Array, size: Any, methods: _Methods) -> Array:
    height, width = image_size(g, size)
    rows, columns = _taps(g, (height, width), g.shape[1:3], methods)
    return columns.spread(rows.spread(g, 1, height), 2, width)


def _aligned(method: Callable[..., Taps], align_corners: bool, half_pixel: bool) -> _Methods:
    if align_corners and half_pixel:
        raise ValueError("align_corners and half_pixel_centers cannot both be chosen")
    return [partial(method, align_corners=align_corners, half_pixel=half_pixel)] * 2


def _options(call: Call) -> dict[str, Any]:
    return {name: value for name, value in call.attrs.items() if name != "T"}


def _size_of(images: Tensor) -> Any:
    return execute("Shape", images)[1:3]


def _linear_rules(name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The rules of an op and of its transpose, which takes the original images for their size."""

    def grad(call: Call, g: Tensor) -> Any:
        images, _, *placement = call.inputs
        original = execute("Cast", images, DstT="float32")
        spread = execute(f"{name}Grad", g, original, *placement, **_options(call))
        return (execute("Cast", spread, DstT=images.dtype),)

    def grad_of_transpose(call: Call, g: Tensor) -> Any:
        resized, _, *placement = call.inputs
        return (execute(name, g, _size_of(resized), *placement, **_options(call)),)

    return (
        {"T": REAL, "shape": resized_shape, "grad": grad},
        {"T": FLOAT, "shape": lambda g, images, *rest: images.shape, "grad": grad_of_transpose},
    )


def _define_interpolation(name: str, method: Callable[..., Taps]) -> None:
    rules, transpose_rules = _linear_rules(name)

    @define(f"{name}(images: T, size: int32) -> resized_images: float32", **rules)
    def resize(
        images: Array, size: Array, *, align_corners: bool = False, half_pixel_centers: bool = False
    ) -> Array:
        return _resize(images, size, _aligned(method, align_corners, half_pixel_centers))

    @define(f"{name}Grad(grads: float32, original_image: T) -> output: T", **transpose_rules)
    def transpose(
        g: Array, images: Array, *, align_corners: bool = False, half_pixel_centers: bool = False
    ) -> Array:
        return _spread(g, images.shape[1:3], _aligned(method, align_corners, half_pixel_centers))


_define_interpolation("ResizeBilinear", resampling.bilinear)
_define_interpolation("ResizeBicubic", resampling.bicubic)


def _nearest_grad(opposite: str) -> Callable[[Call, Tensor], Any]:
    return lambda call, g: (execute(opposite, g, _size_of(call.inputs[0]), **_options(call)),)


@define(
    "ResizeNearestNeighbor(images: T, size: int32) -> resized_images: T",
    T=REAL,
    shape=resized_shape,
    grad=_nearest_grad("ResizeNearestNeighborGrad"),
)
def _nearest(
    images: Array, size: Array, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Array:
    methods = _aligned(resampling.nearest, align_corners, half_pixel_centers)
    rows, columns = _taps(images, images.shape[1:3], image_size(images, size), methods)
    return images.take(columns.pixels[:, 0], 2).take(rows.pixels[:, 0], 1)


@define(
    "ResizeNearestNeighborGrad(grads: T, size: int32) -> output: T",
    T=FLOAT,
    shape=resized_shape,
    grad=_nearest_grad("ResizeNearestNeighbor"),
    widen=True,
)
def _nearest_transpose(
    g: Array, size: Array, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Array:
    return _spread(g, size, _aligned(resampling.nearest, align_corners, half_pixel_centers))


@define(
    "ResizeArea(images: T, size: int32) -> resized_images: float32", T=REAL, shape=resized_shape
)
def _area(images: Array, size: Array, *, align_corners: bool = False) -> Array:
    return _resize(images, size, [partial(resampling.area, align_corners=align_corners)] * 2)


def _filters(scales: Array, shifts: Array, name: str, antialias: bool) -> _Methods:
    if name.lower() not in resampling.FILTERS:
        raise ValueError(f"kernel_type must be one of {', '.join(resampling.FILTERS)}")
    if scales.shape != (2,) or shifts.shape != (2,) or not (scales > 0).all():
        raise ValueError("scale must be two positive numbers, and translation two numbers")

    def taps(scale: float, shift: float, old: int, new: int) -> Taps:
        allocate.require_room([new, min(old, 11 / min(scale, 1))], np.int64)
        return resampling.filtered(old, new, scale, shift, name.lower(), antialias)

    return [partial(taps, *placement) for placement in zip(scales, shifts, strict=True)]


_RULES, _TRANSPOSE_RULES = _linear_rules("ScaleAndTranslate")


@define(
    "ScaleAndTranslate(images: T, size: int32, scale: float32, translation: float32) "
    "-> resized_images: float32",
    **_RULES,
)
def _scale_and_translate(
    images: Array,
    size: Array,
    scales: Array,
    shifts: Array,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Array:
    return _resize(images, size, _filters(scales, shifts, kernel_type, antialias))


@define(
    "ScaleAndTranslateGrad(grads: T, original_image: T, scale: float32, translation: float32) "
    "-> output: T",
    **_TRANSPOSE_RULES,
)
def _scale_and_translate_transpose(
    g: Array,
    images: Array,
    scales: Array,
    shifts: Array,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Array:
    return _spread(g, images.shape[1:3], _filters(scales, shifts, kernel_type, antialias))
