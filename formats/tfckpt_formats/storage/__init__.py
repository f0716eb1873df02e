"""Where bytes live. Formats see only `Location`, `File` and `Staging`.

Start at `interface.py`. `local.py`, `archives.py` and `remote/` implement it, and `location_of`
chooses among them.
"""

import os
import re
import sys
from collections.abc import Mapping
from typing import Any, TypeAlias

from tfckpt_formats.errors import WrongKindError
from tfckpt_formats.storage.interface import File, Location, MemoryFile, StagedFile, Staging
from tfckpt_formats.storage.local import LocalLocation

__all__ = [
    "MOST_HELD_FILES",
    "File",
    "Location",
    "MemoryFile",
    "PathLike",
    "StagedFile",
    "Staging",
    "StorageOptions",
    "is_url",
    "location_from_data",
    "location_of",
]

# Of one checkpoint. Past this, holding each open could use up a process's descriptors.
MOST_HELD_FILES = 64

PathLike: TypeAlias = str | bytes | os.PathLike[str]
StorageOptions: TypeAlias = Mapping[str, Any] | None


def is_url(path: str) -> bool:
    return re.match(r"[a-zA-Z][\w+.-]+(://|::)", path) is not None


def location_of(path: PathLike, storage_options: StorageOptions = None) -> Location:
    """The place that a user's path or URL names."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise WrongKindError(
            f"a {type(path).__name__} is not a path. Give a string, as in 'runs/model.ckpt'."
        )
    text = os.fsdecode(path)
    # A file's name may hold "::" too.
    if is_url(text) and "://" in text:
        return _location_of_url(text, dict(storage_options or {}))
    return LocalLocation(os.path.expanduser(text))


def location_from_data(data: Mapping[str, Any]) -> Location:
    """The place that `Location.as_data` described, in this release or an earlier one."""
    if "archive" in data:
        from tfckpt_formats.storage.archives import Archive, ArchiveLocation

        archive = Archive(location_from_data(data["container"]), data["archive"])
        return ArchiveLocation(archive, data["path"])
    if "url" in data:
        return location_of(data["url"], data["options"]).at(data["path"])
    return LocalLocation(data["path"])


def _location_of_url(text: str, options: dict[str, Any]) -> Location:
    from tfckpt_formats.storage.remote.urls import Url

    url = Url.parse(text)
    if url.scheme in ("file", "local") and not url.wrappers:
        return LocalLocation(os.path.expanduser(_path_in_file_url(text)))
    container = url.container or options.get("fo")
    if url.scheme in ("zip", "tar") and isinstance(container, str | os.PathLike):
        from tfckpt_formats.storage.archives import Archive, ArchiveLocation

        outer = {key: value for key, value in options.items() if key not in ("fo", "mode")}
        outer |= outer.pop("target_options", None) or {}
        if (protocol := outer.pop("target_protocol", None)) and not is_url(os.fspath(container)):
            container = f"{protocol}://{container}"
        return ArchiveLocation(Archive(location_of(container, outer), url.scheme), url.path)
    from tfckpt_formats.storage.remote.location import remote_location

    return remote_location(url, options)


def _path_in_file_url(url: str) -> str:
    """All that follows the scheme. As in TensorFlow and fsspec, `#`, `?` and `%` are plain text."""
    path = re.sub("^localhost/", "/", url.partition("://")[2])
    if sys.platform == "win32":
        return re.sub(
            "^/+(?=[A-Za-z]:|//[^/])", "", path
        )  # As in file:///C:/m or file://///host/m.
    return path
