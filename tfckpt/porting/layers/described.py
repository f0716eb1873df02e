"""The layers of a whole-model `.h5` or a `.keras`, with the classes and settings of its config."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tfckpt.porting.layers.old_layouts import Weights, modernised
from tfckpt.porting.layers.tree import Layer
from tfckpt.porting.ledger import Plan
from tfckpt_formats.keras_model.description import KerasLayer, KerasModel
from tfckpt_formats.keras_model.standard_layers import roles_of


def described_layers(plan: Plan, model: KerasModel, by_scope: list[Layer]) -> list[Layer]:
    """The layers that the weights' names gave, in the model's order and with all that it tells.

    They keep the names of their scopes, except where Keras 1 gave the weights none.
    """
    scopes = {weight.keys[0]: layer for layer in by_scope for weight in layer.weights.values()}
    found: dict[str, Layer] = {}
    for described, path, outer in _with_paths(model.root, "", {}):
        keys = {role: key for role, key in described.weights.items() if key in plan.waiting}
        stored = {role: plan.waiting[key] for role, key in keys.items()}
        if not stored or not all(weight.keys[0] in scopes for weight in stored.values()):
            continue  # It has no weights, or it is shared and was met before.
        if roles_of(described) != list(stored):
            _describe_custom(described, [scopes[weight.keys[0]] for weight in stored.values()])
            continue
        described, weights = modernised(described, stored, model.backend)
        for folder, own in _by_folder(weights).items():
            scope = scopes[next(iter(own.values())).keys[0]]
            name = scope.name if described.generation > 1 else path
            is_part = folder.endswith("_dense")  # Of attention, whose parts are joined later.
            layer = Layer(
                name if name not in found else f"{path}/{folder}".rstrip("/"),
                "EinsumDense" if is_part else described.class_name,
                outer | _config(described),
                own,
                scope=scope.scope,
            )
            found[layer.name if layer.name not in found else f"{layer.name} {len(found)}"] = layer
        for weight in stored.values():
            del scopes[weight.keys[0]]
    for layer in by_scope:
        layer.weights = {
            role: each for role, each in layer.weights.items() if each.keys[0] in scopes
        }
    return [*found.values(), *(layer for layer in by_scope if layer.weights)]


def _with_paths(
    layer: KerasLayer, path: str, outer: dict[str, Any]
) -> Iterator[tuple[KerasLayer, str, dict[str, Any]]]:
    """Each layer, with the settings of the wrappers around it that bear on a cell."""
    yield layer, path, outer
    passed_on = outer | layer.settings if layer.class_name in ("RNN", "Bidirectional") else {}
    for edge, part in layer.parts.items():
        yield from _with_paths(part, path if edge == "layer" else f"{path}/{edge}", passed_on)
    for inner in layer.layers:
        yield from _with_paths(
            inner, f"{path}/{inner.name}".lstrip("/"), {} if layer.wiring else outer
        )


def _by_folder(weights: Weights) -> dict[str, Weights]:
    folders: defaultdict[str, Weights] = defaultdict(dict)
    for path, weight in weights.items():
        folder, _, role = path.rpartition("/")
        folders[folder][role] = weight
    return folders


def _config(layer: KerasLayer) -> dict[str, Any]:
    config = dict(layer.settings)
    if shape := layer.built_shape or layer.input_shape():
        config["input_shape"] = shape
    if activation := layer.parts.get("activation"):
        config["activation"] = activation.class_name
    return config


def _describe_custom(described: KerasLayer, scopes: list[Layer]) -> None:
    """Only if all its weights lie in one scope is that scope the layer itself."""
    if described.custom_name and len(set(scopes)) == 1:
        scopes[0].class_name, scopes[0].config = described.class_name, _config(described)
