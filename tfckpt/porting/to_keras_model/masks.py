"""Which steps of a sequence count, worked out as Keras 2 did and passed to each layer outright.

Left to itself, Keras 3 joins masks by "or" where Keras 2 used "and", and loses them beside an
initial state and after a wrapper. Some versions also add ops for them, which would reorder the
layers in the file.
"""

import re
from functools import reduce
from typing import Any, NamedTuple

from tfckpt.porting.to_keras_model.new_layers import NewLayer, Tensor, applied, new_op
from tfckpt_formats.keras_model.description import Call, Output

_RECURRENT = r"GRU|LSTM|(Simple)?RNN|ConvLSTM\dD|Bidirectional"
_MERGING = r"Add|Average|Concatenate|Maximum|Minimum|Multiply|Subtract"
_PASSING = (
    r"Dense|Activation|ActivityRegularization|\w*Dropout\w*|GaussianNoise|ELU|\w*ReLU|Softmax"
    r"|(Batch|Group|Layer|Unit)Normalization|Rescaling|\w*Attention"
)
_TAKING = (
    rf"{_RECURRENT}|GlobalAveragePooling1D|TimeDistributed|BatchNormalization|Softmax|Lambda"
    r"|Sequential|Functional"
)
_INDIFFERENT = r"TimeDistributed|BatchNormalization"  # Their outputs do not depend on it.
_LOSING = ("TimeDistributed", "Bidirectional")


class _Mask(NamedTuple):
    tensor: Tensor
    is_nested: bool = False  # It has an axis more, as for the letters of each word.
    is_lost: bool = False  # Keras 3 would not have brought it this far.


class Masks:
    def __init__(self) -> None:
        self._masks: dict[Tensor, _Mask] = {}
        self.are_needed = False  # Whether even a chain of layers must be given its masks.

    def follow(self, call: Call[NewLayer]) -> None:
        """Give a call the masks of its inputs, and note the mask of its first output."""
        layer, first = call.layer, call.args[0] if call.args else None
        if layer.custom_name or (layer.is_op and layer.class_name != "Swapaxes"):
            return
        given = call.kwargs.get("mask")
        mask = _Mask(given) if isinstance(given, Output) else self._of(first)
        if isinstance(first, list):
            mask = self._of_several(call, first)
        elif layer.class_name == "MultiHeadAttention":
            for name, tensor in {"query": first, **call.kwargs}.items():
                if name in ("query", "value", "key") and (own := self._of(tensor)):
                    call.kwargs[f"{name}_mask"] = own.tensor
        elif mask and re.fullmatch(_TAKING, layer.class_name):
            call.kwargs.setdefault("mask", mask.tensor)
            self.are_needed |= mask.is_lost and not re.fullmatch(_INDIFFERENT, layer.class_name)
        if mask := _after(layer, first, mask):
            wraps = (each.class_name in _LOSING for each in layer.walk())
            self._masks[Output(call)] = mask._replace(is_lost=mask.is_lost or any(wraps))

    def _of(self, value: Any) -> _Mask | None:
        return self._masks.get(value) if isinstance(value, Output) else None

    def _of_several(self, call: Call[NewLayer], inputs: list[Any]) -> _Mask | None:
        layer, masks = call.layer, [self._of(tensor) for tensor in inputs]
        known = [mask.tensor for mask in masks if mask]
        if not known:
            return None
        if not re.fullmatch(_MERGING, layer.class_name):
            if re.fullmatch(r"\w*Attention|Functional", layer.class_name):
                call.kwargs.setdefault("mask", [mask.tensor if mask else None for mask in masks])
            return masks[0]
        name = f"{layer.name}_mask"
        if layer.class_name == "Concatenate" and layer.settings.get("axis") in (1, -2):
            pairs = zip(inputs, masks, strict=True)
            each = [mask.tensor if mask else _all_steps(name, tensor) for tensor, mask in pairs]
            return _Mask(applied(new_op("Concatenate", name, axis=1), each))
        return _Mask(reduce(lambda a, b: applied(new_op("LogicalAnd", name), a, b), known))


def _after(layer: NewLayer, source: Any, mask: _Mask | None) -> _Mask | None:
    """`source` is the layer's input, if the outer model has it."""
    kind, name = layer.class_name, f"{layer.name}_mask"
    if layer.custom_name:
        return None
    if kind == "Embedding" and layer.settings.get("mask_zero") and source:
        return _Mask(applied(new_op("NotEqual", name), source, 0))
    if kind == "Masking" and source:
        differs = applied(new_op("NotEqual", name), source, layer.settings.get("mask_value", 0))
        return _Mask(_any(name, differs))
    if kind == "Sequential":
        for inner in layer.layers:
            if inner.class_name != "InputLayer":
                mask, source = _after(inner, source, mask), None
        return mask
    if kind == "TimeDistributed":
        if inner_mask := _after(layer.parts["layer"], source, mask):
            return inner_mask if mask else inner_mask._replace(is_nested=True)
        return _Mask(_any(name, mask.tensor)) if mask and mask.is_nested else mask
    if mask and layer.is_op:
        return _Mask(applied(new_op("Swapaxes", name, **layer.settings), mask.tensor))
    if re.fullmatch(_RECURRENT, kind):
        rnn = layer.parts.get("forward_layer", layer)
        return mask if rnn.settings.get("return_sequences") else None
    return mask if re.fullmatch(f"{_PASSING}|{_MERGING}", kind) else None


def _any(name: str, flags: Tensor) -> Tensor:
    return applied(new_op("Any", name, axis=-1), flags)


def _all_steps(name: str, tensor: Any) -> Tensor:
    return _any(name, applied(new_op("OnesLike", name, dtype="bool"), tensor))
