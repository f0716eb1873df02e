"""A graph's edges in both directions, for recognizing patterns of nodes."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cached_property

from tfckpt.eager.graph.graph_ops import ENTERS, SWITCHES
from tfckpt.eager.opdef.specs import Array
from tfckpt_formats.graphs.constants import Constant
from tfckpt_formats.graphs.structure import Graph, Node, Ref

# Ops whose result is their first input.
COPIES = frozenset({"Identity", "StopGradient", "ReadVariableOp", "Cast", *ENTERS, *SWITCHES})
ADDS = frozenset({"Add", "AddV2"})
DIVIDES = frozenset({"Div", "RealDiv"})
SELECTS = frozenset({"Select", "SelectV2"})

_ARITHMETIC: dict[str, Callable[..., float]] = {
    "Sub": operator.sub,
    "Mul": operator.mul,
    **dict.fromkeys(ADDS, operator.add),
    **dict.fromkeys(DIVIDES, operator.truediv),
    "Inv": lambda value: 1 / value,
    "Reciprocal": lambda value: 1 / value,
}
_LONGEST_CHAIN = 64  # Of copies. A damaged graph may have a cycle of them.
_DEEPEST_ARITHMETIC = 6
_MOST_SMALL_BYTES = 4096


class Links:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @cached_property
    def users(self) -> dict[str, list[Node]]:
        """The nodes that take some output of a node."""
        found = defaultdict(list)
        for node in self.graph.nodes.values():
            for name in dict.fromkeys(ref.node for ref in node.inputs):
                found[name].append(node)
        return found

    def node(self, ref: Ref) -> Node:
        """A function's parameter is a node without an op."""
        return self.graph.nodes.get(ref.node) or Node(ref.node, "", (), (), {})

    def origin(self, ref: Ref, through: Collection[str] = COPIES) -> Ref:
        """Where a value comes from, before the ops that only pass it on."""
        for _ in range(_LONGEST_CHAIN):
            node = self.node(ref)
            if node.op not in through or not node.inputs:
                break
            ref = node.inputs[0]
        return ref

    def source(self, ref: Ref) -> Node:
        return self.node(self.origin(ref))

    def operands(self, ref: Ref, ops: Collection[str]) -> list[tuple[Ref, Ref]]:
        """The two inputs of a value's op, in both orders. Empty if it comes from another op."""
        node = self.source(ref)
        if node.op not in ops or len(node.inputs) != 2:
            return []
        first, second = node.inputs
        return [(first, second), (second, first)]

    def ancestors(self, node: Node, depth: int, until: Collection[str] = ()) -> Iterator[Node]:
        """The nodes at most `depth` edges back, nearest first, and not beyond the ops `until`."""
        seen, level = {node.name}, [node]
        for _ in range(depth):
            names = [n for each in level for n in (*(r.node for r in each.inputs), *each.controls)]
            found = [self.node(Ref(name)) for name in dict.fromkeys(names) if name not in seen]
            seen.update(names)
            yield from found
            level = [each for each in found if each.op not in until]

    def small_constant(self, ref: Ref) -> Array | None:
        node = self.source(ref)
        value = node.attrs.get("value") if node.op == "Const" else None
        if isinstance(value, Constant) and value.nbytes <= _MOST_SMALL_BYTES:
            return value.read() if value.dtype.kind in ("float", "int", "uint", "bool") else None
        return None

    def scalar(self, ref: Ref, unknown: Callable[[Ref], float], depth: int = 0) -> float:
        """Work out simple arithmetic. `unknown` gives the rest. What has no answer is NaN."""
        ref = self.origin(ref)
        node = self.node(ref)
        if node.op == "Const":
            value = self.small_constant(ref)
            return float(value.item()) if value is not None and value.size == 1 else float("nan")
        if node.op not in _ARITHMETIC or depth >= _DEEPEST_ARITHMETIC:
            return unknown(ref)
        try:
            operands = [self.scalar(each, unknown, depth + 1) for each in node.inputs[:2]]
            return _ARITHMETIC[node.op](*operands)
        except (ZeroDivisionError, TypeError):
            return float("nan")
