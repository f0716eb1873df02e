"""Writing a model again: its own files as they were, and its variables as they are."""

from __future__ import annotations

from collections.abc import Iterator

from tfckpt.eager.checkpoint_variables import Variables
from tfckpt.eager.core.asset_files import Assets
from tfckpt.reading.from_arrays import stored_tensor
from tfckpt.reading.keep_layout import in_layout_of
from tfckpt.writing.model_files import copy_file, refresh_fingerprint
from tfckpt.writing.save import Destination
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.discovery.locate_graph import MODEL_FILES, variables_prefix
from tfckpt_formats.errors import AlreadyExistsError, InvalidArgumentError, UnsupportedError
from tfckpt_formats.graphs.parsing import MAX_FILE_BYTES
from tfckpt_formats.registry import BUNDLE
from tfckpt_formats.storage import Location, PathLike, StorageOptions, location_of

_COMPANIONS = ("assets", "assets.extra", "keras_metadata.pb", "fingerprint.pb")
_MOST_DEPTH = 16  # Of folders of assets. A link can lead back up.


def save_model(
    graph_file: Location, variables: Variables, path: PathLike, storage_options: StorageOptions
) -> str:
    target = location_of(path, storage_options)
    copies = []
    if graph_file.name in MODEL_FILES:
        if target.is_file():
            raise InvalidArgumentError(f"{target}: a SavedModel is a folder, and this is a file")
        new_graph, prefix = target.child(graph_file.name), variables_prefix(target)
        rivals = [target.child(name) for name in MODEL_FILES]
        copies = [name for top in _COMPANIONS for name in _files(graph_file, top, 0)]
    elif variables.checkpoint:
        prefix = target.sibling(target.name.removesuffix(".meta"))
        new_graph = prefix.plus(".meta")
        rivals = [new_graph]
    else:
        raise UnsupportedError(f"{graph_file}: it has no variables to save. Copy the file itself.")
    _require_no_other_model(graph_file, rivals)

    destination = Destination(prefix, BUNDLE.name)
    if variables.checkpoint:
        destination.write(_with_values(variables.checkpoint, variables), overwrite=True)
    for name in copies:
        copy_file(graph_file.sibling(name), target.child(name), sync=True)
    # Last, so that a folder is a model only once it is whole.
    copy_file(graph_file, new_graph, sync=True)
    refresh_fingerprint(prefix, sync=True)
    return str(target if graph_file.name in MODEL_FILES else new_graph)


def _require_no_other_model(graph_file: Location, rivals: list[Location]) -> None:
    """A graph and its variables cannot be replaced in one step; the variables alone can."""
    for rival in filter(Location.is_file, rivals):
        if rival.read_bytes(MAX_FILE_BYTES) != graph_file.read_bytes(MAX_FILE_BYTES):
            raise AlreadyExistsError(
                f"{rival}: another model is here. Remove it, or save elsewhere."
            )


def _with_values(source: Checkpoint, variables: Variables) -> Checkpoint:
    """What no variable holds, such as a table or the object graph, stays as it was."""
    changed = {
        key: in_layout_of(source.tensor(key), stored_tensor(key, variable))
        for key, variable in variables.items()
    }
    return source.holding((source.tensors | changed).values())


def _files(graph_file: Location, name: str, depth: int) -> Iterator[str]:
    found = graph_file.sibling(name)
    if found.kind() and not Assets(graph_file).holds(found):
        raise UnsupportedError(f"{found}: this link leads out of the model. Put the file there.")
    if found.is_file():
        yield name
    elif depth < _MOST_DEPTH:
        for inner in found.names():
            yield from _files(graph_file, f"{name}/{inner}", depth + 1)
