"""Matrix products, through BLAS."""

from typing import Any

import numpy as np

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import NUMBER, REAL, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec
from tfckpt.eager.ops.common.derivatives import cast_like, conj, run, sum_to
from tfckpt.eager.ops.common.shape_rules import (
    Dim,
    broadcast,
    equal_shape,
    join,
    merge,
    merge_dim,
    ranked,
    require_rank,
)
from tfckpt_formats.dtypes import DType


def _product_dims(a: Shape, b: Shape, flip_a: bool, flip_b: bool) -> tuple[Dim, Dim]:
    rows, inner = ranked(a, 2, "the first matrix")[:: -1 if flip_a else 1]
    other_inner, columns = ranked(b, 2, "the second matrix")[:: -1 if flip_b else 1]
    merge_dim(inner, other_inner, "the inner dimensions")
    return rows, columns


def _matmul_shape(a: TensorSpec, b: TensorSpec, *, transpose_a: bool, transpose_b: bool) -> Shape:
    return _product_dims(a.shape, b.shape, transpose_a, transpose_b)


def _product_grads(op: str, flags: tuple[str, str], call: Call, a: Any, b: Any, g: Any) -> Any:
    flip_a, flip_b = call.attrs[flags[0]], call.attrs[flags[1]]

    def multiply(x: Tensor, y: Tensor, *flips: bool) -> Tensor:
        return run(op, x, y, **dict(zip(flags, flips, strict=True)))

    return (
        lambda: multiply(b, g, flip_b, True) if flip_a else multiply(g, b, False, not flip_b),
        lambda: multiply(g, a, True, flip_a) if flip_b else multiply(a, g, not flip_a, False),
    )


def _matmul_grad(call: Call, g: Tensor) -> Any:
    a, b = call.inputs
    return _product_grads("MatMul", ("transpose_a", "transpose_b"), call, conj(a), conj(b), g)


@define(
    "MatMul(a: T, b: T) -> product: T",
    T=NUMBER,
    shape=_matmul_shape,
    grad=_matmul_grad,
    widen=True,
    ignore="grad_a grad_b",
)
def _matmul(a: Array, b: Array, *, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    left, right = a.T if transpose_a else a, b.T if transpose_b else b
    if a.ndim != 2 or b.ndim != 2 or left.shape[1] != len(right):
        _product_dims(a.shape, b.shape, transpose_a, transpose_b)
    return left @ right


def for_blas(x: Array) -> Array:
    return x if x.itemsize in x.strides[-2:] else np.ascontiguousarray(x)


def _batch_matmul(x: Array, y: Array, *, adj_x: bool = False, adj_y: bool = False) -> Any:
    x, y = x.mT.conj() if adj_x else x, y.mT.conj() if adj_y else y
    if y.ndim == 2 and x.size:  # One large product is faster than many small ones.
        return (x.reshape(-1, len(y)) @ y).reshape(*x.shape[:-1], y.shape[1])
    return for_blas(x) @ for_blas(y)


def _mixed_batch_matmul(
    x: Array, y: Array, *, Tout: DType, adj_x: bool = False, adj_y: bool = False
) -> Any:
    if Tout.is_integer:
        x, y = x.astype(Tout.numpy), y.astype(Tout.numpy)
    return _batch_matmul(x, y, adj_x=adj_x, adj_y=adj_y)


def _batch_matmul_grad(call: Call, g: Tensor) -> Any:
    x, y = call.inputs
    for_x, for_y = _product_grads(
        "BatchMatMulV2", ("adj_x", "adj_y"), call, cast_like(x, g), cast_like(y, g), g
    )
    return lambda: cast_like(sum_to(for_x(), x), x), lambda: cast_like(sum_to(for_y(), y), y)


def _batched(signature: str, kernel: Any, combine: Any, **types: Any) -> None:
    def shape(x: TensorSpec, y: TensorSpec, *, adj_x: bool, adj_y: bool) -> Shape:
        require_rank(x.shape, 2, "x")
        require_rank(y.shape, 2, "y")
        matrix = _product_dims(x.shape and x.shape[-2:], y.shape and y.shape[-2:], adj_x, adj_y)
        return join(combine(x.shape and x.shape[:-2], y.shape and y.shape[:-2]), matrix)

    options: dict[str, Any] = {"widen": True, "checked": True, "ignore": "grad_x grad_y", **types}
    define(signature, kernel, shape=shape, grad=_batch_matmul_grad, **options)


_batched("BatchMatMul(x: T, y: T) -> output: T", _batch_matmul, merge, T=NUMBER)
_batched("BatchMatMulV2(x: T, y: T) -> output: T", _batch_matmul, broadcast, T=NUMBER)
_batched(
    "BatchMatMulV3(x: Ta, y: Tb) -> output: Tout",
    _mixed_batch_matmul,
    broadcast,
    Ta=NUMBER,
    Tb=NUMBER,
    Tout=NUMBER,
)


def _sparse_matmul_grad(call: Call, g: Tensor) -> Any:
    a, b = call.inputs
    flags = ("transpose_a", "transpose_b")
    for_a, for_b = _product_grads("MatMul", flags, call, cast_like(a, g), cast_like(b, g), g)
    return lambda: cast_like(for_a(), a), lambda: cast_like(for_b(), b)


# Despite its name it takes dense matrices, with hints that they hold many zeros.
define(
    "SparseMatMul(a: Ta, b: Tb) -> product: float32",
    _matmul,
    Ta="float32 bfloat16",
    Tb="float32 bfloat16",
    shape=_matmul_shape,
    grad=_sparse_matmul_grad,
    widen=True,
    ignore="a_is_sparse b_is_sparse",
)


def _cross_shape(a: TensorSpec, b: TensorSpec) -> Shape:
    shape = equal_shape(a, b)
    require_rank(shape, 1, "the inputs")
    return shape and (*shape[:-1], merge_dim(shape[-1], 3, "the last dimension and 3"))


define(
    "Cross(a: T, b: T) -> product: T",
    lambda a, b: np.cross(a, b),
    T=REAL,
    shape=_cross_shape,
    grad=lambda call, g: (run("Cross", call.inputs[1], g), run("Cross", g, call.inputs[0])),
    widen=True,
    checked=True,
)
