"""Convolutions, pools and patches. `layouts` removes the transpositions between them."""

import math
import operator
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tfckpt.eager.core.tensor import Tensor, static_value, unwrap
from tfckpt.eager.export.onnx.converters.table import converts
from tfckpt.eager.export.onnx.known_sizes import sizes_in
from tfckpt.eager.export.onnx.layouts import channels_first, in_format, node, transposed
from tfckpt.eager.export.onnx.shorthand import (
    arange,
    cast,
    constant,
    dim,
    dims,
    joined,
    like,
    long,
    lowest,
    reshape,
    shaped,
    size_of,
    take,
)
from tfckpt.eager.export.onnx.symbols import Symbol, is_constant, op_of
from tfckpt.eager.opdef.specs import Array
from tfckpt.eager.ops.common.derivatives import run
from tfckpt.eager.ops.nn.windowing import Layout

_DEPTHWISE = "DepthwiseConv2dNative"


def _layout(attrs: Mapping[str, Any]) -> Layout:
    return Layout.read(
        attrs.get("data_format", "NHWC"),
        attrs["strides"],
        attrs["padding"],
        explicit=attrs.get("explicit_paddings", ()),
        dilations=attrs.get("dilations") or attrs.get("rates"),
        ksize=attrs.get("ksize") or attrs.get("ksizes"),
    )


def _spans(layout: Layout, window: Sequence[int]) -> list[int]:
    return [(size - 1) * gap + 1 for size, gap in zip(window, layout.dilations, strict=True)]


def _margins(layout: Layout, space: Tensor, window: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The padding before and after each spatial axis. It is constant if it can be."""
    sides: list[tuple[Any, Any]] = []
    for axis, span in enumerate(_spans(layout, window)):
        padding, stride = layout.padding[axis], layout.strides[axis]
        if padding != "SAME":
            sides.append((0, 0) if isinstance(padding, str) else padding)
            continue
        last = 0 if stride == 1 or span == 1 else (space[axis] - 1) % stride
        total = run("Maximum", long(span - 1 - last), 0)
        sides.append((total // 2, total - total // 2))
    before, after = (joined(*side) for side in zip(*sides, strict=True))
    return before, after


def _padding(layout: Layout, x: Tensor, window: Sequence[int]) -> dict[str, Any] | None:
    """As attributes, for a channels-first image. None if only a Pad node can do it."""
    before, after = _margins(layout, dims(x)[2:], window)
    if is_constant(before) and is_constant(after):
        return {"pads": constant(joined(before, after), "the padding")}
    # onnxruntime pads by a negative amount where windows lie far apart.
    if max(layout.dilations) == 1 and all(map(operator.ge, window, layout.strides)):
        return {"auto_pad": "SAME_UPPER"}
    return None


def _padded(layout: Layout, x: Tensor, window: Sequence[int], value: Any) -> Tensor:
    before, after = _margins(layout, dims(x)[2:], window)
    amounts = run("Pack", [joined(0, 0, before), joined(0, 0, after)], axis=1)
    return run("PadV2", x, amounts, like(value, x))


def _zeros_around(x: Any, rank: int) -> tuple[Tensor, Array] | None:
    """If a Pad node made `x` with zeros: its input, and the amounts before and after each axis."""
    if op_of(x) != "Pad" or x.node.attrs.get("mode") != "constant" or len(x.node.inputs) < 4:
        return None
    image, amounts, value, axes = x.node.inputs
    if not is_constant(amounts) or not (value is None or static_value(value) == 0):
        return None
    sides = np.zeros((2, rank), int)
    sides[:, unwrap(axes)] = unwrap(amounts).reshape(2, -1)
    return image, sides


def _margins_taken_over(x: Tensor, pads: list[int], spans: list[int]) -> tuple[Tensor, list[int]]:
    """An image without the zeros that a Pad node put around it, and `pads` with those added.

    onnxruntime leaves its own layout for a Pad node, which costs MobileNetV2 a quarter of its time.
    """
    rank = len(spans) + 2
    source, order = x.moved if isinstance(x, Symbol) and x.moved else (x, range(rank))
    if (padded := _zeros_around(source, rank)) is None:
        return x, pads
    image, sides = padded
    sides = sides[:, order]
    together = sides[:, 2:] + np.reshape(pads, (2, -1))
    if sides[:, :2].any() or (together >= spans).any():
        return x, pads
    return transposed(image, order), together.ravel().tolist()


def _window_of(kernel: Tensor, layout: Layout) -> list[int]:
    return [size_of(kernel, axis, "the kernel's size") for axis in range(len(layout.strides))]


def _weights(kernel: Tensor, rank: int) -> Tensor:
    return run("Transpose", kernel, [rank - 1, rank - 2, *range(rank - 2)])


def _per_channel(kernel: Tensor) -> tuple[Tensor, int]:
    """A depthwise kernel as a grouped one, and the number of groups."""
    channels = size_of(kernel, 2, "the number of channels")
    return reshape(kernel, dims(kernel)[:2], 1, channels * dim(kernel, 3)), channels


@converts("Conv2D", "Conv3D")
def _convolve(x: Tensor, kernel: Tensor, groups: int | None = None, /, **attrs: Any) -> Tensor:
    layout, data_format = _layout(attrs), attrs["data_format"]
    x, window = channels_first(x, data_format), _window_of(kernel, layout)
    if groups is None:
        channels = x.shape and x.shape[1]
        groups = channels // size_of(kernel, -2, "the kernel's depth") if channels else 1
    if (padding := _padding(layout, x, window)) is None:
        x, padding = _padded(layout, x, window, 0), {}
    elif "pads" in padding:
        x, padding["pads"] = _margins_taken_over(x, padding["pads"], _spans(layout, window))
    steps = {"strides": layout.strides, "dilations": layout.dilations, "kernel_shape": window}
    result = node("Conv", x, _weights(kernel, len(data_format)), group=groups, **steps, **padding)
    return in_format(result, data_format)


@converts(_DEPTHWISE)
def _convolve_depthwise(x: Tensor, kernel: Tensor, **attrs: Any) -> Tensor:
    return _convolve(x, *_per_channel(kernel), **attrs)


@converts("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def _deconvolve(shape: Tensor, kernel: Tensor, x: Tensor, /, **attrs: Any) -> Tensor:
    layout, data_format = _layout(attrs), attrs["data_format"]
    x, window = channels_first(x, data_format), _window_of(kernel, layout)
    space, groups = long(shape), attrs.get("groups", 1)
    if shape.shape != (len(window),):
        channels = sizes_in(space[data_format.index("C")]) or (None,)
        groups = channels[0] // size_of(kernel, -2, "the kernel's depth") if channels[0] else groups
        space = space[2:] if layout.channels_first else space[1:-1]
    before, _ = _margins(layout, space, window)
    whole = (dims(x)[2:] - 1) * layout.strides + _spans(layout, window)
    excess = whole - before - space

    def spread(**padding: Any) -> Tensor:
        steps = {"strides": layout.strides, "dilations": layout.dilations, "kernel_shape": window}
        weights = _weights(kernel, len(data_format))
        return node("ConvTranspose", x, weights, group=groups, **steps, **padding)

    if is_constant(excess):
        pads = constant(joined(before, run("Maximum", excess, 0)), "the padding")
        extra = constant(run("Maximum", -excess, 0), "the padding")
        return in_format(spread(pads=pads, output_padding=extra), data_format)
    widest = spread(output_padding=[stride - 1 for stride in layout.strides])
    result = node("Slice", widest, before, before + space, list(range(2, len(data_format))))
    sizes = sizes_in(space) or (None,) * len(window)
    return in_format(shaped(result, (*(widest.shape or (None, None))[:2], *sizes)), data_format)


@converts(f"{_DEPTHWISE}BackpropInput")
def _deconvolve_depthwise(shape: Tensor, kernel: Tensor, x: Tensor, **attrs: Any) -> Tensor:
    grouped, groups = _per_channel(kernel)
    return _deconvolve(shape, grouped, x, groups=groups, **attrs)


@converts("MaxPool", "MaxPool3D")
def _max_pool(x: Tensor, **attrs: Any) -> Tensor:
    layout, image = _layout(attrs), channels_first(x, attrs["data_format"])
    if (padding := _padding(layout, image, layout.size)) is None:
        image, padding = _padded(layout, image, layout.size, lowest(x.dtype)), {}
    pooled = node("MaxPool", image, kernel_shape=layout.size, strides=layout.strides, **padding)
    return in_format(pooled, attrs["data_format"])


@converts("MaxPoolV2")
def _max_pool_v2(x: Tensor, size: Tensor, strides: Tensor, **attrs: Any) -> Tensor:
    window = {"ksize": constant(size, "the window"), "strides": constant(strides, "the strides")}
    return _max_pool(x, **window, **attrs)


@converts("AvgPool", "AvgPool3D")
def _average_pool(x: Tensor, **attrs: Any) -> Tensor:
    layout, image = _layout(attrs), channels_first(x, attrs["data_format"])
    pool = partial(node, "AveragePool", kernel_shape=layout.size, strides=layout.strides)
    if (padding := _padding(layout, image, layout.size)) is not None:
        return in_format(pool(image, **padding), attrs["data_format"])
    values, ones = (_padded(layout, y, layout.size, 0) for y in (image, run("OnesLike", image)))
    return in_format(pool(values) / pool(ones), attrs["data_format"])


def _patches(x: Tensor, layout: Layout, window: Sequence[int], fill: Any) -> Tensor:
    """The windows of an image: [batch, row, column, place in the window, channel]."""
    x = in_format(_padded(layout, channels_first(x, "NHWC"), window, fill), "NHWC")
    for axis in (1, 0):
        size, stride, gap = window[axis], layout.strides[axis], layout.dilations[axis]
        room = run("Maximum", dim(x, axis + 1) - (size - 1) * gap, 0)
        x = take(x, run("Range", 0, room, stride)[:, None] + arange(size) * gap, axis + 1)
    x = transposed(x, [0, 1, 3, 2, 4, 5])
    return reshape(x, dims(x)[:3], math.prod(window), dim(x, 5))


@converts("ExtractImagePatches")
def _extract_patches(x: Tensor, **attrs: Any) -> Tensor:
    patches = _patches(x, _layout(attrs), _layout(attrs).size, 0)
    return reshape(patches, dims(patches)[:3], dim(patches, 3) * dim(patches, 4))


@converts("Dilation2D")
def _dilate(x: Tensor, kernel: Tensor, **attrs: Any) -> Tensor:
    window = _window_of(kernel, _layout(attrs))
    patches = _patches(x, _layout(attrs), window, -np.inf if x.dtype.is_floating else -(2**30))
    return run("Max", patches + reshape(kernel, math.prod(window), -1), 3)


@converts("MaxPoolWithArgmax")
def _max_pool_with_places(x: Tensor, **attrs: Any) -> list[Tensor]:
    layout = _layout(attrs)
    shape = dims(x) if attrs["include_batch_in_index"] else joined(1, dims(x)[1:])
    numbers = run("BroadcastTo", reshape(arange(run("Prod", shape, 0)), shape), dims(x))
    patches = _patches(x, layout, layout.size, lowest(x.dtype))
    best = run("ArgMax", patches, 3)[:, :, :, None]
    places = node("GatherElements", _patches(numbers, layout, layout.size, 0), best, axis=3)
    return [run("Max", patches, 3), cast(places[:, :, :, 0], attrs["Targmax"])]
