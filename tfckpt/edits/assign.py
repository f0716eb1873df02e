"""Giving tensors new values."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from tfckpt.edits.cast import converted, overflows
from tfckpt.edits.value_files import read_value
from tfckpt.names.globs import NameFinder, matching
from tfckpt.reading.from_arrays import stored_tensor
from tfckpt.reading.keep_layout import in_layout_of
from tfckpt.reading.reader import CheckpointReader, reader_of
from tfckpt.reading.source import Source, checkpoint_of
from tfckpt.support.arguments import by_name
from tfckpt.tables.moved_rows import respread
from tfckpt.tables.strategies import IN_ORDER, Strategies, with_strategies
from tfckpt.tables.table_edit import TableEdit
from tfckpt_formats import dtypes
from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.checkpoint import is_bookkeeping
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slices import CHUNK_BYTES, ComputedSlice
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import InvalidArgumentError
from tfckpt_formats.storage import StorageOptions


def assign(
    source: Source,
    values: Mapping[str, Any],
    *,
    strategies: Strategies | None = None,
    storage_options: StorageOptions = None,
) -> CheckpointReader:
    """Set tensors to new values. Each keeps its dtype, shape and partitions.

    Row i of a value is for id i, also in a table whose ids are spread by "mod".

    Args:
        source: A checkpoint's prefix, file, folder or URL; a reader; or arrays by name.
        values: By name or glob: an array, a list, one value for every element, or a path. That is
            a .npy, .json, .csv, .tsv or .txt file, or a checkpoint, as in "other.ckpt[NAME]".
            For a tensor of strings, a `str` is the value, and a path must be a `pathlib.Path`.
        strategies: By glob, "mod" or "div", where no graph tells how ids are spread.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Returns:
        A reader of the result, for `save`, `load` or another edit.

    Raises:
        NotFoundError: There is no such tensor or file.
        InvalidArgumentError: A value has another shape, or does not fit the dtype.

    Example:
        >>> tfckpt.assign("sample_checkpoints/v2", {"global_step": 0}).get_tensor("global_step")
        np.int64(0)
    """
    checkpoint = with_strategies(checkpoint_of(source, storage_options=storage_options), strategies)
    edit, files = TableEdit(checkpoint, ()), list(checkpoint.files)
    names = NameFinder(checkpoint)
    for name, value in checked_values("values", values).items():
        for key in assigned_keys(names, name) or matching(checkpoint, name):
            old = checkpoint.tensors[key]
            is_text = old.dtype is dtypes.string
            if isinstance(value, os.PathLike) or (isinstance(value, str) and not is_text):
                given = read_value(value, old, name, files, storage_options)
            else:
                given = stored_tensor(key, value)
            new = _fitted(given, old)
            spread = edit.spread_of(key) if given.ndim and key not in edit.hashed else IN_ORDER
            edit.tensors[key] = in_layout_of(
                old, respread(new, IN_ORDER, spread) if spread.ways > 1 else new
            )
    result = edit.result()
    result.files = files
    return reader_of(result)


def checked_values(keyword: str, values: object) -> dict[str, Any]:
    return by_name(keyword, values, "{'global_step': 0}")


def assigned_keys(names: NameFinder, name: str) -> list[str]:
    """The one key that a name means, or none if it may be a glob."""
    return [names.tensor(name).name] if names.keys(name) else []


def _fitted(given: StoredTensor, old: StoredTensor) -> StoredTensor:
    """The values in the tensor's dtype and shape. Large ones are judged as they are read."""
    is_other_kind = bool(given.dtype.size) != bool(old.dtype.size) and given.size
    if is_other_kind or given.dtype.is_complex > old.dtype.is_complex or is_bookkeeping(old):
        raise _refusal(old, f"{given.dtype} values")
    if not old.dtype.is_numpy_compatible:
        raise _refusal(old, "a value")
    if given.shape == old.shape and given.dtype is old.dtype and old.dtype.size:
        return given
    if given.shape == old.shape and given.nbytes > CHUNK_BYTES:
        fetch = partial(_read_as, given, old)
    elif given.shape and _squeezed(given) != _squeezed(old):
        raise _refusal(old, f"values of the shape {list(given.shape)}")
    else:
        value = _read_as(given, old, Box.whole(given.shape))
        fetch = partial(_window, value.reshape(old.shape) if given.shape else value)
    part = ComputedSlice(old.name, old.dtype, Box.whole(old.shape), fetch)
    return StoredTensor(old.name, old.dtype, old.shape, [part], old.path)


def _squeezed(tensor: StoredTensor) -> list[int]:
    """A vector may be saved as a row or as a column."""
    return [size for size in tensor.shape if size != 1]


def _window(value: Array, window: Box) -> Array:
    part: Array = window.view_of(value) if value.ndim else np.broadcast_to(value, window.shape)
    return part


def _read_as(given: StoredTensor, old: StoredTensor, window: Box) -> Array:
    values, dtype = given.read(window), old.dtype
    if given.dtype is dtype or not values.size:
        return values.astype(dtype.numpy, copy=False)
    result = converted(values, dtype)
    may_round = dtype.is_floating or dtype.is_complex
    if overflows(values, result, dtype) or not (may_round or (result == values).all()):
        raise _refusal(old, "these values, since some are out of its range or have fractions")
    return result


def _refusal(old: StoredTensor, what: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{old.path}: {old.name!r} is {old.dtype} {list(old.shape)}, and cannot be assigned "
        f"{what}. A tensor keeps its dtype and shape."
    )
