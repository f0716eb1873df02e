"""The new model as the `config.json` of a `.keras` file."""

from collections import defaultdict
from functools import partial
from typing import Any

from tfckpt.porting.to_keras_model.new_layers import NewLayer, Tensor
from tfckpt_formats.keras_model.description import Call, Function, Output, mapped

_KEYS_OF_PARTS = {"forward_layer": "layer"}


class ConfigWriter:
    def __init__(self) -> None:
        self.references: dict[str, str] = {}  # What `custom_objects` must fill: name, and kind.

    def entry(self, layer: NewLayer) -> dict[str, Any]:
        config = {"name": layer.name.replace("/", "_")}
        for key, value in layer.settings.items():
            config[key] = mapped(value, Function, partial(self._function, layer, key))
        entry = _entry(layer.module, layer.class_name, config)
        if layer.custom_name:
            self.references[layer.custom_name] = "class"
            entry |= {"module": None, "registered_name": layer.custom_name}
        if layer.built_shape:
            entry["build_config"] = {"input_shape": layer.built_shape}
        parts: dict[str, Any] = {
            _KEYS_OF_PARTS.get(edge, edge): self.entry(p) for edge, p in layer.parts.items()
        }
        if layer.class_name == "Functional" and layer.wiring:
            parts |= self._functional(layer)
        elif layer.wiring:
            parts["layers"], shape = self._sequential(layer)
            entry |= {"build_config": {"input_shape": shape}} if shape else {}
        elif layer.layers:
            parts["cells"] = [self.entry(cell) for cell in layer.layers]
        entry["config"] = config | parts
        return entry

    def _function(self, layer: NewLayer, key: str, function: Function) -> dict[str, Any]:
        if function.module.startswith("keras.") and function.name:
            return _entry(function.module, "function", function.name)
        name = function.name or (layer.name if key == "function" else f"{layer.name}_{key}")
        self.references[name] = "function"
        return _entry(None, "function", name)

    def _sequential(self, model: NewLayer) -> tuple[Any, Any]:
        """Its layers, and the shape of its input. With no shape, the first call builds it."""
        shape = model.layers[0].input_shape()
        listed = [layer for layer in model.layers if shape or layer.class_name != "InputLayer"]
        return [self.entry(layer) for layer in listed], shape

    def _functional(self, model: NewLayer) -> dict[str, Any]:
        wiring = model.wiring
        assert wiring
        calls: defaultdict[NewLayer, list[Call[NewLayer]]] = defaultdict(list)
        numbers = {}
        for call in wiring.calls:
            numbers[call] = len(calls[call.layer])
            calls[call.layer].append(call)

        def history(tensor: Tensor) -> list[Any]:
            return [tensor.call.layer.name, numbers[tensor.call], tensor.index]

        def end(tensor: Tensor) -> list[Any]:
            """Only here does Keras count the calls of a nested Functional model from 1."""
            name, number, index = history(tensor)
            return [name, number + (tensor.call.layer.class_name == "Functional"), index]

        def node(call: Call[NewLayer]) -> Any:
            arguments = {"args": call.args, "kwargs": call.kwargs}
            return mapped(arguments, Output, lambda tensor: _tensor(history(tensor)))

        entries = [
            self.entry(layer)
            | {"name": layer.name, "inbound_nodes": [node(c) for c in calls[layer] if c.inputs()]}
            for layer in model.layers
        ]
        return {
            "layers": entries,
            "input_layers": mapped(wiring.inputs, Output, end),
            "output_layers": mapped(wiring.outputs, Output, end),
        }


def _entry(module: str | None, class_name: str, config: Any) -> dict[str, Any]:
    return {"module": module, "class_name": class_name, "config": config, "registered_name": None}


def _tensor(history: list[Any]) -> dict[str, Any]:
    """Keras replaces it by the tensor that its history names, so shape and dtype go unused."""
    config = {"shape": [], "dtype": "float32", "keras_history": history}
    return {"class_name": "__keras_tensor__", "config": config}
