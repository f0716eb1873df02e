"""A MetaGraph: a graph with its signatures, its assets, and the ops that make it ready to run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.message import DecodeError

from tfckpt_formats import dtypes
from tfckpt_formats.encoding.protos import message_class
from tfckpt_formats.errors import DataLossError
from tfckpt_formats.graphs.constants import Constant, decode_shape
from tfckpt_formats.graphs.graphdef import decode_graph
from tfckpt_formats.graphs.saved_functions import expose_functions
from tfckpt_formats.graphs.saved_objects import SavedObjects
from tfckpt_formats.graphs.signature import Endpoint, SignatureDef
from tfckpt_formats.graphs.structure import Graph, Ref, parse_ref

_INIT_SIGNATURE = "__saved_model_init_op"
_TRAIN_SIGNATURE = "__saved_model_train_op"
# Where exporters have listed what to run after restoring, newest first.
_INIT_COLLECTIONS = (
    "saved_model_main_op",
    "legacy_init_op",
    "serving_init_op",
    "table_initializer",
)
_LIBRARY_COLLECTIONS = ("loss", "summar", "update", "activations", "layer_tensor", "end_points")
_MOST_COLLECTED = 8  # A longer collection lists layers, and not outputs.
_SPARSE_PARTS = ("indices", "values", "dense_shape")


@dataclass(frozen=True)
class MetaGraph:
    graph: Graph
    tags: tuple[str, ...] = ()
    signatures: Mapping[str, SignatureDef] = field(default_factory=dict)
    restore: str = ""  # The node that loads the variables.
    initializers: tuple[str, ...] = ()  # Nodes to run after that.
    assets: Mapping[Ref, bytes] = field(default_factory=dict)  # Tensors to feed with these files.
    partitions: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # Key and slice.
    trainable: frozenset[str] | None = None  # TF1: variable nodes, if the graph lists them.
    untrainable: frozenset[str] = frozenset()  # TF2: the keys of the other variables.
    captured: Mapping[str, str] = field(default_factory=dict)  # TF2: keys, by variable node.
    object_based: bool = False
    collected: frozenset[str] = frozenset()  # Nodes that the author listed, perhaps to find again.


def decode_metagraph(message: Any) -> MetaGraph:
    collections = message.collection_def
    trainable = _trainable(collections)  # First, since indexing a protobuf map adds the key.
    graph = decode_graph(message.graph_def)
    local = [parse_ref(v.initializer_name).node for v in _variables(collections["local_variables"])]
    signatures = {
        name: _decode_signature(message.signature_def[name])
        for name in sorted(message.signature_def)
        if name not in (_INIT_SIGNATURE, _TRAIN_SIGNATURE)
    }
    objects = SavedObjects(message.object_graph_def)
    captures = list(objects.captures(graph))
    if objects.traces and not signatures:
        assets = [parse_ref(file.tensor_info.name) for file in message.asset_file_def]
        graph, signatures, added = expose_functions(objects, graph, assets)
        captures += added.items()
    return MetaGraph(
        graph=graph,
        tags=tuple(message.meta_info_def.tags),
        signatures=signatures,
        restore=parse_ref(message.saver_def.restore_op_name).node,
        initializers=(*_initializers(message), *filter(graph.nodes.__contains__, local)),
        assets=_assets(message),
        partitions=_partitions(collections["variables"]),
        trainable=trainable,
        untrainable=objects.untrainable_keys(),
        captured={ref.node: objects.keys[at] for at, ref in captures if at in objects.keys},
        object_based=message.HasField("object_graph_def"),
        collected=_collected(collections),
    )


def _decode_signature(message: Any) -> SignatureDef:
    def endpoints(infos: Any) -> dict[str, Endpoint]:
        return dict(part for name in sorted(infos) for part in _parts(name, infos[name]))

    defaults = {name: Constant(value) for name, value in message.defaults.items()}
    return SignatureDef(endpoints(message.inputs), endpoints(message.outputs), defaults)


def _parts(name: str, info: Any) -> list[tuple[str, Endpoint]]:
    dtype, encoding = dtypes.from_enum(info.dtype), info.WhichOneof("encoding")
    if encoding == "composite_tensor":
        components = enumerate(info.composite_tensor.components)
        return [part for place, inner in components for part in _parts(f"{name}/{place}", inner)]
    if encoding == "coo_sparse":
        refs = [parse_ref(getattr(info.coo_sparse, f"{p}_tensor_name")) for p in _SPARSE_PARTS]
        types, shapes = (dtypes.int64, dtype, dtypes.int64), ((None, None), (None,), (None,))
        names = [f"{name}/{part}" for part in _SPARSE_PARTS]
        return list(zip(names, map(Endpoint, refs, types, shapes), strict=True))
    shape = decode_shape(info.tensor_shape) if info.HasField("tensor_shape") else None
    return [(name, Endpoint(parse_ref(info.name), dtype, shape))]


def _initializers(message: Any) -> tuple[str, ...]:
    names = []
    if _INIT_SIGNATURE in message.signature_def:
        names += [info.name for info in message.signature_def[_INIT_SIGNATURE].outputs.values()]
    for collection in _INIT_COLLECTIONS:
        names = names or list(message.collection_def[collection].node_list.value)
    return tuple(parse_ref(name).node for name in names)


def _assets(message: Any) -> dict[Ref, bytes]:
    def unpacked(collection: str, kind: str) -> list[Any]:
        items = message.collection_def[collection].any_list.value
        return [_parse(kind, item.value) for item in items]

    files = list(message.asset_file_def) or unpacked("saved_model_assets", "AssetFileDef")
    assets = {parse_ref(file.tensor_info.name): file.filename for file in files}
    for file in unpacked("serving_assets", "AssetFile"):
        assets[parse_ref(file.tensor_binding.tensor_name)] = file.filename
    return assets


def _partitions(collection: Any) -> dict[str, tuple[str, str]]:
    """The key of each variable node that is a partition, and its slice as restore ops spell it."""
    found = {}
    for variable in _variables(collection):
        if (info := variable.save_slice_info_def).full_name:
            extents = map("{},{}".format, info.var_offset, info.var_shape)
            text = " ".join([*map(str, info.full_shape), ":".join(extents)])
            found[parse_ref(variable.variable_name).node] = info.full_name, text
    return found


def _trainable(collections: Any) -> frozenset[str] | None:
    if "trainable_variables" not in collections and "variables" not in collections:
        return None
    listed = collections["trainable_variables"]
    names = [*listed.node_list.value, *(item.variable_name for item in _variables(listed))]
    return frozenset(parse_ref(name).node for name in names)


def _collected(collections: Any) -> frozenset[str]:
    lists = [each.node_list.value for name, each in collections.items() if _is_authors(name)]
    short = [names for names in lists if len(names) <= _MOST_COLLECTED]
    return frozenset(parse_ref(name).node for names in short for name in names)


def _is_authors(collection: str) -> bool:
    return not any(word in collection.lower() for word in _LIBRARY_COLLECTIONS)


def _variables(collection: Any) -> list[Any]:
    return [_parse("VariableDef", item) for item in collection.bytes_list.value]


def _parse(kind: str, data: bytes) -> Any:
    try:
        return message_class(kind).FromString(data)
    except DecodeError as error:
        raise DataLossError(f"a {kind} in the graph's collections is damaged") from error
