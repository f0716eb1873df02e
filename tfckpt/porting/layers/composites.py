"""Layers whose weights lie in several scopes, and would pass for dense layers one by one."""

import re
from collections import defaultdict
from dataclasses import replace

from tfckpt.porting.layers.tree import Layer

_ATTENTION_PART = re.compile(r"(.+)/(?:attention_(?=output))?(query|key|value|output)(?:_dense)?")
_GRU_PART = re.compile(r"(.+)/(gates|candidate)(?:/\w+_projection|/Linear)?", re.IGNORECASE)
_PROJECTION = re.compile(r"(.+)/projection")
_TF1_GRU = (
    "TF1's GRUCell resets before it multiplies, unlike other GRUs, so it is two dense layers. For "
    "each step: r, u = sigmoid(gates([x, h])) in halves; h = u * h + (1 - u) * "
    "tanh(candidate([x, r * h]))."
)


def with_parts_joined(layers: list[Layer]) -> list[Layer]:
    for whole, parts in _parts_by_whole(layers, _ATTENTION_PART).items():
        if "query" in parts and _is_by_head(parts["query"]):
            layers = _replaced(layers, parts, Layer(whole, "MultiHeadAttention"))
    for parts in _parts_by_whole(layers, _GRU_PART).values():
        if len(parts) == 2:
            parts["gates"].notes.append(_TF1_GRU)
    by_name = {layer.name: layer for layer in layers}
    for layer in layers:
        found = _PROJECTION.fullmatch(layer.name)
        if found and (cell := by_name.get(found[1])) and _projects(layer, cell):
            (cell.weights["projection"],) = layer.weights.values()
            layer.weights = {}
    return [layer for layer in layers if layer.weights]


def _parts_by_whole(layers: list[Layer], pattern: re.Pattern[str]) -> dict[str, dict[str, Layer]]:
    wholes: defaultdict[str, dict[str, Layer]] = defaultdict(dict)
    for layer in layers:
        if found := pattern.fullmatch(layer.name):
            wholes[found[1]][found[2].lower()] = layer
    return wholes


def _is_by_head(layer: Layer) -> bool:
    """Keras's attention has kernels of [inputs, heads, depth], and biases of [heads, depth]."""
    ranks = {role: len(weight.shape) for role, weight in layer.weights.items()}
    is_convolution = layer.class_name.startswith("Conv") or ranks.get("bias") == 1
    return ranks.get("kernel") == 3 and not is_convolution


def _projects(layer: Layer, cell: Layer) -> bool:
    """Whether it is the one matrix that takes an LSTM cell's units, a quarter of its gates."""
    shapes = [weight.shape for weight in layer.weights.values()]
    gates = {weight.shape[-1:] for weight in cell.weights.values()}
    return len(shapes) == 1 and len(shapes[0]) == 2 and (4 * shapes[0][0],) in gates


def _replaced(layers: list[Layer], parts: dict[str, Layer], whole: Layer) -> list[Layer]:
    weights = {
        f"{name}/{role}": weight
        for name, part in parts.items()
        for role, weight in part.weights.items()
    }
    first, *rest = parts.values()
    whole = replace(whole, weights=weights)
    return [whole if layer is first else layer for layer in layers if layer not in rest]
