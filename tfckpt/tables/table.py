"""`load_table`: a table's rows by id, key or word."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from tfckpt.reading.source import Source, opened
from tfckpt.support.arguments import require_kind
from tfckpt.support.progress import Progress
from tfckpt.tables.export import Export, Rows, export
from tfckpt.tables.key_values import KeyValues
from tfckpt.tables.keys import Keys, blocks_of, encoded, shown
from tfckpt.tables.locate import locate_table
from tfckpt.tables.moved_rows import NONE, respread
from tfckpt.tables.strategies import IN_ORDER
from tfckpt.tables.vocabularies import AUTO, Vocabulary, VocabularyFinder, VocabularySource
from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.rows import RowReader
from tfckpt_formats.core.slices import CHUNK_BYTES
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import (
    InvalidArgumentError,
    MissingKeyError,
    UnsupportedError,
    WrongKindError,
    some_of,
    suggest,
)
from tfckpt_formats.storage import PathLike, StorageOptions, location_of

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_MOST_SUGGESTED_FROM = 200_000


def load_table(
    path: Source,
    name: str,
    *,
    strategy: str | None = None,
    vocabulary: VocabularySource | None = None,
    mmap: bool = False,
    verify: bool = True,
    storage_options: StorageOptions = None,
) -> Table:
    """Open an embedding table, to look rows up by id, key or word. Only those rows are read.

    Args:
        path: A checkpoint's prefix, file, folder or URL; a reader; or arrays by name.
        name: A variable's key or name; `NAME` for the keys `NAME/part_0` and so on; or that of a
            hash table, whose keys are `NAME-keys` and `NAME-values`.
        strategy: How ids are spread over partitions: "mod" or "div". By default the graph beside
            the checkpoint tells. If nothing does, "div" is assumed, and `notes` says so.
        vocabulary: The word of each id: a text file of one token a line; the name of an asset or
            a lookup table of the model; a list of tokens; or a mapping of tokens to ids. "auto"
            finds the model's own, which also happens when a word is first looked up.
        mmap: Map local files into memory, which makes lookups several times as fast.
        verify: Check each stored slice whole, the first time that one of its rows is read.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Returns:
        A `Table`.

    Raises:
        NotFoundError: There is no such checkpoint, table or vocabulary.
        InvalidArgumentError: The tensor has no rows, or the strategy or vocabulary does not fit.
        DataLossError: The checkpoint is damaged.

    Example:
        >>> table = tfckpt.load_table("sample_checkpoints/v2", "embedding")
        >>> len(table), table[[7, 99, 7]].shape
        (100, (3, 16))
    """
    require_kind("name", name, str, "'embedding'")
    with ExitStack() as stack:
        checkpoint = stack.enter_context(
            opened(path, verify=verify, storage_options=storage_options)
        )
        table = Table(checkpoint, name, strategy, vocabulary, mmap, storage_options)
        table._held = stack.pop_all()
        return table


class Table:
    """The rows of an embedding table, as `load_table` gives it. Threads may share it.

    Index it with ids, keys or words: one, or a list or array of any shape. The result has that
    shape and then a row's. `len`, `in` and iteration know its keys, and `np.asarray` gives all the
    rows in their order. Use it in a `with`, or call `close`.

    Attributes:
        name: The table's name in the checkpoint.
        path: The checkpoint's path.
        dtype: The `DType` of its values.
        shape: Its length, and then the shape of a row.
        strategy: "mod" or "div"; None for a hash table.
        notes: What was assumed, in sentences.
        takes_text: Whether its keys are text: it has a vocabulary, or is a hash table of strings.

    Raises:
        MissingKeyError: The table has no such id, key or word. It is a `KeyError` too.
        DataLossError: A slice that holds one of the rows is damaged.

    Example:
        >>> pets = {"embedding": np.eye(3)}
        >>> table = tfckpt.load_table(pets, "embedding", vocabulary=["cat", "dog", "eel"])
        >>> table[["eel", "cat"]].tolist(), "fox" in table
        ([[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]], False)
    """

    def __init__(
        self,
        _checkpoint: Checkpoint,
        _name: str,
        _strategy: str | None,
        _vocabulary: VocabularySource | None,
        _mmap: bool,
        _options: StorageOptions,
    ) -> None:
        found = locate_table(_checkpoint, _name, _strategy)
        self._checkpoint, self._options, self._held = _checkpoint, _options, ExitStack()
        self._values, self._spread = found.values, found.spread
        self._entries: KeyValues | None = found.entries
        self._reader = RowReader(self._values, mmap=_mmap)
        self.name, self.path = self._values.name, _checkpoint.path
        self.dtype: DType = self._values.dtype
        self.strategy = None if self._entries else self._spread.strategy
        self.notes = found.notes
        self._has_text_keys = bool(self._entries and self._entries.keys.is_text)
        self.takes_text = self._has_text_keys or _vocabulary is not None
        self._count = len(self._entries.keys) if self._entries else self._values.shape[0]
        self.shape = (self._count, *self._values.shape[1:])
        if _vocabulary is not None:
            self._words = self._open_vocabulary(_vocabulary)

    @cached_property
    def _words(self) -> Vocabulary:
        return self._open_vocabulary(AUTO)

    def _open_vocabulary(self, source: VocabularySource) -> Vocabulary:
        if self._has_text_keys:
            raise InvalidArgumentError(
                f"{self.path}: the keys of {self.name!r} are text already. Give no vocabulary."
            )
        rows = None if self._entries else self._count
        found = VocabularyFinder(self._checkpoint, self.name, rows, self._options).given(source)
        if isinstance(source, str) and source == AUTO:
            self.notes.append(f"The words of {self.name!r} were taken from {found.name}.")
        if rows is not None and len(found.tokens) < rows:
            self.notes.append(
                f"{found.name} has words for the ids {found.span.start:,} to "
                f"{found.span.stop - 1:,}, of the {rows:,} that {self.name!r} has."
            )
        return found

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, keys: Any) -> Any:
        wanted = self._as_array(keys)
        values = self._read(self._positions(wanted.ravel()))
        return values.reshape((*wanted.shape, *self.shape[1:]))[()]

    def __contains__(self, key: object) -> bool:
        try:
            wanted = self._as_array(key)
            return not wanted.ndim and self._find(wanted.ravel())[0] != NONE
        except (WrongKindError, MissingKeyError):
            return False

    def __iter__(self) -> Iterator[int | str]:
        return (shown(key) for block in blocks_of(len(self)) for key in self._keys_at(block))

    def keys(self) -> Array:
        """List its ids, keys or words, in the order of its rows.

        Returns:
            An array of int64, or of `str`. A row that a vocabulary has no word for is `<id:7>`.
        """
        keys = self._keys_at(np.arange(len(self)))
        return np.fromiter(map(shown, keys), object, len(keys)) if self.takes_text else keys

    def items(self) -> Iterator[tuple[int | str, Any]]:
        """Go through the table, in little memory.

        Yields:
            Each id, key or word, with its row.
        """
        for block in blocks_of(len(self), self._block_rows()):
            yield from zip(map(shown, self._keys_at(block)), self._read(block), strict=True)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError(f"table {self.name!r} is on disk, so an array of it is a copy")
        return np.asarray(self._read(np.arange(len(self))), dtype)

    def export(
        self,
        output: PathLike,
        keys: Any = None,
        *,
        format: str | None = None,
        force: bool = False,
        progress: Progress = None,
    ) -> Export:
        """Write the rows with their keys. It streams, and the file appears in one step.

        Args:
            output: A path or URL that ends in .npy, .parquet, .csv or .tsv, or in .txt, .vec or
                .w2v for word2vec's text form. Beside a .npy goes a file of its keys, unless they
                are just its row numbers.
            keys: The ids, keys or words of the rows to write. By default, all.
            format: "npy", "parquet", "csv", "tsv" or "word2vec", if the suffix does not say it.
            force: Replace what is at `output`.
            progress: Called with the bytes done and the bytes in all.

        Returns:
            An `Export`, which says what was written.

        Raises:
            MissingKeyError: The table lacks one of the keys.
            AlreadyExistsError: `output` exists, and `force` is not given.
            UnsupportedError: The format cannot hold a key, or the dtype.

        Example:
            >>> tfckpt.load_table("sample_checkpoints/v2", "embedding").export("vectors.csv").rows
            100
        """
        rows = self._all_rows() if keys is None else self._some_rows(self._as_array(keys).ravel())
        target = location_of(output, self._options)
        return export(self._checkpoint, rows, target, format, force, progress)

    def close(self) -> None:
        """Let go of the files, if `load_table` opened them. Rows that were read stay valid."""
        self._held.close()
        self._reader = RowReader(self._values)  # Without the mappings.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise UnsupportedError(
            f"table {self.name!r} cannot be pickled. Send the path or a reader to the other "
            "process, and call load_table there."
        )

    def __repr__(self) -> str:
        by = "key" if self._entries else "word" if self.takes_text else "id"
        return f"<Table {self.name!r}: {self.dtype} {list(self.shape)}, by {by}>"

    def _as_array(self, keys: Any) -> Array:
        """Integers as int64, and text as objects of `bytes`."""
        if isinstance(keys, slice) and not self._entries:
            return np.arange(*keys.indices(self._count))
        try:
            array = np.asarray(keys, object if _starts_with_text(keys) else None)
            if isinstance(keys, tuple) or (isinstance(keys, list) and array.dtype.kind in "SU"):
                raise TypeError  # Perhaps a row and a column; or numbers among words.
            if array.dtype == np.uint64 and (array.view(np.int64) < 0).any():
                raise OverflowError
            if array.dtype.kind in "iu" or not array.size:
                return array.astype(np.int64, copy=False)
            items = array.ravel().tolist()
            if all(type(item) is int for item in items):
                return np.array(items, np.int64).reshape(array.shape)
            return np.fromiter(map(encoded, items), object, array.size).reshape(array.shape)
        except OverflowError:
            raise MissingKeyError(f"{self.path}: {self.name!r} has no key {keys!r:.100}") from None
        except (TypeError, ValueError):
            raise WrongKindError(
                f"table {self.name!r} cannot be indexed by {keys!r:.100}. Give integers or text, "
                "as in table[7], table[[7, 99]] or table[['cat', 'dog']]."
            ) from None

    def _find(self, wanted: Array) -> Array:
        """Where each comes among the table's keys, or NONE."""
        is_text = wanted.dtype == object
        if self._entries and self._has_text_keys:
            return self._entries.keys.find(wanted) if is_text else np.full(len(wanted), NONE)
        ids, words = wanted, wanted
        if is_text:
            words = self._words.tokens.find(wanted)
            ids = self._words.ids_at(words)
        if self._entries:
            found = self._entries.keys.find(ids)
            return np.where(words == NONE, NONE, found) if is_text else found
        is_outside = ids.view(np.uint64) >= self._count  # Negative ones too.
        return np.where(is_outside, NONE, ids) if is_outside.any() else ids

    def _positions(self, wanted: Array) -> Array:
        found = self._find(wanted)
        if not len(found) or found.min() != NONE:
            return found
        unknown = list(dict.fromkeys(map(shown, wanted[found == NONE])))
        noun, hint = "key" if self._entries else "id", f" Its ids are 0 to {len(self) - 1:,}."
        if isinstance(unknown[0], str):
            known = self._entries.keys if self._has_text_keys and self._entries else None
            noun, hint = (
                "key" if known else "word",
                _nearest(unknown[0], known or self._words.tokens),
            )
        elif self._entries:
            hint = " Its keys are text." if self._has_text_keys else ""
        raise MissingKeyError(
            f"{self.path}: table {self.name!r} has no {noun} {some_of(unknown)}.{hint}"
        )

    def _read(self, positions: Array) -> Array:
        if self._entries:
            return self._reader.read(self._entries.rows_of(positions))
        return self._reader.read(self._spread.rows_of(positions, self._count))

    def _keys_at(self, positions: Array) -> Array:
        keys = self._entries.keys.at(positions) if self._entries else positions
        if self._has_text_keys or not self.takes_text:
            return keys
        places = np.where(keys < len(self._words.tokens), np.maximum(keys, NONE), NONE)
        if self._word_ids is not None:
            places = self._word_ids.find(keys)
        words, is_named = np.empty(len(keys), object), places != NONE
        words[is_named] = self._words.tokens.at(places[is_named])
        words[~is_named] = [b"<id:%d>" % key for key in keys[~is_named].tolist()]
        return words

    @cached_property
    def _word_ids(self) -> Keys | None:
        return None if self._words.ids is None else Keys(self._words.ids)

    def _block_rows(self) -> int:
        return min(1 << 16, max(1, CHUNK_BYTES // (prod(self.shape[1:]) * self.dtype.size or 64)))

    def _some_rows(self, wanted: Array) -> Rows:
        positions = self._positions(wanted)
        is_text = self.takes_text or wanted.dtype == object
        return Rows(
            self.dtype,
            (len(wanted), *self.shape[1:]),
            self._block_rows(),
            lambda block: (
                wanted[block] if wanted.dtype == object else self._keys_at(positions[block])
            ),
            lambda block: self._read(positions[block]),
            "text" if is_text else "integers",
        )

    def _all_rows(self) -> Rows:
        values, whole = self._values, Box.whole(self._values.shape)
        if self._spread.ways > 1:
            values = respread(values, self._spread, IN_ORDER)

        def read(block: Array) -> Array:
            if self._entries and self._entries.rows is not None:
                return self._read(block)
            return values.read(whole.along(0, int(block[0]), len(block)))

        kind = "text" if self.takes_text else "integers" if self._entries else "numbering"
        return Rows(self.dtype, self.shape, self._block_rows(), self._keys_at, read, kind)


def _starts_with_text(keys: object) -> bool:
    """NumPy's own string types would drop final NULs, and turn numbers among words into words."""
    while isinstance(keys, list) and keys:
        keys = keys[0]
    return isinstance(keys, str | bytes)


def _nearest(word: str, known: Keys) -> str:
    some = known.at(np.arange(min(len(known), _MOST_SUGGESTED_FROM)))
    return suggest(word, [str(shown(each)) for each in some])
