"""Parsing tf.SequenceExample records: a context like an Example, and features at each step."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from tfckpt.eager.opdef.registry import Array, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec
from tfckpt.eager.ops.common import allocate, checks, ragged_rows
from tfckpt.eager.ops.parsing.examples import (
    Batch,
    by_output,
    feature_values,
    full_shape,
    keys_of,
    output_shapes,
    parse_records,
    ragged_shapes,
)
from tfckpt_formats.dtypes import DType


class _Sequences:
    def __init__(self, serialized: Array) -> None:
        records = parse_records(serialized, "SequenceExample")
        self.context = Batch([record.context.feature for record in records], serialized.shape)
        self._lists = [record.feature_lists.feature_list for record in records]
        self._shape = serialized.shape

    def _flat(self, key: str, dtype: DType) -> tuple[Array, Array, Array]:
        """All values, the number of them in each step, and the number of steps in each record."""
        records = [lists[key].feature if key in lists else () for lists in self._lists]
        steps = [feature_values(step, key, dtype) or () for record in records for step in record]
        return *ragged_rows.flatten(steps, dtype.numpy), np.array(list(map(len, records)), np.int64)

    def sparse(self, keys: Sequence[str], dtypes: Sequence[DType]) -> list[list[Array]]:
        unbatched = int(not self._shape)
        results = []
        for key, dtype in zip(keys, dtypes, strict=True):
            values, widths, lengths = self._flat(key, dtype)
            records, times = ragged_rows.coordinates(lengths)
            steps, columns = ragged_rows.coordinates(widths)
            indices = np.column_stack([records[steps], times[steps], columns])
            shape = np.array([len(lengths), lengths.max(initial=0), widths.max(initial=0)])
            results.append((indices[:, unbatched:], values, shape[unbatched:]))
        return by_output(results, 3)

    def ragged(self, keys: Sequence[str], dtypes: Sequence[DType]) -> list[list[Array]]:
        results = []
        for key, dtype in zip(keys, dtypes, strict=True):
            values, widths, lengths = self._flat(key, dtype)
            results.append((values, ragged_rows.splits_of(lengths), ragged_rows.splits_of(widths)))
        return by_output(results, 3)

    def dense(
        self,
        keys: Sequence[str],
        dtypes: Sequence[DType],
        shapes: Sequence[Shape],
        optional: Collection[str],
    ) -> list[list[Array]]:
        results = []
        for key, dtype, shape in zip(keys, dtypes, shapes, strict=True):
            if key not in optional and not all(key in lists for lists in self._lists):
                raise ValueError(f"a record lacks the required feature list {key!r}")
            step = full_shape(shape, key)
            values, widths, lengths = self._flat(key, dtype)
            if (widths != math.prod(step)).any():
                raise ValueError(f"each step of {key!r} must have {math.prod(step)} values")
            dense = allocate.filled([len(lengths), lengths.max(initial=0), *step], dtype.numpy)
            dense[ragged_rows.coordinates(lengths)] = values.reshape(len(widths), *step)
            results.append((dense if self._shape else dense[0], lengths.reshape(self._shape)))
        return by_output(results, 2)


def _part_shapes(outer: Shape, part: str, attrs: dict[str, Any]) -> list[list[Shape]]:
    if part == "feature_list" and outer is not None:
        outer = (*outer, None)
    return output_shapes(outer, attrs[f"{part}_sparse_types"], attrs[f"{part}_dense_shapes"])


def _v2_shapes(serialized: TensorSpec, *inputs: object, **attrs: Any) -> list[list[Shape]]:
    vectors, outer_splits = ragged_shapes(serialized, attrs["feature_list_ragged_value_types"])
    return [
        *_part_shapes(serialized.shape, "context", attrs),
        *ragged_shapes(serialized, attrs["context_ragged_value_types"]),
        *_part_shapes(serialized.shape, "feature_list", attrs),
        [serialized.shape] * len(attrs["feature_list_dense_types"]),
        vectors,
        outer_splits,
        vectors,
    ]


def _outputs(part: str, dense_types: str) -> str:
    return (
        f"{part}_sparse_indices: N{part}_sparse*int64, {part}_sparse_values: *{part}_sparse_types, "
        f"{part}_sparse_shapes: N{part}_sparse*int64, {part}_dense_values: *{dense_types}"
    )


_CONTEXT = _outputs("context", "Tcontext_dense")
_LISTS = _outputs("feature_list", "feature_list_dense_types")


@define(
    "ParseSequenceExampleV2(serialized: string, debug_name: string, context_sparse_keys: string, "
    "context_dense_keys: string, context_ragged_keys: string, feature_list_sparse_keys: string, "
    "feature_list_dense_keys: string, feature_list_ragged_keys: string, "
    "feature_list_dense_missing_assumed_empty: bool, context_dense_defaults: *Tcontext_dense) "
    f"-> {_CONTEXT}, context_ragged_values: *context_ragged_value_types, "
    f"context_ragged_row_splits: *context_ragged_split_types, {_LISTS}, "
    "feature_list_dense_lengths: Nfeature_list_dense*int64, "
    "feature_list_ragged_values: *feature_list_ragged_value_types, "
    "feature_list_ragged_outer_splits: *feature_list_ragged_split_types, "
    "feature_list_ragged_inner_splits: *feature_list_ragged_split_types",
    shape=_v2_shapes,
    grad=None,
)
def _parse_v2(
    serialized: Array,
    debug_name: Array,
    context_sparse: Array,
    context_dense: Array,
    context_ragged: Array,
    list_sparse: Array,
    list_dense: Array,
    list_ragged: Array,
    may_be_missing: Array,
    defaults: list[Array],
    *,
    Ncontext_sparse: int = 0,
    Nfeature_list_sparse: int = 0,
    Nfeature_list_dense: int = 0,
    context_sparse_types: Sequence[DType] = (),
    context_ragged_value_types: Sequence[DType] = (),
    context_ragged_split_types: Sequence[DType] = (),
    context_dense_shapes: Sequence[Shape] = (),
    feature_list_dense_types: Sequence[DType] = (),
    feature_list_sparse_types: Sequence[DType] = (),
    feature_list_ragged_value_types: Sequence[DType] = (),
    feature_list_ragged_split_types: Sequence[DType] = (),
    feature_list_dense_shapes: Sequence[Shape] = (),
) -> tuple[list[Array], ...]:
    batch = _Sequences(serialized)
    optional = keys_of(list_dense[may_be_missing])
    return (
        *batch.context.sparse(keys_of(context_sparse), context_sparse_types),
        batch.context.dense(keys_of(context_dense), defaults, context_dense_shapes),
        *batch.context.ragged(keys_of(context_ragged), context_ragged_value_types),
        *batch.sparse(keys_of(list_sparse), feature_list_sparse_types),
        *batch.dense(
            keys_of(list_dense), feature_list_dense_types, feature_list_dense_shapes, optional
        ),
        *batch.ragged(keys_of(list_ragged), feature_list_ragged_value_types),
    )


def _v1_shapes(serialized: TensorSpec, *inputs: object, **attrs: Any) -> list[list[Shape]]:
    return [
        *_part_shapes(serialized.shape, "context", attrs),
        *_part_shapes(serialized.shape, "feature_list", attrs),
        [serialized.shape] * len(attrs["feature_list_dense_types"]),
    ]


@define(
    "ParseSequenceExample(serialized: string, debug_name: string, "
    f"context_dense_defaults: *Tcontext_dense) -> {_CONTEXT}, {_LISTS}, "
    "feature_list_dense_lengths: Nfeature_list_dense*int64",
    shape=_v1_shapes,
    grad=None,
    ignore="Ncontext_dense",
)
def _parse_v1(
    serialized: Array,
    debug_name: Array,
    defaults: list[Array],
    *,
    feature_list_dense_missing_assumed_empty: Sequence[str],
    context_sparse_keys: Sequence[str],
    context_dense_keys: Sequence[str],
    feature_list_sparse_keys: Sequence[str],
    feature_list_dense_keys: Sequence[str],
    Ncontext_sparse: int = 0,
    Nfeature_list_sparse: int = 0,
    Nfeature_list_dense: int = 0,
    context_sparse_types: Sequence[DType] = (),
    context_dense_shapes: Sequence[Shape] = (),
    feature_list_dense_types: Sequence[DType] = (),
    feature_list_sparse_types: Sequence[DType] = (),
    feature_list_dense_shapes: Sequence[Shape] = (),
) -> tuple[list[Array], ...]:
    batch = _Sequences(serialized)
    optional = feature_list_dense_missing_assumed_empty
    return (
        *batch.context.sparse(context_sparse_keys, context_sparse_types),
        batch.context.dense(context_dense_keys, defaults, context_dense_shapes),
        *batch.sparse(feature_list_sparse_keys, feature_list_sparse_types),
        *batch.dense(
            feature_list_dense_keys, feature_list_dense_types, feature_list_dense_shapes, optional
        ),
    )


@define(
    "ParseSingleSequenceExample(serialized: string, "
    "feature_list_dense_missing_assumed_empty: string, "
    "context_sparse_keys: Ncontext_sparse*string, context_dense_keys: Ncontext_dense*string, "
    "feature_list_sparse_keys: Nfeature_list_sparse*string, "
    "feature_list_dense_keys: Nfeature_list_dense*string, "
    f"context_dense_defaults: *Tcontext_dense, debug_name: string) -> {_CONTEXT}, {_LISTS}",
    shape=lambda *inputs, **attrs: _v1_shapes(*inputs, **attrs)[:-1],
    grad=None,
)
def _parse_single(
    serialized: Array,
    optional: Array,
    context_sparse: list[Array],
    context_dense: list[Array],
    list_sparse: list[Array],
    list_dense: list[Array],
    defaults: list[Array],
    debug_name: Array,
    *,
    context_sparse_types: Sequence[DType] = (),
    context_dense_shapes: Sequence[Shape] = (),
    feature_list_dense_types: Sequence[DType] = (),
    feature_list_sparse_types: Sequence[DType] = (),
    feature_list_dense_shapes: Sequence[Shape] = (),
) -> tuple[list[Array], ...]:
    checks.require_rank(serialized, 0, "the record")
    batch = _Sequences(serialized)
    dense, _ = batch.dense(
        keys_of(list_dense), feature_list_dense_types, feature_list_dense_shapes, keys_of(optional)
    )
    return (
        *batch.context.sparse(keys_of(context_sparse), context_sparse_types),
        batch.context.dense(keys_of(context_dense), defaults, context_dense_shapes),
        *batch.sparse(keys_of(list_sparse), feature_list_sparse_types),
        dense,
    )
