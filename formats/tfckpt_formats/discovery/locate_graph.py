"""From whatever path a person has to a model's graph file, and from that to its checkpoint."""

import shlex
from contextlib import closing, suppress

from tfckpt_formats.discovery.locate import Found, entered, locate, saved_as
from tfckpt_formats.errors import (
    InvalidArgumentError,
    MissingFileError,
    UnsupportedError,
    option,
    some_of,
    suggest,
)
from tfckpt_formats.keras_model.read import naming
from tfckpt_formats.storage import Location

MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_NO_GRAPHS = ("keras_metadata.pb", "fingerprint.pb", "tfhub_module.pb")
_FOLDER_DEPTH = 4  # Of folders around a model, as in export/serving/1646034756.


def variables_prefix(folder: Location) -> Location:
    return folder.child("variables/variables")


def find_graph_file(path: Location) -> Location:
    path = entered(path)
    if path.name in _NO_GRAPHS:
        path = path.parent
    if path.is_file() and path.name.lower().endswith((".meta", ".pb", ".pbtxt")):
        return path
    if path.kind() == "folder" and (found := _in_folder(path, 0)):
        return found
    if path.plus(".meta").is_file():
        return path.plus(".meta")
    try:
        checkpoint = locate(path)
    except UnsupportedError:
        return path  # No checkpoint, so perhaps a graph under an unusual name.
    except MissingFileError:
        hint = "" if path.kind() else suggest(path.name, path.parent.names())
        raise MissingFileError(
            f"{path}: there is no SavedModel, .meta file or frozen graph here.{hint}"
        ) from None
    if found := _graph_of(checkpoint):
        return found
    if _is_keras_model(checkpoint):
        raise MissingFileError(
            f"{checkpoint.location}: this is a Keras model, which has layers and no graph, so only "
            f"Keras runs it. {port_to_keras(checkpoint.location)} writes a file that Keras 3 loads."
        )
    if checkpoint.kind.is_converted:
        raise UnsupportedError(
            f"{checkpoint.location}: tfckpt reads the weights of {checkpoint.format} models, and "
            "does not run their graphs. Give the SavedModel or graph that it was converted from."
        )
    raise MissingFileError(
        f"{checkpoint.location}: this holds weights, but no graph to run. That is a .meta file "
        "beside a TF1 checkpoint, or else a SavedModel, which the training code has to export."
    )


def port_to_keras(model: Location) -> str:
    """How its user would port a model to Keras 3, for a message."""
    new = "new.keras" if model.name == "model.keras" else "model.keras"
    return option(
        f"`tfckpt port {shlex.quote(str(model))} {new} --to keras3`",
        f'tfckpt.port({str(model)!r}, "{new}", to="keras3")',
    )


def _is_keras_model(found: Found) -> bool:
    if not found.kind.describing:
        return False
    with closing(found.open_sound()) as checkpoint, naming(checkpoint.path):
        return found.kind.keras_model(checkpoint) is not None


def _in_folder(folder: Location, depth: int) -> Location | None:
    names = folder.names()
    if found := next(filter(Location.is_file, map(folder.child, MODEL_FILES)), None):
        return found
    if "saved_model.cpb" in names:
        raise UnsupportedError(
            f"{folder}: this SavedModel is chunked (.cpb), which is not supported"
        )
    names = [name for name in names if not name.startswith((".", "__")) and name not in _NO_GRAPHS]
    if metas := [name for name in names if name.endswith(".meta")]:
        with suppress(MissingFileError):
            if found := _graph_of(locate(folder)):
                return found
        return _only(folder, [folder.child(name) for name in metas])
    graphs = [name for name in names if name.lower().endswith(".pb")]
    graphs = graphs or [name for name in names if name.lower().endswith(".pbtxt")]
    if graphs or depth >= _FOLDER_DEPTH:
        return _only(folder, [folder.child(name) for name in graphs])
    below = [child for child in map(folder.child, names) if child.kind() == "folder"]
    if below and all(child.name.isdecimal() for child in below):  # Versions of an export.
        below = [max(below, key=lambda child: int(child.name))]
    return _only(folder, [found for child in below if (found := _in_folder(child, depth + 1))])


def _only(folder: Location, graphs: list[Location]) -> Location | None:
    if graphs[1:]:
        names = some_of(map(str, graphs), 20)
        raise InvalidArgumentError(f"{folder}: this is ambiguous. Name one of the graphs {names}.")
    return graphs[0] if graphs else None


def _graph_of(checkpoint: Found) -> Location | None:
    location = checkpoint.location
    places = [location.sibling(f"{checkpoint.stem}.meta")]
    if location.name == "variables":
        places += map(location.parent.sibling, MODEL_FILES)
    return next(filter(Location.is_file, places), None)


def checkpoint_beside(graph_file: Location) -> Found | None:
    if graph_file.name.endswith(".meta"):
        with suppress(MissingFileError):
            return locate(graph_file)
        return None
    if graph_file.name in MODEL_FILES:
        return saved_as(variables_prefix(graph_file.parent))
    if graph_file.name == "graph.pbtxt":  # An Estimator leaves it in its training folder.
        with suppress(MissingFileError):
            found = locate(graph_file.parent)
            return found if found.kind.is_tensorflow else None
    return None
