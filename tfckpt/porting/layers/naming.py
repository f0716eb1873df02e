"""Names for layers that were put together from single variables."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from tfckpt.porting.layers.kinds import NORMS
from tfckpt.porting.layers.listing import ROLES, joined
from tfckpt.porting.layers.tree import Layer
from tfckpt.porting.weights import Weight

_ROLE = re.compile(
    rf"{'|'.join(ROLES)}|(depthwise_)?kernel|filters?|matrix|embeddings|alphas?|Variable(_\d+)?"
    "|gamma|beta|scale|offset|g",
    re.IGNORECASE,
)
_TAKEN_IN_A_MODULE = ("weight", "bias")


def name_layers(layers: list[Layer], taken: Iterable[str]) -> None:
    """Name each after its scope if it is alone there, and else after its first variable."""
    by_scope = defaultdict(list)
    for layer in layers:
        by_scope[_first_path(layer).rpartition("/")[0]].append(layer)
    names = set(taken)
    for layer in sorted(layers, key=lambda layer: layer.kind in (*NORMS, "prelu")):
        path = _first_path(layer)
        scope, _, own = path.rpartition("/")
        peers = [each for each in by_scope[scope] if _family(each) == _family(layer)]
        wishes = [path + "_" * (own in _TAKEN_IN_A_MODULE)]
        if len(peers) == 1 and scope and (_ROLE.fullmatch(own) or _has_scope(layer, scope)):
            wishes[:0] = scope, joined(scope, layer.kind)
        name = layer.name or next((each for each in wishes if each not in names), wishes[-1])
        numbered = (f"{name}_{number}" if number else name for number in range(len(names) + 1))
        layer.name = next(each for each in numbered if each not in names)
        names.add(layer.name)


def parameter_layers(variables: Mapping[str, Weight]) -> list[Layer]:
    """One for each scope of these paths."""
    layers: dict[str, Layer] = {}
    for path, weight in variables.items():
        scope, _, own = path.rpartition("/")
        layer = layers.setdefault(scope, Layer(scope, kind="parameter"))
        layer.weights[own] = layer.stored[path] = weight
    return list(layers.values())


def _first_path(layer: Layer) -> str:
    return next(iter(layer.stored))


def _family(layer: Layer) -> str:
    return "norm" if layer.kind in NORMS else "prelu" if layer.kind == "prelu" else "kernel"


def _has_scope(layer: Layer, scope: str) -> bool:
    """Whether all its variables lie there, unlike `weights/h1` with `biases/h1`."""
    return all(path.startswith(f"{scope}/") for path in layer.stored)
