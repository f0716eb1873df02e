"""Functions that work element by element, as in `tf.math`."""

from collections.abc import Sequence
from typing import Protocol

from tfckpt.eager.core.as_tensor import as_tensor
from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.errors import OpError
from tfckpt.eager.ops.common.derivatives import run
from tfckpt.eager.ops.wrappers import TensorLike


class _Unary(Protocol):
    def __call__(self, x: TensorLike) -> Tensor: ...


class _Binary(Protocol):
    def __call__(self, x: TensorLike, y: TensorLike) -> Tensor: ...


def _unary(name: str, op: str) -> _Unary:
    def function(x: TensorLike) -> Tensor:
        result: Tensor = execute(op, x)
        return result

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"TensorFlow's {op} of each element: `ops.{name}(x)`."
    return function


def _binary(name: str, op: str) -> _Binary:
    def function(x: TensorLike, y: TensorLike) -> Tensor:
        result: Tensor = execute(op, x, y)
        return result

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"TensorFlow's {op} of two tensors that broadcast: `ops.{name}(x, y)`."
    return function


negative = _unary("negative", "Neg")
sign = _unary("sign", "Sign")
square = _unary("square", "Square")
sqrt = _unary("sqrt", "Sqrt")
rsqrt = _unary("rsqrt", "Rsqrt")
reciprocal = _unary("reciprocal", "Reciprocal")
exp = _unary("exp", "Exp")
expm1 = _unary("expm1", "Expm1")
log = _unary("log", "Log")
log1p = _unary("log1p", "Log1p")
sin = _unary("sin", "Sin")
cos = _unary("cos", "Cos")
tan = _unary("tan", "Tan")
asin = _unary("asin", "Asin")
acos = _unary("acos", "Acos")
atan = _unary("atan", "Atan")
sinh = _unary("sinh", "Sinh")
cosh = _unary("cosh", "Cosh")
tanh = _unary("tanh", "Tanh")
asinh = _unary("asinh", "Asinh")
acosh = _unary("acosh", "Acosh")
atanh = _unary("atanh", "Atanh")
sigmoid = _unary("sigmoid", "Sigmoid")
erf = _unary("erf", "Erf")
erfc = _unary("erfc", "Erfc")
erfinv = _unary("erfinv", "Erfinv")
lgamma = _unary("lgamma", "Lgamma")
floor = _unary("floor", "Floor")
ceil = _unary("ceil", "Ceil")
round = _unary("round", "Round")
is_nan = _unary("is_nan", "IsNan")
is_inf = _unary("is_inf", "IsInf")
is_finite = _unary("is_finite", "IsFinite")
logical_not = _unary("logical_not", "LogicalNot")

add = _binary("add", "AddV2")
subtract = _binary("subtract", "Sub")
multiply = _binary("multiply", "Mul")
divide_no_nan = _binary("divide_no_nan", "DivNoNan")
floordiv = _binary("floordiv", "FloorDiv")
floormod = _binary("floormod", "FloorMod")
pow = _binary("pow", "Pow")
maximum = _binary("maximum", "Maximum")
minimum = _binary("minimum", "Minimum")
squared_difference = _binary("squared_difference", "SquaredDifference")
xlogy = _binary("xlogy", "Xlogy")
equal = _binary("equal", "Equal")
not_equal = _binary("not_equal", "NotEqual")
less = _binary("less", "Less")
less_equal = _binary("less_equal", "LessEqual")
greater = _binary("greater", "Greater")
greater_equal = _binary("greater_equal", "GreaterEqual")
logical_and = _binary("logical_and", "LogicalAnd")
logical_or = _binary("logical_or", "LogicalOr")


def atan2(y: TensorLike, x: TensorLike) -> Tensor:
    """The angle of each point, from -pi to pi: `ops.atan2(y, x)`."""
    return run("Atan2", y, x)


def add_n(inputs: Sequence[TensorLike]) -> Tensor:
    """The sum of tensors of one shape: `ops.add_n([a, b, c])`."""
    return run("AddN", inputs)


def divide(x: TensorLike, y: TensorLike) -> Tensor:
    """`x / y`, which is floating point for integers too: `ops.divide(1, 2)`."""
    result: Tensor = as_tensor(x) / y if hasattr(x, "dtype") else x / as_tensor(y)
    return result


def _real_part(op: str, z: Tensor) -> Tensor:
    return run(op, z, Tout="float32" if z.dtype == "complex64" else "float64")


def abs(x: TensorLike) -> Tensor:
    """The magnitude of each element: `ops.abs(x)`."""
    x = as_tensor(x)
    return _real_part("ComplexAbs", x) if x.dtype.is_complex else run("Abs", x)


def real(input: TensorLike) -> Tensor:
    """The real part of each element: `ops.real(z)`."""
    z = as_tensor(input)
    return _real_part("Real", z) if z.dtype.is_complex else z


def imag(input: TensorLike) -> Tensor:
    """The imaginary part of each element: `ops.imag(z)`."""
    z = as_tensor(input)
    return _real_part("Imag", z) if z.dtype.is_complex else run("ZerosLike", z)


def clip_by_value(t: TensorLike, clip_value_min: TensorLike, clip_value_max: TensorLike) -> Tensor:
    """Each element held between two limits: `ops.clip_by_value(x, -1, 1)`."""
    return run("Maximum", run("Minimum", t, clip_value_max), clip_value_min)


def cast(x: TensorLike, dtype: object) -> Tensor:
    """The elements in another dtype: `ops.cast(x, "float32")`."""
    return run("Cast", x, DstT=dtype)


def bitcast(input: TensorLike, type: object) -> Tensor:
    """The same bytes read as another dtype: `ops.bitcast(x, "int32")`."""
    return run("Bitcast", input, type=type)


def where(
    condition: TensorLike, x: TensorLike | None = None, y: TensorLike | None = None
) -> Tensor:
    """`x` where the condition holds, else `y`: `ops.where(x > 0, x, 0)`. Alone, its indices."""
    if (x is None) != (y is None):
        raise OpError("where takes both x and y, or neither")
    return run("Where", condition) if x is None else run("SelectV2", condition, x, y)


def check_numerics(tensor: TensorLike, message: str) -> Tensor:
    """The tensor, or an error if it holds NaN or infinity: `ops.check_numerics(loss, "loss")`."""
    return run("CheckNumerics", tensor, message=message)
