"""Tensors that look like weights, and that only their place among the layers shows to be none."""

import re
from collections import Counter

from tfckpt.names.globs import variable_names
from tfckpt.porting.layers.tree import Layer
from tfckpt.porting.ledger import Plan

_TRACED = "_all_variables/"
_LISTED = re.compile(r"((non_)?trainable_)?variables/\d+/")
_SUFFIXED = re.compile(r"(.+)/([^/]+?)(?:_\d+)?(:0)?")


def drop_second_copies(plan: Plan) -> None:
    """Early Keras 3 exports list each weight, and store it again as their functions take it."""
    names = variable_names(plan.checkpoint)
    identities = {key: (names.get(key), weight.shape) for key, weight in plan.waiting.items()}
    traced = Counter(identities[key] for key in identities if key.startswith(_TRACED))
    for key in filter(_LISTED.match, identities):
        if traced[identities[key]]:
            traced[identities[key]] -= 1
            plan.drop([key], "stored twice")


def without_unlearned(plan: Plan, layers: list[Layer]) -> list[Layer]:
    """Drop the counters and the slots that are in no layer, whatever they are called."""
    keys = {weight.keys: key for key, weight in plan.waiting.items()}
    slots = _slots(plan)
    for layer in (layer for layer in layers if not (layer.kind or layer.refusal)):
        for path, weight in list(layer.stored.items()):
            key = keys[weight.keys]
            counts = not weight.shape and weight.tensor.dtype.kind in ("int", "uint", "bool")
            if counts or key in slots:
                plan.drop([key], "training counters" if counts else "optimizer state")
                del layer.stored[path]
    return [layer for layer in layers if layer.stored]


def _slots(plan: Plan) -> set[str]:
    """An optimizer with a name of its own puts that after the name of each of its variables."""
    tensors, suffixes = plan.checkpoint.tensors, {}
    for key in plan.waiting:
        found = _SUFFIXED.fullmatch(key)
        owner = found and tensors.get(found[1] + (found[3] or ""))
        if found and owner and owner.shape == tensors[key].shape:
            suffixes[key] = found[2]
    counts = Counter(suffixes.values())
    return {key for key, suffix in suffixes.items() if counts[suffix] > 1 and suffix != "mask"}
