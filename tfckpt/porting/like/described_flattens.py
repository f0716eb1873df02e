"""The dense layers that follow a flatten of a convolution's maps, as a Keras config shows them."""

import re
from collections.abc import Iterator

from tfckpt.porting.layers.flattening import output_channels
from tfckpt.porting.layers.kinds import CONVOLUTIONS
from tfckpt.porting.layers.tree import Layer
from tfckpt_formats.keras_model.description import Call, KerasLayer

_ELEMENTWISE = r"Activation|\w*Dropout\w*|GaussianNoise|(Leaky)?ReLU|ELU"
_KEEPS_CHANNELS = re.compile(
    rf"{_ELEMENTWISE}|Add|BatchNormalization|PReLU"
    r"|((Max|Average)Pooling|ZeroPadding|Cropping|UpSampling)\dD"
)


def settle_flattens(model: KerasLayer, layers: list[Layer]) -> None:
    by_key = {
        key: layer for layer in layers for each in layer.weights.values() for key in each.keys
    }

    def layer_of(call: Call[KerasLayer] | None) -> Layer | None:
        return by_key.get(next(iter(call.layer.weights.values()), "")) if call else None

    for call in _calls(model):
        dense, flatten = layer_of(call), _before(call, re.compile(_ELEMENTWISE))
        if dense and dense.kind == "dense" and flatten and flatten.layer.class_name == "Flatten":
            maps = layer_of(_before(flatten, _KEEPS_CHANNELS))
            is_last = maps and maps.config.get("data_format") != "channels_first"
            if maps and is_last and maps.kind in CONVOLUTIONS:
                dense.config = {"flattened_channels": output_channels(maps)} | dense.config


def _calls(model: KerasLayer) -> Iterator[Call[KerasLayer]]:
    return (call for each in model.walk() if each.wiring for call in each.wiring.calls)


def _before(call: Call[KerasLayer], passed: re.Pattern[str]) -> Call[KerasLayer] | None:
    """The nearest earlier call that is not of one of these classes."""
    while inputs := call.inputs():
        call = inputs[0].call
        if not passed.fullmatch(call.layer.class_name):
            return call
    return None
