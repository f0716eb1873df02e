"""Keeping a forked child from closing the connections of its parent.

The child inherits their sockets, but not the thread of fsspec's event loop, so it connects anew.
Were it to close the old ones, that would take them out of the selector that it shares with its
parent, whose next request would hang.
"""

import os
import weakref
from typing import Any

# By identity, since file systems with the same options are equal.
_file_systems: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_during_fork: list[Any] = []
_inherited: list[Any] = []


def keep_open_in_children(fs: Any) -> None:
    while fs is not None and id(fs) not in _file_systems:
        _file_systems[id(fs)] = fs
        fs = vars(fs).get("fs")  # What a cache wraps.


def _keep_for_good() -> None:
    _inherited.extend(_during_fork)
    for fs in _inherited:
        for reference in weakref.getweakrefs(fs):
            if isinstance(reference.__callback__, weakref.finalize):  # It closes the session.
                reference.__callback__.atexit = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _during_fork.extend(_file_systems.values()),
        after_in_parent=_during_fork.clear,
        after_in_child=_keep_for_good,
    )
