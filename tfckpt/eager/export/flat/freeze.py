"""Passing a variable's value wherever its handle went, into functions too."""

from __future__ import annotations

from collections import ChainMap, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tfckpt.eager.export.flat.resources import constant
from tfckpt.eager.graph.flatten import callee
from tfckpt.eager.graph.graph_ops import CARRYING, MERGES, SWITCHES, role_of
from tfckpt.eager.graph.node_outputs import flat_position
from tfckpt.eager.opdef.roles import Role
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType
from tfckpt_formats.graphs.graphdef import ShapeAttribute, overriding
from tfckpt_formats.graphs.structure import (
    Function,
    FunctionName,
    Graph,
    Node,
    Ref,
    Shape,
    unused_name,
)

# By the role of an op that calls functions: how many inputs they skip, and their attributes.
_CALLERS = {
    Role.CALL: (0, ("f",)),
    Role.IF: (1, ("then_branch", "else_branch")),
    Role.CASE: (1, ("branches",)),
    Role.WHILE: (0, ("cond", "body")),
}


class Weight(NamedTuple):
    """A variable to be frozen."""

    node: str
    dtype: DType
    shape: Shape


Held = Sequence[Weight | None]  # For each of some tensors, the variable whose handle it was.


class Freezer:
    """Rewrites a graph as if some nodes gave the values of their variables, and not handles.

    Attributes:
        graph: The result. It is sound only if nothing is `changed`.
        changed: The nodes of those variables that the graph does more with than read.
    """

    def __init__(self, graph: Graph, weights: Sequence[Weight]) -> None:
        self.changed: set[str] = set()
        self._source = graph
        self._added: dict[str, Function] = {}
        self._library: Mapping[str, Function] = ChainMap(self._added, graph.functions)  # type: ignore[arg-type]
        self._variants: dict[object, tuple[FunctionName, Held]] = {}
        nodes = self._rewritten(graph.nodes, {Ref(each.node): each for each in weights}, "")
        self.graph = Graph(nodes, self._library, graph.producer)

    def _rewritten(
        self, nodes: Mapping[str, Node], held: dict[Ref, Weight], group: str
    ) -> dict[str, Node]:
        """It adds to `held`. `group` is what a function calls the output of a simple op."""
        users = defaultdict(list)
        for node in nodes.values():
            for ref in node.inputs:
                users[ref.node].append(node)
        new: dict[str, list[Node]] = {}
        seen: dict[str, Held] = {}
        pending = deque(user for ref in held for user in users[ref.node])
        while pending:
            node = pending.popleft()
            given = [held.get(_flat(nodes, ref)) for ref in node.inputs]
            if not any(given) or seen.get(node.name) == given:
                continue
            seen[node.name] = given
            new[node.name], outputs = self._taking_values(node, given, group)
            for position, weight in enumerate(outputs):
                if weight and Ref(node.name, position) not in held:
                    held[Ref(node.name, position)] = weight
                    pending += users[node.name]
        return {each.name: each for name in nodes for each in new.get(name, [nodes[name]])}

    def _taking_values(self, node: Node, given: Held, group: str) -> tuple[list[Node], Held]:
        op, attrs, first = node.op, node.attrs, next(filter(None, given))
        if op in CARRYING or op in MERGES or op in SWITCHES or op == "Identity":
            outputs = [first, first] if op in SWITCHES else [first]
            return [node._replace(attrs=overriding(attrs, T=first.dtype))], outputs
        if op == "IdentityN":
            return [node._replace(attrs=overriding(attrs, T=_types(attrs["T"], given)))], given
        if role_of(op) in _CALLERS:
            return self._calling(node, given)
        if reads := reading_value(node, first.dtype, group):
            return reads, ()
        self.changed.update(each.node for each in given if each)
        return [node], ()

    def _calling(self, node: Node, given: Held) -> tuple[list[Node], Held]:
        role, attrs = role_of(node.op), node.attrs
        skipped, keys = _CALLERS[role]
        passed, changes = given[skipped:], dict[str, Any]()
        for key in keys:
            listed = isinstance(attrs.get(key), tuple)
            functions = attrs[key] if listed else [attrs.get(key)]
            variants = [
                self._variant(callee(self._source, f, node.name), passed) for f in functions
            ]
            names, results = [name for name, _ in variants], variants[0][1]
            changes[key] = names if listed else names[0]
        if role is Role.WHILE:
            changes["T"], results = _types(attrs["T"], passed), passed
        else:
            changes |= {"Tin": _types(attrs["Tin"], passed), "Tout": _types(attrs["Tout"], results)}
        if shapes := attrs.get("output_shapes"):
            pairs = zip(shapes, results, strict=True)
            changes["output_shapes"] = [ShapeAttribute(w.shape if w else s) for s, w in pairs]
        return [node._replace(attrs=overriding(attrs, **changes))], results

    def _variant(self, function: Function, given: Held) -> tuple[FunctionName, Held]:
        """A copy that takes values for those handles. Other callers may pass it other variables."""
        if (key := (function, *given)) in self._variants:
            return self._variants[key]
        name = FunctionName(unused_name(f"{function.name}_frozen", self._library))
        self._added[name] = function  # This holds the name, and the next line ends a recursion.
        self._variants[key] = name, [None] * len(function.results)
        old = function.graph.nodes
        held = {Ref(p): w for p, w in zip(function.parameters, given, strict=True) if w}
        nodes = self._rewritten(old, held, "output")

        def spelled(ref: Ref) -> Ref:
            is_new_op = ref.node in old and old[ref.node].op != nodes[ref.node].op
            return ref._replace(group="output") if is_new_op else ref

        refs, types = [r for r, _ in function.results.values()], function.results.values()
        results = [held.get(_flat(old, ref)) for ref in refs]
        returned = zip(map(spelled, refs), _types([t for _, t in types], results), strict=True)
        taken = _types([*function.parameters.values()], given)
        body = {key: n._replace(inputs=tuple(map(spelled, n.inputs))) for key, n in nodes.items()}
        self._added[name] = replace(
            function,
            name=name,
            parameters=dict(zip(function.parameters, taken, strict=True)),
            results=dict(zip(function.results, returned, strict=True)),
            graph=Graph(body, self._library, function.graph.producer),
        )
        self._variants[key] = name, results
        return name, results


def reading_value(node: Node, dtype: DType, group: str = "") -> list[Node]:
    """What does the same with a value as this node with a handle. Nothing, if it is no read."""
    attrs = node.attrs
    if node.op in ("ReadVariableOp", "DisableCopyOnRead"):
        return [node._replace(op="Identity", attrs={"T": dtype})]
    if node.op == "VariableShape":
        size = attrs.get("out_type", dtypes.int32)
        return [node._replace(op="Shape", attrs={"T": dtype, "out_type": size})]
    if node.op not in ("ResourceGather", "ResourceGatherNd"):
        return []
    types = {"Tparams": dtype, "Tindices": attrs["Tindices"]}
    if not (batch_dims := attrs.get("batch_dims")):
        return [node._replace(op=node.op.removeprefix("Resource"), attrs=types)]
    axis = constant(f"{node.name}/batch_axis", np.array(batch_dims, np.int32))
    inputs = *node.inputs, Ref(axis.name, 0, group)
    types |= {"Taxis": dtypes.int32, "batch_dims": batch_dims}
    inside_loop = () if group else (node.inputs[1].node,)
    return [
        axis._replace(controls=inside_loop),
        node._replace(op="GatherV2", inputs=inputs, attrs=types),
    ]


def _flat(nodes: Mapping[str, Node], ref: Ref) -> Ref:
    return Ref(ref.node, flat_position(nodes[ref.node], ref)) if ref.node in nodes else ref


def _types(declared: Sequence[DType], held: Held) -> list[DType]:
    return [each.dtype if each else dtype for dtype, each in zip(declared, held, strict=True)]
