"""`architecture`: the layers of a Keras model, as its own file describes them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tfckpt.reading.architecture import keras_model_of
from tfckpt.support.results import ByName
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.discovery.locate import locate
from tfckpt_formats.errors import NotFoundError
from tfckpt_formats.keras_model.description import Function, KerasLayer, mapped
from tfckpt_formats.storage import PathLike, StorageOptions, location_of


@dataclass(frozen=True)
class LayerDescription:
    """One layer of an `Architecture`.

    Attributes:
        name: Its name, after those of the models and wrappers that it is in.
        class_name: Its class, such as "Dense".
        custom: Whether that class is not one of Keras's own.
        inputs: The names of the layers whose outputs it takes.
        settings: Its config. Of a Python function there is only the name.
        weights: The key of each of its own tensors, by role.
        parameters: How many numbers those hold.

    Example:
        >>> layer = tfckpt.architecture("sample_checkpoints/saved_model")["hidden"]
        >>> layer.class_name, layer.inputs, layer.settings["units"], layer.parameters
        ('Dense', ['text'], 32, 544)
    """

    name: str
    class_name: str
    custom: bool
    inputs: list[str]
    settings: dict[str, Any]
    weights: dict[str, str]
    parameters: int


@dataclass(frozen=True, repr=False)
class Architecture(ByName[LayerDescription]):
    """A Keras model's layers. `result[name]` gives the `LayerDescription` of one.

    Attributes:
        path: The checkpoint that holds the weights.
        name: The model's name.
        class_name: "Sequential", "Functional", or the class that its author wrote.
        keras_version: Of the Keras that saved it, if the file says so.
        layers: All of them, each model and wrapper before what is in it.

    Example:
        >>> list(tfckpt.architecture("sample_checkpoints/saved_model"))
        ['ids', 'embedding', 'text', 'hidden', 'logits']
    """

    path: str
    name: str
    class_name: str
    keras_version: str
    layers: list[LayerDescription]

    _absent = "the model has no layer {!r}."

    def _rows_by_name(self) -> dict[str, LayerDescription]:
        return {layer.name: layer for layer in self.layers}


def architecture(path: PathLike, *, storage_options: StorageOptions = None) -> Architecture:
    """Read the layers of a Keras model, without Keras and without running any of its code.

    Args:
        path: A whole-model `.h5`, a `.keras`, a Keras 2 SavedModel, or a TF.js layers model.
        storage_options: Settings for the store behind a URL, such as credentials.

    Returns:
        An `Architecture`, with each layer's class, inputs, settings and weights.

    Raises:
        NotFoundError: There is nothing at `path`, or only weights.
        DataLossError: The description does not fit the weights.

    Example:
        >>> tfckpt.architecture("sample_checkpoints/saved_model").class_name
        'Sequential'
    """
    found = locate(location_of(path, storage_options))
    checkpoint = found.open_sound()
    try:
        model = keras_model_of(checkpoint, found.location)
    finally:
        checkpoint.close()
    if model is None:
        raise NotFoundError(
            f"{checkpoint.path}: it describes no Keras model. Only a whole-model .h5, a .keras "
            "and a SavedModel of Keras 2 do."
        )
    root = model.root
    layers = list(_inside(root, "", checkpoint)) or [_row(root, root.name, [], checkpoint)]
    return Architecture(checkpoint.path, root.name, root.class_name, model.version, layers)


def _inside(holder: KerasLayer, prefix: str, checkpoint: Checkpoint) -> Iterator[LayerDescription]:
    sources: dict[KerasLayer, list[str]] = {}
    for call in holder.wiring.calls if holder.wiring else ():
        names = (prefix + tensor.call.layer.name for tensor in call.inputs())
        sources.setdefault(call.layer, []).extend(names)
    for layer in holder.inner():
        name = prefix + layer.name
        yield _row(layer, name, sources.get(layer, []), checkpoint)
        yield from _inside(layer, f"{name}/", checkpoint)


def _row(
    layer: KerasLayer, name: str, inputs: list[str], checkpoint: Checkpoint
) -> LayerDescription:
    settings = mapped(layer.settings, Function, lambda function: function.name or "<lambda>")
    size = sum(checkpoint.tensors[key].size for key in layer.weights.values())
    return LayerDescription(
        name, layer.class_name, bool(layer.custom_name), inputs, settings, layer.weights, size
    )
