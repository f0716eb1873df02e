"""Changing dtypes, without losing a value in silence."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from tfckpt.names.globs import matching
from tfckpt.reading.reader import CheckpointReader, reader_of
from tfckpt.reading.source import Source, checkpoint_of
from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slices import CHUNK_BYTES, ComputedSlice, StoredSlice
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.core.threads import parallel_map
from tfckpt_formats.dtypes import DType, as_dtype
from tfckpt_formats.errors import InvalidArgumentError, option, some_of
from tfckpt_formats.storage import StorageOptions

# One dtype for all floats, or a dtype by glob; the glob None also means all floats.
Casts: TypeAlias = str | DType | type | np.dtype[Any] | Mapping[Any, Any]

_MOST_SAMPLED = 64  # Tensors, and bytes of each.
_SAMPLE_BYTES = 16 << 10


def cast(
    source: Source,
    dtypes: Casts,
    *,
    allow_overflow: bool = False,
    storage_options: StorageOptions = None,
) -> CheckpointReader:
    """Change the dtype of all floats, or of the tensors that globs match.

    Args:
        source: A checkpoint's prefix, file, folder or URL; a reader; or arrays by name.
        dtypes: One dtype for all floats, or a dtype by glob, where later globs win. With a float
            dtype, a glob that matches floats leaves integers such as step counters alone.
        allow_overflow: Cast even values that the new dtype cannot hold. Without it, reading such a
            value raises `InvalidArgumentError`.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Returns:
        A reader of the result, for `save`, `load` or another edit.

    Raises:
        NotFoundError: A glob matches nothing.
        InvalidArgumentError: A tensor is not of numbers, or would lose its imaginary part.

    Example:
        >>> half = tfckpt.cast("sample_checkpoints/v2", {"*/kernel": "float16"})
        >>> half["hidden/kernel"].dtype.name
        'float16'
    """
    checkpoint = checkpoint_of(source, storage_options=storage_options)
    targets: dict[str, DType] = {}
    for glob, spec in dtypes.items() if isinstance(dtypes, Mapping) else [(None, dtypes)]:
        dtype = as_dtype(spec)
        targets |= dict.fromkeys(_chosen(checkpoint, glob, dtype), dtype)
    changed = {key: to for key, to in targets.items() if to is not checkpoint.tensors[key].dtype}
    caster = _Caster(checkpoint, changed, allow_overflow)
    return reader_of(checkpoint.holding(map(caster.tensor, checkpoint.tensors.values())))


def _chosen(checkpoint: Checkpoint, glob: str | None, dtype: DType) -> list[str]:
    """A wildcard that covers floats spares step counters and ids, when the target is a float."""
    keys = list(checkpoint.tensors) if glob is None else matching(checkpoint, glob)
    numbers = [key for key in keys if checkpoint.tensors[key].dtype.size]
    floats = [key for key in keys if checkpoint.tensors[key].dtype.is_floating]
    chosen = floats if glob is None or (floats and dtype.is_floating) else numbers
    lossy = [key for key in chosen if checkpoint.tensors[key].dtype.is_complex > dtype.is_complex]
    if lossy or not dtype.size or (glob is not None and not chosen):
        raise InvalidArgumentError(
            f"{checkpoint.path}: cannot cast {some_of(lossy or keys)} to {dtype}. "
            "Casts are between numbers, and never drop an imaginary part."
        )
    return chosen


class _Caster:
    def __init__(self, source: Checkpoint, targets: dict[str, DType], allow_overflow: bool) -> None:
        self._source, self._targets, self._allow_overflow = source, targets, allow_overflow

    def tensor(self, tensor: StoredTensor) -> StoredTensor:
        if tensor.name not in self._targets:
            return tensor
        dtype = self._targets[tensor.name]
        return tensor.holding([_CastSlice(part, dtype, self) for part in tensor.slices], dtype)

    def values(self, values: Array, dtype: DType) -> Array:
        result = converted(values, dtype)
        if not self._allow_overflow and overflows(values, result, dtype):
            wider = option("--cast 'NAME=float32'", "{NAME: 'float32'}")
            accept = option("--allow-overflow", "allow_overflow=True")
            raise InvalidArgumentError(
                f"{self._source.path}: the cast would overflow in {some_of(self._overflowing())}: "
                f"some values do not fit {dtype}. Give those a wider dtype, as in "
                f"{wider}, or accept it with {accept}."
            )
        return result

    def _overflowing(self) -> Iterator[str]:
        for key, dtype in self._targets.items():
            chunks = (c for part in self._source.tensors[key].slices for c in part.chunks())
            if any(overflows(chunk, converted(chunk, dtype), dtype) for chunk in chunks):
                yield key


class _CastSlice(ComputedSlice):
    __slots__ = ("_caster", "_source")
    is_slow = True

    def __init__(self, source: StoredSlice, dtype: DType, caster: _Caster) -> None:
        super().__init__(source.name, dtype, source.box, self._window)
        self._source, self._caster = source, caster
        self.laid_out_like(source)

    def check(self) -> None:
        self._source.check()

    def _window(self, window: Box) -> Array:
        return self._caster.values(self._source.read(window), self.dtype)

    def chunks(self, most_bytes: int = CHUNK_BYTES) -> Iterator[Array]:
        source_bytes = most_bytes * self._source.dtype.size // self.dtype.size
        for chunk in self._source.chunks(min(most_bytes, source_bytes)):
            yield self._caster.values(chunk, self.dtype)


def converted(values: Array, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        with suppress(TypeError):  # ml_dtypes has no cast between some pairs of its own types.
            return values.astype(dtype.numpy)
        return values.astype(np.float32).astype(dtype.numpy)


def overflows(values: Array, result: Array, dtype: DType) -> bool:
    if dtype.is_bool:
        return False
    with np.errstate(all="ignore"):
        if not (dtype.is_floating or dtype.is_complex):
            return not _within_integers(values, dtype)
        if dtype.name == "float4_e2m1fn":  # It has no infinity, and saturates.
            return not (np.abs(values.astype(np.float64)) < 7).all()
        odd = ~np.isfinite(result)
        if not odd.any():
            return False
        before, after = values[odd], result[odd]
        return bool((np.isfinite(before) | (np.isnan(after) & ~np.isnan(before))).any())


def _within_integers(values: Array, dtype: DType) -> bool:
    if dtype.extended:
        from ml_dtypes import iinfo
    else:
        from numpy import iinfo
    limits = iinfo(dtype.numpy)
    exact = values if values.dtype.kind in "iu" else values.astype(np.float64)
    # As Python numbers, which compare exactly. NaN fails both.
    return bool(int(limits.min) - 1 < exact.min().item() and exact.max().item() < limits.max + 1)


def notes_on_casts(pairs: Sequence[tuple[StoredTensor, StoredTensor]]) -> list[str]:
    """Whether casts turn values into zeros, or drop fractions. It looks at a sample of the values.

    Each pair is a tensor before the edits and after them.
    """
    coarser = [(old, new.dtype) for old, new in pairs if old.size and _is_coarser(new.dtype, old)]
    sampled = coarser[:: 1 + len(coarser) // _MOST_SAMPLED]
    harms = parallel_map(lambda pair: _harm(*pair), sampled)
    harmed = defaultdict(list)
    for (old, dtype), harm in zip(sampled, harms, strict=True):
        if harm:
            harmed[dtype.name, harm].append(old.name)
    return [
        f"The cast to {dtype} {harm} {some_of(names, 3)}. A cast does not rescale values, as "
        "quantizing does; bfloat16 halves the size and keeps their range."
        for (dtype, harm), names in harmed.items()
    ]


def _is_coarser(dtype: DType, old: StoredTensor) -> bool:
    if dtype is old.dtype or not old.dtype.is_floating or dtype.is_complex:
        return False
    return not dtype.is_floating or dtype.size == 1 or dtype.name == "float16"


def _harm(tensor: StoredTensor, dtype: DType) -> str | None:
    first = next(part for part in tensor.slices if part.box.size)
    values = next(first.chunks(_SAMPLE_BYTES))
    before, after = values.astype(np.float64), converted(values, dtype).astype(np.float64)
    if 2 * np.count_nonzero(after) < np.count_nonzero(before):
        return "makes zeros of most values of"
    if not dtype.is_floating and (np.isfinite(before) & (before != np.trunc(before))).any():
        return "drops the fractions of"
    return None
