"""Recognizing dropout. It is no op, but a few, which changed between TensorFlow's versions:

x / keep * floor(keep + uniform)                 up to 1.13
x * scale * cast(uniform >= rate)                up to 2.11
where(uniform >= rate, x * scale, 0)             since, and in Keras 3
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tfckpt.eager.forward.links import ADDS, COPIES, DIVIDES, SELECTS, Links
from tfckpt_formats.graphs.structure import Node, Ref

MASKS = frozenset({"Floor", "GreaterEqual", "Greater", "Less"})
_SOME_FRACTION = 0.3  # Stands for a rate that the graph is fed.


class Mask(NamedTuple):
    """The node that chooses which elements to keep."""

    links: Links
    node: Node
    threshold: Ref

    def kept(self, unknown: Callable[[Ref], float]) -> float:
        """The fraction that is kept, given the values that the threshold is computed from."""
        threshold = self.links.scalar(self.threshold, unknown)
        return threshold if self.node.op in ("Floor", "Less") else 1 - threshold

    def unknowns(self) -> list[Ref]:
        found: list[Ref] = []

        def record(ref: Ref) -> float:
            found.append(ref)
            return _SOME_FRACTION

        self.kept(record)
        return found

    def uses(self) -> Iterator[Node]:
        """The nodes that apply it."""
        pending, seen = [self.node], set()
        for node in pending:
            for user in self.links.users[node.name]:
                if user.op == "Mul" or user.op in SELECTS:
                    yield user
                elif user.op in COPIES and user.name not in seen:
                    seen.add(user.name)
                    pending.append(user)

    def undropped(self, use: Node) -> Ref | None:
        """What a use would give without dropout, if it scales by just what the mask takes away."""
        others = [ref for ref in use.inputs if self.links.source(ref).name != self.node.name]
        scaled = self.links.node(others[0]) if others else use
        kept = self.kept(lambda _: _SOME_FRACTION)
        if use.op in SELECTS and (len(others) != 2 or self._number(others[1]) != 0):
            return None
        if scaled.op in DIVIDES and len(scaled.inputs) == 2:
            matches = math.isclose(self._number(scaled.inputs[1]), kept, rel_tol=0.01)
            return scaled.inputs[0] if matches else None
        for value, scale in self.links.operands(Ref(scaled.name), ("Mul",)):
            if math.isclose(self._number(scale) * kept, 1, rel_tol=0.01):
                return value
        return None

    def _number(self, ref: Ref) -> float:
        same = {each.node for each in self.unknowns()}
        return self.links.scalar(ref, lambda r: _SOME_FRACTION if r.node in same else math.nan)


def find_masks(links: Links) -> list[Mask]:
    return [mask for node in links.graph.nodes.values() if (mask := mask_at(links, node))]


def mask_at(links: Links, node: Node) -> Mask | None:
    if node.op not in MASKS or not node.inputs:
        return None
    if node.op == "Floor":
        pairs = links.operands(node.inputs[0], ADDS)
    else:
        pairs = links.operands(Ref(node.name), MASKS)[:1]
    masks = [Mask(links, node, threshold) for noise, threshold in pairs if _is_noise(links, noise)]
    return masks[0] if masks and any(masks[0].uses()) else None


def _is_noise(links: Links, ref: Ref) -> bool:
    """Whether it is uniform from 0 to 1. Graphs may spell out `* (1 - 0) + 0`."""
    for ops, neutral in ((ADDS, 0), (("Mul",), 1)):
        for value, constant in links.operands(ref, ops):
            if links.scalar(constant, lambda _: math.nan) == neutral:
                ref = value
    return "RandomUniform" in links.source(ref).op
