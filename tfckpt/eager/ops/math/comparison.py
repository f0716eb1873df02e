"""Comparisons, logic on booleans and on bits, and choosing between two tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import FLOAT, INTEGER, NUMBER, REAL, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec, same_shape
from tfckpt.eager.ops.common.derivatives import run, sum_to, where
from tfckpt.eager.ops.common.shape_rules import broadcast_shape, equal_shape, merge


def _equality_shape(x: TensorSpec, y: TensorSpec, *, incompatible_shape_error: bool) -> Shape:
    if incompatible_shape_error:
        return broadcast_shape(x, y)
    if x.shape is None or y.shape is None or None in x.shape + y.shape:
        return None
    try:
        return broadcast_shape(x, y)
    except ValueError:
        return ()


def _equality(name: str, compare: np.ufunc, if_incompatible: bool) -> None:
    @define(f"{name}(x: T, y: T) -> z: bool", shape=_equality_shape, grad=None)
    def kernel(x: Array, y: Array, *, incompatible_shape_error: bool = True) -> Any:
        try:
            return compare(x, y)
        except ValueError:
            if incompatible_shape_error:
                raise
            return if_incompatible


def _shift(ufunc: np.ufunc) -> Callable[[Array, Array], Any]:
    return lambda x, y: ufunc(x, y.clip(0, 8 * x.itemsize - 1))


_equality("Equal", np.equal, False)
_equality("NotEqual", np.not_equal, True)

_PAIRWISE: dict[str, tuple[Callable[[Array, Array], Any], str]] = {
    "Less(x: T, y: T) -> z: bool": (np.less, REAL),
    "LessEqual(x: T, y: T) -> z: bool": (np.less_equal, REAL),
    "Greater(x: T, y: T) -> z: bool": (np.greater, REAL),
    "GreaterEqual(x: T, y: T) -> z: bool": (np.greater_equal, REAL),
    "BitwiseAnd(x: T, y: T) -> z: T": (np.bitwise_and, INTEGER),
    "BitwiseOr(x: T, y: T) -> z: T": (np.bitwise_or, INTEGER),
    "BitwiseXor(x: T, y: T) -> z: T": (np.bitwise_xor, INTEGER),
    "LeftShift(x: T, y: T) -> z: T": (_shift(np.left_shift), INTEGER),
    "RightShift(x: T, y: T) -> z: T": (_shift(np.right_shift), INTEGER),
}
for _signature, (_kernel, _types) in _PAIRWISE.items():
    define(_signature, _kernel, T=_types, shape=broadcast_shape, grad=None)

define("LogicalAnd(x: bool, y: bool) -> z: bool", np.logical_and, shape=broadcast_shape, grad=None)
define("LogicalOr(x: bool, y: bool) -> z: bool", np.logical_or, shape=broadcast_shape, grad=None)
define("LogicalNot(x: bool) -> y: bool", np.logical_not, shape=same_shape, grad=None)
define("IsNan(x: T) -> y: bool", np.isnan, T=FLOAT, shape=same_shape, grad=None)
define("IsInf(x: T) -> y: bool", np.isinf, T=FLOAT, shape=same_shape, grad=None)
define("IsFinite(x: T) -> y: bool", np.isfinite, T=FLOAT, shape=same_shape, grad=None)
define("Invert(x: T) -> y: T", np.invert, T=INTEGER, shape=same_shape, grad=None)
define(
    "PopulationCount(x: T) -> y: uint8",
    lambda x: np.bitwise_count(x.view(f"u{x.itemsize}")),
    T=INTEGER,
    shape=same_shape,
    grad=None,
)


@define(
    "ApproximateEqual(x: T, y: T) -> z: bool", T=NUMBER, shape=equal_shape, grad=None, checked=True
)
def _approximate_equal(x: Array, y: Array, *, tolerance: float = 1e-5) -> Any:
    return np.abs(x - y) < tolerance


def _select_v2_grad(call: Call, g: Tensor) -> Any:
    condition, t, e = call.inputs
    return (
        None,
        lambda: sum_to(where(condition, g, 0), t),
        lambda: sum_to(where(condition, 0, g), e),
    )


define(
    "SelectV2(condition: bool, t: T, e: T) -> output: T",
    np.where,
    shape=broadcast_shape,
    grad=_select_v2_grad,
)


def _select_shape(condition: TensorSpec, t: TensorSpec, e: TensorSpec) -> Shape:
    shape = equal_shape(t, e)
    if not condition.shape:
        return shape
    if len(condition.shape) > 1:
        return merge(shape, condition.shape)
    return shape if shape is None else merge(shape, condition.shape + shape[1:])


def _select_grad(call: Call, g: Tensor) -> Any:
    condition, zeros = call.inputs[0], run("ZerosLike", g)
    return (
        None,
        lambda: run("Select", condition, g, zeros),
        lambda: run("Select", condition, zeros, g),
    )


@define(
    "Select(condition: bool, t: T, e: T) -> output: T",
    shape=_select_shape,
    grad=_select_grad,
    checked=True,
    bounded=True,
)
def _select(condition: Array, t: Array, e: Array) -> Array:
    """Unlike SelectV2, a vector of conditions chooses whole rows."""
    if condition.ndim == t.ndim:
        return np.where(condition, t, e)
    chosen = np.count_nonzero(condition)
    if chosen in (0, condition.size):  # As on most turns of a masked recurrent loop.
        return t if chosen else e
    return np.where(condition.reshape(condition.shape + (1,) * (t.ndim - condition.ndim)), t, e)
