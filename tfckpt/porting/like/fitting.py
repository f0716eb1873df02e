"""Whether one layer can take another's values, and which of them go where."""

from collections.abc import Set
from typing import NamedTuple

from tfckpt.porting.like.undo import Undoer
from tfckpt.porting.like.units import Unit, Views, is_square_matrix
from tfckpt.porting.like.words import words
from tfckpt.porting.weights import Weight


class Filling(NamedTuple):
    values: Views
    views: Views  # Of the template, for the roles that get values.
    is_unsure: bool = False  # It rests on a guess about a square matrix.

    def fill(self, undoer: Undoer) -> None:
        values = dict(self.values)
        if "bias_hh" in values and values["bias_hh"].keys and "bias_hh" not in self.views:
            values["bias_ih"] = Weight.summed([values["bias_ih"], values["bias_hh"]])
        for role, view in self.views.items():
            undoer.fill(view, values[role])


def by_layouts(source: Unit, target: Unit, settled: Set[str]) -> Filling | None:
    """`settled` are the target's keys that need no value."""
    readings = [(ours, theirs) for ours in source.forms for theirs in target.forms]
    if source.own and target.own and source.layout == target.layout:
        readings.insert(0, (source.own, target.own))
    for values, views in readings:
        if (needed := _needed(values, views, settled)) is not None:
            is_alike = bool(source.own) and _last_word(source) == _last_word(target)
            return Filling(values, needed, (source.is_unsure or target.is_unsure) and not is_alike)
    return None


def _needed(values: Views, views: Views, settled: Set[str]) -> Views | None:
    """A constant, which has no keys, stands for a weight that its own framework does without."""
    needed = {role: v for role, v in views.items() if v.keys and not settled >= set(v.keys)}
    if any(role not in values or values[role].shape != v.shape for role, v in needed.items()):
        return None
    placed = {role for role, view in views.items() if view.keys} | {"bias_hh"}
    return needed if all(role in placed or not v.keys for role, v in values.items()) else None


def _last_word(unit: Unit) -> tuple[str, ...]:
    return words(unit.keys[0].rpartition("/")[2])


def by_shape(source: Unit, target: Unit, crosses: bool) -> Filling | None:
    """For two single tensors. Between frameworks, a matrix may be stored the other way round."""
    (value,), (view,) = source.own.values(), target.own.values()
    if value.tensor.dtype.is_floating != view.tensor.dtype.is_floating:
        return None
    if crosses and (source.layout or target.layout) and len(value.shape) > 2:
        return None  # It is a layer's kernel, and did not fit as that.
    if _long_axes(value) == _long_axes(view) and value.tensor.size == view.tensor.size:
        is_unsure = crosses and is_square_matrix(value)
        return Filling({"": value.reshaped(*view.shape)}, {"": view}, is_unsure)
    if crosses and len(value.shape) == 2 and value.shape[::-1] == view.shape:
        return Filling({"": value.transposed()}, {"": view})
    return None


def _long_axes(weight: Weight) -> list[int]:
    return [size for size in weight.shape if size != 1]
