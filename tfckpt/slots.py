"""Which weight each optimizer slot and moving average belongs to."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tfckpt.roles import EMA_SUFFIX, optimizer_nodes, slot_owner, variable_behind
from tfckpt_formats.checkpoint import Checkpoint
from tfckpt_formats.object_graph import ObjectGraph

_AVERAGE_SLOTS = ("average", "ema", "ExponentialMovingAverage")
_KERAS_AVERAGES = "_model_variables_moving_average"


class Companion(NamedTuple):
    key: str
    weight: str
    is_average: bool


def moving_averages(checkpoint: Checkpoint) -> dict[str, str]:
    """The key of each weight's moving average, where it has one."""
    shape = {key: tensor.shape for key, tensor in checkpoint.tensors.items()}
    found = (each for each in companions(checkpoint) if each.is_average)
    return {each.weight: each.key for each in found if shape[each.key] == shape[each.weight]}


def companions(checkpoint: Checkpoint) -> Iterator[Companion]:
    """Each slot and moving average whose weight is known."""
    graph = checkpoint.object_graph
    if graph is not None:
        yield from _of_objects(checkpoint, graph)
        return
    for key in checkpoint.tensors:
        is_average = key.endswith(EMA_SUFFIX)
        if is_average:
            weight = variable_behind(checkpoint, key, key.removesuffix(EMA_SUFFIX))
        else:
            weight = slot_owner(checkpoint, key)
        if weight is not None:
            yield Companion(key, weight, is_average)


def _of_objects(checkpoint: Checkpoint, graph: ObjectGraph) -> Iterator[Companion]:
    keys = {
        node: attribute.key
        for node, attribute, stored in graph.stored_keys(checkpoint.tensors)
        if stored == [attribute.key]
    }
    optimizers = optimizer_nodes(graph)
    weights = [node for node in graph.paths(avoiding=optimizers) if node in keys]
    for number in sorted(optimizers):
        slots = graph.nodes[number].slots
        pairs = {slot.node: (slot.variable, slot.name in _AVERAGE_SLOTS) for slot in slots}
        pairs |= _of_keras_optimizer(graph, number, weights)
        for node, (weight, is_average) in pairs.items():
            if node in keys and weight in keys:
                yield Companion(keys[node], keys[weight], is_average)


def _of_keras_optimizer(
    graph: ObjectGraph, optimizer: int, weights: list[int]
) -> dict[int, tuple[int, bool]]:
    """Current Keras optimizers keep no slots, but a list of each kind, such as `_momentums`."""
    lists = {
        edge: graph.nodes[child].children
        for edge, child in graph.nodes[optimizer].children.items()
        if all(map(str.isdecimal, graph.nodes[child].children))
    }
    trained = lists.pop("_trainable_variables", None)
    everything = lists.pop("_variables", {})
    averages = set(lists.get(_KERAS_AVERAGES, {}).values())
    if trained is not None:  # Keras 3: the lists run beside that of the weights.
        owners = {
            n: trained[i] for items in lists.values() for i, n in items.items() if i in trained
        }
    else:  # Keras 2 names a slot after its weight: Adam/m/dense/kernel.
        named = {graph.nodes[node].attributes[0].full_name: node for node in weights}
        owners = {}
        for node in everything.values():
            for attribute in graph.nodes[node].attributes:
                tails = (
                    attribute.full_name[m.end() :] for m in re.finditer("/", attribute.full_name)
                )
                if owner := next((named[tail] for tail in tails if tail in named), None):
                    owners[node] = owner
    return {node: (owner, node in averages) for node, owner in owners.items()}
