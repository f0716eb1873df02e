"""Functions that work element by element, as in `tf.math`."""

from collections.abc import Sequence
from typing import Protocol

from tfckpt.eager.core.as_tensor import as_tensor
from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.errors import OpError
from tfckpt.eager.ops.common.derivatives import run
from tfckpt.eager.ops.wrappers import TensorLike
from tfckpt.eager.ops.wrappers.docstrings import SAME_AS_INPUT, documented, first_input, named


class _Unary(Protocol):
    def __call__(self, x: TensorLike) -> Tensor: ...


class _Binary(Protocol):
    def __call__(self, x: TensorLike, y: TensorLike) -> Tensor: ...


def _unary(name: str, op: str, what: str, example: str, result: str) -> _Unary:
    def function(x: TensorLike) -> Tensor:
        result: Tensor = execute(op, x)
        return result

    named(function, name, f"{what}, element by element. It runs the op {op}.", example, result)
    return documented("A tensor of the input's shape.", x=first_input(op))(function)


def _binary(name: str, op: str, what: str, example: str, result: str) -> _Binary:
    def function(x: TensorLike, y: TensorLike) -> Tensor:
        result: Tensor = execute(op, x, y)
        return result

    named(function, name, f"{what}, element by element. It runs the op {op}.", example, result)
    returns = "A tensor of the shape that the two broadcast to."
    return documented(returns, x=first_input(op), y="A value of the same dtype.")(function)


negative = _unary("negative", "Neg", "`-x`", "[1, -2]", "[-1, 2]")
sign = _unary("sign", "Sign", "-1, 0 or 1 by the sign", "[-3, 0, 5]", "[-1, 0, 1]")
square = _unary("square", "Square", "`x * x`", "[2, -3]", "[4, 9]")
sqrt = _unary("sqrt", "Sqrt", "The square root", "9.0", "3.0")
rsqrt = _unary("rsqrt", "Rsqrt", "`1 / sqrt(x)`", "4.0", "0.5")
reciprocal = _unary("reciprocal", "Reciprocal", "`1 / x`", "4.0", "0.25")
exp = _unary("exp", "Exp", "`e ** x`", "1.0", "2.718...")
expm1 = _unary("expm1", "Expm1", "`exp(x) - 1`, precise near 0", "1.0", "1.718...")
log = _unary("log", "Log", "The natural logarithm", "2.0", "0.693...")
log1p = _unary("log1p", "Log1p", "`log(1 + x)`, precise near 0", "1.0", "0.693...")
sin = _unary("sin", "Sin", "The sine of radians", "1.0", "0.841...")
cos = _unary("cos", "Cos", "The cosine of radians", "1.0", "0.540...")
tan = _unary("tan", "Tan", "The tangent of radians", "1.0", "1.557...")
asin = _unary("asin", "Asin", "The inverse sine", "1.0", "1.570...")
acos = _unary("acos", "Acos", "The inverse cosine", "-1.0", "3.141...")
atan = _unary("atan", "Atan", "The inverse tangent", "1.0", "0.785...")
sinh = _unary("sinh", "Sinh", "The hyperbolic sine", "1.0", "1.175...")
cosh = _unary("cosh", "Cosh", "The hyperbolic cosine", "1.0", "1.543...")
tanh = _unary("tanh", "Tanh", "The hyperbolic tangent", "1.0", "0.761...")
asinh = _unary("asinh", "Asinh", "The inverse hyperbolic sine", "1.0", "0.881...")
acosh = _unary("acosh", "Acosh", "The inverse hyperbolic cosine", "2.0", "1.316...")
atanh = _unary("atanh", "Atanh", "The inverse hyperbolic tangent", "0.5", "0.549...")
sigmoid = _unary("sigmoid", "Sigmoid", "`1 / (1 + exp(-x))`", "0.0", "0.5")
erf = _unary("erf", "Erf", "The error function", "1.0", "0.842...")
erfc = _unary("erfc", "Erfc", "`1 - erf(x)`", "1.0", "0.157...")
erfinv = _unary("erfinv", "Erfinv", "The inverse of `erf`", "0.5", "0.476...")
lgamma = _unary("lgamma", "Lgamma", "`log(abs(gamma(x)))`", "3.0", "0.693...")
floor = _unary("floor", "Floor", "Rounded down", "[1.5, -1.5]", "[1.0, -2.0]")
ceil = _unary("ceil", "Ceil", "Rounded up", "[1.5, -1.5]", "[2.0, -1.0]")
round = _unary("round", "Round", "Rounded, with halves to even", "[1.5, 2.5]", "[2.0, 2.0]")
is_nan = _unary("is_nan", "IsNan", "Whether it is NaN", "[1.0, np.nan]", "[False, True]")
is_inf = _unary("is_inf", "IsInf", "Whether it is infinite", "[1.0, np.inf]", "[False, True]")
is_finite = _unary(
    "is_finite", "IsFinite", "Whether it is finite", "[1.0, np.nan]", "[True, False]"
)
logical_not = _unary("logical_not", "LogicalNot", "`not x`", "[True, False]", "[False, True]")

add = _binary("add", "AddV2", "`x + y`", "[1, 2], 10", "[11, 12]")
subtract = _binary("subtract", "Sub", "`x - y`", "[1, 2], 10", "[-9, -8]")
multiply = _binary("multiply", "Mul", "`x * y`", "[1, 2], 10", "[10, 20]")
divide_no_nan = _binary(
    "divide_no_nan", "DivNoNan", "`x / y`, or 0 where y is 0", "1.0, 0.0", "0.0"
)
floordiv = _binary("floordiv", "FloorDiv", "`x // y`", "[7, -7], 2", "[3, -4]")
floormod = _binary("floormod", "FloorMod", "`x % y`, with the sign of y", "[7, -7], 3", "[1, 2]")
pow = _binary("pow", "Pow", "`x ** y`", "[2, 3], 2", "[4, 9]")
maximum = _binary("maximum", "Maximum", "The larger of two", "[1, 5], 3", "[3, 5]")
minimum = _binary("minimum", "Minimum", "The smaller of two", "[1, 5], 3", "[1, 3]")
squared_difference = _binary(
    "squared_difference", "SquaredDifference", "`(x - y) ** 2`", "5, 2", "9"
)
xlogy = _binary("xlogy", "Xlogy", "`x * log(y)`, or 0 where x is 0", "0.0, 0.0", "0.0")
equal = _binary("equal", "Equal", "`x == y`", "[1, 2], 2", "[False, True]")
not_equal = _binary("not_equal", "NotEqual", "`x != y`", "[1, 2], 2", "[True, False]")
less = _binary("less", "Less", "`x < y`", "[1, 2], 2", "[True, False]")
less_equal = _binary("less_equal", "LessEqual", "`x <= y`", "[2, 3], 2", "[True, False]")
greater = _binary("greater", "Greater", "`x > y`", "[2, 3], 2", "[False, True]")
greater_equal = _binary("greater_equal", "GreaterEqual", "`x >= y`", "[1, 2], 2", "[False, True]")
logical_and = _binary("logical_and", "LogicalAnd", "`x and y`", "True, False", "False")
logical_or = _binary("logical_or", "LogicalOr", "`x or y`", "True, False", "True")


@documented(
    "Radians, in the shape that the two broadcast to.",
    y="The second coordinates.",
    x="The first coordinates.",
)
def atan2(y: TensorLike, x: TensorLike) -> Tensor:
    """The angle of each point, from -pi to pi.

    >>> ops.atan2(0.0, 1.0)
    <Tensor float32[] on CPU:0: 0.>
    """
    return run("Atan2", y, x)


@documented("A tensor of that shape.", inputs="A list of tensors of one shape and dtype.")
def add_n(inputs: Sequence[TensorLike]) -> Tensor:
    """The sum of tensors of one shape.

    >>> ops.add_n([[1, 2], [3, 4], [5, 6]])
    <Tensor int32[2] on CPU:0: [ 9, 12]>
    """
    return run("AddN", inputs)


@documented("A tensor of the shape that the two broadcast to.", y="The divisor, of the same dtype.")
def divide(x: TensorLike, y: TensorLike) -> Tensor:
    """`x / y`, which is floating point for integers too.

    >>> ops.divide(1, 2)
    <Tensor float64[] on CPU:0: 0.5>
    """
    result: Tensor = as_tensor(x) / y if hasattr(x, "dtype") else x / as_tensor(y)
    return result


def _real_part(op: str, z: Tensor) -> Tensor:
    return run(op, z, Tout="float32" if z.dtype == "complex64" else "float64")


@documented("A tensor of the input's shape, which is real even if the input is complex.")
def abs(x: TensorLike) -> Tensor:
    """The magnitude of each element.

    >>> ops.abs([-1, 2])
    <Tensor int32[2] on CPU:0: [1, 2]>
    """
    x = as_tensor(x)
    return _real_part("ComplexAbs", x) if x.dtype.is_complex else run("Abs", x)


@documented("A real tensor of the input's shape.")
def real(input: TensorLike) -> Tensor:
    """The real part of each element.

    >>> ops.real(1 + 2j)
    <Tensor float64[] on CPU:0: 1.>
    """
    z = as_tensor(input)
    return _real_part("Real", z) if z.dtype.is_complex else z


@documented("A real tensor of the input's shape.")
def imag(input: TensorLike) -> Tensor:
    """The imaginary part of each element.

    >>> ops.imag(1 + 2j)
    <Tensor float64[] on CPU:0: 2.>
    """
    z = as_tensor(input)
    return _real_part("Imag", z) if z.dtype.is_complex else run("ZerosLike", z)


@documented(SAME_AS_INPUT, clip_value_min="The least value.", clip_value_max="The greatest value.")
def clip_by_value(t: TensorLike, clip_value_min: TensorLike, clip_value_max: TensorLike) -> Tensor:
    """Each element held between two limits.

    >>> ops.clip_by_value([-5, 0, 5], -1, 1)
    <Tensor int32[3] on CPU:0: [-1, 0, 1]>
    """
    return run("Maximum", run("Minimum", t, clip_value_max), clip_value_min)


@documented("A tensor of the input's shape.")
def cast(x: TensorLike, dtype: object) -> Tensor:
    """The elements in another dtype.

    >>> ops.cast([1.75, -1.75], "int32")
    <Tensor int32[2] on CPU:0: [ 1, -1]>
    """
    return run("Cast", x, DstT=dtype)


@documented("A tensor. It gains a last axis if the new dtype is narrower, and loses one if wider.")
def bitcast(input: TensorLike, type: object) -> Tensor:
    """The same bytes read as another dtype.

    >>> ops.bitcast(1.0, "int32")
    <Tensor int32[] on CPU:0: 1065353216>
    """
    return run("Bitcast", input, type=type)


@documented(
    "A tensor of the shape that the three broadcast to, or a row of int64 coordinates for each "
    "true element.",
    condition="Bools.",
    x="The values for where it is true.",
    y="The values for where it is false.",
)
def where(
    condition: TensorLike, x: TensorLike | None = None, y: TensorLike | None = None
) -> Tensor:
    """`x` where the condition holds, else `y`. With the condition alone, where it holds.

    >>> ops.where([True, False], [1, 2], 0)
    <Tensor int32[2] on CPU:0: [1, 0]>
    """
    if (x is None) != (y is None):
        raise OpError("where takes both x and y, or neither")
    return run("Where", condition) if x is None else run("SelectV2", condition, x, y)


@documented(SAME_AS_INPUT, message="What to call it in the error.")
def check_numerics(tensor: TensorLike, message: str) -> Tensor:
    """The tensor, or an error if it holds NaN or infinity.

    >>> ops.check_numerics([1.0], "loss")
    <Tensor float32[1] on CPU:0: [1.]>
    """
    return run("CheckNumerics", tensor, message=message)
