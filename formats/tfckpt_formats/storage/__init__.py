"""Where bytes live. Formats see only `Location`, `File` and `Staging`."""

import os
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from tfckpt_formats.storage.interface import File, Location, MemoryFile, StagedFile, Staging
from tfckpt_formats.storage.local import LocalLocation

__all__ = [
    "File",
    "Location",
    "MemoryFile",
    "PathLike",
    "StagedFile",
    "Staging",
    "StorageOptions",
    "is_url",
    "location_of",
]

PathLike: TypeAlias = str | bytes | os.PathLike[str]
StorageOptions: TypeAlias = Mapping[str, Any] | None


def is_url(path: str) -> bool:
    return re.match(r"[a-zA-Z][\w+.-]+(://|::)", path) is not None


def location_of(path: PathLike, storage_options: StorageOptions = None) -> Location:
    """The place that a user's path or URL names."""
    return LocalLocation(os.path.expanduser(os.fsdecode(path)))
