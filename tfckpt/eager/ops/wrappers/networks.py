"""The layers and losses of neural networks, as in `tf.nn`."""

import math
from collections.abc import Sequence
from typing import Any

from tfckpt.eager.core.as_tensor import as_tensor
from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.errors import OpError
from tfckpt.eager.opdef.specs import are_compatible
from tfckpt.eager.ops.common.derivatives import cast_like, run, shape_of
from tfckpt.eager.ops.wrappers import TensorLike
from tfckpt.eager.ops.wrappers.algebra import reduce_sum
from tfckpt.eager.ops.wrappers.arrays import gather

Steps = int | Sequence[int]  # One number, one for each spatial axis, or one for every axis.
Padding = str | Sequence[Sequence[int]]  # "SAME", "VALID", or a pair for every axis.


def relu(features: TensorLike) -> Tensor:
    """Zero in place of what is negative: `ops.relu(x)`."""
    return run("Relu", features)


def relu6(features: TensorLike) -> Tensor:
    """Held between 0 and 6: `ops.relu6(x)`."""
    return run("Relu6", features)


def leaky_relu(features: TensorLike, alpha: float = 0.2) -> Tensor:
    """Scaled by `alpha` where negative: `ops.leaky_relu(x, 0.1)`."""
    return run("LeakyRelu", features, alpha=alpha)


def elu(features: TensorLike) -> Tensor:
    """exp(x) - 1 where negative: `ops.elu(x)`."""
    return run("Elu", features)


def selu(features: TensorLike) -> Tensor:
    """The scaled `elu` of self-normalizing networks: `ops.selu(x)`."""
    return run("Selu", features)


def softplus(features: TensorLike) -> Tensor:
    """log(1 + exp(x)): `ops.softplus(x)`."""
    return run("Softplus", features)


def softsign(features: TensorLike) -> Tensor:
    """x / (1 + |x|): `ops.softsign(x)`."""
    return run("Softsign", features)


def silu(features: TensorLike) -> Tensor:
    """x * sigmoid(x), also called swish: `ops.silu(x)`."""
    return run("Mul", features, run("Sigmoid", features))


def gelu(features: TensorLike, *, approximate: bool = False) -> Tensor:
    """x times the normal distribution's share below x: `ops.gelu(x)`."""
    x = as_tensor(features)
    if approximate:
        return 0.5 * x * (1 + run("Tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * run("Erfc", x * -math.sqrt(0.5))


def _swapped_with_last(x: Tensor, axis: int) -> Tensor:
    if axis == -1:
        return x
    if x.shape is None or not -len(x.shape) <= axis < len(x.shape):
        raise OpError(f"a softmax cannot be taken along axis {axis} of the shape {x.shape}")
    order = list(range(len(x.shape)))
    order[axis], order[-1] = order[-1], order[axis]
    return run("Transpose", x, order)


def softmax(logits: TensorLike, axis: int = -1) -> Tensor:
    """Probabilities from logits: `ops.softmax(logits)`."""
    return _swapped_with_last(run("Softmax", _swapped_with_last(as_tensor(logits), axis)), axis)


def log_softmax(logits: TensorLike, axis: int = -1) -> Tensor:
    """The logarithms of those probabilities: `ops.log_softmax(logits)`."""
    return _swapped_with_last(run("LogSoftmax", _swapped_with_last(as_tensor(logits), axis)), axis)


def bias_add(value: TensorLike, bias: TensorLike, data_format: str = "NHWC") -> Tensor:
    """With one number added to each channel: `ops.bias_add(x, bias)`."""
    return run("BiasAdd", value, bias, data_format="NCHW" if data_format[:2] == "NC" else "NHWC")


def embedding_lookup(params: TensorLike, ids: TensorLike) -> Tensor:
    """The rows of a table, with a sparse gradient: `ops.embedding_lookup(table, ids)`."""
    return gather(params, ids)


def l2_loss(t: TensorLike) -> Tensor:
    """Half the sum of the squares: `ops.l2_loss(kernel)`."""
    return run("L2Loss", t)


def softmax_cross_entropy_with_logits(
    labels: TensorLike, logits: TensorLike, axis: int = -1
) -> Tensor:
    """The loss against probabilities: `ops.softmax_cross_entropy_with_logits(labels, logits)`."""
    logs = log_softmax(logits, axis)
    return -reduce_sum(cast_like(as_tensor(labels, logs.dtype), logs) * logs, axis)


def sparse_softmax_cross_entropy_with_logits(labels: TensorLike, logits: TensorLike) -> Tensor:
    """The loss against classes: `ops.sparse_softmax_cross_entropy_with_logits(labels, logits)`."""
    op, labels, logits = "SparseSoftmaxCrossEntropyWithLogits", as_tensor(labels), as_tensor(logits)
    if logits.shape is not None and len(logits.shape) in (0, 2):
        loss: Tensor = execute(op, logits, labels)[0]
        return loss
    if logits.shape and not are_compatible(labels.shape, logits.shape[:-1]):
        raise OpError(f"{op}: labels of shape {labels.shape} do not fit logits of {logits.shape}")
    rows = run("Reshape", logits, [-1, shape_of(logits)[-1]])
    return run("Reshape", execute(op, rows, run("Reshape", labels, [-1]))[0], shape_of(labels))


def sigmoid_cross_entropy_with_logits(labels: TensorLike, logits: TensorLike) -> Tensor:
    """The loss of each yes or no: `ops.sigmoid_cross_entropy_with_logits(labels, logits)`."""
    logits = as_tensor(logits)
    labels = as_tensor(labels, logits.dtype)
    if not are_compatible(labels.shape, logits.shape):
        raise OpError(f"labels of shape {labels.shape} do not fit logits of {logits.shape}")
    return labels * softplus(-logits) + (1 - labels) * softplus(logits)


def _for_every_axis(steps: Steps, data_format: str) -> list[int]:
    given = [steps] if isinstance(steps, int) else list(steps)
    space = given * (len(data_format) - 2) if len(given) == 1 else given
    if len(space) != len(data_format) - 2:
        return given
    return [1, 1, *space] if data_format[1] == "C" else [1, *space, 1]


def _layout(data_format: str, padding: Padding, **steps: Steps) -> dict[str, Any]:
    attrs: dict[str, Any] = {name: _for_every_axis(steps[name], data_format) for name in steps}
    if not isinstance(padding, str):
        attrs["explicit_paddings"] = [size for pair in padding for size in pair]
        padding = "EXPLICIT"
    return attrs | {"padding": padding.upper(), "data_format": data_format}


def conv1d(
    input: TensorLike, filters: TensorLike, stride: int, padding: str, *, dilations: int = 1
) -> Tensor:
    """Convolve [batch, width, channels]: `ops.conv1d(x, filters, 1, "SAME")`."""
    image, filters = run("ExpandDims", input, 1), run("ExpandDims", filters, 0)
    result = conv2d(image, filters, [1, stride], padding, dilations=[1, dilations])
    return run("Squeeze", result, squeeze_dims=[1])


def conv2d(
    input: TensorLike,
    filters: TensorLike,
    strides: Steps,
    padding: Padding,
    *,
    data_format: str = "NHWC",
    dilations: Steps = 1,
) -> Tensor:
    """Convolve with [height, width, in, out] filters: `ops.conv2d(x, filters, 1, "SAME")`."""
    layout = _layout(data_format, padding, strides=strides, dilations=dilations)
    return run("Conv2D", input, filters, **layout)


def conv3d(
    input: TensorLike,
    filters: TensorLike,
    strides: Steps,
    padding: str,
    *,
    data_format: str = "NDHWC",
    dilations: Steps = 1,
) -> Tensor:
    """Convolve volumes: `ops.conv3d(x, filters, 1, "VALID")`."""
    layout = _layout(data_format, padding, strides=strides, dilations=dilations)
    return run("Conv3D", input, filters, **layout)


def depthwise_conv2d(
    input: TensorLike,
    filter: TensorLike,
    strides: Steps,
    padding: Padding,
    *,
    data_format: str = "NHWC",
    dilations: Steps = 1,
) -> Tensor:
    """Convolve each channel by itself: `ops.depthwise_conv2d(x, filters, 1, "SAME")`."""
    layout = _layout(data_format, padding, strides=strides, dilations=dilations)
    return run("DepthwiseConv2dNative", input, filter, **layout)


def conv2d_transpose(
    input: TensorLike,
    filters: TensorLike,
    output_shape: TensorLike,
    strides: Steps,
    padding: Padding = "SAME",
    *,
    data_format: str = "NHWC",
    dilations: Steps = 1,
) -> Tensor:
    """The transpose of `conv2d`: `ops.conv2d_transpose(x, filters, [1, 8, 8, 3], 2)`."""
    layout = _layout(data_format, padding, strides=strides, dilations=dilations)
    return run("Conv2DBackpropInput", output_shape, filters, input, **layout)


def max_pool2d(
    input: TensorLike, ksize: Steps, strides: Steps, padding: Padding, *, data_format: str = "NHWC"
) -> Tensor:
    """The maximum of each window of images: `ops.max_pool2d(x, 2, 2, "VALID")`."""
    return run("MaxPool", input, **_layout(data_format, padding, ksize=ksize, strides=strides))


def avg_pool2d(
    input: TensorLike, ksize: Steps, strides: Steps, padding: str, *, data_format: str = "NHWC"
) -> Tensor:
    """The mean of each window of images: `ops.avg_pool2d(x, 2, 2, "VALID")`."""
    return run("AvgPool", input, **_layout(data_format, padding, ksize=ksize, strides=strides))


def _pool(op: str, x: Tensor, data_format: str | None, padding: Padding, **steps: Steps) -> Tensor:
    data_format = data_format or ("NDHWC" if len(x.shape or ()) == 5 else "NHWC")
    return run(op + "3D" * ("D" in data_format), x, **_layout(data_format, padding, **steps))


def max_pool(
    input: TensorLike,
    ksize: Steps,
    strides: Steps,
    padding: Padding,
    *,
    data_format: str | None = None,
) -> Tensor:
    """The maximum of each window of images or volumes: `ops.max_pool(x, 2, 2, "VALID")`."""
    return _pool("MaxPool", as_tensor(input), data_format, padding, ksize=ksize, strides=strides)


def avg_pool(
    input: TensorLike, ksize: Steps, strides: Steps, padding: str, *, data_format: str | None = None
) -> Tensor:
    """The mean of each window of images or volumes: `ops.avg_pool(x, 2, 2, "VALID")`."""
    return _pool("AvgPool", as_tensor(input), data_format, padding, ksize=ksize, strides=strides)


def batch_normalization(
    x: TensorLike,
    mean: TensorLike,
    variance: TensorLike,
    offset: TensorLike | None,
    scale: TensorLike | None,
    variance_epsilon: float,
) -> Tensor:
    """Normalize by given statistics: `ops.batch_normalization(x, mean, var, beta, gamma, 1e-3)`."""
    centred = run("Sub", x, mean)
    factor = run("Rsqrt", as_tensor(variance, centred.dtype) + variance_epsilon)
    result = centred * (factor if scale is None else factor * scale)
    return result if offset is None else result + offset
