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
from tfckpt.eager.ops.wrappers.docstrings import SAME_AS_INPUT, documented

Steps = int | Sequence[int]  # One number, one for each spatial axis, or one for every axis.
Padding = str | Sequence[Sequence[int]]  # "SAME", "VALID", or a pair for every axis.

_ANY_PADDING = '"SAME", "VALID", or a pair of margins for every axis.'
_IMAGES = "Images, laid out as `data_format` says."


@documented(SAME_AS_INPUT)
def relu(features: TensorLike) -> Tensor:
    """Zero in place of what is negative.

    >>> ops.relu([-1.0, 2.0])
    <Tensor float32[2] on CPU:0: [0., 2.]>
    """
    return run("Relu", features)


@documented(SAME_AS_INPUT)
def relu6(features: TensorLike) -> Tensor:
    """Held between 0 and 6.

    >>> ops.relu6([-1.0, 9.0])
    <Tensor float32[2] on CPU:0: [0., 6.]>
    """
    return run("Relu6", features)


@documented(SAME_AS_INPUT, alpha="The slope below 0.")
def leaky_relu(features: TensorLike, alpha: float = 0.2) -> Tensor:
    """Scaled by `alpha` where negative.

    >>> ops.leaky_relu([-4.0, 2.0], 0.25)
    <Tensor float32[2] on CPU:0: [-1., 2.]>
    """
    return run("LeakyRelu", features, alpha=alpha)


@documented(SAME_AS_INPUT)
def elu(features: TensorLike) -> Tensor:
    """exp(x) - 1 where negative.

    >>> ops.elu([-100.0, 2.0])
    <Tensor float32[2] on CPU:0: [-1., 2.]>
    """
    return run("Elu", features)


@documented(SAME_AS_INPUT)
def selu(features: TensorLike) -> Tensor:
    """The scaled `elu` of self-normalizing networks.

    >>> ops.selu(1.0)
    <Tensor float32[] on CPU:0: 1.050...>
    """
    return run("Selu", features)


@documented(SAME_AS_INPUT)
def softplus(features: TensorLike) -> Tensor:
    """log(1 + exp(x)).

    >>> ops.softplus(0.0)
    <Tensor float32[] on CPU:0: 0.693...>
    """
    return run("Softplus", features)


@documented(SAME_AS_INPUT)
def softsign(features: TensorLike) -> Tensor:
    """x / (1 + |x|).

    >>> ops.softsign(3.0)
    <Tensor float32[] on CPU:0: 0.75>
    """
    return run("Softsign", features)


@documented(SAME_AS_INPUT)
def silu(features: TensorLike) -> Tensor:
    """x * sigmoid(x), also called swish.

    >>> ops.silu(1.0)
    <Tensor float32[] on CPU:0: 0.731...>
    """
    return run("Mul", features, run("Sigmoid", features))


@documented(SAME_AS_INPUT, approximate="Whether to use the formula with tanh, as BERT does.")
def gelu(features: TensorLike, *, approximate: bool = False) -> Tensor:
    """x times the normal distribution's share below x.

    >>> ops.gelu(1.0)
    <Tensor float32[] on CPU:0: 0.841...>
    """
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


@documented("A tensor of the same shape, which sums to 1 along the axis.")
def softmax(logits: TensorLike, axis: int = -1) -> Tensor:
    """Probabilities from logits.

    >>> ops.softmax([3.0, 3.0])
    <Tensor float32[2] on CPU:0: [0.5, 0.5]>
    """
    return _swapped_with_last(run("Softmax", _swapped_with_last(as_tensor(logits), axis)), axis)


@documented(SAME_AS_INPUT)
def log_softmax(logits: TensorLike, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, without overflow.

    >>> ops.log_softmax([0.0, -100.0])
    <Tensor float32[2] on CPU:0: [ 0., -100.]>
    """
    return _swapped_with_last(run("LogSoftmax", _swapped_with_last(as_tensor(logits), axis)), axis)


@documented(SAME_AS_INPUT, bias="A vector with a number for each channel.")
def bias_add(value: TensorLike, bias: TensorLike, data_format: str = "NHWC") -> Tensor:
    """With one number added to each channel.

    >>> ops.bias_add([[1, 2], [3, 4]], [10, 20])
    <Tensor int32[2, 2] on CPU:0: [[11, 22], [13, 24]]>
    """
    return run("BiasAdd", value, bias, data_format="NCHW" if data_format[:2] == "NC" else "NHWC")


@documented(
    "A tensor of the shape of `ids`, followed by that of a row.", ids="The numbers of the rows."
)
def embedding_lookup(params: TensorLike, ids: TensorLike) -> Tensor:
    """The rows of a table, with a sparse gradient.

    >>> ops.embedding_lookup([[1, 2], [3, 4]], [1])
    <Tensor int32[1, 2] on CPU:0: [[3, 4]]>
    """
    return gather(params, ids)


@documented("A scalar.")
def l2_loss(t: TensorLike) -> Tensor:
    """Half the sum of the squares.

    >>> ops.l2_loss([3.0, 4.0])
    <Tensor float32[] on CPU:0: 12.5>
    """
    return run("L2Loss", t)


@documented(
    "A loss for each example: a tensor without the axis of the classes.",
    labels="A probability for each class, shaped like `logits`.",
    axis="The axis of the classes.",
)
def softmax_cross_entropy_with_logits(
    labels: TensorLike, logits: TensorLike, axis: int = -1
) -> Tensor:
    """The loss against probabilities.

    >>> ops.softmax_cross_entropy_with_logits([1.0, 0.0], [0.0, 0.0])
    <Tensor float32[] on CPU:0: 0.693...>
    """
    logs = log_softmax(logits, axis)
    return -reduce_sum(cast_like(as_tensor(labels, logs.dtype), logs) * logs, axis)


@documented(
    "A loss for each label.",
    labels="The number of each example's class, shaped like `logits` without its last axis.",
)
def sparse_softmax_cross_entropy_with_logits(labels: TensorLike, logits: TensorLike) -> Tensor:
    """The loss against classes.

    >>> ops.sparse_softmax_cross_entropy_with_logits([0], [[0.0, 0.0]])
    <Tensor float32[1] on CPU:0: [0.693...]>
    """
    op, labels, logits = "SparseSoftmaxCrossEntropyWithLogits", as_tensor(labels), as_tensor(logits)
    if logits.shape is not None and len(logits.shape) in (0, 2):
        loss: Tensor = execute(op, logits, labels)[0]
        return loss
    if logits.shape and not are_compatible(labels.shape, logits.shape[:-1]):
        raise OpError(f"{op}: labels of shape {labels.shape} do not fit logits of {logits.shape}")
    rows = run("Reshape", logits, [-1, shape_of(logits)[-1]])
    return run("Reshape", execute(op, rows, run("Reshape", labels, [-1]))[0], shape_of(labels))


@documented("A loss for each label.", labels="Probabilities from 0 to 1, shaped like `logits`.")
def sigmoid_cross_entropy_with_logits(labels: TensorLike, logits: TensorLike) -> Tensor:
    """The loss of each yes or no.

    >>> ops.sigmoid_cross_entropy_with_logits([1.0], [0.0])
    <Tensor float32[1] on CPU:0: [0.693...]>
    """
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


@documented(
    "A tensor of shape [batch, new width, out].",
    input="A tensor of shape [batch, width, in].",
    filters="A tensor of shape [width, in, out].",
    stride="How far the window moves.",
    dilations="The distance between a filter's taps.",
)
def conv1d(
    input: TensorLike, filters: TensorLike, stride: int, padding: str, *, dilations: int = 1
) -> Tensor:
    """Convolve sequences.

    >>> ops.conv1d(ops.ones([1, 4, 3]), ops.ones([2, 3, 8]), 1, "VALID").shape
    (1, 3, 8)
    """
    image, filters = run("ExpandDims", input, 1), run("ExpandDims", filters, 0)
    result = conv2d(image, filters, [1, stride], padding, dilations=[1, dilations])
    return run("Squeeze", result, squeeze_dims=[1])


@documented(
    "Images in the same layout, with `out` channels.",
    input=_IMAGES,
    filters="A tensor of shape [height, width, in, out].",
    padding=_ANY_PADDING,
)
def conv2d(
    input: TensorLike,
    filters: TensorLike,
    strides: Steps,
    padding: Padding,
    *,
    data_format: str = "NHWC",
    dilations: Steps = 1,
) -> Tensor:
    """Convolve images.

    >>> ops.conv2d(ops.ones([1, 4, 4, 3]), ops.ones([2, 2, 3, 8]), 1, "VALID").shape
    (1, 3, 3, 8)
    """
    layout = _layout(data_format, padding, strides=strides, dilations=dilations)
    return run("Conv2D", input, filters, **layout)


@documented(
    "Volumes in the same layout, with `out` channels.",
    input="Volumes, laid out as `data_format` says.",
    filters="A tensor of shape [depth, height, width, in, out].",
)
def conv3d(
    input: TensorLike,
    filters: TensorLike,
    strides: Steps,
    padding: str,
    *,
    data_format: str = "NDHWC",
    dilations: Steps = 1,
) -> Tensor:
    """Convolve volumes.

    >>> ops.conv3d(ops.ones([1, 4, 4, 4, 3]), ops.ones([2, 2, 2, 3, 8]), 2, "SAME").shape
    (1, 2, 2, 2, 8)
    """
    layout = _layout(data_format, padding, strides=strides, dilations=dilations)
    return run("Conv3D", input, filters, **layout)


@documented(
    "Images in the same layout, with `in * multiplier` channels.",
    input=_IMAGES,
    filter="A tensor of shape [height, width, in, multiplier].",
    padding=_ANY_PADDING,
)
def depthwise_conv2d(
    input: TensorLike,
    filter: TensorLike,
    strides: Steps,
    padding: Padding,
    *,
    data_format: str = "NHWC",
    dilations: Steps = 1,
) -> Tensor:
    """Convolve each channel by itself.

    >>> ops.depthwise_conv2d(ops.ones([1, 4, 4, 3]), ops.ones([2, 2, 3, 2]), 1, "SAME").shape
    (1, 4, 4, 6)
    """
    layout = _layout(data_format, padding, strides=strides, dilations=dilations)
    return run("DepthwiseConv2dNative", input, filter, **layout)


@documented(
    "Images of that shape.",
    input=_IMAGES,
    filters="A tensor of shape [height, width, out, in].",
    output_shape="The four sizes of the result.",
    padding=_ANY_PADDING,
)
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
    """The transpose of `conv2d`.

    >>> ops.conv2d_transpose(ops.ones([1, 4, 4, 3]), ops.ones([2, 2, 5, 3]), [1, 8, 8, 5], 2).shape
    (1, 8, 8, 5)
    """
    layout = _layout(data_format, padding, strides=strides, dilations=dilations)
    return run("Conv2DBackpropInput", output_shape, filters, input, **layout)


@documented(
    "Images in the same layout, with a pixel for each window.", input=_IMAGES, padding=_ANY_PADDING
)
def max_pool2d(
    input: TensorLike, ksize: Steps, strides: Steps, padding: Padding, *, data_format: str = "NHWC"
) -> Tensor:
    """The maximum of each window of images.

    >>> ops.max_pool2d(ops.ones([1, 4, 4, 3]), 2, 2, "VALID").shape
    (1, 2, 2, 3)
    """
    return run("MaxPool", input, **_layout(data_format, padding, ksize=ksize, strides=strides))


@documented("Images in the same layout, with a pixel for each window.", input=_IMAGES)
def avg_pool2d(
    input: TensorLike, ksize: Steps, strides: Steps, padding: str, *, data_format: str = "NHWC"
) -> Tensor:
    """The mean of each window of images.

    >>> ops.avg_pool2d(ops.ones([1, 4, 4, 3]), 2, 2, "VALID").shape
    (1, 2, 2, 3)
    """
    return run("AvgPool", input, **_layout(data_format, padding, ksize=ksize, strides=strides))


def _pool(op: str, x: Tensor, data_format: str | None, padding: Padding, **steps: Steps) -> Tensor:
    data_format = data_format or ("NDHWC" if len(x.shape or ()) == 5 else "NHWC")
    if "D" in data_format:
        op += "3D"
    return run(op, x, **_layout(data_format, padding, **steps))


@documented(
    "A tensor in the same layout, with a place for each window.",
    input="Images or volumes, by default with the channels last.",
    padding=_ANY_PADDING,
)
def max_pool(
    input: TensorLike,
    ksize: Steps,
    strides: Steps,
    padding: Padding,
    *,
    data_format: str | None = None,
) -> Tensor:
    """The maximum of each window of images or volumes.

    >>> ops.max_pool(ops.ones([1, 4, 4, 3]), 2, 2, "VALID").shape
    (1, 2, 2, 3)
    """
    return _pool("MaxPool", as_tensor(input), data_format, padding, ksize=ksize, strides=strides)


@documented(
    "A tensor in the same layout, with a place for each window.",
    input="Images or volumes, by default with the channels last.",
)
def avg_pool(
    input: TensorLike, ksize: Steps, strides: Steps, padding: str, *, data_format: str | None = None
) -> Tensor:
    """The mean of each window of images or volumes.

    >>> ops.avg_pool(ops.ones([1, 4, 4, 3]), 2, 2, "VALID").shape
    (1, 2, 2, 3)
    """
    return _pool("AvgPool", as_tensor(input), data_format, padding, ksize=ksize, strides=strides)


@documented(
    SAME_AS_INPUT,
    mean="What to subtract. It broadcasts to `x`, as the next three do.",
    variance="The square of what to divide by.",
    offset="What to add last, or None.",
    scale="What to multiply by, or None.",
    variance_epsilon="A small number that is added to the variance.",
)
def batch_normalization(
    x: TensorLike,
    mean: TensorLike,
    variance: TensorLike,
    offset: TensorLike | None,
    scale: TensorLike | None,
    variance_epsilon: float,
) -> Tensor:
    """Normalize by given statistics.

    >>> ops.batch_normalization([1.0, 5.0], 3.0, 4.0, None, None, 0.0)
    <Tensor float32[2] on CPU:0: [-1., 1.]>
    """
    centred = run("Sub", x, mean)
    factor = run("Rsqrt", as_tensor(variance, centred.dtype) + variance_epsilon)
    result = centred * (factor if scale is None else factor * scale)
    return result if offset is None else result + offset
