"""Disks that ignore letter case, as those of Windows and macOS do.

There `MODEL` opens `model.index`. We compare names to tell which files belong to a checkpoint, so a
typed name first takes the spelling that its files have.
"""

import re
from contextlib import suppress

from tfckpt_formats.errors import StorageError
from tfckpt_formats.storage import Location
from tfckpt_formats.v2 import INDEX_SUFFIX

_ANY_SHARD = "?????"
_AFTER_NAME = re.compile(r"|\.index(\.json)?|-\d{5}-of-\d{5}")


def as_stored(path: Location) -> Location:
    """The path, with the last name spelled as on the disk if the disk takes both for the same."""
    name = path.name
    if not path.is_local or name.swapcase() == name:
        return path
    if name.count(_ANY_SHARD) == 1:
        at = name.index(_ANY_SHARD)
        first = as_stored(path.sibling(name.replace(_ANY_SHARD, "00000"))).name
        return _renamed(path, first[:at] + _ANY_SHARD + first[at + len(_ANY_SHARD) :])
    with suppress(StorageError):
        if not _case_plainly_counts(path):
            listed = path.parent.names()
            for each in listed:
                start, end = each[: len(name)], each[len(name) :]
                is_alike = start.lower() == name.lower() and _AFTER_NAME.fullmatch(end)
                if is_alike and name + end not in listed and path.plus(end).kind():
                    return _renamed(path, start)
    return path


def _case_plainly_counts(path: Location) -> bool:
    """This spares most disks the listing of a folder, which may be large."""
    there = next((each for each in (path.plus(INDEX_SUFFIX), path) if each.kind()), None)
    return there is not None and not there.sibling(there.name.swapcase()).kind()


def _renamed(path: Location, name: str) -> Location:
    return path.at(path.path.removesuffix(path.name) + name)
