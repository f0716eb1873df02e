"""The shapes of the model's inputs, which Keras 3 needs to make the variables that it loads."""

from collections.abc import Mapping
from typing import Any

from tfckpt.porting import spelling
from tfckpt.porting.ledger import Plan
from tfckpt.porting.to_keras_model.new_layers import NewLayer
from tfckpt_formats.errors import UnsupportedError
from tfckpt_formats.keras_model.description import KerasLayer, Output, outputs_in


def apply_settings(path: str, root: KerasLayer, settings: Mapping[str, Any]) -> None:
    """A Sequential model that was built by its first call has the shape of that call."""
    source = root.wiring.inputs if root.wiring else None
    for key, sizes in settings.items():
        if key != "input_shape":
            raise spelling.bad_setting(f"a Keras model has no setting {key!r}, only input_shape.")
        if not isinstance(sizes, list | tuple) or not all(
            size is None or type(size) is int for size in sizes
        ):
            raise spelling.bad_setting(
                f"input_shape is {sizes!r}; it must be a list, as [28,28,1]."
            )
        if not isinstance(source, Output):
            raise spelling.bad_setting("input_shape is for a model that has one input.")
        source.call.layer.settings["batch_shape"] = [None, *sizes]
    if isinstance(source, Output) and not source.call.layer.input_shape():
        if isinstance(root.built_shape, dict):
            raise UnsupportedError(
                f"{path}: this Sequential model takes a dict of features, as none of Keras 3 does. "
                "`tfckpt export` keeps a SavedModel's graph, which needs no code."
            )
        source.call.layer.settings["batch_shape"] = root.built_shape


def settle_inputs(plan: Plan, root: NewLayer) -> None:
    for model in root.walk():
        if model.wiring and model.class_name == "Sequential":
            _complete(model, is_needed=model is root)
    for model in root.walk():
        if model.wiring and (model is root or model.class_name == "Functional"):
            sources = [tensor.call.layer for tensor in outputs_in(model.wiring.inputs)]
            has_weights = any(layer.values for layer in model.walk())
            if (has_weights or model.class_name == "Functional") and not all(
                s.input_shape() for s in sources
            ):
                raise UnsupportedError(
                    f"{plan.checkpoint.path}: it does not store the shape of its input. Give it "
                    f"without the batch, as in {spelling.setting('input_shape', '[28,28,1]')}."
                )


def _complete(model: NewLayer, is_needed: bool) -> None:
    """If the size of the input's last axis is not stored, the first layer's weights may tell."""
    if len(model.layers) < 2 or model.layers[0].class_name != "InputLayer":
        return
    source, first = model.layers[:2]
    shape, width = source.input_shape(), None
    if first.class_name == "Normalization" and first.settings.get("axis") in (-1, [-1]):
        width = first.values["mean"].shape if "mean" in first.values else None
    elif first.class_name == "Dense" and "kernel" in first.values:
        width = first.values["kernel"].shape[:1]
    if width and shape and shape[-1] is None:
        source.settings["batch_shape"] = [*(shape[:-1] or [None]), *width]
    elif width and is_needed and not shape:
        source.settings["batch_shape"] = [None, *width]
        source.notes.append(
            f"the input's shape is not stored, and was taken to be {list(width)}. For another, "
            f"add {spelling.setting('input_shape', '[...]')}."
        )
