"""The layers of an object-based checkpoint, nested as they were in the model."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

from tfckpt.names.optimizer_state import optimizer_nodes
from tfckpt.porting.ledger import Plan
from tfckpt.porting.weights import Weight
from tfckpt_formats.core.object_graph import ObjectGraph
from tfckpt_formats.keras_model.saved_model import KerasObject
from tfckpt_formats.limits import require_within

MAX_NESTING = 100

_MEMBER = re.compile(r"layer(_with_weights)?-(\d+)")
# Edges that list again what the model's structure reaches, or that Keras keeps for itself.
_BESIDE_STRUCTURE = re.compile(
    r"_?((non_)?trainable_|all_)?variables|keras_api|signatures|_tracked|_(in|out)bound_nodes"
    r"|_(operations|nodes)(_by_depth)?|_functional|_layers|layer(_with_weights)?-\d+"
)
_KERAS_3 = {"_operations", "_kernel", "_embeddings"}
# Keras 3's private spellings, and the attributes of attention, which Keras 2 kept private.
_PUBLIC = re.compile(r"^_(?=(kernel|embeddings|(query|key|value|output)_dense)$)")


class Doubt(NamedTuple):
    reason: str
    other_kind: str  # What it most likely is if the guess is wrong.


@dataclass(eq=False)
class Layer:
    """A layer, a model, or a list or dict of them. One that is shared has several parents."""

    name: str = ""
    class_name: str = ""  # Keras's, if known.
    config: dict[str, Any] = field(default_factory=dict)  # Under Keras's keys, as far as known.
    weights: dict[str, Weight] = field(default_factory=dict)  # Its own, as Keras orders them.
    members: list[Layer] = field(default_factory=list)  # Of a Sequential or Functional model.
    attributes: dict[str, Layer] = field(default_factory=dict)
    is_model: bool = False
    is_container: bool = False
    knows_trainable: bool = False  # Whether its weights that are not trainable are known, and last.
    may_be_depthwise: bool = False  # Keras 3 calls a depthwise kernel `kernel`, like any other.
    scope: list[str] = field(default_factory=list)  # What its variables' names start with.
    node: int | None = None  # Its place in the object graph.
    # The rest is filled in by `layers_of`.
    kind: str = ""  # One of `kinds.KINDS`. Its weights then have that kind's roles.
    doubt: Doubt | None = None  # Set if the kind is a guess.
    refusal: str = ""  # Why it has no kind.
    stored: dict[str, Weight] = field(default_factory=dict)  # Its variables as they are, by path.
    shown: dict[str, Any] = field(default_factory=dict)  # The settings that a graph has proved.
    notes: list[str] = field(default_factory=list)  # What holds in any framework.
    depth: int = 0  # How many layers a graph's input has passed at its end, if that shows.

    def parts(self) -> list[Layer]:
        return [*self.members, *self.attributes.values()]

    def walk(self) -> Iterator[Layer]:
        """Itself and all that is in it, each once, parents first."""
        seen, waiting = set(), [self]
        while waiting:
            layer = waiting.pop()
            if layer not in seen:
                seen.add(layer)
                yield layer
                waiting += reversed(layer.parts())

    def all_weights(self) -> list[Weight]:
        return [weight for layer in self.walk() for weight in layer.weights.values()]

    def sublayers(self) -> list[Layer]:
        """The layers directly in it, including those in its lists and dicts."""
        found: dict[Layer, None] = {}
        waiting = self.parts()[::-1]
        while waiting:
            layer = waiting.pop()
            if layer not in found and layer.is_container:
                waiting += reversed(layer.parts())
            found[layer] = None
        return [layer for layer in found if not layer.is_container]


def layer_tree(plan: Plan, objects: Mapping[int, KerasObject]) -> Layer:
    """The model, with the weights that are waiting. It is empty for a name-based checkpoint."""
    graph = plan.checkpoint.object_graph
    if graph is None or not graph.nodes:
        return Layer()
    root = _Builder(plan, graph, objects).layer(0, 0)
    # As in tf.train.Checkpoint(model=model), the root may only hold the model.
    held = [layer for layer in root.attributes.values() if layer.all_weights()]
    if len(held) == 1 and not (root.class_name or root.members or root.weights):
        return held[0] if held[0].parts() and not held[0].is_container else root
    return root


class _Builder:
    def __init__(self, plan: Plan, graph: ObjectGraph, objects: Mapping[int, KerasObject]) -> None:
        self._nodes, self._objects, self._path = graph.nodes, objects, plan.checkpoint.path
        self._variables = {
            number: (plan.waiting[attribute.key], attribute.full_name.split("/")[:-1])
            for number, node in enumerate(graph.nodes)
            for attribute in node.attributes
            if attribute.key in plan.waiting
        }
        self._is_keras_3 = any(not _KERAS_3.isdisjoint(node.children) for node in graph.nodes)
        self._built: dict[int, Layer] = {}
        self._avoided = optimizer_nodes(
            graph
        )  # And the nodes being built, since cycles are common.

    def layer(self, number: int, depth: int) -> Layer:
        if number in self._built:
            return self._built[number]
        require_within(depth, MAX_NESTING, f"{self._path}: the nesting of its layers")
        self._avoided.add(number)
        layer, members = self._described(number), self._members(number)
        layer.node = number
        layer.members = [self.layer(at, depth + 1) for at in members if at not in self._avoided]
        edges = {
            _PUBLIC.sub("", edge): at
            for edge, at in self._nodes[number].children.items()
            if at not in self._avoided and not _BESIDE_STRUCTURE.fullmatch(edge)
        }
        layer.attributes = {
            edge: self.layer(at, depth + 1)
            for edge, at in edges.items()
            if at not in self._variables
        }
        scopes = self._add_weights(layer, number, edges)
        _name_parts(layer, scopes)
        self._avoided.remove(number)
        self._built[number] = layer
        return layer

    def _described(self, number: int) -> Layer:
        if known := self._objects.get(number):
            return Layer(known.name, known.class_name, known.config, is_model=known.is_model)
        edges = self._nodes[number].children
        if "full_output_shape" in edges:
            return Layer(class_name="EinsumDense")
        is_plain = bool(self._objects) and "keras_api" not in edges and number != 0
        return Layer(
            is_container=is_plain or (bool(edges) and all(map(str.isdecimal, edges))),
            may_be_depthwise=self._is_keras_3 and "_kernel" not in edges,
        )

    def _members(self, number: int) -> list[int]:
        edges = self._nodes[number].children
        inner = self._nodes[edges.get("_functional", number)].children
        if (listing := inner.get("_operations", inner.get("_layers"))) is not None:  # Keras 3
            return list(self._nodes[listing].children.values())
        numbered = [(found, at) for edge, at in edges.items() if (found := _MEMBER.fullmatch(edge))]
        numbered.sort(key=lambda pair: (bool(pair[0][1]), len(pair[0][2]), pair[0][2]))
        return list(dict.fromkeys(at for _, at in numbered))

    def _add_weights(self, layer: Layer, number: int, edges: dict[str, int]) -> list[list[str]]:
        """Give a layer its variables, the trainable ones first, and return their scopes."""
        roles: dict[int, str] = {}
        for edge, at in edges.items():
            if at in self._variables:
                roles.setdefault(at, edge)
        frozen = set(self._listed(number, "keras_api", "non_trainable_variables"))
        layer.knows_trainable = bool(frozen or self._listed(number, "trainable_variables"))
        for at in sorted(roles, key=frozen.__contains__):
            layer.weights[roles[at]] = self._variables[at][0]
        return [self._variables[at][1] for at in roles]

    def _listed(self, number: int, *path: str) -> list[int]:
        for edge in path:
            if edge not in self._nodes[number].children:
                return []
            number = self._nodes[number].children[edge]
        return list(self._nodes[number].children.values())


def _shared_start(scopes: list[list[str]]) -> list[str]:
    columns = zip(*scopes, strict=False)
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]


def _name_parts(layer: Layer, own_scopes: list[list[str]]) -> None:
    """Work out its scope and the names of the layers in it, from the names of variables."""
    inner = [part for part in layer.sublayers() if part.scope]
    shared = _shared_start([part.scope[:-1] for part in inner])
    if own_scopes:
        layer.scope = _shared_start(own_scopes)
    elif shared or layer.members:
        layer.scope = shared
    elif len(inner) == 1 and not layer.is_container:
        layer.scope = inner[0].scope  # Keras 2 gives some wrapped layers no scope of their own.
    if not layer.is_container:
        for part in inner:
            part.name = part.name or "/".join(part.scope[len(shared) :])
