"""The one door through which ops read files. A model gets its own assets, and nothing else."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfckpt.eager.core.context import Inherited
from tfckpt.eager.core.limits import Limits, running
from tfckpt_formats.errors import UnsupportedError
from tfckpt_formats.storage import Location
from tfckpt_formats.storage.local import LocalLocation


class Assets:
    """The files beside a graph file, and those under `assets` there."""

    def __init__(self, graph_file: Location) -> None:
        self._graph_file = graph_file.absolute()

    def find(self, filename: bytes) -> Location:
        """Graphs keep paths from the machine that wrote them, so a file of the same name counts."""
        folder = self._graph_file.parent
        name = os.fsdecode(filename).replace("\\", "/")
        base = posixpath.basename(name)
        for relative in (f"assets/{name.removeprefix('assets/')}", f"assets/{base}", base):
            if all(part[:1] not in ("", ".") and ":" not in part for part in relative.split("/")):
                found = folder.child(relative)
                if found.is_file() and self.holds(found):
                    return found
        raise UnsupportedError(
            f"the model reads {name[:200]!r}, which is not in its folder {folder}, and it may not "
            "read outside. If the file is part of the model, copy it there."
        )

    def holds(self, file: Location) -> bool:
        """A link may lead only to where the graph file really is, as in a model cache."""
        if not file.is_local:
            return True
        graph_file = Path(self._graph_file.path)
        homes = graph_file.parent.resolve(), graph_file.resolve().parent
        return any(map(Path(file.path).resolve().is_relative_to, homes))


class _Scope(Inherited):
    assets: Assets | None = None


_scope = _Scope()


@contextmanager
def confined_to(assets: Assets | None) -> Iterator[None]:
    outer = _scope.assets
    _scope.assets = assets or outer
    try:
        yield
    finally:
        _scope.assets = outer


def read_asset(filename: bytes) -> bytes:
    """A file's bytes: any local file for the user's own op, and only an asset for a model's."""
    file = _scope.assets.find(filename) if _scope.assets else LocalLocation(os.fsdecode(filename))
    limits = running.budget.limits if running.budget else Limits()
    return file.read_bytes(limits.max_tensor_bytes)
