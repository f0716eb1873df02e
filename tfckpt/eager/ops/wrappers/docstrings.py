"""Completing the wrappers' docstrings, so that each states only what is particular to it."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

from tfckpt.eager.opdef.registry import find

Function = TypeVar("Function", bound=Callable[..., Any])

SAME_AS_INPUT = "A tensor of the input's shape and dtype."
_ANY_TENSOR = "A tensor, variable, array or Python value."
_DTYPE = 'The dtype of the result: a name such as "float32", a `DType` or a NumPy dtype.'
_STEPS = "one number, one for each spatial axis, or one for every axis."

# What a parameter means, unless its function says otherwise.
_USUAL = {
    **dict.fromkeys(("x", "t", "input", "input_", "input_tensor", "tensor", "value"), _ANY_TENSOR),
    **dict.fromkeys(("dtype", "type"), _DTYPE),
    **dict.fromkeys(("output_type", "out_type"), 'The dtype of the result, "int32" or "int64".'),
    "axis": "The axis. A negative one counts from the last.",
    "begin": "The first index along each axis.",
    "data_format": "The order of the axes: N is the batch, C the channels, and the rest is space.",
    "dilations": f"The distance between a filter's taps: {_STEPS}",
    "exclusive": "Whether to leave each element out of its own result.",
    "features": "The activations.",
    "indices": "Integer coordinates, along the last axis. Short ones choose whole slices.",
    "keepdims": "Whether the reduced axes stay, with size 1.",
    "ksize": f"The size of the window: {_STEPS}",
    "logits": "Scores that are not normalized.",
    "mean": "The mean.",
    "padding": '"SAME" or "VALID".',
    "params": "The tensor or variable to take from.",
    "reverse": "Whether to start from the end.",
    "seed": "Names a stream of numbers. Each call draws on from where the last one stopped.",
    "shape": "The size of each axis of the result.",
    "stddev": "The standard deviation.",
    "strides": f"How far the window moves: {_STEPS}",
    "updates": "An element or a slice for each row of `indices`.",
}
_RAISES = [
    "DTypeError: A dtype is not accepted, or two differ. Nothing is promoted.",
    "OpError: A shape or a value does not fit.",
]


def documented(returns: str, /, **meanings: str) -> Callable[[Function], Function]:
    """Put Args, Returns and Raises between a docstring's text and its example."""

    def complete(function: Function) -> Function:
        text, prompt, example = inspect.cleandoc(function.__doc__ or "").partition(">>>")
        known = _USUAL | meanings
        sections = {
            "Args": _wrapped([f"{p}: {known[p]}" for p in inspect.signature(function).parameters]),
            "Returns": textwrap.fill(returns, 88),
            "Raises": _wrapped(_RAISES),
            "Example": prompt + example,
        }
        parts = (f"{title}:\n{textwrap.indent(body, '    ')}" for title, body in sections.items())
        function.__doc__ = "\n\n".join([text.strip(), *parts])
        return function

    return complete


def named(function: Function, name: str, text: str, example: str, result: str) -> Function:
    """Give a name and a docstring to a function that a factory made. `example` is its arguments."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{text}\n\n>>> ops.{name}({example}).numpy().tolist()\n{result}"
    return function


def first_input(op_name: str) -> str:
    """What an op takes as its first input, by its definition."""
    op = find(op_name)
    arg = op.inputs[0]
    kinds = op.allowed.get(arg.type_attr or "", arg.dtype.name if arg.dtype else "")
    return f"{_ANY_TENSOR} Its dtype may be: {', '.join(kinds.split())}." if kinds else _ANY_TENSOR


def _wrapped(entries: list[str]) -> str:
    return "\n".join(textwrap.fill(entry, 88, subsequent_indent="    ") for entry in entries)
