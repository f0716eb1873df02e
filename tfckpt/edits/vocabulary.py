"""Moving a table's rows to another vocabulary."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tfckpt.names.globs import matching
from tfckpt.reading.reader import CheckpointReader, reader_of
from tfckpt.reading.source import Source, checkpoint_of
from tfckpt.support.arguments import by_name, wrong_kind
from tfckpt.tables.keys import positions_type
from tfckpt.tables.moved_rows import NONE, RowMap, moved
from tfckpt.tables.strategies import Strategies, with_strategies
from tfckpt.tables.table_edit import TableEdit, boxes_for
from tfckpt.tables.vocabularies import Vocabulary, VocabularyFinder, VocabularySource
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import InvalidArgumentError, option
from tfckpt_formats.storage import StorageOptions

# By glob, the old vocabulary and the new one.
Vocabularies: TypeAlias = Mapping[str, tuple[VocabularySource, VocabularySource]]


def vocabulary(
    source: Source,
    vocabularies: Vocabularies,
    *,
    strategies: Strategies | None = None,
    storage_options: StorageOptions = None,
) -> CheckpointReader:
    """Move tables to a new vocabulary, which may be smaller, larger or in another order.

    Each token keeps its row and its optimizer slots. New tokens start as in `resize`. Rows past
    the old tokens, such as buckets for unknown words, stay at the end.

    Args:
        source: A checkpoint's prefix, file, folder or URL; a reader; or arrays by name.
        vocabularies: By glob, the old vocabulary and the new one, each as `load_table` takes it.
        strategies: By glob, "mod" or "div", where no graph tells how ids are spread.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Returns:
        A reader of the result, for `save`, `load` or another edit.

    Raises:
        NotFoundError: A glob matches nothing, or a vocabulary is not there.
        InvalidArgumentError: The old vocabulary does not fit, or a token is there twice.

    Example:
        >>> pets = {"size": np.array([4.0, 20.0, 3.0])}
        >>> change = ["cat", "dog", "eel"], ["eel", "fox", "cat"]
        >>> tfckpt.vocabulary(pets, {"size": change})["size"][:].tolist()
        [3.0, 9.0, 4.0]
    """
    checkpoint = with_strategies(checkpoint_of(source, storage_options=storage_options), strategies)
    wanted = {}
    for glob, (old, new) in checked_vocabularies("vocabularies", vocabularies).items():
        by_rows: dict[int, _Change] = {}
        for tensor in _tables(checkpoint, glob):
            rows = tensor.shape[0]
            if rows not in by_rows:
                finder = VocabularyFinder(checkpoint, tensor.name, rows, storage_options)
                before = finder.given(old)
                by_rows[rows] = _change(tensor, before, finder.find(new, before.tokens))
            wanted[tensor.name] = by_rows[rows]
    edit = TableEdit(checkpoint, wanted)
    changes = edit.with_slots(wanted)
    for key, change in changes.items():
        tensor, spread = edit.tensors[key], edit.spread_of(key)
        count = change.row_map.count
        row_map = RowMap.collecting(spread, tensor.shape[0]).then(change.row_map)
        row_map = row_map.then(RowMap.dealing(spread, count))
        new_row = edit.new_rows.of(tensor)
        edit.tensors[key] = moved(tensor, row_map, boxes_for(tensor, count, spread), new_row)
    edit.notes += dict.fromkeys(change.account for change in wanted.values())
    edit.point_out_others(changes, f"name it in {option('--vocabulary', 'vocabulary=')} too")
    return reader_of(edit.result())


def checked_vocabularies(
    keyword: str, vocabularies: object
) -> dict[str, tuple[VocabularySource, VocabularySource]]:
    example = "{'embedding': ('old.txt', 'new.txt')}"
    pairs = by_name(keyword, vocabularies, example)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs.values()):
        raise wrong_kind(keyword, vocabularies, example)
    return pairs


def _tables(checkpoint: Checkpoint, glob: str) -> list[StoredTensor]:
    tensors = [checkpoint.tensors[key] for key in matching(checkpoint, glob)]
    for tensor in tensors:
        if not (tensor.ndim and tensor.size and tensor.dtype.size):
            raise InvalidArgumentError(
                f"{checkpoint.path}: {tensor.name!r} is {tensor.dtype} {list(tensor.shape)}, and "
                "only rows of numbers can move to a vocabulary. Leave it out of the glob."
            )
    return tensors


@dataclass(frozen=True, eq=False)
class _Change:
    row_map: RowMap  # From id to id.
    account: str


def _change(tensor: StoredTensor, old: Vocabulary, new: Vocabulary) -> _Change:
    """The rows before and after the old tokens stay there."""
    rows, span = tensor.shape[0], old.span
    for each in (old, new):
        if each.ids is not None and not np.array_equal(np.sort(each.ids), each.span):
            raise InvalidArgumentError(
                f"{each.name}: its ids have gaps or repeat, so the rows cannot follow its tokens. "
                "Give a file of one token a line."
            )
    new.ids_at(np.array(list(new.tokens.repeats), np.int64))  # Refuses a token that is there twice.
    new.tokens.forget_index()
    found = old.ids_at(old.tokens.find_all(new.tokens))
    found = found if new.ids is None else found[new.ids.argsort()]
    kept = int(np.count_nonzero(found != NONE))
    if not kept:
        raise InvalidArgumentError(
            f"{old.name} and {new.name} have no token in common, so {tensor.name!r} would keep no "
            "row. Each line must hold one token and nothing else."
        )
    around = np.arange(span.start), np.arange(span.stop, rows)
    sources: Array = np.concatenate([around[0], found, around[1]], dtype=positions_type(rows))
    account = (
        f"{tensor.name!r} keeps the rows of {kept:,} tokens, drops {len(span) - kept:,} and gets "
        f"{len(found) - kept:,} new ones."
    )
    if len(span) < rows:
        account += f" Its {rows - len(span):,} rows without a token, as for unknown words, stay"
        account += " around those." if span.start else " at the end."
    return _Change(RowMap.listed(sources, rows), account)
