"""Ranking the tensors that may be a graph's prediction.

A candidate is computed from an input and the weights, and is not part of the loss. It scores for
how many of the trained weights it uses, for feeding the loss or being used by nothing, and for what
its name and the graph's collections say. The best of each network come before the variants of one,
such as its logits beside its softmax.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from tfckpt.eager.forward import names
from tfckpt.eager.forward.batch_statistics import uses_batch
from tfckpt.eager.forward.dropout import find_masks
from tfckpt.eager.forward.flow import Flow, recorded_shape
from tfckpt.eager.forward.losses import DECISIONS, PROBABILITIES, Losses
from tfckpt.eager.graph.graph_ops import EXITS, PLACEHOLDERS
from tfckpt_formats.graphs.structure import Node, Ref

_CLEAR_LEAD = 1.5  # Over the best of another network.
_FARTHEST_BEHIND = 5  # What scores less than the best by more is not worth showing.
_MOST_COMPARED = 500


class Ranking(NamedTuple):
    nodes: list[str]
    is_clear: bool  # No other network comes near the first.


def rank_outputs(flow: Flow, collected: Collection[str], most: int) -> Ranking:
    """`collected` has the nodes that the graph's author put in a collection."""
    scores = _Judge(flow, collected).scores()
    # Of equals the later comes first, as an unrolled loop's last step.
    best = sorted(scores, key=scores.__getitem__)[::-1][:_MOST_COMPARED]
    best = [name for name in best if scores[name] + _FARTHEST_BEHIND >= scores[best[0]]]
    likenesses = {name: _likenesses(flow, flow.nodes[name]) for name in best}
    taken: Counter[object] = Counter()

    def worth(name: str) -> float:
        return scores[name] - sum(taken[kind] * cost for kind, cost in likenesses[name].items())

    chosen: list[str] = []
    while best and len(chosen) < most:
        chosen.append(max(best, key=worth))
        best.remove(chosen[-1])
        taken.update(likenesses[chosen[-1]].keys())
    if not chosen:
        return Ranking([], False)
    first = flow.weights[chosen[0]] & flow.own_weights
    rivals = [name for name in chosen if flow.weights[name] & flow.own_weights & ~first]
    return Ranking(chosen, all(scores[name] + _CLEAR_LEAD <= scores[chosen[0]] for name in rivals))


def _likenesses(flow: Flow, node: Node) -> dict[object, float]:
    """The ways in which a candidate may repeat one that is taken, and what each costs it."""
    weights = flow.weights[node.name] & flow.own_weights
    return {
        ("network", weights): 0.75,
        ("value", flow.links.origin(Ref(node.name), {"Identity"})): 1.0,
        ("tower or step", weights, *names.own_words(node)): 2.0,
    }


class _Judge:
    def __init__(self, flow: Flow, collected: Collection[str]) -> None:
        self._flow, self._collected = flow, collected
        self._losses = Losses(flow)
        self._criticized = flow.downstream_of(self._losses.generated)
        self._in_training = flow.downstream_of(self._unswitched_training())

    def scores(self) -> dict[str, float]:
        flow = self._flow
        fetchable = [
            node
            for name, node in flow.nodes.items()
            if node.inputs and not flow.depth[name] and name not in self._losses.nodes
            if node.op not in PLACEHOLDERS and not node.op.startswith("Assign")
        ]
        fed = [node for node in fetchable if flow.inputs[node.name] and not self._initializes(node)]
        candidates = [node for node in fed if flow.weights[node.name]] or fed or fetchable
        used = {
            n.name: (flow.weights[n.name] & flow.trained_weights).bit_count() for n in candidates
        }
        most = max(used.values(), default=0) or 1
        return {
            node.name: evidence + 3 * used[node.name] / most - self._doubt(node)
            for node in candidates
            if (evidence := self._evidence(node))
        }

    def _initializes(self, node: Node) -> bool:
        return "/Initializer/" in node.name or node.name.startswith("save/")

    def _evidence(self, node: Node) -> float:
        """Zero if nothing sets the node apart from an inner one."""
        flow, losses, name = self._flow, self._losses, node.name
        is_last = name in losses.last or name in losses.generated
        score = 0.0
        if losses.is_fed_by(node):
            score += 2 if is_last else 0.5
        if flow.is_end(node):
            score += 0.25 if node.op in EXITS else 2  # Loops leave unused state behind.
        if name in losses.generated:
            score += 5
        if name in self._collected:
            score += 3
        if is_last and names.says_output(node):
            score += 2
        if is_last and node.op in PROBABILITIES:
            score += 1.25
        if is_last and any(user.op in DECISIONS | PROBABILITIES for user in flow.users(node)):
            score += 0.5
        return score + 0.5 * names.has_own_name(node) if score else 0

    def _doubt(self, node: Node) -> float:
        doubts = (
            (3.0, recorded_shape(node) == ()),
            (2.0, node.name in self._criticized),
            (1.5, names.says_measure(node)),
            (1.5, names.says_second_network(node)),
            (1.0, node.name in self._in_training),
            (0.5, node.op in DECISIONS),
        )
        return sum(cost for cost, applies in doubts if applies)

    def _unswitched_training(self) -> Iterator[str]:
        """Dropout and batch statistics that no switch turns off."""
        flow = self._flow
        fixed = [mask for mask in find_masks(flow.links) if not mask.unknowns()]
        nodes = [mask.node for mask in fixed if mask.kept(lambda _: 1) < 1]
        nodes += [node for node in flow.nodes.values() if uses_batch(flow.links, node)]
        return (node.name for node in nodes if not flow.depth[node.name])
