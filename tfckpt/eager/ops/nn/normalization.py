"""Batch normalization and local response normalization."""

from functools import wraps
from typing import Any, Literal

import numpy as np

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import FLOAT, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec
from tfckpt.eager.ops.common.derivatives import cast_like, run, shape_of
from tfckpt.eager.ops.common.shape_rules import merge, merge_dim, ranked
from tfckpt.eager.ops.numerics.loops import per_channel

Format = Literal["NHWC", "NCHW", "NDHWC", "NCDHW"]


def _normalize(x: Array, mean: Array, factor: Array, offset: Array) -> Array:
    # Subtracting first costs a pass, and keeps the digits of values far from zero.
    result = per_channel(np.subtract, x, mean)
    result = per_channel(np.multiply, result, factor, in_place=True)
    return per_channel(np.add, result, offset, in_place=True)


def _fused(
    x: Array,
    scale: Array,
    offset: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 0.0001,
    exponential_avg_factor: float = 1.0,
    data_format: Format = "NHWC",
    is_training: bool = True,
) -> tuple[Array, ...]:
    """The output, the running mean and variance, and the mean and variance that were used."""
    channels_first = data_format[1] == "C"
    x = np.moveaxis(x, 1, -1) if channels_first else x
    used = running = (mean, variance)
    if is_training:
        axes, count = tuple(range(x.ndim - 1)), x.size // max(x.shape[-1], 1)
        centre = x.sum(axes, np.float64) / count
        spread = np.square(x - centre.astype(x.dtype)).sum(axes, np.float64) / count
        used = (centre.astype(x.dtype), spread.astype(x.dtype))
        running = (centre, spread * count / max(count - 1, 1))
        if exponential_avg_factor != 1:
            old, new = 1 - exponential_avg_factor, exponential_avg_factor
            running = (old * mean + new * running[0], old * variance + new * running[1])
    y = _normalize(x, used[0], scale / np.sqrt(used[1] + epsilon), offset)
    return np.moveaxis(y, -1, 1) if channels_first else y, *running, *used


def _fused_shapes(x: TensorSpec, *vectors: TensorSpec, **attrs: Any) -> list[Shape]:
    layout = attrs["data_format"]
    dims = ranked(x.shape, len(layout), "x")
    unread = attrs["is_training"] and attrs["exponential_avg_factor"] == 1
    channels = dims[layout.index("C")]
    for spec in vectors[:2] if unread else vectors:
        (length,) = ranked(spec.shape, 1, "scale, offset, mean and variance")
        channels = merge_dim(channels, length, "the channels and each vector's length")
    return [dims, *[(channels,)] * 4]


def _gradients(
    g: Tensor,
    x: Tensor,
    scale: Any,
    mean: Tensor,
    variance: Tensor,
    epsilon: float,
    axes: list[int],
) -> tuple[Tensor, ...]:
    """The gradients in x, scale, offset, mean and variance, of channels-last normalization."""
    reciprocal = run("Rsqrt", variance + epsilon)
    factor = reciprocal * scale
    for_offset = run("Sum", g, axes)
    for_scale = run("Sum", g * (x - mean), axes) * reciprocal
    for_variance = -0.5 * for_scale * factor * reciprocal
    return g * factor, for_scale, for_offset, -for_offset * factor, for_variance


def _fused_grad(call: Call, g: Tensor, g_mean: Tensor, g_variance: Tensor, *scratch: Any) -> Any:
    original, scale, _, mean, variance = call.inputs
    layout, share = call.attrs["data_format"], call.attrs["exponential_avg_factor"]
    last = layout.replace("C", "") + "C"
    axes = list(range(len(layout) - 1))

    def arrange(image: Tensor, source: str, target: str) -> Tensor:
        return (
            image if source == target else run("Transpose", image, list(map(source.index, target)))
        )

    x, g = (cast_like(arrange(image, layout, last), scale) for image in (original, g))
    if call.attrs["is_training"]:
        mean = run("Mean", x, axes)
        variance = run("Mean", run("SquaredDifference", x, mean), axes)
    for_x, for_scale, for_offset, for_mean, for_variance = _gradients(
        g, x, scale, mean, variance, call.attrs["epsilon"], axes
    )
    if call.attrs["is_training"]:
        count = cast_like(run("Prod", shape_of(x)[:-1], 0), x)
        slope = for_variance / count + g_variance * share / run("Maximum", count - 1, 1)
        for_x = for_x + (for_mean + g_mean * share) / count + (x - mean) * (2 * slope)
        rest: Any = () if share == 1 else (g_mean * (1 - share), g_variance * (1 - share))
    else:
        rest = (for_mean + g_mean, for_variance + g_variance)
    return cast_like(arrange(for_x, last, layout), original), for_scale, for_offset, *rest


def _signature(name: str, kind: str) -> str:
    return (
        f"{name}(x: T, scale: U, offset: U, mean: U, variance: U) -> y: T, batch_mean: U,"
        " batch_variance: U, reserve_space_1: U, reserve_space_2: U"
    ).replace(": U", f": {kind}")


_RULES: dict[str, Any] = {"T": FLOAT, "widen": True, "checked": True}
define(_signature("FusedBatchNorm", "T"), _fused, shape=_fused_shapes, grad=_fused_grad, **_RULES)
define(
    _signature("FusedBatchNormV2", "U"),
    _fused,
    U=FLOAT,
    shape=_fused_shapes,
    grad=_fused_grad,
    **_RULES,
)
define(
    _signature("FusedBatchNormV3", "U") + ", reserve_space_3: U",
    wraps(_fused)(lambda *inputs, **attrs: (*_fused(*inputs, **attrs), np.float32(0))),
    U=FLOAT,
    shape=lambda *inputs, **attrs: [*_fused_shapes(*inputs, **attrs), None],
    grad=_fused_grad,
    **_RULES,
)


def _global_shape(t: TensorSpec, *vectors: TensorSpec) -> Shape:
    dims = ranked(t.shape, 4, "t")
    return dims[:3] + (merge(dims[3:], *(spec.shape for spec in vectors)) or ())


def _global_grad(call: Call, g: Tensor) -> Any:
    t, mean, variance, _, gamma = call.inputs
    scaled, epsilon = call.attrs["scale_after_normalization"], call.attrs["variance_epsilon"]
    for_t, for_gamma, for_beta, for_mean, for_variance = _gradients(
        g, t, gamma if scaled else 1, mean, variance, epsilon, [0, 1, 2]
    )
    return for_t, for_mean, for_variance, for_beta, for_gamma if scaled else None


@define(
    "BatchNormWithGlobalNormalization(t: T, m: T, v: T, beta: T, gamma: T) -> result: T",
    shape=_global_shape,
    grad=_global_grad,
    **_RULES,
)
def _global(
    t: Array,
    mean: Array,
    variance: Array,
    beta: Array,
    gamma: Array,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Array:
    factor = (gamma if scale_after_normalization else 1) / np.sqrt(variance + variance_epsilon)
    return _normalize(t, mean, factor, beta)


def _lrn_grad(call: Call, g: Tensor) -> Any:
    x = call.inputs[0]
    radius, bias, alpha, beta = (call.attrs[n] for n in ("depth_radius", "bias", "alpha", "beta"))
    places = run("Range", 0, shape_of(x)[3], 1)
    band = cast_like(abs(places[:, None] - places) <= radius, x)
    base = (x * x) @ band * alpha + bias
    return g * base**-beta - (g * call.output / base) @ band * x * (2 * alpha * beta)


@define(
    "LRN(input: T=float32) -> output: T",
    shape=lambda x: ranked(x.shape, 4, "the input"),
    grad=_lrn_grad,
    **_RULES,
)
def _lrn(
    x: Array, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Any:
    squares = np.square(x)
    sums = squares.copy()
    for distance in range(1, min(depth_radius + 1, x.shape[-1])):
        sums[..., distance:] += squares[..., :-distance]
        sums[..., :-distance] += squares[..., distance:]
    return x * np.exp(-beta * np.log(bias + alpha * sums))
