"""Derivatives against central differences, along seeded random directions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfckpt.eager.autodiff.forward import ForwardAccumulator
from tfckpt.eager.autodiff.tape import GradientTape
from tfckpt.eager.core import nest
from tfckpt.eager.core.as_tensor import as_tensor
from tfckpt.eager.core.constant import constant
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.core.variables import Variable
from tfckpt.eager.errors import GradientError
from tfckpt.eager.opdef.specs import Array
from tfckpt_formats import dtypes

Function = Callable[..., Any]
Value = Tensor | Variable

_DIRECTIONS = 2
# The step of a difference, the relative tolerance, and the rounding error of one result.
_DOUBLE = (1e-6, 1e-5, 1e-14)
_SINGLE = (3e-3, 1e-2, 5e-7)


def check_gradients(
    function: Function,
    inputs: Any,
    *,
    modes: Sequence[str] = ("reverse", "forward"),
    order: int = 1,
    tolerance: float | None = None,
) -> None:
    """Check the derivatives of `function(*inputs)` against finite differences.

    Args:
        function: Gives a tensor, or several.
        inputs: A list of tensors, variables, arrays or numbers, or just one. Python floats
            become float64.
        modes: "reverse", "forward", or both.
        order: The highest order of derivative to check.
        tolerance: The relative error allowed. By default 1e-5 in float64, and 1e-2 in float32.

    Raises:
        GradientError: A derivative is wrong, or there is nothing to differentiate.

    Example:
        >>> eager.check_gradients(lambda x, w: ops.tanh(x * w), [0.5, 2.0], order=2)
    """
    modes = [modes] if isinstance(modes, str) else modes
    if not modes or not set(modes) <= {"reverse", "forward"} or order < 1:
        raise GradientError(
            f"the modes are 'reverse' and 'forward', and orders start at 1; not {modes}, {order}"
        )
    values = [_as_value(x) for x in (inputs if isinstance(inputs, list | tuple) else [inputs])]
    inexact = [value.dtype for value in values if _is_inexact(value)]
    if not inexact or any(dtype.size < 4 for dtype in inexact):
        raise GradientError("differences need real or complex inputs of at least single precision")
    if not _results(function, values):
        raise GradientError("the function gives no real or complex result, so nothing to check")
    _Checker(values, modes, tolerance).check(function, order, "")


def _as_value(value: Any) -> Value:
    if isinstance(value, Value):
        return value
    tensor = as_tensor(value)
    if tensor.dtype.is_floating and not hasattr(value, "dtype"):
        return as_tensor(value, dtypes.float64)
    return tensor


def _is_inexact(value: Value) -> bool:
    return value.dtype.is_floating or value.dtype.is_complex


def _results(function: Function, values: Sequence[Value]) -> list[Tensor]:
    results = [as_tensor(each) for each in nest.leaves(function(*values)) if each is not None]
    return [result for result in results if _is_inexact(result)]


def _vector(tensors: Sequence[Any]) -> Array:
    return np.concatenate([np.zeros(0, complex), *(np.asarray(each).ravel() for each in tensors)])


def _reverse(function: Function, place: int, weights: list[Tensor]) -> Function:
    def derivative(*values: Value) -> Any:
        with GradientTape() as tape:
            tape.watch(values[place])
            results = _results(function, values)
        return tape.gradient(results, values[place], weights, unconnected_gradients="zero")

    return derivative


def _forward(function: Function, place: int, direction: Tensor) -> Function:
    def derivative(*values: Value) -> Any:
        with ForwardAccumulator(values[place], direction) as accumulator:
            results = _results(function, values)
        return accumulator.jvp(results, unconnected_gradients="zero")

    return derivative


class _Checker:
    def __init__(self, values: list[Value], modes: Sequence[str], tolerance: float | None) -> None:
        self.values = values
        self.modes = modes
        self.tolerance = tolerance
        self.random = np.random.default_rng(0)

    def check(self, function: Function, order: int, within: str) -> None:
        results = _results(function, self.values)
        for place, value in enumerate(self.values):
            if not _is_inexact(value):
                continue
            for _ in range(_DIRECTIONS):
                derivatives = self._compare(function, place, results, within)
            if order > 1:
                for mode, derivative in derivatives.items():
                    where = f" of the {mode}-mode derivative for input {place}{within}"
                    self.check(derivative, order - 1, where)

    def _compare(
        self, function: Function, place: int, results: list[Tensor], within: str
    ) -> dict[str, Function]:
        """Check along one direction, and give the derivatives that were checked."""
        value = self.values[place]
        double = all(t.dtype in (dtypes.float64, dtypes.complex128) for t in [value, *results])
        step, tolerance, rounding = _DOUBLE if double else _SINGLE
        direction = self._like(value)
        ahead, behind = (self._moved(function, place, direction, by) for by in (step, -step))
        slope = (ahead - behind) / (2 * step)
        size = float(np.linalg.norm(slope))
        noise = rounding / step * (1 + float(np.linalg.norm(ahead)))
        allowed = (self.tolerance or tolerance) * size + noise

        derivatives = {}
        for mode in self.modes:
            if mode == "forward":
                derivatives[mode] = _forward(function, place, direction)
                error = float(np.linalg.norm(_vector(derivatives[mode](*self.values)) - slope))
            else:
                weights = [self._like(result) for result in results]
                derivatives[mode] = _reverse(function, place, weights)
                found = np.vdot(_vector([derivatives[mode](*self.values)]), _vector([direction]))
                error = abs(found.real - np.vdot(_vector(weights), slope).real)
            if not error <= allowed:
                raise GradientError(
                    f"the {mode}-mode derivative for input {place}{within} is off by {error:.3g} "
                    f"where differences give a slope of {size:.3g} (allowed: {allowed:.3g})"
                )
        return derivatives

    def _like(self, value: Value) -> Tensor:
        real, imaginary = self.random.standard_normal((2, *value.shape))
        return constant(real + 1j * imaginary if value.dtype.is_complex else real, value.dtype)

    def _moved(self, function: Function, place: int, direction: Tensor, by: float) -> Array:
        """The results with one input moved. A variable is moved in place, and back."""
        value = self.values[place]
        start = as_tensor(value)
        moved = constant(np.asarray(start) + by * np.asarray(direction), value.dtype)
        if isinstance(value, Tensor):
            values = [*self.values[:place], moved, *self.values[place + 1 :]]
            return _vector(_results(function, values))
        try:
            value.assign(moved)
            return _vector(_results(function, self.values))
        finally:
            value.assign(start)
