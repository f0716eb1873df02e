"""Finding the model that a checkpoint's weights belong to, in its file or beside it."""

from collections.abc import Iterator
from contextlib import contextmanager

from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.errors import LimitError
from tfckpt_formats.faults import Fault, MalformedError
from tfckpt_formats.keras_model import vocabularies
from tfckpt_formats.keras_model.configs import object_at, parse
from tfckpt_formats.keras_model.description import KerasModel
from tfckpt_formats.keras_model.saved_model import WeightFinder, read_keras_objects
from tfckpt_formats.keras_model.standard_layers import lacks_vocabulary
from tfckpt_formats.registry import format_of
from tfckpt_formats.storage import Location


def read_keras_model(checkpoint: Checkpoint, saved_model: Location | None) -> KerasModel | None:
    """None if there are only weights. `saved_model` is the folder that they lie in, if any."""
    with naming(checkpoint.path):
        if saved_model:
            return _of_saved_model(checkpoint, saved_model)
        return format_of(checkpoint).keras_model(checkpoint)


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Name the file in what is found wrong with a description."""
    try:
        yield
    except MalformedError as error:
        cause = f"Keras's description of the model does not hold: {error}"
        remedy = "Use the file as it was saved, or port its weights alone to a template"
        raise Fault("keras-config", path, cause, remedy=remedy).error() from None
    except LimitError as error:
        raise LimitError(f"{path}: {error}") from None


def _of_saved_model(checkpoint: Checkpoint, folder: Location) -> KerasModel | None:
    objects, graph = read_keras_objects(folder), checkpoint.object_graph
    if 0 not in objects or graph is None or not graph.nodes:
        return None
    stored = objects[0].stored
    model = parse(stored | {"config": object_at(stored, "config")}, generation=2)
    WeightFinder(checkpoint, graph, objects).share_out(model, 0)
    tables = vocabularies.SavedTables(folder, checkpoint)
    for layer in filter(lacks_vocabulary, model.walk()):
        layer.settings["vocabulary"] = tables.vocabulary(layer)
    version, training = str(stored.get("keras_version", "")), object_at(stored, "training_config")
    return KerasModel(model, "SavedModel", version, "tensorflow", training)
