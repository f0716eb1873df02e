"""Keeping the old `hard_sigmoid`, whose slope was 1/5. In Keras 3 it is 1/6.

The old function of x is the new one of 1.2 x. So the weights that feed it are scaled.
"""

import re

import numpy as np

from tfckpt.porting.to_keras_model.new_layers import NewLayer, NoEquivalentError, Replacement
from tfckpt.porting.weights import Weight

_STEEPER = 6 / 5
_NOTE = (
    "Keras 3's hard_sigmoid is less steep than the old one, so what feeds it was scaled by 1.2. "
    "The outputs are the same."
)
# The setting that names the function of each gate, in the order of their columns.
_GATE, _CANDIDATE = "recurrent_activation", "activation"
_COLUMNS = {
    r"(Conv)?LSTM.*": (_GATE, _GATE, _CANDIDATE, _GATE),
    r"GRU(Cell)?": (_GATE, _GATE, _CANDIDATE),
}


def keep_slope(layer: NewLayer) -> Replacement:
    columns = next((c for at, c in _COLUMNS.items() if re.fullmatch(at, layer.class_name)), None)
    scaled = [layer.settings.get(key) == "hard_sigmoid" for key in columns or [_CANDIDATE]]
    if not any(scaled):
        return Replacement(layer)
    layer.notes.append(_NOTE)
    if len(scaled) == 4 and scaled[2]:
        raise NoEquivalentError("it applies the old hard_sigmoid to its state")
    if not layer.values:
        scaling = NewLayer(f"{layer.name}_slope", "Rescaling", {"scale": _STEEPER, "offset": 0.0})
        return Replacement(layer, before=(scaling,))
    for role, weight in layer.values.items():
        if role != "depthwise_kernel" or "pointwise_kernel" not in layer.values:
            if not weight.shape or weight.shape[-1] % len(scaled):
                raise layer.corrupt(f"has a {role} that does not fit its gates")
            layer.values[role] = _scaled(weight, scaled)
    return Replacement(layer)


def _scaled(weight: Weight, scaled: list[bool]) -> Weight:
    factors = np.where(scaled, _STEEPER, 1)
    repeats = weight.shape[-1] // len(scaled)
    return weight.computed(
        weight.shape, lambda values: values * factors.repeat(repeats), "scale for hard_sigmoid"
    )
