"""What flows where in a training graph: which weights and inputs reach each node.

A set of weights or of inputs is the bits of an int, so that large graphs stay cheap.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from tfckpt.eager.forward.links import ADDS, Links
from tfckpt.eager.graph.graph_ops import (
    ENTERS,
    EXITS,
    MERGES,
    NEXTS,
    PLACEHOLDERS,
    SWITCHES,
    VARIABLES,
)
from tfckpt_formats.graphs.constants import Constant
from tfckpt_formats.graphs.structure import Node, Ref

PIPELINES = re.compile(r"IteratorGetNext(Sync)?|MultiDeviceIteratorGet\w+|QueueDequeue\w*|Unstage")
_LAYERS = re.compile(
    r"\w*MatMul\w*|\w*Conv\w+|Einsum|\w*BiasAdd\w*|(Resource)?Gather\w*|SparseSegment\w+|Fused\w+"
    r"|\w*(LSTM|GRU|RNN)\w*|\w*PartitionedCall|\w*While|Mul|Add|AddV2"
)
_OPTIMIZERS = re.compile(r"(Resource)?(Sparse)?Apply\w+|(Resource)?Scatter(Add|Sub)")
_UPKEEP_OPS = re.compile(
    rf"{_OPTIMIZERS.pattern}|\w*(Summary|Save|Restore|Initialize|Enqueue)\w*"
    r"|\w+Grad(V\d)?|\w+BackpropFilter|NoOp|Assert"
)
_UPKEEP_SCOPES = re.compile(r"(^|/)(gradients|gradient_tape|AssignMovingAvg)(_\d+)?/")
_SHAPES = frozenset({"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"})
_MOST_PASSES = 64  # A loop hands values back to earlier nodes, which takes another pass.


class Flow:
    """The forward part of a graph: what is left without gradients, updates and summaries."""

    def __init__(self, links: Links, switches: Collection[str]) -> None:
        self.links = links
        self.nodes = {node.name: node for node in _forward_nodes(links)}  # In running order.
        self._users: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes.values():
            for name in dict.fromkeys(ref.node for ref in node.inputs):
                self._users[name].append(node)

        weights = [node for node in self.nodes.values() if _is_weight(node)]
        weight_bits = _bits(Ref(node.name) for node in weights)
        self.input_bits = _bits(ref for ref in self._inputs() if ref.node not in switches)
        self.weights, self.inputs = self._spread(weight_bits), self._spread(self.input_bits)
        # The weights that each layer applies to its data.
        self.layers = {name: bits for name in self.nodes if (bits := self._applied(name))}
        variables = [node for node in weights if node.op in VARIABLES]
        used = _union(self.layers.values())
        self.own_weights = _union(weight_bits[Ref(node.name)] for node in variables) & used or used
        updated = _union(weight_bits.get(ref, 0) for ref in _optimized(links))
        self.trained_weights = updated & used or self.own_weights
        self.depth = self._nesting()

    def users(self, node: Node) -> list[Node]:
        """The nodes that take a node's value, and not only its shape."""
        return [user for user in self._users[node.name] if user.op not in _SHAPES]

    def is_end(self, node: Node) -> bool:
        """Whether nothing but summaries and gradients uses it."""
        users = self.links.users[node.name]
        return not self._users[node.name] and not any("Assign" in user.op for user in users)

    def inputs_at(self, ref: Ref) -> int:
        return self.input_bits.get(ref) or self.inputs[ref.node]

    def data(self, node: Node) -> list[Ref]:
        """Those of a node's inputs that depend on the graph's."""
        return [ref for ref in node.inputs if self.inputs_at(ref) and ref.node in self.nodes]

    def upstream_of(self, names: Iterable[str]) -> set[str]:
        """The nodes whose values reach one of these."""
        found: set[str] = set()
        pending = [self.nodes[name] for name in names]
        for node in pending:
            for ref in node.inputs if node.op not in _SHAPES else ():
                if ref.node not in found and ref.node in self.nodes:
                    found.add(ref.node)
                    pending.append(self.nodes[ref.node])
        return found

    def downstream_of(self, names: Iterable[str]) -> set[str]:
        """The nodes that the value of one of these reaches."""
        found: set[str] = set()
        pending = [self.nodes[name] for name in names if name in self.nodes]
        for node in pending:
            for user in self.users(node):
                if user.name not in found:
                    found.add(user.name)
                    pending.append(user)
        return found

    def _inputs(self) -> Iterator[Ref]:
        """Noise counts, since a generator may have no other input."""
        for node in self.nodes.values():
            if PIPELINES.fullmatch(node.op):
                taken = (ref for user in self._users[node.name] for ref in user.inputs)
                yield from (ref for ref in taken if ref.node == node.name)
            elif node.op in PLACEHOLDERS or node.op.startswith("Random"):
                yield Ref(node.name)

    def _spread(self, own: Mapping[Ref, int]) -> dict[str, int]:
        """For each node, the bits of all that its value is computed from."""
        bits: dict[str, int] = defaultdict(int)
        pending = set(self.nodes)
        for _ in range(_MOST_PASSES):
            for name, node in self.nodes.items() if pending else ():
                if name not in pending:
                    continue
                pending.remove(name)
                if node.op in _SHAPES or PIPELINES.fullmatch(node.op):
                    continue
                found = own.get(Ref(name), 0)
                for ref in node.inputs:
                    found |= bits[ref.node] | own.get(ref, 0)
                if found != bits[name]:
                    bits[name] = found
                    pending.update(user.name for user in self._users[name])
        return bits

    def _applied(self, name: str) -> int:
        node = self.nodes[name]
        if not _LAYERS.fullmatch(node.op) or not self.data(node) or recorded_shape(node) == ():
            return 0
        if node.op in ADDS and self._adds_penalty(node):
            return 0
        return _union(self.weights[ref.node] for ref in node.inputs if not self.inputs_at(ref))

    def _adds_penalty(self, node: Node) -> bool:
        nearby = self.links.ancestors(node, 3)
        return any(n.op in ("L2Loss", "Sum", "AddN") and not self.inputs[n.name] for n in nearby)

    def _nesting(self) -> dict[str, int]:
        """How many TF1 loops and conditionals are around each node. Only 0 can be fetched."""
        depth: dict[str, int] = defaultdict(int)
        for node in self.nodes.values():
            sources = [self.links.node(ref) for ref in node.inputs]
            of_loop = any(each.op in NEXTS or each.op == "LoopCond" for each in sources)
            names = [*(each.name for each in sources), *node.controls]
            level = max((depth[name] for name in names), default=0)
            if node.op in ENTERS or (node.op in SWITCHES and not of_loop):
                level += 1
            elif node.op in EXITS or (node.op in MERGES and not of_loop):
                level -= 1
            depth[node.name] = max(level, 0)
        return depth


def recorded_shape(node: Node) -> object:
    shapes = node.attrs.get("_output_shapes")
    return shapes[0] if isinstance(shapes, tuple) and shapes else None


def _union(sets: Iterable[int]) -> int:
    found = 0
    for bits in sets:
        found |= bits
    return found


def _bits(tensors: Iterable[Ref]) -> dict[Ref, int]:
    """Past some thousands they share bits, so that the sets stay small."""
    return {ref: 1 << place % 4096 for place, ref in enumerate(dict.fromkeys(tensors))}


def _is_weight(node: Node) -> bool:
    if node.op in VARIABLES:
        return bool(getattr(node.attrs.get("dtype"), "is_floating", False))
    value = node.attrs.get("value") if node.op == "Const" else None
    if not isinstance(value, Constant) or value.dtype.name in ("int32", "int64", "string", "bool"):
        return False
    return bool(value.shape) and not node.name.endswith(("zeros", "ones"))


def _optimized(links: Links) -> Iterator[Ref]:
    for node in links.graph.nodes.values():
        if _OPTIMIZERS.fullmatch(node.op) and node.inputs:
            yield links.origin(node.inputs[0])


def _forward_nodes(links: Links) -> list[Node]:
    """Each node after its inputs. An assignment stands for its variable, whatever it assigns."""

    def trimmed(node: Node) -> Node:
        return node._replace(inputs=node.inputs[:1]) if node.op.startswith("Assign") else node

    nodes = {name: trimmed(node) for name, node in links.graph.nodes.items()}
    waiting = {
        name: {ref.node for ref in node.inputs if links.node(ref).op not in NEXTS}
        for name, node in nodes.items()
    }
    order = [nodes[name] for name, needs in waiting.items() if not needs]
    for node in order:
        for user in links.users[node.name]:
            if node.name in (needs := waiting[user.name]):
                needs.remove(node.name)
                if not needs and not _is_upkeep(user):
                    order.append(nodes[user.name])
    return order


def _is_upkeep(node: Node) -> bool:
    # A branch takes each tensor through one Switch, named after its first user: often an update.
    if node.op in SWITCHES and "gradient" not in node.name:
        return False
    return bool(_UPKEEP_OPS.fullmatch(node.op) or _UPKEEP_SCOPES.search(node.name))
