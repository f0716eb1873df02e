"""Ragged tensors packed into variants, which is how `tf.map_fn` loops over their rows."""

import itertools
from dataclasses import dataclass

import numpy as np

from tfckpt.eager.opdef.registry import INDEX, Array, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec
from tfckpt.eager.ops.common import allocate, ragged_rows
from tfckpt.eager.ops.common.shape_rules import dim
from tfckpt_formats.dtypes import DType


@dataclass(frozen=True)
class _Ragged:
    nested_lengths: list[Array]
    values: Array

    def rows(self) -> list["_Ragged"]:
        bounds, levels = ragged_rows.splits_of(self.nested_lengths[0]), []
        for lengths in self.nested_lengths[1:]:
            levels.append(_cut(lengths, bounds))
            bounds = ragged_rows.splits_of(lengths)[bounds]
        parts = zip(*levels, _cut(self.values, bounds), strict=True)
        return [_Ragged(nested, values) for *nested, values in parts]

    def height(self) -> int:
        return len(self.nested_lengths[0] if self.nested_lengths else self.values)


def _cut(values: Array, bounds: Array) -> list[Array]:
    return [values[start:stop] for start, stop in itertools.pairwise(bounds)]


def _packed_shape(splits: list[TensorSpec], values: TensorSpec, *, batched_input: bool) -> Shape:
    if not batched_input:
        return ()
    count = dim(splits[0], 0) if splits else None
    return (count and count - 1,)


@define(
    "RaggedTensorToVariant(rt_nested_splits: RAGGED_RANK*Tsplits=int64, rt_dense_values: Tvalues) "
    "-> encoded_ragged: variant",
    Tsplits=INDEX,
    shape=_packed_shape,
)
def _pack(nested_splits: list[Array], values: Array, *, batched_input: bool) -> Array:
    whole = _Ragged(ragged_rows.nested_lengths(nested_splits, values), values)
    if not batched_input:
        return np.array(whole, object)
    return np.array(whole.rows() if nested_splits else [_Ragged([], row) for row in values], object)


@define(
    "RaggedTensorFromVariant(encoded_ragged: variant) "
    "-> output_nested_splits: output_ragged_rank*Tsplits=int64, output_dense_values: Tvalues",
    Tsplits=INDEX,
    shape=lambda packed, *, output_ragged_rank: [[(None,)] * output_ragged_rank, None],
)
def _unpack(
    packed: object, *, input_ragged_rank: int, output_ragged_rank: int, Tvalues: DType
) -> tuple[list[Array], Array]:
    grid = np.asarray(packed, object)
    rank = output_ragged_rank - grid.ndim
    parts = grid.ravel().tolist()
    if input_ragged_rank not in (-1, rank) or not all(
        isinstance(part, _Ragged)
        and len(part.nested_lengths) == rank
        and part.values.dtype == Tvalues.numpy
        for part in parts
    ):
        raise ValueError(f"the variants are not {Tvalues} ragged tensors of ragged rank {rank}")
    nested = ragged_rows.uniform_lengths(grid.shape)
    if grid.ndim:
        nested.append(np.array([part.height() for part in parts], np.int64))
    for level in range(rank):
        nested.append(np.concatenate([[], *(part.nested_lengths[level] for part in parts)]))
    allocate.require_room([sum(part.values.size for part in parts)], Tvalues)
    values = np.concatenate([part.values for part in parts] or [np.empty(0, Tvalues.numpy)])
    return [ragged_rows.splits_of(lengths.astype(np.int64)) for lengths in nested], values
