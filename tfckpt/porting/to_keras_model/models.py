"""Following an old model's calls, and making the new model's."""

import re
from typing import Any

from tfckpt.porting.ledger import Plan
from tfckpt.porting.to_keras_model.layers import LayerPorter
from tfckpt.porting.to_keras_model.masks import Masks
from tfckpt.porting.to_keras_model.new_layers import NewLayer, Replacement, Tensor, constant
from tfckpt.porting.to_keras_model.op_nodes import as_function
from tfckpt.porting.to_keras_model.ops import ported_op
from tfckpt.porting.to_keras_model.order import calls_in_order, layers_in_order
from tfckpt_formats.keras_model.description import (
    Call,
    KerasLayer,
    Output,
    Wiring,
    mapped,
    outputs_in,
)

_RECURRENT = re.compile(r"GRU|LSTM|(Simple)?RNN|ConvLSTM\dD|Bidirectional")
_TENSORFLOW_OPS = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")
# Keras 3 keeps its ops in these modules, which an HDF5 file does not name. The rest are NumPy's.
_OP_MODULES = {
    "core": r"Cast|ConvertToTensor|SaturateCast|Slice(Update)?|StopGradient|Unstack",
    "image": r"ExtractPatches|Resize|RGBToGrayscale",
    "linalg": r"Norm",
    "math": r"Erf|Logsumexp|Rsqrt|TopK",
    "nn": r"Elu|Gelu|Hard\w+|(Leaky)?Relu6?|(Log)?(Sigmoid|Softmax)|Normalize|OneHot|Selu|Silu"
    r"|Softplus|Softsign",
}


class ModelPorter:
    def __init__(self, plan: Plan, backend: str) -> None:
        self.layers = LayerPorter(plan, backend, self.port)

    def port(self, old: KerasLayer) -> NewLayer:
        assert old.wiring
        graph = _Graph(self.layers)
        for call in calls_in_order(old.wiring):
            graph.add(call)
        wiring: Wiring[NewLayer] = Wiring(
            [], graph.new(old.wiring.inputs), graph.new(old.wiring.outputs)
        )
        wiring.calls = calls_in_order(wiring)
        is_sequential = old.class_name == "Sequential" and not graph.needs_wiring()
        settings = {"trainable": old.settings.get("trainable") is not False}
        new = NewLayer(old.name, "Sequential", settings, module="keras", wiring=wiring)
        if is_sequential:
            new.layers = [call.layer for call in wiring.calls if not call.layer.is_op]
        else:
            new.class_name, new.module = "Functional", "keras.src.models.functional"
            new.layers = layers_in_order(wiring)
            if old.class_name == "Sequential":
                new.notes.append(
                    "it is now Functional, since a Sequential would compute otherwise."
                )
        _name_uniquely(new.layers)
        return new


class _Graph:
    """The calls of one new model. A layer that it shares with another model is copied."""

    def __init__(self, layers: LayerPorter) -> None:
        self._layers, self._masks = layers, Masks()
        self._replacements: dict[KerasLayer, Replacement] = {}
        self._ends: dict[Call[KerasLayer], tuple[Tensor, Call[NewLayer]]] = {}

    def needs_wiring(self) -> bool:
        """Whether a list of its layers would not say it all."""
        steps = (step for made in self._replacements.values() for step in made.steps)
        return self._masks.are_needed or any(step.is_op for step in steps)

    def new(self, value: Any) -> Any:
        """A value with the new model's tensors in place of the old one's."""

        def tensor(old: Output[KerasLayer]) -> Tensor:
            first, main = self._ends[old.call]
            return Output(main, old.index) if old.index else first

        return mapped(value, Output, tensor)

    def add(self, call: Call[KerasLayer]) -> None:
        old, args, kwargs = call.layer, self.new(call.args), self.new(call.kwargs)
        if old.class_name == "InputLayer":
            end = Output(Call(_input(old)))
        elif old.is_op:
            end = Output(Call(_keras_op(old), args, kwargs))
        elif old.class_name in _TENSORFLOW_OPS and not old.custom_name:
            end = _tensorflow_op(old, args, kwargs)
        else:
            self._add_layer(call, args, kwargs)
            return
        self._ends[call] = end, end.call

    def _add_layer(self, call: Call[KerasLayer], args: list[Any], kwargs: dict[str, Any]) -> None:
        old = call.layer
        if not call.inputs():
            raise old.corrupt("has no input")
        if old not in self._replacements:
            shape = call.inputs()[0].call.layer.input_shape()
            is_first = call.inputs()[0].call.layer.class_name == "InputLayer"
            self._replacements[old] = self._layers.replacement(old, shape if is_first else None)
        made = self._replacements[old]
        if old.generation < 3:
            args, kwargs = _new_arguments(old, made.main, args[0], kwargs)

        def called(layer: NewLayer, args: list[Any], kwargs: dict[str, Any]) -> Tensor:
            new = Call(layer, args, kwargs)
            if old.generation < 3:
                self._masks.follow(new)
            return Output(new)

        for step in made.before:
            args[0] = called(step, args[:1], {})
        end = main = called(made.main, args, kwargs)
        for step in made.after:
            end = called(step, [end], {})
        self._ends[call] = end, main.call


def _input(old: KerasLayer) -> NewLayer:
    dtype = old.settings.get("input_dtype", old.settings.get("dtype"))
    settings: dict[str, Any] = {
        "batch_shape": old.input_shape(),
        "dtype": dtype if isinstance(dtype, str) else "float32",
    }
    settings |= {key: True for key in ("sparse", "ragged", "optional") if old.settings.get(key)}
    return NewLayer(old.name, "InputLayer", settings)


def _keras_op(old: KerasLayer) -> NewLayer:
    known = (name for name, classes in _OP_MODULES.items() if re.fullmatch(classes, old.class_name))
    module = old.module or f"keras.src.ops.{next(known, 'numpy')}"
    return NewLayer(old.name, old.class_name, dict(old.settings), module=module, is_op=True)


def _tensorflow_op(old: KerasLayer, args: list[Any], kwargs: dict[str, Any]) -> Tensor:
    if not outputs_in([args, kwargs]):
        raise old.corrupt("has no input")
    function = old.setting("function", str, "")
    if old.class_name == "TensorFlowOpLayer":
        function, args, kwargs = as_function(old, [args, kwargs])
    return ported_op(function, old.name, args, kwargs)


def _new_arguments(
    old: KerasLayer, new: NewLayer, first: Any, kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    kwargs = {key: value for key, value in kwargs.items() if value is not None}
    if old.custom_name or new.custom_name:
        return [first], kwargs
    if isinstance(first, list) and _RECURRENT.fullmatch(new.class_name):
        first, kwargs["initial_state"] = first[0], first[1:]
    elif isinstance(first, list):
        first = [constant(each, "__tensor__") for each in first]
    if old.settings.get("causal"):
        kwargs["use_causal_mask"] = True
    if "attention_mask" in kwargs:
        kwargs["attention_mask"] = constant(kwargs["attention_mask"], "__tensor__")
    return [first], kwargs


def _name_uniquely(layers: list[NewLayer]) -> None:
    """Keras 3 allows no slash in a name. The old layers choose first, and then the new steps."""
    taken: set[str] = set()
    counts: dict[str, int] = {}
    for layer in sorted(layers, key=lambda layer: (layer.is_op, "/" in layer.name)):
        if "/" in layer.name and not layer.is_op:
            layer.notes.append("Keras 3 allows no slash in a name, so it became an underscore.")
        stem = layer.name = layer.name.replace("/", "_")
        while layer.name in taken:
            counts[stem] = counts.get(stem, 0) + 1
            layer.name = f"{stem}_{counts[stem]}"
        taken.add(layer.name)
