"""Losses. The cross entropies also return their gradient in the logits, as TensorFlow's do."""

from typing import Any

import numpy as np

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import FLOAT, INDEX, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec, scalar_shape
from tfckpt.eager.ops.array.indexing import check_range
from tfckpt.eager.ops.common.derivatives import run, sum_to
from tfckpt.eager.ops.common.shape_rules import broadcast_shape, merge_dim, ranked
from tfckpt.eager.ops.nn.activations import log_softmax, softmax_grad

define(
    "L2Loss(t: T) -> output: T",
    lambda t: np.square(t).sum() / 2,
    T=FLOAT,
    shape=scalar_shape,
    grad=lambda call, g: call.inputs[0] * g,
    widen=True,
)


def _logits_grad(call: Call, g_loss: Tensor, g_backprop: Tensor) -> Tensor:
    curvature = softmax_grad(run("Softmax", call.inputs[0]), g_backprop)
    return run("Mul", run("ExpandDims", g_loss, -1), call.outputs[1]) + curvature


def _dense_shape(features: TensorSpec, labels: TensorSpec) -> list[Shape]:
    shape = ranked(broadcast_shape(features, labels), 2, "the logits and labels")
    return [shape[:1], shape]


def _dense_grad(call: Call, g_loss: Tensor, g_backprop: Tensor) -> Any:
    features, labels = call.inputs

    def for_labels() -> Tensor:
        surprise = run("ExpandDims", g_loss, -1) * run("LogSoftmax", features)
        return sum_to(-surprise - g_backprop, labels)

    return lambda: sum_to(_logits_grad(call, g_loss, g_backprop), features), for_labels


@define(
    "SoftmaxCrossEntropyWithLogits(features: T, labels: T) -> loss: T, backprop: T",
    T=FLOAT,
    shape=_dense_shape,
    grad=_dense_grad,
    widen=True,
    checked=True,
)
def _dense_cross_entropy(features: Array, labels: Array) -> tuple[Array, Array]:
    logs = log_softmax(features)
    return -(labels * logs).sum(-1), np.exp(logs) - labels


def _sparse_shape(features: TensorSpec, labels: TensorSpec) -> list[Shape]:
    rows, classes = ranked(features.shape, 2, "the logits")
    rows = merge_dim(rows, ranked(labels.shape, 1, "the labels")[0], "the batch sizes")
    return [(rows,), (rows, classes)]


@define(
    "SparseSoftmaxCrossEntropyWithLogits(features: T, labels: Tlabels=int64)"
    " -> loss: T, backprop: T",
    T=FLOAT,
    Tlabels=INDEX,
    shape=_sparse_shape,
    grad=lambda call, *gs: (_logits_grad(call, *gs),),
    widen=True,
    checked=True,
)
def _sparse_cross_entropy(features: Array, labels: Array) -> tuple[Array, Array]:
    check_range(labels, features.shape[1], "labels")
    logs, right = log_softmax(features), (np.arange(len(labels)), labels)
    backprop = np.exp(logs)
    backprop[right] -= 1
    return -logs[right], backprop
