"""What a layer becomes in PyTorch."""

from dataclasses import dataclass, field
from typing import Any

from tfckpt.porting.layers.tree import Layer
from tfckpt.porting.weights import Weight
from tfckpt_formats.core.boxes import Shape


class NoEquivalentError(Exception):
    """A layer cannot be ported. The port goes on, to list all such layers together."""


@dataclass
class Module:
    call: str  # The Python that makes it.
    tensors: dict[str, Weight]
    notes: list[str] = field(default_factory=list)


def call(class_name: str, *arguments: object, **options: object) -> str:
    """The call of a class in `torch.nn`, without the options that are None."""
    named = (f"{key}={value!r}" for key, value in options.items() if value is not None)
    return f"nn.{class_name}({', '.join([*map(repr, arguments), *named])})"


def require_weights(layer: Layer, required: dict[str, Shape], optional: dict[str, Shape]) -> None:
    """Refuse a layer unless it has these roles, of these shapes, and no others."""
    expected = required | optional
    if missing := [role for role in required if role not in layer.weights]:
        raise NoEquivalentError(f"it lacks its {missing[0]}")
    for role, weight in layer.weights.items():
        if role not in expected:
            raise NoEquivalentError(f"PyTorch's form of this layer has no place for {role!r}")
        if weight.shape != expected[role] or not weight.tensor.dtype.is_floating:
            raise NoEquivalentError(
                f"PyTorch's form of this layer needs a {role} of floats, {list(expected[role])}"
            )


def shape_of(layer: Layer, role: str, *ranks: int) -> Shape:
    """The shape of the weight that tells a layer's sizes."""
    weight = layer.weights.get(role)
    if weight is None or len(weight.shape) not in ranks or 0 in weight.shape:
        wanted = " or ".join(map(str, ranks))
        raise NoEquivalentError(f"a layer of this kind needs a {role} of rank {wanted}")
    return weight.shape


def setting(layer: Layer, key: str, *kinds: type) -> Any:
    """A value of its config, if there is one of these types. A SavedModel may hold anything."""
    value = layer.config.get(key)
    return value if type(value) in kinds else None


def numbers(layer: Layer, key: str) -> list[int]:
    """A whole number of its config, or a list of them, as a list. Unknown sizes are 0."""
    value = layer.config.get(key)
    listed = value if isinstance(value, list) else [] if value is None else [value]
    return [item if type(item) is int else 0 for item in listed]


def bias_of(layer: Layer) -> dict[str, Weight]:
    return {"bias": layer.weights["bias"]} if "bias" in layer.weights else {}


def bias_option(layer: Layer) -> bool | None:
    return None if "bias" in layer.weights else False


def activation_notes(layer: Layer) -> list[str]:
    activation = layer.config.get("activation") or "linear"
    name = activation if isinstance(activation, str) else "its activation"
    return [] if name == "linear" else [f"apply {name} to the output."]
