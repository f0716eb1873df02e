"""What takes the place of one old layer in Keras 3."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tfckpt.porting.layers.old_layouts import modernised
from tfckpt.porting.ledger import LEFT_OUT, Plan
from tfckpt.porting.to_keras_model.hard_sigmoid import keep_slope
from tfckpt.porting.to_keras_model.locally_connected import locally_connected
from tfckpt.porting.to_keras_model.lookups import settle_state
from tfckpt.porting.to_keras_model.new_layers import (
    NewLayer,
    NoEquivalentError,
    Replacement,
    applied,
    new_op,
)
from tfckpt.porting.to_keras_model.settings import new_settings
from tfckpt_formats.keras_model.description import Call, Function, KerasLayer, Output, Wiring
from tfckpt_formats.keras_model.standard_layers import ADAPTING, RENORM_STATISTICS

_INTERPOLATIONS = ("area", "bicubic", "bilinear", "lanczos3", "lanczos5", "nearest")


class LayerPorter:
    def __init__(
        self,
        plan: Plan,
        backend: str,
        port_model: Callable[[KerasLayer], NewLayer],
    ) -> None:
        self._plan, self._backend, self._port_model = plan, backend, port_model
        self._weights = dict(plan.waiting)

    def replacement(self, old: KerasLayer, input_shape: Any = None) -> Replacement:
        """`input_shape` is that of the model's input, for a layer that takes it."""
        if old.wiring:
            return Replacement(self._port_model(old))
        try:
            return self._standard(old, old.built_shape or input_shape)
        except NoEquivalentError as reason:
            new = self._copied(replace(old, custom_name=old.class_name, node=None))
            new.notes.append(f"Keras 3 has no layer that computes the same, since {reason}.")
            return Replacement(new)

    def _copied(self, old: KerasLayer) -> NewLayer:
        if lost := [
            key
            for key in old.weights.values()
            if key not in self._weights and not _is_spare(old, key, self._plan)
        ]:
            raise MissingWeightError(old, lost[0])
        kept = {
            role: self._weights[key] for role, key in old.weights.items() if key in self._weights
        }
        old, values = modernised(old, kept, self._backend)
        notes: list[str] = []
        return NewLayer(
            old.name,
            old.class_name,
            new_settings(old, notes),
            custom_name=old.custom_name,
            module=old.module or "keras.layers",
            built_shape=old.built_shape if old.custom_name else None,
            parts={
                edge: self._as_one(part) for edge, part in old.parts.items() if edge != "activation"
            },
            layers=[self._as_one(cell) for cell in old.layers],
            node=old.node,
            values=values,
            notes=notes,
        )

    def _as_one(self, old: KerasLayer) -> NewLayer:
        """For a wrapper, which holds one layer. The wrapper sees to `time_major`."""
        steps = self.replacement(replace(old, settings=old.settings | _batch_major(old))).steps
        if len(steps) == 1:
            return steps[0]
        calls = [Call(NewLayer(f"{old.name}_input", "InputLayer", {}))]
        for step in steps:
            calls.append(applied(step, Output(calls[-1])).call)
        model = NewLayer(f"{old.name}_steps", "Sequential", {}, module="keras", layers=steps)
        model.wiring = Wiring(calls, Output(calls[0]), Output(calls[-1]))
        return model

    def _standard(self, old: KerasLayer, input_shape: Any) -> Replacement:
        new = self._copied(old)
        if old.custom_name:
            return Replacement(new)
        if old.class_name in ADAPTING:
            settle_state(self._plan, new)
        if old.class_name == "Lambda":
            _keep_reference(new)
        made = Replacement(new) if old.generation == 3 else self._upgraded(old, new, input_shape)
        if activation := old.parts.get("activation"):
            made = self._with_activation(made, activation)
        return made

    def _upgraded(self, old: KerasLayer, new: NewLayer, input_shape: Any) -> Replacement:
        name, settings = new.class_name, new.settings
        if name.endswith("BatchNormalization"):
            self._settle_batch_norm(old, new)
        elif name == "ThresholdedReLU":
            new.class_name, settings["threshold"] = "ReLU", settings.pop("theta", 1.0)
        elif name in ("RandomHeight", "RandomWidth"):
            new.class_name, new.settings = "Identity", {}
            new.notes.append(
                f"Keras 3 has no {name}, which acts only in training. It is now Identity."
            )
        elif name == "RandomCrop":
            size = {key: settings.get(key) for key in ("height", "width")}
            new.class_name, new.settings = "Resizing", size | {"crop_to_aspect_ratio": True}
            new.notes.append(
                "outside training, the old RandomCrop resized and Keras 3's crops. To keep the "
                "outputs, it is now a Resizing."
            )
        elif name == "SpectralNormalization":  # Keras 3 stores the kernel with the wrapper too.
            new.values = dict(list(new.parts["layer"].values.items())[:1]) | new.values
        elif name == "Resizing" and settings.get("interpolation", "area") not in _INTERPOLATIONS:
            raise NoEquivalentError(f"it resizes by {settings['interpolation']}")
        elif name == "Dot" and old.settings.get("adds_axis"):
            return Replacement(new, after=(new_op("ExpandDims", f"{new.name}_axis", axis=1),))
        elif old.settings.get("num_constants"):
            raise NoEquivalentError("its cell takes constants")
        made = keep_slope(new)
        if name.startswith("LocallyConnected"):
            return locally_connected(new, input_shape)
        return _time_major(made) if _batch_major(old.parts.get("forward_layer", old)) else made

    def _settle_batch_norm(self, old: KerasLayer, new: NewLayer) -> None:
        axis = old.setting("axis", (int, list), -1)
        if isinstance(axis, list) and len(axis) != 1:
            raise NoEquivalentError("it normalises along several axes")
        if old.settings.get("virtual_batch_size") or old.settings.get("mode"):
            raise NoEquivalentError("it has virtual batches, or a mode of Keras 1")
        new.settings["axis"] = axis[0] if isinstance(axis, list) else axis
        if old.class_name.startswith("Sync"):
            new.class_name, new.settings["synchronized"] = "BatchNormalization", True
        if old.settings.get("renorm"):
            spare = [key for role in RENORM_STATISTICS for key in new.values.pop(role).keys]
            self._plan.drop(spare, "statistics of batch renormalization")
            new.notes.append("renorm, which acts only in training, was left out.")

    def _with_activation(self, made: Replacement, activation: KerasLayer) -> Replacement:
        """Keras 3 never builds a layer given as an activation, so one with weights follows."""
        steps = self.replacement(activation).steps
        if len(steps) == 1 and not steps[0].values:
            made.main.parts["activation"] = steps[0]
            return made
        if re.search("GRU|LSTM|RNN", made.main.class_name):
            raise NoEquivalentError("its activation has weights")
        return made._replace(after=(*made.after, *steps))


class MissingWeightError(Exception):
    """A layer needs a tensor that was left out."""

    def __init__(self, layer: KerasLayer, key: str) -> None:
        super().__init__(f"the layer {layer.name!r} needs {key!r}")


def _is_spare(layer: KerasLayer, key: str, plan: Plan) -> bool:
    """Whether it is training state that happens to lie inside a custom or adapting layer."""
    is_open_ended = layer.custom_name or layer.class_name in ADAPTING
    return bool(is_open_ended) and plan.dropped.get(key, LEFT_OUT) != LEFT_OUT


def _batch_major(layer: KerasLayer) -> dict[str, bool]:
    is_time_major = layer.settings.get("time_major") and not layer.custom_name
    return {"time_major": False} if is_time_major else {}


def _time_major(made: Replacement) -> Replacement:
    name, rnn = made.main.name, made.main.parts.get("forward_layer", made.main)
    if made.main.settings.get("merge_mode", "concat") is None:
        raise NoEquivalentError("it has time_major=True and merge_mode=None")
    before, after = (new_op("Swapaxes", f"{name}_{end}", axis1=0, axis2=1) for end in ("in", "out"))
    return Replacement(
        made.main, (before,), (after,) if rnn.settings.get("return_sequences") else ()
    )


def _keep_reference(layer: NewLayer) -> None:
    """Keras 3 works out the shape from the function, so one reference is enough."""
    settings = layer.settings
    if isinstance(settings.get("output_shape"), Function) or not settings.get("output_shape"):
        settings.pop("output_shape", None)
    if not isinstance(settings.get("function"), Function):
        settings["function"] = Function()
