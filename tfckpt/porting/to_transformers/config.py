"""What the user says of a model: its config, the files beside it, and settings."""

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from tfckpt.porting import spelling
from tfckpt.porting.text_files import read_json_object
from tfckpt_formats.errors import InvalidArgumentError, option, some_of, suggest
from tfckpt_formats.storage import Location

_ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu", "silu", "swish", "tanh", "linear")
_TYPE_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


class Config:
    """What the user says of a model: in its config file and, above that, in settings."""

    def __init__(
        self,
        folders: Sequence[Location],
        file: Location | None,
        settings: Mapping[str, Any],
        heads_in_graph: Callable[[], set[int]],
    ) -> None:
        self.heads_in_graph = cache(heads_in_graph)
        self._folders, self.file, self.settings = folders, file, dict(settings)
        self.stored: dict[str, Any] = {}

    def load(self, file_names: Sequence[str], aliases: Mapping[str, str]) -> None:
        """Read the file that was named, or else the first of these that is there."""
        self.file = self.file or self.beside(*file_names)
        stored = read_json_object(self.file) if self.file else {}
        self.stored, self.settings = (
            {aliases.get(key, key): value for key, value in values.items()}
            | {key: value for key, value in values.items() if key in aliases.values()}
            for values in (stored, self.settings)
        )

    def beside(self, *names: str) -> Location | None:
        places = (folder.child(name) for folder in self._folders for name in names)
        return next((place for place in places if place.is_file()), None)

    def only_beside(self, glob: str) -> Location | None:
        """The one file with such a name, in the first folder that has any."""
        for folder in self._folders:
            names = [name for name in folder.names() if fnmatchcase(name.lower(), glob)]
            names = [name for name in names if name[0] != "." and folder.child(name).is_file()]
            if names[1:]:
                raise InvalidArgumentError(
                    f"{folder}: the vocabulary may be any of {some_of(names)}. Keep only one."
                )
            if names:
                return folder.child(names[0])
        return None

    def require_known(self, keys: Sequence[str]) -> None:
        for key in self.settings:
            if key not in keys:
                hint = suggest(key, keys) or f" The settings are {', '.join(keys)}."
                raise InvalidArgumentError(f"this model has no setting {key!r}.{hint}")

    def get(self, key: str, kind: type) -> Any:
        value = self.settings.get(key, self.stored.get(key))
        if value is None:
            return None
        if kind is float and type(value) is int:
            return float(value)
        if type(value) is not kind:
            raise self.mistake(key, f"it must be {_TYPE_NAMES.get(kind, 'a JSON object')}.")
        return value

    def given(self, kinds: Mapping[str, type]) -> dict[str, Any]:
        """Those of these keys that have a value. Others stay behind: a config can name code."""
        values = {key: self.get(key, kind) for key, kind in kinds.items()}
        return {key: value for key, value in values.items() if value is not None}

    def activation(self, key: str, default: str) -> str:
        given = self.get(key, str)
        name = default if given is None else given.strip().lower()
        if name not in _ACTIVATIONS:
            raise self.mistake(key, f"it must be one of {', '.join(_ACTIVATIONS)}.")
        return name

    def require_agrees(self, measured: Mapping[str, int]) -> None:
        for key, size in measured.items():
            if self.get(key, int) not in (None, size):
                override = spelling.setting(key, str(size))
                advice = f"If this is the right config all the same, add {override}."
                cause = f"the checkpoint's tensors make it {size}."
                raise self.mistake(key, cause if key in self.settings else f"{cause} {advice}")

    def count(self, key: str, what: str, path: str, usual_file: str, hint: str = "") -> int:
        """A number that only the user can know."""
        count: int | None = self.get(key, int)
        if count is None:
            lack = f"{self.file} has no {key}" if self.file else f"no {usual_file} lies beside it"
            raise InvalidArgumentError(
                f"{path}: shapes cannot tell the number of {what}, and {lack}. Name the "
                f"file with {spelling.named('config')}, or give {spelling.setting(key, 'N')}{hint}."
            )
        return count

    def head_count(self, key: str, width: int, path: str, usual_file: str) -> int:
        hint = "" if width % 64 else f" (the published models of this width have {width // 64})"
        if len(shown := self.heads_in_graph()) == 1:
            (heads,) = shown
            if self.get(key, int) not in (None, heads):
                raise self.mistake(key, f"the checkpoint's graph has {heads} attention heads.")
        else:
            heads = self.count(key, "attention heads", path, usual_file, hint)
        if heads < 1 or width % heads:
            raise self.mistake(key, f"it must divide the model's width, {width}.")
        return heads

    def architecture(self) -> str | None:
        """The class that the settings name."""
        named = self.settings.get("architectures")
        named = named[0] if isinstance(named, list) and named else named
        return None if named is None else str(named)

    def mistake(self, key: str, cause: str) -> InvalidArgumentError:
        origin = option("--set", "settings") if key in self.settings else self.file
        value = self.settings.get(key, self.stored.get(key))
        return InvalidArgumentError(f"{origin}: {key} is {value!r}, but {cause}")
