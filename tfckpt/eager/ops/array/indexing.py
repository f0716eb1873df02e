"""Gathering and scattering by index. An index out of range is an error, and none wraps round."""

import math
from contextlib import suppress
from typing import Any, Literal

import numpy as np

from tfckpt.eager.core.indexed_slices import IndexedSlices
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import INTEGER, NUMBER, REAL, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec, same_shape
from tfckpt.eager.ops.array.filling import zeros
from tfckpt.eager.ops.common.derivatives import (
    cast_like,
    equal,
    pick,
    rank_of,
    reshape_like,
    run,
    shape_of,
    static_shape,
    value_of,
)
from tfckpt.eager.ops.common.shape_rules import (
    Dims,
    known_int,
    merge,
    require_rank,
    sizes,
    spelled_shape,
    to_axis,
)
from tfckpt.eager.ops.numerics.loops import combine_rows

Policy = Literal["", "DEFAULT", "ERROR", "IGNORE"]


def check_range(indices: Array, limit: int, what: str = "indices") -> None:
    """Refuse any index that is not in [0, limit), naming the first."""
    if indices.size > 32:
        fine = indices.min() >= 0 and indices.max() < limit
    else:
        few = indices.ravel().tolist()
        fine = not few or (min(few) >= 0 and max(few) < limit)
    if not fine:
        place = np.argwhere((indices < 0) | (indices >= limit))[0].tolist()
        raise ValueError(f"{what}{place or ''} = {indices[tuple(place)]} is not in [0, {limit})")


def _gather_axes(params: Dims, indices: Dims, axis: int, batch_dims: int) -> tuple[int, int]:
    batch = batch_dims + len(indices) if batch_dims < 0 else batch_dims
    axis = to_axis(axis or batch, len(params))
    if not 0 <= batch <= min(axis, len(indices)):
        raise ValueError(f"batch_dims = {batch_dims} is past the axis or the rank of the indices")
    return axis, batch


def _gather_shape(
    params: TensorSpec, indices: TensorSpec, *axis: TensorSpec, **attrs: Any
) -> Shape:
    along = known_int(axis[0]) if axis else 0
    if params.shape is None or indices.shape is None or along is None:
        return None
    along, batch = _gather_axes(params.shape, indices.shape, along, attrs.get("batch_dims", 0))
    shared = merge(params.shape[:batch], indices.shape[:batch]) or ()
    return shared + params.shape[batch:along] + indices.shape[batch:] + params.shape[along + 1 :]


def _gather_grad(call: Call, g: Tensor) -> Any:
    params, indices, *axis = call.inputs
    shape, batch = shape_of(params), call.attrs.get("batch_dims", 0)
    along = value_of(axis[0]).item() if axis else 0
    if along or batch:
        ranks = (None,) * rank_of(params), (None,) * rank_of(indices)
        along, batch = _gather_axes(*ranks, along, batch)
    if along == 0:
        ids, known = run("Reshape", indices, [-1]), static_shape(params)
        count = static_shape(ids)
        if known is None or count is None:
            rows: object = run("ConcatV2", [shape_of(ids), shape[1:]], 0)
        else:
            rows = count + known[1:]
        return (IndexedSlices(run("Reshape", g, rows), ids, known or shape),)
    # Gather the numbers of the slices to learn where each part of g came from.
    outer = shape[: along + 1]
    slices = run("Prod", outer, 0)
    numbers = run("Reshape", run("Range", 0, slices, 1), outer)
    sources = run("GatherV2", numbers, indices, along, batch_dims=batch)
    return (reshape_like(run("UnsortedSegmentSum", g, sources, slices), params),)


def gather(params: Array, indices: Array, axis: int = 0, batch_dims: int = 0) -> Any:
    axis, batch = _gather_axes(params.shape, indices.shape, axis, batch_dims)
    check_range(indices, params.shape[axis])
    if not batch:
        if indices.ndim == 0:
            return params[(*(slice(None),) * axis, indices.item(), ...)]
        return params.take(indices, axis)
    merge(params.shape[:batch], indices.shape[:batch])
    outer, picked, inner = params.shape[:axis], indices.shape[batch:], params.shape[axis + 1 :]
    count, between = math.prod(outer[:batch]), math.prod(outer[batch:])
    result = params.reshape(count, between, *params.shape[axis:])[
        np.arange(count)[:, None, None],
        np.arange(between)[:, None],
        indices.reshape(count, 1, math.prod(picked)),
    ]
    return result.reshape(outer + picked + inner)


define(
    "GatherV2(params: Tparams, indices: Tindices, axis: Taxis) -> output: Tparams",
    lambda params, indices, axis, *, batch_dims=0: gather(params, indices, axis.item(), batch_dims),
    Tindices=INTEGER,
    Taxis=INTEGER,
    shape=_gather_shape,
    grad=_gather_grad,
)
define(
    "Gather(params: Tparams, indices: Tindices) -> output: Tparams",
    lambda params, indices: gather(params, indices),
    Tindices=INTEGER,
    shape=_gather_shape,
    grad=_gather_grad,
    ignore="validate_indices",
)


def _slices_dims(shape: Shape, indices: Shape) -> Any:
    """The shape of the slices that rows of coordinates pick from a tensor."""
    require_rank(indices, 1, "the indices")
    if shape is None or not indices or indices[-1] is None:
        return None
    require_rank(shape, indices[-1], "a tensor with so many coordinates")
    return indices[:-1] + shape[indices[-1] :]


def _row_numbers(shape: tuple[int, ...], indices: Array, policy: Policy) -> tuple[Array, Any]:
    """Rows of coordinates as flat row numbers, and an index of the rows that are in range."""
    outer = shape[: indices.shape[-1]]
    coordinates = indices.reshape(math.prod(indices.shape[:-1]), len(outer))
    if outer:
        with suppress(ValueError, TypeError):  # One call checks and converts, if all are sound.
            return np.asarray(np.ravel_multi_index(tuple(coordinates.T), outer)), slice(None)
    outside = (coordinates < 0) | (coordinates >= np.array(outer, np.int64))
    inside: Any = slice(None)
    if outside.any():
        inside = ~outside.any(axis=1)
        if policy != "IGNORE":
            bad = coordinates[~inside][0].tolist()
            raise ValueError(f"the index {bad} is outside the shape {list(shape)}")
    steps = [math.prod(outer[axis + 1 :]) for axis in range(len(outer))]
    return coordinates[inside] @ np.array(steps, np.int64), inside


def _as_rows(x: Array, outer: int) -> Array:
    return x.reshape(math.prod(x.shape[:outer]), math.prod(x.shape[outer:]))


def _scatter_back(call: Call, indices: Tensor, g: Tensor, like: Tensor) -> Tensor:
    return run("ScatterNd", indices, g, shape_of(like, indices), **pick(call, "bad_indices_policy"))


def _gather_back(call: Call, g: Tensor, indices: Tensor) -> Tensor:
    return run("GatherNd", g, indices, **pick(call, "bad_indices_policy"))


@define(
    "GatherNd(params: Tparams, indices: Tindices) -> output: Tparams",
    Tindices=INTEGER,
    shape=lambda params, indices: _slices_dims(params.shape, indices.shape),
    grad=lambda call, g: (_scatter_back(call, call.inputs[1], g, call.inputs[0]),),
)
def _gather_nd(params: Array, indices: Array, *, bad_indices_policy: Policy = "") -> Array:
    shape = _slices_dims(params.shape, indices.shape)
    numbers, inside = _row_numbers(params.shape, indices, bad_indices_policy)
    rows = _as_rows(params, indices.shape[-1]).take(numbers, 0)
    if isinstance(inside, slice):
        return rows.reshape(shape)
    result = zeros(shape, params.dtype)
    _as_rows(result, indices.ndim - 1)[inside] = rows
    return result


def _scatter_into(
    target: Array, indices: Array, updates: Array, ufunc: np.ufunc | None, policy: Policy
) -> Array:
    if not (indices.size or updates.size):
        return target
    if indices.ndim == 1 and updates.shape[:1] == indices.shape and updates.ndim == target.ndim:
        indices = indices[:, None]  # TensorFlow reads a vector as single coordinates.
    expected = _slices_dims(target.shape, indices.shape)
    if updates.shape != expected:
        raise ValueError(f"the updates must have the shape {list(expected)}")
    numbers, inside = _row_numbers(target.shape, indices, policy)
    rows, new = _as_rows(target, indices.shape[-1]), _as_rows(updates, indices.ndim - 1)[inside]
    if ufunc is None:
        rows[numbers] = new
    else:
        combine_rows(ufunc, rows, numbers, new)
    return target


@define(
    "ScatterNd(indices: Tindices, updates: T, shape: Tindices) -> output: T",
    Tindices=INTEGER,
    shape=lambda indices, updates, shape: spelled_shape(shape),
    grad=lambda call, g: (None, _gather_back(call, g, call.inputs[0])),
)
def _scatter_nd(
    indices: Array, updates: Array, shape: Array, *, bad_indices_policy: Policy = ""
) -> Array:
    target = zeros(sizes(shape), updates.dtype)
    return _scatter_into(target, indices, updates, np.add, bad_indices_policy)


def _update_grad(call: Call, g: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    taken, policy = _gather_back(call, g, indices), pick(call, "bad_indices_policy")
    return run("TensorScatterUpdate", g, indices, run("ZerosLike", taken), **policy), taken


def _extreme_grad(call: Call, g: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    """Share the gradient among the values that tie for the result."""
    x, _, updates = call.inputs
    kept = cast_like(equal(x, call.output), g)
    placed = cast_like(equal(updates, _gather_back(call, call.output, indices)), g)
    share = g / (kept + _scatter_back(call, indices, placed, x))
    return share * kept, _gather_back(call, share, indices) * placed


def _tensor_scatter(kind: str, ufunc: np.ufunc | None, rule: Any, **types: Any) -> None:
    def grad(call: Call, g: Tensor) -> Any:
        for_tensor, for_updates = rule(call, g, call.inputs[1])
        return for_tensor, None, for_updates

    @define(
        f"TensorScatter{kind}(tensor: T, indices: Tindices, updates: T) -> output: T",
        Tindices=INTEGER,
        shape=same_shape,
        grad=grad,
        **types,
    )
    def kernel(x: Array, indices: Array, updates: Array, *, bad_indices_policy: Policy = "") -> Any:
        return _scatter_into(x.copy(), indices, updates, ufunc, bad_indices_policy)


_tensor_scatter("Update", None, _update_grad)
_tensor_scatter(
    "Add", np.add, lambda call, g, at: (g, _gather_back(call, g, at)), T=f"{NUMBER} bool"
)
_tensor_scatter("Sub", np.subtract, lambda call, g, at: (g, -_gather_back(call, g, at)), T=NUMBER)
_tensor_scatter("Max", np.maximum, _extreme_grad, T=REAL)
_tensor_scatter("Min", np.minimum, _extreme_grad, T=REAL)


def _rows_changed(kind: str) -> None:
    """Tensors are immutable here, so the result is a changed copy."""
    define(
        f"Inplace{kind}(x: T, i: int32, v: T) -> y: T",
        lambda x, i, v: run(f"TensorScatter{kind}", x, run("ExpandDims", i, 1), v),
        shape=same_shape,
        composite=True,
    )


for _kind in ("Update", "Add", "Sub"):
    _rows_changed(_kind)
