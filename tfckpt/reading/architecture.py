"""The Keras model that a checkpoint's weights belong to, where its files describe one."""

from tfckpt.reading.training_folder import saved_model_of
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.keras_model.description import KerasModel
from tfckpt_formats.keras_model.read import read_keras_model
from tfckpt_formats.storage import Location


def describing_folder(checkpoint: Checkpoint, prefix: Location | None) -> Location | None:
    """The SavedModel whose notes on the object graph's nodes hold for this checkpoint."""
    # An edit, which has no fingerprint, may have renumbered the nodes.
    if prefix and checkpoint.fingerprint is not None and checkpoint.object_graph:
        return saved_model_of(prefix)
    return None


def keras_model_of(checkpoint: Checkpoint, prefix: Location | None) -> KerasModel | None:
    return read_keras_model(checkpoint, describing_folder(checkpoint, prefix))
