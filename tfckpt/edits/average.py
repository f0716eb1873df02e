"""The mean of several checkpoints of one model."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from numbers import Integral

import numpy as np

from tfckpt.reading.reader import CheckpointReader, reader_of
from tfckpt.reading.source import Source, checkpoint_of, is_path, source_list
from tfckpt.reading.training_folder import history
from tfckpt.support.arguments import require_kind
from tfckpt.tables.key_values import KeyValues
from tfckpt.tables.matching import shared_tables, spread_like
from tfckpt.tables.moved_rows import NONE
from tfckpt.tables.strategies import Strategies, all_with_strategies
from tfckpt_formats.core.boxes import Box, Shape
from tfckpt_formats.core.checkpoint import Checkpoint, is_bookkeeping
from tfckpt_formats.core.extras import Caution, unite_extras
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slices import ComputedSlice
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import InvalidArgumentError, option, some_of
from tfckpt_formats.storage import PathLike, StorageOptions, location_of


def average(
    sources: Iterable[Source] | PathLike,
    *,
    last: int | None = None,
    strategies: Strategies | None = None,
    storage_options: StorageOptions = None,
) -> CheckpointReader:
    """Average the floats of checkpoints of one model. The other tensors are the last one's.

    The sums are made in a wider dtype, and each result has its tensor's own. Hash tables are
    matched by key: a key gets its mean over the checkpoints that have it.

    Args:
        sources: Two or more paths, readers or mappings of arrays; or one training folder.
        last: How many of that folder's latest checkpoints to average.
        strategies: By glob, "mod" or "div", where no graph tells how ids are spread.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Returns:
        A reader of the result, for `save`, `load` or another edit.

    Raises:
        InvalidArgumentError: There are too few, or they differ in names, dtypes or shapes.

    Example:
        >>> mean = tfckpt.average("sample_checkpoints/v2", last=2)
        >>> tfckpt.save("mean.ckpt", mean)
        'mean.ckpt'
    """
    checkpoints = all_with_strategies(_checkpoints(sources, last, storage_options), strategies)
    newest = checkpoints[-1]
    tables = [each for each in shared_tables(checkpoints) if len(each) == len(checkpoints)]
    hashed = {key for versions in tables for table in versions for key in table.tensor_names}
    for other in checkpoints[:-1]:
        _require_alike(other, newest, hashed)
    checkpoints = [spread_like(each, newest, newest.tensors) for each in checkpoints]
    tensors = {
        key: tensor if key in hashed else _mean([each.tensors[key] for each in checkpoints])
        for key, tensor in newest.tensors.items()
        if not is_bookkeeping(tensor)
    }
    notes: list[str] = []
    for versions in tables:
        tensors |= _mean_by_key(versions, notes)
    result = newest.holding((newest.tensors | tensors).values())
    result.files = [file for checkpoint in checkpoints for file in checkpoint.files]
    result.extras = unite_extras(extra for each in reversed(checkpoints) for extra in each.extras)
    result.path = " + ".join(checkpoint.path for checkpoint in checkpoints)
    return reader_of(result.carrying(*map(Caution, notes)))


def _checkpoints(
    sources: Iterable[Source] | PathLike, last: int | None, storage_options: StorageOptions
) -> list[Checkpoint]:
    given = source_list(sources)
    require_kind("last", last, Integral | None, "5")
    if len(given) == 1 and last is not None and is_path(given[0]):
        steps = history(location_of(given[0], storage_options))
        if not 1 <= last <= len(steps):
            raise InvalidArgumentError(
                f"{location_of(given[0])}: cannot average the last {last} of its {len(steps)} "
                f"checkpoints ({some_of(step.location.name for step in steps)})"
            )
        return [step.open_sound() for step in steps[-last:]]
    if last is not None or len(given) < 2:
        raise InvalidArgumentError(
            "to average, give two or more checkpoints, or a folder and "
            + option("--last N", "last=N")
        )
    return [checkpoint_of(source, storage_options=storage_options) for source in given]


def _require_alike(first: Checkpoint, second: Checkpoint, hashed: set[str]) -> None:
    kinds = [
        {(key, t.dtype, t.shape) for key, t in each.tensors.items() if not is_bookkeeping(t)}
        for each in (first, second)
    ]
    if odd := sorted({key for key, _, _ in kinds[0] ^ kinds[1]} - hashed):
        raise InvalidArgumentError(
            f"{first.path} and {second.path} do not match: {some_of(odd)} differ in dtype or "
            "shape, or are in only one. `tfckpt diff` shows how."
        )


def _has_mean(tensor: StoredTensor) -> bool:
    return tensor.dtype.is_floating or tensor.dtype.is_complex


def _mean_by_key(versions: Sequence[KeyValues], notes: list[str]) -> dict[str, StoredTensor]:
    """The last table's tensors, with the keys of all. `notes` gets what there is to say."""
    united = versions[-1]
    if not _has_mean(united.values):
        return {}
    for other in reversed(versions[:-1]):
        united = united.with_keys_of(other)
    terms, counts = [], np.zeros(united.values.shape[0], np.min_scalar_type(len(versions)))
    for table in versions:
        entries = table.entries_like(united)
        terms.append(table.values_at(entries))
        counts += entries != NONE
        notes += table.notes
    if rare := len(united.keys) - np.count_nonzero(counts == len(versions)):
        notes.append(
            f"{rare:,} of the {len(united.keys):,} keys of {united.name!r} are not in every "
            "checkpoint. Each has its mean over those that have it."
        )
    keys = (united.checkpoint.tensors[key] for key in united.tensor_names)
    means = united.with_values(_mean(terms, np.maximum(counts, 1)))
    return {tensor.name: tensor for tensor in (*keys, *means)}


def _mean(terms: Sequence[StoredTensor], counts: Array | None = None) -> StoredTensor:
    """In the last one's layout. `counts` says for each row how many terms have it, if not all."""
    tensor = terms[-1]
    if not _has_mean(tensor):
        return tensor
    return tensor.holding(
        [
            ComputedSlice(
                tensor.name,
                tensor.dtype,
                part.box,
                partial(_mean_window, terms, counts, part.start),
            ).laid_out_like(part)
            for part in tensor.slices
        ]
    )


def _mean_window(
    terms: Sequence[StoredTensor], counts: Array | None, origin: Shape, window: Box
) -> Array:
    dtype = terms[0].dtype
    wider = {"float64": np.longdouble, "complex64": np.complex128, "complex128": np.clongdouble}
    values = (term.read(window.moved_by(origin)) for term in terms)
    total: Array = next(values).astype(wider.get(dtype.name, np.float64))
    with np.errstate(all="ignore"):
        for value in values:
            total += value.astype(total.dtype) if dtype.extended else value
        if counts is None:
            total /= len(terms)
        else:
            total /= counts[window.moved_by(origin).index[0]].reshape(-1, *(1,) * (total.ndim - 1))
        return total.astype(dtype.numpy)
