"""Tensors over memory that something else allocated."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfckpt.eager.core.tensor import Tensor, wrap
from tfckpt.eager.errors import DTypeError, OpError
from tfckpt_formats import dtypes


class _Memory:
    """The base of every view of the memory, so it is freed with the last of them."""

    def __init__(
        self, address: int, size: int, lender: object, deallocator: Callable[[], object] | None
    ) -> None:
        self._lender = lender
        self._deallocator = deallocator
        self.__array_interface__ = {
            "version": 3,
            "data": (address, True),
            "shape": (size,),
            "typestr": "|u1",
        }

    def __del__(self) -> None:
        del self._lender  # First, since a memory map cannot be closed while it is lent.
        if self._deallocator is not None:
            self._deallocator()


def from_buffer(
    memory: Any,
    shape: Sequence[int],
    dtype: object,
    *,
    deallocator: Callable[[], object] | None = None,
) -> Tensor:
    """Make a tensor over memory that something else allocated. Nothing is copied or written to.

    Args:
        memory: An object with the buffer protocol, or an address. The elements are in C order.
        shape: The tensor's shape.
        dtype: Its dtype.
        deallocator: Called once, when the tensor and all that share its memory are gone.

    Returns:
        The tensor.

    Raises:
        DTypeError: The dtype has no fixed size.
        OpError: The buffer is too small, or the shape or the address is not valid.

    Example:
        >>> eager.from_buffer(bytes([1, 2, 3, 4]), [2, 2], "uint8")
        <Tensor uint8[2, 2] on CPU:0: [[1, 2], [3, 4]]>
    """
    element = dtypes.as_dtype(dtype)
    if not element.size:
        raise DTypeError(f"{element} has no fixed size, so it cannot lie in foreign memory")
    if min(shape, default=0) < 0:
        raise OpError(f"the shape {tuple(shape)} has a negative size")
    size = math.prod(shape) * element.size
    if isinstance(memory, int):
        address, lender = memory, None
        if address <= 0:
            raise OpError(f"{address} is not an address")
    else:
        lender = np.frombuffer(memory, np.uint8)
        address = lender.ctypes.data
        if lender.size < size:
            raise OpError(f"{element}{list(shape)} takes {size:,} bytes, not {lender.size:,}")
    raw = np.asarray(_Memory(address, size, lender, deallocator))
    return wrap(raw.view(element.numpy).reshape(shape), element)
