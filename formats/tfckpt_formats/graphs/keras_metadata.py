"""What Keras 2 notes about each layer of a SavedModel, by node of the object graph.

    keras_metadata.pb   {1 node*{2 node_id, 4 identifier, 5 JSON}}
    saved_model.pb      {2 MetaGraph{7 objects{1 node*{4 user_object{1 identifier, 3 JSON}}}}}

The second is where TensorFlow kept it before 2.5.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from tfckpt_formats.encoding import wire
from tfckpt_formats.faults import Fault, MalformedError
from tfckpt_formats.graphs.parsing import MAX_FILE_BYTES
from tfckpt_formats.storage import Location

_MODELS = (b"_tf_keras_model", b"_tf_keras_network", b"_tf_keras_sequential")


class KerasObject(NamedTuple):
    name: str
    class_name: str
    is_model: bool
    config: dict[str, Any]  # With `input_shape`, where that is known.


def read_keras_objects(folder: Location) -> dict[int, KerasObject]:
    """The layers and models of a SavedModel; none if Keras 2 did not write it."""
    for name, entries in (("keras_metadata.pb", _listed), ("saved_model.pb", _embedded)):
        file = folder.child(name)
        if not file.is_file():
            continue
        content = memoryview(file.read_bytes(MAX_FILE_BYTES))
        try:
            return {
                node: _decode(identifier, text)
                for node, identifier, text in entries(content)
                if text and identifier.startswith(b"_tf_keras_") and b"metric" not in identifier
            }
        except (MalformedError, ValueError, RecursionError) as error:
            cause = f"Keras's description of the layers is damaged: {error}"
            raise Fault(
                "keras-metadata", str(file), cause, remedy="Copy it again"
            ).error() from None
    return {}


def _repeated(message: wire.Bytes | None, wanted: int) -> Iterator[wire.Bytes]:
    return (content for number, _, content in wire.fields(message or b"") if number == wanted)


def _text(message: wire.Bytes, *path: int) -> bytes:
    return bytes(wire.submessage(message, *path) or b"")


def _listed(metadata: wire.Bytes) -> Iterator[tuple[int, bytes, bytes]]:
    for node in _repeated(metadata, 1):
        numbers = {number: value for number, value, _ in wire.fields(node)}
        yield numbers.get(2, 0), _text(node, 4), _text(node, 5)


def _embedded(model: wire.Bytes) -> Iterator[tuple[int, bytes, bytes]]:
    for number, node in enumerate(_repeated(wire.submessage(model, 2, 7), 1)):
        yield number, _text(node, 4, 1), _text(node, 4, 3)


def _decode(identifier: bytes, text: bytes) -> KerasObject:
    stored = json.loads(text, object_hook=_untagged)
    if not isinstance(stored, dict):
        raise MalformedError("a layer is not a JSON object")
    config = stored["config"] if isinstance(stored.get("config"), dict) else {}
    class_name = str(stored.get("class_name", "")).rpartition(">")[2]  # Without its package.
    shape = stored.get("build_input_shape")
    if isinstance(shape, list) and not any(isinstance(size, list | dict) for size in shape):
        config["input_shape"] = shape
    return KerasObject(str(stored.get("name", "")), class_name, identifier in _MODELS, config)


def _untagged(value: dict[str, Any]) -> Any:
    return value.get("items") if value.get("class_name") in ("__tuple__", "TensorShape") else value
