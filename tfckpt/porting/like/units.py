"""The smallest layers of a checkpoint: those that no framework cuts any further."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, NamedTuple

from tfckpt.porting.layers.kinds import KINDS, become
from tfckpt.porting.layers.listing import joined
from tfckpt.porting.layers.tree import Layer
from tfckpt.porting.to_torch.modules import NoEquivalentError
from tfckpt.porting.to_torch.target import PORTS
from tfckpt.porting.weights import Weight
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.object_graph import VARIABLE_VALUE
from tfckpt_formats.registry import format_of

Views = dict[str, Weight]  # By role.

_TORCH_NAME = re.compile(
    r"(?:(?P<module>.*)\.)?(?:(?P<role>weight|bias|running_mean|running_var)"
    r"|(?P<gates>(?:weight|bias)_(?:ih|hh|hr))(?:_l(?P<depth>\d+))?(?P<reverse>_reverse)?"
    r"|in_proj_(?P<packed>weight|bias)|(?P<projection>[qkv])_proj_weight)"
)
_PROJECTIONS = {"q": "query", "k": "key", "v": "value"}
# Two layers of one kind have the same layout unless they differ in one of these.
_LAYOUT = ("transposed", "flattened_channels", "forget_bias")


class Place(NamedTuple):
    """Where a layer is in an order. Only places with one measure can be compared."""

    measure: str
    position: tuple[Any, ...]


@dataclass(eq=False)
class Unit:
    name: str
    forms: list[Views]  # In PyTorch's layout, for each kind that it may be.
    own: Views = field(default_factory=dict)  # Of a TensorFlow layer, in its own layout.
    layout: object = None  # Equal where `own` can be copied role by role.
    place: Place | None = None
    is_unsure: bool = False  # It has a square matrix, and nothing tells which way round.
    refusal: str = ""  # Why it has no forms.

    def __post_init__(self) -> None:
        views = [each for form in (self.own, *self.forms) for each in form.values() if each.keys]
        self.keys = tuple(dict.fromkeys(key for view in views for key in view.keys))
        self.sizes = {view.tensor.size for view in views}


def is_torch(checkpoint: Checkpoint) -> bool:
    """Whether its names, and so its layouts, are PyTorch's."""
    names = checkpoint.tensors
    if format_of(checkpoint).is_tensorflow or any("/" in name for name in names):
        return False
    return checkpoint.format == "torch" or any(map(_TORCH_NAME.fullmatch, names))


def torch_units(weights: Mapping[str, Weight], is_ordered: bool) -> list[Unit]:
    modules: defaultdict[str, Views] = defaultdict(dict)
    places: dict[str, Place] = {}
    for position, (key, weight) in enumerate(weights.items()):
        for name, role, view in _torch_views(key, weight, weights):
            modules[name][role] = view
            places.setdefault(name, Place("definition", (position, len(modules))))
    return [
        Unit(name, [views], place=places[name] if is_ordered else None)
        for name, views in modules.items()
    ]


def _torch_views(
    key: str, weight: Weight, weights: Mapping[str, Weight]
) -> Iterator[tuple[str, str, Weight]]:
    if not (found := _TORCH_NAME.fullmatch(key)):
        return
    module = found["module"] or ""
    if found["role"]:
        yield module, found["role"], weight
    elif found["gates"]:
        is_two_way = found["reverse"] or f"{key}_reverse" in weights
        direction = ".backward" if found["reverse"] else ".forward" if is_two_way else ""
        yield f"{module}.{found['depth'] or 0}{direction}", found["gates"], weight
    elif found["projection"]:
        yield f"{module}.{_PROJECTIONS[found['projection']]}", "weight", weight
    elif weight.shape and weight.shape[0] % 3 == 0:
        parts = weight.split([weight.shape[0] // 3] * 3)
        for name, part in zip(_PROJECTIONS.values(), parts, strict=True):
            yield f"{module}.{name}", found["packed"], part


def tensorflow_units(layers: list[Layer], places: Mapping[str, Place]) -> list[Unit]:
    parts = [part for layer in layers if layer.kind != "parameter" for part in _parts(layer)]
    return [_unit(part, places) for part in parts if part.weights]


def _parts(layer: Layer) -> Iterator[Layer]:
    weights = layer.weights
    if layer.kind == "attention":
        for part in ("query", "key", "value", "output"):
            if kernel := weights.get(f"{part}/kernel"):
                inputs = prod(kernel.shape[: -1 if part == "output" else 1])
                own = {"kernel": kernel.reshaped(inputs, kernel.tensor.size // max(inputs, 1))}
                if bias := weights.get(f"{part}/bias"):
                    own["bias"] = bias.reshaped(bias.tensor.size)
                yield Layer(joined(layer.name, part), weights=own, kind="dense")
    elif layer.kind == "separable_conv" and weights.keys() >= {*KINDS[layer.kind][:2]}:
        rest = {role.removeprefix("pointwise_"): weight for role, weight in weights.items()}
        first = {"depthwise_kernel": rest.pop("depthwise_kernel")}
        yield Layer(joined(layer.name, "depthwise"), weights=first, kind="depthwise_conv")
        yield Layer(joined(layer.name, "pointwise"), weights=rest, kind="conv")
    else:
        yield layer


def _unit(layer: Layer, places: Mapping[str, Place]) -> Unit:
    readings, forms, refusal = [layer], [], layer.refusal
    if layer.doubt and layer.doubt.other_kind in PORTS:
        readings.append(replace(layer))
        become(readings[1], layer.doubt.other_kind)
    if layer.kind == "conv" and layer.doubt:  # Of several kinds that it may be, this one differs.
        readings.append(replace(layer))
        become(readings[-1], "depthwise_conv")
    for reading in (each for each in readings if each.kind):
        try:
            forms.append(PORTS[reading.kind](reading).tensors)
        except NoEquivalentError as error:
            refusal = refusal or str(error)
    for form in forms:
        form.pop("num_batches_tracked", None)
    config = {"flattened_channels": 1, "forget_bias": 1.0} | layer.config
    layout = [config.get(key) or None for key in _LAYOUT]
    place = places.get(next((key for each in layer.weights.values() for key in each.keys), ""))
    return Unit(layer.name, forms, layer.weights, layout, place, _is_unsure(layer), refusal)


def _is_unsure(layer: Layer) -> bool:
    if not layer.doubt or layer.kind not in ("dense", "embedding"):
        return False
    named = (path.removesuffix(VARIABLE_VALUE).removesuffix(":0") for path in layer.stored)
    is_square = any(is_square_matrix(weight) for weight in layer.weights.values())
    return is_square and not any(name.endswith(("kernel", "embeddings")) for name in named)


def is_square_matrix(weight: Weight) -> bool:
    return len(weight.shape) == 2 and weight.shape[0] == weight.shape[1] > 1
