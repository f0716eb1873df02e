"""The bytes of a graph file, to its MetaGraphs. A bare GraphDef counts as one with only a graph."""

from __future__ import annotations

import re
from typing import Any

from google.protobuf.message import DecodeError

from tfckpt_formats.core.foreign import require_not_foreign
from tfckpt_formats.core.impostors import impostor
from tfckpt_formats.encoding.protos import message_class
from tfckpt_formats.errors import DataLossError
from tfckpt_formats.storage import Location, MemoryFile

MAX_FILE_BYTES = 2**31 - 1  # Protobuf's own limit.

_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_FIRST_FIELD = re.compile(r"^[ \t]*(\w+)", re.MULTILINE)
_KIND_BY_FIRST_FIELD = {
    "saved_model_schema_version": "SavedModel",
    "meta_graphs": "SavedModel",
    "meta_info_def": "MetaGraphDef",
    "graph_def": "MetaGraphDef",
}


def read_metagraphs(location: Location) -> list[Any]:
    """The `MetaGraphDef` messages of a file. Its content decides how it is read."""
    data = location.read_bytes(MAX_FILE_BYTES)
    name = str(location)
    if fault := impostor(MemoryFile(name, data[:512])):
        raise fault.error()
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise DataLossError(f"{name} is UTF-16 text. Save it as UTF-8.")
    found = _parse_binary(data, name) if _BINARY.search(data, 0, 4096) else _parse_text(data, name)
    if not found:
        require_not_foreign(MemoryFile(name, data), location.name)
        raise DataLossError(
            f"{name} is damaged or cut short, or is not a SavedModel, MetaGraph or GraphDef"
        )
    return found


def _parse_binary(data: bytes, name: str) -> list[Any]:
    if data.startswith(b"\x08"):
        kinds = ["SavedModel"]
    elif name.endswith(".meta"):
        kinds = ["MetaGraphDef", "GraphDef"]
    else:
        kinds = ["GraphDef", "MetaGraphDef", "SavedModel"]
    for kind in kinds:
        holder, message = _holder(kind)
        try:
            message.ParseFromString(data)
        except DecodeError:
            continue
        if found := _with_graphs(holder):
            return found
    return []


def _parse_text(data: bytes, name: str) -> list[Any]:
    from google.protobuf import text_format

    try:
        text = data.decode("utf-8-sig")
        first = _FIRST_FIELD.search(text)
        holder, message = _holder(_KIND_BY_FIRST_FIELD.get(first[1] if first else "", "GraphDef"))
        types: Any = _AnyTypes()
        text_format.Merge(text, message, allow_unknown_field=True, descriptor_pool=types)
    except (text_format.ParseError, ValueError, RecursionError) as error:
        # The message quotes the whole line between the place and the cause.
        cause = re.sub(r"(?s)^(.{60}).+(.{140})$", r"\1 ... \2", str(error))
        raise DataLossError(f"{name} is not a graph in text form: {cause}") from error
    return _with_graphs(holder)


def _holder(kind: str) -> tuple[Any, Any]:
    """An empty SavedModel, and the message of this kind inside it."""
    model = message_class("SavedModel")()
    if kind == "SavedModel":
        return model, model
    metagraph = model.meta_graphs.add()
    return model, metagraph if kind == "MetaGraphDef" else metagraph.graph_def


def _with_graphs(model: Any) -> list[Any]:
    """One kind of message often parses as another, but then holds no real node."""
    graphs = [(metagraph, metagraph.graph_def.node) for metagraph in model.meta_graphs]
    return [metagraph for metagraph, nodes in graphs if nodes and nodes[0].name and nodes[0].op]


class _AnyTypes:
    """Stands in for a descriptor pool where text spells out an `Any` under TensorFlow's name."""

    def FindMessageTypeByName(self, name: str) -> Any:
        kind = name.rpartition(".")[2]
        return message_class(
            kind if kind in ("AssetFileDef", "AssetFile") else "Ignored"
        ).DESCRIPTOR
