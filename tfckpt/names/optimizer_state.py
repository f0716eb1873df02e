"""Telling weights from optimizer state."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from tfckpt.names.table_names import KEYS, PART, VALUES, key_value_tables
from tfckpt_formats.core.checkpoint import Checkpoint

if TYPE_CHECKING:
    from tfckpt_formats.core.object_graph import Node, ObjectGraph

EMA_SUFFIX = "/ExponentialMovingAverage"
TRAINED = "_trainable_variables"  # A Keras 3 optimizer's list of the model's weights.

_SLOT_NAMES = (
    "Adam|AdamW|Adamax|Nadam|RAdam|LazyAdam|LAMB|AdamWeightDecayOptimizer|Momentum|RMSProp"
    "|Adagrad|AdagradDA|ProximalAdagrad|Adadelta|Ftrl|Adafactor|LARSOptimizer"
)
_SLOT = re.compile(
    rf"(.*)(?:/(?:{_SLOT_NAMES})(?:_\d+)?|/adam_[mv]|_slot_(?:m|v|vr|vc))", re.DOTALL
)
# In a graph, as under an Estimator, a Keras optimizer puts its own name in front.
_KERAS_SCOPE = rf"(?:[^/]*/){{0,8}}?(?:{_SLOT_NAMES}|SGD|RMSprop)(?:_\d+)?/"
_KERAS_SLOT_NAMES = "m|v|vhat|momentum|rms|mg|accumulator|linear|accum_grad|accum_var"
_KERAS_SLOT = re.compile(rf"{_KERAS_SCOPE}(.*)/(?:{_KERAS_SLOT_NAMES})", re.DOTALL)
_TABLE_SLOT_NAMES = f"{_KERAS_SLOT_NAMES}|accum|accum_update|velocity"
# What follows a hash table's name in that of its optimizer's table, with `_` for `/`.
_TABLE_SLOT = re.compile(
    rf"_(?:(?:.*_)?(?:{_SLOT_NAMES}|SGD)(?:_\d+)?(?:_(?:{_TABLE_SLOT_NAMES}))?"
    rf"|.*-shadow_(?:{_TABLE_SLOT_NAMES}))",
    re.DOTALL | re.IGNORECASE,
)
# Under Keras, Recommenders Addons has the lookup's name in the optimizer's place: TABLE/LOOKUP/m.
_TABLE_SLOT_SCOPE = re.compile(rf"/.+/(?:{_TABLE_SLOT_NAMES})/[^/]+", re.DOTALL)
_COUNTER = re.compile(r"(?:.*/)?beta[12]_power(?:_\d+)?", re.DOTALL)
_KERAS_SETTING = re.compile(
    rf"{_KERAS_SCOPE}(?:iter|decay|learning_rate(?:_power)?"
    r"|beta(?:_[12])?|rho|momentum(?:_cache)?|l[12]_regularization_strength)",
    re.DOTALL,
)
# Of Keras's files, and of PyTorch's as Lightning and hand-written loops save them.
_FILE_STATE = re.compile(
    r"optimizer_weights/|optimizer/(?:.*/)?vars/\d+$|optimizer\w*\.(?:\d+\.)?state\.\d+\."
)
_LONGEST_TABLE_NAME = 500
_OPTIMIZER_EDGES = {"iter", "iterations", "_iterations", "step", "global_step", "loss_scale"}


def optimizer_keys(checkpoint: Checkpoint) -> set[str]:
    """The keys of optimizer state. Moving averages of name-based checkpoints are not among them."""
    return _state_in_variables(checkpoint) | _state_in_tables(checkpoint)


def _state_in_tables(checkpoint: Checkpoint) -> set[str]:
    """A hash table's slots are hash tables too, named after it and the optimizer."""
    tables = key_value_tables(checkpoint)
    owners = {spelling for name in tables for spelling in _spellings(name)}
    slots = [name for name in tables if _is_slot_table(name, owners)]
    return {shard + end for name in slots for shard in tables[name] for end in (KEYS, VALUES)}


def _spellings(table: str) -> tuple[str, str]:
    """Recommenders Addons repeats the whole name, with underscores, in the last part."""
    return table.replace("/", "_"), table.rpartition("/")[2]


def _is_slot_table(name: str, owners: set[str]) -> bool:
    def follows_owner(text: str, gap: str, ending: re.Pattern[str]) -> bool:
        gaps = (found.start() for found in re.finditer(gap, text[:_LONGEST_TABLE_NAME]))
        return any(
            text[:at].replace("/", "_") in owners and ending.fullmatch(text, at) for at in gaps
        )

    return follows_owner(name, "/", _TABLE_SLOT_SCOPE) or any(
        follows_owner(spelling, "_", _TABLE_SLOT) for spelling in _spellings(name)
    )


def _state_in_variables(checkpoint: Checkpoint) -> set[str]:
    graph = checkpoint.object_graph
    if graph is None:
        return {
            key
            for key, tensor in checkpoint.tensors.items()
            if slot_owner(checkpoint, key)
            or ("/part_" in key and slot_owner_of_part(checkpoint, key))
            or _COUNTER.fullmatch(key)
            or (not tensor.shape and _KERAS_SETTING.fullmatch(key))
            or _FILE_STATE.match(key)
        }
    # By what is reachable, not by key: Keras 3 files the model's weights under its optimizer.
    model = {*graph.paths(avoiding=optimizer_nodes(graph)), *stranded_weights(graph)}
    owned = graph.stored_keys(checkpoint.tensors)
    return {key for node, _, keys in owned if node not in model for key in keys}


def stranded_weights(graph: ObjectGraph) -> set[int]:
    """The weights that only an optimizer leads to.

    Keras 3 does not show TensorFlow the layers that a subclassed model keeps in a list or dict.
    """
    optimizers = optimizer_nodes(graph)
    trained = {weight for number in optimizers for weight in trained_by(graph, number)}
    return trained and trained.difference(graph.paths(avoiding=optimizers))


def trained_by(graph: ObjectGraph, optimizer: int) -> list[int]:
    listed = graph.nodes[optimizer].children.get(TRAINED)
    return [] if listed is None else list(graph.nodes[listed].children.values())


def slot_owner(checkpoint: Checkpoint, key: str) -> str | None:
    """The variable that a name-based key is an optimizer slot of."""
    if slot := _SLOT.fullmatch(key):
        return variable_behind(checkpoint, key, slot[1])
    slot = _KERAS_SLOT.fullmatch(key)
    return slot[1] if slot and slot[1] in checkpoint.tensors else None


def slot_owner_of_part(checkpoint: Checkpoint, key: str) -> str | None:
    """The sliced variable that a key such as `Adam/NAME/part_0/m` is one partition's slot of."""
    whole = PART.sub("", key, 1)
    slot = _SLOT.fullmatch(whole) or _KERAS_SLOT.fullmatch(whole)
    return slot[1] if slot and whole != key and slot[1] in checkpoint.tensors else None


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
    return bool(
        node.slots
        or {"iter", "decay"} <= edges  # Keras's legacy optimizers.
        or ("_variables" in edges and not edges.isdisjoint(("iterations", "_iterations")))
        or {"beta1_power", "beta2_power"} <= edges
        or {"base_optimizer", "loss_scale"} <= edges
        or (named_so and not (edges.isdisjoint(_OPTIMIZER_EDGES) and (edges or node.attributes)))
    )
