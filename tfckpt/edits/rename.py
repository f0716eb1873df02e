"""Renaming tensors, and the objects that lead to them."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from tfckpt.names.globs import require_distinct
from tfckpt.names.graph_rewriting import warning_of_savers, with_graph
from tfckpt.names.object_paths import Move, move_objects
from tfckpt.reading.reader import CheckpointReader, reader_of
from tfckpt.reading.source import Source, checkpoint_of
from tfckpt.support.arguments import wrong_kind
from tfckpt_formats.core.checkpoint import OBJECT_GRAPH_KEY, Checkpoint
from tfckpt_formats.core.extras import NotKept
from tfckpt_formats.core.object_graph import ATTRIBUTES, ObjectGraph
from tfckpt_formats.errors import (
    InvalidArgumentError,
    MissingTensorError,
    WrongKindError,
    some_of,
    suggest,
)
from tfckpt_formats.storage import StorageOptions

Renames: TypeAlias = Mapping[str, str] | Iterable[tuple[str, str]] | Callable[[str], str]
CheckedRenames: TypeAlias = list[tuple[str, str]] | Callable[[str], str]


def rename(
    source: Source, renames: Renames, *, storage_options: StorageOptions = None
) -> CheckpointReader:
    """Rename keys by regular expressions or a function, and move the graph's objects to match.

    Object-based keys that lose their `/.ATTRIBUTES/` part make the checkpoint name-based.

    Args:
        source: A checkpoint's prefix, file, folder or URL; a reader; or arrays by name.
        renames: Patterns with their replacements, each applied to every key in turn by `re.sub`;
            or a function from each key to its new one.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Returns:
        A reader of the result, for `save`, `load` or another edit.

    Raises:
        NotFoundError: A pattern matches nothing.
        InvalidArgumentError: A pattern is malformed, or two tensors would get one name.

    Example:
        >>> "dense/kernel" in tfckpt.rename("sample_checkpoints/v2", {"^hidden/": "dense/"})
        True
        >>> list(tfckpt.rename({"Bias": np.zeros(2)}, str.lower))
        ['bias']
    """
    checkpoint = checkpoint_of(source, storage_options=storage_options)
    return reader_of(renamed(checkpoint, substituted(checkpoint, renames)))


def checked_renames(keyword: str, renames: Renames | None) -> CheckedRenames:
    if callable(renames):
        return renames
    given = renames.items() if isinstance(renames, Mapping) else renames or ()
    pairs = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise wrong_kind(keyword, renames, "{'^old/': 'new/'}")
    return pairs


def substituted(checkpoint: Checkpoint, renames: Renames) -> dict[str, str]:
    """The new name of each key."""
    names = {key: key for key in checkpoint.tensors if key != OBJECT_GRAPH_KEY}
    checked = checked_renames("renames", renames)
    if callable(checked):
        return {key: _called(checked, key) for key in names}
    for pattern, replacement in checked:
        try:
            expression = re.compile(pattern)
            results = {key: expression.subn(replacement, name) for key, name in names.items()}
        except (re.error, IndexError, TypeError) as error:
            raise InvalidArgumentError(
                f"cannot rename {pattern!r} to {replacement!r}: {error}"
            ) from None
        if not any(count for _, count in results.values()):
            hint = suggest(pattern.strip("^$"), names.values())
            raise MissingTensorError(f"{checkpoint.path}: {pattern!r} matches no tensor.{hint}")
        names = {key: name for key, (name, _) in results.items()}
    return names


def _called(function: Callable[[str], object], key: str) -> str:
    name = function(key)
    if not isinstance(name, str):
        raise WrongKindError(
            f"the renaming function gave {name!r:.100} for {key!r}. It must return a name: the "
            "same one for a tensor that keeps it."
        )
    return name


def renamed(checkpoint: Checkpoint, names: Mapping[str, str]) -> Checkpoint:
    """The objects in the graph move to the paths that their new keys spell."""
    names = {key: names.get(key, key) for key in checkpoint.tensors}
    require_distinct(checkpoint, names, "Choose names that keep them apart.")
    if nameless := [key for key, name in names.items() if key and not name]:
        raise InvalidArgumentError(f"{checkpoint.path}: {some_of(nameless)} would have no name")
    if all(key == name for key, name in names.items()):
        return checkpoint
    result = checkpoint.holding(
        each.renamed(names[key]) for key, each in checkpoint.tensors.items()
    )
    result.extras = tuple(extra.renamed(names) for extra in checkpoint.extras)
    if (graph := checkpoint.object_graph) is None:
        return result
    message = graph.message()
    moves = _rekey(checkpoint, graph, message, names)
    if any(ATTRIBUTES in move.old_key and ATTRIBUTES not in move.new_key for move in moves):
        # TensorFlow fails on a graph with such keys. Without one, it restores by name.
        rest = result.holding(t for t in result.tensors.values() if t.name != OBJECT_GRAPH_KEY)
        return rest.carrying(NotKept("the object graph, which cannot have the new names"))
    changed = {key for key, name in names.items() if key != name}
    for number, keys in graph.saver_keys(checkpoint.tensors).items():
        old = str(graph.nodes[number].saver_name)
        if (new := _new_start(old, keys, names)) is not None:
            message.nodes[number].registered_saver.object_name = new
            moves.append(Move(number, old, new))
            changed.difference_update(keys)
    move_objects(graph, message, moves)
    return with_graph(warning_of_savers(result, graph, changed), message)


def _new_start(start: str, keys: list[str], names: Mapping[str, str]) -> str | None:
    """What the start of an object's keys becomes, if all change alike and keep their endings."""
    endings = {key: key.removeprefix(start) for key in keys}
    starts = {names[key].removesuffix(ending) for key, ending in endings.items()}
    is_alike = len(starts) == 1 and all(names[key].endswith(end) for key, end in endings.items())
    return starts.pop() if is_alike else None


def _rekey(
    checkpoint: Checkpoint, graph: ObjectGraph, message: Any, names: Mapping[str, str]
) -> list[Move]:
    moves = []
    for number, attribute, keys in graph.stored_keys(checkpoint.tensors):
        if not keys:
            continue
        # An object such as a table stores several keys: one start, and endings of its own.
        if (start := _new_start(attribute.key, keys, names)) is None:
            raise InvalidArgumentError(
                f"{checkpoint.path}: {some_of(keys)} belong to one object. "
                "Rename them alike, and keep their endings."
            )
        moves.append(Move(number, attribute.key, start))
        for stored in message.nodes[number].attributes:
            if stored.checkpoint_key == attribute.key:
                stored.checkpoint_key = start
    return moves
