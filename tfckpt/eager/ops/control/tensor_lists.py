"""The immutable lists of tensors that TF2 loops read from and gather their results in."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tfckpt.eager.core.tensor import Tensor, unwrap, wrap
from tfckpt.eager.opdef.registry import INDEX, define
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
    shape_in,
    stacked,
)
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType

Writes = list[tuple[int, Tensor]]


class TensorList:
    """A list is the start of a log of writes. Later versions share the log, so none is copied."""

    def __init__(self, element: Element, length: int, log: Writes, capacity: int = -1) -> None:
        self.element, self.length, self.capacity = element, checked_length(length), capacity
        self._log, self._logged = log, len(log)
        self._items: dict[int, Tensor] | None = None

    @property
    def items(self) -> dict[int, Tensor]:
        if self._items is None:
            self._items = dict(self._log[: self._logged])
        return self._items

    def written(self, writes: Iterable[tuple[int, Tensor]], length: int) -> Tensor:
        added = [(checked_index(at, length), self.element.require(item)) for at, item in writes]
        is_newest = self._logged == len(self._log) and self._logged <= 2 * length
        log = self._log if is_newest else list(self.items.items())
        log += added
        return wrap(TensorList(self.element, length, log, self.capacity), dtypes.variant)

    def resized(self, length: int) -> Tensor:
        kept = [(index, item) for index, item in self.items.items() if index < length]
        return wrap(TensorList(self.element, length, kept, self.capacity), dtypes.variant)

    def described(self, shape: Tensor, dtype: DType) -> Element:
        if dtype is not self.element.dtype:
            raise TypeError(f"the elements are {self.element.dtype}, not {dtype}")
        return self.element.narrowed(shape_in(shape))


def _list(handle: Tensor) -> TensorList:
    if not isinstance(found := unwrap(handle), TensorList):
        raise ValueError("the variant is not a tensor list")
    return found


def _empty(dtype: DType, shape: Tensor, capacity: int = -1) -> TensorList:
    return TensorList(Element(dtype, shape_in(shape)), 0, [], capacity)


def _op(signature: str, **allowed: Any) -> Callable[[Any], Any]:
    return define(signature, composite=True, **allowed)


@_op(
    "EmptyTensorList(element_shape: shape_type, max_num_elements: int32) -> handle: variant",
    shape_type=INDEX,
)
def _new(shape: Tensor, capacity: Tensor, *, element_dtype: DType) -> Tensor:
    return _empty(element_dtype, shape, number_in(capacity)).resized(0)


@_op(
    "TensorListReserve(element_shape: shape_type, num_elements: int32) -> handle: variant",
    shape_type=INDEX,
)
def _reserve(shape: Tensor, length: Tensor, *, element_dtype: DType) -> Tensor:
    return _empty(element_dtype, shape).resized(number_in(length))


@_op(
    "TensorListFromTensor(tensor: element_dtype, element_shape: shape_type)"
    " -> output_handle: variant",
    shape_type=INDEX,
)
def _from_tensor(tensor: Tensor, shape: Tensor) -> Tensor:
    rows = rows_of(tensor)
    element = Element(tensor.dtype, shape_in(shape))
    element = element if rows else element.narrowed(tensor.shape[1:])
    return TensorList(element, 0, []).written(enumerate(rows), len(rows))


@_op(
    "TensorListSplit(tensor: element_dtype, element_shape: shape_type, lengths: int64)"
    " -> output_handle: variant",
    shape_type=INDEX,
)
def _split(tensor: Tensor, shape: Tensor, lengths: Tensor) -> Tensor:
    pieces = pieces_of(tensor, lengths)
    return _empty(tensor.dtype, shape).written(enumerate(pieces), len(pieces))


def _scattered(target: TensorList, tensor: Tensor, indices: Tensor, length: int) -> Tensor:
    places = numbers_in(indices)
    writes = zip(places, rows_of(tensor), strict=True)
    return target.written(writes, max(length, max(places, default=-1) + 1))


@_op(
    "TensorListScatter(tensor: element_dtype, indices: int32, element_shape: shape_type)"
    " -> output_handle: variant",
    shape_type=INDEX,
)
def _scatter(tensor: Tensor, indices: Tensor, shape: Tensor) -> Tensor:
    return _scattered(_empty(tensor.dtype, shape), tensor, indices, 0)


@_op(
    "TensorListScatterV2(tensor: element_dtype, indices: int32, element_shape: shape_type,"
    " num_elements: int32) -> output_handle: variant",
    shape_type=INDEX,
)
def _scatter_sized(tensor: Tensor, indices: Tensor, shape: Tensor, length: Tensor) -> Tensor:
    if number_in(length) != -1:
        for index in numbers_in(indices):
            checked_index(index, number_in(length))
    return _scattered(_empty(tensor.dtype, shape), tensor, indices, number_in(length))


@_op(
    "TensorListScatterIntoExistingList(input_handle: variant, tensor: element_dtype,"
    " indices: int32) -> output_handle: variant"
)
def _scatter_into(handle: Tensor, tensor: Tensor, indices: Tensor) -> Tensor:
    return _scattered(_list(handle), tensor, indices, _list(handle).length)


@_op(
    "TensorListSetItem(input_handle: variant, index: int32, item: element_dtype)"
    " -> output_handle: variant"
)
def _set_item(
    handle: Tensor, index: Tensor, item: Tensor, *, resize_if_index_out_of_bounds: bool = False
) -> Tensor:
    old, place = _list(handle), number_in(index)
    length = max(old.length, place + 1) if resize_if_index_out_of_bounds else old.length
    return old.written([(place, item)], length)


@_op("TensorListPushBack(input_handle: variant, tensor: element_dtype) -> output_handle: variant")
def _push(handle: Tensor, item: Tensor) -> Tensor:
    old = _list(handle)
    if old.length == old.capacity:
        raise ValueError(f"the list is full, at {old.capacity} elements")
    return old.written([(old.length, item)], old.length + 1)


@_op(
    "TensorListPopBack(input_handle: variant, element_shape: int32)"
    " -> output_handle: variant, tensor: element_dtype"
)
def _pop(handle: Tensor, shape: Tensor, *, element_dtype: DType) -> tuple[Tensor, Tensor]:
    old = _list(handle)
    last = checked_index(old.length - 1, old.length)
    return old.resized(last), item_at(old.items, last, old.described(shape, element_dtype))


@_op("TensorListResize(input_handle: variant, size: int32) -> output_handle: variant")
def _resize(handle: Tensor, length: Tensor) -> Tensor:
    return _list(handle).resized(number_in(length))


@_op(
    "TensorListGetItem(input_handle: variant, index: int32, element_shape: Tshape=int32)"
    " -> item: element_dtype",
    Tshape=INDEX,
)
def _get_item(handle: Tensor, index: Tensor, shape: Tensor, *, element_dtype: DType) -> Tensor:
    source = _list(handle)
    place = checked_index(number_in(index), source.length)
    if place in source.items and element_dtype is source.element.dtype:
        return source.items[place]
    return item_at(source.items, place, source.described(shape, element_dtype))


@_op("TensorListStack(input_handle: variant, element_shape: int32) -> tensor: element_dtype")
def _stack(
    handle: Tensor, shape: Tensor, *, element_dtype: DType, num_elements: int = -1
) -> Tensor:
    source = _list(handle)
    if num_elements not in (-1, source.length):
        raise ValueError(f"the list has {source.length} elements")
    return stacked(source.items, range(source.length), source.described(shape, element_dtype))


@_op(
    "TensorListGather(input_handle: variant, indices: int32, element_shape: int32)"
    " -> values: element_dtype"
)
def _gather(handle: Tensor, indices: Tensor, shape: Tensor, *, element_dtype: DType) -> Tensor:
    source = _list(handle)
    places = [checked_index(index, source.length) for index in numbers_in(indices)]
    return stacked(source.items, places, source.described(shape, element_dtype))


def _concatenated(source: TensorList, shape: Shape, leading: list[int]) -> tuple[Tensor, Tensor]:
    element = source.element.narrowed(shape and (None, *shape[1:]))
    for item in source.items.values():
        element = element.narrowed((None, *item.shape[1:]))

    def blank(index: int) -> Tensor:
        rows = leading[index] if leading else shape[0] if shape else None
        return element.narrowed(element.shape and (rows, *element.shape[1:])).zeros()

    pieces = [source.items[i] if i in source.items else blank(i) for i in range(source.length)]
    return joined(pieces, element)


@_op("TensorListConcat(input_handle: variant) -> tensor: element_dtype, lengths: int64")
def _concat(handle: Tensor, *, element_shape: Shape = None) -> tuple[Tensor, Tensor]:
    return _concatenated(_list(handle), element_shape, [])


@_op(
    "TensorListConcatV2(input_handle: variant, element_shape: shape_type, leading_dims: int64)"
    " -> tensor: element_dtype, lengths: int64",
    shape_type=INDEX,
)
def _concat_v2(handle: Tensor, shape: Tensor, leading: Tensor) -> tuple[Tensor, Tensor]:
    return _concatenated(_list(handle), shape_in(shape), numbers_in(leading))


@_op("TensorListLength(input_handle: variant) -> length: int32")
def _length(handle: Tensor) -> Tensor:
    return wrap(np.array(_list(handle).length, np.int32))


@_op("TensorListElementShape(input_handle: variant) -> element_shape: shape_type", shape_type=INDEX)
def _element_shape(handle: Tensor, *, shape_type: DType) -> Tensor:
    shape = _list(handle).element.shape
    sizes = -1 if shape is None else [-1 if size is None else size for size in shape]
    return wrap(np.array(sizes, shape_type.numpy))
