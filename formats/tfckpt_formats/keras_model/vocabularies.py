"""The vocabularies of a SavedModel's lookup layers, which its config leaves out.

A table has a function that fills it. The tokens are a constant or an asset that it captured:

    objects{1 node*{1 child*{1 node, 2 edge}, 5 asset{1 index}, 6 function{1 name},
                    9 constant{1 op}}
            2 function*{1 name, 2 {2 captured nodes}}}

Before TensorFlow 2.6, the table is among the variables.
"""

from functools import cached_property
from typing import Any

from tfckpt_formats import limits
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.encoding import wire
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.graphs.constants import Constant
from tfckpt_formats.graphs.parsing import MAX_FILE_BYTES, read_metagraphs
from tfckpt_formats.keras_model.description import KerasLayer
from tfckpt_formats.keras_model.saved_model import repeated, text_at
from tfckpt_formats.keras_model.tokens import decoded, from_lines
from tfckpt_formats.storage import Location


class SavedTables:
    def __init__(self, folder: Location, checkpoint: Checkpoint) -> None:
        self._folder, self._file = folder, folder.child("saved_model.pb")
        self._checkpoint = checkpoint

    def vocabulary(self, layer: KerasLayer) -> list[Any] | None:
        """None if the layer never got one."""
        for role, key in layer.weights.items():
            if role.endswith("_table-keys") and f"{role[:-4]}values" in layer.weights:
                return self._from_variables(layer, key, layer.weights[f"{role[:-4]}values"])
        node = layer.node
        if layer.class_name == "TextVectorization":
            node = self._child(node, "_lookup_layer", "_index_lookup_layer")
        function = self._child(self._child(node, "lookup_table", "_table"), "_initialize")
        sources = [] if function is None else [self._node(at) for at in self._captured(function)]
        for source in sources:
            if (asset := wire.submessage(source, 5)) is not None:
                return from_lines(layer, self._asset(_numbers(asset).get(1, 0)))
        constants = [self._constant(op) for source in sources if (op := text_at(source, 9, 1))]
        if len(constants) != 2:
            return None
        return _in_order(layer, *constants)

    def _from_variables(self, layer: KerasLayer, *keys: str) -> list[Any]:
        return _in_order(layer, *(self._checkpoint.tensor(key).read() for key in keys))

    @cached_property
    def _objects(self) -> wire.Bytes | None:
        return wire.submessage(memoryview(self._file.read_bytes(MAX_FILE_BYTES)), 2, 7)

    @cached_property
    def _nodes(self) -> list[wire.Bytes]:
        return list(repeated(self._objects, 1))

    @cached_property
    def _metagraph(self) -> Any:
        return read_metagraphs(self._file)[0]

    def _node(self, number: int) -> wire.Bytes:
        if number >= len(self._nodes):
            raise MalformedError(f"saved_model.pb names a node {number} that it lacks")
        return self._nodes[number]

    def _child(self, node: int | None, *edges: str) -> int | None:
        for child in () if node is None else repeated(self._node(node), 1):
            if text_at(child, 2).decode(errors="replace") in edges:
                return _numbers(child).get(1, 0)
        return None

    def _captured(self, function: int) -> list[int]:
        name, numbers = text_at(self._node(function), 6, 1), []
        for entry in repeated(self._objects, 2):
            packed, at = text_at(entry, 2, 2) if text_at(entry, 1) == name else b"", 0
            while at < len(packed):
                number, at = wire.decode_varint(packed, at)
                numbers.append(number)
        return numbers

    def _constant(self, op: bytes) -> Any:
        for node in self._metagraph.graph_def.node:
            if node.name.encode() == op and "value" in node.attr:
                constant = Constant(node.attr["value"].tensor)
                most = limits.most_expanded(node.ByteSize())
                limits.require_within(constant.nbytes, most, "the size of a vocabulary")
                return constant.read()
        raise MalformedError(f"saved_model.pb lacks the constant {op!r:.60}")

    def _asset(self, index: int) -> bytes:
        assets = self._metagraph.asset_file_def
        name = assets[index].filename.decode(errors="replace") if index < len(assets) else ""
        if name in ("", "..") or "/" in name or "\\" in name:
            raise MalformedError(f"saved_model.pb names the asset {name!r:.100}")
        return self._folder.child("assets").child(name).read_bytes(limits.MAX_HEADER_BYTES)


def _numbers(message: wire.Bytes) -> dict[int, int]:
    return {number: value for number, value, _ in wire.fields(message)}


def _in_order(layer: KerasLayer, keys: Any, values: Any) -> list[Any]:
    tokens, ids = (values, keys) if layer.settings.get("invert") else (keys, values)
    if tokens.shape != ids.shape or ids.ndim != 1 or ids.dtype.kind != "i":
        raise layer.corrupt("has a table that is no vocabulary")
    return decoded(layer, tokens[ids.argsort(kind="stable")].tolist())
