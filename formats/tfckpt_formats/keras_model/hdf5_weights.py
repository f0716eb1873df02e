"""Which of a whole-model HDF5 file's tensors belong to which layer.

    model_weights               layer_names = [...]
    model_weights/LAYER         weight_names = [...]

A wrapper or a nested model has one list for all that is in it, with the trainable weights first.
"""

import re
from collections import defaultdict
from typing import NamedTuple

from tfckpt_formats.keras_model.description import KerasLayer
from tfckpt_formats.keras_model.standard_layers import RENORM_STATISTICS, STATISTICS, roles_of

_MOST_NAME_PARTS = 6  # A layer's name may have slashes, as DenseNet's `conv1/conv` has.
_ATTENTION_PART = re.compile(r"(?<=/)(?:attention_(?=output))?(query|key|value|output)$")
_CELL = re.compile(r"\w+_cell(_\d+)?$")
_KERAS_ROLE = re.compile(r"(\w+_)?kernel|bias|gamma|beta|moving_(mean|variance)|embeddings")


class Stored(NamedTuple):
    name: str  # The variable's, such as `dense/kernel:0`.
    key: str

    @property
    def scope(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def role(self) -> str:
        return re.sub(r"(_\d+)?(:\d+)?$", "", self.name.rpartition("/")[2])


class _Slot(NamedTuple):
    layer: KerasLayer
    role: str
    is_trainable: bool


def share_out(model: KerasLayer, groups: dict[str, list[Stored]]) -> None:
    """Give each layer its weights. `groups` is in the order of `layer_names`."""
    filled = {name: stored for name, stored in groups.items() if stored}
    holders = _holders(model, groups)
    if not filled.keys() <= {layer.name for layer in holders}:
        # The layers were renamed after they were built. Keras goes by order alone.
        holders = [layer for layer in holders if _slots(layer) or _open_ended(layer)]
        if len(holders) != len(filled):
            raise model.corrupt(f"has {len(holders)} layers with weights, not {len(filled)}")
        filled = dict(zip((layer.name for layer in holders), filled.values(), strict=True))
    for layer in holders:
        _share(layer, filled.get(layer.name, []))


def _holders(model: KerasLayer, groups: dict[str, list[Stored]]) -> list[KerasLayer]:
    """Keras 1 files the layers of merged models as if they were the outer model's."""
    holders = []
    for layer in model.layers:
        is_opened = layer.name not in groups and any(each.name in groups for each in layer.walk())
        holders += _holders(layer, groups) if is_opened and layer.wiring else [layer]
    return holders


def _open_ended(layer: KerasLayer) -> list[KerasLayer]:
    """The layers in it that may have any number of weights."""
    return [inner for inner in layer.walk() if roles_of(inner) is None]


def _slots(layer: KerasLayer, is_trainable: bool = True) -> list[_Slot]:
    is_trainable = is_trainable and layer.settings.get("trainable") is not False
    # A frozen model lists its layers as a trainable one would, unless they are frozen too.
    passed_on = is_trainable or bool(layer.wiring)
    own = [
        _Slot(layer, role, is_trainable and role not in (*STATISTICS, *RENORM_STATISTICS))
        for role in roles_of(layer) or ()
    ]
    slots = own + [slot for inner in layer.inner() for slot in _slots(inner, passed_on)]
    slots.sort(key=lambda slot: not slot.is_trainable or slot.role in STATISTICS)
    return slots if is_trainable else [slot._replace(is_trainable=False) for slot in slots]


def _share(layer: KerasLayer, stored: list[Stored]) -> None:
    if roles_of(layer) is None:
        layer.weights = _by_scope(layer, stored)
    elif layer.wiring and (named := _by_layer_name(layer, stored)) is not None:
        for member, own in named.items():
            _share(member, own)
    elif _open_ended(layer) and layer.parts and not roles_of(layer):
        count, left = divmod(len(stored), len(layer.parts))
        for number, part in enumerate(layer.parts.values()):
            _share(part, stored[number * count :][: count + left])
    else:
        _by_order(layer, stored)


def _members(model: KerasLayer) -> list[KerasLayer]:
    return [
        each for layer in model.layers for each in (_members(layer) if layer.wiring else [layer])
    ]


def grouped(layers: list[KerasLayer], stored: list[Stored]) -> dict[KerasLayer, list[Stored]]:
    """For each layer, the weights in whose scope its name is the first of these layers' names."""
    names, found = {layer.name for layer in layers}, defaultdict(list)
    for weight in stored:
        parts = weight.scope.split("/")
        runs = (
            "/".join(parts[start : start + length])
            for start in range(len(parts))
            for length in range(_MOST_NAME_PARTS, 0, -1)
        )
        found[next((run for run in runs if run in names), None)].append(weight)
    return {layer: found[layer.name] for layer in layers}


def _by_layer_name(
    model: KerasLayer, stored: list[Stored]
) -> dict[KerasLayer, list[Stored]] | None:
    """Names settle it if they account for everything. TF1 renamed those of a reloaded model."""
    named = grouped(_members(model), stored)
    placed = {weight for own in named.values() for weight in own}
    nameless = [layer for layer, own in named.items() if layer.custom_name and not own]
    if len(nameless) == 1:  # A layer with no `get_config` has no name in a Sequential's config.
        named[nameless[0]] = [weight for weight in stored if weight not in placed]
        placed = set(stored)
    fit = all(_open_ended(layer) or len(own) == len(_slots(layer)) for layer, own in named.items())
    return named if fit and len(placed) == len(stored) else None


def _by_order(layer: KerasLayer, stored: list[Stored]) -> None:
    taken = set()
    for inner, own in grouped(_open_ended(layer), stored).items():
        inner.weights = _by_scope(inner, own)
        taken.update(own)
    slots, rest = _slots(layer), [weight for weight in stored if weight not in taken]
    if len(slots) != len(rest):
        raise layer.corrupt(f"needs {len(slots)} weights, and the file has {len(rest)} for it")
    for slot, weight in zip(slots, rest, strict=True):
        if _KERAS_ROLE.fullmatch(weight.role) and not slot.role.endswith(weight.role):
            raise layer.corrupt(f"has {weight.name!r:.100} where the {slot.role} should be")
        slot.layer.weights[slot.role] = weight.key
    for inner in layer.walk():
        roles = roles_of(inner) or inner.weights
        inner.weights = {role: inner.weights[role] for role in roles}


def _by_scope(layer: KerasLayer, stored: list[Stored]) -> dict[str, str]:
    """A custom layer's weights. The scopes of its sublayers stand in for their attributes."""
    own = re.compile(rf"(.*?/)?{re.escape(layer.name)}(_\d+)?(/|$)")
    weights: dict[str, str] = {}
    for number, weight in enumerate(stored):
        found = own.match(weight.scope)
        scope = weight.scope[found.end() :] if found else weight.scope
        if not found and all(other.scope == scope for other in stored):
            scope = ""
        scope = _CELL.sub("cell", _ATTENTION_PART.sub(r"\1_dense", scope))
        role = f"{scope}/{weight.role}".lstrip("/")
        weights[f"{role}_{number}" if role in weights else role] = weight.key
    return weights
