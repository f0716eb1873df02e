"""Arithmetic on shapes with unknown parts, shared by the shape rules and the kernels' checks."""

import math
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

from tfckpt.eager.opdef.registry import Array
from tfckpt.eager.opdef.specs import Shape, TensorSpec

Dim = int | None
Dims = tuple[Dim, ...]


def merge_dim(a: Dim, b: Dim, what: str = "dimensions") -> Dim:
    if a is not None and b is not None and a != b:
        raise ValueError(f"{what} must be equal, not {a} and {b}")
    return b if a is None else a


def merge(*shapes: Shape) -> Shape:
    """The most that is known of a shape which all of these describe."""
    merged: Shape = None
    for shape in shapes:
        if merged is None or shape is None:
            merged = shape if merged is None else merged
        elif len(merged) != len(shape):
            raise ValueError(f"the shapes {list(merged)} and {list(shape)} must be equal")
        else:
            merged = tuple(map(merge_dim, merged, shape))
    return merged


def broadcast(a: Shape, b: Shape) -> Shape:
    if a is None or b is None:
        return None
    dims = []
    for left, right in zip_longest(a[::-1], b[::-1], fillvalue=1):
        if None not in (left, right) and 1 not in (left, right) and left != right:
            raise ValueError(f"the shapes {list(a)} and {list(b)} do not broadcast")
        dims.append(right if left == 1 or (left is None and right != 1) else left)
    return tuple(dims[::-1])


def broadcast_shape(*inputs: TensorSpec) -> Shape:
    shape: Shape = ()
    for spec in inputs:
        shape = broadcast(shape, spec.shape)
    return shape


def equal_shape(*inputs: TensorSpec) -> Shape:
    return merge(*(spec.shape for spec in inputs))


def ranked(shape: Shape, rank: int, what: str) -> Dims:
    """The dimensions of something that must have this rank."""
    if shape is not None and len(shape) != rank:
        raise ValueError(f"{what} must have rank {rank}, not {len(shape)}")
    return (None,) * rank if shape is None else shape


def require_rank(shape: Shape, least: int, what: str) -> None:
    if shape is not None and len(shape) < least:
        raise ValueError(f"{what} must have rank {least} or more, not {len(shape)}")


def unknown_dims(shape: Shape) -> Shape:
    return None if shape is None else (None,) * len(shape)


def join(*parts: Shape) -> Shape:
    return None if None in parts else tuple(dim for part in parts for dim in part or ())


def product(dims: Iterable[Dim]) -> Dim:
    dims = list(dims)
    if None in dims:
        return 0 if 0 in dims else None
    return math.prod(dim or 0 for dim in dims)


def total(dims: Iterable[Dim]) -> Dim:
    dims = list(dims)
    return None if None in dims else sum(dim or 0 for dim in dims)


def divide(dim: Dim, parts: int) -> Dim:
    if dim is not None and dim % parts:
        raise ValueError(f"a dimension of {dim} does not divide into {parts} equal parts")
    return None if dim is None else dim // parts


def replace(dims: Dims, axis: int, *new: Dim) -> Dims:
    return (*dims[:axis], *new, *dims[axis + 1 :])


def to_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def to_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    result = tuple(to_axis(axis, rank) for axis in axes)
    if len(set(result)) < len(result):
        raise ValueError(f"the axes {list(axes)} name a dimension twice")
    return result


def vector(value: Array, what: str) -> list[int]:
    if value.ndim != 1:
        raise ValueError(f"{what} must be a vector, not of rank {value.ndim}")
    result: list[int] = value.tolist()
    return result


def sizes(value: Array) -> tuple[int, ...]:
    """The shape that a tensor spells. As in old graphs, a scalar counts as one dimension."""
    dims = tuple(vector(value.reshape(1) if value.ndim == 0 else value, "a shape"))
    if dims and min(dims) < 0:
        raise ValueError(f"the shape {list(dims)} has a negative dimension")
    return dims


def spelled_shape(spec: TensorSpec) -> Shape:
    """The shape that an input spells, as far as it is known."""
    if spec.value is not None:
        return sizes(spec.value)
    if spec.shape is None or len(spec.shape) != 1 or spec.shape[0] is None:
        return None
    return (None,) * spec.shape[0]


def first_spelled_shape(shape: TensorSpec, *others: TensorSpec) -> Shape:
    return spelled_shape(shape)


def known_int(spec: TensorSpec) -> int | None:
    return None if spec.value is None else int(spec.value.item())


def slice_shape(data: Shape, ids: Shape) -> Shape:
    """What is left of the shape of data that has one slice for each id."""
    if data is None or ids is None:
        return None
    merge(data[: len(ids)], ids)
    return data[len(ids) :]


def dim(spec: TensorSpec, axis: int) -> int | None:
    """The size of one axis, where it is known."""
    if spec.shape is not None and not -len(spec.shape) <= axis < len(spec.shape):
        raise ValueError(f"the shape {list(spec.shape)} has too few dimensions")
    return None if spec.shape is None else spec.shape[axis]


def known(spec: TensorSpec) -> Any:
    """The value of a constant as Python numbers, else None."""
    return None if spec.value is None else spec.value.tolist()


def with_rows(rows: int | None, spec: TensorSpec) -> Shape:
    return None if spec.shape is None else (rows, *spec.shape[1:])
