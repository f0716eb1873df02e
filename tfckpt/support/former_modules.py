"""A shim for stored pickles, which name a class by the module that it was in."""

import sys
from importlib import import_module
from types import ModuleType


def former_module(old: str, new: str, name: str) -> None:
    """Let pickle find `name` in the module `old`. Nothing is imported until it asks."""

    def find(wanted: str) -> object:
        if wanted != name:
            raise AttributeError(f"module {old!r} has no attribute {wanted!r}")
        return getattr(import_module(new), name)

    vars(sys.modules.setdefault(old, ModuleType(old)))["__getattr__"] = find
