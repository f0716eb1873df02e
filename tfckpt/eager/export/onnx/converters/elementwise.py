"""Arithmetic, comparisons, activations and casts."""

import operator
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from tfckpt.eager.core.tensor import Tensor, unwrap, wrap
from tfckpt.eager.export.onnx.converters.table import converts
from tfckpt.eager.export.onnx.layouts import node
from tfckpt.eager.export.onnx.nodes import element_type
from tfckpt.eager.export.onnx.shorthand import (
    cast,
    clip,
    constant,
    dims,
    like,
    long,
    positions_among,
    rank_of,
    reshape,
    where,
)
from tfckpt.eager.export.onnx.symbols import NoConversion, is_constant
from tfckpt.eager.opdef.specs import Shape
from tfckpt.eager.ops.common.derivatives import run
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType

_SAME_NAME = (
    "Add Sub Mul Div Neg Abs Sign Floor Ceil Round Reciprocal Sqrt Exp Log Erf Sin Cos Tan Asin "
    "Acos Atan Sinh Cosh Asinh Acosh Atanh Sigmoid Tanh Elu Selu Softplus Softsign Less Greater "
    "BitwiseAnd BitwiseOr BitwiseXor IsInf"
)
_DIRECT = {name: name for name in _SAME_NAME.split()} | {
    "AddV2": "Add",
    "RealDiv": "Div",
    "Maximum": "Max",
    "Minimum": "Min",
    "Inv": "Reciprocal",
    "LessEqual": "LessOrEqual",
    "GreaterEqual": "GreaterOrEqual",
    "LogicalAnd": "And",
    "LogicalOr": "Or",
    "LogicalNot": "Not",
    "Invert": "BitwiseNot",
    "IsNan": "IsNaN",
    "Rint": "Round",
    "SelectV2": "Where",
}
_NEAR_ZERO = 0.01  # Below this, three terms of a series are exact and adding 1 is not.


def _unless_zero(x: Tensor, result: Tensor) -> Tensor:
    return where(x == 0, 0, result)


def _is_near_zero(x: Tensor) -> Tensor:
    return abs(x) < (_NEAR_ZERO**2 if x.dtype is dtypes.float64 else _NEAR_ZERO)


_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "Square": lambda x: x * x,
    "SquaredDifference": lambda x, y: run("Square", x - y),
    "Rsqrt": lambda x: run("Reciprocal", run("Sqrt", x)),
    "Erfc": lambda x: 1 - run("Erf", x),
    "Expm1": lambda x: where(_is_near_zero(x), x + x * x * (0.5 + x / 6), run("Exp", x) - 1),
    "Log1p": lambda x: where(_is_near_zero(x), x - x * x * (0.5 - x / 3), run("Log", x + 1)),
    "DivNoNan": lambda x, y: _unless_zero(y, x / y),
    "MulNoNan": lambda x, y: _unless_zero(y, x * y),
    "Xdivy": lambda x, y: _unless_zero(x, x / y),
    "Xlogy": lambda x, y: _unless_zero(x, x * run("Log", y)),
    "Xlog1py": lambda x, y: _unless_zero(x, x * run("Log1p", y)),
    "IsFinite": lambda x: abs(x) < np.inf,
    "Relu6": lambda x: node("Clip", x, like(0, x), like(6, x)),
    # Some models give a derivative as an output, as a force is that of an energy.
    "SigmoidGrad": lambda y, g: g * y * (1 - y),
    "TanhGrad": lambda y, g: g * (1 - y * y),
    "SqrtGrad": lambda y, g: g * 0.5 / y,
    "RsqrtGrad": lambda y, g: g * -0.5 * y * y * y,
    "ReciprocalGrad": lambda y, g: -g * y * y,
    "ReluGrad": lambda g, x: where(x > 0, g, 0),
    "Relu6Grad": lambda g, x: where((x > 0) & (x < 6), g, 0),
    "EluGrad": lambda g, y: where(y < 0, g * (y + 1), g),
    "SoftplusGrad": lambda g, x: g * run("Sigmoid", x),
}


def _direct(op: str) -> Callable[..., Tensor]:
    def convert(*inputs: Tensor) -> Tensor:
        if op in ("Round", "Floor", "Ceil") and inputs[0].dtype.is_integer:
            return inputs[0]
        return node(op, *inputs)

    return convert


for _name, _op in _DIRECT.items():
    converts(_name)(_direct(_op))
for _name, _formula in _FORMULAS.items():
    converts(_name)(_formula)


@converts("Equal")
def _equal(x: Tensor, y: Tensor, *, incompatible_shape_error: bool) -> Tensor:
    if not incompatible_shape_error and not _may_broadcast(x.shape, y.shape):
        return like(False, dtypes.bool_)
    if x.dtype is not dtypes.string:
        return node("Equal", x, y)
    x, known = (y, x) if is_constant(x) else (x, y)
    texts, numbers = np.unique(np.array(constant(known, "one string"), object), return_inverse=True)
    return run("Equal", positions_among(x, texts), long(wrap(numbers.reshape(known.shape))))


@converts("NotEqual")
def _not_equal(x: Tensor, y: Tensor, *, incompatible_shape_error: bool) -> Tensor:
    return ~run("Equal", x, y, incompatible_shape_error=incompatible_shape_error)


def _may_broadcast(first: Shape, second: Shape) -> bool:
    pairs = zip(reversed(first or ()), reversed(second or ()), strict=False)
    return all(len({a, b} - {None, 1}) <= 1 for a, b in pairs)


@converts("ApproximateEqual")
def _approximately(x: Tensor, y: Tensor, *, tolerance: float) -> Tensor:
    return abs(x - y) < tolerance


@converts("Relu")
def _relu(x: Tensor) -> Tensor:
    return node("Relu", x) if x.dtype.is_floating else run("Maximum", x, 0)


@converts("LeakyRelu")
def _leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    return node("LeakyRelu", x, alpha=alpha)


@converts("LeakyReluGrad")
def _leaky_relu_grad(g: Tensor, x: Tensor, *, alpha: float) -> Tensor:
    return where(x > 0, g, g * alpha)


@converts("Pow")
def _power(x: Tensor, y: Tensor) -> Tensor:
    wide = dtypes.int64 if x.dtype.is_integer else x.dtype
    return cast(node("Pow", cast(x, wide), cast(y, wide)), x.dtype)


@converts("TruncateDiv")
def _truncated_quotient(x: Tensor, y: Tensor) -> Tensor:
    quotient = node("Div", x, y)
    if x.dtype.is_integer:
        return quotient
    return where(quotient < 0, run("Ceil", quotient), run("Floor", quotient))


@converts("FloorDiv")
def _floored_quotient(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.is_floating:
        return run("Floor", x / y)
    quotient = node("Div", x, y)
    if x.dtype.kind == "uint":
        return quotient
    if is_constant(y) and np.all(unwrap(y) > 0):
        return quotient - cast(quotient * y > x, x.dtype)
    return quotient - cast((quotient * y != x) & ((x < 0) ^ (y < 0)), x.dtype)


@converts("Mod", "TruncateMod")
def _truncated_remainder(x: Tensor, y: Tensor) -> Tensor:
    return x - node("Div", x, y) * y if x.dtype.is_integer else node("Mod", x, y, fmod=1)


@converts("FloorMod")
def _floored_remainder(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.is_integer:
        return node("Mod", x, y)
    rest = node("Mod", x, y, fmod=1)
    return where((rest != 0) & ((rest < 0) ^ (y < 0)), rest + y, rest)


@converts("Atan2")
def _atan2(y: Tensor, x: Tensor) -> Tensor:
    def is_negative(value: Tensor) -> Tensor:
        return (value < 0) | (1 / value < 0)  # Minus zero is, too.

    slope = run("Atan", where(y == 0, y, y / x))
    half_turn = where(is_negative(y), like(-np.pi, y), like(np.pi, y))
    return where(is_negative(x), slope + half_turn, slope)


def _shifted(direction: str, x: Tensor, count: Tensor) -> Tensor:
    count = cast(clip(count, 0, 8 * x.dtype.size - 1), dtypes.uint64)
    # A negative number is shifted as its complement, so that ones come in from the left.
    flips = x.dtype.kind == "int" and direction == "RIGHT"
    sign = -cast(x < 0, x.dtype) if flips else None
    bits = cast(x if sign is None else x ^ sign, dtypes.uint64)
    result = cast(node("BitShift", bits, count, direction=direction), x.dtype)
    return result if sign is None else result ^ sign


converts("LeftShift")(partial(_shifted, "LEFT"))
converts("RightShift")(partial(_shifted, "RIGHT"))


@converts("AddN", "AccumulateNV2")
def _add_all(inputs: list[Tensor]) -> Tensor:
    return reduce(operator.add, inputs)


@converts("ClipByValue")
def _clip(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return run("Maximum", run("Minimum", x, high), low)


@converts("Select")
def _select(condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    """A vector of conditions chooses rows."""
    if condition.ndim == 1 and then.ndim != 1:
        rank = next((x.ndim for x in (then, otherwise) if x.ndim), None)
        ones = [1] * (rank - 1) if rank else run("OnesLike", dims(then)[1:])
        condition = reshape(condition, dims(condition), ones)
    return where(condition, then, otherwise)


@converts("BiasAdd", "BiasAddV1")
def _add_bias(x: Tensor, bias: Tensor, *, data_format: str = "NHWC") -> Tensor:
    return x + (reshape(bias, -1, [1] * (rank_of(x) - 2)) if data_format == "NCHW" else bias)


@converts("Cast")
def _cast(x: Tensor, *, DstT: DType, Truncate: bool) -> Tensor:
    if Truncate and x.dtype.is_floating and DstT.is_floating and DstT.size < x.dtype.size:
        raise NoConversion("ONNX rounds, and cannot truncate")
    return x if x.dtype is DstT else node("Cast", x, to=element_type(DstT))


@converts("Bitcast")
def _bitcast(x: Tensor, *, type: DType) -> Tensor:
    is_integral = x.dtype.is_integer and type.is_integer
    if x.dtype is not type and not (is_integral and x.dtype.size == type.size):
        raise NoConversion("only the sign of an integer can be reinterpreted")
    return cast(x, type)


@converts("ToBool")
def _to_bool(x: Tensor) -> Tensor:
    if rank_of(x):
        return run("Size", x) > 0
    return x if x.dtype.is_bool else x != like(0, x)
