"""The mutable arrays of tensors in TF1 loops. The `flow` that they pass on only orders the ops."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfckpt.eager.core.tensor import Tensor, unwrap, wrap
from tfckpt.eager.opdef.registry import define
from tfckpt.eager.opdef.specs import Shape
from tfckpt.eager.ops.control.sequences import (
    Element,
    checked_index,
    checked_length,
    item_at,
    joined,
    number_in,
    numbers_in,
    pieces_of,
    rows_of,
    stacked,
)
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType

_FLOW = wrap(np.zeros((), np.float32))


@dataclass(eq=False)
class TensorArray:
    element: Element
    size: int
    grows: bool
    items: dict[int, Tensor] = field(default_factory=dict)

    def write(self, writes: Iterable[tuple[int, Tensor]]) -> Tensor:
        for index, item in writes:
            if self.grows:
                self.size = checked_length(max(self.size, index + 1))
            if checked_index(index, self.size) in self.items:
                raise ValueError(f"element {index} has been written already")
            self.items[index] = self.element.require(item)
        return _FLOW


def _array(handle: Tensor, dtype: DType | None = None) -> TensorArray:
    if not isinstance(found := unwrap(handle), TensorArray):
        raise ValueError("the resource is not a tensor array")
    if dtype is not None and dtype is not found.element.dtype:
        raise TypeError(f"the elements are {found.element.dtype}, not {dtype}")
    return found


def _op(signature: str, ignore: str = "") -> Callable[[Any], Any]:
    return define(signature, composite=True, stateful=True, ignore=ignore)


@_op(
    "TensorArrayV3(size: int32) -> handle: resource, flow: float32",
    ignore="clear_after_read identical_element_shapes tensor_array_name",
)
def _new(
    size: Tensor, *, dtype: DType, element_shape: Shape = None, dynamic_size: bool = False
) -> tuple[Tensor, Tensor]:
    array = TensorArray(
        Element(dtype, element_shape), checked_length(number_in(size)), dynamic_size
    )
    return wrap(array, dtypes.resource), _FLOW


@_op(
    "TensorArrayWriteV3(handle: resource, index: int32, value: T, flow_in: float32)"
    " -> flow_out: float32"
)
def _write(handle: Tensor, index: Tensor, value: Tensor, _: Tensor) -> Tensor:
    return _array(handle).write([(number_in(index), value)])


@_op(
    "TensorArrayScatterV3(handle: resource, indices: int32, value: T, flow_in: float32)"
    " -> flow_out: float32"
)
def _scatter(handle: Tensor, indices: Tensor, value: Tensor, _: Tensor) -> Tensor:
    return _array(handle).write(zip(numbers_in(indices), rows_of(value), strict=True))


@_op(
    "TensorArraySplitV3(handle: resource, value: T, lengths: int64, flow_in: float32)"
    " -> flow_out: float32"
)
def _split(handle: Tensor, value: Tensor, lengths: Tensor, _: Tensor) -> Tensor:
    return _array(handle).write(enumerate(pieces_of(value, lengths)))


@_op("TensorArrayReadV3(handle: resource, index: int32, flow_in: float32) -> value: dtype")
def _read(handle: Tensor, index: Tensor, _: Tensor, *, dtype: DType) -> Tensor:
    array = _array(handle, dtype)
    return item_at(array.items, checked_index(number_in(index), array.size), array.element)


@_op("TensorArrayGatherV3(handle: resource, indices: int32, flow_in: float32) -> value: dtype")
def _gather(
    handle: Tensor, indices: Tensor, _: Tensor, *, dtype: DType, element_shape: Shape = None
) -> Tensor:
    array = _array(handle, dtype)
    places = [checked_index(index, array.size) for index in numbers_in(indices)]
    return stacked(array.items, places, array.element.narrowed(element_shape))


@_op("TensorArrayConcatV3(handle: resource, flow_in: float32) -> value: dtype, lengths: int64")
def _concat(
    handle: Tensor, _: Tensor, *, dtype: DType, element_shape_except0: Shape = None
) -> tuple[Tensor, Tensor]:
    array = _array(handle, dtype)
    pieces = [item_at(array.items, index, array.element) for index in range(array.size)]
    shape = None if element_shape_except0 is None else (None, *element_shape_except0)
    return joined(pieces, array.element.narrowed(shape))


@_op("TensorArraySizeV3(handle: resource, flow_in: float32) -> size: int32")
def _size(handle: Tensor, _: Tensor) -> Tensor:
    return wrap(np.array(_array(handle).size, np.int32))


@_op("TensorArrayCloseV3(handle: resource)")
def _close(handle: Tensor) -> None:
    _array(handle).items.clear()
