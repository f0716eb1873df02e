"""Telling weights from optimizer state."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from tfckpt_formats.checkpoint import Checkpoint

if TYPE_CHECKING:
    from tfckpt_formats.object_graph import Node, ObjectGraph

EMA_SUFFIX = "/ExponentialMovingAverage"

_SLOT_NAMES = (
    "Adam|AdamW|Adamax|Nadam|RAdam|LazyAdam|LAMB|AdamWeightDecayOptimizer|Momentum|RMSProp"
    "|Adagrad|AdagradDA|ProximalAdagrad|Adadelta|Ftrl"
)
_SLOT = re.compile(
    rf"(.*)(?:/(?:{_SLOT_NAMES})(?:_\d+)?|/adam_[mv]|_slot_(?:m|v|vr|vc))", re.DOTALL
)
_COUNTER = re.compile(r"(?:.*/)?beta[12]_power(?:_\d+)?", re.DOTALL)
_KERAS_FILE_STATE = re.compile(r"optimizer_weights/|optimizer/(?:.*/)?vars/\d+$")
_STEP_COUNTERS = {"iter", "iterations", "_iterations", "step"}


def optimizer_keys(checkpoint: Checkpoint) -> set[str]:
    """The keys of optimizer state. Moving averages of name-based checkpoints are not among them."""
    graph = checkpoint.object_graph
    if graph is None:
        return {
            key
            for key in checkpoint.tensors
            if slot_owner(checkpoint, key)
            or _COUNTER.fullmatch(key)
            or _KERAS_FILE_STATE.match(key)
        }
    # By what is reachable, not by key: Keras 3 files the model's weights under its optimizer.
    model = graph.paths(avoiding=optimizer_nodes(graph))
    owned = graph.stored_keys(checkpoint.tensors)
    return {key for node, _, keys in owned if node not in model for key in keys}


def slot_owner(checkpoint: Checkpoint, key: str) -> str | None:
    """The variable that a name-based key is an optimizer slot of."""
    slot = _SLOT.fullmatch(key)
    return slot and variable_behind(checkpoint, key, slot[1])


def variable_behind(checkpoint: Checkpoint, key: str, stem: str) -> str | None:
    """The variable that a key is named after; `stem` is the key without its last part."""
    if stem in checkpoint.tensors:
        return stem
    # A slot that was made inside a variable scope has that scope in front of its variable's name.
    shape = checkpoint.tensors[key].shape
    tails = (stem[slash.end() :] for slash in re.finditer("/", stem))
    return next(
        (t for t in tails if t in checkpoint.tensors and checkpoint.tensors[t].shape == shape), None
    )


def optimizer_nodes(graph: ObjectGraph) -> set[int]:
    edges = [(edge, child) for node in graph.nodes for edge, child in node.children.items()]
    named = {child for edge, child in edges if edge.lower().endswith("optimizer")}
    return {
        number
        for number, node in enumerate(graph.nodes)
        if number and _is_optimizer(node, number in named)
    }


def _is_optimizer(node: Node, named_so: bool) -> bool:
    edges = node.children.keys()
    counts_steps = not edges.isdisjoint(_STEP_COUNTERS)
    return bool(
        node.slots
        or {"iter", "decay"} <= edges  # Keras's legacy optimizers.
        or (counts_steps and "_variables" in edges)  # Its current ones.
        or not edges.isdisjoint(("beta1_power", "inner_optimizer", "base_optimizer"))
        or (named_so and (counts_steps or "loss_scale" in edges or not (edges or node.attributes)))
    )
