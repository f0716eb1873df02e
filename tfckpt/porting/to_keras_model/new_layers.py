"""The layers of the new model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from tfckpt.porting.weights import Weight
from tfckpt_formats import dtypes
from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.keras_model.description import Call, KerasLayer, Output, outputs_in


class NoEquivalentError(Exception):
    """Keras 3 has nothing that computes the same, so the file refers to a custom object."""


@dataclass(eq=False, repr=False)
class NewLayer(KerasLayer):
    generation: int = 3
    module: str = "keras.layers"
    values: dict[str, Weight] = field(default_factory=dict)  # By role, as `weights` is.
    notes: list[str] = field(default_factory=list)  # Told if the layer ends up in the file.


Tensor: TypeAlias = Output[NewLayer]


class Replacement(NamedTuple):
    """What takes an old layer's place: one that gets its arguments, and any steps around it."""

    main: NewLayer
    before: tuple[NewLayer, ...] = ()  # For the first argument.
    after: tuple[NewLayer, ...] = ()  # For the first output.

    @property
    def steps(self) -> list[NewLayer]:
        return [*self.before, self.main, *self.after]


def new_op(class_name: str, name: str, /, **settings: Any) -> NewLayer:
    """One of `keras.ops`. The class is `nn.Softmax`, or plain `Add` for one of `numpy`."""
    if outputs_in(settings):
        raise NoEquivalentError("one of its settings is computed by the model")
    module, _, class_name = class_name.rpartition(".")
    return NewLayer(
        name, class_name, settings, module=f"keras.src.ops.{module or 'numpy'}", is_op=True
    )


def applied(layer: NewLayer, *args: Any) -> Tensor:
    return Output(Call(layer, list(args)))


def made_up(shape: Shape, make: Callable[[], Array], change: str) -> Weight:
    """A weight that the old model did not have."""
    empty = Weight.filled(dtypes.float32, (), 0)._replace(changes=())
    return empty.computed(shape, lambda _: make().reshape(shape), change)


def constant(value: Any, kind: str = "__numpy__") -> Any:
    """Keras 2 stored a constant tensor as lists of numbers, with no dtype."""
    if not isinstance(value, list) or outputs_in(value):
        return value
    first: Any = value
    while isinstance(first, list) and first:
        first = first[0]
    dtype = {bool: "bool", int: "int32"}.get(type(first), "float32")
    if dtype == "int32" and "." in str(value):
        dtype = "float32"
    return {"class_name": kind, "config": {"value": value, "dtype": dtype}}
