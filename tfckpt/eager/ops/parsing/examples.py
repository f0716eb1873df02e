"""Parsing tf.Example records.

The ops are versions of one job: read each wanted feature of a batch as a dense, a sparse or a
ragged tensor. They differ in where the keys come from and in the order of their outputs.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tfckpt.eager.opdef.registry import INDEX, Array, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec
from tfckpt.eager.ops.common import allocate, checks, ragged_rows
from tfckpt.eager.ops.common.shape_rules import dim
from tfckpt.eager.ops.common.sparse_tensors import sparse_shapes
from tfckpt_formats.dtypes import DType, from_numpy

FEATURE = "float32 int64 string"
_LISTS = {"float32": "float_list", "int64": "int64_list", "string": "bytes_list"}


def parse_records(serialized: Array, kind: str) -> list[Any]:
    from google.protobuf.message import DecodeError

    from tfckpt_formats.encoding.protos import message_class

    if serialized.ndim > 1:
        raise ValueError("the records must be a scalar or a vector")
    parse = message_class(kind).FromString
    records = []
    for number, record in enumerate(serialized.flat):
        try:
            records.append(parse(record))
        except DecodeError:
            raise ValueError(f"record {number} is not a serialized tf.{kind}") from None
    return records


def keys_of(keys: list[Array] | Array) -> list[str]:
    """Feature names, from one vector or from a list of scalars."""
    parts = keys if isinstance(keys, list) else [keys]
    return [key.decode() for part in parts for key in part.flat]


def feature_values(feature: Any, key: str, dtype: DType) -> Any:
    """A feature's list of values, or None if it is missing."""
    kind = None if feature is None else feature.WhichOneof("kind")
    if kind is None:
        return None
    if kind != _LISTS[dtype.name]:
        raise ValueError(f"the feature {key!r} is a {kind}, and should be a {_LISTS[dtype.name]}")
    return getattr(feature, kind).value[:]


def by_output(results: Iterable[Sequence[Array]], outputs: int) -> list[list[Array]]:
    """Turn the outputs for each feature into a list of features for each output."""
    results = list(results)
    return [[result[output] for result in results] for output in range(outputs)]


class Batch:
    """The features of some records, or of one record that has no batch dimension."""

    def __init__(self, features: list[Mapping[str, Any]], shape: tuple[int, ...]) -> None:
        self._features = features
        self._shape = shape

    def _rows(self, key: str, dtype: DType) -> list[Any]:
        return [feature_values(features.get(key), key, dtype) for features in self._features]

    def _flat(self, key: str, dtype: DType) -> tuple[Array, Array]:
        return ragged_rows.flatten([row or () for row in self._rows(key, dtype)], dtype.numpy)

    def sparse(self, keys: Sequence[str], dtypes: Sequence[DType]) -> list[list[Array]]:
        unbatched = int(not self._shape)
        results = []
        for key, dtype in zip(keys, dtypes, strict=True):
            # Served batches are small, and on those NumPy's calls cost more than Python's loops.
            indices: list[int] = []
            values: list[Any] = []
            width = 0
            for number, row in enumerate(self._rows(key, dtype)):
                if row:
                    values += row
                    width = max(width, len(row))
                    for column in range(len(row)):
                        indices += number, column
            pairs = np.array(indices, np.int64).reshape(-1, 2)
            shape = np.array([*self._shape, width], np.int64)
            results.append((pairs[:, unbatched:], np.array(values, dtype.numpy), shape))
        return by_output(results, 3)

    def ragged(self, keys: Sequence[str], dtypes: Sequence[DType]) -> list[list[Array]]:
        flats = [self._flat(key, dtype) for key, dtype in zip(keys, dtypes, strict=True)]
        return by_output([(values, ragged_rows.splits_of(lengths)) for values, lengths in flats], 2)

    def dense(
        self, keys: Sequence[str], defaults: list[Array], shapes: Sequence[Shape]
    ) -> list[Array]:
        results = []
        for key, default, shape in zip(keys, defaults, shapes, strict=True):
            if shape and shape[0] is None:
                results.append(self._padded(key, default, full_shape(shape[1:], key)))
            else:
                results.append(self._fixed(key, default, full_shape(shape, key)))
        return results

    def _fixed(self, key: str, default: Array, shape: tuple[int, ...]) -> Array:
        size = math.prod(shape)
        allocate.require_room(self._shape + shape, default.dtype)
        values = []
        for number, row in enumerate(self._rows(key, from_numpy(default.dtype))):
            if row is None:
                if not default.size:
                    raise ValueError(f"record {number} lacks the required feature {key!r}")
                row = default.ravel().tolist()
            if len(row) != size:
                raise ValueError(
                    f"the feature {key!r} of record {number} has {len(row)} values, not {size}"
                )
            values += row
        return np.array(values, default.dtype).reshape(self._shape + shape)

    def _padded(self, key: str, padding: Array, step: tuple[int, ...]) -> Array:
        values, lengths = self._flat(key, from_numpy(padding.dtype))
        if (lengths % math.prod(step)).any():
            raise ValueError(f"the values of {key!r} do not fill steps of shape {list(step)}")
        width = int(lengths.max(initial=0))
        dense = allocate.filled([len(lengths), width], padding.dtype, padding.reshape(()))
        dense[ragged_rows.coordinates(lengths)] = values
        return dense.reshape(*self._shape, width // math.prod(step), *step)


def full_shape(shape: Shape, key: str) -> tuple[int, ...]:
    sizes = tuple(size for size in shape or () if size is not None)
    if sizes != shape:
        raise ValueError(f"the shape of the feature {key!r} is not fully known")
    return sizes


def _batch(serialized: Array) -> Batch:
    records = parse_records(serialized, "Example")
    return Batch([record.features.feature for record in records], serialized.shape)


def output_shapes(
    outer: Shape, sparse_types: Sequence[DType], dense_shapes: Sequence[Shape]
) -> list[list[Shape]]:
    """The shapes of the sparse and dense outputs, under the batch and time dimensions."""
    rank = None if outer is None else len(outer) + 1
    dense = [None if outer is None or shape is None else outer + shape for shape in dense_shapes]
    return [*([shape] * len(sparse_types) for shape in sparse_shapes(rank)), dense]


def ragged_shapes(serialized: TensorSpec, dtypes: Sequence[DType]) -> list[list[Shape]]:
    splits = ragged_rows.splits_shape(dim(serialized, 0) if serialized.rank else None)
    return [[(None,)] * len(dtypes), [splits] * len(dtypes)]


def _shapes(serialized: TensorSpec, *inputs: object, **attrs: Any) -> list[list[Shape]]:
    shapes = output_shapes(serialized.shape, attrs["sparse_types"], attrs["dense_shapes"])
    if "ragged_value_types" in attrs:
        shapes += ragged_shapes(serialized, attrs["ragged_value_types"])
    return shapes


def _outputs(count: str) -> str:
    return (
        f"sparse_indices: {count}*int64, sparse_values: *sparse_types, "
        f"sparse_shapes: {count}*int64, dense_values: *Tdense"
    )


@define(
    "ParseExampleV2(serialized: string, names: string, sparse_keys: string, dense_keys: string, "
    f"ragged_keys: string, dense_defaults: *Tdense) -> {_outputs('num_sparse')}, "
    "ragged_values: *ragged_value_types, ragged_row_splits: *ragged_split_types",
    Tdense=FEATURE,
    sparse_types=FEATURE,
    ragged_value_types=FEATURE,
    ragged_split_types=INDEX,
    shape=_shapes,
    grad=None,
)
def _parse_v2(
    serialized: Array,
    names: Array,
    sparse_keys: Array,
    dense_keys: Array,
    ragged_keys: Array,
    defaults: list[Array],
    *,
    sparse_types: Sequence[DType],
    ragged_value_types: Sequence[DType],
    dense_shapes: Sequence[Shape],
) -> tuple[list[Array], ...]:
    batch = _batch(serialized)
    return (
        *batch.sparse(keys_of(sparse_keys), sparse_types),
        batch.dense(keys_of(dense_keys), defaults, dense_shapes),
        *batch.ragged(keys_of(ragged_keys), ragged_value_types),
    )


@define(
    f"ParseSingleExample(serialized: string, dense_defaults: *Tdense) -> {_outputs('num_sparse')}",
    Tdense=FEATURE,
    sparse_types=FEATURE,
    shape=_shapes,
    grad=None,
)
def _parse_keyed(
    serialized: Array,
    defaults: list[Array],
    *,
    sparse_keys: Sequence[str],
    dense_keys: Sequence[str],
    sparse_types: Sequence[DType],
    dense_shapes: Sequence[Shape],
) -> tuple[list[Array], ...]:
    batch = _batch(serialized)
    return *batch.sparse(sparse_keys, sparse_types), batch.dense(dense_keys, defaults, dense_shapes)


@define(
    "ParseExample(serialized: string, names: string, sparse_keys: Nsparse*string, "
    f"dense_keys: Ndense*string, dense_defaults: *Tdense) -> {_outputs('Nsparse')}",
    Tdense=FEATURE,
    sparse_types=FEATURE,
    shape=_shapes,
    grad=None,
)
def _parse(
    serialized: Array,
    names: Array,
    sparse_keys: list[Array],
    dense_keys: list[Array],
    defaults: list[Array],
    *,
    sparse_types: Sequence[DType],
    dense_shapes: Sequence[Shape],
) -> tuple[list[Array], ...]:
    checks.require_rank(serialized, 1, "the records")
    batch = _batch(serialized)
    return (
        *batch.sparse(keys_of(sparse_keys), sparse_types),
        batch.dense(keys_of(dense_keys), defaults, dense_shapes),
    )
