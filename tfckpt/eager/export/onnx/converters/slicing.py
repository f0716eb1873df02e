"""Cutting tensors apart, joining, padding and repeating them."""

from typing import Any

import numpy as np

from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.tensor import Tensor, unwrap
from tfckpt.eager.export.onnx.converters.table import converts
from tfckpt.eager.export.onnx.known_sizes import sizes_in
from tfckpt.eager.export.onnx.layouts import node, nodes, transposed
from tfckpt.eager.export.onnx.shorthand import (
    END,
    arange,
    axis_in,
    constant,
    dim,
    dims,
    distinct_axes,
    filled,
    flat,
    joined,
    long,
    rank_of,
    reshape,
    scattered,
    shaped,
    size_of,
    take,
    true_at,
    where,
)
from tfckpt.eager.export.onnx.symbols import NoConversion, is_constant
from tfckpt.eager.opdef.specs import as_shape
from tfckpt.eager.ops.common.derivatives import run
from tfckpt.eager.ops.common.shape_rules import product, total
from tfckpt_formats import dtypes

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def _sliced(x: Tensor, spans: dict[int, tuple[Any, Any, Any]]) -> Tensor:
    """`spans` has a start, a stop and a step for some axes."""
    if not spans:
        return x
    starts, stops, steps = (joined(*column) for column in zip(*spans.values(), strict=True))
    result = node("Slice", x, starts, stops, list(spans), steps)
    if x.shape is None:
        return result
    shape = list(x.shape)
    for axis, span in spans.items():
        bounds = [sizes_in(long(each)) or (None,) for each in span]
        known = shape[axis] is not None and (None,) not in bounds
        shape[axis] = len(range(shape[axis])[slice(*(n for (n,) in bounds))]) if known else None
    return shaped(result, tuple(shape))


@converts("StridedSlice")
def _strided_slice(x: Tensor, begin: Tensor, end: Tensor, strides: Tensor, **attrs: Any) -> Tensor:
    count = size_of(strides, 0, "the number of indices")
    flags = [[attrs[mask] >> place & 1 for mask in _MASKS] for place in range(count)]
    ellipsis = next((place for place in range(count) if flags[place][2]), count)
    spans: dict[int, tuple[Any, Any, Any]] = {}
    picks: list[tuple[int, Tensor]] = []
    added: list[int] = []
    # Axes after an ellipsis are counted from the end, so the rank need not be known.
    for places, axis, way in ((range(ellipsis), 0, 1), (range(count - 1, ellipsis, -1), -1, -1)):
        output_axis = axis
        for place in places:
            from_start, to_end, _, is_new, is_picked = flags[place]
            if is_new:
                added.append(output_axis)
            elif is_picked:
                picks.append((axis, begin[place]))
            else:
                step = long(strides[place])
                start = where(step > 0, long(0), long(-1)) if from_start else begin[place]
                stop = where(step > 0, long(END), long(-END)) if to_end else end[place]
                if not (from_start and to_end and sizes_in(step) == (1,)):
                    spans[axis] = start, stop, step
            axis += 0 if is_new else way
            output_axis += 0 if is_picked and not is_new else way
    x = _sliced(x, spans)
    for axis, index in reversed(picks):
        x = node("Gather", x, long(index), axis=axis)
    return node("Unsqueeze", x, added) if added else x


@converts("TensorStridedSliceUpdate")
def _update_slice(x: Tensor, *inputs: Tensor, **attrs: Any) -> Tensor:
    *bounds, value = inputs
    numbers = reshape(arange(run("Size", x)), dims(x))
    places = run("StridedSlice", numbers, *bounds, **{mask: attrs[mask] for mask in _MASKS})
    updates = run("BroadcastTo", value, dims(places))
    return reshape(scattered(flat(x), places, updates, "none"), dims(x))


@converts("StridedSliceGrad")
def _spread_slice(shape: Tensor, *inputs: Tensor, **attrs: Any) -> Tensor:
    return _update_slice(filled(long(shape), 0, inputs[-1].dtype), *inputs, **attrs)


@converts("Slice")
def _slice(x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    begin, size = long(begin), long(size)
    starts, lengths = sizes_in(begin), sizes_in(size)
    if starts is None or lengths is None:
        return node("Slice", x, begin, where(size < 0, END, begin + size))
    spans = {
        axis: (begin[axis], where(size[axis] < 0, END, begin[axis] + size[axis]), 1)
        for axis, span in enumerate(zip(starts, lengths, strict=True))
        if span != (0, -1)
    }
    return shaped(_sliced(x, spans), as_shape(lengths))


@converts("ConcatV2")
def _concat(values: list[Tensor], axis: Tensor) -> Tensor:
    values = [flat(x) if x.ndim == 0 else x for x in values]  # Old graphs join scalars.
    along = distinct_axes([axis_in(axis)], values[0])[0]
    values = [x for x in values if x.shape is None or x.shape[along] != 0] or values[:1]
    return node("Concat", *values, axis=along) if values[1:] else values[0]


converts("Concat")(lambda axis, values: _concat(values, axis))


@converts("ConcatOffset")
def _concat_offsets(axis: Tensor, shapes: list[Tensor]) -> list[Tensor]:
    rank = dim(shapes[0], 0)
    offsets = run("Cumsum", run("Pack", shapes), 0, exclusive=True)
    return [*where(arange(rank) == long(axis) % rank, offsets, 0)]


@converts("Pack")
def _pack(values: list[Tensor], *, axis: int) -> Tensor:
    return run("ConcatV2", [run("ExpandDims", x, axis) for x in values], axis)


@converts("Unpack")
def _unpack(x: Tensor, *, num: int, axis: int) -> list[Tensor]:
    pieces = execute("Split", axis, x, num_split=num) if num else []
    return [run("Squeeze", piece, squeeze_dims=[axis]) for piece in pieces]


@converts("Split")
def _split(axis: Tensor, x: Tensor, *, num_split: int) -> list[Tensor]:
    length = run("Div", dim(x, axis_in(axis)), num_split)
    return _split_by_sizes(x, run("Fill", [num_split], length), axis, num_split=num_split)


@converts("SplitV")
def _split_by_sizes(x: Tensor, sizes: Tensor, axis: Tensor, *, num_split: int) -> list[Tensor]:
    if num_split == 1:
        return [x]
    along, sizes = axis_in(axis), long(sizes)
    if not is_constant(sizes) or -1 in constant(sizes, "the sizes"):
        sizes = where(sizes < 0, dim(x, along) - run("Sum", sizes, 0) - 1, sizes)
    return nodes("Split", num_split, x, sizes, axis=along)


@converts("Pad", "PadV2")
def _pad(x: Tensor, paddings: Tensor, value: Tensor | None = None) -> Tensor:
    return _padded(x, paddings, value, "constant")


def _padded(x: Tensor, paddings: Tensor, value: Tensor | None, mode: str) -> Tensor:
    if is_constant(paddings) and not np.any(unwrap(paddings)):
        return x
    if x.dtype is dtypes.string:
        raise NoConversion("onnxruntime does not pad strings")
    amounts = joined(paddings[:, 0], paddings[:, 1])
    if x.shape is None:
        return node("Pad", x, amounts, value, mode=mode)
    padded = node("Pad", x, amounts, value, list(range(len(x.shape))), mode=mode)
    sides = sizes_in(paddings) or (None,) * 2 * len(x.shape)
    sums = zip(x.shape, sides[::2], sides[1::2], strict=True)
    return shaped(padded, tuple(map(total, sums)))


@converts("MirrorPad")
def _mirror(x: Tensor, paddings: Tensor, *, mode: str) -> Tensor:
    if mode == "REFLECT":
        return _padded(x, paddings, None, "reflect")
    paddings = long(paddings)
    for axis in range(size_of(paddings, 0, "the rank")):
        if sizes_in(paddings[axis]) != (0, 0):
            size = dim(x, axis)
            places = run("Range", -paddings[axis, 0], size + paddings[axis, 1], 1)
            places = where(places < 0, -1 - places, places)
            x = take(x, run("Minimum", places, 2 * size - 1 - places), axis)
    return x


@converts("Tile")
def _tile(x: Tensor, multiples: Tensor) -> Tensor:
    tiled, counts = node("Tile", x, long(multiples)), sizes_in(multiples)
    if x.shape is None or counts is None:
        return tiled
    return shaped(tiled, tuple(map(product, zip(x.shape, counts, strict=True))))


@converts("ReverseV2")
def _reverse(x: Tensor, axes: Tensor) -> Tensor:
    return _sliced(x, dict.fromkeys(constant(flat(axes), "the axes"), (-1, -END, -1)))


converts("Reverse")(lambda x, flags: _reverse(x, true_at(flags)))


@converts("ReverseSequence")
def _reverse_sequence(x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int) -> Tensor:
    rank = rank_of(x)
    order = list(dict.fromkeys([batch_dim % rank, seq_dim % rank, *range(rank)]))
    lengths = run("Minimum", run("Maximum", long(lengths), 1), dim(x, seq_dim))
    result = node("ReverseSequence", transposed(x, order), lengths, batch_axis=0, time_axis=1)
    return transposed(result, np.argsort(order).tolist())


@converts("Roll")
def _roll(x: Tensor, shifts: Tensor, axes: Tensor) -> Tensor:
    for place, axis in enumerate(constant(flat(axes), "the axes")):
        size = dim(x, axis)
        x = take(x, (arange(size) - long(flat(shifts)[place])) % run("Maximum", size, 1), axis)
    return x
