"""Where an export goes: which target a path means, and putting the checked files there."""

from __future__ import annotations

import posixpath
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, get_args

from tfckpt.eager.models.model import Model
from tfckpt.writing.model_files import copy_file
from tfckpt_formats.discovery.locate_graph import MODEL_FILES
from tfckpt_formats.discovery.own_source import require_model_survives, require_source_survives
from tfckpt_formats.errors import AlreadyExistsError, InvalidArgumentError, option, some_of
from tfckpt_formats.storage import Location, location_of

Target = Literal["onnx", "frozen", "saved-model"]

_BY_SUFFIX: dict[str, Target] = {".onnx": "onnx", ".pb": "frozen"}
# What a SavedModel has beside its variables. Left in place, it would describe the old model.
_OF_A_SAVED_MODEL = (*MODEL_FILES, "fingerprint.pb", "keras_metadata.pb")


class Output:
    """Making one checks the request, and touches nothing."""

    def __init__(
        self, place: Location, to: Target | None, force: bool, dry_run: bool, sync: bool
    ) -> None:
        if to is not None and to not in get_args(Target):
            raise InvalidArgumentError(f"cannot export to {to!r}, only {some_of(get_args(Target))}")
        if place.name == MODEL_FILES[0] and to in (None, "saved-model"):
            place, to = place.parent, "saved-model"
        self.to: Target = to or _target_of(place)
        self._is_folder, self._force = self.to == "saved-model", force
        self.place, self._dry_run, self._sync = place, dry_run, sync
        if place.kind() == ("file" if self._is_folder else "folder") or not (
            self._is_folder or place.name
        ):
            wanted, found = ("folder", "file") if self._is_folder else ("file", "folder")
            raise InvalidArgumentError(f"{place}: this is a {found}, and the export is a {wanted}")
        self._main = place.child(MODEL_FILES[0]) if self._is_folder else place
        self._main.require_valid_name()

    def require_allowed(self, model: Model) -> None:
        places = [self.place, *self._old_files()]
        for place in places if self._is_folder else places[:1]:
            require_model_survives(place, model.path)
            if model.variables.checkpoint:
                require_source_survives(place, None, model.variables.checkpoint)
        self._require_free(self._old_files())

    def _old_files(self) -> list[Location]:
        places = [self._main]
        if self._is_folder:
            variables = self.place.child("variables")
            places = [*map(self.place.child, _OF_A_SAVED_MODEL)]
            places += [variables.child(n) for n in variables.names() if n.startswith("variables.")]
        return list(filter(Location.is_file, places))

    def _require_free(self, files: Sequence[Location]) -> None:
        if files and not self._force:
            raise AlreadyExistsError(
                f"{files[0]}: it exists. Replace it with {option('--force', 'force=True')}."
            )

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A path to write first. It is on the output's own disk, which has room for a model."""
        name = "model" if self._is_folder else self._main.name
        if self._dry_run or not self._main.is_local:
            with tempfile.TemporaryDirectory(prefix="tfckpt-") as folder:
                yield Path(folder, name)
            return
        with self._main.plus(".export").staging(sync=False) as staging:
            yield Path(staging.workspace().path, name)

    def publish(self, folder: Path, files: Sequence[str]) -> list[str]:
        """The file that opens the model comes last, so it is never there without the others."""
        names = [name.removeprefix("model/") for name in files] if self._is_folder else files
        places = [self._main.sibling(name) for name in names]
        old = self._old_files()
        self._require_free([*old, *filter(Location.is_file, places)])
        if not self._dry_run:
            for place in old if self._is_folder or files[1:] else ():
                with place.staging(sync=self._sync) as staging:
                    staging.remove(place.name)
            for name, place in zip(files, places, strict=True):
                copy_file(location_of(folder / name), place, sync=self._sync)
        return [*map(str, reversed(places))]


def _target_of(place: Location) -> Target:
    suffix = posixpath.splitext(place.name)[1].lower()
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    if suffix[1:2].isalpha() and place.kind() != "folder":
        raise InvalidArgumentError(
            f"{place}: an export is a .onnx file, a frozen .pb, or a SavedModel's folder. For "
            f"another name, say which with {option('--to', 'to=')}."
        )
    return "saved-model"
