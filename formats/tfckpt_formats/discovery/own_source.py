"""Whether an output would take the place of what it is made from."""

import os
from collections.abc import Iterable, Iterator

from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.discovery.locate import Found, locate
from tfckpt_formats.discovery.locate_graph import find_graph_file
from tfckpt_formats.errors import CheckpointError, InvalidArgumentError
from tfckpt_formats.registry import Format
from tfckpt_formats.storage import File, Location, is_url, location_of
from tfckpt_formats.v1 import SHARD_NAME
from tfckpt_formats.v2 import INDEX_SUFFIX, prefix_of_member


def would_replace(target: Location, found: Found, files: Iterable[File] = ()) -> bool:
    """Whether a write could replace a file of a checkpoint. `files` are those that it has open."""
    places = [found.location, found.location.plus(INDEX_SUFFIX)]
    if found.location.is_local:
        places += (found.location.at(file.path) for file in files)
    return _identity(target) in map(_identity, places)


def require_source_survives(target: Location, format: Format | None, source: Checkpoint) -> None:
    """Refuse to replace a file of the source, unless by the checkpoint itself in the same form.

    `format` is None for an output that is no checkpoint. V1 and V2 count as one form.
    """
    if not source.format or not target.is_file():
        return
    places = {_identity(location_of(p)) for p in _local_paths(source)} | {source.path.casefold()}
    try:
        found = locate(target)  # A .meta, a state file or an archive leads to it too.
    except CheckpointError:
        found = None
    if places.isdisjoint(map(_identity, [target, found.location] if found else [target])):
        return
    if format and found and _is_same_form(found, format, source):
        return
    raise InvalidArgumentError(
        f"{target}: this would replace a file of the source, {source.path}, with something else. "
        "Write to another name."
    )


def _local_paths(source: Checkpoint) -> Iterator[str]:
    for path in (source.path, *(file.path for file in source.files)):
        outermost = path.rpartition("::")[2] if is_url(path) else path  # zip://member::archive
        if not is_url(outermost):
            yield outermost


def _is_same_form(found: Found, format: Format, source: Checkpoint) -> bool:
    if format.is_tensorflow:
        return found.kind.is_tensorflow
    return format.name == (found.format if found.kind.writing else source.format)


def require_model_survives(target: Location, graph_file: str) -> None:
    """Refuse to replace a model's graph or its variables with what was computed from them."""
    if not any(place.kind() for place in (target, target.plus(INDEX_SUFFIX))):
        return
    try:
        there = find_graph_file(target)
    except CheckpointError:
        return
    if str(there) == graph_file or (
        there.is_local and _identity(there) == _identity(there.at(graph_file))
    ):
        raise InvalidArgumentError(
            f"{target}: this would replace a part of the model, {graph_file}. "
            "Write to another name."
        )


def _identity(location: Location) -> str:
    """What all the files of one checkpoint have in common, through links and letter case too."""
    path = os.path.realpath(location.path) if location.is_local else str(location)
    shards = SHARD_NAME.fullmatch(path)
    return (prefix_of_member(path) or (shards["stem"] if shards else path)).casefold()
