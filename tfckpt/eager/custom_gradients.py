"""A function with a gradient of its own choosing."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from tfckpt.eager import nest
from tfckpt.eager.conversion import as_tensor
from tfckpt.eager.errors import GradientError
from tfckpt.eager.gradients import record_gradient
from tfckpt.eager.tape import GradientTape


def custom_gradient(function: Callable[..., tuple[Any, Callable[..., Any]]]) -> Callable[..., Any]:
    """Decorate a function that returns its result and the function for its gradient.

        @eager.custom_gradient
        def clip_gradient(x):
            return x, lambda g: eager.ops.clip_by_value(g, -1.0, 1.0)

    The second is given a gradient for each result, and gives one for each positional argument.
    If the first reads trainable variables, the second takes them as `variables` and returns
    `(gradients of the arguments, gradients of the variables)`.
    """
    name = getattr(function, "__name__", "a custom gradient")

    @functools.wraps(function)
    def decorated(*args: Any, **kwargs: Any) -> Any:
        args = nest.map_leaves(as_tensor, args)
        with GradientTape() as spy:
            result, gradient = function(*args, **kwargs)
        variables = list(spy.watched_variables())
        inputs = nest.leaves(args)

        def backward(*upstream: Any) -> list[Any]:
            if not variables:
                return _counted(name, gradient(*upstream), len(inputs))
            if not _takes_variables(gradient):
                raise GradientError(f"{name} reads variables, so its gradient needs `variables=`")
            for_inputs, for_variables = gradient(*upstream, variables=variables)
            counted = _counted(name, for_inputs, len(inputs))
            return counted + _counted(name, for_variables, len(variables))

        # Twins of the results are unknown to the tapes, so the ops inside are passed over.
        result = nest.map_leaves(lambda output: as_tensor(output)._twin(), result)
        handles = [variable.handle for variable in variables]
        record_gradient(name, inputs + handles, nest.leaves(result), backward)
        return result

    return decorated


def _takes_variables(gradient: Callable[..., Any]) -> bool:
    parameters = inspect.signature(gradient).parameters.values()
    return any(each.name == "variables" or each.kind is each.VAR_KEYWORD for each in parameters)


def _counted(name: str, gradients: Any, count: int) -> list[Any]:
    flat = nest.leaves(gradients) if count else []
    if len(flat) != count:
        raise GradientError(f"the gradient of {name} gave {len(flat)} values for {count} inputs")
    return flat
