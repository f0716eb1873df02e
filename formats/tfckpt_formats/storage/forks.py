"""Carrying on after a fork, as the workers of a PyTorch `DataLoader` do.

A child has only the thread that forked. Whatever another thread held would be held for ever.
"""

import os
import sys
import threading
import weakref
from functools import cached_property
from typing import Any, Protocol


class _Renewable(Protocol):
    def _after_fork(self) -> None: ...


_locks: weakref.WeakSet[Any] = weakref.WeakSet()
_renewable: weakref.WeakValueDictionary[int, _Renewable] = weakref.WeakValueDictionary()


def new_lock() -> "threading.RLock":
    """A re-entrant lock that a child finds free. What it guards must be sound at every step."""
    lock = threading.RLock()
    _locks.add(lock)
    return lock


def renew_in_children(owner: _Renewable) -> None:
    """Have each child call the owner's `_after_fork`."""
    _renewable[id(owner)] = owner


def _property_locks() -> list[Any]:
    """Before Python 3.12, a `cached_property` holds a lock while it computes a value."""
    if sys.version_info >= (3, 12):
        return []
    return [
        vars(member)["lock"]
        for name, module in list(sys.modules.items())
        if name.startswith("tfckpt") and module
        for kind in vars(module).values()
        if isinstance(kind, type) and kind.__module__ == name
        for member in vars(kind).values()
        if isinstance(member, cached_property)
    ]


def _in_child() -> None:
    for lock in (*_locks, *_property_locks()):
        if lock.acquire(blocking=False):  # It is free, or the forking thread's own.
            lock.release()
        else:
            lock._at_fork_reinit()
    for owner in list(_renewable.values()):
        owner._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
