"""Recognizing batch normalization that uses the batch's own mean and variance.

Nothing links such a layer to its moving averages but the ops that update them, in one of two forms:

    average -= (average - statistic) * rate
    average = average * decay + statistic * rate
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tfckpt.eager.forward.links import ADDS, COPIES, DIVIDES, Links
from tfckpt.eager.graph.graph_ops import MERGES, SWITCHES, VARIABLES
from tfckpt.eager.graph.node_outputs import flat_position
from tfckpt_formats.graphs.structure import Node, Ref

FUSED = frozenset({"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"})
_SUBTRACTS = ("AssignSub", "AssignSubVariableOp")
_ASSIGNS = ("Assign", "AssignVariableOp")
_SAME_VALUE = COPIES - {"Cast"}


class Average(NamedTuple):
    variable: Ref
    statistic: Ref  # With a flat position.
    update: Node


def uses_batch(links: Links, node: Node) -> bool:
    """Whether a node is a fused layer in training, or the variance over a batch of an unfused."""
    if node.op in FUSED:
        return bool(node.attrs.get("is_training", True)) and not _is_layer_norm(links, node)
    if node.op != "Mean" or len(node.inputs) != 2:
        return False
    axes = links.small_constant(node.inputs[1])
    squares = links.source(node.inputs[0]).op in ("SquaredDifference", "Square")
    return squares and axes is not None and 0 in axes and _divides_by_root(links, node)


def _is_layer_norm(links: Links, fused: Node) -> bool:
    """Keras normalizes each example by the fused op, as the channels of a batch of one."""
    if len(fused.inputs) < 2 or fused.attrs.get("data_format") != b"NCHW":
        return False
    x, scale = (links.source(ref).op for ref in fused.inputs[:2])
    return x == "Reshape" and scale == "Fill"


def _divides_by_root(links: Links, variance: Node) -> bool:
    """A loss is a mean of squares too, but nothing adds an epsilon to it and takes the root."""
    level = {variance.name}
    for _ in range(8):
        users = [user for name in level for user in links.users[name]]
        for user in users:
            if user.op == "BatchNormWithGlobalNormalization" or (
                user.op in ADDS and any(u.op in ("Rsqrt", "Sqrt") for u in links.users[user.name])
            ):
                return True
        passing = {*COPIES, *MERGES, "Squeeze", "Reshape", "Sub"}
        level = {user.name for user in users if user.op in passing}
    return False


def find_averages(links: Links) -> list[Average]:
    """The moving averages of batch statistics. Those of weights or of a loss are left out."""
    found = [
        Average(links.origin(node.inputs[0], SWITCHES), _statistic(links, value), node)
        for node in links.graph.nodes.values()
        if node.op in (*_SUBTRACTS, *_ASSIGNS) and len(node.inputs) == 2
        for value in _averaged(links, node)
    ]
    # With `zero_debias`, the real average follows another variable, which follows the statistic.
    followed = {links.origin(each.variable).node: each.statistic for each in found}
    debiased = [
        each._replace(statistic=followed[biased])
        for each in found
        for value, _ in links.operands(each.statistic, DIVIDES)[:1]
        if (biased := links.origin(value, {*COPIES, *_SUBTRACTS}).node) in followed
    ]
    return [each for each in found + debiased if _is_of_batch(links, each)]


def _averaged(links: Links, update: Node) -> Iterator[Ref]:
    variable, change = update.inputs

    def is_variable(ref: Ref) -> bool:
        return links.origin(ref).node == links.origin(variable).node

    if update.op in _SUBTRACTS:
        for step in (change, *(first for first, _ in links.operands(change, ("Mul",)))):
            pairs = links.operands(step, ("Sub",))[:1]
            yield from (value for old, value in pairs if is_variable(old))
        return
    for old, new in links.operands(change, ADDS):
        if any(is_variable(value) for value, _ in links.operands(old, ("Mul",))):
            factors = [value for value, _ in links.operands(new, ("Mul",))]
            yield from [value for value in factors if _follows_reduction(links, value)][:1]


def _statistic(links: Links, ref: Ref) -> Ref:
    """The tensor that the layer itself uses, before what is done to it for the update alone."""
    for _ in range(8):
        ref = links.origin(ref)
        node = links.node(ref)
        if node.op in MERGES:  # Of the batch's statistic and the average.
            earlier = [each for each in node.inputs if _follows_reduction(links, each)]
        else:  # Bessel's correction of a fused layer's variance.
            pairs = links.operands(ref, ("Mul",))
            earlier = [each for each, _ in pairs if links.source(each).op in (*FUSED, *MERGES)]
        if not earlier:
            break
        ref = earlier[0]
    return Ref(ref.node, flat_position(links.node(ref), ref))


def _follows_reduction(links: Links, ref: Ref) -> bool:
    node = links.source(ref)
    if node.op in VARIABLES:
        return False
    nearby = (node, *links.ancestors(node, 4, until=(*SWITCHES, "Shape")))
    return any(each.op in ("Mean", "Sum", *FUSED) for each in nearby)


def _is_of_batch(links: Links, average: Average) -> bool:
    variable = links.node(links.origin(average.variable, _SAME_VALUE))
    return variable.attrs.get("shape") != () and _follows_reduction(links, average.statistic)


def has_averages(links: Links, node: Node) -> bool:
    """Whether the graph has moving averages for a node that uses the batch."""
    if takes_averages(node):
        return True
    statistics = (each.statistic for each in find_averages(links))
    return any(links.origin(ref, {*COPIES, "Squeeze"}).node == node.name for ref in statistics)


def takes_averages(node: Node) -> bool:
    """A fused layer that updates its moving averages itself has them as its last inputs."""
    return bool(node.attrs.get("exponential_avg_factor", 1.0) != 1.0)
