"""Softmax, losses, normalization and simulated quantization."""

from typing import Any

import numpy as np
from ml_dtypes import finfo

from tfckpt.eager.core.tensor import Tensor, unwrap
from tfckpt.eager.export.onnx.converters.table import converts
from tfckpt.eager.export.onnx.layouts import channels_first, in_format, is_held_channels_first, node
from tfckpt.eager.export.onnx.shorthand import (
    arange,
    cast,
    clip,
    constant,
    dim,
    dims,
    like,
    long,
    rank_of,
    reshape,
    take,
    where,
)
from tfckpt.eager.export.onnx.symbols import is_constant
from tfckpt.eager.ops.common.derivatives import run

converts("Softmax")(lambda x: node("Softmax", x, axis=-1))
converts("LogSoftmax")(lambda x: node("LogSoftmax", x, axis=-1))


@converts("SoftmaxCrossEntropyWithLogits")
def _cross_entropy(logits: Tensor, labels: Tensor) -> list[Tensor]:
    logits = logits + run("ZerosLike", labels)
    return [-run("Sum", labels * run("LogSoftmax", logits), 1), run("Softmax", logits) - labels]


@converts("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_cross_entropy(logits: Tensor, labels: Tensor) -> list[Tensor]:
    chosen = long(labels)[:, None] == arange(dim(logits, 1))
    loss = -run("Sum", where(chosen, run("LogSoftmax", logits), 0), 1)
    return [loss, run("Softmax", logits) - cast(chosen, logits.dtype)]


@converts("FusedBatchNorm", "FusedBatchNormV2")
def _batch_norm(x: Tensor, *vectors: Tensor, **attrs: Any) -> list[Tensor]:
    scale, offset, mean, variance = vectors
    data_format, epsilon = attrs["data_format"], attrs["epsilon"]
    image, channels = cast(x, scale.dtype), data_format.index("C")
    running = [mean, variance]

    def spread(vector: Tensor) -> Tensor:
        return reshape(vector, dim(vector, 0), [1] * (len(data_format) - channels - 1))

    if attrs["is_training"]:
        axes = [axis for axis in range(len(data_format)) if axis != channels]
        mean = run("Mean", image, axes)
        variance = run("Mean", run("SquaredDifference", image, spread(mean)), axes)
        count = cast(run("Prod", take(dims(image), long(axes)), 0), scale.dtype)
        fresh = [mean, variance * (count / run("Maximum", count - 1, 1))]
        if (share := attrs["exponential_avg_factor"]) != 1:
            fresh = [a * (1 - share) + b * share for a, b in zip(running, fresh, strict=True)]
        running = fresh
    if not attrs["is_training"] and (channels == 1 or is_held_channels_first(image)):
        image = channels_first(image, data_format)
        y = in_format(node("BatchNormalization", image, *vectors, epsilon=epsilon), data_format)
    else:
        factor = scale * run("Rsqrt", variance + epsilon)
        y = (image - spread(mean)) * spread(factor) + spread(offset)
    return [cast(y, x.dtype), *running, mean, variance]


@converts("FusedBatchNormV3")
def _batch_norm_v3(*inputs: Tensor, **attrs: Any) -> list[Tensor]:
    return [*_batch_norm(*inputs, **attrs), like(0, inputs[1])]


@converts("BatchNormWithGlobalNormalization")
def _global_norm(x: Tensor, *vectors: Tensor, **attrs: Any) -> Tensor:
    mean, variance, offset, scale = vectors
    factor = run("Rsqrt", variance + attrs["variance_epsilon"])
    return (x - mean) * (factor * scale if attrs["scale_after_normalization"] else factor) + offset


@converts("LRN")
def _local_response(
    x: Tensor, *, depth_radius: int, bias: float, alpha: float, beta: float
) -> Tensor:
    size = 2 * depth_radius + 1
    options = {"size": size, "alpha": alpha * size, "beta": beta, "bias": bias}
    return in_format(node("LRN", channels_first(x, "NHWC"), **options), "NHWC")


@converts("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def _fake_quant(x: Tensor, low: Tensor, high: Tensor, **attrs: Any) -> Tensor:
    """In the kernel's order of operations, since rounding decides the level."""
    first, last = int(attrs["narrow_range"]), 2 ** attrs["num_bits"] - 1
    step, inverse = (high - low) / (last - first), (last - first) / (high - low)
    zero = run("Floor", clip(first - low / step, first, last) + 0.5)
    bottom, top = (first - zero) * step, (last - zero) * step
    levels = run("Floor", (clip(x, bottom, top) - bottom) * inverse - (zero - first) + 0.5)
    if is_constant(step) and np.all(unwrap(step)):
        return run("Mul", levels, step)
    return where(step == 0, 0, levels * step)


@converts("FakeQuantWithMinMaxArgs")
def _fake_quant_in_range(x: Tensor, **attrs: Any) -> Tensor:
    return _fake_quant(x, like(attrs["min"], x), like(attrs["max"], x), **attrs)


@converts("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def _round_trip(x: Tensor, low: Tensor, high: Tensor, **attrs: Any) -> Tensor:
    axis, bits, signed = attrs["axis"], attrs["num_bits"], attrs["signed_input"]
    if not attrs["range_given"]:
        others = [other for other in range(rank_of(x)) if other != axis]
        low, high = (run(op, x, long(others), keep_dims=True) for op in ("Min", "Max"))
    elif axis != -1:
        low, high = (reshape(end, -1, [1] * (rank_of(x) - axis - 1)) for end in (low, high))
    first = float(attrs["narrow_range"] - 2 ** (bits - 1) if signed else 0)
    last, largest = float(2 ** (bits - signed) - 1), like(finfo(x.dtype.numpy).max, x)
    from_low = where(first * low > 0, first / low, largest)
    scale = run("Minimum", from_low, where(last * high > 0, last / high, largest))
    step = where(scale == from_low, low / first, high / last)
    scaled = (clip(x, first * step, last * step) if attrs["range_given"] else x) * scale
    is_half_up = attrs.get("round_mode") == "HALF_UP"
    return run("Mul", run("Floor", scaled + 0.5) if is_half_up else run("Rint", scaled), step)


@converts("QuantizeAndDequantizeV3")
def _round_trip_v3(x: Tensor, low: Tensor, high: Tensor, bits: Tensor, **attrs: Any) -> Tensor:
    return _round_trip(x, low, high, num_bits=constant(bits, "the number of bits"), **attrs)
