"""A shim that loads the readers which tfckpt 0.1.0 pickled. The readers are in `reading/reader.py`.

Those pickles name this module first, and then classes that were internal. So importing it puts a
stand-in under each such name, and `_reopen` turns them into the plain data of today's pickles.
"""

import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, Self

from tfckpt.reading.reader import CheckpointReader, TensorSliceReader

__all__ = ["CheckpointReader", "TensorSliceReader"]

# These pickles also name LocalLocation, Archive and ArchiveLocation. List them here if they move.
_GONE = {
    "tfckpt_formats.locating": "Found",
    "tfckpt_formats.storage.fsspec_store": "FsspecStore",
    "tfckpt_formats.storage.http_store": "HttpStore",
    "tfckpt_formats.storage.remote": "RemoteLocation",
    "tfckpt_formats.storage.urls": "Url",
}


class _StandIn:
    """Keeps the arguments and attributes that a pickle gives it."""

    arguments: tuple[Any, ...]

    def __new__(cls, *arguments: Any) -> Self:
        made = super().__new__(cls)
        made.arguments = arguments
        return made


def _place_stand_ins() -> None:
    for module, name in _GONE.items():
        home = import_module(module) if find_spec(module) else ModuleType(module)
        vars(sys.modules.setdefault(module, home)).setdefault(name, _StandIn)


def _as_data(location: Any) -> dict[str, Any]:
    """As `Location.as_data`, from the attributes that a location had in 0.1.0."""
    state = vars(location)
    if archive := state.get("_archive"):
        container = _as_data(archive.location)
        return {"path": state["path"], "archive": archive.kind, "container": container}
    if store := state.get("_store"):
        url, options = store.arguments
        text = f"{url.wrappers}{url.scheme}://{url.login}{url.path}{url.query}"
        text += url.container and f"::{url.container}"
        return {"path": state["path"], "url": text, "options": options}
    return {"path": state["path"]}


def _reopen(
    kind: type[CheckpointReader], found: _StandIn, verify: bool, fingerprint: int | None
) -> CheckpointReader:
    location, format = found.arguments
    reader = kind.__new__(kind)
    reader.__setstate__(
        {
            "version": 1,
            "location": _as_data(location),
            "format": format,
            "verify": verify,
            "fingerprint": fingerprint,
        }
    )
    return reader


_place_stand_ins()
