"""Finding the model that a checkpoint's weights belong to, in its file or beside it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, takewhile
from typing import Any

from tfckpt_formats import limits
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.errors import LimitError
from tfckpt_formats.faults import Fault, MalformedError
from tfckpt_formats.interchange.common.zip_members import members
from tfckpt_formats.keras_model import archive_weights, hdf5_weights, json_text, vocabularies
from tfckpt_formats.keras_model.configs import parse
from tfckpt_formats.keras_model.description import KerasModel
from tfckpt_formats.keras_model.saved_model import WeightFinder, read_keras_objects
from tfckpt_formats.sniff import sniff
from tfckpt_formats.storage import File, Location


def read_keras_model(checkpoint: Checkpoint, saved_model: Location | None) -> KerasModel | None:
    """None if there are only weights. `saved_model` is the folder that they lie in, if any."""
    with naming(checkpoint.path):
        if saved_model:
            return _of_saved_model(checkpoint, saved_model)
        if checkpoint.format == "keras":
            return _of_archive(checkpoint, checkpoint.files[0])
        file = checkpoint.files[0] if checkpoint.format == "hdf5" and checkpoint.files else None
        is_whole = file and sniff(file, "") == "hdf5"  # Not the index of some shards.
        return _of_hdf5(checkpoint, file) if file and is_whole else None


@contextmanager
def naming(path: str) -> Iterator[None]:
    try:
        yield
    except MalformedError as error:
        cause = f"Keras's description of the model does not hold: {error}"
        remedy = "If the file was edited, go back to the original"
        raise Fault("keras-config", path, cause, remedy=remedy).error() from None
    except LimitError as error:
        raise LimitError(f"{path}: {error}") from None


def _generation(version: str) -> int:
    return {"0": 1, "1": 1, "3": 3}.get(version[:1], 2)


def _of_hdf5(checkpoint: Checkpoint, file: File) -> KerasModel | None:
    from tfckpt_formats.interchange.hdf5.walk import library_errors, opened

    with library_errors(), opened(file) as root:
        if "model_config" not in root.attrs:
            return None
        config, version, backend, training = (
            _text(root.attrs.get(name, ""))
            for name in ("model_config", "keras_version", "backend", "training_config")
        )
        folder = "model_weights/" if "model_weights" in root else ""
        names = {
            layer: _names(root.get(folder + layer), "weight_names")
            for layer in _names(root[folder or "/"], "layer_names")
        }
    groups = {
        layer: [hdf5_weights.Stored(name, _key(folder, layer, name)) for name in listed]
        for layer, listed in names.items()
    }
    stored = [weight for group in groups.values() for weight in group]
    if lost := [weight.key for weight in stored if weight.key not in checkpoint.tensors]:
        raise MalformedError(f"it lists the weight {lost[0]!r}, which is not in the file")
    if not backend and stored:  # Keras 1 does not say, but only TensorFlow numbers its names.
        backend = "tensorflow" if any(":" in weight.name for weight in stored) else "theano"
    model = parse(json_text.decode(config), _generation(version))
    hdf5_weights.share_out(model, groups)
    return KerasModel(model, "hdf5", version, backend, json_text.decode(training or "{}"))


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


def _of_archive(checkpoint: Checkpoint, file: File) -> KerasModel | None:
    listed = {archive_weights.current_spelling(member.name): member for member in members(file)}

    def content(name: str) -> bytes:
        member = listed[name]
        limits.require_within(member.size, limits.MAX_HEADER_BYTES, f"the size of its {name}")
        stored = member.read(0, member.size)
        if not member.is_sound():
            raise MalformedError(f"its {name} fails its checksum")
        return stored

    if not listed.keys() >= {"config.json", "metadata.json"}:
        return None
    version = str(json_text.decode(content("metadata.json")).get("keras_version", "3"))
    config = json_text.decode(content("config.json"))
    model = parse(config, _generation(version))
    archive_weights.share_out(model, checkpoint.tensors)
    for layer, folder in archive_weights.folders_of(model):
        asset = f"assets/{folder}vocabulary.txt"
        if vocabularies.lacks_vocabulary(layer) and asset in listed:
            layer.settings["vocabulary"] = vocabularies.from_lines(layer, content(asset))
    return KerasModel(model, "archive", version, training=_object(config, "compile_config"))


def _of_saved_model(checkpoint: Checkpoint, folder: Location) -> KerasModel | None:
    objects, graph = read_keras_objects(folder), checkpoint.object_graph
    if 0 not in objects or graph is None or not graph.nodes:
        return None
    objects = {node: known for node, known in objects.items() if node < len(graph.nodes)}
    stored = objects[0].stored
    model = parse(stored | {"config": _object(stored, "config")}, generation=2)
    WeightFinder(checkpoint, graph, objects).share_out(model, 0)
    tables = vocabularies.SavedTables(folder, checkpoint)
    for layer in filter(vocabularies.lacks_vocabulary, model.walk()):
        layer.settings["vocabulary"] = tables.vocabulary(layer)
    version, training = str(stored.get("keras_version", "")), _object(stored, "training_config")
    return KerasModel(model, "SavedModel", version, "tensorflow", training)


def _object(holder: dict[str, Any], key: str) -> dict[str, Any]:
    return holder[key] if isinstance(holder.get(key), dict) else {}
