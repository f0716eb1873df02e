"""Keras 1's classes and settings, under the names that Keras 2 gave them."""

import re
from typing import Any

from tfckpt_formats.keras_model.description import Function, KerasLayer

_CLASSES = {
    "TimeDistributedDense": "Dense",
    "Deconvolution2D": "Conv2DTranspose",
    "SeparableConvolution2D": "SeparableConv2D",
    **{f"{kind}Convolution{rank}D": f"Conv{rank}D" for kind in ("", "Atrous") for rank in "123"},
}
_SETTINGS = {
    "W_constraint": "kernel_constraint",
    "W_regularizer": "kernel_regularizer",
    "U_regularizer": "recurrent_regularizer",
    "b_constraint": "bias_constraint",
    "b_regularizer": "bias_regularizer",
    "atrous_rate": "dilation_rate",
    "bias": "use_bias",
    "border_mode": "padding",
    "dropout_U": "recurrent_dropout",
    "dropout_W": "dropout",
    "filter_length": "kernel_size",
    "init": "kernel_initializer",
    "inner_activation": "recurrent_activation",
    "inner_init": "recurrent_initializer",
    "input_dtype": "dtype",
    "length": "size",
    "nb_filter": "filters",
    "output_dim": "units",
    "p": "rate",
    "pool_length": "pool_size",
    "sigma": "stddev",
    "stride": "strides",
    "subsample": "strides",
    "subsample_length": "strides",
}
_SETTINGS_BY_CLASS = {
    "Embedding": {
        "W_constraint": "embeddings_constraint",
        "W_regularizer": "embeddings_regularizer",
        "init": "embeddings_initializer",
        "output_dim": "output_dim",
    },
    "PReLU": {"init": "alpha_initializer"},
}
_KERNEL_SIZES = ("nb_row", "nb_col", "kernel_dim1", "kernel_dim2", "kernel_dim3")
_INITIALIZERS = {
    "zero": "zeros",
    "one": "ones",
    "uniform": "random_uniform",
    "normal": "random_normal",
}
_MERGES = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum"}


def rename_class(layer: KerasLayer) -> None:
    layer.class_name = _CLASSES.get(layer.class_name, layer.class_name)


def rename_settings(layer: KerasLayer) -> None:
    names = _SETTINGS | _SETTINGS_BY_CLASS.get(layer.class_name, {})
    settings = layer.settings = {
        names.get(key, key): value for key, value in layer.settings.items()
    }
    if sizes := [settings.pop(key) for key in _KERNEL_SIZES if key in settings]:
        settings["kernel_size"] = sizes
    if "dim_ordering" in settings:
        is_first = settings.pop("dim_ordering") == "th"
        settings["data_format"] = "channels_first" if is_first else "channels_last"
    if re.fullmatch(r"GRU|LSTM|SimpleRNN|ConvLSTM2D", layer.class_name):
        settings["has_gate_matrices"] = settings.pop("consume_less", None) != "gpu"
        settings.pop("forget_bias_init", None)
    if layer.class_name.startswith("ZeroPadding"):
        settings["padding"] = _padding(layer)
    if layer.class_name == "Embedding":
        settings.pop("dropout", None)
    else:
        settings.pop("input_dim", None)
    for key, value in settings.items():
        if key.endswith("_initializer") and isinstance(value, str):
            settings[key] = _INITIALIZERS.get(value, value)
        elif key.endswith(("_regularizer", "_constraint")) and isinstance(value, dict):
            settings[key] = _penalty(value)


def _padding(layer: KerasLayer) -> Any:
    match layer.settings.get("padding"):
        case dict(sides) if layer.class_name.endswith("1D"):
            return [sides.get("left_pad", 0), sides.get("right_pad", 0)]
        case dict(sides):
            pairs = (("top", "bottom"), ("left", "right"))
            return [[sides.get(f"{side}_pad", 0) for side in pair] for pair in pairs]
        case [top, bottom, left, right]:
            return [[top, bottom], [left, right]]
        case other:
            return other


def _penalty(stored: dict[str, Any]) -> dict[str, Any]:
    """A regularizer or a constraint."""
    config = {"max_value" if key == "m" else key: value for key, value in stored.items()}
    name = config.pop("name", None)
    return {"class_name": "L1L2" if "l1" in config else name, "config": config}


def replace_merge(layer: KerasLayer) -> None:
    """`Merge`, which lasted until Keras 2.2, becomes the layer for its mode."""
    old, mode = layer.settings, layer.setting("mode", (str, Function), "sum")
    if isinstance(mode, Function):
        layer.class_name = "Lambda"
        layer.settings = {key: old.get(key) for key in ("output_shape", "arguments")}
        layer.settings["function"] = mode
    elif mode == "concat":
        layer.class_name, layer.settings = "Concatenate", {"axis": old.get("concat_axis", -1)}
    elif mode in ("dot", "cos"):
        layer.class_name, layer.settings = "Dot", {"axes": old.get("dot_axes", -1)}
        if mode == "cos":
            layer.settings |= {"normalize": True, "adds_axis": True}
    elif mode in _MERGES:
        layer.class_name, layer.settings = _MERGES[mode], {}
    else:
        raise layer.corrupt(f"has mode={mode!r:.60}")
