"""Ops that read or change a tensor's shape and leave its elements alone."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfckpt.eager.core.tensor import Tensor, static_value
from tfckpt.eager.opdef.registry import FLOAT, INDEX, Array, Call, define, pass_through
from tfckpt.eager.opdef.roles import Role
from tfckpt.eager.opdef.specs import Shape, TensorSpec, same_shape, scalar_shape
from tfckpt.eager.ops.common.derivatives import reshape_like, run, sum_to
from tfckpt.eager.ops.common.shape_rules import (
    Dims,
    broadcast,
    known_int,
    merge,
    product,
    ranked,
    sizes,
    spelled_shape,
    to_axes,
    to_axis,
    unknown_dims,
    vector,
)
from tfckpt_formats.dtypes import DType

define(
    "Identity(input: T) -> output: T",
    lambda x: x,
    shape=same_shape,
    grad=pass_through,
    role=Role.PASS,
)
for _name in ("Snapshot", "GuaranteeConst"):
    define(f"{_name}(input: T) -> output: T", lambda x: x, shape=same_shape, grad=pass_through)
define("DeepCopy(x: T) -> y: T", lambda x: x, shape=same_shape, grad=pass_through)
define(
    "StopGradient(input: T) -> output: T", lambda x: x, shape=same_shape, grad=None, bounded=True
)
define("PreventGradient(input: T) -> output: T", lambda x, *, message="": x, shape=same_shape)
define(
    "IdentityN(input: *T) -> output: *T",
    lambda inputs: list(inputs),
    shape=lambda inputs: [[spec.shape for spec in inputs]],
    grad=lambda call, gs: gs,
    role=Role.PASS,
)


def _check_numerics(x: Array, *, message: str) -> Array:
    if not np.isfinite(x).all():
        found = [name for name, test in (("Inf", np.isinf), ("NaN", np.isnan)) if test(x).any()]
        raise ValueError(f"{message}: the tensor has {' and '.join(found)} values")
    return x


for _name in ("CheckNumerics", "CheckNumericsV2"):
    define(
        f"{_name}(tensor: T) -> output: T",
        _check_numerics,
        T=FLOAT,
        shape=same_shape,
        grad=lambda call, g: run(
            "CheckNumerics", g, message=f"gradient of {call.attrs['message']}"
        ),
        stateful=True,
    )


@define(
    "EnsureShape(input: T) -> output: T",
    shape=lambda x, *, shape: merge(x.shape, shape),
    grad=pass_through,
    checked=True,
)
def _ensure_shape(x: Array, *, shape: Shape) -> Array:
    return x


def _dimensions(x: Array, *, out_type: DType) -> Array:
    return np.array(x.shape, out_type.numpy)


define(
    "Shape(input: T) -> output: out_type=int32",
    _dimensions,
    out_type=INDEX,
    shape=lambda x: (x.rank,),
    grad=None,
    bounded=True,
    role=Role.SHAPE,
)


@define(
    "ShapeN(input: N*T) -> output: N*out_type=int32",
    out_type=INDEX,
    shape=lambda inputs: [[(x.rank,) for x in inputs]],
    grad=None,
    bounded=True,
    role=Role.SHAPE,
)
def _shape_n(inputs: list[Array], *, out_type: DType) -> list[Array]:
    return [_dimensions(x, out_type=out_type) for x in inputs]


@define(
    "Size(input: T) -> output: out_type=int32",
    out_type=INDEX,
    shape=scalar_shape,
    grad=None,
    bounded=True,
    role=Role.SHAPE,
)
def _size(x: Array, *, out_type: DType) -> Array:
    return np.array(x.size, out_type.numpy)


define(
    "Rank(input: T) -> output: int32",
    lambda x: x.ndim,
    shape=scalar_shape,
    grad=None,
    bounded=True,
    role=Role.SHAPE,
)


def _resolve_reshape(count: int | None, wanted: list[int]) -> Dims:
    """Work out the -1 of a new shape for `count` elements."""
    if wanted.count(-1) > 1 or min(wanted, default=0) < -1:
        raise ValueError(f"the shape {wanted} may have one -1 and no other negative dimension")
    rest = product(dim for dim in wanted if dim != -1)
    missing = None if count is None or not rest else count // rest
    dims = tuple(missing if dim == -1 else dim for dim in wanted)
    if count is not None and product(dims) != count:
        raise ValueError(f"{count} elements do not make the shape {wanted}")
    return dims


def _reshape_shape(x: TensorSpec, shape: TensorSpec) -> Shape:
    if shape.value is None:
        return spelled_shape(shape)
    count = None if x.shape is None else product(x.shape)
    return _resolve_reshape(count, shape.value.ravel().tolist())


def _restore_shape(call: Call, g: Tensor) -> Any:
    return (reshape_like(g, call.inputs[0]),)


@define(
    "Reshape(tensor: T, shape: Tshape=int32) -> output: T",
    Tshape=INDEX,
    shape=_reshape_shape,
    grad=_restore_shape,
    bounded=True,
)
def _reshape(x: Array, shape: Array) -> Array:
    wanted = vector(shape, "the shape") if shape.ndim else [shape.item()]
    if wanted and min(wanted) < -1:
        _resolve_reshape(x.size, wanted)
    if not x.size and 0 in wanted and -1 in wanted:
        # Empty on both sides: TensorFlow matches up the dimensions that are not zero.
        have, rest = math.prod(filter(None, x.shape)), -math.prod(filter(None, wanted))
        wanted[wanted.index(-1)] = have // rest
    return x.reshape(wanted)


def _expanded(shape: tuple[Any, ...], axis: int) -> tuple[Any, ...]:
    axis = to_axis(axis, len(shape) + 1)
    return (*shape[:axis], 1, *shape[axis:])


def _expand_dims_shape(x: TensorSpec, dim: TensorSpec) -> Shape:
    if x.shape is None:
        return None
    axis = known_int(dim)
    return unknown_dims((*x.shape, 1)) if axis is None else _expanded(x.shape, axis)


define(
    "ExpandDims(input: T, dim: Tdim=int32) -> output: T",
    lambda x, dim: x.reshape(_expanded(x.shape, dim.item())),
    Tdim=INDEX,
    shape=_expand_dims_shape,
    grad=_restore_shape,
    bounded=True,
)


def _squeeze_shape(x: TensorSpec, *, squeeze_dims: Sequence[int]) -> Shape:
    if x.shape is None or (not squeeze_dims and None in x.shape):
        return None
    axes = {to_axis(axis, len(x.shape)) for axis in squeeze_dims}
    if any(x.shape[axis] not in (1, None) for axis in axes):
        raise ValueError("only dimensions of 1 can be squeezed")
    return tuple(
        dim for axis, dim in enumerate(x.shape) if (axis not in axes if axes else dim != 1)
    )


@define(
    "Squeeze(input: T) -> output: T",
    shape=_squeeze_shape,
    grad=lambda call, g: reshape_like(g, call.inputs[0]),
    bounded=True,
)
def _squeeze(x: Array, *, squeeze_dims: Sequence[int] = ()) -> Array:
    return x.squeeze(tuple(squeeze_dims) or None)


def _transpose_shape(x: TensorSpec, perm: TensorSpec) -> Shape:
    if perm.value is None:
        return merge(unknown_dims(x.shape), spelled_shape(perm))
    axes = vector(perm.value, "perm")
    dims = ranked(x.shape, len(axes), "the input")
    return tuple(dims[axis] for axis in to_axes(axes, len(axes)))


def _transpose(name: str, kernel: Any, *, bounded: bool = False) -> None:
    def grad(call: Call, g: Tensor) -> Any:
        perm = call.inputs[1]
        known = static_value(perm)
        if known is not None:
            return (run(name, g, np.argsort(known % max(known.size, 1))),)
        return (
            run(name, g, run("InvertPermutation", perm % run("Size", perm, out_type=perm.dtype))),
        )

    signature = f"{name}(x: T, perm: Tperm=int32) -> y: T"
    define(signature, kernel, Tperm=INDEX, shape=_transpose_shape, grad=grad, bounded=bounded)


_transpose("Transpose", lambda x, perm: x.transpose(vector(perm, "perm")), bounded=True)
_transpose("ConjugateTranspose", lambda x, perm: x.transpose(vector(perm, "perm")).conj())


@define("InvertPermutation(x: T=int32) -> y: T", T=INDEX, shape=same_shape, grad=None)
def _invert_permutation(x: Array) -> Array:
    if sorted(vector(x, "x")) != list(range(x.size)):
        raise ValueError(f"x must hold each number below {x.size} once")
    return x.argsort()


def _broadcast_to_shape(x: TensorSpec, shape: TensorSpec) -> Shape:
    wanted = spelled_shape(shape)
    return merge(wanted, broadcast(x.shape, wanted))


@define(
    "BroadcastTo(input: T, shape: Tidx=int32) -> output: T",
    Tidx=INDEX,
    shape=_broadcast_to_shape,
    grad=lambda call, g: (sum_to(g, call.inputs[0]),),
)
def _broadcast_to(x: Array, shape: Array) -> Array:
    result = np.empty(sizes(shape), x.dtype)
    if x.ndim > result.ndim:
        raise ValueError(f"the shape {shape.tolist()} has fewer dimensions than the input")
    result[...] = x
    return result


def _broadcast_args_shape(s0: TensorSpec, s1: TensorSpec) -> Shape:
    (first,), (second,) = ranked(s0.shape, 1, "s0"), ranked(s1.shape, 1, "s1")
    return (None if first is None or second is None else max(first, second),)


define(
    "BroadcastArgs(s0: T=int32, s1: T) -> r0: T",
    lambda s0, s1: np.array(broadcast(sizes(s0), sizes(s1)), s0.dtype),
    T=INDEX,
    shape=_broadcast_args_shape,
    grad=None,
)


@define(
    "BroadcastGradientArgs(s0: T=int32, s1: T) -> r0: T, r1: T",
    T=INDEX,
    shape=lambda s0, s1: [(None,), (None,)],
    grad=None,
)
def _broadcast_gradient_args(s0: Array, s1: Array) -> tuple[Array, ...]:
    shapes = sizes(s0), sizes(s1)
    if shapes[0] == shapes[1]:
        return s0[:0], s1[:0]
    rank = len(np.broadcast_shapes(*shapes))
    return tuple(np.flatnonzero(np.equal((1,) * (rank - len(s)) + s, 1)) for s in shapes)
