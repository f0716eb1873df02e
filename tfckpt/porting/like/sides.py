"""The source or the template as layers, whichever framework it is from."""

from collections.abc import Iterable, Mapping
from typing import Any

from tfckpt.porting.layers.flattening import flatten_notes
from tfckpt.porting.layers.surroundings import layers_of, model_of
from tfckpt.porting.layers.tree import Layer
from tfckpt.porting.ledger import Plan
from tfckpt.porting.like.described_flattens import settle_flattens
from tfckpt.porting.like.order import places_of
from tfckpt.porting.like.units import Unit, is_torch, tensorflow_units, torch_units
from tfckpt.porting.like.words import words
from tfckpt.porting.spelling import bad_setting, setting
from tfckpt.porting.to_keras.templates import given_names
from tfckpt.reading.architecture import keras_model_of
from tfckpt_formats.core.object_graph import VARIABLE_VALUE
from tfckpt_formats.errors import CheckpointError
from tfckpt_formats.keras_model.description import KerasModel
from tfckpt_formats.storage import Location


class Side:
    def __init__(self, plan: Plan, prefix: Location | None, settings: Mapping[str, Any]) -> None:
        """`plan` is its own: it drops what the forward pass does not use."""
        self.plan, self.is_torch = plan, is_torch(plan.checkpoint)
        self.layers: list[Layer] = []
        self._weights = dict(plan.waiting)
        if self.is_torch:
            if settings:
                raise bad_setting("there are none between two state dicts.")
            # safetensors sorts its tensors by name, and loses the order of the modules.
            is_ordered = plan.checkpoint.format in ("", "torch") or not _is_sorted(plan)
            self.units = torch_units(plan.waiting, is_ordered)
        else:
            tree = model_of(plan, prefix)
            self.layers = layers_of(plan, prefix, settings)
            if model := _described(plan, prefix):
                settle_flattens(model.root, self.layers)
            places = places_of(plan.checkpoint, model, tree, self.layers)
            self.units = tensorflow_units(self.layers, places)
            names = given_names(plan.checkpoint, prefix)
            for unit in self.units:
                folder = unit.keys[0].rpartition("/vars/")[0]
                unit.name = names.get(folder, unit.name)
                unit.is_unsure &= not (folder in names and "dense" in words(unit.name))

    def single_tensors(self, keys: Iterable[str]) -> list[Unit]:
        """Each as a unit of its own. It has a `layout` if it belongs to a layer."""
        in_layers = {key for unit in self.units for key in unit.keys}
        return [
            Unit(key.removesuffix(VARIABLE_VALUE), [], {"": self._weights[key]}, key in in_layers)
            for key in keys
            if key in self.plan.waiting
        ]


def _described(plan: Plan, prefix: Location | None) -> KerasModel | None:
    try:
        return keras_model_of(plan.checkpoint, prefix)
    except CheckpointError:  # The layers are then paired on less evidence, or refused.
        return None


def _is_sorted(plan: Plan) -> bool:
    names = [key for key, weight in plan.waiting.items() if weight.tensor.dtype.is_floating]
    return names == sorted(names)


def note_assumptions(plan: Plan, source: Side, target: Side) -> None:
    crosses = source.is_torch != target.is_torch
    layers = [*source.layers, *target.layers]
    for text, name in flatten_notes(layers) if crosses else ():
        plan.note(text, name)
    for layer in layers:
        if crosses and layer.config.get("flattened_channels", 1) != 1:
            plan.note(
                "its inputs were reordered, since PyTorch flattens with the channels first.",
                layer.name,
            )
        is_cell_changed = crosses or {"lstm", "tf1_lstm"} <= {each.kind for each in layers}
        if is_cell_changed and layer.kind == "tf1_lstm" and "forget_bias" not in layer.config:
            plan.note(
                "forget_bias is not stored, and was taken to be TensorFlow's default. Give another "
                f"as in {setting('forget_bias', '0')}.",
                layer.name,
            )
