"""Arithmetic on sparse tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import FLOAT, INDEX, NUMBER, REAL, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec
from tfckpt.eager.ops.common import allocate, checks
from tfckpt.eager.ops.common.derivatives import conj, moved_gradient
from tfckpt.eager.ops.common.shape_rules import dim, known
from tfckpt.eager.ops.common.sparse_tensors import require_sparse, sparse_shapes

_RESULT = "output_indices: int64, output_values: T, output_shape: int64"
_PAIR = (
    "a_indices: int64, a_values: T, a_shape: int64, b_indices: int64, b_values: T, b_shape: int64"
)


def _positions(indices: Array, values: Array, shape: Array) -> tuple[Array, ...]:
    """The indices, once checked, in the form that indexes a dense array."""
    require_sparse(indices, values, shape)
    checks.require_below(indices, shape, "indices")
    return tuple(indices.T)


def _groups(indices: Array) -> tuple[Array, Array]:
    """The distinct indices in order, and which of them each index is."""
    distinct, members = np.unique(indices, axis=0, return_inverse=True)
    return distinct, members.ravel()


def _reduce_groups(function: np.ufunc, values: Array, members: Array) -> Array:
    order = np.argsort(members, kind="stable")
    starts = np.flatnonzero(np.diff(members[order], prepend=-1))
    return function.reduceat(values[order], starts, axis=0, dtype=values.dtype)


def _matmul_shape(
    indices: TensorSpec,
    values: TensorSpec,
    shape: TensorSpec,
    b: TensorSpec,
    *,
    adjoint_a: bool,
    adjoint_b: bool,
) -> Shape:
    return (known(shape) or [None, None])[adjoint_a], dim(b, 0 if adjoint_b else 1)


def _matmul_grad(call: Call, g: Tensor) -> Any:
    indices, values, shape, b = call.inputs
    adjoint_a, adjoint_b = call.attrs["adjoint_a"], call.attrs["adjoint_b"]

    def adjoint_if_b(x: Tensor) -> Any:
        return execute("Transpose", conj(x), [1, 0]) if adjoint_b else x

    def for_values() -> Any:
        outer = execute("GatherV2", g, indices[:, int(adjoint_a)], 0)
        inner = execute("GatherV2", adjoint_if_b(b), indices[:, int(not adjoint_a)], 0)
        products = execute("Sum", outer * conj(inner), 1)
        return conj(products) if adjoint_a else products

    def for_b() -> Any:
        return adjoint_if_b(
            execute("SparseTensorDenseMatMul", indices, values, shape, g, adjoint_a=not adjoint_a)
        )

    return None, for_values, None, for_b


@define(
    "SparseTensorDenseMatMul(a_indices: Tindices=int64, a_values: T, a_shape: int64, b: T) "
    "-> product: T",
    T=NUMBER,
    Tindices=INDEX,
    shape=_matmul_shape,
    grad=_matmul_grad,
    widen=True,
)
def _matmul(
    indices: Array,
    values: Array,
    shape: Array,
    b: Array,
    *,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Array:
    if adjoint_a:
        indices, values, shape = indices[:, ::-1], values.conj(), shape[::-1]
    b = b.conj().T if adjoint_b else b
    if b.ndim != 2 or shape.shape != (2,) or shape[1] != len(b):
        raise ValueError(f"cannot multiply {shape.tolist()} by {list(b.shape)}")
    rows, columns = _positions(indices, values, shape)
    product = allocate.filled([shape[0], b.shape[1]], b.dtype)
    allocate.require_room([len(values), b.shape[1]], b.dtype)
    product[np.unique(rows)] = _reduce_groups(np.add, b[columns] * values[:, None], rows)
    return product


@define(
    "SparseTensorDenseAdd(a_indices: Tindices, a_values: T, a_shape: Tindices, b: T) -> output: T",
    T=NUMBER,
    Tindices=INDEX,
    shape=lambda indices, values, shape, dense: dense.shape,
    grad=lambda call, g: (None, lambda: execute("GatherNd", g, call.inputs[0]), None, g),
)
def _add_dense(indices: Array, values: Array, shape: Array, dense: Array) -> Array:
    if shape.tolist() != list(dense.shape):
        raise ValueError(f"the sparse tensor has another shape, {shape.tolist()}")
    total = dense.copy()
    np.add.at(total, _positions(indices, values, shape), values)
    return total


def _define_cwise(name: str, function: np.ufunc, slopes: Callable[..., tuple[Any, Any]]) -> None:
    """`slopes(g, x, y)` are the gradients of `function(x, y)`, for each stored value."""

    def grad(call: Call, g: Tensor) -> Any:
        indices, values, shape, dense = call.inputs

        def pick(source: Tensor) -> Any:
            zeros = execute("Cast", execute("ZerosLike", indices[:, 0]), DstT=source.dtype)
            return execute("SparseDenseCwiseAdd", indices, zeros, shape, source)

        for_values, for_picked = slopes(g, conj(values), conj(pick(dense)))
        return None, for_values, None, lambda: moved_gradient(dense, for_picked, pick)

    @define(
        f"SparseDenseCwise{name}(sp_indices: int64, sp_values: T, sp_shape: int64, dense: T) "
        "-> output: T",
        T=NUMBER,
        shape=lambda indices, values, shape, dense: (dim(indices, 0),),
        grad=grad,
    )
    def kernel(indices: Array, values: Array, shape: Array, dense: Array) -> Any:
        positions = _positions(indices, values, shape)
        return function(values, np.broadcast_to(dense, shape.tolist())[positions])


_define_cwise("Add", np.add, lambda g, x, y: (g, g))
_define_cwise("Mul", np.multiply, lambda g, x, y: (g * y, g * x))
_define_cwise("Div", np.divide, lambda g, x, y: (g / y, -g * x / (y * y)))


def _aligned(*pair: Array) -> tuple[Array, Array, Array]:
    """The indices of either of two sparse tensors, and the values of both there."""
    a_indices, a_values, a_shape, b_indices, b_values, b_shape = pair
    require_sparse(a_indices, a_values, a_shape)
    require_sparse(b_indices, b_values, b_shape)
    if not np.array_equal(a_shape, b_shape):
        raise ValueError(f"the shapes {a_shape.tolist()} and {b_shape.tolist()} differ")
    indices, members = _groups(np.concatenate([a_indices, b_indices]))
    a, b = np.zeros((2, len(indices)), a_values.dtype)
    a[members[: len(a_values)]] = a_values
    b[members[len(a_values) :]] = b_values
    return indices, a, b


def _add_grad(call: Call, _: None, g: Tensor, unused: None) -> Any:
    def share(indices: Tensor) -> Any:
        return execute("SparseAddGrad", g, indices, indices, call.outputs[0])[0]

    return None, lambda: share(call.inputs[0]), None, None, lambda: share(call.inputs[3])


@define(
    f"SparseAdd({_PAIR}, thresh: Treal) -> sum_indices: int64, sum_values: T, sum_shape: int64",
    T=NUMBER,
    Treal=REAL,
    shape=lambda indices, values, shape, *rest: sparse_shapes(dim(shape, 0)),
    grad=_add_grad,
)
def _add(
    a_indices: Array,
    a_values: Array,
    a_shape: Array,
    b_indices: Array,
    b_values: Array,
    b_shape: Array,
    threshold: Array,
) -> tuple[Array, ...]:
    indices, a, b = _aligned(a_indices, a_values, a_shape, b_indices, b_values, b_shape)
    # Only a sum of two stored values is held to the threshold.
    single = np.bincount(_groups(np.concatenate([a_indices, b_indices]))[1]) == 1
    kept = single | (np.abs(a + b) >= threshold)
    return indices[kept], (a + b)[kept], a_shape


def _add_grad_grad(call: Call, for_a: Tensor, for_b: Tensor) -> Any:
    _, a_indices, b_indices, sum_indices = call.inputs
    from_a = execute("SparseAddGrad", for_a, sum_indices, sum_indices, a_indices)[0]
    return (from_a + execute("SparseAddGrad", for_b, sum_indices, sum_indices, b_indices)[0],)


@define(
    "SparseAddGrad(backprop_val_grad: T, a_indices: int64, b_indices: int64, sum_indices: int64) "
    "-> a_val_grad: T, b_val_grad: T",
    T=NUMBER,
    shape=lambda g, a, b, total: [(dim(a, 0),), (dim(b, 0),)],
    grad=_add_grad_grad,
)
def _values_at(values: Array, a_indices: Array, b_indices: Array, own: Array) -> tuple[Array, ...]:
    distinct, members = _groups(np.concatenate([own, a_indices, b_indices]))
    stored, in_a, in_b = np.split(members, [len(own), len(own) + len(a_indices)])
    spread = np.zeros(len(distinct), values.dtype)
    spread[stored] = values
    return spread[in_a], spread[in_b]


def _define_extreme(name: str, function: np.ufunc) -> None:
    @define(
        f"SparseSparse{name}({_PAIR}) -> output_indices: int64, output_values: T",
        T=REAL,
        shape=lambda indices, values, shape, *rest: sparse_shapes(dim(shape, 0))[:2],
    )
    def kernel(*pair: Array) -> tuple[Array, Array]:
        indices, a, b = _aligned(*pair)
        return indices, function(a, b)


_define_extreme("Maximum", np.maximum)
_define_extreme("Minimum", np.minimum)


def _kept_axes(shape: Array, axes: Array) -> Array:
    kept = np.ones(len(shape), bool)
    kept[axes] = False
    return kept


def _reduced_shape(*inputs: TensorSpec, keep_dims: bool) -> Shape:
    shape, axes = inputs[2].value, inputs[3].value
    if shape is None or axes is None:
        return None
    kept = _kept_axes(shape, axes)
    return tuple((np.where(kept, shape, 1) if keep_dims else shape[kept]).tolist())


def _reduce_sum_grad(call: Call, g: Tensor) -> Any:
    indices, values, shape, axes = call.inputs
    kept = execute("SparseReduceSumSparse", indices, values, shape, axes, keep_dims=True)[2]
    zeros = execute("ZerosLike", values)
    return None, execute("SparseDenseCwiseAdd", indices, zeros, shape, execute("Reshape", g, kept))


def _define_reduction(name: str, function: np.ufunc, **derivative: Any) -> None:
    inputs = "input_indices: int64, input_values: T, input_shape: int64, reduction_axes: int32"

    @define(
        f"SparseReduce{name}Sparse({inputs}) -> {_RESULT}",
        T=NUMBER,
        shape=lambda *inputs: sparse_shapes(None),
        widen=True,
    )
    def to_sparse(
        indices: Array, values: Array, shape: Array, axes: Array, *, keep_dims: bool = False
    ) -> tuple[Array, Array, Array]:
        _positions(indices, values, shape)
        kept = _kept_axes(shape, axes)
        distinct, members = _groups(indices * kept)
        reduced = _reduce_groups(function, values, members)
        if keep_dims:
            return distinct, reduced, np.where(kept, shape, 1)
        return distinct[:, kept], reduced, shape[kept]

    @define(
        f"SparseReduce{name}({inputs}) -> output: T",
        T=NUMBER,
        shape=_reduced_shape,
        widen=True,
        **derivative,
    )
    def to_dense(*inputs: Array, keep_dims: bool = False) -> Array:
        indices, values, shape = to_sparse(*inputs, keep_dims=keep_dims)
        dense = allocate.filled(shape, values.dtype)
        if len(values):
            dense[tuple(indices.T)] = values if len(shape) else values[0]
        return dense


_define_reduction("Sum", np.add, grad=_reduce_sum_grad)
_define_reduction("Max", np.maximum)


def _softmax_grad(call: Call, g: Tensor) -> Any:
    indices, _, shape = call.inputs
    sums = execute("SparseReduceSum", indices, g * call.output, shape, -1, keep_dims=True)
    return None, execute("SparseDenseCwiseAdd", indices, g, shape, -sums) * call.output


@define(
    "SparseSoftmax(sp_indices: int64, sp_values: T, sp_shape: int64) -> output: T",
    T=FLOAT,
    shape=lambda indices, values, shape: values.shape,
    grad=_softmax_grad,
    widen=True,
)
def _softmax(indices: Array, values: Array, shape: Array) -> Any:
    require_sparse(indices, values, shape)
    if len(shape) < 2:
        raise ValueError("the sparse tensor must have at least rank 2")
    _, rows = _groups(indices[:, :-1])
    powers = np.exp(values - _reduce_groups(np.maximum, values, rows)[rows])
    return powers / _reduce_groups(np.add, powers, rows)[rows]
