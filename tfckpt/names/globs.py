"""Choosing tensors by glob, and calling them by the names that people know."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from fnmatch import translate
from functools import cached_property
from typing import Literal, TypeAlias

from tfckpt.names.table_names import hint_on_table
from tfckpt.support.arguments import texts
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.object_graph import VARIABLE_VALUE
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import (
    CheckpointError,
    InvalidArgumentError,
    MissingTensorError,
    some_of,
    suggest,
)

Globs: TypeAlias = str | Iterable[str] | None
Names: TypeAlias = Literal["key", "variable"]


class Resolved(str):
    """A glob that was matched already, against other names for the tensors of these keys."""

    keys: list[str]


def variable_names(checkpoint: Checkpoint) -> dict[str, str]:
    """The variable's own name, such as `dense/kernel`, for each key that has one."""
    graph = checkpoint.object_graph
    if graph is None:
        return {}
    return {
        key: attribute.full_name + key.removeprefix(attribute.key)
        for _, attribute, keys in graph.stored_keys(checkpoint.tensors)
        for key in keys
        if attribute.full_name and attribute.name != "OBJECT_CONFIG_JSON"
    }


def listed(globs: Globs, keyword: str = "include") -> list[str]:
    return texts(keyword, globs, "'encoder/*', or a list of globs")


def matcher(glob: str) -> Callable[[str], bool]:
    """Whether a name is the glob itself, or matches it. `*` crosses `/`."""
    match = re.compile(translate(glob)).match
    return lambda name: name == glob or match(name) is not None


def matching(checkpoint: Checkpoint, glob: str, *, required: bool = True) -> list[str]:
    """The keys that a glob matches, themselves or by their variable names."""
    if isinstance(glob, Resolved):
        return glob.keys
    if glob in checkpoint.tensors:
        return [glob]
    matches, known = matcher(glob), variable_names_if_readable(checkpoint)
    keys = [k for k in checkpoint.tensors if matches(k) or (k in known and matches(known[k]))]
    if required and not keys:
        hint = hint_on_table(checkpoint, glob)
        hint = hint or suggest(glob.strip("*"), [*checkpoint.tensors, *known.values()])
        raise MissingTensorError(f"{checkpoint.path}: {glob!r} matches no tensor.{hint}")
    return keys


def variable_names_if_readable(checkpoint: Checkpoint) -> dict[str, str]:
    """For uses that keys can serve alone, such as listing an index without its data files."""
    try:
        return variable_names(checkpoint)
    except CheckpointError:
        return {}


def selected(
    checkpoint: Checkpoint, include: Globs, exclude: Globs, *, strict: bool = False
) -> list[StoredTensor]:
    """The tensors that some `include` matches (all, if there is none) and no `exclude` does.

    An `include` must match something; an `exclude` only if `strict`.
    """
    wanted = {key for glob in listed(include) for key in matching(checkpoint, glob)}
    unwanted = {
        key
        for glob in listed(exclude, "exclude")
        for key in matching(checkpoint, glob, required=strict)
    }
    return [
        tensor
        for key, tensor in checkpoint.tensors.items()
        if (not wanted or key in wanted) and key not in unwanted
    ]


class AmbiguousNameError(MissingTensorError, InvalidArgumentError):
    """Several variables have this name, so no tensor is found by it."""


class NameFinder:
    """Finds a tensor by its key or by its variable's own name, with or without `:0`."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    @cached_property
    def _keys_by_variable(self) -> dict[str, list[str]]:
        keys = defaultdict(list)
        for key, variable in variable_names_if_readable(self._checkpoint).items():
            keys[variable].append(key)
        return dict(keys)

    def keys(self, name: str) -> list[str]:
        """The keys that a name may mean."""
        bare = name.removesuffix(":0")
        for key in (name, bare, bare + VARIABLE_VALUE):
            if key in self._checkpoint.tensors:
                return [key]
        return self._keys_by_variable.get(bare, [])

    def tensor(self, name: str) -> StoredTensor:
        keys, path = self.keys(name), self._checkpoint.path
        if len(keys) > 1:
            raise AmbiguousNameError(
                f"{path}: several variables are named {name!r}. Use a key: {some_of(keys)}."
            )
        if not keys:
            hint = hint_on_table(self._checkpoint, name.removesuffix(":0"))
            hint = hint or suggest(name, [*self._keys_by_variable, *self._checkpoint.tensors])
            hint = hint or " `tfckpt ls` lists the names."
            raise MissingTensorError(f"{path}: there is no tensor {name!r}.{hint}")
        return self._checkpoint.tensors[keys[0]]


def find(checkpoint: Checkpoint, name: str) -> StoredTensor:
    return NameFinder(checkpoint).tensor(name)


def names_for(checkpoint: Checkpoint, keys: Iterable[str], names: Names) -> dict[str, str]:
    """What to call each key. Two keys may not get one name."""
    if names not in ("key", "variable"):
        raise InvalidArgumentError(f"names is {names!r}; it must be 'key' or 'variable'")
    known = variable_names(checkpoint) if names == "variable" else {}
    renames = {key: known.get(key, key) for key in keys}
    if known:
        # Keras gives all metrics the same variable names, and all states of RNNs too.
        uses = Counter(renames.values())
        for key in renames:
            if uses[renames[key]] > 1 and "keras_api" in key.split("/"):
                renames[key] = key
        require_distinct(checkpoint, renames, "Use the keys as names, or exclude all but one.")
    return renames


def require_distinct(checkpoint: Checkpoint, renames: dict[str, str], way_out: str) -> None:
    sharing = defaultdict(list)
    for key, name in renames.items():
        sharing[name].append(key)
    clashes = [f"{some_of(keys, 3)} as {name!r}" for name, keys in sharing.items() if keys[1:]]
    if clashes:
        more = f", and {len(clashes) - 3:,} more" if clashes[3:] else ""
        raise InvalidArgumentError(
            f"{checkpoint.path}: names would collide: {'; '.join(clashes[:3])}{more}. {way_out}"
        )
