"""What is known about a tensor before it is computed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType

Array = np.ndarray[Any, np.dtype[Any]]
Shape = tuple[int | None, ...] | None  # None is an unknown size, or an unknown rank.


@dataclass(frozen=True, init=False)
class TensorSpec:
    """What is known about a tensor before it is computed.

    Args:
        shape: The sizes, with None or -1 for an unknown one. None alone is an unknown rank.
        dtype: A name such as "int32", a `DType` or a NumPy dtype.
        value: The elements, if they are constant.

    Attributes:
        rank: The number of axes, or None.

    Example:
        >>> eager.TensorSpec([-1, 4], "int32").shape
        (None, 4)
    """

    shape: Shape
    dtype: DType
    value: Array | None = field(compare=False, repr=False)  # The elements, if they are constant.

    def __init__(
        self,
        shape: Sequence[int | None] | None,
        dtype: object = dtypes.float32,
        value: Array | None = None,
    ) -> None:
        object.__setattr__(self, "shape", as_shape(shape))
        object.__setattr__(self, "dtype", dtypes.as_dtype(dtype))
        object.__setattr__(self, "value", value)

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)


def as_shape(sizes: Sequence[int | None] | None) -> Shape:
    """A shape in its one spelling. TensorFlow writes an unknown size as -1."""
    if sizes is None:
        return None
    return tuple([None if size is None or size < 0 else int(size) for size in sizes])


def is_known(shape: Shape) -> bool:
    return shape is not None and None not in shape


def are_compatible(first: Shape, second: Shape) -> bool:
    """Whether one tensor could have both shapes."""
    if first is None or second is None or first == second:
        return True
    if len(first) != len(second):
        return False
    return all(a is None or b is None or a == b for a, b in zip(first, second, strict=True))


def describe(dtype: DType, shape: Shape) -> str:
    """A dtype and shape for a message: `float32[?, 4]`."""
    if shape is None:
        return f"{dtype}[...]"
    return f"{dtype}[{', '.join('?' if size is None else str(size) for size in shape)}]"


def same_shape(first: TensorSpec, *_: object) -> Shape:
    """The shape rule of an op whose output is shaped like its first input."""
    return first.shape


def scalar_shape(*_: object) -> Shape:
    """The shape rule of an op whose output is a scalar."""
    return ()
