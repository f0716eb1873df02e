"""The other files that a file names. They must lie in its folder."""

import os
import posixpath
import re

from tfckpt_formats.errors import UnsupportedError
from tfckpt_formats.storage import Location
from tfckpt_formats.storage.local import LocalLocation


def stays_inside(name: str) -> bool:
    """Judged on the name alone, since model caches are made of symbolic links."""
    parts = re.split(r"[/\\]", name)
    return all(parts) and ".." not in parts and not re.search(r"^\w:|::|\0", name)


def raw_file_beside(model: Location, name: str) -> Location:
    """Any file at all would pass as bare numbers, so a link must not lead away either."""
    if stays_inside(name):
        location = model.sibling(posixpath.normpath(name.replace("\\", "/")))
        if not _links_away(location, model):
            return location
    raise UnsupportedError(
        f"{model}: it keeps weights in {name!r}, which leads outside its folder. "
        "Put the file itself beside the model, and name it by a relative path."
    )


def _links_away(location: Location, model: Location) -> bool:
    """In a model cache both are links, to files of one folder."""
    if not (isinstance(location, LocalLocation) and isinstance(model, LocalLocation)):
        return False
    path, real = model.system_path, os.path.realpath
    folders = real(os.path.dirname(path) or "."), os.path.dirname(real(path))
    return not real(location.system_path).startswith(tuple(os.path.join(f, "") for f in folders))
