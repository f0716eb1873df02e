"""A traced function as a GraphDef that TensorFlow runs.

A variable that is only read becomes a constant. One that is assigned to stays a variable, and each
run starts from its present value.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from tfckpt.eager.core.tensor import unwrap
from tfckpt.eager.core.variable_buffer import Buffer
from tfckpt.eager.export.flat.freeze import reading_value
from tfckpt.eager.export.flat.resources import constant
from tfckpt.eager.graph.graph_ops import NATIVE
from tfckpt.eager.graph.node_outputs import grouped_ref
from tfckpt.eager.opdef.attributes import attr_type
from tfckpt.eager.opdef.registry import find
from tfckpt.eager.opdef.specs import Shape, TensorSpec
from tfckpt_formats import dtypes
from tfckpt_formats.errors import UnsupportedError
from tfckpt_formats.graphs.graphdef import ShapeAttribute, encode_graph
from tfckpt_formats.graphs.structure import Function, Graph, Node, Ref

_SHAPE, _SHAPES = attr_type(Shape).name, attr_type(Sequence[Shape]).name


def export(function: Function, specs: Sequence[TensorSpec]) -> bytes:
    traced = function.graph.nodes
    nodes = [
        Node(name, "Placeholder", (), (), {"dtype": s.dtype, "shape": ShapeAttribute(s.shape)})
        for name, s in zip(function.parameters, specs, strict=True)
    ]
    handles = {
        n.name for n in traced.values() if n.op == "Const" and n.attrs["dtype"] is dtypes.resource
    }
    frozen = handles - {
        ref.node
        for node in traced.values()
        for ref in node.inputs
        if node.op not in ("ReadVariableOp", "ResourceGather")
    }
    results = {ref.node for ref, _ in function.results.values()}
    for node in traced.values():
        if node.name in handles:
            nodes += _variable(node, node.name in frozen)
        elif node.inputs and node.inputs[0].node in frozen:
            nodes += reading_value(node, node.attrs["dtype"])
        else:
            nodes.append(
                _spelled(node)._replace(
                    controls=function.effects if node.name in results else node.controls
                )
            )
    library = {name: _library_function(each) for name, each in function.graph.functions.items()}
    return encode_graph(Graph({node.name: node for node in nodes}, library))


def _variable(node: Node, frozen: bool) -> Iterator[Node]:
    name, buffer = node.name, unwrap(node.attrs["value"])
    if not isinstance(buffer, Buffer):
        raise UnsupportedError(f"a function that uses a {type(buffer).__name__} cannot be exported")
    value = buffer.share(buffer.dtype)
    if frozen:
        yield constant(name, value)
        return
    handle, initial, assign = f"{name}/handle", f"{name}/initial", f"{name}/assign"
    attrs = {"dtype": buffer.dtype, "shape": ShapeAttribute(value.shape), "shared_name": name}
    yield Node(handle, "VarHandleOp", (), (), attrs)
    yield constant(initial, value)
    yield Node(assign, "AssignVariableOp", (Ref(handle), Ref(initial)), (), {"dtype": buffer.dtype})
    yield Node(name, "Identity", (Ref(handle),), (assign,), {"T": dtypes.resource})


def _spelled(node: Node) -> Node:
    """A node with its attributes as the format has them."""
    if node.op == NATIVE:  # A custom gradient stays behind.
        types = node.attrs["T"]
        return node._replace(op="IdentityN", inputs=node.inputs[: len(types)], attrs={"T": types})
    if node.op == "Const":
        if not node.attrs["dtype"].is_numpy_compatible:
            raise UnsupportedError("a function that closes over a variant cannot be exported")
        return node._replace(attrs={**node.attrs, "value": unwrap(node.attrs["value"])})
    definition = find(node.op)
    attrs: dict[str, Any] = {}
    for name, value in node.attrs.items():
        attribute = definition.attributes[name]
        if attribute.type.name == _SHAPE:
            attrs[name] = ShapeAttribute(value)
        elif attribute.type.name == _SHAPES:
            attrs[name] = [*map(ShapeAttribute, value)]
        elif value is not None:
            attrs[name] = attribute.convert(node.op, value)  # A default may be 0 for 0.0.
    return node._replace(attrs=attrs)


def _library_function(function: Function) -> Function:
    nodes = {name: _spelled(node) for name, node in function.graph.nodes.items()}

    def named(ref: Ref) -> Ref:
        return grouped_ref(nodes[ref.node], ref.position) if ref.node in nodes else ref

    body = {name: n._replace(inputs=tuple(map(named, n.inputs))) for name, n in nodes.items()}
    results = {name: (named(ref), dtype) for name, (ref, dtype) in function.results.items()}
    return dataclasses.replace(function, results=results, graph=Graph(body))
