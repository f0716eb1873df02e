"""A graph as `saved_model.pb`, in TF1's form, which every TensorFlow and TensorFlow Serving load.

It has one MetaGraph, tagged `serve`, with one signature. Its saver keeps each variable in the
checkpoint under the name of its node.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tfckpt_formats import dtypes
from tfckpt_formats.encoding.protos import message_class
from tfckpt_formats.graphs.constants import encode_shape
from tfckpt_formats.graphs.graphdef import ShapeAttribute, encode_graph_into
from tfckpt_formats.graphs.signature import SignatureDef
from tfckpt_formats.graphs.structure import Graph, Node, Ref, unused_name

SERVING_DEFAULT = "serving_default"


def encode_saved_model(
    graph: Graph, signature: SignatureDef, variables: Mapping[str, bool]
) -> bytes:
    """`variables` has the VarHandleOp nodes to restore, and whether each is trainable."""
    model = message_class("SavedModel")(saved_model_schema_version=1)
    metagraph = model.meta_graphs.add()
    metagraph.meta_info_def.tags.append("serve")
    _encode_signature(signature, metagraph.signature_def[SERVING_DEFAULT])
    if variables:
        scope = unused_name("save", {name.partition("/")[0] for name in graph.nodes})
        saver = _saver(scope, [graph.nodes[name] for name in variables])
        graph = replace(graph, nodes={**graph.nodes, **{node.name: node for node in saver}})
        _describe_saver(scope, variables, metagraph)
    encode_graph_into(graph, metagraph.graph_def)
    encoded: bytes = model.SerializeToString(deterministic=True)
    return encoded


def _encode_signature(signature: SignatureDef, message: Any) -> None:
    message.method_name = "tensorflow/serving/predict"
    for ends, infos in ((signature.inputs, message.inputs), (signature.outputs, message.outputs)):
        for name, (tensor, dtype, shape) in ends.items():
            infos[name].name, infos[name].dtype = str(tensor), dtype.as_datatype_enum
            encode_shape(shape, infos[name].tensor_shape)


def _saver(scope: str, variables: Sequence[Node]) -> Iterator[Node]:
    def texts(name: str, value: object) -> Node:
        attrs = {"dtype": dtypes.string, "value": np.array(value, object)}
        return Node(f"{scope}/{name}", "Const", (), (), attrs)

    yield (default := texts("default", b"model"))
    attrs = {"dtype": dtypes.string, "shape": ShapeAttribute(())}
    yield (path := Node(f"{scope}/Const", "PlaceholderWithDefault", _of(default), (), attrs))
    yield (keys := texts("keys", [each.name.encode() for each in variables]))
    yield (slices := texts("slices", [b""] * len(variables)))

    listed, types = _of(path, keys, slices), {"dtypes": [each.attrs["dtype"] for each in variables]}
    yield (restore := Node(f"{scope}/RestoreV2", "RestoreV2", listed, (), types))
    reads, assigns = [], []
    for place, variable in enumerate(variables):
        handle, dtype = Ref(variable.name), {"dtype": variable.attrs["dtype"]}
        inputs = handle, Ref(restore.name, place)
        reads.append(Node(f"{scope}/read_{place}", "ReadVariableOp", (handle,), (), dtype))
        assigns.append(Node(f"{scope}/assign_{place}", "AssignVariableOp", inputs, (), dtype))
    yield from reads + assigns
    yield Node(f"{scope}/restore_all", "NoOp", (), tuple(each.name for each in assigns), {})
    yield (save := Node(f"{scope}/SaveV2", "SaveV2", listed + _of(*reads), (), types))
    yield Node(f"{scope}/saved", "Identity", _of(path), (save.name,), {"T": dtypes.string})


def _of(*nodes: Node) -> tuple[Ref, ...]:
    return tuple(Ref(node.name) for node in nodes)


def _describe_saver(scope: str, variables: Mapping[str, bool], metagraph: Any) -> None:
    saver = metagraph.saver_def
    saver.filename_tensor_name, saver.save_tensor_name = f"{scope}/Const:0", f"{scope}/saved:0"
    saver.restore_op_name, saver.version = f"{scope}/restore_all", saver.V2
    for place, (name, trainable) in enumerate(variables.items()):
        described = message_class("VariableDef")(
            variable_name=f"{name}:0",
            initializer_name=f"{scope}/assign_{place}",
            snapshot_name=f"{scope}/read_{place}:0",
            is_resource=True,
            trainable=trainable,
        )
        for collection in ("variables", "trainable_variables") if trainable else ("variables",):
            listed = metagraph.collection_def[collection].bytes_list.value
            listed.append(described.SerializeToString())
