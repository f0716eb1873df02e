"""From the path that a person gave for an output to the one that its format is written at."""

import os
from collections.abc import Iterable

from tfckpt_formats.discovery.locate import Found, is_saved_model
from tfckpt_formats.discovery.state_file import STATE_FILE
from tfckpt_formats.errors import InvalidArgumentError
from tfckpt_formats.registry import Format
from tfckpt_formats.storage import File, Location
from tfckpt_formats.v1 import SHARD_NAME
from tfckpt_formats.v2 import INDEX_SUFFIX, prefix_of_member


def normalised_target(target: Location, format: Format) -> Location:
    """A bundle may be named by one of its files or by its SavedModel, as for reading."""
    if format.is_bundle:
        if (prefix := prefix_of_member(target.name)) is not None:
            return target.sibling(prefix)
        if target.path.endswith("/./"):
            return target
        if target.kind() == "folder" and is_saved_model(target):
            return target.child("variables/variables")
    if not target.name or target.kind() == "folder":
        example = target.child("model" + (format.suffixes or (".ckpt",))[0])
        raise InvalidArgumentError(
            f"{target}: this is a folder. Give a name in it, as in {example}"
        )
    if not format.is_tensorflow and target.plus(INDEX_SUFFIX).is_file():
        raise InvalidArgumentError(
            f"{target}: a V2 checkpoint has this prefix, and would be opened in place of the new "
            "file. Choose another name."
        )
    if format.is_tensorflow and target.name == STATE_FILE:
        raise InvalidArgumentError(f"{target}: this is the state file's name. Choose another.")
    return target


def would_replace(target: Location, found: Found, files: Iterable[File] = ()) -> bool:
    """Whether a write could replace a file of a checkpoint. `files` are those that it has open."""
    places = [found.location, found.location.plus(INDEX_SUFFIX)]
    if found.location.is_local:
        places += (found.location.at(file.path) for file in files)
    return _identity(target) in map(_identity, places)


def _identity(location: Location) -> str:
    """What all the files of one checkpoint have in common, through links and letter case too."""
    path = os.path.realpath(location.path) if location.is_local else str(location)
    shards = SHARD_NAME.fullmatch(path)
    return (prefix_of_member(path) or (shards["stem"] if shards else path)).casefold()
