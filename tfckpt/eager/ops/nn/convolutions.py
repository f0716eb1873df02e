"""Convolutions in two and three dimensions: dense, grouped and depthwise, and their transposes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import FLOAT, NUMBER, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec
from tfckpt.eager.ops.common.attributes import attribute_names, configured
from tfckpt.eager.ops.common.derivatives import pick, reshape_like, run, shape_of
from tfckpt.eager.ops.common.shape_rules import (
    Dims,
    merge,
    merge_dim,
    product,
    ranked,
    sizes,
    spelled_shape,
)
from tfckpt.eager.ops.nn.windowing import Layout
from tfckpt.eager.ops.numerics import correlation


def _planar(
    *,
    strides: Sequence[int],
    padding: Literal["SAME", "VALID", "EXPLICIT"],
    explicit_paddings: Sequence[int] = (),
    data_format: Literal["NHWC", "NCHW"] = "NHWC",
    dilations: Sequence[int] = (1, 1, 1, 1),
) -> Layout:
    return Layout.read(
        data_format, strides, padding, explicit=explicit_paddings, dilations=dilations
    )


def _solid(
    *,
    strides: Sequence[int],
    padding: Literal["SAME", "VALID"],
    data_format: Literal["NDHWC", "NCDHW"] = "NDHWC",
    dilations: Sequence[int] = (1, 1, 1, 1, 1),
) -> Layout:
    return Layout.read(data_format, strides, padding, dilations=dilations)


@dataclass(frozen=True)
class _Convolution:
    """A convolution and its two transposes. Each is linear, with the others as its gradients."""

    name: str
    read: Callable[..., Layout]
    depthwise: bool = False
    version: str = ""

    def output_dims(self, layout: Layout, image: Shape, filters: Shape) -> Dims:
        batch, space, channels = layout.split(image)
        *size, ins, outputs = ranked(filters, len(space) + 2, "the filter")
        if 0 in (*size, ins):
            raise ValueError("the filter is empty")
        if self.depthwise:
            outputs = product(
                [merge_dim(channels, ins, "the input's and filter's depths"), outputs]
            )
        elif channels is not None and ins is not None:
            groups, leftover = divmod(channels, ins)
            if leftover or not groups or (outputs or 0) % groups:
                raise ValueError(f"{channels} channels do not fit a filter of {ins} by {outputs}")
        return layout.output_dims(batch, space, tuple(size), outputs)

    def grouped(self, filters: Array) -> Array:
        """Filters in the one form that the kernels take."""
        if not self.depthwise:
            return filters
        *size, channels, multiplier = filters.shape
        return filters.reshape(*size, 1, channels * multiplier)

    def forward(self, layout: Layout, x: Array, filters: Array) -> Array:
        x = layout.to_last(x)
        windows = layout.windows(x.shape, filters.shape[:-2])
        return layout.from_last(correlation.correlate(x, self.grouped(filters), windows))

    def to_input(self, layout: Layout, input_sizes: Array, filters: Array, g: Array) -> Array:
        image = _image_dims(layout, sizes(input_sizes), filters.shape, g.shape)
        merge(self.output_dims(layout, image, filters.shape), g.shape)
        batch, space, channels = layout.split(image)
        windows = layout.windows((batch, *space, channels), filters.shape[:-2])
        result = correlation.input_gradient(
            layout.to_last(g), self.grouped(filters), windows, channels
        )
        return layout.from_last(result)

    def to_filter(self, layout: Layout, x: Array, filter_sizes: Array, g: Array) -> Array:
        shape = sizes(filter_sizes)
        merge(self.output_dims(layout, x.shape, shape), g.shape)
        x, ins = layout.to_last(x), 1 if self.depthwise else shape[-2]
        windows = layout.windows(x.shape, shape[:-2])
        return correlation.filter_gradient(x, layout.to_last(g), windows, ins).reshape(shape)

    def run(self, call: Call, kind: str, *inputs: Tensor) -> Tensor:
        name = f"{self.name}Backprop{kind}{self.version}" if kind else self.name
        return run(name, *inputs, **pick(call, *attribute_names(self.read)))

    def forward_grad(self, call: Call, g: Tensor) -> Any:
        x, filters = call.inputs
        return (
            lambda: self.run(call, "Input", shape_of(x), filters, g),
            lambda: self.run(call, "Filter", x, shape_of(filters), g),
        )

    def to_input_grad(self, call: Call, g: Tensor) -> Any:
        _, filters, first = call.inputs
        return (
            None,
            lambda: self.run(call, "Filter", g, shape_of(filters), first),
            lambda: self.run(call, "", g, filters),
        )

    def to_filter_grad(self, call: Call, g: Tensor) -> Any:
        x, _, first = call.inputs
        return (
            lambda: self.run(call, "Input", shape_of(x), g, first),
            None,
            lambda: self.run(call, "", x, g),
        )


def _image_dims(layout: Layout, given: Shape, filters: Shape, g: Shape) -> Shape:
    """The shape of a transposed convolution's result, of which only the space may be given."""
    if given is None or len(given) != len(layout.strides):
        return ranked(given, len(layout.strides) + 2, "input_sizes")
    batch, channels = layout.split(g, "out_backprop")[0], filters[-2] if filters else None
    return (batch, channels, *given) if layout.channels_first else (batch, *given, channels)


def _define(op: _Convolution, sizes_type: str = "int32", **options: Any) -> None:
    with_layout = configured(op.read)
    options |= {"T": f"{FLOAT} int32", "widen": True}
    define(
        f"{op.name}(input: T, filter: T) -> output: T",
        with_layout(op.forward),
        shape=with_layout(
            lambda layout, x, filters: op.output_dims(layout, x.shape, filters.shape)
        ),
        grad=op.forward_grad,
        checked=True,
        **options,
    )
    define(
        f"{op.name}BackpropInput{op.version}(input_sizes: {sizes_type}, filter: T, out_backprop: T)"
        " -> output: T",
        with_layout(op.to_input),
        shape=with_layout(
            lambda layout, given, w, g: _image_dims(layout, spelled_shape(given), w.shape, g.shape)
        ),
        grad=op.to_input_grad,
        **options,
    )
    define(
        f"{op.name}BackpropFilter{op.version}(input: T, filter_sizes: int32, out_backprop: T)"
        " -> output: T",
        with_layout(op.to_filter),
        shape=lambda x, filter_sizes, g: spelled_shape(filter_sizes),
        grad=op.to_filter_grad,
        **options,
    )


_define(_Convolution("Conv2D", _planar), ignore="use_cudnn_on_gpu")
_define(_Convolution("DepthwiseConv2dNative", _planar, depthwise=True))
_define(_Convolution("Conv3D", _solid, version="V2"), sizes_type="Tshape=int32")


def _patchwise(
    *,
    ksizes: Sequence[int],
    strides: Sequence[int],
    rates: Sequence[int],
    padding: Literal["SAME", "VALID"],
) -> Layout:
    return Layout.read("NHWC", strides, padding, dilations=rates, ksize=ksizes)


@configured(_patchwise)
def _patches_shape(layout: Layout, images: TensorSpec) -> Shape:
    batch, space, channels = layout.split(images.shape)
    return layout.output_dims(batch, space, layout.size, product([*layout.size, channels]))


def _patches_grad(call: Call, g: Tensor) -> Tensor:
    """Take patches of the elements' numbers, from 1 so that padding stands apart."""
    images = call.inputs[0]
    count = run("Size", images)
    numbers = reshape_like(run("Range", 1, count + 1, 1), images)
    sources = run("ExtractImagePatches", numbers, **pick(call, *attribute_names(_patchwise)))
    return reshape_like(run("UnsortedSegmentSum", g, sources - 1, count), images)


@define(
    "ExtractImagePatches(images: T) -> patches: T",
    T=f"{NUMBER} bool",
    shape=_patches_shape,
    grad=_patches_grad,
    checked=True,
)
@configured(_patchwise)
def _extract_patches(layout: Layout, images: Array) -> Array:
    windows = layout.windows(images.shape)
    view = windows.view(windows.pad(images))
    return view.reshape(*view.shape[:3], np.prod(view.shape[3:]))
