"""Hash buckets, fingerprints and feature crosses."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from tfckpt.eager.opdef.registry import INDEX, Array, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec, same_shape
from tfckpt.eager.ops.common import allocate, checks, ragged_rows
from tfckpt.eager.ops.common.shape_rules import dim, merge
from tfckpt.eager.ops.common.sparse_tensors import as_sparse, require_sparse, sparse_shapes
from tfckpt.support import hashes
from tfckpt_formats.dtypes import DType

_FEATURE = "int64 string"
_SEPARATOR = b"_X_"


def _buckets(hasher: Callable[[bytes], int], strings: Array, count: int) -> Array:
    if count < 1:
        raise ValueError("num_buckets must be at least 1")
    return allocate.map_elements(hasher, strings, np.uint64) % np.uint64(count)


@define("StringToHashBucket(string_tensor: string) -> output: int64", shape=same_shape)
def _hash_bucket(strings: Array, *, num_buckets: int) -> Array:
    return _buckets(hashes.murmur, strings, num_buckets)


@define("StringToHashBucketFast(input: string) -> output: int64", shape=same_shape)
def _hash_bucket_fast(strings: Array, *, num_buckets: int) -> Array:
    return _buckets(hashes.fingerprinter(), strings, num_buckets)


@define("StringToHashBucketStrong(input: string) -> output: int64", shape=same_shape)
def _hash_bucket_strong(strings: Array, *, num_buckets: int, key: Sequence[int]) -> Array:
    return _buckets(partial(hashes.siphash, key), strings, num_buckets)


@define(
    "Fingerprint(data: T, method: string) -> fingerprint: uint8",
    shape=lambda data, method: (dim(data, 0), 8),
    grad=None,
)
def _fingerprint(data: Array, method: Array) -> Array:
    if checks.scalar(method, "method") != b"farmhash64":
        raise ValueError("the only method is farmhash64")
    fingerprint = hashes.fingerprinter()
    if data.dtype == object:
        data = allocate.map_elements(fingerprint, data, "<u8")
        if data.size == len(data):
            return data.reshape(-1, 1).view(np.uint8)
    prints = np.array([fingerprint(row.tobytes()) for row in data], "<u8")
    return prints.reshape(-1, 1).view(np.uint8)


class _Column(NamedTuple):
    """One feature of a batch: the values of all examples, and how many each example has."""

    values: Array
    lengths: Array


def _sparse_columns(
    indices: list[Array], values: list[Array], shapes: list[Array]
) -> list[_Column]:
    columns = []
    for where, found, shape in zip(indices, values, shapes, strict=True):
        require_sparse(where, found, shape)
        (batch,) = allocate.require_room(shape[:-1], np.int64)
        checks.require_below(where[:, 0], batch, "indices")
        columns.append(_Column(found, np.bincount(where[:, 0], minlength=batch)))
    return columns


def _dense_columns(matrices: list[Array]) -> list[_Column]:
    for matrix in matrices:
        checks.require_rank(matrix, 2, "a dense input")
    return [
        _Column(m.ravel(), allocate.filled(m.shape[:1], np.int64, m.shape[1])) for m in matrices
    ]


def _combinations(columns: list[_Column]) -> tuple[list[Array], Array]:
    """Each column's part in every combination, and the number of them for each example."""
    if len({len(column.lengths) for column in columns}) != 1:
        raise ValueError("there must be features to cross, all with one batch size")
    # Multiplied as floats, which cannot wrap around.
    counts = np.prod([column.lengths for column in columns], axis=0, dtype=np.float64)
    allocate.require_room([min(counts.sum(), 2.0**62), len(columns)], np.int64)
    lengths = counts.astype(np.int64)
    rows, remaining = ragged_rows.coordinates(lengths)
    parts = []
    for column in reversed(columns):
        remaining, choice = np.divmod(remaining, column.lengths[rows])
        parts.append(column.values[ragged_rows.splits_of(column.lengths)[rows] + choice])
    return parts[::-1], lengths


def _joined_cross(columns: list[_Column], separator: bytes) -> tuple[Array, Array]:
    parts, lengths = _combinations(columns)
    texts = [p if p.dtype == object else allocate.map_elements(b"%d".__mod__, p) for p in parts]
    joined = [allocate.join(separator, pieces) for pieces in zip(*texts, strict=True)]
    return np.array(joined, object), lengths


def _fingerprinted(column: _Column) -> _Column:
    """Strings are hashed, and integers stand for themselves."""
    if column.values.dtype != object:
        return column._replace(values=column.values.astype(np.uint64))
    return _hashed(column, hashes.fingerprinter())


def _hashed(column: _Column, hasher: Callable[[bytes], int]) -> _Column:
    values = column.values
    if values.dtype != object:
        # TensorFlow hashes only the low four bytes of an integer.
        values = values.astype("<i4").view("V4")
    return column._replace(values=allocate.map_elements(hasher, values, np.uint64))


def _hashed_cross(columns: list[_Column], buckets: int, key: int | None) -> tuple[Array, Array]:
    parts, lengths = _combinations(columns)
    if key is not None:
        parts.insert(0, np.array([key & hashes.MASK], np.uint64))
    modulus = np.uint64(buckets if buckets > 0 else 2**63 - 1)
    return reduce(hashes.combine, parts) % modulus, lengths


def _cross(columns: list[_Column], result: DType, buckets: int, key: int) -> tuple[Array, Array]:
    if result == "string":
        return _joined_cross(columns, _SEPARATOR)
    return _hashed_cross(list(map(_fingerprinted, columns)), buckets, key)


def _define_cross(name: str, more_inputs: str, result: str, **rules: Any) -> Callable[..., Any]:
    return define(
        f"{name}(indices: N*int64, values: *sparse_types, shapes: N*int64, "
        f"dense_inputs: *dense_types{more_inputs}) "
        f"-> output_indices: int64, output_values: {result}, output_shape: int64",
        sparse_types=_FEATURE,
        dense_types=_FEATURE,
        shape=lambda *inputs: sparse_shapes(2),
        **rules,
    )


@_define_cross("SparseCross", "", "out_type", out_type=_FEATURE)
def _sparse_cross(
    indices: list[Array],
    values: list[Array],
    shapes: list[Array],
    dense: list[Array],
    *,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_type: DType,
    internal_type: DType,
) -> tuple[Array, ...]:
    columns = _sparse_columns(indices, values, shapes) + _dense_columns(dense)
    return as_sparse(*_cross(columns, out_type, num_buckets, hash_key))


@_define_cross("SparseCrossV2", ", sep: string", "string")
def _sparse_cross_joined(
    indices: list[Array], values: list[Array], shapes: list[Array], dense: list[Array], sep: Array
) -> tuple[Array, ...]:
    columns = _sparse_columns(indices, values, shapes) + _dense_columns(dense)
    return as_sparse(*_joined_cross(columns, checks.scalar(sep, "sep")))


@_define_cross("SparseCrossHashed", ", num_buckets: int64, strong_hash: bool, salt: int64", "int64")
def _sparse_cross_hashed(
    indices: list[Array],
    values: list[Array],
    shapes: list[Array],
    dense: list[Array],
    num_buckets: Array,
    strong_hash: Array,
    salt: Array,
) -> tuple[Array, ...]:
    sparse_columns, dense_columns = _sparse_columns(indices, values, shapes), _dense_columns(dense)
    if checks.scalar(strong_hash, "strong_hash"):
        hasher = partial(hashes.siphash, salt.ravel().tolist())
        columns = [_hashed(column, hasher) for column in sparse_columns + dense_columns]
    else:
        columns = [_hashed(column, hashes.fingerprinter()) for column in sparse_columns]
        columns += map(_fingerprinted, dense_columns)
    buckets = checks.scalar(num_buckets, "num_buckets")
    return as_sparse(*_hashed_cross(columns, buckets, key=None))


def _ragged_cross_shape(*inputs: list[TensorSpec]) -> list[Shape]:
    ragged = [splits.shape for splits in inputs[1]]
    dense = [ragged_rows.splits_shape(dim(matrix, 0)) for matrix in inputs[-1]]
    return [(None,), merge((None,), *ragged, *dense)]


@define(
    "RaggedCross(ragged_values: *ragged_values_types, ragged_row_splits: *ragged_splits_types, "
    "sparse_indices: Nsparse*int64, sparse_values: *sparse_values_types, "
    "sparse_shape: Nsparse*int64, dense_inputs: *dense_types) "
    "-> output_values: out_values_type, output_row_splits: out_row_splits_type",
    ragged_values_types=_FEATURE,
    ragged_splits_types=INDEX,
    sparse_values_types=_FEATURE,
    dense_types=_FEATURE,
    out_values_type=_FEATURE,
    out_row_splits_type=INDEX,
    shape=_ragged_cross_shape,
)
def _ragged_cross(
    ragged_values: list[Array],
    ragged_splits: list[Array],
    indices: list[Array],
    values: list[Array],
    shapes: list[Array],
    dense: list[Array],
    *,
    input_order: str,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_values_type: DType,
) -> tuple[Array, Array]:
    ragged = zip(ragged_values, ragged_splits, strict=True)
    waiting = {
        "R": [
            _Column(found, ragged_rows.lengths_of(splits, len(found))) for found, splits in ragged
        ],
        "S": _sparse_columns(indices, values, shapes),
        "D": _dense_columns(dense),
    }
    if sorted(input_order) != sorted(kind for kind in waiting for _ in waiting[kind]):
        raise ValueError("input_order must have an R, S or D for each input")
    columns = [waiting[kind].pop(0) for kind in input_order]
    crossed, lengths = _cross(columns, out_values_type, num_buckets, hash_key)
    return crossed, ragged_rows.splits_of(lengths)
