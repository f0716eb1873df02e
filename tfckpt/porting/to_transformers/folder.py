"""What the models share: finding their config, and checking the result against it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tfckpt.porting import spelling
from tfckpt.porting.ledger import Plan
from tfckpt.porting.text_files import encode_json, read_json_object
from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.errors import InvalidArgumentError, UnsupportedError, option, some_of, suggest
from tfckpt_formats.storage import Location

_ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu", "silu", "swish", "tanh", "linear")
_TYPE_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


class Config:
    """What the user says of a model: in its config file and, above that, in settings."""

    def __init__(
        self, folders: Sequence[Location], file: Location | None, settings: Mapping[str, Any]
    ) -> None:
        self._folders, self.file, self.settings = folders, file, dict(settings)
        self._stored: dict[str, Any] = {}

    def load(self, file_names: Sequence[str], aliases: Mapping[str, str]) -> None:
        """Read the file that was named, or else the first of these that is there."""
        self.file = self.file or self.beside(*file_names)
        stored = read_json_object(self.file) if self.file else {}
        self._stored, self.settings = (
            {aliases.get(key, key): value for key, value in values.items()}
            | {key: value for key, value in values.items() if key in aliases.values()}
            for values in (stored, self.settings)
        )

    def beside(self, *names: str) -> Location | None:
        places = (folder.child(name) for folder in self._folders for name in names)
        return next((place for place in places if place.is_file()), None)

    def require_known(self, keys: Sequence[str]) -> None:
        for key in self.settings:
            if key not in keys:
                hint = suggest(key, keys) or f" The settings are {', '.join(keys)}."
                raise InvalidArgumentError(f"this model has no setting {key!r}.{hint}")

    def get(self, key: str, kind: type) -> Any:
        value = self.settings.get(key, self._stored.get(key))
        if value is None:
            return None
        if kind is float and type(value) is int:
            return float(value)
        if type(value) is not kind:
            raise self._mistake(key, f"it must be {_TYPE_NAMES.get(kind, 'a JSON object')}.")
        return value

    def given(self, kinds: Mapping[str, type]) -> dict[str, Any]:
        """Those of these keys that have a value. Others stay behind: a config can name code."""
        values = {key: self.get(key, kind) for key, kind in kinds.items()}
        return {key: value for key, value in values.items() if value is not None}

    def activation(self, key: str, default: str) -> str:
        given = self.get(key, str)
        name = default if given is None else given.strip().lower()
        if name not in _ACTIVATIONS:
            raise self._mistake(key, f"it must be one of {', '.join(_ACTIVATIONS)}.")
        return name

    def require_agrees(self, measured: Mapping[str, int]) -> None:
        for key, size in measured.items():
            if self.get(key, int) not in (None, size):
                override = spelling.setting(key, str(size))
                advice = f"If this is the right config all the same, add {override}."
                cause = f"the checkpoint's tensors make it {size}."
                raise self._mistake(key, cause if key in self.settings else f"{cause} {advice}")

    def head_count(self, key: str, width: int, path: str, usual_file: str) -> int:
        heads: int | None = self.get(key, int)
        if heads is None:
            lack = f"{self.file} has no {key}" if self.file else f"no {usual_file} lies beside it"
            usual = f" (the published models of this width have {width // 64})"
            raise InvalidArgumentError(
                f"{path}: shapes cannot tell the number of attention heads, and {lack}. Name the "
                f"file with {spelling.named('config')}, or give {spelling.setting(key, 'N')}"
                f"{'' if width % 64 else usual}."
            )
        if heads < 1 or width % heads:
            raise self._mistake(key, f"it must divide the model's width, {width}.")
        return heads

    def _mistake(self, key: str, cause: str) -> InvalidArgumentError:
        origin = option("--set", "settings") if key in self.settings else self.file
        value = self.settings.get(key, self._stored.get(key))
        return InvalidArgumentError(f"{origin}: {key} is {value!r}, but {cause}")


def unscoped(plan: Plan, scope: str) -> dict[str, str]:
    return {key: key.removeprefix(scope) for key in plan.checkpoint.tensors}


def way_out() -> str:
    """What to do about tensors that the model has no place for."""
    exclude, rules = spelling.named("exclude"), spelling.named("rules")
    return f"Leave them out with {exclude}, or give them a place with {rules}."


def matrix_shape(plan: Plan, name: str) -> Shape:
    if name not in plan.ported or len(plan.ported[name].shape) != 2:
        raise UnsupportedError(f"{plan.checkpoint.path}: it has no matrix to become {name!r}")
    return plan.ported[name].shape


def block_count(plan: Plan, prefix: str) -> int:
    numbered = (re.match(rf"{re.escape(prefix)}(\d+)\.", name) for name in plan.ported)
    return len({match[1] for match in numbered if match})


def with_biases(weights: Mapping[str, Shape], bias_axis: int) -> dict[str, Shape]:
    """The tensors of modules that have a weight of the given shape, and a bias."""
    return {
        f"{module}.{name}": shape
        for module, weight in weights.items()
        for name, shape in (("weight", weight), ("bias", (weight[bias_axis],)))
    }


def require_exactly(plan: Plan, expected: Mapping[str, Shape], architecture: str) -> None:
    """Fail wherever transformers would report a missing, unexpected or mismatched key."""
    start = f"{plan.checkpoint.path}: it does not fit {architecture}"
    if missing := [name for name in expected if name not in plan.ported]:
        raise UnsupportedError(f"{start}: there is nothing for {some_of(missing)}.")
    extra = [weight for name, weight in plan.ported.items() if name not in expected]
    if extra:
        keys = some_of(key for weight in extra for key in weight.keys)
        raise UnsupportedError(f"{start}: there is no place for {keys}. {way_out()}")
    for name, weight in plan.ported.items():
        if weight.shape != expected[name] or not weight.tensor.dtype.is_floating:
            raise UnsupportedError(
                f"{start}: {some_of(weight.keys)} gives {weight.tensor.dtype} {list(weight.shape)} "
                f"for {name!r}, where floats of shape {list(expected[name])} belong."
            )


def require_tokens_fit(plan: Plan, file: Location, tokens: int, rows: int) -> None:
    if tokens > rows:
        raise InvalidArgumentError(
            f"{file}: it has {tokens:,} tokens, but the checkpoint has embeddings for {rows:,}. "
            "Put this model's own vocabulary there, or move this one away."
        )
    if tokens < rows:
        plan.note(f"{file} has {tokens:,} tokens for {rows:,} embeddings. Check that it is right.")


def add_config(plan: Plan, architecture: str, auto_class: str, values: dict[str, Any]) -> None:
    plan.modules[architecture] = f"transformers.{auto_class}.from_pretrained(FOLDER)"
    plan.files["config.json"] = encode_json({"architectures": [architecture], **values})
