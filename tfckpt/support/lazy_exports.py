"""A package's public names are listed once, in its `__init__.pyi`, and imported on first use."""

import ast
import importlib
import sys
from collections.abc import Callable


def lazy_exports(
    package: str, subpackages: tuple[str, ...] = ()
) -> tuple[Callable[[str], object], Callable[[], list[str]], list[str]]:
    """The `__getattr__`, `__dir__` and `__all__` of a package.

    `subpackages` are attributes too, but `import *` leaves them out.
    """
    module = sys.modules[package]
    with open(f"{module.__file__}i", "rb") as file:  # Importing pathlib would slow `tfckpt ls`.
        stub = ast.parse(file.read())
    imports = (statement for statement in stub.body if isinstance(statement, ast.ImportFrom))
    homes = {alias.name: str(each.module) for each in imports for alias in each.names}

    def import_name(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if homes[name] == package:
            return importlib.import_module(f"{package}.{name}")
        value = getattr(importlib.import_module(homes[name]), name)
        setattr(module, name, value)
        return value

    public = sorted(homes.keys() - subpackages)
    return import_name, lambda: public, public
