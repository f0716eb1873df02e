"""Reading on after a fork.

A child inherits its parent's sockets, but not the thread of fsspec's event loop, nor any that
reads ahead. So it must connect anew, and must not close what it inherited either: that would take
the sockets out of the selector that it shares with its parent, whose next request would hang.
"""

import os
import weakref
from typing import Any, Protocol


class _Connected(Protocol):
    def disconnect(self) -> None: ...


_stores: weakref.WeakSet[_Connected] = weakref.WeakSet()
# By identity, since file systems with the same options are equal.
_file_systems: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_inherited: list[object] = []


def disconnect_in_children(store: _Connected) -> None:
    _stores.add(store)


def keep_open_in_children(fs: Any) -> None:
    while fs is not None and id(fs) not in _file_systems:
        _file_systems[id(fs)] = fs
        fs = vars(fs).get("fs")  # What a cache wraps.


def _after_fork() -> None:
    for fs in list(_file_systems.values()):
        _inherited.append(fs)
        for reference in weakref.getweakrefs(fs):
            if isinstance(reference.__callback__, weakref.finalize):
                reference.__callback__.atexit = False
    for store in list(_stores):
        store.disconnect()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
