"""The model in a TF.js layers model. Its topology is a Keras config, bare or as a `.h5` has it."""

import json
from collections import defaultdict

from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.interchange.tfjs.read import Topology
from tfckpt_formats.keras_model import json_text
from tfckpt_formats.keras_model.configs import generation_of, object_at, parse
from tfckpt_formats.keras_model.description import KerasLayer, KerasModel
from tfckpt_formats.keras_model.hdf5_weights import Stored, grouped, share_out


def describe(checkpoint: Checkpoint) -> KerasModel | None:
    topology = checkpoint.extra(Topology)
    if topology is None or topology.stored.keys().isdisjoint(("model_config", "class_name")):
        return None
    stored = json_text.decode(json.dumps(topology.stored))
    version = str(stored.get("keras_version", ""))
    root = parse(stored.get("model_config", stored), generation_of(version))
    weights = [Stored(key, key) for key in checkpoint.tensors if key not in topology.optimizer]
    share_out(root, _by_layer(root, weights))
    return KerasModel(root, "TF.js", version, "tensorflow", object_at(stored, "training_config"))


def _by_layer(model: KerasLayer, weights: list[Stored]) -> dict[str, list[Stored]]:
    """The manifest is one list, so only a weight's name tells its layer."""
    outermost = {inner: layer for layer in model.layers for inner in layer.walk()}
    named = grouped(list(outermost), weights)
    owners = {weight: outermost[layer] for layer, own in named.items() for weight in own}
    groups = defaultdict(list)
    for weight in weights:
        if weight not in owners:
            raise MalformedError(f"the weight {weight.name!r:.100} is named after no layer")
        groups[owners[weight].name].append(weight)
    return {layer.name: groups[layer.name] for layer in model.layers}
