"""From the path that a person gave for an output to the one that its format is written at."""

import os
import re

from tfckpt_formats.discovery.letter_case import as_stored
from tfckpt_formats.discovery.locate import is_saved_model
from tfckpt_formats.discovery.state_file import STATE_FILE
from tfckpt_formats.errors import InvalidArgumentError
from tfckpt_formats.registry import Format
from tfckpt_formats.storage import Location
from tfckpt_formats.v2 import INDEX_SUFFIX, prefix_of_member

_USUAL_OF_A_PREFIX = re.compile(
    r"ckp|chk|cpkt|checkpoint|model|weights|tf(learn|l)?$|v\d|step|epoch"
)


def normalised_target(target: Location, format: Format) -> Location:
    """A bundle may be named by one of its files or by its SavedModel, as for reading."""
    target.require_valid_name()
    target = as_stored(target)
    if format.is_bundle:
        if (prefix := prefix_of_member(target.name)) is not None:
            return as_stored(target.sibling(prefix))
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
    name = os.path.normcase(target.name) if target.is_local else target.name
    if format.is_tensorflow and name == STATE_FILE:
        raise InvalidArgumentError(f"{target}: this is the state file's name. Choose another.")
    return target


def notes_on_suffix(target: Location, format: Format) -> list[str]:
    """With no format asked for, an unknown suffix gives a bundle, which may surprise."""
    suffix = re.search(r"\.([a-z][a-z0-9]*)$", target.name.lower())
    if not format.is_bundle or suffix is None or _USUAL_OF_A_PREFIX.match(suffix[1]):
        return []
    return [
        f"tfckpt writes no {suffix[0]} files, so this is a TensorFlow V2 checkpoint: "
        f"{target.name}{INDEX_SUFFIX} and its data files. For one file, end the name in "
        ".safetensors, .npz, .h5 or .pt."
    ]
