"""Moving blocks of pixels into the batch or the channels, and back."""

import math
from functools import partial

import numpy as np

from tfckpt.eager.core.tensor import Tensor, unwrap
from tfckpt.eager.export.onnx.converters.table import converts
from tfckpt.eager.export.onnx.known_sizes import sizes_in
from tfckpt.eager.export.onnx.layouts import channels_first, in_format, node, transposed
from tfckpt.eager.export.onnx.shorthand import (
    cast,
    constant,
    dim,
    dims,
    joined,
    long,
    maker_of,
    rank_of,
    reshape,
    size_of,
)
from tfckpt.eager.export.onnx.symbols import is_constant
from tfckpt.eager.ops.common.derivatives import run
from tfckpt_formats import dtypes

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")


def _spatial_padding(x: Tensor, paddings: Tensor) -> Tensor:
    rest = rank_of(x) - 1 - size_of(paddings, 0, "the number of spatial axes")
    return run("Pad", x, reshape(joined(0, 0, paddings, [0, 0] * rest), -1, 2))


def _cropped(x: Tensor, crops: Tensor) -> Tensor:
    if is_constant(crops) and not np.any(unwrap(crops)):
        return x
    spans = [slice(pair[0], dim(x, axis + 1) - pair[1]) for axis, pair in enumerate(long(crops))]
    return x[(slice(None), *spans)]


@converts("SpaceToBatchND")
def _space_to_batch(x: Tensor, block: Tensor, paddings: Tensor) -> Tensor:
    sizes = constant(block, "the block")
    x, count = _spatial_padding(x, paddings), len(sizes)
    space, rest = [dim(x, 1 + axis) // sizes[axis] for axis in range(count)], dims(x)[1 + count :]
    split = reshape(x, dim(x, 0), *map(joined, space, sizes), rest)
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2)]
    moved = transposed(split, [*order, *range(2 * count + 1, rank_of(split))])
    return reshape(moved, dim(x, 0) * math.prod(sizes), *space, rest)


@converts("BatchToSpaceND")
def _batch_to_space(x: Tensor, block: Tensor, crops: Tensor) -> Tensor:
    sizes = constant(block, "the block")
    if (dilated := _as_dilated(x, sizes, crops)) is not None:
        return dilated
    count, batch = len(sizes), dim(x, 0) // math.prod(sizes)
    split = reshape(x, sizes, batch, dims(x)[1:])
    order = [count, *(axis for at in range(count) for axis in (count + 1 + at, at))]
    moved = transposed(split, [*order, *range(2 * count + 1, rank_of(split))])
    space = [dim(x, 1 + axis) * sizes[axis] for axis in range(count)]
    return _cropped(reshape(moved, batch, *space, dims(x)[1 + count :]), crops)


def _as_dilated(x: Tensor, block: list[int], crops: Tensor) -> Tensor | None:
    """TensorFlow spells a dilated convolution as a plain one between these two ops."""
    squeeze = maker_of(x, "Squeeze")
    if not (convolution := maker_of(squeeze[1][0] if squeeze else x, *_CONVOLUTIONS)):
        return None
    operation, (image, kernel) = convolution
    attrs, gaps = operation.attrs, [1, *block, 1]
    if squeeze:  # A convolution over one axis is done over two.
        expand = maker_of(image, "ExpandDims")
        axes = (
            [*(sizes_in(expand[1][1]) or ()), *squeeze[0].attrs["squeeze_dims"]] if expand else []
        )
        if not expand or len(axes) != 2 or not set(axes) <= {1, -3}:
            return None
        image, gaps = expand[1][0], [1, *gaps]
    spread = maker_of(image, "SpaceToBatchND")
    is_plain = attrs["padding"] == "VALID" and {*attrs["strides"], *attrs["dilations"]} == {1}
    is_whole = attrs["data_format"][-1] == "C" and len(gaps) == len(attrs["strides"])
    if not (spread and is_plain and is_whole and sizes_in(spread[1][1]) == tuple(block)):
        return None
    source, _, paddings = spread[1]
    paddings, crops = long(paddings), long(crops)
    needless = run("Minimum", paddings, crops)
    padded = _spatial_padding(source, paddings - needless)
    padded = run("ExpandDims", padded, 1) if squeeze else padded
    result = run(operation.name, padded, kernel, **attrs | {"dilations": gaps})
    return _cropped(
        run("Squeeze", result, squeeze_dims=[1]) if squeeze else result, crops - needless
    )


@converts("SpaceToBatch")
def _space_to_batch_square(x: Tensor, paddings: Tensor, *, block_size: int) -> Tensor:
    return _space_to_batch(x, long([block_size] * 2), paddings)


@converts("BatchToSpace")
def _batch_to_space_square(x: Tensor, crops: Tensor, *, block_size: int) -> Tensor:
    return _batch_to_space(x, long([block_size] * 2), crops)


def _with_channels(op: str, x: Tensor, *, block_size: int, data_format: str) -> Tensor:
    image = channels_first(x if x.dtype.is_floating else cast(x, dtypes.float64), data_format)
    return cast(in_format(node(op, image, blocksize=block_size), data_format), x.dtype)


for _name in ("SpaceToDepth", "DepthToSpace"):
    converts(_name)(partial(_with_channels, _name))
