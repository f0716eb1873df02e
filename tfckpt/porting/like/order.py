"""In which order a TensorFlow model uses its variables, as far as its files tell."""

from collections.abc import Iterator

from tfckpt.porting.layers.tree import Layer
from tfckpt.porting.like.units import Place
from tfckpt.porting.like.words import numbers, words
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.keras_model.description import Call, KerasLayer, KerasModel

Positions = Iterator[tuple[str, tuple[int, ...]]]  # Of keys.


def places_of(
    checkpoint: Checkpoint, model: KerasModel | None, tree: Layer, layers: list[Layer]
) -> dict[str, Place]:
    """By key. Layers that run side by side have one place, where that shows."""
    places = {key: _in_keras_3(key) for key in checkpoint.tensors if "/vars/" in key}
    places |= {key: Place("list", at) for key, at in _listed(tree, (), set()) if at}
    for layer in (layer for layer in layers if layer.depth):
        keys = (key for weight in layer.weights.values() for key in weight.keys)
        places |= dict.fromkeys(keys, Place("graph", (layer.depth,)))
    if model:
        places |= {key: Place("config", at) for key, at in _wired(model.root, ()) if at}
    return places


def _in_keras_3(key: str) -> Place:
    """Its weights files number the layers of each class in their order."""
    folder = key.rpartition("/vars/")[0]
    return Place(" ".join(words(folder)), numbers(folder))


def _listed(layer: Layer, at: tuple[int, ...], seen: set[Layer]) -> Positions:
    if layer not in seen:
        seen.add(layer)
        yield from ((key, at) for weight in layer.weights.values() for key in weight.keys)
        for number, member in enumerate(layer.members):
            yield from _listed(member, (*at, number), seen)
        for inner in layer.attributes.values():
            yield from _listed(inner, at, seen)


def _wired(layer: KerasLayer, at: tuple[int, ...]) -> Positions:
    yield from ((key, at) for key in layer.weights.values())
    depths: dict[Call[KerasLayer], int] = {}
    first: dict[KerasLayer, int] = {}
    for call in layer.wiring.calls if layer.wiring else ():
        before = max((depths[each.call] for each in call.inputs()), default=0)
        depths[call] = before + any(inner.weights for inner in call.layer.walk())
        first.setdefault(call.layer, depths[call])
    for part in layer.parts.values():
        yield from _wired(part, at)
    for number, inner in enumerate(layer.layers):
        yield from _wired(inner, (*at, first.get(inner, number)))
