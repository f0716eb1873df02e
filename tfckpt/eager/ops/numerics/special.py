"""The special functions that NumPy lacks, for whole arrays of float32 or float64."""

import math
from collections.abc import Sequence

import numpy as np

from tfckpt.eager.ops.numerics import Array

# Rational minimax fits, highest power first, with a relative error below 3e-8:
# erf(x) / x in x**2 for |x| <= 4, and erfc(x) * exp(x**2) in x for 0 <= x <= 10.5.
_ERF_TOP = (1.98671851e-06, 0.000284565062, 0.00388344653, 0.0531020453, 0.193547875, 1.12837914)
_ERF_BOTTOM = (3.74194714e-05, 0.00118559028, 0.0152074567, 0.115351097, 0.504859893, 1.0)
_ERFC_TOP = (0.0331378819, 0.230841415, 0.735003699, 1.24165066, 1.00000001)
_ERFC_BOTTOM = (0.0587347214, 0.409180609, 1.33171539, 2.40928672, 2.37003044, 1.0)

_SERIES_REACH = 1.5  # In float64, erf's series serves below this and erfc's fraction above.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B2, B4, ... B14
_SHIFT = 12  # Asymptotic series are exact to float64 once their argument is this large.
_ROOT_PI = math.sqrt(math.pi)


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    total = x * coefficients[0]
    for coefficient in coefficients[1:-1]:
        total += coefficient
        total *= x
    total += coefficients[-1]
    return total


def _erf_series(x: Array) -> Array:
    twice_square = 2 * x * x
    total = np.ones_like(x)
    for term in range(28, 0, -1):
        total = 1 + total * twice_square / (2 * term + 1)
    total *= x * np.exp(-x * x) * (2 / _ROOT_PI)
    return total


def _erfc_fraction(x: Array) -> Array:
    tail = x
    for term in range(90, 0, -1):
        tail = x + (term / 2) / tail
    result: Array = np.exp(-x * x) / (tail * _ROOT_PI)
    return result


def erf(x: Array) -> Array:
    if x.dtype == np.float64:
        far = np.sign(x) * (1 - _erfc_fraction(np.abs(x)))
        return np.where(np.abs(x) < _SERIES_REACH, _erf_series(x), far)
    x = x.clip(-4, 4)
    square = x * x
    result = _polynomial(_ERF_TOP, square)
    result *= x
    result /= _polynomial(_ERF_BOTTOM, square)
    return result.clip(-1, 1)


def erfc(x: Array) -> Array:
    size = np.abs(x)
    if x.dtype == np.float64:
        tail = np.where(size < _SERIES_REACH, 1 - _erf_series(size), _erfc_fraction(size))
    else:
        size = size.clip(0, 10.5)
        tail = _polynomial(_ERFC_TOP, size)
        tail /= _polynomial(_ERFC_BOTTOM, size)
        tail *= np.exp(-size * size)
    # erfc(-x) is 2 - erfc(x); arithmetic is several times faster here than np.where.
    result: Array = np.copysign(tail, x)
    result += np.signbit(x) * x.dtype.type(2)
    return result


def _inverse_erfc(tail: Array) -> Array:
    """The x >= 0 with erfc(x) == tail, by Newton's method on the logarithm."""
    x: Array = np.sqrt(-np.log(tail))
    for _ in range(7):
        value = erfc(x)
        x = x + np.log(value / tail) * value * np.exp(x * x) * (_ROOT_PI / 2)
    return np.where(tail == 0, np.inf, x)


def erfinv(y: Array) -> Array:
    wide = y.astype(np.float64)
    x = np.copysign(_inverse_erfc(1 - np.abs(wide)), wide)
    # 1 - y forgets the digits of a tiny y, and one step on erf itself restores them.
    polished = x - (erf(x) - wide) * np.exp(x * x) * (_ROOT_PI / 2)
    return np.where(np.abs(wide) < 0.5, polished, x).astype(y.dtype)


def ndtri(p: Array) -> Array:
    """The quantile of the standard normal distribution."""
    wide = p.astype(np.float64)
    size = _inverse_erfc(2 * np.minimum(wide, 1 - wide)) * math.sqrt(2)
    result: Array = np.copysign(size, wide - 0.5).astype(p.dtype)
    return result


def _is_pole(x: Array) -> Array:
    result: Array = (x <= 0) & (x == np.floor(x))
    return result


def lgamma(x: Array) -> Array:
    wide = x.astype(np.float64)
    positive = np.where(wide < 0.5, 1 - wide, wide)
    z = positive + _SHIFT
    result = (z - 0.5) * np.log(z) - z + math.log(2 * math.pi) / 2
    for k, bernoulli in enumerate(_BERNOULLI, 1):
        result += bernoulli / (2 * k * (2 * k - 1)) / z ** (2 * k - 1)
    for step in range(_SHIFT):
        result -= np.log(positive + step)
    reflected = np.log(np.pi / np.abs(np.sin(np.pi * (wide - np.rint(wide))))) - result
    result = np.where(wide < 0.5, reflected, np.where((wide == 1) | (wide == 2), 0, result))
    return np.where(_is_pole(wide) | np.isinf(wide), np.inf, result).astype(x.dtype)


def digamma(x: Array) -> Array:
    wide = x.astype(np.float64)
    positive = np.where(wide < 0.5, 1 - wide, wide)
    z = positive + _SHIFT
    result = np.log(z) - 0.5 / z
    for k, bernoulli in enumerate(_BERNOULLI, 1):
        result -= bernoulli / (2 * k) / z ** (2 * k)
    for step in range(_SHIFT):
        result -= 1 / (positive + step)
    result = np.where(wide < 0.5, result - np.pi / np.tan(np.pi * (wide - np.rint(wide))), result)
    return np.where(_is_pole(wide), np.nan, result).astype(x.dtype)
