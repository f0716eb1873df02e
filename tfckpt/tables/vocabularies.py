"""The words of a table's rows: from a file, a list, or the model's own asset or lookup table."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from tfckpt.names.globs import NameFinder
from tfckpt.names.table_names import key_value_tables
from tfckpt.reading.source import is_path
from tfckpt.reading.training_folder import saved_model_of
from tfckpt.support.arguments import wrong_kind
from tfckpt.tables.key_values import KeyValues
from tfckpt.tables.keys import Keys, Words, encoded, keys_of, shown
from tfckpt.tables.model_graph import graphs_of
from tfckpt.tables.moved_rows import NONE
from tfckpt.tables.vocabulary_files import read_tokens
from tfckpt_formats import dtypes
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.discovery.graph_beside import GraphBeside
from tfckpt_formats.errors import (
    CheckpointError,
    InvalidArgumentError,
    MissingFileError,
    option,
    some_of,
)
from tfckpt_formats.interchange.common.other_members import OtherMembers
from tfckpt_formats.limits import MAX_VOCABULARY_BYTES, require_within
from tfckpt_formats.storage import Location, PathLike, StorageOptions, location_of

if TYPE_CHECKING:
    from tfckpt_formats.graphs.lookups import FileTable, ListedTable

# A file, the name of one of the model's own, "auto", the tokens in order, or each token's id.
VocabularySource: TypeAlias = PathLike | Iterable[str | bytes] | Mapping[str, int]

AUTO = "auto"
_LINE_NUMBER, _WHOLE_LINE = -1, -2  # In place of a column, in InitializeTableFromTextFile.


class Vocabulary(NamedTuple):
    name: str  # For messages.
    tokens: Keys
    ids: Array | None = None  # By default, each token's position.

    @property
    def span(self) -> range:
        """From its lowest id to its highest."""
        if self.ids is None or not len(self.ids):
            return range(len(self.tokens))
        return range(int(self.ids.min()), int(self.ids.max()) + 1)

    def ids_at(self, positions: Array) -> Array:
        """The ids of tokens that were found. One that is there twice has no certain id."""
        if repeats := self.tokens.repeats:
            for position in positions[np.isin(positions, list(repeats))][:1].tolist():
                pair = np.array(sorted((position, repeats[position])))
                first, second = pair if self.ids is None else self.ids[pair]
                raise InvalidArgumentError(
                    f"{self.name}: {shown(self.tokens.at(pair)[0])!r} is there twice, for the ids "
                    f"{first} and {second}. Make one of them another token."
                )
        if self.ids is None:
            return positions
        return np.where(positions == NONE, NONE, self.ids[positions])


class VocabularyFinder:
    """Finds the vocabulary of one table. `rows` is None if its ids are keys, and may be any."""

    def __init__(
        self, checkpoint: Checkpoint, table: str, rows: int | None, options: StorageOptions
    ) -> None:
        self._checkpoint, self._table, self._rows = checkpoint, table, rows
        self._options = options

    def given(self, source: VocabularySource) -> Vocabulary:
        """The vocabulary of the table as it is."""
        found = self.find(source)
        if self._rows is not None and not 0 <= found.span.start <= found.span.stop <= self._rows:
            raise InvalidArgumentError(
                f"{found.name}: it has {len(found.tokens):,} tokens, for the ids "
                f"{found.span.start:,} to {found.span.stop - 1:,}, but {self._table!r} has "
                f"{self._rows:,} rows. Give the vocabulary that it was trained with, one token a "
                "line and no header."
            )
        return found

    def find(self, source: VocabularySource, old: Keys | None = None) -> Vocabulary:
        """`old` is given for the vocabulary that is to take its place."""
        if not is_path(source):
            return _from_memory(source)
        file, text = location_of(source, self._options), os.fsdecode(source)
        if file.is_file():
            return self._from_file(file, old)
        if text == AUTO:
            return self._only_own()
        own = dict(self._own())
        if text in own:
            return own[text]()
        for key in NameFinder(self._checkpoint).keys(text)[:1]:
            tensor = self._checkpoint.tensors[key]
            if tensor.dtype is dtypes.string and tensor.ndim == 1:
                return Vocabulary(key, keys_of(tensor.read()))
        offer = f" The model's own are {some_of(own)}." if own else ""
        raise MissingFileError(f"{file}: there is no such vocabulary file.{offer}")

    def _from_file(self, file: Location, old: Keys | None = None) -> Vocabulary:
        return self._from_text(str(file), partial(file.read_bytes, MAX_VOCABULARY_BYTES), old)

    def _from_text(
        self, name: str, read: Callable[[], bytes], old: Keys | None = None
    ) -> Vocabulary:
        rows = (self._rows or 0) if old is None else 0
        return Vocabulary(name, read_tokens(read(), name, rows=rows, old=old))

    def _only_own(self) -> Vocabulary:
        """The only one that names most of the rows. An exact fit among several may be chance."""
        own, rows = dict(self._own()), self._rows or 0
        fitting: dict[str, Vocabulary] = {}
        for name, read in own.items():
            with suppress(InvalidArgumentError):  # An asset need not be a vocabulary.
                found = read()
                is_new = not any(_are_same(found, other) for other in fitting.values())
                if is_new and found.span.start >= 0 and rows / 2 <= found.span.stop <= rows:
                    fitting[name] = found
        if len(fitting) == 1:
            return fitting.popitem()[1]
        offer = f", or one of the model's own: {some_of(fitting or own)}" if own else ""
        raise InvalidArgumentError(
            f"{self._checkpoint.path}: nothing tells which vocabulary {self._table!r} has. "
            f"Give {option('--vocabulary', 'vocabulary=')} a file of one token a line{offer}."
        )

    def _own(self) -> Iterator[tuple[str, Callable[[], Vocabulary]]]:
        """Of two with one name, the later knows more."""
        checkpoint = self._checkpoint
        for extra in checkpoint.extras:
            if isinstance(extra, GraphBeside):
                yield from ((f.name, partial(self._from_file, f)) for f in _files_beside(extra))
            for member in extra.members if isinstance(extra, OtherMembers) else ():
                if member.name.endswith("vocabulary.txt") and member.size <= MAX_VOCABULARY_BYTES:
                    read = partial(member.read, 0, member.size)
                    yield member.name, partial(self._from_text, member.name, read)
        for name, shards in key_value_tables(checkpoint).items():
            table = KeyValues(checkpoint, name, shards)
            if table.kind[0] is dtypes.string and table.values.dtype.is_integer:
                yield name, partial(_from_key_values, table)
        for place, graph in graphs_of(checkpoint):
            assets = {file.name: file for file in _files_beside(place)}
            for lookups in graph.lookups:
                for listed in lookups.listed_tables.values():
                    if listed.keys.dtype is dtypes.string and listed.values.dtype.is_integer:
                        yield listed.name, partial(_from_constants, listed)
                for filed in lookups.file_tables.values():
                    if filed.name in assets and filed.settings.get("key_index") != _LINE_NUMBER:
                        yield filed.name, partial(_from_asset, assets[filed.name], filed)


def _files_beside(place: GraphBeside) -> list[Location]:
    """A SavedModel's assets, or the `vocab.txt` beside a checkpoint."""
    with suppress(CheckpointError):  # A store may show only the checkpoint itself.
        if model := saved_model_of(place.prefix):
            folder = model.child("assets")
            return list(filter(Location.is_file, map(folder.child, folder.names())))
        return list(filter(Location.is_file, [place.prefix.sibling("vocab.txt")]))
    return []


def _from_memory(source: object) -> Vocabulary:
    name = "the given vocabulary"
    try:
        tokens = Words.of_list(list(map(encoded, source)))  # type: ignore[call-overload]
        ids = np.array(list(source.values()), np.int64) if isinstance(source, Mapping) else None
    except (TypeError, ValueError):
        raise wrong_kind("vocabulary", source, "'vocab.txt', or ['cat', 'dog']") from None
    return Vocabulary(name, tokens, ids)


def _paired(name: str, tokens: Keys, ids: Array) -> Vocabulary:
    if ids.size != len(tokens):
        raise InvalidArgumentError(f"{name}: this is no vocabulary, as it has not one id a token")
    return Vocabulary(name, tokens, ids.ravel().astype(np.int64))


def _from_key_values(table: KeyValues) -> Vocabulary:
    ids = table.values.read()
    return _paired(table.name, table.keys, ids if table.rows is None else ids[table.rows])


def _from_constants(table: ListedTable) -> Vocabulary:
    size = max(table.keys.nbytes, table.values.nbytes)
    require_within(size, MAX_VOCABULARY_BYTES, f"the size of the table {table.name!r}")
    return _paired(table.name, keys_of(table.keys.read().ravel()), table.values.read())


def _from_asset(file: Location, table: FileTable) -> Vocabulary:
    """Just as TensorFlow reads it."""
    settings = table.settings
    lines = file.read_bytes(MAX_VOCABULARY_BYTES).replace(b"\r", b"").rstrip(b"\n").split(b"\n")

    def column(index: int) -> list[bytes]:
        delimiter = settings.get("delimiter", b"\t")
        return lines if index == _WHOLE_LINE else [line.split(delimiter)[index] for line in lines]

    try:
        if settings.get("vocab_size", -1) > 0:
            del lines[settings["vocab_size"] :]
        ids = np.arange(len(lines)) + settings.get("offset", 0)
        if settings["value_index"] != _LINE_NUMBER:
            ids = np.array(list(map(int, column(settings["value_index"]))), np.int64)
        return Vocabulary(str(file), Words.of_list(column(settings["key_index"])), ids)
    except (LookupError, ValueError, TypeError, OverflowError):
        raise InvalidArgumentError(f"{file}: the graph does not read it as words and ids") from None


def _are_same(first: Vocabulary, second: Vocabulary) -> bool:
    if (len(first.tokens), first.span) != (len(second.tokens), second.span):
        return False
    places = first.tokens.find_all(second.tokens)
    ours, theirs = (np.arange(len(v.tokens)) if v.ids is None else v.ids for v in (first, second))
    return bool((places != NONE).all() and (ours[places] == theirs).all())
