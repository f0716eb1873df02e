"""What the user says of the layers, as `LAYER.KEY=VALUE`."""

import shlex
from collections.abc import Callable, Mapping
from typing import Any

from tfckpt.names.globs import matcher
from tfckpt.porting import spelling
from tfckpt.porting.layers.kinds import KINDS, become
from tfckpt.porting.layers.listing import dotted
from tfckpt.porting.layers.tree import Layer
from tfckpt_formats.errors import option, some_of, suggest

SETTINGS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "kind": (lambda value: str(value) in KINDS, f"one of {', '.join(KINDS)}"),
    "flattened_channels": (lambda value: type(value) is int and value > 0, "a count"),
    "forget_bias": (lambda value: type(value) in (int, float), "a number"),
    "reset_after": (lambda value: type(value) is bool, "true or false"),
    "transposed": (lambda value: type(value) is bool, "true or false"),
}
# These leave a layer's weights as they are stored, which no graph can contradict.
_AS_STORED = {"kind": "parameter", "flattened_channels": 1}


def apply_settings(layers: list[Layer], settings: Mapping[str, Any]) -> None:
    """`GLOB.KEY` is for the layers that match, `.KEY` for the top level, and `KEY` for all."""
    for spelled, value in settings.items():
        glob, dot, key = spelled.rpartition(".")
        if key not in SETTINGS:
            hint = suggest(key, SETTINGS) or f" The settings are {', '.join(SETTINGS)}."
            raise spelling.bad_setting(f"a layer has no setting {key!r}.{hint}")
        accepts, expected = SETTINGS[key]
        if not accepts(value):
            raise spelling.bad_setting(f"{spelled} is {value!r}; it must be {expected}.")
        for layer in _chosen(layers, glob if dot else "*"):
            _require_agreement(layer, key, value)
            if key == "kind":
                layer.doubt, layer.refusal = None, ""
                become(layer, value)
            else:
                layer.config = layer.config | {key: value}


def advice(key: str, value: object, *layers: Layer) -> str:
    """A setting for some layers, as their user would type it."""
    settings = {f"{dotted(layer.name)}.{key}": value for layer in layers}
    typed = (shlex.quote(f"{name}={value}") for name in settings)
    return option(" ".join(f"--set {each}" for each in typed), f"settings={settings!r}")


def _chosen(layers: list[Layer], glob: str) -> list[Layer]:
    pattern = dotted(glob)
    tests = matcher(pattern), matcher(f"{pattern}.*cell*")
    chosen = [each for each in layers if any(test(dotted(each.name)) for test in tests)]
    if not chosen:
        names = list(dict.fromkeys(dotted(layer.name) for layer in layers))
        hint = suggest(pattern, names) or f" The layers are {some_of(names)}."
        raise spelling.bad_setting(f"{glob!r} matches no layer.{hint}")
    # The variables that were left over in a layer's scope have its name, and are not meant.
    meant = {layer.name for layer in chosen if layer.kind != "parameter"}
    return [layer for layer in chosen if layer.kind != "parameter" or layer.name not in meant]


def _require_agreement(layer: Layer, key: str, value: Any) -> None:
    shown = layer.shown.get(key, value)
    if value not in (shown, _AS_STORED.get(key)):
        raise spelling.bad_setting(
            f"the graph shows that layer {dotted(layer.name)!r} has {key}={shown!r}, not "
            f"{value!r}. Leave the setting out."
        )
