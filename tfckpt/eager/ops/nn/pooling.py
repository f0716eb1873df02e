"""Max and average pooling in two and three dimensions."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Literal

import numpy as np

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import FLOAT, INDEX, REAL, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec, same_shape
from tfckpt.eager.ops.common.attributes import attribute_names, configured
from tfckpt.eager.ops.common.derivatives import pick, run, shape_of, value_of
from tfckpt.eager.ops.common.shape_rules import merge, merge_dim, ranked, sizes, spelled_shape
from tfckpt.eager.ops.nn.windowing import Layout
from tfckpt.eager.ops.numerics import pools

Padding = Literal["SAME", "VALID"]
Format = Literal["NHWC", "NCHW"]
Reader = Callable[..., Layout]


def _planar(
    *, ksize: Sequence[int], strides: Sequence[int], padding: Padding, data_format: Format = "NHWC"
) -> Layout:
    return Layout.read(data_format, strides, padding, ksize=ksize)


def _explicit(
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: Literal["SAME", "VALID", "EXPLICIT"],
    explicit_paddings: Sequence[int] = (),
    data_format: Format = "NHWC",
) -> Layout:
    return Layout.read(data_format, strides, padding, ksize=ksize, explicit=explicit_paddings)


def _solid(
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: Padding,
    data_format: Literal["NDHWC", "NCDHW"] = "NDHWC",
) -> Layout:
    return Layout.read(data_format, strides, padding, ksize=ksize)


def _pooled_dims(layout: Layout, shape: Shape) -> Shape:
    batch, space, channels = layout.split(shape)
    return layout.output_dims(batch, space, layout.size, channels)


def _pooled_shape(layout: Layout, x: TensorSpec, *others: TensorSpec) -> Shape:
    return _pooled_dims(layout, x.shape)


def _pool(layout: Layout, x: Array, summary: Callable[..., Array]) -> Array:
    x = layout.to_last(x)
    return layout.from_last(summary(x, layout.windows(x.shape)))


def _max_pool(layout: Layout, x: Array) -> Array:
    return _pool(layout, x, pools.maxima)


def _to_winners(layout: Layout, x: Array, pooled: Array, g: Array) -> Array:
    merge(_pooled_dims(layout, x.shape), g.shape)
    result = np.zeros(layout.to_last(x).shape, g.dtype)
    np.add.at(result.reshape(-1), _pool(layout, x, pools.winners).ravel(), g.ravel())
    return layout.from_last(result)


def _from_winners(layout: Layout, x: Array, pooled: Array, g: Array) -> Array:
    merge(x.shape, g.shape)
    return layout.to_last(g).take(_pool(layout, x, pools.winners))


def _spread_means(layout: Layout, input_shape: Array, g: Array) -> Array:
    merge(_pooled_dims(layout, sizes(input_shape)), g.shape)
    batch, space, channels = layout.split(sizes(input_shape))
    windows = layout.windows((batch, *space, channels))
    return layout.from_last(pools.spread_means(layout.to_last(g), windows))


def _from_padded_winners(call: Call, g: Tensor) -> Tensor:
    """MaxPoolGradGrad takes no explicit padding, so the padding is done beforehand."""
    x, pooled, _ = call.inputs
    pads = np.reshape(call.attrs["explicit_paddings"], (4, 2))
    x, g = run("PadV2", x, pads, -math.inf), run("Pad", g, pads)
    window = pick(call, "ksize", "strides", "data_format")
    return run("MaxPoolGradGrad", x, pooled, g, padding="VALID", **window)


def _average(name: str, input_name: str, read: Reader) -> None:
    with_layout, names = configured(read), attribute_names(read)
    define(
        f"{name}({input_name}: T) -> output: T",
        with_layout(lambda layout, x: _pool(layout, x, pools.means)),
        T=FLOAT,
        shape=with_layout(_pooled_shape),
        grad=lambda call, g: run(f"{name}Grad", shape_of(call.inputs[0]), g, **pick(call, *names)),
        widen=True,
        checked=True,
    )
    define(
        f"{name}Grad(orig_input_shape: int32, grad: T) -> output: T",
        with_layout(_spread_means),
        T=FLOAT,
        shape=lambda input_shape, g: spelled_shape(input_shape),
        grad=lambda call, g: (None, run(name, g, **pick(call, *names))),
        widen=True,
    )


def _maximum(name: str, read: Reader, read_last: Reader, original: str = "T") -> None:
    """Define the pool, `NameGrad` that sends g to each maximum, and `NameGradGrad` back again."""
    with_layout, names = configured(read), attribute_names(read)

    def transpose(op: str) -> Callable[[Call, Tensor], Any]:
        def rule(call: Call, g: Tensor) -> Any:
            attrs = {key: value for key, value in pick(call, *names).items() if value}
            if attrs["padding"] == "EXPLICIT":
                return None, None, _from_padded_winners(call, g)
            return None, None, run(op, *call.inputs[:2], g, **attrs)

        return rule

    define(
        f"{name}(input: T) -> output: T",
        with_layout(_max_pool),
        T=REAL,
        shape=with_layout(_pooled_shape),
        grad=lambda call, g: run(f"{name}Grad", *call.inputs, call.output, g, **pick(call, *names)),
        widen=True,
        checked=True,
    )
    define(
        f"{name}Grad(orig_input: {original}, orig_output: {original}, grad: T) -> output: T",
        with_layout(_to_winners),
        T=REAL,
        shape=same_shape,
        grad=transpose(f"{name}GradGrad"),
        widen=True,
    )
    define(
        f"{name}GradGrad(orig_input: T, orig_output: T, grad: T) -> output: T",
        configured(read_last)(_from_winners),
        T=REAL,
        shape=configured(read_last)(_pooled_shape),
        grad=transpose(f"{name}Grad"),
        widen=True,
    )


_average("AvgPool", "value", _planar)
_average("AvgPool3D", "input", _solid)
_maximum("MaxPool", _explicit, _planar)
_maximum("MaxPool3D", _solid, _solid, original="TInput")


def _dilating(*, strides: Sequence[int], rates: Sequence[int], padding: Padding) -> Layout:
    return Layout.read("NHWC", strides, padding, dilations=rates)


@configured(_dilating)
def _dilation_shape(layout: Layout, x: TensorSpec, filters: TensorSpec) -> Shape:
    batch, space, channels = layout.split(x.shape)
    dims = ranked(filters.shape, 3, "the filter")
    return layout.output_dims(batch, space, dims[:2], merge_dim(channels, dims[2], "the depths"))


@define(
    "Dilation2D(input: T, filter: T) -> output: T",
    T=FLOAT,
    shape=_dilation_shape,
    widen=True,
    checked=True,
)
@configured(_dilating)
def _dilation(layout: Layout, x: Array, filters: Array) -> Any:
    windows = layout.windows(x.shape, filters.shape[:2])
    heights = filters.reshape(-1, filters.shape[2])
    return reduce(np.maximum, map(np.add, windows.taps(windows.pad(x, -np.inf)), heights))


def _max_pool_v2_shape(
    x: TensorSpec, ksize: TensorSpec, strides: TensorSpec, *, padding: Padding, data_format: Format
) -> Shape:
    if ksize.value is None or strides.value is None:
        return (ranked(x.shape, 4, "the input")[0], None, None, None)
    layout = Layout.read(data_format, sizes(strides.value), padding, ksize=sizes(ksize.value))
    return _pooled_dims(layout, x.shape)


def _max_pool_v2_grad(call: Call, g: Tensor) -> Any:
    x, ksize, strides = call.inputs
    window = {"ksize": value_of(ksize).tolist(), "strides": value_of(strides).tolist()}
    return (
        run("MaxPoolGrad", x, call.output, g, **window, **pick(call, "padding", "data_format")),
    )


@define(
    "MaxPoolV2(input: T=float32, ksize: int32, strides: int32) -> output: T",
    T=REAL,
    shape=_max_pool_v2_shape,
    grad=_max_pool_v2_grad,
    widen=True,
    checked=True,
)
def _max_pool_v2(
    x: Array, ksize: Array, strides: Array, *, padding: Padding, data_format: Format = "NHWC"
) -> Array:
    return _max_pool(Layout.read(data_format, sizes(strides), padding, ksize=sizes(ksize)), x)


def _argmax_shape(x: TensorSpec, **attrs: Any) -> list[Shape]:
    layout = Layout.read("NHWC", attrs["strides"], attrs["padding"], ksize=attrs["ksize"])
    return [_pooled_dims(layout, x.shape)] * 2


def _argmax_grad(call: Call, g: Tensor, _: None) -> Tensor:
    window = pick(call, "ksize", "strides", "padding")
    return run("MaxPoolGrad", call.inputs[0], call.outputs[0], g, **window)


@define(
    "MaxPoolWithArgmax(input: T) -> output: T, argmax: Targmax=int64",
    T=REAL,
    Targmax=INDEX,
    shape=_argmax_shape,
    grad=_argmax_grad,
    widen=True,
    checked=True,
)
def _max_pool_with_argmax(
    x: Array,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: Padding,
    include_batch_in_index: bool = False,
) -> tuple[Array, Array]:
    places = _pool(Layout.read("NHWC", strides, padding, ksize=ksize), x, pools.winners)
    return x.take(places), places if include_batch_in_index else places % math.prod(x.shape[1:])
