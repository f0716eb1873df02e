"""A model's config, as any Keras writes it, to its description.

    {"class_name": "Dense", "config": {"name": "hidden", "units": 32, ...}}

A wrapper has such entries among its settings, and a model has a list of them.
"""

from dataclasses import replace
from typing import Any

from tfckpt_formats.faults import MalformedError
from tfckpt_formats.keras_model import keras1
from tfckpt_formats.keras_model.archive_weights import group_name
from tfckpt_formats.keras_model.connections import chain, wiring_of
from tfckpt_formats.keras_model.description import Call, KerasLayer, Output, Wiring, mapped
from tfckpt_formats.keras_model.standard_layers import is_standard

_ALIASES = {
    "BatchNormalizationV1": "BatchNormalization",
    "BatchNormalizationV2": "BatchNormalization",
    "UnifiedGRU": "GRU",
    "UnifiedLSTM": "LSTM",
}
_WRAPPED = {"TimeDistributed": "layer", "SpectralNormalization": "layer", "RNN": "cell"}
_ACTIVATION_LAYERS = (
    "Activation",
    "ELU",
    "LeakyReLU",
    "PReLU",
    "ReLU",
    "Softmax",
    "ThresholdedReLU",
)
_SIGNS_OF_A_LAYER = ("trainable", "batch_shape", "num_bins")
_NO_CONFIG = "layer was saved without config"


def generation_of(version: str) -> int:
    return {"0": 1, "1": 1, "3": 3}.get(version[:1], 2)


def object_at(holder: dict[str, Any], key: str) -> dict[str, Any]:
    return holder[key] if isinstance(holder.get(key), dict) else {}


def parse(entry: Any, generation: int) -> KerasLayer:
    layer = _bare(entry, generation)
    if layer.settings.keys() >= {"layers", "input_layers", "output_layers"}:
        _wire_functional(layer)
    elif layer.class_name == "Sequential" and "layers" in layer.settings:
        _wire_sequential(layer)
    elif _is_op(layer, entry):
        layer.is_op = True
    elif _is_custom(layer, entry):
        layer.custom_name = str(entry.get("registered_name") or entry["class_name"])
    else:
        if generation == 1:
            keras1.rename_settings(layer)
        _take_parts(layer)
    return layer


def _bare(entry: Any, generation: int) -> KerasLayer:
    match entry:
        case {"class_name": str(class_name), "config": dict(config)}:
            settings = dict(config)
        case {"class_name": str(class_name), "config": list(layers)}:  # A Sequential, before 2.2.3.
            settings = {"layers": layers}
        case _:
            raise MalformedError(f"a layer is {entry!r:.60}")
    settings.pop(_NO_CONFIG, None)
    class_name = _ALIASES.get(class_name, class_name).rpartition(">")[2]  # Without its package.
    own_name = settings.pop("name", None)
    name = entry.get("name") or own_name or group_name(class_name)
    layer = KerasLayer(str(name), class_name, settings, generation)
    if generation == 3 and isinstance(entry.get("module"), str):
        layer.module = entry["module"]
    if isinstance(entry.get("shared_object_id"), int):
        layer.identity = entry["shared_object_id"]
    if isinstance(entry.get("build_config"), dict):
        layer.built_shape = entry["build_config"].get("input_shape")
    if generation == 1:
        keras1.rename_class(layer)
    if class_name == "Merge" and generation < 3 and "mode" in settings:
        keras1.replace_merge(layer)
    return layer


def _is_op(layer: KerasLayer, entry: dict[str, Any]) -> bool:
    """An HDF5 file names no modules, but there an op lacks what every layer has."""
    if layer.generation < 3 or "module" in entry:
        return layer.module.startswith(("keras.src.ops", "keras.ops"))
    return "inbound_nodes" in entry and layer.settings.keys().isdisjoint(_SIGNS_OF_A_LAYER)


def _is_custom(layer: KerasLayer, entry: dict[str, Any]) -> bool:
    if ">" in entry["class_name"]:
        return True
    if "module" in entry:
        package = str(entry["module"]).partition(".")[0]
        if package not in ("keras", "tf_keras", "tensorflow"):
            return True
        if layer.generation == 3:
            return False
    return not is_standard(layer)


def _take_parts(layer: KerasLayer) -> None:
    """Move the layers among its settings to `parts` and `layers`."""
    settings, generation = layer.settings, layer.generation
    if key := _WRAPPED.get(layer.class_name):
        layer.parts[key] = parse(settings.pop(key, None), generation)
    elif layer.class_name == "StackedRNNCells":
        layer.layers = _listed(layer, "cells")
    elif layer.class_name == "Bidirectional":
        entry, other = settings.pop("layer", None), settings.pop("backward_layer", None)
        forward, backward = parse(entry, generation), parse(other or entry, generation)
        if not other:
            backward.name = f"backward_{forward.name.removeprefix('forward_')}"
            backward.settings["go_backwards"] = not forward.settings.get("go_backwards")
        layer.parts = {"forward_layer": forward, "backward_layer": backward}
    match settings.get("activation"):
        case {"class_name": str(), "config": {"trainable": _}}:
            layer.parts["activation"] = parse(settings.pop("activation"), generation)
        case str(name) if name in _ACTIVATION_LAYERS:  # Keras 2 made one with its defaults.
            entry = {"class_name": settings.pop("activation"), "config": {"trainable": True}}
            layer.parts["activation"] = parse(entry, generation)


def _listed(holder: KerasLayer, key: str) -> list[KerasLayer]:
    layers = [parse(entry, holder.generation) for entry in holder.setting(key, list, [])]
    holder.settings.pop(key, None)
    return layers


def _wire_functional(model: KerasLayer) -> None:
    entries = model.settings["layers"]
    model.class_name, model.layers = "Functional", _listed(model, "layers")
    nodes = [entry.get("inbound_nodes", []) for entry in entries or []]
    inputs, outputs = model.settings.pop("input_layers"), model.settings.pop("output_layers")
    model.wiring = wiring_of(model, nodes, inputs, outputs)


def _wire_sequential(model: KerasLayer) -> None:
    entries = model.settings["layers"]
    model.built_shape = model.settings.pop("build_input_shape", None) or model.built_shape
    model.layers = _listed(model, "layers")
    if not model.layers:
        raise model.corrupt("has no layers")
    if entries[0]["class_name"] == "Merge" and not model.layers[0].custom_name:
        _wire_merged(model, replace(model, settings=dict(entries[0]["config"])))
        return
    if model.layers[0].class_name != "InputLayer":
        model.layers.insert(0, _input_of(model.layers[0]))
    source = Call(model.layers[0])
    calls = [source, *chain(Output(source), model.layers[1:])]
    model.wiring = Wiring(calls, Output(source), Output(calls[-1]))


def _input_of(first: KerasLayer) -> KerasLayer:
    """The input that a Sequential model's first layer declares. It may have no shape."""
    declaring = first
    while declaring.wiring and isinstance(declaring.wiring.inputs, Output):
        declaring = declaring.wiring.inputs.call.layer
    shape = declaring.input_shape()
    dtype = declaring.settings.get("input_dtype", declaring.settings.get("dtype"))
    settings = {"batch_input_shape": shape, "dtype": dtype}
    return KerasLayer(f"{first.name}_input", "InputLayer", settings, min(first.generation, 2))


def _wire_merged(model: KerasLayer, merge: KerasLayer) -> None:
    """A Sequential model that starts with a `Merge` of other models has all of their inputs."""
    branches, calls, inputs, ends = _listed(merge, "layers"), [], [], []
    for branch in branches:
        if not branch.wiring:
            raise model.corrupt(f"merges {branch.name!r:.100}, which is no model")
        own = mapped(
            branch.wiring.inputs, Output, lambda old: Output(Call(replace(old.call.layer)))
        )
        sources = own if isinstance(own, list) else [own]
        ends.append(Call(branch, [own]))
        calls += [*(source.call for source in sources), ends[-1]]
        inputs += sources
    merged = Call(model.layers[0], [[Output(end) for end in ends]])
    calls += [merged, *chain(Output(merged), model.layers[1:])]
    model.class_name, model.layers = "Functional", [call.layer for call in calls]
    model.wiring = Wiring(calls, inputs, Output(calls[-1]))
