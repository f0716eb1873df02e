"""Arithmetic on two tensors that broadcast, and on lists of tensors."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import FLOAT, INEXACT, NUMBER, REAL, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec
from tfckpt.eager.ops.common.derivatives import conj, run, sum_to, where
from tfckpt.eager.ops.common.shape_rules import broadcast_shape, equal_shape, merge

Kernel = Callable[[Array, Array], Any]
Rule = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def _binary(
    name: str,
    kernel: Kernel,
    rules: tuple[Rule, Rule] | None,
    types: str = NUMBER,
    inputs: str = "x: T, y: T",
) -> None:
    """Define z = kernel(x, y). Each `rule(g, x, y, z)` is g times the slope in one input."""

    def grad(call: Call, g: Tensor) -> Any:
        x, y = call.inputs
        values = (x, y, call.output)
        if g.dtype.is_complex:
            values = (conj(x), conj(y), conj(call.output))
        return tuple(
            sum_to(rule(g, *values), source) if needed else None
            for rule, source, needed in zip(rules or (), (x, y), call.needs, strict=True)
        )

    signature = f"{name}({inputs}) -> z: T"
    define(signature, kernel, T=types, shape=broadcast_shape, grad=rules and grad, widen=True)


def _division(of_integers: Kernel, of_floats: Kernel) -> Kernel:
    def kernel(x: Array, y: Array) -> Any:
        if x.dtype.kind not in "iu":
            return of_floats(x, y)
        if x.size and np.count_nonzero(y) < y.size:
            raise ValueError("integer division by zero")
        return of_integers(x, y)

    return kernel


def _divide_toward_zero(x: Array, y: Array) -> Any:
    return (x - np.fmod(x, y)) // y


def _power(x: Array, y: Array) -> Any:
    # GELU's cube is thirty times faster as a product.
    if y.ndim == 0 and y.item() in (2, 3):
        return x * x if y.item() == 2 else x * x * x
    return np.power(x, y)


def _squared_difference(x: Array, y: Array) -> Array:
    difference = x - y
    difference *= difference.conj()
    return difference


def _power_slope(g: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    defined = run("NotEqual", x, 0) if x.dtype.is_complex else x > 0
    return g * z * run("Log", where(defined, x, 1))


def _nonzero(x: Tensor) -> Tensor:
    return run("Cast", run("NotEqual", x, 0), DstT=x.dtype)


def _weighted_log(name: str, log: np.ufunc, offset: int) -> None:
    """Define x * log(y + offset), which is 0 wherever x is."""
    rules: tuple[Rule, Rule] = (
        lambda g, x, y, z: g * run(name, _nonzero(x), y),
        lambda g, x, y, z: g * run("Xdivy", x, y + offset),
    )
    _binary(name, lambda x, y: np.where(x == 0, 0, x * log(y)), rules, INEXACT)


def _squared_difference_grad(call: Call, g: Tensor) -> Any:
    x, y = call.inputs
    slope = (g + conj(g)) * (x - y)
    return lambda: sum_to(slope, x), lambda: -sum_to(slope, y)


_SUM: tuple[Rule, Rule] = (lambda g, x, y, z: g, lambda g, x, y, z: g)
_QUOTIENT: tuple[Rule, Rule] = (lambda g, x, y, z: g / y, lambda g, x, y, z: -(g * z / y))

_binary("AddV2", np.add, _SUM)
_binary("Add", lambda x, y: np.asarray(x + y, x.dtype), _SUM, f"{NUMBER} string")
_binary("Sub", np.subtract, (lambda g, x, y, z: g, lambda g, x, y, z: -g))
_binary("Mul", np.multiply, (lambda g, x, y, z: g * y, lambda g, x, y, z: g * x))
_binary("RealDiv", np.divide, _QUOTIENT, INEXACT)
_binary("Div", _division(_divide_toward_zero, np.divide), _QUOTIENT)
_binary("FloorDiv", _division(np.floor_divide, lambda x, y: np.floor(x / y)), None, REAL)
_binary("TruncateDiv", _division(_divide_toward_zero, lambda x, y: np.trunc(x / y)), None, REAL)
_binary(
    "FloorMod",
    _division(np.mod, np.mod),
    (lambda g, x, y, z: g, lambda g, x, y, z: -g * run("FloorDiv", x, y)),
    REAL,
)
for _name in ("Mod", "TruncateMod"):
    _binary(
        _name,
        _division(np.fmod, np.fmod),
        (lambda g, x, y, z: g, lambda g, x, y, z: -g * run("TruncateDiv", x, y)),
        REAL,
    )
_binary("Pow", _power, (lambda g, x, y, z: g * y * x ** (y - 1), _power_slope))
_binary(
    "Maximum",
    np.maximum,
    (lambda g, x, y, z: where(x >= y, g, 0), lambda g, x, y, z: where(x >= y, 0, g)),
    REAL,
)
_binary(
    "Minimum",
    np.minimum,
    (lambda g, x, y, z: where(x <= y, g, 0), lambda g, x, y, z: where(x <= y, 0, g)),
    REAL,
)
_binary(
    "Atan2",
    np.arctan2,
    (lambda g, y, x, z: g * x / (x * x + y * y), lambda g, y, x, z: -g * y / (x * x + y * y)),
    FLOAT,
    "y: T, x: T",
)
_binary(
    "DivNoNan",
    lambda x, y: np.where(y == 0, 0, x / y),
    (lambda g, x, y, z: run("DivNoNan", g, y), lambda g, x, y, z: -g * run("DivNoNan", z, y)),
    INEXACT,
)
_binary(
    "MulNoNan",
    lambda x, y: np.where(y == 0, 0, x * y),
    (lambda g, x, y, z: run("MulNoNan", g, y), lambda g, x, y, z: run("MulNoNan", x, g)),
    INEXACT,
)
_binary(
    "Xdivy",
    lambda x, y: np.where(x == 0, 0, x / y),
    (
        lambda g, x, y, z: g * run("Xdivy", _nonzero(x), y),
        lambda g, x, y, z: -g * run("Xdivy", z, y),
    ),
    INEXACT,
)
_weighted_log("Xlogy", np.log, 0)
_weighted_log("Xlog1py", np.log1p, 1)
define(
    "SquaredDifference(x: T, y: T) -> z: T",
    _squared_difference,
    T=NUMBER,
    shape=broadcast_shape,
    grad=_squared_difference_grad,
    widen=True,
)
define(
    "AddN(inputs: N*T) -> sum: T",
    lambda inputs: reduce(np.add, inputs),
    T=NUMBER,
    shape=lambda inputs: equal_shape(*inputs),
    grad=lambda call, g: [g] * len(call.inputs[0]),
    widen=True,
    checked=True,
)


@define(
    "AccumulateNV2(inputs: N*T) -> sum: T",
    T=NUMBER,
    shape=lambda inputs, *, shape: merge(shape, equal_shape(*inputs)),
    grad=lambda call, g: [g] * len(call.inputs[0]),
    widen=True,
    checked=True,
)
def _accumulate(inputs: list[Array], *, shape: Shape) -> Any:
    return reduce(np.add, inputs)


def _clip_shape(t: TensorSpec, low: TensorSpec, high: TensorSpec) -> Shape:
    return merge(t.shape, *(limit.shape for limit in (low, high) if limit.shape))


def _clip_grad(call: Call, g: Tensor) -> Any:
    t, low, high = call.inputs
    return (
        lambda: where((t < low) | (t > high), 0, g),
        lambda: sum_to(where(t < low, g, 0), low),
        lambda: sum_to(where(t > high, g, 0), high),
    )


define(
    "ClipByValue(t: T, clip_value_min: T, clip_value_max: T) -> output: T",
    lambda t, low, high: np.maximum(np.minimum(t, high), low),
    T=REAL,
    shape=_clip_shape,
    grad=_clip_grad,
    checked=True,
)
