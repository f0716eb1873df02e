"""What is kept of an ONNX graph, and of the graphs in its loops and branches."""

from dataclasses import dataclass, field

from tfckpt_formats import limits
from tfckpt_formats.interchange.onnx.message import Span
from tfckpt_formats.interchange.onnx.tensors import SparseTensor, Tensor

_NODE, _INITIALIZER, _SPARSE_INITIALIZER = 1, 5, 15  # Of a graph.
_INPUT, _OUTPUT, _OP, _ATTRIBUTE = 1, 2, 4, 5  # Of a node.
_NAME, _INTEGER, _TENSOR, _GRAPH, _GRAPHS, _SPARSE_TENSOR = 1, 3, 5, 6, 11, 22  # Of an attribute.
_MOST_DEPTH = 100


@dataclass
class Node:
    op: str = ""
    inputs: list[str] = field(default_factory=list)
    integers: dict[str, int] = field(default_factory=dict)  # Its attributes of that type.


@dataclass
class Graph:
    initializers: list[Tensor | SparseTensor] = field(default_factory=list)
    constants: list[Tensor | SparseTensor] = field(default_factory=list)  # Of `Constant` nodes.
    nodes: list[Node] = field(default_factory=list)
    inner: list["Graph"] = field(default_factory=list)


def parse_graph(message: Span, depth: int = 0) -> Graph:
    limits.require_within(depth, _MOST_DEPTH, "the depth of its nested graphs")
    graph = Graph()
    for number, span in message.fields():
        if number == _INITIALIZER:
            graph.initializers.append(Tensor.parse(span))
        elif number == _SPARSE_INITIALIZER:
            graph.initializers.append(SparseTensor.parse(span))
        elif number == _NODE:
            _add_node(graph, span, depth)
    return graph


def _add_node(graph: Graph, message: Span, depth: int) -> None:
    node, output = Node(), ""
    value: Tensor | SparseTensor | None = None
    for number, span in message.fields():
        if number == _INPUT:
            node.inputs.append(span.text())
        elif number == _OUTPUT:
            output = span.text()
        elif number == _OP:
            node.op = span.text()
        elif number == _ATTRIBUTE:
            attribute = {}
            for kind, content in span.fields():
                attribute[kind] = content
                if kind in (_GRAPH, _GRAPHS):
                    graph.inner.append(parse_graph(content, depth + 1))
            if _INTEGER in attribute and _NAME in attribute:
                node.integers[attribute[_NAME].text()] = attribute[_INTEGER].number()
            elif _TENSOR in attribute:
                value = Tensor.parse(attribute[_TENSOR])
            elif _SPARSE_TENSOR in attribute:
                value = SparseTensor.parse(attribute[_SPARSE_TENSOR])
    if node.op == "Constant" and value:
        value.name = output
        graph.constants.append(value)
    elif node.inputs:
        graph.nodes.append(node)
