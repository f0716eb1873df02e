"""From the planner's works back to nodes. TF1's variables become resources, as in the executor."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfckpt.eager.core.tensor import Tensor, unwrap
from tfckpt.eager.export.flat.resources import as_resource_update, constant, resource_nodes
from tfckpt.eager.graph import tf1_ops
from tfckpt.eager.graph.flatten import Edge, Flattener, Work
from tfckpt.eager.graph.graph_ops import CARRYING, MERGES, SWITCHES, role_of
from tfckpt.eager.graph.order import in_order
from tfckpt.eager.graph.plan import Planner
from tfckpt.eager.graph.simplify import Simplifier
from tfckpt.eager.opdef.roles import Role
from tfckpt.eager.opdef.specs import TensorSpec
from tfckpt.eager.ops.control.control import chosen_branch
from tfckpt_formats import dtypes
from tfckpt_formats.errors import InvalidArgumentError
from tfckpt_formats.graphs.graphdef import ShapeAttribute, overriding
from tfckpt_formats.graphs.structure import Node, Ref, unused_name

_CARRIERS = CARRYING | MERGES | SWITCHES | {"Identity", "RefIdentity"}
_NOT_IN_A_NAME = re.compile(r"^[^A-Za-z0-9.]+|[^A-Za-z0-9_./-]")


class FlatGraph:
    """The nodes from some inputs to some outputs.

    Attributes:
        nodes: Each after those that it needs, but for the edge that closes a TF1 loop.
        inputs: The placeholder of each input.
        variables: The handle of each VarHandleOp, by its node.
    """

    def __init__(
        self,
        planner: Planner,
        constants: Mapping[Ref, Work],
        inputs: Mapping[Ref, TensorSpec],
        outputs: Sequence[Ref],
    ) -> None:
        fed = {
            ref: Work(ref.node, "Placeholder", {"dtype": s.dtype, "shape": ShapeAttribute(s.shape)})
            for ref, s in inputs.items()
        }
        given = {**constants, **fed}
        flattener = Flattener(planner.graph, given, planner.limits)
        edges = [flattener.edge(ref) for ref in outputs]
        flattener.finish()
        order = in_order([*fed.values(), *(work for work, _ in edges)])
        self._simplifier = Simplifier(order, planner.resources)
        alive = list(filter(self._simplifier.is_alive, order))

        self.nodes: dict[str, Node] = {}
        self.variables: dict[str, Tensor] = {}
        self._names = {work: work.name for work in alive if work.node}
        self._taken = set(self._names.values())
        for ref, work in sorted(given.items()):
            self._names[work] = self.new_name(str(ref).removesuffix(":0"))
        self._homes: dict[int, str] = {}  # The node of each variable or table, by its id.
        self._handles: set[Work] = set()
        for work in alive:
            for node in self._nodes_of(work):
                self.nodes[node.name] = node
        for ref, edge in zip(outputs, edges, strict=True):
            if self._simplifier.is_dead(edge):
                raise InvalidArgumentError(f"{str(ref)!r} is in a branch that is never taken")
        self.inputs = [self._names[work] for work in fed.values()]
        self.outputs = [*map(self._ref, edges)]

    def new_name(self, wanted: str) -> str:
        name = unused_name(_NOT_IN_A_NAME.sub("_", wanted).lstrip("_") or "tensor", self._taken)
        self._taken.add(name)
        return name

    def is_free(self, name: str) -> bool:
        return name not in self._taken and not _NOT_IN_A_NAME.search(name)

    def _name(self, work: Work) -> str:
        if work not in self._names:
            self._names[work] = self.new_name(f"{work.name}/{work.op}")
        return self._names[work]

    def _alive(self, edges: Sequence[Edge]) -> list[Edge]:
        return [edge for edge in edges if not self._simplifier.is_dead(edge)]

    def _is_decided(self, work: Work) -> bool:
        """Whether it is a Switch or a Merge of which constants leave only one way."""
        if work.op in SWITCHES:
            return len(self._alive([(work, 0), (work, 1)])) == 1
        return work.op in MERGES and len(self._alive(work.inputs)) == 1

    def _ref(self, edge: Edge) -> Ref:
        work, position = edge
        if not self._is_decided(work):
            return Ref(self._name(work), position)
        if work.op in SWITCHES or not position:
            return Ref(self._name(work))
        place = np.array(work.inputs.index(self._alive(work.inputs)[0]), np.int32)
        index = constant(self.new_name(f"{work.name}/value_index"), place)
        self.nodes[index.name] = index._replace(controls=(self._name(work),))
        return Ref(index.name)

    def _nodes_of(self, work: Work) -> list[Node]:
        name, role, edges = self._name(work), role_of(work.op), self._alive(work.inputs)
        if role in (Role.VARIABLE, Role.TABLE):
            return self._resource(work)
        controls = tuple(self._name(w) for w in work.controls if self._simplifier.is_alive(w))
        node = Node(name, work.op, tuple(map(self._ref, edges)), controls, work.attrs)
        if work.op in tf1_ops.UPDATES:
            self._handles.add(work)
            return as_resource_update(node, self.new_name(f"{name}/update"))
        if work.op in _CARRIERS:
            return [self._carrier(work, node)]
        if work.op == "NoOp":
            return self._waiting(node, edges)
        if work.op == "TemporaryVariable":
            attrs = {key: work.attrs[key] for key in ["dtype"]}
            attrs |= {"shape": ShapeAttribute(None), "shared_name": name}
            return [node._replace(op="VarHandleOp", attrs=attrs)]
        return [node._replace(op=_op_of(work), attrs=self._attrs(work))]

    def _resource(self, work: Work) -> list[Node]:
        """Several nodes may stand for one variable or table. The first is the real one."""
        name, handle = self._name(work), self._simplifier.constant((work, 0))
        assert handle is not None
        self._handles.add(work)
        if (home := self._homes.setdefault(id(unwrap(handle)), name)) != name:
            return [Node(name, "Identity", (Ref(home),), (), {"T": dtypes.resource})]
        if role_of(work.op) is Role.VARIABLE:
            self.variables[name] = handle
        return resource_nodes(name, handle, self.new_name)

    def _carrier(self, work: Work, node: Node) -> Node:
        if work.node and work.node.op == "DestroyTemporaryVariable":
            return node._replace(attrs={"T": work.attrs["T"]})
        if self._is_decided(work):
            op = "RefIdentity" if node.op.startswith("Ref") else "Identity"
            node = node._replace(op=op, inputs=node.inputs[:1], attrs={"T": work.attrs.get("T")})
        elif work.op in MERGES:
            node = node._replace(attrs=overriding(node.attrs, N=len(node.inputs)))
        if any(source in self._handles for source, _ in work.inputs):
            self._handles.add(work)
            attrs = overriding(node.attrs, T=dtypes.resource)
            return node._replace(op=node.op.removeprefix("Ref"), attrs=attrs)
        return node

    def _waiting(self, node: Node, edges: Sequence[Edge]) -> list[Node]:
        """The start of a call waits for its arguments. To wait for a Switch takes a node."""
        nodes, controls = [], list(node.controls)
        for (source, _), ref in zip(edges, node.inputs, strict=True):
            if source.op in SWITCHES:
                name, dtype = self.new_name(f"{node.name}/argument"), source.attrs.get("T")
                attrs = {"T": dtypes.resource if source in self._handles else dtype}
                nodes.append(Node(name, "Identity", (ref,), (), attrs))
            controls.append(nodes[-1].name if source.op in SWITCHES else ref.node)
        return [*nodes, node._replace(inputs=(), controls=tuple(dict.fromkeys(controls)))]

    def _attrs(self, work: Work) -> Mapping[str, Any]:
        attrs, role = work.attrs, role_of(work.op)
        if role is Role.CONSTANT:
            value = attrs["value"]
            stored = unwrap(value) if isinstance(value, Tensor) else value
            return {"dtype": value.dtype, "value": stored}
        if work.op == "PlaceholderWithDefault":
            return {"T": attrs.get("dtype")}
        if work.op == "ReadVariableOp" and not work.node:
            source = work.inputs[0][0].attrs
            return {"dtype": source.get("dtype") or source.get("T")}
        if role is Role.IF and (known := self._simplifier.constant(work.inputs[0])) is not None:
            taken = chosen_branch(work.op, known, [attrs["then_branch"], attrs["else_branch"]])
            return overriding(attrs, then_branch=taken, else_branch=taken)
        return attrs


def _op_of(work: Work) -> str:
    if work.node and work.op.startswith("TensorArray"):  # Some old ones have no successor.
        return work.node.op
    return "Identity" if work.op == "PlaceholderWithDefault" else work.op
