"""The order of a layer's own variables, which a weights file knows only by number."""

from collections import Counter
from collections.abc import Iterable

from tfckpt.porting.layers.listing import ROLES
from tfckpt.porting.layers.tree import Layer
from tfckpt.porting.ledger import Plan
from tfckpt.porting.weights import Weight
from tfckpt_formats.errors import some_of

# The order of the variables in Keras's own layers.
_ROLE_ORDER = (
    *("embeddings", "depthwise_kernel", "pointwise_kernel", "kernel", "recurrent_kernel", "bias"),
    *("gamma", "beta", "moving_mean", "moving_variance", "mean", "variance", "count"),
)
_RANKS = {role: rank for rank, role in enumerate(_ROLE_ORDER)}
_RANKS |= {spelling: _RANKS[role] for spelling, role in ROLES.items()}
_RANKS |= {"adapt_mean": _RANKS["mean"], "adapt_variance": _RANKS["variance"]}


def own_variables(layer: Layer) -> list[Weight]:
    """Keras 3 counts the variables in a layer's lists and dicts as the layer's own."""
    found: dict[tuple[str, ...], Weight] = {}
    waiting = [layer]
    for holder in waiting:
        found |= {weight.keys: weight for weight in holder.weights.values()}
        waiting += [part for part in holder.parts() if part.is_container and part not in waiting]
    return list(found.values())


def add_variables(plan: Plan, group: str, variables: Iterable[Weight]) -> None:
    for number, weight in enumerate(variables):
        if weight.tensor.dtype.size:
            plan.add(f"{group}/vars/{number}".lstrip("/"), weight)


def unordered_roles(layer: Layer) -> list[str]:
    """The variables of a custom layer that neither their roles nor their shapes put in order."""
    counts = Counter(weight.shape for weight in layer.weights.values())
    alike = [role for role, weight in layer.weights.items() if counts[weight.shape] > 1]
    is_numbered = all(map(str.isdecimal, alike))
    return [] if is_numbered or _RANKS.keys() >= set(alike) else alike


def note_order(plan: Plan, layer: Layer, group: str) -> None:
    if not layer.knows_trainable and (roles := unordered_roles(layer)):
        plan.note(
            f"{some_of(roles)} are in the order that they were made in, which is right unless one "
            "that is not trainable came before one that is. A SavedModel with traces tells which.",
            group,
        )
