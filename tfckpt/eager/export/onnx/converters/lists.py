"""Tensor lists and TensorArrays, which are both a `TensorList` here."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tfckpt.eager.core.tensor import Tensor, unwrap, wrap
from tfckpt.eager.export.onnx.control import Values, conditional, loop
from tfckpt.eager.export.onnx.converters.table import converts
from tfckpt.eager.export.onnx.known_sizes import sizes_in
from tfckpt.eager.export.onnx.layouts import node
from tfckpt.eager.export.onnx.shorthand import (
    arange,
    cast,
    dim,
    filled,
    joined,
    like,
    long,
    scalar,
    segment_count,
    shaped,
    take,
)
from tfckpt.eager.export.onnx.symbols import NoConversion, is_constant
from tfckpt.eager.export.onnx.tensor_lists import UNWRITTEN, TensorList, rows_at, with_zero_row
from tfckpt.eager.opdef.specs import Shape, as_shape, is_known
from tfckpt.eager.ops.common.derivatives import run
from tfckpt.eager.ops.common.shape_rules import join
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType


def _list(value: Tensor) -> TensorList:
    if not isinstance(value, TensorList):
        raise NoConversion("its list comes from elsewhere")
    return value


def _shape_in(shape: Tensor) -> Shape:
    """The scalar -1 is an unknown rank."""
    return as_shape(sizes_in(shape)) if shape.ndim == 1 else None


def _zeros(items: TensorList, *leading: Tensor) -> Tensor:
    sizes = [size or 0 for size in items.element_shape or ()]
    return filled(joined(*leading, sizes), 0, items.element_dtype)


@converts("TensorListReserve")
def _reserve(shape: Tensor, length: Tensor, *, element_dtype: DType) -> TensorList:
    return TensorList(element_dtype, _shape_in(shape), length)


@converts("EmptyTensorList")
def _empty(shape: Tensor, _: Tensor, *, element_dtype: DType) -> TensorList:
    return TensorList(element_dtype, _shape_in(shape), long(0))


@converts("TensorListFromTensor")
def _from_tensor(rows: Tensor, shape: Tensor) -> TensorList:
    return TensorList(rows.dtype, _shape_in(shape), long(0)).of_rows(rows)


def _written(items: TensorList, count: Tensor, write: Callable[..., TensorList]) -> TensorList:
    """After `write(items, turn)` for each turn."""

    def step(values: Values) -> Values:
        return write(*values), values[1] + 1

    return _list(loop([items, long(0)], lambda values: values[1] < count, step)[0])


@converts("TensorListScatterIntoExistingList")
def _scatter_into(handle: Tensor, rows: Tensor, indices: Tensor) -> TensorList:
    items = _list(handle)
    items = items.resized(run("Maximum", items.length, segment_count(indices)))
    if items.is_blank:
        return items.of_rows(rows, indices)
    return _written(
        items,
        dim(rows, 0),
        lambda items, turn: items.with_item(indices[turn], rows[turn], grows=False),
    )


@converts("TensorListScatter", "TensorListScatterV2")
def _scatter(rows: Tensor, indices: Tensor, shape: Tensor, *length: Tensor) -> TensorList:
    least = run("Maximum", *length, 0) if length else long(0)
    return _scatter_into(TensorList(rows.dtype, _shape_in(shape), least), rows, indices)


def _split_into(items: TensorList, x: Tensor, lengths: Tensor) -> TensorList:
    stops = run("Cumsum", lengths, 0)

    def write(items: TensorList, turn: Tensor) -> TensorList:
        return items.with_item(turn, x[stops[turn] - lengths[turn] : stops[turn]], grows=True)

    return _written(items, dim(lengths, 0), write)


@converts("TensorListSplit")
def _split(x: Tensor, shape: Tensor, lengths: Tensor) -> TensorList:
    return _split_into(TensorList(x.dtype, _shape_in(shape), long(0)), x, lengths)


@converts("TensorListSetItem")
def _set_item(handle: Tensor, index: Tensor, item: Tensor, **attrs: Any) -> TensorList:
    return _list(handle).with_item(index, item, attrs["resize_if_index_out_of_bounds"])


@converts("TensorListPushBack")
def _push(handle: Tensor, item: Tensor) -> TensorList:
    return _list(handle).with_item(_list(handle).length, item, grows=True)


@converts("TensorListPopBack")
def _pop(handle: Tensor, _: Tensor) -> list[Tensor]:
    last = _list(handle).length - 1
    return [_list(handle).resized(last), _get_item(handle, last)]


converts("TensorListResize")(lambda handle, length: _list(handle).resized(length))
converts("TensorListLength")(lambda handle: cast(_list(handle).length, dtypes.int32))


@converts("TensorListElementShape")
def _element_shape(handle: Tensor, *, shape_type: DType) -> Tensor:
    shape = _list(handle).declared
    return like(-1 if shape is None else [-1 if n is None else n for n in shape], shape_type)


@converts("TensorListGetItem")
def _get_item(handle: Tensor, index: Tensor, *_: Tensor) -> Tensor:
    items = _list(handle)
    place = take(items.places, scalar(index))
    if items.rows is not None and items.is_from_tensor:
        return shaped(take(items.rows, place), items.element_shape)

    def logged(at: Tensor) -> Tensor:
        return shaped(node("SequenceAt", items.log, at), items.element_shape)

    def unwritten() -> Values:
        is_told = is_known(items.element_shape) or not items.written
        return [_zeros(items) if is_told else run("ZerosLike", logged(long(0)))]

    item: Tensor = conditional(place == UNWRITTEN, unwritten, lambda: [logged(place)])[0]
    return item


def _stacked(items: TensorList, places: Tensor) -> Tensor:
    def gathered() -> Values:
        if (rows := items.rows) is None:
            rows = node("ConcatFromSequence", items.log, axis=0, new_axis=1)
            rows = with_zero_row(shaped(rows, join((None,), items.element_shape)))
        return [rows_at(rows, places)]

    if items.is_from_tensor:
        [result] = gathered()
    else:
        [result] = conditional(items.count > 0, gathered, lambda: [_zeros(items, dim(places, 0))])
    return shaped(result, join(places.shape, items.element_shape))


@converts("TensorListStack")
def _stack(handle: Tensor, *_: Tensor) -> Tensor:
    return _stacked(_list(handle), _list(handle).places)


@converts("TensorListGather")
def _gather(handle: Tensor, indices: Tensor, *_: Tensor) -> Tensor:
    return _stacked(_list(handle), take(_list(handle).places, indices))


@converts("TensorListConcat", "TensorListConcatV2")
def _concat(handle: Tensor, *options: Tensor) -> list[Tensor]:
    items = _list(handle)
    if options and options[1].shape != (0,):
        raise NoConversion("sizes for unwritten elements are not covered")
    rest = items.element_shape and items.element_shape[1:]

    def collect(values: Values) -> Values:
        turn, pieces, lengths = values
        piece = _get_item(items, turn)
        return turn + 1, node("SequenceInsert", pieces, piece), joined(lengths, dim(piece, 0))

    def some() -> Values:
        start = [long(0), items.first.log, long([])]
        _, pieces, lengths = loop(start, lambda values: values[0] < items.length, collect)
        return node("ConcatFromSequence", pieces, axis=0), lengths

    def none() -> Values:
        return filled(joined(0, [n or 0 for n in rest or ()]), 0, items.element_dtype), long([])

    whole, lengths = conditional(items.length > 0, some, none)
    return [shaped(whole, join((None,), rest)), shaped(lengths, (None,))]


class _Array(NamedTuple):
    """What a TensorArray's handle refers to. The contents travel as its `flow`."""

    first: TensorList
    grows: bool


def _contents(handle: Tensor, flow: Tensor) -> TensorList:
    return flow if isinstance(flow, TensorList) else _array(handle).first


def _array(handle: Tensor) -> _Array:
    if not (is_constant(handle) and isinstance(array := unwrap(handle), _Array)):
        raise NoConversion("its TensorArray comes from elsewhere")
    return array


@converts("TensorArrayV3")
def _new_array(
    size: Tensor, *, dtype: DType, element_shape: Shape, dynamic_size: bool
) -> list[Tensor]:
    first = TensorList(dtype, element_shape, size).as_flow()
    return [wrap(_Array(first, dynamic_size), dtypes.resource), first]


@converts("TensorArrayWriteV3")
def _write(handle: Tensor, index: Tensor, value: Tensor, flow: Tensor) -> Tensor:
    return _contents(handle, flow).with_item(index, value, _array(handle).grows)


@converts("TensorArrayScatterV3")
def _scatter_array(handle: Tensor, indices: Tensor, rows: Tensor, flow: Tensor) -> Tensor:
    return _scatter_into(_contents(handle, flow), rows, indices)


_ARRAY_OPS: dict[str, Callable[..., Any]] = {
    "Split": lambda handle, x, lengths, flow: _split_into(_contents(handle, flow), x, lengths),
    "Read": lambda handle, index, flow: _get_item(_contents(handle, flow), index),
    "Gather": lambda handle, indices, flow: _gather(_contents(handle, flow), indices),
    "Concat": lambda handle, flow: _concat(_contents(handle, flow)),
    "Size": lambda handle, flow: cast(_contents(handle, flow).length, dtypes.int32),
    "Close": lambda handle: None,
}
for _verb, _convert in _ARRAY_OPS.items():
    converts(f"TensorArray{_verb}V3")(_convert)

# Only graphs have these, so they are not registered.
OLD_ARRAY_OPS: dict[str, Callable[..., Tensor]] = {
    "TensorArrayUnpack": lambda handle, rows, flow: _scatter_array(
        handle, arange(dim(rows, 0)), rows, flow
    ),
    "TensorArrayPack": lambda handle, flow: _stack(_contents(handle, flow)),
}
