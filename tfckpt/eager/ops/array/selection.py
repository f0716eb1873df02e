"""Ops whose output's size depends on values: finding, deduplicating, partitioning, stitching."""

from typing import Any

import numpy as np

from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.limits import check_size
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import INDEX, NUMBER, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec
from tfckpt.eager.ops.array.filling import zeros
from tfckpt.eager.ops.array.indexing import check_range
from tfckpt.eager.ops.common.derivatives import reshape_like, run
from tfckpt.eager.ops.common.shape_rules import (
    join,
    merge,
    ranked,
    replace,
    slice_shape,
    to_axis,
    unknown_dims,
    vector,
)
from tfckpt.eager.ops.numerics.ordering import first_appearances
from tfckpt_formats.dtypes import DType, int64

_FEW_ELEMENTS = 1 << 16


def _where(x: Array) -> Array:
    if x.size > _FEW_ELEMENTS:  # Counting takes a pass, and a small result is checked afterwards.
        check_size((int(np.count_nonzero(x)), x.ndim), int64)
    return np.array(x.nonzero()).T if x.ndim else np.argwhere(x)


define(
    "Where(input: T=bool) -> index: int64",
    _where,
    T=f"{NUMBER} bool",
    shape=lambda x: (None, x.rank),
    grad=None,
)


def _unique_axis(shape: Shape, axis: list[Array]) -> int:
    if not axis or axis[0].size == 0:
        ranked(shape, 1, "an input without an axis")
        return 0
    return to_axis(axis[0].item(), len(shape or ()))


def _unique(name: str, inputs: str, counted: bool, *, bounded: bool = False, **types: Any) -> None:
    outputs = ["y: T", "idx: out_idx=int32", "count: out_idx"][: 2 + counted]

    def shape(x: TensorSpec, *axis: TensorSpec) -> list[Shape]:
        known = [spec.value for spec in axis if spec.value is not None]
        shapes = [unknown_dims(x.shape), (None,), (None,)]
        if x.shape is not None and len(known) == len(axis):
            along = _unique_axis(x.shape, known)
            shapes[:2] = replace(x.shape, along, None), (x.shape[along],)
        return shapes[: len(outputs)]

    def kernel(x: Array, *axis: Array) -> tuple[Array, ...]:
        along = _unique_axis(x.shape, list(axis))
        keys = x.tolist() if x.ndim == 1 else [tuple(part.flat) for part in x.swapaxes(0, along)]
        firsts, kinds = first_appearances(keys)
        return x.take(firsts, along), kinds, *([np.bincount(kinds)] if counted else [])

    define(
        f"{name}({inputs}) -> {', '.join(outputs)}",
        kernel,
        out_idx=INDEX,
        shape=shape,
        bounded=bounded,
        **types,
    )


_unique("Unique", "x: T", False, bounded=True)
_unique("UniqueWithCounts", "x: T", True)
_unique("UniqueV2", "x: T, axis: Taxis=int64", False, Taxis=INDEX)
_unique("UniqueWithCountsV2", "x: T, axis: Taxis=int64", True, Taxis=INDEX)


@define(
    "ListDiff(x: T, y: T) -> out: T, idx: out_idx=int32",
    out_idx=INDEX,
    shape=lambda x, y: [(None,), (None,)],
)
def _list_diff(x: Array, y: Array) -> tuple[Array, Array]:
    unwanted = set(vector(y, "y"))
    places = np.flatnonzero([item not in unwanted for item in vector(x, "x")])
    return x[places], places


define(
    "UnravelIndex(indices: Tidx=int32, dims: Tidx) -> output: Tidx",
    lambda indices, dims: np.array(np.unravel_index(indices, vector(dims, "dims"))),
    Tidx=INDEX,
    shape=lambda indices, dims: join(dims.shape, indices.shape),
    grad=None,
)


def _partition_shape(data: TensorSpec, partitions: TensorSpec, *, num_partitions: int) -> Any:
    return [[join((None,), slice_shape(data.shape, partitions.shape))] * num_partitions]


def _partition_grad(call: Call, gs: list[Tensor]) -> Any:
    data, partitions = call.inputs
    numbers = reshape_like(run("Range", 0, run("Size", partitions), 1), partitions)
    sources = execute("DynamicPartition", numbers, partitions, num_partitions=len(gs))
    return (reshape_like(run("DynamicStitch", sources, gs), data),)


@define(
    "DynamicPartition(data: T, partitions: int32) -> outputs: num_partitions*T",
    shape=_partition_shape,
    grad=_partition_grad,
    checked=True,
)
def _partition(data: Array, partitions: Array, *, num_partitions: int) -> list[Array]:
    check_range(partitions, num_partitions, "partitions")
    return [data[partitions == part] for part in range(num_partitions)]


def _stitch_shape(indices: list[TensorSpec], data: list[TensorSpec]) -> Shape:
    rows = merge(*(slice_shape(d.shape, i.shape) for i, d in zip(indices, data, strict=True)))
    lasts = [int(spec.value.max(initial=-1)) for spec in indices if spec.value is not None]
    return join((max(lasts) + 1 if len(lasts) == len(indices) else None,), rows)


def _stitch(indices: list[Array], data: list[Array], *, T: DType) -> Array:
    count = max(int(part.max(initial=-1)) for part in indices) + 1
    shape = (count, *data[0].shape[indices[0].ndim :])
    check_size(shape, T)
    result = zeros(shape, data[0].dtype)
    for places, rows in zip(indices, data, strict=True):
        check_range(places, count)
        result[places, ...] = rows
    return result


for _name in ("DynamicStitch", "ParallelDynamicStitch"):
    define(
        f"{_name}(indices: N*int32, data: N*T) -> merged: T",
        _stitch,
        shape=_stitch_shape,
        grad=lambda call, g: (None, [run("GatherV2", g, part, 0) for part in call.inputs[0]]),
        checked=True,
    )
