"""The ops on a variable's handle: making, reading, assigning, gathering and scattering."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tfckpt.eager.autodiff.tape import GradientTape
from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.indexed_slices import IndexedSlices
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.core.variable_buffer import Buffer
from tfckpt.eager.opdef.registry import INDEX, NUMBER, REAL, Call, define, find, pass_through
from tfckpt.eager.opdef.roles import Role
from tfckpt.eager.opdef.specs import Array, Shape, TensorSpec, is_known, scalar_shape
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType

if TYPE_CHECKING:
    from tfckpt_formats.core.stored_tensor import StoredTensor


def _buffer(resource: object) -> Buffer:
    if not isinstance(resource, Buffer):
        raise ValueError(f"the resource is a {type(resource).__name__}, not a variable")
    return resource


@define(
    "VarHandleOp() -> resource: resource",
    shape=scalar_shape,
    grad=None,
    stateful=True,
    role=Role.VARIABLE,
    ignore="container debug_name allowed_devices",
)
def _new_handle(*, dtype: DType, shape: Shape, shared_name: str = "") -> Buffer:
    return Buffer(dtype, shared_name)


def _any_shape(*_: TensorSpec) -> Shape:
    """A handle does not say what shape is behind it."""
    return None


@define(
    "ReadVariableOp(resource: resource) -> value: dtype",
    shape=_any_shape,
    grad=pass_through,
    stateful=True,
    bounded=True,
    role=Role.READ,
)
def _read(resource: Buffer, *, dtype: DType) -> Array:
    return _buffer(resource).share(dtype)


def _effect(signature: str, kernel: Callable[..., None] | None = None, **options: Any) -> Any:
    return define(signature, kernel, shape=_any_shape, grad=None, stateful=True, **options)


def _assign(resource: Buffer, value: Array, *, dtype: DType, validate_shape: bool = False) -> None:
    with _buffer(resource).lock:
        resource.check(dtype)
        if validate_shape and resource.initialized:
            resource.check_shape(value)
        resource.replace(value)


def _accumulating(combine: np.ufunc) -> Callable[..., None]:
    def kernel(resource: Buffer, value: Array, *, dtype: DType) -> None:
        with _buffer(resource).lock:
            resource.check_shape(value)
            resource.replace(np.asarray(combine(resource.borrow(dtype), value)))

    return kernel


_effect("AssignVariableOp(resource: resource, value: dtype)", _assign)
_effect(
    "AssignAddVariableOp(resource: resource, value: dtype)", _accumulating(np.add), dtype=NUMBER
)
_effect(
    "AssignSubVariableOp(resource: resource, value: dtype)",
    _accumulating(np.subtract),
    dtype=NUMBER,
)
_effect("DisableCopyOnRead(resource: resource)", lambda resource: None, role=Role.READ)
_effect(
    "DestroyResourceOp(resource: resource)",
    lambda resource: resource.replace(None) if isinstance(resource, Buffer) else None,
    ignore="ignore_lookup_error",
)
define(
    "VarIsInitializedOp(resource: resource) -> is_initialized: bool",
    lambda resource: _buffer(resource).initialized,
    shape=scalar_shape,
    grad=None,
    stateful=True,
    role=Role.READ,
)


@define(
    "VariableShape(input: resource) -> output: out_type=int32",
    out_type=INDEX,
    shape=lambda input: (None,),
    grad=None,
    stateful=True,
)
def _variable_shape(resource: Buffer) -> Array:
    with _buffer(resource).lock:
        return np.array(resource.borrow(resource.dtype).shape)


def _gathered(op_name: str, resource: Buffer, dtype: DType, *others: Array, **attrs: Any) -> Array:
    """Run the kernel of a gather on a variable, without marking its array as shared."""
    with _buffer(resource).lock:
        value = resource.borrow(dtype)
        result = np.asarray(find(op_name).kernel(value, *others, **attrs), dtype.numpy)
        return result.copy() if np.may_share_memory(result, value) else result


def _shape_behind(handle: Tensor, dtype: DType = dtypes.int32) -> Any:
    owner = handle._owner() if handle._owner else None
    if owner is not None and is_known(owner.shape):
        return owner.shape
    return execute("VariableShape", handle, out_type=dtype)


def _gather_grad(call: Call, gradient: Tensor) -> Any:
    handle, indices = call.inputs
    if call.attrs["batch_dims"]:
        return _dense_gather_grad(call, gradient)
    shape = _shape_behind(handle)
    count = execute("Size", indices) if not is_known(indices.shape) else math.prod(indices.shape)
    rows = execute("ConcatV2", [[count], shape[1:]], 0, T=dtypes.int32)
    values = execute("Reshape", gradient, rows)
    return IndexedSlices(values, execute("Reshape", indices, [-1]), shape)


def _dense_gather_grad(call: Call, gradient: Tensor) -> Any:
    handle, indices = call.inputs
    batch_dims = call.attrs["batch_dims"]
    value = execute("ReadVariableOp", handle, dtype=gradient.dtype)
    with GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(value)
        rows = execute("GatherV2", value, indices, batch_dims, batch_dims=batch_dims)
    return tape.gradient(rows, value, output_gradients=gradient)


@define(
    "ResourceGather(resource: resource, indices: Tindices) -> output: dtype",
    Tindices=INDEX,
    shape=_any_shape,
    grad=_gather_grad,
    stateful=True,
    role=Role.READ,
    ignore="validate_indices",
)
def _gather(resource: Buffer, indices: Array, *, dtype: DType, batch_dims: int = 0) -> Array:
    if not batch_dims and (stored := _buffer(resource).stored) is not None:
        resource.check(dtype)
        return _stored_rows(stored, indices)
    axis = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    return _gathered("GatherV2", resource, dtype, indices, np.array(axis), batch_dims=axis)


def _stored_rows(stored: StoredTensor, indices: Array) -> Array:
    [rows] = _places(stored.shape, indices[..., None])
    return np.reshape(stored[rows.ravel()], indices.shape + stored.shape[1:])


def _gather_nd_grad(call: Call, gradient: Tensor) -> Any:
    handle, indices = call.inputs
    return execute("ScatterNd", indices, gradient, _shape_behind(handle, indices.dtype))


@define(
    "ResourceGatherNd(resource: resource, indices: Tindices) -> output: dtype",
    Tindices=INDEX,
    shape=_any_shape,
    grad=_gather_nd_grad,
    stateful=True,
)
def _gather_nd(resource: Buffer, indices: Array, *, dtype: DType) -> Array:
    with _buffer(resource).lock:
        value = resource.borrow(dtype)
        places = _places(value.shape, indices)
        shape = indices.shape[:-1] + value.shape[len(places) :]
        return np.array(np.broadcast_to(np.asarray(value[places], value.dtype), shape))


def _places(shape: tuple[int, ...], indices: Array) -> tuple[Array, ...]:
    """Indices whose last axis runs over the first dimensions of `shape`, as a NumPy index."""
    if not indices.ndim or indices.shape[-1] > len(shape):
        raise ValueError(f"the indices do not fit a variable of shape {shape}")
    outside = (indices < 0) | (indices >= np.array(shape[: indices.shape[-1]]))
    if outside.any():
        first = indices[outside.any(axis=-1)][0].tolist()
        raise ValueError(f"the index {first} is outside a variable of shape {shape}")
    return tuple(np.moveaxis(indices, -1, 0))


def _scatter(
    combine: np.ufunc | None, resource: Buffer, indices: Array, updates: Array, dtype: DType
) -> None:
    with _buffer(resource).lock:
        value = resource.own(dtype)
        places = _places(value.shape, indices)
        shape = indices.shape[:-1] + value.shape[len(places) :]
        if updates.ndim and updates.shape != shape:
            raise ValueError(f"the updates must have shape {shape} for a variable of {value.shape}")
        if combine is None:
            value[places] = updates[()]
        elif combine is np.divide and dtype.is_integer:
            _divide_integers(value, indices, np.broadcast_to(updates, shape))
        else:
            combine.at(value, places, updates)


def _divide_integers(value: Array, indices: Array, updates: Array) -> None:
    """TensorFlow rounds towards zero, for which NumPy has no ufunc."""
    if not updates.all():
        raise ValueError("integer division by zero")
    for place in np.ndindex(indices.shape[:-1]):
        row = tuple(indices[place])
        value[row] = (value[row] - np.fmod(value[row], updates[place])) // updates[place]


def _define_scatters(
    suffix: str, combine: np.ufunc | None, allowed: str | None, *, with_nd: bool = True
) -> None:
    def rows(resource: Buffer, indices: Array, updates: Array, *, dtype: DType) -> None:
        _scatter(combine, resource, indices[..., None], updates, dtype)

    def elements(ref: Buffer, indices: Array, updates: Array, *, T: DType) -> None:
        _scatter(combine, ref, indices, updates, T)

    _effect(
        f"ResourceScatter{suffix}(resource: resource, indices: Tindices, updates: dtype)",
        rows,
        Tindices=INDEX,
        **({"dtype": allowed} if allowed else {}),
    )
    if with_nd:
        _effect(
            f"ResourceScatterNd{suffix}(ref: resource, indices: Tindices, updates: T)",
            elements,
            Tindices=INDEX,
            ignore="use_locking bad_indices_policy",
            **({"T": allowed} if allowed else {}),
        )


_define_scatters("Update", None, None)
_define_scatters("Add", np.add, NUMBER)
_define_scatters("Sub", np.subtract, NUMBER)
_define_scatters("Mul", np.multiply, NUMBER, with_nd=False)
_define_scatters("Div", np.divide, NUMBER, with_nd=False)
_define_scatters("Min", np.minimum, REAL)
_define_scatters("Max", np.maximum, REAL)
