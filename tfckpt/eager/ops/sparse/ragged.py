"""Ragged tensors: flat values under one vector of row splits for each ragged dimension."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import INDEX, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec
from tfckpt.eager.ops.common import allocate, checks, ragged_rows
from tfckpt.eager.ops.common.derivatives import moved_gradient
from tfckpt.eager.ops.common.shape_rules import broadcast_shape, known, product, with_rows
from tfckpt.eager.ops.common.sparse_tensors import sparse_shapes
from tfckpt.eager.ops.sparse.rearrange import fill_empty_rows, fill_rows_grad

Partition = Literal["FIRST_DIM_SIZE", "VALUE_ROWIDS", "ROW_SPLITS"]


def _nested_indices(height: int, nested_lengths: list[Array]) -> Array:
    """The index in a dense tensor of each flat value."""
    indices = np.arange(height)[:, None]
    for lengths in nested_lengths:
        rows, columns = ragged_rows.coordinates(lengths)
        indices = np.column_stack([indices[rows], columns])
    return indices


def _range_shape(*bounds: TensorSpec) -> list[Shape]:
    shape = broadcast_shape(*bounds)
    return [ragged_rows.splits_shape(None if shape is None else product(shape)), (None,)]


@define(
    "RaggedRange(starts: T=int32, limits: T, deltas: T) "
    "-> rt_nested_splits: Tsplits=int64, rt_dense_values: T",
    T="bfloat16 float32 float64 int32 int64",
    Tsplits=INDEX,
    shape=_range_shape,
    grad=None,
    widen=True,
)
def _range(starts: Array, limits: Array, deltas: Array) -> tuple[Array, Array]:
    starts, limits, deltas = np.broadcast_arrays(np.atleast_1d(starts), limits, deltas)
    checks.require_rank(starts, 1, "the bounds")
    if not deltas.all():
        raise ValueError("deltas must not be 0")
    if starts.dtype.kind == "f":
        counts = np.ceil((limits - starts) / deltas)
    else:
        counts = -((starts.astype(np.int64) - limits) // deltas)
    lengths = counts.clip(0, 2**62).astype(np.int64)
    rows, steps = ragged_rows.coordinates(lengths)
    return ragged_rows.splits_of(lengths), starts[rows] + steps * deltas[rows]


def _gather_shape(
    splits: list[TensorSpec], values: TensorSpec, indices: TensorSpec, *, OUTPUT_RAGGED_RANK: int
) -> list[Any]:
    return [[(None,)] * OUTPUT_RAGGED_RANK, with_rows(None, values)]


def _gather_grad(call: Call, _: object, g: Tensor) -> Any:
    splits, values, indices = call.inputs
    rank = call.attrs["OUTPUT_RAGGED_RANK"]

    def gather(numbers: Tensor) -> Any:
        return execute("RaggedGather", splits, numbers, indices, OUTPUT_RAGGED_RANK=rank)[1]

    return None, moved_gradient(values, g, gather)


@define(
    "RaggedGather(params_nested_splits: PARAMS_RAGGED_RANK*Tsplits=int64, "
    "params_dense_values: Tvalues, indices: Tindices) "
    "-> output_nested_splits: OUTPUT_RAGGED_RANK*Tsplits, output_dense_values: Tvalues",
    Tindices=INDEX,
    Tsplits=INDEX,
    shape=_gather_shape,
    grad=_gather_grad,
)
def _gather(nested_splits: list[Array], values: Array, indices: Array) -> tuple[list[Array], Array]:
    checks.require_below(indices, len(nested_splits[0]) - 1, "indices")
    gathered = list(map(ragged_rows.splits_of, ragged_rows.uniform_lengths(indices.shape)))
    chosen = indices.ravel()
    for splits, lengths in zip(
        nested_splits, ragged_rows.nested_lengths(nested_splits, values), strict=True
    ):
        gathered.append(ragged_rows.splits_of(lengths[chosen]))
        rows, columns = ragged_rows.coordinates(lengths[chosen])
        chosen = splits[chosen][rows] + columns
    allocate.require_room([len(chosen), *values.shape[1:]], values.dtype)
    return gathered, values[chosen]


def _to_sparse_shape(splits: list[TensorSpec], values: TensorSpec) -> list[Shape]:
    if values.shape is None:
        return sparse_shapes(None)
    count, rank = product(values.shape), len(splits) + len(values.shape)
    return [(count, rank), (count,), (rank,)]


@define(
    "RaggedTensorToSparse(rt_nested_splits: RAGGED_RANK*Tsplits=int64, rt_dense_values: T) "
    "-> sparse_indices: int64, sparse_values: T, sparse_dense_shape: int64",
    Tsplits=INDEX,
    shape=_to_sparse_shape,
    grad=lambda call, _, g, __: (None, execute("Reshape", g, execute("Shape", call.inputs[1]))),
)
def _to_sparse(nested_splits: list[Array], values: Array) -> tuple[Array, ...]:
    nested = ragged_rows.nested_lengths(nested_splits, values)
    shape = [len(nested[0]), *(lengths.max(initial=0) for lengths in nested), *values.shape[1:]]
    nested += ragged_rows.uniform_lengths(values.shape)
    return _nested_indices(shape[0], nested), values.ravel(), np.array(shape)


@define(
    "RaggedFillEmptyRows(value_rowids: int64, values: T, nrows: int64, default_value: T) "
    "-> output_value_rowids: int64, output_values: T, empty_row_indicator: bool, "
    "reverse_index_map: int64",
    shape=lambda rows, values, count, _: [(None,), (None,), (known(count),), rows.shape],
    grad=fill_rows_grad,
)
def _fill_empty_rows(rows: Array, values: Array, count: Array, default: Array) -> tuple[Array, ...]:
    indices, *rest = fill_empty_rows(rows[:, None], values, count.reshape(1), default)
    return indices[:, 0], *rest


def _partition_lengths(
    partitions: list[Array], kinds: Sequence[Partition], values: Array
) -> list[Array]:
    if len(kinds) != len(partitions) or kinds[0] == "VALUE_ROWIDS":
        raise ValueError("row_partition_types does not describe the row partitions")
    sized = kinds[0] == "FIRST_DIM_SIZE"
    count = checks.scalar(partitions[0], "the first size") if sized else len(partitions[0]) - 1
    nested = []
    for kind, partition in list(zip(kinds, partitions, strict=True))[sized:]:
        if kind == "ROW_SPLITS":
            lengths = ragged_rows.lengths_of(partition, partition[-1])
        else:
            allocate.require_room([count], np.int64)
            checks.require_below(partition, count, "the row ids")
            if (np.diff(partition) < 0).any():
                raise ValueError("the row ids must be sorted")
            lengths = np.bincount(partition, minlength=count)
        if len(lengths) != count:
            raise ValueError(f"a row partition has {len(lengths)} rows, and should have {count}")
        nested.append(lengths)
        count = lengths.sum()
    if count != len(values):
        raise ValueError(f"the rows hold {count} values, and there are {len(values)}")
    return nested


def _to_tensor_shape(
    shape: TensorSpec,
    values: TensorSpec,
    default: TensorSpec,
    partitions: list[TensorSpec],
    *,
    row_partition_types: Sequence[Partition],
) -> Shape:
    if values.shape is None:
        return None
    outer = 1 + sum(kind != "FIRST_DIM_SIZE" for kind in row_partition_types)
    wanted = (known(shape) if shape.rank else None) or [-1] * outer
    return *(size if size >= 0 else None for size in wanted[:outer]), *values.shape[1:]


def _to_tensor_grad(call: Call, g: Tensor) -> Any:
    shape, values, default, partitions = call.inputs
    kinds = call.attrs["row_partition_types"]

    def place(found: Any, absent: Any) -> Any:
        inputs = shape, found, absent, partitions
        return execute("RaggedTensorToTensor", *inputs, row_partition_types=kinds)

    def padding(numbers: Tensor) -> Any:
        return place(execute("Fill", execute("Shape", values), -1), numbers)

    return (
        None,
        lambda: moved_gradient(values, g, lambda numbers: place(numbers, -1)),
        lambda: moved_gradient(default, g, padding),
    )


@define(
    "RaggedTensorToTensor(shape: Tshape, values: T, default_value: T, "
    "row_partition_tensors: num_row_partition_tensors*Tindex) -> result: T",
    Tshape=INDEX,
    Tindex=INDEX,
    shape=_to_tensor_shape,
    grad=_to_tensor_grad,
)
def _to_tensor(
    shape: Array,
    values: Array,
    default: Array,
    partitions: list[Array],
    *,
    row_partition_types: Sequence[Partition],
) -> Array:
    nested = _partition_lengths(partitions, row_partition_types, values)
    sizes = [len(nested[0]), *(lengths.max(initial=0) for lengths in nested), *values.shape[1:]]
    if shape.ndim:
        if len(shape) != len(sizes):
            raise ValueError(f"the shape must have {len(sizes)} dimensions")
        sizes = np.where(shape < 0, sizes, shape).tolist()
    outer = len(nested) + 1
    if tuple(sizes[outer:]) != values.shape[1:]:
        raise ValueError(f"the shape {shape.tolist()} does not end as that of the values")
    dense = allocate.filled(sizes, values.dtype, np.broadcast_to(default, values.shape[1:]))
    indices = _nested_indices(len(nested[0]), nested)
    inside = (indices < sizes[:outer]).all(axis=1)
    dense[tuple(indices[inside].T)] = values[inside]
    return dense
