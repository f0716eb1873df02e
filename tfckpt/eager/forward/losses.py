"""Where a network ends and its loss begins. No op marks the place, so the data flow has to."""

from __future__ import annotations

import re
from collections import defaultdict

from tfckpt.eager.forward.flow import Flow, recorded_shape
from tfckpt.eager.forward.links import ADDS, DIVIDES, SELECTS
from tfckpt.eager.forward.names import has_own_name
from tfckpt_formats.graphs.structure import Node

PROBABILITIES = frozenset({"Softmax", "Sigmoid", "LogSoftmax"})
DECISIONS = frozenset({"ArgMax", "TopKV2", "CTCGreedyDecoder", "CTCBeamSearchDecoder"})

_RESHAPES = frozenset({"Identity", "Reshape", "Squeeze", "ExpandDims", "Cast", "Transpose"})
_ADJUSTMENTS = frozenset({*_RESHAPES, *ADDS, "Minimum", "Maximum", "ClipByValue"})
_PREPARATIONS = frozenset({*_RESHAPES, *DIVIDES, "ConcatV2", "Concat", "Pad", "Sub", "Mul"})
_LOSS_OPS = re.compile(r"\w*CrossEntropy\w*|CTCLoss\w*|L2Loss|InTopK\w*|EditDistance")
_COMPARISONS = frozenset({"Sub", "SquaredDifference", "Equal"})
_DISTANCES = frozenset({"Square", "Abs", "Pow", "L2Loss", "Log", "Mul"})
_LOSS_STEPS = frozenset(
    {"SquaredDifference", "Square", "Abs", "Log", "Log1p", "Neg", "Equal", "GreaterEqual", *SELECTS}
)


class Losses:
    """
    Attributes:
        last: The nodes after which none of the model's own weights is applied.
        nodes: Those that compare a prediction with labels, and all that follows from them.
        generated: A generator's outputs. They go into a critic, which also sees plain inputs.
    """

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._layers = [name for name, bits in flow.layers.items() if bits & flow.own_weights]
        earlier = flow.upstream_of(self._layers)
        self.last = {name for name in flow.nodes if name not in earlier}
        self.generated = self._inputs_of_critics()
        self.nodes: set[str] = set()
        self._find_nodes()

    def is_fed_by(self, node: Node, depth: int = 6) -> bool:
        """Whether a node feeds the loss, directly or after being reshaped or clipped for it."""
        flow = self._flow
        for user in flow.users(node):
            if user.name in self.nodes:
                return True
            adjusts = user.op in _ADJUSTMENTS and user.name not in flow.layers
            if depth and adjusts and len(flow.data(user)) == 1 and self.is_fed_by(user, depth - 1):
                return True
        return False

    def _find_nodes(self) -> None:
        flow, layers = self._flow, set(self._layers)
        tail = [
            node
            for name, node in flow.nodes.items()
            if name in self.last and name not in layers and flow.inputs[name]
            if flow.weights[name] & flow.own_weights
        ]
        totals = {n.name for n in tail if _LOSS_OPS.fullmatch(n.op) or self._is_total(n)}
        summed, only_summed = totals | flow.upstream_of(totals), set(totals)
        for node in reversed(tail):
            if (users := flow.users(node)) and all(user.name in only_summed for user in users):
                only_summed.add(node.name)
        labels = self._labels()

        def compares(node: Node) -> bool:
            plain = [ref for ref in node.inputs if not flow.weights[ref.node] & flow.own_weights]
            # An input that is added at the end is a skip connection.
            if node.op not in (*ADDS, "Reshape") and any(flow.inputs_at(r) & labels for r in plain):
                return node.name in summed or node.op in _COMPARISONS
            is_distance = node.op == "Sub" and all(u.op in _DISTANCES for u in flow.users(node))
            return node.name in only_summed and (node.op in _LOSS_STEPS or is_distance)

        self._add(totals | {node.name for node in tail if compares(node)})
        unnamed = [n for n in tail if n.name in only_summed and not has_own_name(n)]
        # TensorFlow's own losses reshape and cast their arguments.
        self._add({n.name for n in unnamed if self._only_converts_for_loss(n)})
        # Once a tensor is in the loss, what is made of it only for further losses is no output.
        compared = [n.name for n in map(flow.nodes.__getitem__, self.last) if self.is_fed_by(n, 0)]
        later = flow.downstream_of(name for name in compared if flow.weights[name])
        later -= flow.upstream_of(n.name for n in unnamed if n.op in PROBABILITIES | DECISIONS)
        self._add(
            {n.name for n in unnamed if n.name in later and n.op not in PROBABILITIES | DECISIONS}
        )

    def _add(self, names: set[str]) -> None:
        self.nodes |= names | self._flow.downstream_of(names)

    def _only_converts_for_loss(self, node: Node) -> bool:
        users = self._flow.users(node)
        return node.op in ("Reshape", "Cast") and all(_LOSS_OPS.fullmatch(u.op) for u in users)

    def _labels(self) -> int:
        """The inputs that go through no layer."""
        flow, features = self._flow, 0
        for name in self._layers:
            features |= flow.inputs[name]
        found = 0
        for ref, bit in flow.input_bits.items():
            node = flow.nodes[ref.node]
            if not node.op.startswith("Random") and recorded_shape(node) != ():
                found |= bit
        return found & ~features

    def _is_total(self, node: Node) -> bool:
        if node.op not in ("Mean", "Sum") or len(node.inputs) != 2:
            return False
        if (shape := recorded_shape(node)) is not None:
            return shape == ()
        axes = self._flow.links.small_constant(node.inputs[1])
        return axes is None or 0 in axes  # Without a known rank, the axes are a Range.

    def _inputs_of_critics(self) -> set[str]:
        flow, uses = self._flow, defaultdict(list)
        for name, applied in flow.layers.items():
            if flow.nodes[name].op not in (*ADDS, "Mul"):
                uses[applied].append(flow.data(flow.nodes[name])[0].node)
        found = set()
        for applied, names in uses.items():
            reached = [(name, flow.weights[name]) for name in names]
            if any(not bits & flow.own_weights for _, bits in reached):
                fakes = [n for n, bits in reached if bits & flow.own_weights and not bits & applied]
                found |= set(map(self._before_preparing, fakes))
        return found - flow.downstream_of(found)

    def _before_preparing(self, name: str) -> str:
        """Go back over what a critic does to its input, such as joining it with the labels."""
        flow = self._flow
        for _ in range(16):
            node = flow.nodes[name]
            learned = [ref for ref in flow.data(node) if flow.weights[ref.node] & flow.own_weights]
            if len(learned) != 1 or node.op not in _PREPARATIONS or has_own_name(node):
                break
            name = learned[0].node
        return name
