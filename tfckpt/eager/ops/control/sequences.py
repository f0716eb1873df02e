"""What tensor lists and tensor arrays share: tensors by position, some perhaps never written.

They hold `Tensor`s and are built of ordinary ops, so tapes need to know nothing about them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.limits import check_size
from tfckpt.eager.core.operation import MOST_OUTPUTS
from tfckpt.eager.core.tensor import Tensor, unwrap, wrap
from tfckpt.eager.opdef.specs import Shape, are_compatible, as_shape, describe, is_known
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import LimitError


class Element(NamedTuple):
    """What is known of every element."""

    dtype: DType
    shape: Shape

    def narrowed(self, shape: Shape) -> Element:
        if not are_compatible(self.shape, shape):
            raise ValueError(f"the elements are {self}, not {describe(self.dtype, shape)}")
        if shape is None or self.shape is None:
            return Element(self.dtype, self.shape if shape is None else shape)
        pairs = zip(self.shape, shape, strict=True)
        return Element(self.dtype, tuple(b if a is None else a for a, b in pairs))

    def require(self, item: Tensor) -> Tensor:
        if item.dtype is not self.dtype or not are_compatible(self.shape, item.shape):
            raise ValueError(f"the elements are {self}, not {describe(item.dtype, item.shape)}")
        return item

    def zeros(self, *leading: int) -> Tensor:
        """What an element that was never written reads as."""
        if not is_known(self.shape):
            raise ValueError(f"an element was never written, and its shape {self} is not known")
        shape: Any = (*leading, *(self.shape or ()))
        check_size(shape, self.dtype)
        blank = b"" if self.dtype is dtypes.string else 0
        return wrap(np.full(shape, blank, self.dtype.numpy), self.dtype)

    def __str__(self) -> str:
        return describe(self.dtype, self.shape)


def shape_in(tensor: Tensor) -> Shape:
    """A shape given as a tensor, where the scalar -1 is an unknown rank."""
    value = unwrap(tensor)
    return as_shape(value.tolist()) if value.ndim else None


def number_in(tensor: Tensor) -> int:
    return int(unwrap(tensor).item())


def numbers_in(tensor: Tensor) -> list[int]:
    checked_length(unwrap(tensor).size)
    return unwrap(tensor).ravel().tolist()  # type: ignore[no-any-return]


def checked_length(length: int) -> int:
    if length < 0:
        raise ValueError(f"a length cannot be {length}")
    if length > MOST_OUTPUTS:
        raise LimitError(f"a list of {length:,} tensors is past the limit of {MOST_OUTPUTS:,}")
    return length


def checked_index(index: int, length: int) -> int:
    if not 0 <= index < length:
        raise IndexError(f"there is no element {index} among {length}")
    return index


def rows_of(tensor: Tensor) -> list[Tensor]:
    if not tensor.shape or tensor.shape[0] is None:
        raise ValueError("the tensor needs a first axis of a known size")
    return execute("Unpack", tensor, num=tensor.shape[0]) if tensor.shape[0] else []


def pieces_of(tensor: Tensor, lengths: Tensor) -> list[Tensor]:
    count = len(numbers_in(lengths))
    return execute("SplitV", tensor, lengths, 0, num_split=count) if count else []


def item_at(items: Mapping[int, Tensor], index: int, element: Element) -> Tensor:
    if index in items:
        return items[index]
    if not is_known(element.shape):
        for item in items.values():
            element = element.narrowed(item.shape)
    return element.zeros()


def stacked(items: Mapping[int, Tensor], indices: Sequence[int], element: Element) -> Tensor:
    if not indices:
        return element.zeros(0)
    if first := next(([items[index]] for index in indices if index in items), None):
        element = element.narrowed(first[0].shape)
    if is_known(element.shape):
        check_size((len(indices), *element.shape), element.dtype)  # type: ignore[misc]
    blank = None if all(index in items for index in indices) else element.zeros()
    return execute("Pack", [items.get(index, blank) for index in indices])  # type: ignore[no-any-return]


def joined(pieces: list[Tensor], element: Element) -> tuple[Tensor, Tensor]:
    """Pieces joined along their first axis, and the length of each."""
    lengths = wrap(np.array([piece.shape[0] for piece in pieces], np.int64))
    rest = Element(element.dtype, element.shape and element.shape[1:])
    if not pieces:
        return rest.zeros(0), lengths
    check_size((unwrap(lengths).sum(), *pieces[0].shape[1:]), element.dtype)
    return execute("ConcatV2", pieces, 0) if pieces[1:] else pieces[0], lengths
