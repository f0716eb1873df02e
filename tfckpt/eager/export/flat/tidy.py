"""Taking out what a flat graph has no use for. Readers such as OpenCV fail on much of it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping

from tfckpt.eager.core import context
from tfckpt.eager.core.tensor import unwrap, wrap
from tfckpt.eager.export.flat.resources import constant
from tfckpt.eager.graph.flatten import Work
from tfckpt.eager.graph.graph_ops import CONTROL_FLOW, GRAPH_OPS
from tfckpt.eager.graph.simplify import folded, is_pure
from tfckpt.eager.opdef.registry import lookup
from tfckpt.eager.opdef.roles import Role
from tfckpt_formats.graphs.constants import Constant
from tfckpt_formats.graphs.structure import Function, FunctionName, Graph, Node


def tidied(graph: Graph, ends: Iterable[str], changed: Collection[str]) -> Graph:
    """The graph for these nodes alone. `changed` has the variables that a call changes."""
    with context.isolated():
        nodes = _folded(_without_idle_controls(graph.nodes.values(), changed))
    needed, pending = set(), list(ends)
    while pending:
        if (name := pending.pop()) not in needed:
            needed.add(name)
            pending += [*(ref.node for ref in nodes[name].inputs), *nodes[name].controls]
    kept = {name: node for name, node in nodes.items() if name in needed}
    return Graph(kept, _functions_of(kept.values(), graph.functions), graph.producer)


def _without_idle_controls(nodes: Iterable[Node], changed: Collection[str]) -> Iterator[Node]:
    """To wait for a node matters only if an effect, some state or a branch leads to it."""
    mattering = set(changed)
    for node in nodes:
        controls = tuple(filter(mattering.__contains__, node.controls))
        if controls or _acts(node.op) or any(ref.node in mattering for ref in node.inputs):
            mattering.add(node.name)
        yield node._replace(controls=controls)


def _acts(op: str) -> bool:
    if op in GRAPH_OPS:
        return op in CONTROL_FLOW
    definition = lookup(op)
    return not definition or (
        definition.stateful and definition.role not in (Role.READ, Role.VARIABLE)
    )


def _folded(nodes: Iterable[Node]) -> dict[str, Node]:
    result: dict[str, Node] = {}
    constants: dict[str, Node] = {}  # The Const behind each node that is one, or copies one.
    for node in nodes:
        sources = [constants[ref.node] for ref in node.inputs if ref.node in constants]
        if len(sources) == len(node.inputs) and not node.controls:
            if node.op == "Identity" and sources:
                constants[node.name] = sources[0]
            elif (node := _as_constant(node, sources)).op == "Const":
                constants[node.name] = node
        result[node.name] = node
    return result


def _as_constant(node: Node, sources: list[Node]) -> Node:
    values = [each.attrs["value"] for each in sources]
    is_plain = all(each.attrs["dtype"].is_numpy_compatible for each in sources)
    if not (sources and is_plain and is_pure(node.op)):
        return node
    arrays = [value.read() if isinstance(value, Constant) else value for value in values]
    inputs = [wrap(array, each.attrs["dtype"]) for array, each in zip(arrays, sources, strict=True)]
    outputs = [each.constant for each in folded(Work(node.name, node.op, node.attrs), inputs) or ()]
    match outputs:
        case [only] if only is not None and only.dtype.is_numpy_compatible:
            return node if only.dtype.is_quantized else constant(node.name, unwrap(only))
    return node


def _functions_of(nodes: Iterable[Node], library: Mapping[str, Function]) -> dict[str, Function]:
    found: dict[str, Function] = {}
    pending = list(nodes)
    while pending:
        for name in _functions_named_by(pending.pop()):
            if name in library and name not in found:
                found[name] = library[name]
                pending += found[name].graph.nodes.values()
    return found


def _functions_named_by(node: Node) -> Iterator[str]:
    yield node.op  # Old graphs call a function as an op.
    for value in node.attrs.values():
        listed = value if isinstance(value, tuple | list) else [value]
        yield from (each for each in listed if isinstance(each, FunctionName))
