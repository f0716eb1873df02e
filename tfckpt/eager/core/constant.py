"""`eager.constant`: a tensor of a Python value, on the device of the present scope."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfckpt.eager.core import context
from tfckpt.eager.core.as_tensor import as_tensor
from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.python_values import to_array
from tfckpt.eager.core.tensor import Tensor, wrap
from tfckpt.eager.errors import DTypeError, OpError
from tfckpt.eager.opdef.specs import is_known
from tfckpt_formats import dtypes


def constant(value: Any, dtype: object = None, shape: Sequence[int] | None = None) -> Tensor:
    """Make a tensor on the current device.

    Args:
        value: An array, a tensor, a number, a string, or nested lists. Arrays are copied.
        dtype: Its dtype. By default Python floats become float32, and integers int32.
        shape: A shape to lay the elements out in. A single element fills it.

    Returns:
        The tensor.

    Raises:
        DTypeError: The value is not of that dtype. Use `ops.cast` to change it.
        OpError: The elements do not fit `shape`.

    Example:
        >>> eager.constant([1, 2], "float32")
        <Tensor float32[2] on CPU:0: [1., 2.]>
    """
    wanted = None if dtype is None else dtypes.as_dtype(dtype)
    if type(value) is np.ndarray or type(value) is float or type(value) is int:
        tensor = wrap(*to_array(value, wanted))
    else:
        tensor = as_tensor(value, wanted)
        if wanted is not None and tensor._dtype is not wanted:
            raise DTypeError(f"a {tensor.dtype} tensor is not made {wanted} silently; use cast")
    if shape is not None:
        tensor = _laid_out(tensor, tuple(shape))
    state = context.thread.state
    return tensor if state.device is None or state.tracer else state.device.receive(tensor)


def _laid_out(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """By ops, so that a gradient reaches a tensor that was given."""
    run: Callable[..., Tensor] = execute
    size = math.prod(tensor.shape) if is_known(tensor.shape) else None
    if size == 1:
        return run("Fill", shape, run("Reshape", tensor, []))
    if size not in (None, math.prod(shape)):
        raise OpError(f"a constant of shape {shape} cannot be made of {size} elements")
    return run("Reshape", tensor, shape)
