"""Rearranging sparse tensors, each given as its indices, values and dense shape."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import INDEX, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec
from tfckpt.eager.ops.common import allocate, checks
from tfckpt.eager.ops.common.derivatives import moved_gradient
from tfckpt.eager.ops.common.shape_rules import dim, known, spelled_shape, total
from tfckpt.eager.ops.common.sparse_tensors import is_rising, require_sparse, sparse_shapes


def _to_dense_grad(call: Call, g: Tensor) -> Any:
    indices, shape, values, default = call.inputs

    def place(found: Any, absent: int) -> Any:
        return execute("SparseToDense", indices, shape, found, absent, validate_indices=False)

    return (
        None,
        None,
        lambda: moved_gradient(values, g, lambda numbers: place(numbers, -1)),
        lambda: moved_gradient(default, g, lambda number: place(-1, 0)),
    )


@define(
    "SparseToDense(sparse_indices: Tindices, output_shape: Tindices, sparse_values: T, "
    "default_value: T) -> dense: T",
    Tindices=INDEX,
    shape=lambda indices, shape, values, default: spelled_shape(shape),
    grad=_to_dense_grad,
    bounded=True,
)
def _to_dense(
    indices: Array, shape: Array, values: Array, default: Array, *, validate_indices: bool = True
) -> Array:
    indices = indices if indices.ndim == 2 else indices.reshape(-1, 1)
    values = values if values.ndim else values.repeat(len(indices))
    require_sparse(indices, values, shape)
    checks.require_rank(default, 0, "default_value")
    checks.require_below(indices, shape, "sparse_indices")
    dense = allocate.filled(shape.tolist(), values.dtype, default)
    offsets = indices.dot(_strides(dense.shape))
    if validate_indices and not is_rising(offsets, strictly=True):
        culprit = indices[(np.diff(offsets) <= 0).argmax() + 1]
        raise ValueError(f"the index {culprit.tolist()} is repeated or out of order")
    dense.ravel()[offsets] = values
    return dense


@lru_cache
def _strides(shape: tuple[int, ...]) -> Array:
    return np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)


@define(
    "SparseReshape(input_indices: int64, input_shape: int64, new_shape: int64) "
    "-> output_indices: int64, output_shape: int64",
    shape=lambda indices, old, new: [(dim(indices, 0), dim(new, 0)), (dim(new, 0),)],
)
def _reshape(indices: Array, old_shape: Array, new_shape: Array) -> tuple[Array, Array]:
    checks.require_rank(indices, 2, "input_indices")
    old, new = old_shape.tolist(), new_shape.tolist()
    if new.count(-1) == 1 and 0 not in new:
        new[new.index(-1)] = math.prod(old) // -math.prod(new)
    if math.prod(old) != math.prod(new) or min(new, default=0) < 0:
        raise ValueError(f"the shape {old} cannot become {new_shape.tolist()}")
    if new == old and indices.shape[1] == len(old):
        return indices, old_shape
    sizes = np.array(new, np.int64)
    return indices.dot(_strides(tuple(old)))[:, None] // _strides(tuple(new)) % sizes, sizes


def fill_rows_grad(call: Call, _: None, g: Tensor, *unused: None) -> Any:
    kept = execute("GatherV2", g, call.outputs[3], 0)
    return None, kept, None, lambda: execute("Sum", g, 0) - execute("Sum", kept, 0)


@define(
    "SparseFillEmptyRows(indices: int64, values: T, dense_shape: int64, default_value: T) "
    "-> output_indices: int64, output_values: T, empty_row_indicator: bool, "
    "reverse_index_map: int64",
    shape=lambda indices, values, shape, default: [
        (None, dim(shape, 0)),
        (None,),
        ((known(shape) or [None])[0],),
        (dim(indices, 0),),
    ],
    grad=fill_rows_grad,
    bounded=True,
)
def fill_empty_rows(
    indices: Array, values: Array, shape: Array, default: Array
) -> tuple[Array, ...]:
    require_sparse(indices, values, shape)
    checks.require_rank(default, 0, "default_value")
    height, rank = allocate.require_room([shape[0], len(shape)], np.int64)
    rows = indices[:, 0]
    checks.require_below(rows, height, "indices")
    empty = np.logical_not(np.bincount(rows, minlength=height))
    if not np.count_nonzero(empty) and is_rising(rows, strictly=False):
        return indices, values, empty, np.arange(len(values))
    added = np.zeros((np.count_nonzero(empty), rank), np.int64)
    added[:, 0] = empty.nonzero()[0]
    indices = np.concatenate([indices, added])
    order = indices[:, 0].argsort(kind="stable")
    all_values = np.concatenate([values, default.repeat(len(added))])
    return indices.take(order, 0), all_values[order], empty, order.argsort()[: len(values)]


def _selection_grad(name: str) -> Any:
    """For an op whose second output holds some of its second input's values."""

    def grad(call: Call, _: None, g: Tensor, *unused: None) -> Any:
        indices, values, *rest = call.inputs
        return None, moved_gradient(values, g, lambda v: execute(name, indices, v, *rest)[1])

    return grad


@define(
    "SparseReorder(input_indices: int64, input_values: T, input_shape: int64) "
    "-> output_indices: int64, output_values: T",
    shape=lambda indices, values, shape: [indices.shape, values.shape],
    grad=_selection_grad("SparseReorder"),
)
def _reorder(indices: Array, values: Array, shape: Array) -> tuple[Array, Array]:
    require_sparse(indices, values, shape)
    order = np.lexsort(indices.T[::-1])
    return indices[order], values[order]


@define(
    "SparseSlice(indices: int64, values: T, shape: int64, start: int64, size: int64) "
    "-> output_indices: int64, output_values: T, output_shape: int64",
    shape=lambda indices, values, shape, start, size: sparse_shapes(dim(shape, 0)),
    grad=_selection_grad("SparseSlice"),
)
def _slice(
    indices: Array, values: Array, shape: Array, start: Array, size: Array
) -> tuple[Array, ...]:
    require_sparse(indices, values, shape)
    if not shape.shape == start.shape == size.shape:
        raise ValueError("start and size must each have a number for every dimension")
    inside = ((indices >= start) & (indices - start < size)).all(axis=1)
    return indices[inside] - start, values[inside], np.clip(shape - start, 0, size)


def _split_shape(axis: TensorSpec, *sparse: TensorSpec, num_split: int) -> list[list[Shape]]:
    return [[shape] * num_split for shape in sparse_shapes(dim(sparse[2], 0))]


@define(
    "SparseSplit(split_dim: int64, indices: int64, values: T, shape: int64) -> "
    "output_indices: num_split*int64, output_values: num_split*T, output_shape: num_split*int64",
    shape=_split_shape,
)
def _split(
    split_dim: Array, indices: Array, values: Array, shape: Array, *, num_split: int
) -> tuple[list[Array], ...]:
    axis = checks.scalar(split_dim, "split_dim")
    if not 1 <= num_split <= shape[axis]:
        raise ValueError(f"num_split must be from 1 to {shape[axis]}")
    least, longer = divmod(int(shape[axis]), num_split)
    start, size = np.zeros_like(shape), shape.copy()
    parts = []
    for part in range(num_split):
        size[axis] = least + (part < longer)
        parts.append(_slice(indices, values, shape, start, size))
        start[axis] += size[axis]
    return tuple(map(list, zip(*parts, strict=True)))


def _concat_shape(
    indices: list[TensorSpec], values: list[TensorSpec], shapes: list[TensorSpec]
) -> list[Shape]:
    count = total(dim(own, 0) or dim(found, 0) for own, found in zip(indices, values, strict=True))
    rank = dim(shapes[0], 0)
    return [(count, rank), (count,), (rank,)]


@define(
    "SparseConcat(indices: N*int64, values: N*T, shapes: N*int64) "
    "-> output_indices: int64, output_values: T, output_shape: int64",
    shape=_concat_shape,
)
def _concat(
    indices: list[Array], values: list[Array], shapes: list[Array], *, concat_dim: int
) -> tuple[Array, ...]:
    others = np.delete(shapes[0], concat_dim)
    offset = np.zeros_like(shapes[0])
    shifted = []
    for where, found, shape in zip(indices, values, shapes, strict=True):
        require_sparse(where, found, shape)
        if not np.array_equal(np.delete(shape, concat_dim), others):
            raise ValueError(f"the shapes {shapes[0].tolist()} and {shape.tolist()} do not match")
        shifted.append(where + offset)
        offset[concat_dim] += shape[concat_dim]
    shape = np.maximum(shapes[0], offset)
    return *_reorder(np.concatenate(shifted), np.concatenate(values), shape), shape
