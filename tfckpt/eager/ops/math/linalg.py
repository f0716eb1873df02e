"""Solving and factoring batches of matrices, on LAPACK."""

from typing import Any

import numpy as np

from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.errors import GradientError
from tfckpt.eager.opdef.registry import INEXACT, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec
from tfckpt.eager.ops.common import allocate, checks
from tfckpt.eager.ops.common.derivatives import conj, sum_to
from tfckpt.eager.ops.common.shape_rules import broadcast, dim, join, merge_dim

_RULES: dict[str, Any] = {"T": INEXACT, "widen": True}


def _adjoint(matrices: Array, wanted: bool = True) -> Array:
    return matrices.mT.conj() if wanted else matrices


def _product(a: Tensor, b: Tensor, *, adj_x: bool = False, adj_y: bool = False) -> Any:
    return execute("BatchMatMulV2", a, b, adj_x=adj_x, adj_y=adj_y)


def _batch_shape(matrices: TensorSpec) -> Shape:
    return None if matrices.shape is None else matrices.shape[:-2]


def _square_shape(matrices: TensorSpec) -> Shape:
    side = merge_dim(dim(matrices, -2), dim(matrices, -1), "the sides")
    return join(_batch_shape(matrices), (side, side))


def _inverse_grad(call: Call, g: Tensor) -> Any:
    inverse, adjoint = call.output, call.attrs["adjoint"]
    inner = _product(g, inverse, adj_x=adjoint, adj_y=not adjoint)
    return -_product(inverse, inner, adj_x=not adjoint)


@define("MatrixInverse(input: T) -> output: T", shape=_square_shape, grad=_inverse_grad, **_RULES)
def _inverse(matrices: Array, *, adjoint: bool = False) -> Array:
    return np.linalg.inv(_adjoint(matrices, adjoint))


def _times_inverse_adjoint(factors: Tensor, matrices: Tensor) -> Any:
    return factors[..., None, None] * execute("MatrixInverse", matrices, adjoint=True)


define(
    "MatrixDeterminant(input: T) -> output: T",
    lambda matrices: np.linalg.det(matrices),
    shape=_batch_shape,
    grad=lambda call, g: _times_inverse_adjoint(g * conj(call.output), call.inputs[0]),
    **_RULES,
)
define(
    "LogMatrixDeterminant(input: T) -> sign: T, log_abs_determinant: T",
    lambda matrices: tuple(np.linalg.slogdet(matrices)),
    shape=lambda matrices: [_batch_shape(matrices)] * 2,
    grad=lambda call, _, g: _times_inverse_adjoint(g, call.inputs[0]),
    **_RULES,
)


def _solution_shape(matrices: TensorSpec, sides: TensorSpec, *_: TensorSpec) -> Shape:
    batch = broadcast(_batch_shape(matrices), _batch_shape(sides))
    return join(batch, (dim(matrices, -1), dim(sides, -1)))


def _solve_grad(call: Call, g: Tensor) -> Any:
    matrices, sides = call.inputs
    adjoint, lower = call.attrs["adjoint"], call.attrs.get("lower")
    if lower is None:
        for_sides = execute("MatrixSolve", matrices, g, adjoint=not adjoint)
    else:
        for_sides = execute("MatrixTriangularSolve", matrices, g, lower=lower, adjoint=not adjoint)
    left, right = (call.output, for_sides) if adjoint else (for_sides, call.output)
    for_matrices = -_product(left, right, adj_y=True)
    if lower is not None:
        for_matrices = execute("MatrixBandPart", for_matrices, *((-1, 0) if lower else (0, -1)))
    return sum_to(for_matrices, matrices), sum_to(for_sides, sides)


@define(
    "MatrixSolve(matrix: T, rhs: T) -> output: T", shape=_solution_shape, grad=_solve_grad, **_RULES
)
def _solve(matrices: Array, sides: Array, *, adjoint: bool = False) -> Array:
    batch = np.broadcast_shapes(matrices.shape[:-2], sides.shape[:-2])
    allocate.require_room([*batch, sides.shape[-2], sides.shape[-1]], sides.dtype)
    return np.linalg.solve(_adjoint(matrices, adjoint), sides)


@define(
    "MatrixTriangularSolve(matrix: T, rhs: T) -> output: T",
    shape=_solution_shape,
    grad=_solve_grad,
    **_RULES,
)
def _triangular_solve(
    matrices: Array, sides: Array, *, lower: bool = True, adjoint: bool = False
) -> Any:
    return _solve(np.tril(matrices) if lower else np.triu(matrices), sides, adjoint=adjoint)


@define(
    "MatrixSolveLs(matrix: T, rhs: T, l2_regularizer: float64) -> output: T",
    shape=_solution_shape,
    **_RULES,
)
def _least_squares(matrices: Array, sides: Array, ridge: Array, *, fast: bool = True) -> Any:
    penalty = checks.scalar(ridge, "l2_regularizer")
    if not (fast and penalty):
        return np.linalg.pinv(matrices) @ sides
    u, values, vh = np.linalg.svd(matrices, full_matrices=False)
    return _adjoint(vh) @ ((values / (values**2 + penalty))[..., None] * (_adjoint(u) @ sides))


def _cholesky_grad(call: Call, g: Tensor) -> Any:
    factor = call.output
    inverse = execute("MatrixInverse", factor)
    middle = _product(factor, g, adj_x=True)
    middle = execute("MatrixBandPart", middle, -1, 0) - 0.5 * execute(
        "MatrixBandPart", middle, 0, 0
    )
    # Half of X and half of its adjoint, where X = inverse' middle inverse.
    halves = [_product(middle, inverse, adj_x=flipped) for flipped in (False, True)]
    return 0.5 * _product(inverse, halves[0] + halves[1], adj_x=True)


@define("Cholesky(input: T) -> output: T", shape=_square_shape, grad=_cholesky_grad, **_RULES)
def _cholesky(matrices: Array) -> Array:
    return np.linalg.cholesky(matrices)


def _factor_shapes(matrices: TensorSpec, full: bool) -> list[Shape]:
    """The shapes of the spectrum, and of the factors on the left and on the right."""
    if matrices.shape is None:
        return [None] * 3
    *batch, rows, columns = matrices.shape
    least = None if rows is None or columns is None else min(rows, columns)
    sides = [(*batch, size, size if full else least) for size in (rows, columns)]
    return [(*batch, least), *sides]


def _qr_shape(matrices: TensorSpec, *, full_matrices: bool) -> list[Shape]:
    q = _factor_shapes(matrices, full_matrices)[1]
    return [q, q and (*q[:-2], q[-1], dim(matrices, -1))]


def _require_room_for_squares(matrices: Array) -> None:
    allocate.require_room([*matrices.shape[:-2], *[max(matrices.shape[-2:])] * 2], matrices.dtype)


@define("Qr(input: T) -> q: T, r: T", shape=_qr_shape, **_RULES)
def _qr(matrices: Array, *, full_matrices: bool = False) -> tuple[Array, ...]:
    if full_matrices:
        _require_room_for_squares(matrices)
    return tuple(np.linalg.qr(matrices, "complete" if full_matrices else "reduced"))


def _svd_shape(matrices: TensorSpec, *, compute_uv: bool, full_matrices: bool) -> list[Shape]:
    shapes = _factor_shapes(matrices, full_matrices)
    return shapes if compute_uv else [shapes[0], None, None]


def _svd_grad(call: Call, g: Tensor, *unused: Tensor) -> Any:
    if call.attrs["compute_uv"]:
        raise GradientError("Svd has a gradient only with compute_uv=False")
    _, u, v = execute("Svd", call.inputs[0])
    return _product(u * g[..., None, :], v, adj_y=True)


@define("Svd(input: T) -> s: T, u: T, v: T", shape=_svd_shape, grad=_svd_grad, **_RULES)
def _svd(
    matrices: Array, *, compute_uv: bool = True, full_matrices: bool = False
) -> tuple[Array, ...]:
    if not compute_uv:
        return np.linalg.svdvals(matrices), np.zeros(()), np.zeros(())
    if full_matrices:
        _require_room_for_squares(matrices)
    u, values, vh = np.linalg.svd(matrices, full_matrices)
    return values, u, _adjoint(vh)


def _eigen_shape(matrices: TensorSpec, *, compute_v: bool) -> list[Shape]:
    return [_factor_shapes(matrices, False)[0], matrices.shape if compute_v else None]


@define("SelfAdjointEigV2(input: T) -> e: T, v: T", shape=_eigen_shape, **_RULES)
def _eigen(matrices: Array, *, compute_v: bool = True) -> tuple[Array, ...]:
    if compute_v:
        return tuple(np.linalg.eigh(matrices))
    return np.linalg.eigvalsh(matrices), np.zeros(())
