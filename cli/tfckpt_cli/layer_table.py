"""A Keras model as a table of layers."""

import json
from typing import Any

import tfckpt
from tfckpt_cli.output import count_of, on_terminal, say
from tfckpt_cli.tables import print_table

_UNTOLD = ("initializer", "regularizer", "constraint", "trainable", "seed", "momentum", "dtype")
_USUALLY_ONE = ("use_bias", "center", "scale", "unit_forget_bias", "groups", "depth_multiplier")
_NEUTRAL = (None, False, "linear", "channels_last", "valid", [1], [1, 1], [1, 1, 1])
_MOST_CHARACTERS = 40  # Of one value. A vocabulary may be one.


def print_layers(model: tfckpt.Architecture) -> None:
    rows = [
        (
            layer.name,
            layer.class_name + " (custom)" * layer.custom,
            f"{layer.parameters:,}" if on_terminal() else layer.parameters,
            ", ".join(layer.inputs),
            " ".join(_settings(layer.settings)),
        )
        for layer in model.layers
    ]
    print_table(
        ("layer", "class", "parameters", "inputs", "settings"),
        rows,
        right=["parameters"],
        spare=["inputs"],
    )
    if on_terminal():
        total = count_of(sum(layer.parameters for layer in model.layers), "parameter")
        saved = f", saved by Keras {model.keras_version}" if model.keras_version else ""
        say(f"{model.class_name} model with {total}{saved}", bold=True)


def _settings(settings: dict[str, Any]) -> list[str]:
    """Those that shape what the layer computes. --json has all."""
    shown = []
    for key, value in settings.items():
        is_usual = value == 1 if key in _USUALLY_ONE else value in _NEUTRAL and key != "axis"
        if not is_usual and not key.endswith(_UNTOLD):
            text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
            shown.append(f"{key}={text[:_MOST_CHARACTERS]}{'…' * (len(text) > _MOST_CHARACTERS)}")
    return shown
