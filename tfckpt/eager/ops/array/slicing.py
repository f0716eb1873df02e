"""Cutting tensors apart and joining them."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import INDEX, INTEGER, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec
from tfckpt.eager.ops.common.derivatives import run, shape_of, value_of
from tfckpt.eager.ops.common.shape_rules import (
    Dim,
    Dims,
    divide,
    equal_shape,
    known_int,
    merge,
    merge_dim,
    ranked,
    replace,
    to_axis,
    total,
    unknown_dims,
    vector,
)


def _slice_bounds(shape: Dims, begin: list[int], size: list[int]) -> list[tuple[int, Dim]]:
    if not len(shape) == len(begin) == len(size):
        raise ValueError(f"begin and size must each have {len(shape)} entries")
    bounds = []
    for dim, start, length in zip(shape, begin, size, strict=True):
        if start < 0 or length < -1 or (dim is not None and start + max(length, 0) > dim):
            raise ValueError(f"begin {begin} and size {size} reach outside the input")
        bounds.append((start, dim if length == -1 else start + length))
    return bounds


def _slice_shape(x: TensorSpec, begin: TensorSpec, size: TensorSpec) -> Shape:
    if size.value is None:
        return unknown_dims(x.shape)
    lengths = vector(size.value, "size")
    if begin.value is None:
        return tuple(None if length == -1 else length for length in lengths)
    shape = ranked(x.shape, len(lengths), "the input")
    bounds = _slice_bounds(shape, vector(begin.value, "begin"), lengths)
    return tuple(None if stop is None else stop - start for start, stop in bounds)


def _slice_grad(call: Call, g: Tensor) -> Any:
    x, begin, _ = call.inputs
    after = shape_of(x, begin) - shape_of(g, begin) - begin
    return (run("Pad", g, run("Pack", [begin, after], axis=1)),)


@define(
    "Slice(input: T, begin: Index, size: Index) -> output: T",
    Index=INDEX,
    shape=_slice_shape,
    grad=_slice_grad,
    bounded=True,
)
def _slice(x: Array, begin: Array, size: Array) -> Array:
    bounds = _slice_bounds(x.shape, vector(begin, "begin"), vector(size, "size"))
    return x[(*(slice(start, stop) for start, stop in bounds), ...)]


def _concat_shape(values: list[TensorSpec], axis: TensorSpec) -> Shape:
    rank = next((spec.rank for spec in values if spec.rank is not None), None)
    along = known_int(axis)
    if rank is None or along is None:
        return None if rank is None else (None,) * rank
    if rank == 0:  # Old graphs join scalars into a vector.
        return (len(values),)
    along = to_axis(along, rank)
    shapes = [ranked(spec.shape, rank, "every input") for spec in values]
    common = merge(*(replace(shape, along, None) for shape in shapes)) or ()
    return replace(common, along, total(shape[along] for shape in shapes))


def _concat(values: list[Array], axis: Array) -> Array:
    return np.concatenate(values, axis.item()) if values[0].ndim else np.hstack(values)


def _concat_grad(values: list[Tensor], axis: Tensor, g: Tensor) -> Any:
    along = value_of(axis).item()
    lengths = [x.shape and x.shape[along] for x in values]
    known = None not in lengths
    parts = lengths if known else run("Pack", [shape_of(x)[along] for x in values])
    return execute("SplitV", g, parts, along, num_split=len(values))


define(
    "ConcatV2(values: N*T, axis: Tidx=int32) -> output: T",
    _concat,
    Tidx=INDEX,
    shape=_concat_shape,
    grad=lambda call, g: (_concat_grad(call.inputs[0], call.inputs[1], g),),
)
define(
    "Concat(concat_dim: int32, values: N*T) -> output: T",
    lambda axis, values: _concat(values, axis),
    shape=lambda axis, values: _concat_shape(values, axis),
    grad=lambda call, g: (None, _concat_grad(call.inputs[1], call.inputs[0], g)),
)


@define(
    "ConcatOffset(concat_dim: int32, shape: N*shape_type=int32) -> offset: N*shape_type",
    shape_type=INDEX,
    shape=lambda axis, shapes: [[spec.shape for spec in shapes]],
    grad=None,
)
def _concat_offset(axis: Array, shapes: list[Array]) -> list[Array]:
    offsets = np.zeros_like(shapes)
    offsets[1:, axis.item()] = np.cumsum([shape[axis.item()] for shape in shapes[:-1]])
    return list(offsets)


def _pack_shape(values: list[TensorSpec], *, axis: int) -> Shape:
    shape = equal_shape(*values)
    if shape is None:
        return None
    axis = to_axis(axis, len(shape) + 1)
    return (*shape[:axis], len(values), *shape[axis:])


@define(
    "Pack(values: N*T) -> output: T",
    shape=_pack_shape,
    grad=lambda call, g: execute("Unpack", g, num=call.attrs["N"], axis=call.attrs["axis"]),
)
def _pack(values: list[Array], *, axis: int = 0) -> Array:
    if axis == 0 and values[0].dtype.kind != "O":
        return np.array(values)  # Several times faster than np.stack on small inputs.
    return np.stack(values, axis)


def _unpack_shape(x: TensorSpec, *, num: int, axis: int) -> list[list[Shape]]:
    if x.shape is None:
        return [[None] * num]
    axis = to_axis(axis, len(x.shape))
    merge_dim(x.shape[axis], num, "the dimension to unpack and num")
    return [[replace(x.shape, axis)] * num]


@define(
    "Unpack(value: T) -> output: num*T",
    shape=_unpack_shape,
    grad=lambda call, gs: run("Pack", gs, axis=call.attrs["axis"]),
    checked=True,
    bounded=True,
)
def _unpack(x: Array, *, num: int, axis: int = 0) -> list[Array]:
    lead: tuple[Any, ...] = (slice(None),) * (axis % x.ndim)
    return [x[(*lead, place, ...)] for place in range(num)]


def _part_lengths(dim: Dim, wanted: list[int] | None, count: int) -> list[Dim]:
    """The lengths of `count` parts of a dimension: equal, or as wanted with -1 for the rest."""
    if count < 1:
        raise ValueError("num_split must be positive")
    if wanted is None:
        return [divide(dim, count)] * count
    if len(wanted) != count or wanted.count(-1) > 1 or min(wanted) < -1:
        raise ValueError(f"size_splits must be {count} sizes with at most one -1, not {wanted}")
    rest = None if dim is None else dim - sum(length for length in wanted if length != -1)
    if rest and (rest < 0 or -1 not in wanted):
        raise ValueError(f"the sizes {wanted} do not add up to {dim}")
    return [rest if length == -1 else length for length in wanted]


def _split_shape(x: TensorSpec, lengths: TensorSpec | None, axis: TensorSpec, count: int) -> Any:
    along = known_int(axis)
    if x.shape is None or along is None:
        return [[unknown_dims(x.shape)] * count]
    along = to_axis(along, len(x.shape))
    if lengths is None:
        parts = _part_lengths(x.shape[along], None, count)
    elif lengths.value is None:
        parts = [None] * count
    else:
        parts = _part_lengths(x.shape[along], vector(lengths.value, "size_splits"), count)
    return [[replace(x.shape, along, part) for part in parts]]


def _split(x: Array, wanted: list[int] | None, axis: Array, count: int) -> list[Array]:
    along = to_axis(axis.item(), x.ndim)
    lead = (slice(None),) * along
    lengths: list[Any] = _part_lengths(x.shape[along], wanted, count)
    return [x[(*lead, slice(*ends))] for ends in pairwise(accumulate(lengths, initial=0))]


@define(
    "Split(split_dim: int32, value: T) -> output: num_split*T",
    shape=lambda axis, x, *, num_split: _split_shape(x, None, axis, num_split),
    grad=lambda call, gs: (None, run("ConcatV2", gs, call.inputs[0])),
    bounded=True,
)
def _split_evenly(axis: Array, x: Array, *, num_split: int) -> list[Array]:
    return _split(x, None, axis, num_split)


@define(
    "SplitV(value: T, size_splits: Tlen=int64, split_dim: int32) -> output: num_split*T",
    Tlen=INTEGER,
    shape=lambda x, lengths, axis, *, num_split: _split_shape(x, lengths, axis, num_split),
    grad=lambda call, gs: (run("ConcatV2", gs, call.inputs[2]),),
)
def _split_by_sizes(x: Array, lengths: Array, axis: Array, *, num_split: int) -> list[Array]:
    return _split(x, vector(lengths, "size_splits"), axis, num_split)
