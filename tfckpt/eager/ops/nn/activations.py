"""Activations, softmax and biases."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import FLOAT, NUMBER, REAL, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec, same_shape
from tfckpt.eager.ops.common.derivatives import pick, run
from tfckpt.eager.ops.common.shape_rules import (
    equal_shape,
    merge_dim,
    ranked,
    replace,
    require_rank,
)
from tfckpt.eager.ops.math.elementwise import sigmoid
from tfckpt.eager.ops.numerics.loops import blockwise, per_channel

Format = Literal["NHWC", "NCHW"]
_SELU_SCALE = 1.0507009873554805
_SELU_FLOOR = _SELU_SCALE * 1.6732632423543772


def _activation(
    name: str,
    kernel: Callable[..., Any],
    backward: Callable[..., Any],
    curve: Callable[[Tensor], Tensor] | None = None,
    *,
    seen: Literal["features", "outputs"] = "features",
    types: str = FLOAT,
    bounded: bool = False,
) -> None:
    """Define an activation and `NameGrad`, whose kernel is `backward(g, seen)`.

    `curve` is the derivative of the slope in what is seen; None where the slope is in steps.
    """

    def grad(call: Call, g: Tensor) -> Tensor:
        at = call.inputs[0] if seen == "features" else call.output
        return run(f"{name}Grad", g, at, **pick(call, "alpha"))

    def second_grad(call: Call, g: Tensor) -> Any:
        first, at = call.inputs
        for_first = run(f"{name}Grad", g, at, **pick(call, "alpha"))
        return for_first, g * first * curve(at) if curve and call.needs[1] else None

    define(
        f"{name}(features: T) -> activations: T",
        kernel,
        T=types,
        shape=same_shape,
        grad=grad,
        widen=True,
        bounded=bounded,
    )
    define(
        f"{name}Grad(gradients: T, {seen}: T) -> backprops: T",
        backward,
        T=types,
        shape=equal_shape,
        grad=second_grad,
        widen=True,
        checked=True,
    )


def _relu(x: Array) -> Any:
    # With a scalar bound, clip is vectorised and maximum is not, but clip is slower to start.
    return x.clip(0, np.inf) if x.size > 2048 and x.dtype.kind == "f" else np.maximum(x, 0)


def _masked(g: Array, mask: Array) -> Array:
    """g where the mask holds, else 0, even for NaN. Integers multiply faster than np.where."""
    return np.asarray(g.view(f"i{g.itemsize}") * mask).view(g.dtype)


def _leaky_relu(x: Array, *, alpha: float = 0.2) -> Any:
    return np.maximum(x, x * alpha) if 0 < alpha <= 1 else np.where(x > 0, x, x * alpha)


def _leaky_relu_backward(g: Array, x: Array, *, alpha: float = 0.2) -> Array:
    return np.where(x > 0, g, g * alpha)


def _negative_part(x: Array) -> Any:
    return np.expm1(x.clip(-np.inf, 0))


def _softplus_curve(x: Tensor) -> Tensor:
    slope = run("Sigmoid", x)
    return slope * (1 - slope)


def _below_zero(y: Tensor) -> Tensor:
    return run("Cast", y < 0, DstT=y.dtype)


_activation("Relu", _relu, lambda g, x: _masked(g, x > 0), types=REAL, bounded=True)
_activation("Relu6", lambda x: x.clip(0, 6), lambda g, x: _masked(g, (x > 0) & (x < 6)), types=REAL)
_activation("LeakyRelu", _leaky_relu, _leaky_relu_backward)
_activation(
    "Elu",
    blockwise(lambda x: _relu(x) + _negative_part(x)),
    lambda g, y: g * (np.minimum(y, 0) + 1),
    _below_zero,
    seen="outputs",
)
_activation(
    "Selu",
    blockwise(lambda x: _SELU_SCALE * _relu(x) + _SELU_FLOOR * _negative_part(x)),
    lambda g, y: g * np.where(y < 0, y + _SELU_FLOOR, _SELU_SCALE),
    _below_zero,
    seen="outputs",
)
_activation(
    "Softplus",
    blockwise(lambda x: _relu(x) + np.log1p(np.exp(-np.abs(x)))),
    lambda g, x: g * sigmoid(x),
    _softplus_curve,
)
_activation(
    "Softsign",
    lambda x: x / (1 + np.abs(x)),
    lambda g, x: g / np.square(1 + np.abs(x)),
    lambda x: -2 * run("Sign", x) / (1 + abs(x)) ** 3,
)


def _centred(logits: Array) -> Array:
    if not logits.ndim:
        raise ValueError("the logits must have rank 1 or more, not 0")
    result: Array = logits - np.maximum.reduce(logits, -1, keepdims=True, initial=-np.inf)
    return result


def softmax_grad(probabilities: Tensor, g: Tensor) -> Tensor:
    return probabilities * (g - run("Sum", g * probabilities, -1, keep_dims=True))


@define(
    "Softmax(logits: T) -> softmax: T",
    T=FLOAT,
    shape=same_shape,
    grad=lambda call, g: softmax_grad(call.output, g),
    widen=True,
    bounded=True,
)
def _softmax(logits: Array) -> Array:
    result = _centred(logits)
    np.exp(result, out=result)
    result /= np.add.reduce(result, -1, keepdims=True)
    return result


def log_softmax(logits: Array) -> Array:
    result = _centred(logits)
    result -= np.log(np.add.reduce(np.exp(result), -1, keepdims=True))
    return result


define(
    "LogSoftmax(logits: T) -> logsoftmax: T",
    log_softmax,
    T=FLOAT,
    shape=same_shape,
    grad=lambda call, g: g - run("Exp", call.output) * run("Sum", g, -1, keep_dims=True),
    widen=True,
)


def _channel_axis(shape: tuple[Any, ...], data_format: Format) -> int:
    require_rank(shape, 2, "the input")
    return 1 if data_format == "NCHW" else len(shape) - 1


def _biased_dims(value: Shape, bias: Shape, data_format: Format) -> Shape:
    (length,) = ranked(bias, 1, "the bias")
    if value is None:
        return None
    axis = _channel_axis(value, data_format)
    return replace(
        value, axis, merge_dim(value[axis], length, "the channels and the bias's length")
    )


def _bias_add(value: Array, bias: Array, *, data_format: Format = "NHWC") -> Any:
    if data_format == "NHWC" and value.ndim > 1 and bias.shape == value.shape[-1:]:
        return value + bias if value.ndim == 2 else per_channel(np.add, value, bias)
    _biased_dims(value.shape, bias.shape, data_format)
    return value + bias.reshape(-1, *(1,) * (value.ndim - 2))


def _define_bias_add(name: str, kernel: Callable[..., Any], *, bounded: bool = False) -> None:
    define(
        f"{name}(value: T, bias: T) -> output: T",
        kernel,
        T=NUMBER,
        shape=lambda x, bias, **at: _biased_dims(
            x.shape, bias.shape, at.get("data_format", "NHWC")
        ),
        grad=lambda call, g: (g, lambda: run("BiasAddGrad", g, **pick(call, "data_format"))),
        bounded=bounded,
    )


_define_bias_add("BiasAdd", _bias_add, bounded=True)
_define_bias_add("BiasAddV1", lambda x, bias: _bias_add(x, bias))


def _channels_shape(g: TensorSpec, *, data_format: Format) -> Shape:
    return (None if g.shape is None else g.shape[_channel_axis(g.shape, data_format)],)


@define(
    "BiasAddGrad(out_backprop: T) -> output: T",
    T=NUMBER,
    shape=_channels_shape,
    grad=lambda call, g: run(
        "BiasAdd", run("ZerosLike", call.inputs[0]), g, **pick(call, "data_format")
    ),
    widen=True,
)
def _bias_add_grad(g: Array, *, data_format: Format = "NHWC") -> Any:
    channels = _channel_axis(g.shape, data_format)
    return np.add.reduce(g, tuple(axis for axis in range(g.ndim) if axis != channels))
