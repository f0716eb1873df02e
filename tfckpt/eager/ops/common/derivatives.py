"""What the gradient rules share. Their inputs may be symbolic, with shapes partly unknown."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfckpt.eager.core import context
from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.tensor import Tensor, static_value, unwrap, wrap
from tfckpt.eager.errors import GradientError
from tfckpt.eager.opdef.registry import Array, Call


def run(name: str, /, *inputs: object, **attrs: Any) -> Tensor:
    """`execute`, for an op with one output."""
    result: Tensor = execute(name, *inputs, **attrs)
    return result


def static_shape(x: Tensor) -> tuple[int, ...] | None:
    shape: Any = x.shape
    return None if shape is None or None in shape else tuple(shape)


def shape_of(x: Tensor, like: Tensor | None = None) -> Tensor:
    """The shape as a tensor: of int32, or of the dtype of `like`."""
    dtype = "int32" if like is None else like.dtype.name
    shape = static_shape(x)
    return run("Shape", x, out_type=dtype) if shape is None else wrap(np.array(shape, dtype))


def rank_of(x: Tensor) -> int:
    if x.shape is None:
        raise GradientError("this gradient needs the rank of a tensor whose rank is unknown")
    return len(x.shape)


def value_of(x: Tensor) -> Array:
    value = static_value(x)
    if value is None and context.current().tracer is None:
        value = unwrap(x)  # It is pending, or on another device.
    if value is None:
        raise GradientError("this gradient needs its axis to be a constant")
    return value


def cast_like(x: Tensor, like: Tensor) -> Tensor:
    return x if x.dtype is like.dtype else run("Cast", x, DstT=like.dtype)


def reshape_like(x: Tensor, like: Tensor) -> Tensor:
    return run("Reshape", x, shape_of(like))


def conj(x: Tensor) -> Tensor:
    return run("Conj", x) if x.dtype.is_complex else x


def where(condition: Tensor, x: object, y: object) -> Tensor:
    return run("SelectV2", condition, x, y)


def equal(x: Tensor, y: object) -> Tensor:
    return run("Equal", x, y)


def sum_to(g: Tensor, x: Tensor) -> Tensor:
    """Undo the broadcasting that took `x` to the shape of `g`."""
    have, want = static_shape(g), static_shape(x)
    if have is None or want is None:
        _, axes = execute("BroadcastGradientArgs", shape_of(g), shape_of(x))
        return reshape_like(run("Sum", g, axes), x)
    if have == want:
        return g
    extra = len(have) - len(want)
    if have[extra:] == want:
        return run("Sum", g, np.arange(extra, dtype=np.int32))
    stretched = [axis for axis, dim in enumerate(want, extra) if dim != have[axis]]
    return reshape_like(run("Sum", g, np.array([*range(extra), *stretched], np.int32)), x)


def linear(transpose: str, *attrs: str) -> Callable[[Call, Tensor], Any]:
    """The rule of an op that is linear in its first input, given the op that is its transpose."""

    def rule(call: Call, g: Tensor) -> Any:
        result = run(transpose, g, *call.inputs[1:], **pick(call, *attrs))
        return (result,) if len(call.inputs) > 1 else result

    return rule


def pick(call: Call, *names: str) -> dict[str, Any]:
    return {name: call.attrs[name] for name in names if name in call.attrs}


def moved_gradient(values: Tensor, g: Tensor, move: Callable[[Tensor], Tensor]) -> Tensor:
    """The gradient of an op that only moves, repeats or drops elements.

    `move` applies the op to the elements' numbers, which shows where each result came from.
    It marks a result that came from elsewhere with -1.
    """
    size = run("Size", values)
    sources = move(reshape_like(run("Range", 0, size, 1), values))
    return reshape_like(run("UnsortedSegmentSum", g, sources, size), values)
