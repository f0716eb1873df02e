"""What Keras 2 notes about each layer of a SavedModel, by node of the object graph.

    keras_metadata.pb   {1 node*{2 node_id, 4 identifier, 5 JSON}}
    saved_model.pb      {2 MetaGraph{7 objects{1 node*{4 user_object{1 identifier, 3 JSON}}}}}

The second is where TensorFlow kept it before 2.5. The root's JSON has the whole model's config.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.object_graph import ObjectGraph
from tfckpt_formats.encoding import wire
from tfckpt_formats.faults import Fault, MalformedError
from tfckpt_formats.graphs.parsing import MAX_FILE_BYTES
from tfckpt_formats.keras_model import json_text
from tfckpt_formats.keras_model.description import KerasLayer
from tfckpt_formats.keras_model.standard_layers import roles_of
from tfckpt_formats.storage import Location

_MODELS = (b"_tf_keras_model", b"_tf_keras_network", b"_tf_keras_sequential")
_MEMBER = re.compile(r"layer-\d+")
_NOT_PARTS = re.compile(r"keras_api|optimizer|_?((non_)?trainable_)?variables|_(in|out)bound_nodes")


class KerasObject(NamedTuple):
    name: str
    class_name: str
    is_model: bool
    config: dict[str, Any]  # With `input_shape`, where that is known.
    stored: dict[str, Any]  # All that Keras noted.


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
        except MalformedError as error:
            cause = f"Keras's description of the layers is damaged: {error}"
            raise Fault(
                "keras-metadata", str(file), cause, remedy="Copy it again"
            ).error() from None
    return {}


def repeated(message: wire.Bytes | None, wanted: int) -> Iterator[wire.Bytes]:
    return (content for number, _, content in wire.fields(message or b"") if number == wanted)


def text_at(message: wire.Bytes, *path: int) -> bytes:
    return bytes(wire.submessage(message, *path) or b"")


def _listed(metadata: wire.Bytes) -> Iterator[tuple[int, bytes, bytes]]:
    for node in repeated(metadata, 1):
        numbers = {number: value for number, value, _ in wire.fields(node)}
        yield numbers.get(2, 0), text_at(node, 4), text_at(node, 5)


def _embedded(model: wire.Bytes) -> Iterator[tuple[int, bytes, bytes]]:
    for number, node in enumerate(repeated(wire.submessage(model, 2, 7), 1)):
        yield number, text_at(node, 4, 1), text_at(node, 4, 3)


def _decode(identifier: bytes, text: bytes) -> KerasObject:
    stored = json_text.decode(text)
    config = dict(stored["config"]) if isinstance(stored.get("config"), dict) else {}
    class_name = str(stored.get("class_name", "")).rpartition(">")[2]  # Without its package.
    shape = stored.get("build_input_shape")
    if isinstance(shape, list) and not any(isinstance(size, list | dict) for size in shape):
        config["input_shape"] = shape
    name = str(stored.get("name", ""))
    return KerasObject(name, class_name, identifier in _MODELS, config, stored)


class WeightFinder:
    """Gives each layer of a config its node, and the keys of its weights."""

    def __init__(
        self, checkpoint: Checkpoint, graph: ObjectGraph, objects: dict[int, KerasObject]
    ) -> None:
        self._nodes = graph.nodes
        self._objects = {node: known for node, known in objects.items() if node < len(graph.nodes)}
        self._keys = {node: keys for node, _, keys in graph.stored_keys(checkpoint.tensors) if keys}

    def share_out(self, layer: KerasLayer, node: int, outer: frozenset[int] = frozenset()) -> None:
        layer.node, outer = node, outer | {node}
        if known := self._objects.get(node):
            layer.built_shape = layer.built_shape or known.stored.get("build_input_shape")
        roles = roles_of(layer)
        if roles is None:
            layer.weights = self._all_under(node, outer)
        for role in roles or ():
            keys = self._keys.get(self._follow(layer, node, role))
            if not keys:
                raise layer.corrupt(f"lacks its {role}")
            layer.weights[role] = keys[0]
        for inner, at in self._inner_nodes(layer, node):
            self.share_out(inner, at, outer)

    def _inner_nodes(self, layer: KerasLayer, node: int) -> Iterator[tuple[KerasLayer, int]]:
        paths = {part: attribute for attribute, part in layer.parts.items()}
        if not layer.wiring:
            paths |= {cell: f"cells/{number}" for number, cell in enumerate(layer.layers)}
        for part, path in paths.items():
            if _may_have_weights(part):
                yield part, self._follow(layer, node, path)
        if layer.wiring:
            yield from self._member_nodes(layer, node)

    def _member_nodes(self, model: KerasLayer, node: int) -> Iterator[tuple[KerasLayer, int]]:
        saved = {
            self._objects[at].name: at
            for edge, at in self._nodes[node].children.items()
            if _MEMBER.fullmatch(edge) and at in self._objects
        }
        names = {member.name for member in model.layers}
        # A layer with no `get_config` has no name in a Sequential model's config.
        unnamed = (
            at
            for name, at in saved.items()
            if name not in names and self._objects[at].class_name != "InputLayer"
        )
        for member in model.layers:
            at = saved.get(member.name) or (next(unnamed, None) if member.custom_name else None)
            if at:
                yield member, at
            elif _may_have_weights(member):
                raise member.corrupt("is not among the objects that were saved")

    def _follow(self, layer: KerasLayer, node: int, path: str) -> int:
        for edge in path.split("/"):
            children = self._nodes[node].children
            spellings = [name for name in (f"adapt_{edge}", edge, f"_{edge}") if name in children]
            if not spellings:
                raise layer.corrupt(f"lacks its {path}")
            node = children[spellings[0]]
        return node

    def _all_under(self, node: int, outer: frozenset[int]) -> dict[str, str]:
        weights, seen, waiting = {}, set(outer), [(node, "")]
        for at, path in waiting:
            for key in self._keys.get(at, ()):
                weights[f"{path}-{key.rpartition('-')[2]}" if self._keys[at][1:] else path] = key
            for edge, child in self._nodes[at].children.items():
                if child not in seen and not _NOT_PARTS.fullmatch(edge):
                    seen.add(child)
                    waiting.append((child, f"{path}/{edge}".lstrip("/")))
        return weights


def _may_have_weights(layer: KerasLayer) -> bool:
    return any(roles_of(inner) != [] for inner in layer.walk())
