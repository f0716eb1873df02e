"""What keeps `keras.models.load_model` of Keras 3 from loading a sound model as it was."""

import re
from collections.abc import Iterator
from typing import Any

from tfckpt_formats.errors import some_of
from tfckpt_formats.keras_model.description import Function, KerasLayer, KerasModel, mapped

_SUFFIXES = {"hdf5": (".h5", ".hdf5"), "archive": (".keras",)}
_REMOVED_CLASSES = re.compile(
    r"CuDNN\w+|LocallyConnected\dD|TFOpLambda|SlicingOpLambda|TensorFlowOpLayer|AddLoss|AddMetric"
    r"|Random(Height|Width)|SyncBatchNormalization|ThresholdedReLU"
)
_REFUSED_SETTINGS = {
    r"(ConvLSTM\dD|GRU|LSTM|(Simple)?RNN)": "time_major",
    r"DepthwiseConv\dD|SeparableConv\dD|Conv\dDTranspose": "groups",
    r"SeparableConv\dD|DepthwiseConv\dD": "kernel_initializer",
    r"MultiHeadAttention": "query_shape",
    r"SpatialDropout\dD": "noise_shape",
}


def obstacles(model: KerasModel, file_name: str) -> list[str]:
    """Each is a clause, as for "since ...". A port to a new `.keras` mends them all."""
    if model.container == "SavedModel":
        return ["it no longer reads SavedModels"]
    if model.container not in _SUFFIXES:
        return []
    found = list(_of_file(model, file_name))
    if model.root.generation == 2 and model.container == "hdf5":
        found += [*_of_layers(model), *_of_training(model.training)]
    return found


def code_in(model: KerasModel) -> list[str]:
    """The layers whose Python code the user has to supply."""

    def has_code(layer: KerasLayer) -> bool:
        functions: list[Function] = []
        mapped(layer.settings, Function, functions.append)
        is_foreign = any(not each.module.startswith("keras") for each in functions)
        return bool(layer.custom_name) or is_foreign

    return [layer.name for layer in model.root.walk() if has_code(layer)]


def _of_file(model: KerasModel, name: str) -> Iterator[str]:
    if not name.endswith(_SUFFIXES[model.container]):
        kind = "an HDF5 file" if model.container == "hdf5" else "a zip archive"
        yield f"it goes by the suffix, and {kind} needs {_SUFFIXES[model.container][0]}"
    if model.root.generation == 1:
        yield "it does not know the layers of Keras 1"
    elif model.root.generation == 2 and model.container == "archive":
        yield "it does not know the classes of a .keras that Keras 2 saved"


def _of_layers(model: KerasModel) -> Iterator[str]:
    names_modules = bool(re.match(r"2\.(1[3-9]|[2-9]\d)", model.version))
    names_by_cause: dict[str, list[str]] = {}
    for layer in model.root.walk():
        for cause in () if layer.custom_name else _of_layer(layer, names_modules):
            names_by_cause.setdefault(cause, []).append(layer.name)
    return (f"{cause} ({some_of(names, 3)})" for cause, names in names_by_cause.items())


def _of_layer(layer: KerasLayer, names_modules: bool) -> Iterator[str]:
    settings = layer.settings
    if _REMOVED_CLASSES.fullmatch(layer.class_name):
        yield f"it has no {layer.class_name}"
    for classes, key in _REFUSED_SETTINGS.items():
        if key in settings and re.fullmatch(classes, layer.class_name):
            yield f"it refuses the setting {key}"
    initializers = (value for key, value in settings.items() if key.endswith("initializer"))
    if any(isinstance(each, dict) and "dtype" in _config_of(each) for each in initializers):
        yield "it refuses an initializer's dtype"
    if "/" in layer.name:
        yield "it allows no / in a name"
    if "hard_sigmoid" in (settings.get("activation"), settings.get("recurrent_activation")):
        yield "its hard_sigmoid has another slope"
    if layer.class_name == "Sequential" and layer.layers and _is_implied(layer.layers[0]):
        yield "it misreads the input shape of a model without an InputLayer"
    if layer.class_name == "TimeDistributed" and not names_modules:
        yield "it cannot find a wrapped layer's class"


def _is_implied(source: KerasLayer) -> bool:
    """Whether it stands for the shape that a model's first layer declares."""
    return source.settings.keys() == {"batch_input_shape", "dtype"} and bool(source.input_shape())


def _of_training(training: dict[str, Any]) -> Iterator[str]:
    loss, optimizer = training.get("loss"), training.get("optimizer_config")
    is_old = isinstance(optimizer, dict) and "lr" in _config_of(optimizer)
    is_old |= isinstance(loss, dict) and _config_of(loss).get("reduction") == "auto"
    if is_old:
        yield "it refuses the old settings of compile, unless you load with compile=False"


def _config_of(entry: dict[str, Any]) -> dict[str, Any]:
    return entry["config"] if isinstance(entry.get("config"), dict) else {}
