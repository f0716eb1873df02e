"""Functions of one tensor, element by element."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import FLOAT, INEXACT, NUMBER, REAL, Array, Call, define
from tfckpt.eager.opdef.specs import same_shape
from tfckpt.eager.ops.common.derivatives import conj, run
from tfckpt.eager.ops.common.shape_rules import equal_shape
from tfckpt.eager.ops.numerics import special
from tfckpt.eager.ops.numerics.loops import blockwise

Kernel = Callable[[Array], Any]
Rule = Callable[[Tensor, Tensor, Tensor], Tensor]
_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _unary(
    name: str, kernel: Kernel, rule: Rule | None, types: str = INEXACT, *, bounded: bool = False
) -> None:
    """Define y = kernel(x). `rule(g, x, y)` is g times the slope; None is for steps."""

    def grad(call: Call, g: Tensor) -> Tensor | None:
        return rule and rule(g, conj(call.inputs[0]), conj(call.output))

    signature = f"{name}(x: T) -> y: T"
    define(
        signature,
        kernel,
        T=types,
        shape=same_shape,
        grad=rule and grad,
        widen=True,
        bounded=bounded,
    )


def _with_gradient_op(
    name: str,
    kernel: Kernel,
    slope: Callable[[Any], Any],
    curve: Callable[[Tensor], Tensor],
    *,
    conjugates: bool = True,
    bounded: bool = False,
) -> None:
    """Define an op whose slope is a function of its output, and `NameGrad`, which applies it.

    `curve` is the derivative of `slope`. Only some of TensorFlow's `NameGrad` conjugate y.
    """

    def grad(call: Call, g: Tensor) -> Tensor:
        return run(f"{name}Grad", call.output if conjugates else conj(call.output), g)

    def second_grad(call: Call, g: Tensor) -> Any:
        y, dy = call.inputs
        if conjugates:
            return lambda: conj(g * curve(y)) * dy, lambda: g * slope(y)
        return lambda: g * conj(curve(y) * dy), lambda: g * conj(slope(y))

    define(
        f"{name}(x: T) -> y: T",
        kernel,
        T=INEXACT,
        shape=same_shape,
        grad=grad,
        widen=True,
        bounded=bounded,
    )
    define(
        f"{name}Grad(y: T, dy: T) -> z: T",
        lambda y, dy: dy * slope(y.conj() if conjugates else y),
        T=INEXACT,
        shape=equal_shape,
        grad=second_grad,
        widen=True,
        checked=True,
    )


def sigmoid(x: Array) -> Array:
    result: Array = np.exp(-x)
    result += 1
    return np.reciprocal(result)


def _round(x: Array) -> Array:
    return x if x.dtype.kind in "iu" else np.rint(x)


def _bell(x: Tensor) -> Tensor:
    return run("Exp", -(x * x)) * _ERF_SLOPE


_with_gradient_op(
    "Sigmoid",
    blockwise(sigmoid),
    lambda y: y * (1 - y),
    lambda y: 1 - 2 * y,
    conjugates=False,
    bounded=True,
)
_with_gradient_op(
    "Tanh", np.tanh, lambda y: 1 - y * y, lambda y: -2 * y, conjugates=False, bounded=True
)
_with_gradient_op("Sqrt", np.sqrt, lambda y: 0.5 / y, lambda y: -0.5 / (y * y), bounded=True)
_with_gradient_op(
    "Rsqrt",
    lambda x: np.reciprocal(np.sqrt(x)),
    lambda y: -0.5 * y * y * y,
    lambda y: -1.5 * y * y,
    bounded=True,
)
for _name in ("Reciprocal", "Inv"):
    _with_gradient_op(_name, np.reciprocal, lambda y: -(y * y), lambda y: -2 * y)

_unary("Neg", np.negative, lambda g, x, y: -g, f"{INEXACT} int", bounded=True)
_unary("Abs", np.abs, lambda g, x, y: g * run("Sign", x), REAL)
_unary("Square", np.square, lambda g, x, y: g * (2 * x), NUMBER, bounded=True)
_unary("Exp", np.exp, lambda g, x, y: g * y, bounded=True)
_unary("Expm1", np.expm1, lambda g, x, y: g * run("Exp", x))
_unary("Log", np.log, lambda g, x, y: g / x, bounded=True)
_unary("Log1p", np.log1p, lambda g, x, y: g / (1 + x))

_unary("Sin", np.sin, lambda g, x, y: g * run("Cos", x))
_unary("Cos", np.cos, lambda g, x, y: -g * run("Sin", x))
_unary("Tan", np.tan, lambda g, x, y: g * (1 + y * y))
_unary("Asin", np.arcsin, lambda g, x, y: g * run("Rsqrt", 1 - x * x))
_unary("Acos", np.arccos, lambda g, x, y: -g * run("Rsqrt", 1 - x * x))
_unary("Atan", np.arctan, lambda g, x, y: g / (1 + x * x))
_unary("Sinh", np.sinh, lambda g, x, y: g * run("Cosh", x))
_unary("Cosh", np.cosh, lambda g, x, y: g * run("Sinh", x))
_unary("Asinh", np.arcsinh, lambda g, x, y: g / run("Cosh", y))
_unary("Acosh", np.arccosh, lambda g, x, y: g / run("Sinh", y))
_unary("Atanh", np.arctanh, lambda g, x, y: g / (1 - x * x))

_unary("Erf", blockwise(special.erf), lambda g, x, y: g * _bell(x), FLOAT)
_unary("Erfc", blockwise(special.erfc), lambda g, x, y: -g * _bell(x), FLOAT)
_unary("Erfinv", special.erfinv, lambda g, x, y: g / _bell(y), FLOAT)
_unary("Ndtri", special.ndtri, lambda g, x, y: g * 8**0.5 / _bell(y * 0.5**0.5), FLOAT)
_unary("Lgamma", special.lgamma, lambda g, x, y: g * run("Digamma", x), FLOAT)
define("Digamma(x: T) -> y: T", special.digamma, T=FLOAT, shape=same_shape, widen=True)

_unary("Sign", np.sign, None, NUMBER)
_unary("Floor", np.floor, None, FLOAT, bounded=True)
_unary("Ceil", np.ceil, None, FLOAT)
_unary("Rint", np.rint, None, FLOAT)
_unary("Round", _round, None, REAL)
