"""Moving blocks of an image between space, batch and depth."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from tfckpt.eager.opdef.registry import INDEX, Array, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec
from tfckpt.eager.ops.array.rearranging import margins, pad
from tfckpt.eager.ops.common.derivatives import linear
from tfckpt.eager.ops.common.shape_rules import (
    Dims,
    divide,
    product,
    ranked,
    require_rank,
    total,
    unknown_dims,
    vector,
)

Known = tuple[Any, ...]  # Dimensions that are all known whenever those given are.
Format = Literal["NHWC", "NCHW"]
DimsRule = Callable[[Dims, list[int], Array], Known]


def _check_block(shape: Dims, block: list[int]) -> None:
    require_rank(shape, len(block) + 1, "the input")
    if min(block, default=1) < 1:
        raise ValueError(f"the block {block} must be positive")


def _batched_dims(shape: Dims, block: list[int], paddings: Array) -> Known:
    _check_block(shape, block)
    axes = zip(shape[1:], block, margins(paddings, len(block)), strict=False)
    space = (divide(total([dim, *pair]), size) for dim, size, pair in axes)
    return (product([shape[0], *block]), *space, *shape[len(block) + 1 :])


def _unbatched_dims(shape: Dims, block: list[int], crops: Array) -> Known:
    _check_block(shape, block)
    axes = zip(shape[1:], block, margins(crops, len(block)), strict=False)
    space = [None if dim is None else dim * size - sum(pair) for dim, size, pair in axes]
    if any(dim is not None and dim < 0 for dim in space):
        raise ValueError(f"the crops {crops.tolist()} are larger than the image")
    return (divide(shape[0], math.prod(block)), *space, *shape[len(block) + 1 :])


def _space_to_batch(x: Array, block: list[int], paddings: Array) -> Array:
    shape, count = _batched_dims(x.shape, block, paddings), len(block)
    everywhere = np.zeros((x.ndim, 2), np.int64)
    everywhere[1 : count + 1] = paddings
    split = [n for pair in zip(shape[1:], block, strict=False) for n in pair]
    x = pad(x, everywhere).reshape(len(x), *split, *shape[count + 1 :])
    return np.moveaxis(x, range(2, 2 * count + 1, 2), range(count)).reshape(shape)


def _batch_to_space(x: Array, block: list[int], crops: Array) -> Array:
    shape, count = _unbatched_dims(x.shape, block, crops), len(block)
    space = [dim * size for dim, size in zip(x.shape[1:], block, strict=False)]
    x = x.reshape(*block, shape[0], *x.shape[1:])
    x = np.moveaxis(x, range(count), range(2, 2 * count + 1, 2))
    x = x.reshape(shape[0], *space, *shape[count + 1 :])
    kept = (slice(start, start + dim) for start, dim in zip(crops[:, 0], shape[1:], strict=False))
    return x[(slice(None), *kept)]


def _batch_mover(
    name: str, inverse: str, edges: str, square_type: str, move: Any, dims: DimsRule
) -> None:
    """Define `NameND`, and the older `Name` for square blocks of images."""

    def shape(x: TensorSpec, block: TensorSpec, pairs: TensorSpec) -> Shape:
        if x.shape is None or block.value is None or pairs.value is None:
            return unknown_dims(x.shape)
        return dims(x.shape, vector(block.value, "block_shape"), pairs.value)

    def square_shape(x: TensorSpec, pairs: TensorSpec, *, block_size: int) -> Shape:
        image = ranked(x.shape, 4, "the input")
        if pairs.value is None:
            return (None, None, None, image[3])
        return dims(image, [block_size] * 2, pairs.value)

    def square(x: Array, pairs: Array, *, block_size: int) -> Any:
        return move(x, [block_size] * 2, pairs)

    types: dict[str, Any] = {"Tblock_shape": INDEX, f"T{edges}": INDEX}
    define(
        f"{name}ND(input: T, block_shape: Tblock_shape=int32, {edges}: T{edges}=int32)"
        " -> output: T",
        lambda x, block, pairs: move(x, vector(block, "block_shape"), pairs),
        shape=shape,
        grad=linear(f"{inverse}ND"),
        **types,
    )
    types = {square_type: INDEX}
    define(
        f"{name}(input: T, {edges}: {square_type}=int32) -> output: T",
        square,
        shape=square_shape,
        grad=linear(inverse, "block_size"),
        checked=True,
        **types,
    )


_batch_mover(
    "SpaceToBatch", "BatchToSpace", "paddings", "Tpaddings", _space_to_batch, _batched_dims
)
_batch_mover("BatchToSpace", "SpaceToBatch", "crops", "Tidx", _batch_to_space, _unbatched_dims)


def _deepened(size: int, batch: Any, height: Any, width: Any, depth: Any) -> Known:
    return batch, divide(height, size), divide(width, size), product([depth, size, size])


def _widened(size: int, batch: Any, height: Any, width: Any, depth: Any) -> Known:
    return batch, product([height, size]), product([width, size]), divide(depth, size * size)


def _depth_mover(name: str, inverse: str, dims: Callable[..., Known]) -> None:
    def shape(x: TensorSpec, *, block_size: int, data_format: Format) -> Shape:
        if block_size < 2:
            raise ValueError("block_size must be 2 or more")
        image = ranked(x.shape, 4, "the input")
        if data_format == "NHWC":
            return dims(block_size, *image)
        batch, height, width, depth = dims(block_size, image[0], *image[2:], image[1])
        return batch, depth, height, width

    @define(
        f"{name}(input: T) -> output: T",
        shape=shape,
        grad=linear(inverse, "block_size", "data_format"),
        checked=True,
    )
    def kernel(x: Array, *, block_size: int, data_format: Format = "NHWC") -> Array:
        x = x if data_format == "NHWC" else x.transpose(0, 2, 3, 1)
        result = dims(block_size, *x.shape)
        batch, rows, columns, depth = max(x.shape, result, key=lambda shape: shape[3])
        # Both directions swap a block's rows with the columns of blocks.
        pair = (columns, block_size) if dims is _widened else (block_size, columns)
        x = x.reshape(batch, rows, *pair, depth // block_size).swapaxes(2, 3).reshape(result)
        return x if data_format == "NHWC" else x.transpose(0, 3, 1, 2)


_depth_mover("SpaceToDepth", "DepthToSpace", _deepened)
_depth_mover("DepthToSpace", "SpaceToDepth", _widened)
