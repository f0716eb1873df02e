"""Choosing tensors by glob, and calling them by the names that people know."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from fnmatch import translate
from typing import Literal, TypeAlias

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


def listed(globs: Globs) -> list[str]:
    return [globs] if isinstance(globs, str) else list(globs or ())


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
        hint = suggest(glob.strip("*"), [*checkpoint.tensors, *known.values()])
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
        key for glob in listed(exclude) for key in matching(checkpoint, glob, required=strict)
    }
    return [
        tensor
        for key, tensor in checkpoint.tensors.items()
        if (not wanted or key in wanted) and key not in unwanted
    ]


def find(checkpoint: Checkpoint, name: str) -> StoredTensor:
    """The tensor of a key, or of a variable name, with or without `:0`."""
    if name in checkpoint.tensors:
        return checkpoint.tensors[name]
    known, bare = variable_names_if_readable(checkpoint), name.removesuffix(":0")
    spellings = (bare, bare + VARIABLE_VALUE)
    keys = [key for key in spellings if key in checkpoint.tensors]
    keys = keys or [key for key, variable in known.items() if variable == bare]
    if len(keys) > 1:
        raise InvalidArgumentError(
            f"{checkpoint.path}: several variables are named {name!r}. Use a key: {some_of(keys)}."
        )
    if not keys:
        hint = suggest(name, [*known.values(), *checkpoint.tensors]) or " `tfckpt ls` lists them."
        raise MissingTensorError(f"{checkpoint.path}: there is no tensor {name!r}.{hint}")
    return checkpoint.tensors[keys[0]]


def names_for(checkpoint: Checkpoint, keys: Iterable[str], names: Names) -> dict[str, str]:
    """What to call each key. Two keys may not get one name."""
    if names not in ("key", "variable"):
        raise InvalidArgumentError(f"names is {names!r}; it must be 'key' or 'variable'")
    known = variable_names(checkpoint) if names == "variable" else {}
    renames = {key: known.get(key, key) for key in keys}
    if known:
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
