"""A described layer's weights, laid out as Keras has since version 2.

Keras 1 had a matrix for each gate and other axes for kernels, Theano flips its kernels, and cuDNN
has a layout of its own.
"""

import re
from dataclasses import replace
from math import prod

import numpy as np

from tfckpt.porting.weights import Weight
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.keras_model.description import KerasLayer

Weights = dict[str, Weight]

_GATES = {"LSTM": "ifco", "ConvLSTM2D": "ifco", "GRU": "zrh"}
_MATRICES = {"W": "kernel", "U": "recurrent_kernel", "b": "bias"}


def modernised(layer: KerasLayer, weights: Weights, backend: str) -> tuple[KerasLayer, Weights]:
    """The layer and its weights. A cuDNN layer becomes the plain one that computes the same."""
    if layer.custom_name or layer.generation == 3:
        return layer, weights
    if layer.class_name.startswith("CuDNN"):
        return _from_cudnn(layer, weights)
    if layer.class_name in ("GRU", "GRUCell"):
        layer = replace(layer, settings={"reset_after": False} | layer.settings)
    is_convolution = bool(re.match(r"(Depthwise|Separable)?Conv", layer.class_name))
    if layer.generation == 1 and is_convolution:
        weights = {role: _with_axes_moved(layer, weight) for role, weight in weights.items()}
    if layer.settings.get("has_gate_matrices") and layer.class_name in _GATES:
        weights = _with_gates_joined(layer, weights)
    if backend == "theano" and is_convolution:
        weights = {role: _flipped(weight) for role, weight in weights.items()}
    return layer, weights


def _with_axes_moved(layer: KerasLayer, weight: Weight) -> Weight:
    rank = len(weight.shape)
    if rank < 4:
        return weight
    outputs_first = layer.settings.get("data_format") == "channels_first"
    if layer.class_name == "Conv1D":  # Its kernel had a width of 1, and until 1.1 Theano's axes.
        sizes = (layer.settings.get("kernel_size"), 1, layer.settings.get("filters"))
        outputs_first = (*weight.shape[:2], weight.shape[3]) != sizes
    if outputs_first:
        weight = weight.transposed(*range(2, rank), 1, 0)
    if layer.class_name == "Conv1D":
        return weight.reshaped(prod(weight.shape[:-2]), *weight.shape[-2:])
    if layer.class_name == "Conv2DTranspose" and rank == 4:
        return weight.transposed(0, 1, 3, 2)
    return weight


def _with_gates_joined(layer: KerasLayer, weights: Weights) -> Weights:
    joined = {}
    for letter, role in _MATRICES.items():
        gates = [weights[f"cell/{letter}_{gate}"] for gate in _GATES[layer.class_name]]
        if len({(gate.shape, gate.tensor.dtype) for gate in gates}) > 1 or not gates[0].shape:
            raise layer.corrupt("has gates of unlike shapes")
        joined[f"cell/{role}"] = Weight.concatenated(gates, len(gates[0].shape) - 1)
    return joined


def _flipped(weight: Weight) -> Weight:
    """Theano convolves, where the other back ends correlate."""
    axes = tuple(range(len(weight.shape) - 2))
    if not axes:
        return weight
    return weight.computed(weight.shape, lambda kernel: np.flip(kernel, axes), "flip")


def _from_cudnn(layer: KerasLayer, weights: Weights) -> tuple[KerasLayer, Weights]:
    class_name = layer.class_name.removeprefix("CuDNN")
    gates, units = len(_GATES[class_name]), layer.setting("units", int, 0)
    kernel, recurrent, bias = (weights.get(role) for role in _MATRICES.values())
    if not (kernel and recurrent and bias) or (kernel.shape[1:], recurrent.shape, bias.shape) != (
        (gates * units,),
        (units, gates * units),
        (2 * gates * units,),
    ):
        raise layer.corrupt(f"has weights that do not fit its {units} units")

    def from_cudnn(matrix: Array) -> Array:
        """Each gate's block holds the elements of its transpose, row by row."""
        blocks = np.split(matrix, gates, axis=1)
        return np.hstack([block.reshape(block.shape[::-1]).T for block in blocks])

    settings = layer.settings | {"activation": "tanh", "recurrent_activation": "sigmoid"}
    bias = bias.reshaped(2, gates * units)  # Of the input, and of the state.
    if class_name == "GRU":
        settings["reset_after"] = True
    else:
        bias = bias.computed((gates * units,), lambda rows: rows.sum(0), "add the two biases")
    return replace(layer, class_name=class_name, settings=settings), {
        "cell/kernel": kernel.computed(kernel.shape, from_cudnn, "from cuDNN"),
        "cell/recurrent_kernel": recurrent.computed(recurrent.shape, from_cudnn, "from cuDNN"),
        "cell/bias": bias,
    }
