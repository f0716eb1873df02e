"""Pairing a checkpoint's layers with a template's, by attribute, name, shapes and order.

A bare checkpoint has the order of its layers but not their classes. A template has the classes,
but the order only within each class. Where that leaves two readings, the port is refused.
"""

import re
from collections.abc import Callable
from functools import cache

from tfckpt.porting.layers.tree import Layer
from tfckpt.porting.ledger import Plan
from tfckpt.porting.to_keras.templates import Group
from tfckpt.porting.to_keras.variables import (
    add_variables,
    note_order,
    own_variables,
)
from tfckpt.porting.weights import Weight
from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.errors import some_of
from tfckpt_formats.keras_model.archive_weights import group_name


class Matcher:
    def __init__(self, plan: Plan, template: Group) -> None:
        self._plan, self._template = plan, template
        self._placed: set[Layer] = set()
        self._shapes_of_group = cache(Group.all_shapes)

    def match_tree(self, model: Layer) -> None:
        # Checkpoints often hold the model as one attribute of something else.
        wanted = self._template.all_shapes()
        same = [layer for layer in model.walk() if self._shapes_of(layer) == wanted]
        wrappers = [layer for layer in same if not layer.members and not layer.is_container]
        if "layers" in self._template.children and len(same) > len(wrappers):
            model = next(layer for layer in same if layer not in wrappers)
        self._match(model, self._template)

    def _shapes_of(self, layer: Layer) -> list[Shape]:
        """Those that are still to be placed: a template has a shared layer only once."""
        done = {
            inner for placed in layer.walk() if placed in self._placed for inner in placed.walk()
        }
        parts = (inner for inner in layer.walk() if inner not in done)
        return sorted(weight.shape for inner in parts for weight in inner.weights.values())

    def _match(self, layer: Layer, group: Group) -> None:
        self._fill(group, own_variables(layer))
        note_order(self._plan, layer, group.path)
        sources = [inner for inner in layer.sublayers() if self._shapes_of(inner)]
        unclaimed: list[Group] = []
        for edge in sorted(group.children, key=lambda edge: (edge.startswith("_"), edge)):
            child, inner = group.children[edge], layer.attributes.get(edge)
            if not self._shapes_of_group(child):
                continue
            if inner is None:
                unclaimed += _listed(child)
            elif child.is_layer:
                self._match(inner, child)
            else:  # A checkpoint does not mark a dict, so it may have passed for a layer.
                self._match_listed(inner.sublayers(), _listed(child))
                self._placed.add(inner)
        self._match_listed(sources, unclaimed, are_ordered=_is_one_list(unclaimed))
        self._placed.add(layer)

    def _match_listed(
        self, layers: list[Layer], groups: list[Group], are_ordered: bool = True
    ) -> None:
        free = [group for group in groups if self._shapes_of_group(group)]
        named = _pairs_by_name([layer for layer in layers if self._shapes_of(layer)], free)
        free = [group for group in free if group not in named.values()]
        for layer in layers:
            shapes = self._shapes_of(layer)
            if not shapes:
                continue
            fitting = [named[layer]] if layer in named else free
            fitting = [group for group in fitting if self._shapes_of_group(group) == shapes]
            fitting = _narrowed(layer, [group for group in fitting if _is_alike(layer, group)])
            classes = {group.class_and_number[0] for group in fitting}
            if len(fitting) == 1 or (are_ordered and len(classes) == 1):
                chosen = min(fitting, key=lambda group: group.class_and_number)
                free = [group for group in free if group is not chosen]
                self._match(layer, chosen)
            elif fitting or not self._match_inside(layer, free):
                self._refuse(layer.all_weights(), fitting)

    def _match_inside(self, layer: Layer, free: list[Group]) -> bool:
        """Match the layers of what may be a dict, which a model's `layers` lists one by one."""
        if layer.class_name or layer.members or layer.weights:
            return False
        self._match_listed(layer.sublayers(), free)
        free[:] = [group for group in free if not self._is_filled(group)]
        return True

    def _fill(self, group: Group, variables: list[Weight]) -> None:
        shapes = group.own_shapes
        if sorted(weight.shape for weight in variables) != sorted(shapes):
            self._plan.refuse(variables, f"the template has {_spelled(shapes)} at {group.path!r}")
            return
        if [weight.shape for weight in variables] != shapes:
            self._plan.note("its variables were put in the template's order by shape.", group.path)
        left = list(variables)
        ordered = [left.pop([each.shape for each in left].index(shape)) for shape in shapes]
        add_variables(self._plan, group.path, ordered)

    def _refuse(self, weights: list[Weight], fitting: list[Group]) -> None:
        reason = "the template has no layer of these shapes left"
        if fitting:
            reason = (
                f"it fits each of {some_of(group.path for group in fitting)}. Give the "
                "template's layers the names that they had in the checkpoint"
            )
        self._plan.refuse(weights, reason)

    def _is_filled(self, group: Group) -> bool:
        paths = (f"{inner.path}/vars/0".lstrip("/") for inner in group.walk() if inner.variables)
        return all(path in self._plan.ported for path in paths)


def _listed(group: Group) -> list[Group]:
    """The layers of a list, and of the lists in it."""
    if group.is_layer:
        return [group]
    ordered = sorted(group.children.values(), key=lambda child: child.class_and_number)
    return [layer for child in ordered for layer in _listed(child)]


def _is_one_list(groups: list[Group]) -> bool:
    """Groups at attributes of their own have names of the user's, which tell no order."""
    parents = {group.path.rpartition("/")[0] for group in groups}
    return len(parents) == 1 and parents.pop().rpartition("/")[2] == "layers"


def _stem(name: str) -> str:
    return re.sub(r"_\d+$", "", name)


def _pairs_by_name(layers: list[Layer], groups: list[Group]) -> dict[Layer, Group]:
    """Only names that the user chose: Keras numbers its own by all the layers made before."""
    chosen = {g.name: g for g in groups if g.name and _stem(g.name) != g.class_and_number[0]}
    stems = {_stem(name) for name in chosen}
    for stem in stems:  # Names such as `block_1` count only if both sides have the same ones.
        theirs = sorted(name for name in chosen if _stem(name) == stem)
        if theirs != sorted(layer.name for layer in layers if _stem(layer.name) == stem):
            chosen = {name: group for name, group in chosen.items() if name not in theirs}
    return {layer: chosen[layer.name] for layer in layers if layer.name in chosen}


def _is_alike(layer: Layer, group: Group) -> bool:
    """Whether the same shapes also lie at the same level."""
    if group.class_and_number[0] in ("sequential", "functional") and not layer.members:
        return False
    return sorted(group.own_shapes) == sorted(weight.shape for weight in own_variables(layer))


def _narrowed(layer: Layer, groups: list[Group]) -> list[Group]:
    """Of groups with the right shapes, those that the layer's class, name or roles point to."""
    class_name = group_name(layer.class_name) or _stem(layer.name)
    tests: list[Callable[[Group], bool]] = [
        lambda group: group.class_and_number[0] == class_name,
        lambda group: ("embeddings" in layer.weights) == ("embedding" in group.class_and_number[0]),
    ]
    for test in tests:
        groups = list(filter(test, groups)) or groups
    return groups


def _spelled(shapes: list[Shape]) -> str:
    return ", ".join(str(list(shape)) for shape in shapes) or "no variables"
