"""A function with a gradient of its own choosing."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np

from tfckpt.eager.autodiff.tape import GradientTape
from tfckpt.eager.core import nest
from tfckpt.eager.core.as_tensor import as_tensor
from tfckpt.eager.core.operators import Operators
from tfckpt.eager.core.recorded_step import record_gradient
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.errors import GradientError


def custom_gradient(function: Callable[..., tuple[Any, Callable[..., Any]]]) -> Callable[..., Any]:
    """Decorate a function that returns its result and the function for its gradient.

    Args:
        function: Returns `(result, gradient)`. `gradient` is given a gradient for each result,
            and gives one for each positional tensor. If `function` reads trainable variables,
            `gradient` takes them as `variables`, and returns `(gradients of the arguments,
            gradients of the variables)`.

    Returns:
        A function of the same arguments that gives only the result.

    Raises:
        GradientError: On use, if either function returns something else than that.

    Example:
        >>> @eager.custom_gradient
        ... def clip_gradient(x):
        ...     return x, lambda g: ops.clip_by_value(g, -1.0, 1.0)
        >>> x = eager.Variable(3.0)
        >>> with eager.GradientTape() as tape:
        ...     y = 100 * clip_gradient(x)
        >>> float(tape.gradient(y, x))
        1.0
    """
    name = getattr(function, "__name__", "a custom gradient")

    @functools.wraps(function)
    def decorated(*args: Any, **kwargs: Any) -> Any:
        args = nest.map_leaves(_read, args)
        with GradientTape() as spy:
            returned = function(*args, **kwargs)
        pair = isinstance(returned, tuple | list) and len(returned) == 2
        if not (pair and callable(returned[1])):
            raise GradientError(f"{name} must return its result and a function for its gradient")
        result, gradient = returned
        variables = list(spy.watched_variables())
        given = nest.leaves(args)
        inputs = [each for each in given if isinstance(each, Tensor)]

        def backward(*upstream: Any) -> list[Any]:
            if not variables:
                return _for_tensors(name, gradient(*upstream), given)
            if not _takes_variables(gradient):
                raise GradientError(f"{name} reads variables, so its gradient needs `variables=`")
            for_inputs, for_variables = gradient(*upstream, variables=variables)
            counted = _for_tensors(name, for_inputs, given)
            return counted + _counted(name, for_variables, len(variables))

        # Twins of the results are unknown to the tapes, so the ops inside are passed over.
        result = nest.map_leaves(lambda output: as_tensor(output)._twin(), result)
        handles = [variable.handle for variable in variables]
        record_gradient(name, inputs + handles, nest.leaves(result), backward)
        return result

    return decorated


def _read(argument: Any) -> Any:
    """Numbers stay as they are, to follow the tensors beside them; so does a method's `self`."""
    return as_tensor(argument) if isinstance(argument, Operators | np.ndarray) else argument


def _for_tensors(name: str, gradients: Any, arguments: list[Any]) -> list[Any]:
    """Other arguments may have an item each in `gradients`, as in TensorFlow, or none."""
    flat = nest.leaves(gradients)
    tensors = sum(isinstance(each, Tensor) for each in arguments)
    numeric = [each for each in arguments if isinstance(each, Tensor | Number)]
    for answered in (arguments, numeric):
        if len(flat) == len(answered):
            return [g for g, each in zip(flat, answered, strict=True) if isinstance(each, Tensor)]
    return _counted(name, gradients, tensors)


def _takes_variables(gradient: Callable[..., Any]) -> bool:
    parameters = inspect.signature(gradient).parameters.values()
    return any(each.name == "variables" or each.kind is each.VAR_KEYWORD for each in parameters)


def _counted(name: str, gradients: Any, count: int) -> list[Any]:
    flat = nest.leaves(gradients) if count else []
    if len(flat) != count:
        raise GradientError(f"the gradient of {name} gave {len(flat)} values for {count} inputs")
    return flat
