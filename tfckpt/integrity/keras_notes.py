"""Whether Keras 3 will load a file that is sound, and what to do if not."""

from tfckpt.reading.architecture import describing_folder, keras_model_of
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.discovery.locate_graph import port_to_keras
from tfckpt_formats.errors import DataLossError, LimitError, some_of
from tfckpt_formats.keras_model.obstacles import code_in, obstacles
from tfckpt_formats.storage import Location


def keras_notes(checkpoint: Checkpoint, place: Location) -> list[str]:
    try:
        model = keras_model_of(checkpoint, place)
    except (DataLossError, LimitError) as error:
        return [f"Keras will not load it: {error}"]
    if model is None:
        return []
    command, notes = port_to_keras(describing_folder(checkpoint, place) or place), []
    if model.container == "SavedModel" and not model.root.wiring:
        return []  # Only its own code makes a Keras model of it, in any version.
    if causes := obstacles(model, place.name):
        notes.append(
            f"Keras 3 will not load this model as it was, since {'; '.join(causes)}. "
            f"{command} writes a file that it loads."
        )
    if layers := code_in(model):
        notes.append(
            f"Keras loads this model only with the Python code of {some_of(layers, 3)}. "
            f"{command} writes a file for custom_objects to fill, with no stored bytecode."
        )
    return notes
