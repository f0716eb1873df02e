"""A Keras model as data: its layers, their settings and tensors, and how they are connected.

Keras 1's classes and settings go by the names that Keras 2 gave them. Nothing here holds code:
of a Python function, only the name is kept.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

from tfckpt_formats.faults import MalformedError

L = TypeVar("L")  # A kind of layer. A port wires layers of its own in the same way.


@dataclass(eq=False, repr=False)
class Call(Generic[L]):
    """One use of a layer. Its arguments are JSON values with `Output`s in them."""

    layer: L
    args: list[Any] = field(default_factory=list)
    kwargs: dict[str, Any] = field(default_factory=dict)

    def inputs(self) -> list[Output[L]]:
        return outputs_in([self.args, self.kwargs])


@dataclass(frozen=True, repr=False)
class Output(Generic[L]):
    call: Call[L]
    index: int = 0


@dataclass(eq=False, repr=False)
class Wiring(Generic[L]):
    """How a model's layers are connected. An input is the output of a call with no arguments."""

    calls: list[Call[L]]  # Each comes after those whose outputs it takes.
    inputs: Any  # An `Output`, or lists and dicts of them.
    outputs: Any


@dataclass(frozen=True)
class Function:
    """A Python function in a layer's settings. A `lambda` has no name."""

    name: str = ""
    module: str = ""


@dataclass(eq=False, repr=False)
class KerasLayer:
    """A layer, a cell, an op or a model."""

    name: str
    class_name: str
    settings: dict[str, Any]
    generation: int  # Of the Keras whose rules its settings and weights follow: 1, 2 or 3.
    custom_name: str = ""  # If its class is not Keras's own: what `custom_objects` calls it.
    module: str = ""  # Where Keras 3 finds its class, if the file says so.
    is_op: bool = False  # One of `keras.ops`, which Keras 3 lists among a model's layers.
    built_shape: Any = None  # Of the input that it was built for, if the file says so.
    parts: dict[str, Self] = field(default_factory=dict)  # What it wraps, by attribute.
    layers: list[Self] = field(default_factory=list)  # Of a model, or a stack of cells.
    wiring: Wiring[Self] | None = None  # Of a Sequential or Functional model.
    # The keys of its tensors by role, in Keras's order. A role may be a path: `cell/kernel`.
    weights: dict[str, str] = field(default_factory=dict)
    identity: int | None = None  # The same in each model that shares it, if the file says so.
    node: int | None = None  # Its place in a SavedModel's object graph.

    def inner(self) -> list[Self]:
        return [*self.parts.values(), *self.layers]

    def walk(self) -> Iterator[Self]:
        """Itself and all that is in it, parents first."""
        yield self
        for layer in self.inner():
            yield from layer.walk()

    def setting(self, key: str, kind: type | tuple[type, ...], default: Any = None) -> Any:
        """A setting of this type, or the default if it is absent or null."""
        value = self.settings.get(key)
        if value is None:
            return default
        if not isinstance(value, kind):
            raise self.corrupt(f"has {key}={value!r:.60}")
        return value

    def input_shape(self) -> list[Any] | None:
        """The shape that an input, or the first layer of a Sequential model, declares."""
        shape: list[Any] | None = self.setting("batch_shape", list)
        return shape or self.setting("batch_input_shape", list)

    def corrupt(self, cause: str) -> MalformedError:
        return MalformedError(f"its {self.class_name:.60} layer {self.name!r:.100} {cause}")


@dataclass(eq=False, repr=False)
class KerasModel:
    """A whole model, and what its file says about it."""

    root: KerasLayer
    container: str  # "hdf5", "archive" or "SavedModel".
    version: str = ""  # Of the Keras that saved it.
    backend: str = ""
    training: dict[str, Any] = field(default_factory=dict)  # The arguments of `compile`.
    unread: str = ""  # What else the file holds, in words.


def mapped(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """A copy of nested lists and dicts, in which each item of one kind is changed."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, list):
        return [mapped(item, kind, change) for item in value]
    if isinstance(value, dict):
        return {key: mapped(item, kind, change) for key, item in value.items()}
    return value


def outputs_in(value: Any) -> list[Output[Any]]:
    """In the order in which Keras flattens a structure: dicts go by their sorted keys."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list):
        return [output for item in value for output in outputs_in(item)]
    return [value] if isinstance(value, Output) else []
