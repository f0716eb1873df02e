"""From a graph to the nodes that some fetches need, with every function call inlined."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tfckpt.eager.core.limits import Limits
from tfckpt.eager.graph import tf1_ops
from tfckpt.eager.graph.graph_ops import CALLS, PLACEHOLDERS, gives_reference, references_taken
from tfckpt.eager.graph.node_outputs import flat_position
from tfckpt_formats.errors import DataLossError
from tfckpt_formats.graphs.structure import Function, Graph, Node, Ref


@dataclass(eq=False, slots=True)
class Work:
    """A node at one place in the flat graph. A function's node has one for each call."""

    name: str  # With the names of the calls that lead to it.
    op: str
    attrs: Mapping[str, Any]
    inputs: list[Edge] = field(default_factory=list)
    controls: list[Work] = field(default_factory=list)
    frame: tuple[str, ...] = ()  # The TF1 loops around it, outermost first.
    node: Node | None = None  # The one that it is. The works that a call or a read adds have none.

    def needs(self) -> list[Work]:
        return self.controls + [source for source, _ in self.inputs]


Edge = tuple[Work, int]


@dataclass(eq=False)
class _Scope:
    """The graph itself, or one call of a function."""

    graph: Graph
    prefix: str = ""
    depth: int = 0
    entry: Work | None = None  # Takes a call's arguments, and precedes all that the call does.
    parameters: Mapping[str, int] = field(default_factory=dict)
    works: dict[str, Work] = field(default_factory=dict)
    calls: dict[str, tuple[_Scope, Function]] = field(default_factory=dict)


class Flattener:
    """Ask for edges and works, then `finish` to connect them. Deep graphs need no deep stack."""

    def __init__(
        self, graph: Graph, given: Mapping[Ref, Work], limits: Limits, prefix: str = ""
    ) -> None:
        """`given` has the works that take the place of some tensors, by their full names."""
        self._root = _Scope(graph, prefix)
        self._given, self._given_nodes = given, {ref.node for ref in given}
        self._limits = limits
        self._unconnected: deque[tuple[Work, _Scope, Sequence[Ref], Sequence[str]]] = deque()
        self._count = 0

    def edge(self, ref: Ref) -> Edge:
        scope, name = self._descend(ref.node)
        return self._read(self._edge(scope, ref._replace(node=name)), [])

    def work(self, name: str) -> Work:
        return self._work(*self._descend(name))

    def _descend(self, name: str) -> tuple[_Scope, str]:
        """A full name may lead through calls, to a node of a function."""
        scope = self._root
        *calls, last = [node.name for node in path_to(scope.graph, name)] or [name]
        for call in calls:
            self._work(scope, call)
            scope = scope.calls[call][0]
        return scope, last

    def finish(self) -> None:
        while self._unconnected:
            work, scope, inputs, controls = self._unconnected.popleft()
            work.controls += [self._work(scope, name) for name in controls]
            if scope.entry:
                work.controls.append(scope.entry)
            edges = [self._edge(scope, ref) for ref in inputs]
            kept = references_taken(work.op, len(edges))
            work.inputs = edges[:kept] + [self._read(edge, work.controls) for edge in edges[kept:]]

    def _read(self, edge: Edge, controls: list[Work]) -> Edge:
        """A TF1 variable is read by whoever takes it as a value, at that moment."""
        source, position = edge
        if not gives_reference(source.op, source.attrs, position):
            return edge
        return Work(source.name, "ReadVariableOp", {}, [edge], list(controls)), 0

    def _add(
        self, scope: _Scope, work: Work, inputs: Sequence[Ref], controls: Sequence[str] = ()
    ) -> Work:
        self._count += 1
        if self._count > self._limits.max_nodes:
            raise self._limits.refusal("max_nodes", "with its calls inlined the graph is too large")
        self._unconnected.append((work, scope, inputs, controls))
        return work

    def _edge(self, scope: _Scope, ref: Ref) -> Edge:
        if (name := scope.prefix + ref.node) in self._given_nodes:
            position = flat_position(_node(scope, ref.node), ref) if ref.group else ref.position
            if given := self._given.get(Ref(name, position)):
                return given, 0
        if scope.entry and ref.node in scope.parameters:
            return scope.entry.inputs[scope.parameters[ref.node]]
        node = _node(scope, ref.node)
        work = self._work(scope, ref.node)
        if ref.node not in scope.calls:
            return work, flat_position(node, ref)

        inner, function = scope.calls[ref.node]
        position = ref.position
        if node.op not in CALLS and ref.group in function.results:
            position = list(function.results).index(ref.group)
        if position >= len(function.results):
            raise DataLossError(f"the call {work.name!r} has no output {position}")
        source, dtype = list(function.results.values())[position]
        result = Work(work.name, "Identity", {"T": dtype}, controls=[work])
        return self._add(inner, result, [source]), 0

    def _work(self, scope: _Scope, name: str) -> Work:
        """The work that stands for a node. For a call, that is the end of its effects."""
        if name in scope.works:
            return scope.works[name]
        if scope.entry and name in scope.parameters:
            return scope.entry
        given = self._given.get(Ref(scope.prefix + name))
        if given and (name not in scope.graph.nodes or _node(scope, name).op in PLACEHOLDERS):
            return given
        node = _node(scope, name)
        if function := called_by(scope.graph, node):
            work = self._call(scope, node, function)
        else:
            op = tf1_ops.RENAMED.get(node.op, node.op)
            work = Work(scope.prefix + name, op, node.attrs, node=node)
            self._add(scope, work, node.inputs, node.controls)
        scope.works[name] = work
        return work

    def _call(self, scope: _Scope, node: Node, function: Function) -> Work:
        name = scope.prefix + node.name
        check_arguments(function, len(node.inputs), name)
        if scope.depth >= self._limits.max_call_depth:
            what = f"the calls of the function {function.name!r} nest too deeply"
            raise self._limits.refusal("max_call_depth", what)
        # The entry is connected first, so its inputs are there when the body asks for them.
        entry = self._add(scope, Work(name, "NoOp", {}), node.inputs, node.controls)
        parameters = {parameter: place for place, parameter in enumerate(function.parameters)}
        inner = _Scope(function.graph, f"{name}/", scope.depth + 1, entry, parameters)
        scope.calls[node.name] = inner, function
        return self._add(inner, Work(name, "NoOp", {}), (), function.effects)


def _node(scope: _Scope, name: str) -> Node:
    if name not in scope.graph.nodes:
        raise DataLossError(f"the graph refers to a node {scope.prefix + name!r} that it lacks")
    return scope.graph.nodes[name]


def called_by(graph: Graph, node: Node) -> Function | None:
    """The function that a node calls, if it is a plain call. Old graphs name it as the op."""
    if node.op in CALLS:
        return callee(graph, node.attrs.get("f"), node.name)
    return graph.functions.get(node.op)


def path_to(graph: Graph, name: str) -> list[Node]:
    """The calls that a full name leads through, and then its node. Empty if there is none."""
    path = []
    while name not in graph.nodes:
        starts = [name[:at] for at, char in enumerate(name) if char == "/"]
        nodes = [graph.nodes[start] for start in reversed(starts) if start in graph.nodes]
        calls = [(node, function) for node in nodes if (function := called_by(graph, node))]
        if not calls:
            return []
        node, function = calls[0]
        path.append(node)
        graph, name = function.graph, name[len(node.name) + 1 :]
    return [*path, graph.nodes[name]]


def callee(graph: Graph, function: object, caller: str) -> Function:
    if not isinstance(function, str) or function not in graph.functions:
        raise DataLossError(f"{caller!r} calls a function {function!r} that the graph lacks")
    return graph.functions[function]


def check_arguments(function: Function, count: int, caller: str) -> None:
    if count != len(function.parameters):
        raise DataLossError(
            f"{caller!r} passes {count} arguments to the function {function.name!r}, "
            f"which takes {len(function.parameters)}"
        )
