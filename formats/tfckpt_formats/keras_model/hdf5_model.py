"""The model in a whole-model `.h5`. Its config is an attribute of the root, as JSON."""

import re
from itertools import count, takewhile
from typing import Any

from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.errors import some_of
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.interchange.hdf5.attributes import Attributes
from tfckpt_formats.interchange.hdf5.walk import library_errors, opened
from tfckpt_formats.keras_model import json_text
from tfckpt_formats.keras_model.configs import generation_of, parse
from tfckpt_formats.keras_model.description import KerasModel
from tfckpt_formats.keras_model.hdf5_weights import Stored, share_out

_TEXTS = ("model_config", "keras_version", "backend", "training_config")
_LISTS = re.compile(r"(layer|weight)_names\d*")


def describe(checkpoint: Checkpoint) -> KerasModel | None:
    attributes = checkpoint.extra(Attributes)
    sources = (
        [each for listed in attributes.sources.values() for each in listed] if attributes else []
    )
    source = next((each for each in sources if each.name == "model_config" and not each.path), None)
    if source is None:
        return None
    with library_errors(), opened(source.file) as root:
        config, version, backend, training = (_text(root.attrs.get(name, "")) for name in _TEXTS)
        folder = "model_weights/" if "model_weights" in root else ""
        groups = {
            layer: [
                Stored(name, _key(folder, layer, name))
                for name in _names(root.get(folder + layer), "weight_names")
            ]
            for layer in _names(root[folder or "/"], "layer_names")
        }
    stored = [weight for group in groups.values() for weight in group]
    if lost := [weight.key for weight in stored if weight.key not in checkpoint.tensors]:
        raise MalformedError(f"it lists the weight {lost[0]!r}, which is not in the file")
    if not backend and stored:  # Keras 1 does not say, but only TensorFlow numbers its names.
        backend = "tensorflow" if any(":" in weight.name for weight in stored) else "theano"
    model = KerasModel(parse(json_text.decode(config), generation_of(version)), "hdf5", version)
    share_out(model.root, groups)
    model.backend, model.training = backend, json_text.decode(training or "{}")
    names = dict.fromkeys(each.name for each in sources)
    if others := [name for name in names if name not in _TEXTS and not _LISTS.fullmatch(name)]:
        model.unread = f"the HDF5 attributes {some_of(others)}"
    return model


def _key(folder: str, layer: str, name: str) -> str:
    return re.sub("/+", "/", name if name.startswith("/") else f"{folder}{layer}/{name}").strip("/")


def _text(value: Any) -> str:
    return value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else str(value)


def _names(group: Any, attribute: str) -> list[str]:
    """A list too long for one attribute is split into NAME0, NAME1, and so on."""
    attributes = {} if group is None else group.attrs
    numbered = takewhile(attributes.__contains__, (f"{attribute}{n}" for n in count()))
    parts = [attribute] if attribute in attributes else numbered
    return [_text(name) for part in parts for name in attributes[part]]
