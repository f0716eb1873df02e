"""TFLite's sparse tensors. Axes may be cut into blocks, and each level is dense or compressed.

    Sparsity   0 the order of the levels | 1 the axis that each block axis cuts | 2 levels
    Level      0 is compressed | 1 dense size | 2, 3 segments | 4, 5 indices

Segments and indices are as a CSR matrix's. Each is a type, and a table around a vector of it.
"""

from math import prod

import numpy as np

from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.interchange.common.strided import strides_of
from tfckpt_formats.interchange.tflite.flatbuffer import Table

_ORDER, _BLOCK_MAP, _LEVELS = 0, 1, 2
_IS_COMPRESSED, _DENSE_SIZE, _SEGMENTS, _INDICES = 0, 1, 2, 4
_INDEX_TYPES = {1: "<i4", 2: "<u2", 3: "u1"}
_UNFIT = "its sparse indices do not fit its shape"


def places_of_values(sparsity: Table, shape: Shape) -> Array:
    """Where each stored value lies in the flattened tensor."""
    order, cut_axes = sparsity.axes(_ORDER), sparsity.axes(_BLOCK_MAP)
    listed = sparsity.vector(_LEVELS)
    if sorted(order) != list(range(len(shape) + len(cut_axes))) or listed.length != len(order):
        raise MalformedError(_UNFIT)
    levels = dict(zip(order, listed.tables(), strict=True))
    sizes, strides = list(shape), list(strides_of(shape))
    for block_axis, axis in enumerate(cut_axes, len(shape)):
        block = levels[block_axis].number(_DENSE_SIZE)
        if not (0 <= axis < len(shape) and block and sizes[axis] % block == 0):
            raise MalformedError(_UNFIT)
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis] //= block
        strides[axis] *= block
    places = np.zeros(1, np.int64)
    for axis, level in levels.items():
        if level.number(_IS_COMPRESSED, 1):
            places = _compressed(places, level, sizes[axis], strides[axis])
        elif len(places) * sizes[axis] <= prod(shape):
            places = (places[:, None] + np.arange(sizes[axis]) * strides[axis]).ravel()
        else:
            raise MalformedError(_UNFIT)
    return places


def _compressed(outer: Array, level: Table, size: int, stride: int) -> Array:
    segments, indices = _numbers(level, _SEGMENTS), _numbers(level, _INDICES)
    counts = np.diff(segments)
    if (
        len(segments) != len(outer) + 1
        or (segments[0], segments[-1]) != (0, len(indices))
        or (counts < 0).any()
        or ((indices < 0) | (indices >= size)).any()
    ):
        raise MalformedError(_UNFIT)
    places: Array = np.repeat(outer, counts) + indices * stride
    return places


def _numbers(level: Table, field: int) -> Array:
    dtype, holder = _INDEX_TYPES.get(level.number(field, 1)), level.table(field + 1)
    if dtype is None or holder is None:
        raise MalformedError(_UNFIT)
    return holder.vector(0).array(dtype).astype(np.int64)
