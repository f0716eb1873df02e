"""The layers that have weights of their own, each under a path such as `encoder/dense`."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tfckpt.names.globs import variable_names
from tfckpt.porting.layers.tree import Layer
from tfckpt.porting.ledger import Plan
from tfckpt.porting.weights import Weight
from tfckpt.support.text import natural_order
from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.registry import format_of

# What slim, tf.contrib, tflearn, Sonnet and hand-written code call the weights that Keras has.
ROLES = {
    **dict.fromkeys(("weights", "weight", "W", "w"), "kernel"),
    **dict.fromkeys(("biases", "b", "B"), "bias"),
    "depthwise_weights": "depthwise_kernel",
    "pointwise_weights": "pointwise_kernel",
}
_WRAPPING = ("cell", "cells", "forward_layer", "backward_layer")
_TABLE = re.compile(r"(.*embed(dings?)?|(.*_)?emb)(_?(table|matrix|weights?))?(_\d+)?", re.I)
_OLD_RNN_ROLES = {"Linear/Matrix": "kernel", "Linear/Bias": "bias"}
_NUMBERED = re.compile(r"(.*)/vars/(\d+)")
# A Keras weights file numbers a layer's variables. Its class and their count may tell the roles.
_NUMBERED_ROLES = {
    r"(\w+_)?dense|conv\dd(_transpose)?": ("kernel", "bias"),
    r"depthwise_conv\dd": ("depthwise_kernel", "bias"),
    r"separable_conv\dd": ("depthwise_kernel", "pointwise_kernel", "bias"),
    r"embedding": ("embeddings",),
    r"p_re_lu": ("alpha",),
    r"(\w+_)?cell": ("kernel", "recurrent_kernel", "bias"),
    r"(batch|layer|group)_normalization": ("gamma", "beta", "moving_mean", "moving_variance"),
}


def list_layers(plan: Plan, model: Layer) -> list[Layer]:
    """Those of the model's tree and, by their names, those of any other waiting weights."""
    placed = list(_flattened(model, "", {}, set()))
    return [*placed, *layers_by_scope(plan, without=model.all_weights())]


def _flattened(
    layer: Layer, path: str, outer_config: dict[str, Any], seen: set[Layer]
) -> Iterator[Layer]:
    if layer in seen:
        return
    seen.add(layer)
    config = outer_config | layer.config
    if layer.weights:
        yield replace(layer, name=path, config=config, members=[], attributes={})
    for name, member in _named_members(layer):
        yield from _flattened(member, joined(path, name), {}, seen)
    for edge, inner in layer.attributes.items():
        only_wraps = edge == "layer" and not layer.weights  # As TimeDistributed does.
        inherited = config if edge in _WRAPPING or layer.is_container else {}
        yield from _flattened(inner, path if only_wraps else joined(path, edge), inherited, seen)


def _named_members(model: Layer) -> list[tuple[str, Layer]]:
    """A nested model's name is not in every checkpoint, so it is used only to avoid a clash."""
    members = [member for member in model.members if member.all_weights()]
    inside = {
        member: {inner.name for inner in member.walk() if inner.name and not inner.members}
        if member.members
        else {member.name}
        for member in members
    }
    uses = Counter(name for names in inside.values() for name in names)
    own_uses = Counter(member.name for member in members)
    named = []
    for number, member in enumerate(members):
        if member.members and inside[member] and all(uses[name] == 1 for name in inside[member]):
            named.append(("", member))
        elif member.name and own_uses[member.name] == 1:
            named.append((member.name, member))
        else:
            named.append((f"layer_{number}", member))
    return named


def joined(path: str, name: str) -> str:
    return "/".join(filter(None, (path, name)))


def dotted(path: str) -> str:
    """A layer's name as settings and PyTorch spell it."""
    return path.replace("/", ".")


def layers_by_scope(plan: Plan, without: list[Weight]) -> list[Layer]:
    """A layer for each scope of variable names: `dense/kernel` and `dense/bias` make `dense`."""
    placed, variables = {weight.keys for weight in without}, variable_names(plan.checkpoint)
    layers: dict[str, Layer] = {}
    for key in sorted(plan.waiting, key=natural_order):
        weight = plan.waiting[key]
        if weight.keys not in placed:
            scope, role = _scope_and_role(variables.get(key, key), weight)
            if scope in layers and role in layers[scope].weights:
                role = key  # Two variables of one name: no layer has this role, so it is refused.
            layer = layers.setdefault(scope, Layer(scope, scope=scope.split("/")))
            layer.weights[role] = weight
            layer.may_be_depthwise = bool(variables) or not format_of(plan.checkpoint).is_tensorflow
    for layer in layers.values():
        _name_numbered_weights(layer)
    return list(layers.values())


def _scope_and_role(name: str, weight: Weight) -> tuple[str, str]:
    if numbered := _NUMBERED.fullmatch(name):
        return re.sub(r"(^|(?<=/))layers/", "", numbered[1]), numbered[2]
    if name.endswith(":0"):  # Keras's legacy files put the layer's name in front once more.
        name = re.sub(r"^(?:model_weights/)?(?:(.+?)/(?=(?:[^/]+/)?\1/))?", "", name[:-2])
    name = name.removesuffix("/Variable")  # An unnamed variable in a name scope.
    for ending, role in _OLD_RNN_ROLES.items():
        if re.search(f"(Cell|/Gates|/Candidate)/{ending}$", name):
            return name.removesuffix(f"/{ending}"), role
    scope, _, role = name.rpartition("/")
    if len(weight.shape) == 2 and _TABLE.fullmatch(role):
        is_role = scope and role in ("embeddings", "embedding_weights")
        return scope if is_role else name, "embeddings"
    return scope, role


def _name_numbered_weights(layer: Layer) -> None:
    if list(layer.weights) != list(map(str, range(len(layer.weights)))):
        return
    group = re.sub(r"_\d+$", "", layer.scope[-1])
    roles = next((r for pattern, r in _NUMBERED_ROLES.items() if re.fullmatch(pattern, group)), ())
    roles = roles or _roles_by_shapes([weight.shape for weight in layer.weights.values()])
    if group.endswith("normalization") and len(layer.weights) != (4 if "batch" in group else 2):
        return  # It lacks gamma or beta, and nothing tells which.
    if len(layer.weights) <= len(roles):
        layer.weights = dict(zip(roles, layer.weights.values(), strict=False))


def _roles_by_shapes(shapes: list[Shape]) -> tuple[str, ...]:
    """For a layer that is filed under an attribute of its model, and not under its class."""
    ranks = list(map(len, shapes))
    if set(ranks) == {1} and len(set(shapes)) == 1 and len(shapes) in (2, 4):
        return "gamma", "beta", "moving_mean", "moving_variance"
    if ranks == [2]:
        return ("weight",)  # Of a dense layer or an embedding.
    return ("kernel", "bias") if ranks[0] > 1 and ranks[1:] in ([], [1]) else ()
