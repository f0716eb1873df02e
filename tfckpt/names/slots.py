"""Which weight each optimizer slot and moving average belongs to."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tfckpt.names.globs import variable_names
from tfckpt.names.optimizer_state import (
    EMA_SUFFIX,
    TRAINED,
    optimizer_keys,
    optimizer_nodes,
    slot_owner,
    variable_behind,
)
from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.object_graph import ObjectGraph
from tfckpt_formats.errors import InvalidArgumentError, some_of

_AVERAGE_SLOTS = ("average", "ema", "ExponentialMovingAverage")
_KERAS_AVERAGES = "_model_variables_moving_average"


class Companion(NamedTuple):
    key: str
    weights: list[str]  # Its weight or, where the checkpoint does not say, each that it may be.
    is_average: bool


def moving_averages(checkpoint: Checkpoint, *, strict: bool = False) -> dict[str, str]:
    """The key of each weight's moving average. One of unclear owner is refused, if `strict`."""
    tensors, averages = checkpoint.tensors, {}
    for key, weights, is_average in companions(checkpoint):
        fitting = [w for w in weights if is_average and tensors[w].shape == tensors[key].shape]
        if len(fitting) == 1:
            averages[fitting[0]] = key
        elif fitting and strict:
            raise InvalidArgumentError(
                f"{checkpoint.path}: {key!r} may be the moving average of any of "
                f"{some_of(fitting)}, which share a name and a shape. Apply the averages in the "
                "program that trained them."
            )
    return averages


def companions(checkpoint: Checkpoint) -> Iterator[Companion]:
    """Each slot and moving average that some weight can own."""
    graph, state = checkpoint.object_graph, optimizer_keys(checkpoint)
    stated = _by_keys(checkpoint) if graph is None else _by_edges(checkpoint, graph)
    known = {each.key: each for each in stated}
    guesser = _Guesser(checkpoint, state)
    for key, tensor in checkpoint.tensors.items():
        companion = known.get(key)
        if companion is None and key in state and tensor.shape:
            companion = Companion(key, [], False)
        if companion and (weights := companion.weights or guesser.weights_of(key)):
            yield companion._replace(weights=weights)


def _by_keys(checkpoint: Checkpoint) -> Iterator[Companion]:
    for key in checkpoint.tensors:
        is_average = key.endswith(EMA_SUFFIX)
        if is_average:
            weight = variable_behind(checkpoint, key, key.removesuffix(EMA_SUFFIX))
        else:
            weight = slot_owner(checkpoint, key)
        if weight is not None:
            yield Companion(key, [weight], is_average)


def _by_edges(checkpoint: Checkpoint, graph: ObjectGraph) -> Iterator[Companion]:
    keys, named = {}, defaultdict(list)
    for node, attribute, stored in graph.stored_keys(checkpoint.tensors):
        if stored == [attribute.key]:
            keys[node] = attribute.key
            named[attribute.full_name].append(attribute.key)
    for name, copies in named.items():
        if name.endswith(EMA_SUFFIX) and (weights := named.get(name.removesuffix(EMA_SUFFIX))):
            yield from (Companion(key, weights, True) for key in copies)
    for optimizer in sorted(optimizer_nodes(graph)):
        for node, weight, is_average in _held_by(graph, optimizer):
            if node in keys and (weight is None or weight in keys):
                yield Companion(keys[node], [] if weight is None else [keys[weight]], is_average)


def _held_by(graph: ObjectGraph, optimizer: int) -> Iterator[tuple[int, int | None, bool]]:
    """Nodes of state, with their weights' nodes where given, and whether each is an average."""
    for slot in graph.nodes[optimizer].slots:
        yield slot.node, slot.variable, slot.name in _AVERAGE_SLOTS
    # Current Keras optimizers keep no slots, but a list of each kind, such as `_momentums`.
    # In Keras 3, those run beside a list of the weights.
    lists = {
        edge: graph.nodes[child].children
        for edge, child in graph.nodes[optimizer].children.items()
        if edge != "_variables" and all(map(str.isdecimal, graph.nodes[child].children))
    }
    trained = lists.pop(TRAINED, {})
    for edge, items in lists.items():
        for position, node in items.items():
            if position in trained or edge == _KERAS_AVERAGES:
                yield node, trained.get(position), edge == _KERAS_AVERAGES


class _Guesser:
    """Finds the weights that optimizer state may belong to: by its name, or else its shape."""

    def __init__(self, checkpoint: Checkpoint, state: set[str]) -> None:
        self._tensors, self._names = checkpoint.tensors, variable_names(checkpoint)
        self._named: dict[str, list[str]] = defaultdict(list)
        self._shaped: dict[Shape, list[str]] = defaultdict(list)
        self._factored: dict[Shape, list[str]] = defaultdict(list)  # Adafactor's row statistics.
        for key, tensor in checkpoint.tensors.items():
            if key not in state and tensor.dtype.size:
                self._named[self._names.get(key, key).replace("/", "_")].append(key)
                self._shaped[tensor.shape].append(key)
                if tensor.ndim > 1:
                    self._factored[tensor.shape[:-1]].append(key)

    def weights_of(self, key: str) -> list[str]:
        shape = self._tensors[key].shape
        for spelling in _spellings(self._names.get(key, "")):
            if named := self._named.get(spelling):
                return [each for each in named if self._tensors[each].shape == shape] or named
        return self._shaped.get(shape) or self._factored.get(shape, [])


def _spellings(name: str) -> Iterator[str]:
    """Keras 2 names a slot `Adam/m/dense/kernel`, and Keras 3 `adam/dense_kernel_momentum`."""
    for slash in re.finditer("/", name):
        yield name[slash.end() :].replace("/", "_")
    yield name.rpartition("/")[2].rpartition("_")[0]
