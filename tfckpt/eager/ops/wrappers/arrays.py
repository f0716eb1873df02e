"""Making, reshaping, slicing, joining and indexing tensors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfckpt.eager.core.as_tensor import as_tensor, constant
from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.tensor import Tensor, wrap
from tfckpt.eager.core.variables import Variable
from tfckpt.eager.errors import OpError
from tfckpt.eager.ops.common.derivatives import run
from tfckpt.eager.ops.wrappers import TensorLike
from tfckpt_formats.dtypes import as_dtype


def fill(dims: TensorLike, value: TensorLike) -> Tensor:
    """A tensor of one value: `ops.fill([2, 3], 0.5)`."""
    return run("Fill", dims, value)


def zeros(shape: TensorLike, dtype: object = "float32") -> Tensor:
    """A tensor of zeros: `ops.zeros([2, 3])`."""
    return fill(shape, b"" if as_dtype(dtype) == "string" else _scalar(0, dtype))


def ones(shape: TensorLike, dtype: object = "float32") -> Tensor:
    """A tensor of ones: `ops.ones([2, 3], "int32")`."""
    return fill(shape, _scalar(1, dtype))


def _scalar(value: int, dtype: object) -> Tensor:
    return wrap(np.array(value, as_dtype(dtype).numpy), as_dtype(dtype))


def zeros_like(input: TensorLike, dtype: object = None) -> Tensor:
    """Zeros in the shape of a tensor: `ops.zeros_like(x)`."""
    return run("ZerosLike", input) if dtype is None else zeros(shape(input), dtype)


def ones_like(input: TensorLike, dtype: object = None) -> Tensor:
    """Ones in the shape of a tensor: `ops.ones_like(x)`."""
    return run("OnesLike", input) if dtype is None else ones(shape(input), dtype)


def eye(num_rows: int, num_columns: int | None = None, *, dtype: object = "float32") -> Tensor:
    """The identity matrix: `ops.eye(3)`."""
    columns = num_rows if num_columns is None else num_columns
    return run("MatrixBandPart", ones([num_rows, columns], dtype), 0, 0)


def range(
    start: TensorLike,
    limit: TensorLike | None = None,
    delta: TensorLike = 1,
    *,
    dtype: object = None,
) -> Tensor:
    """Evenly spaced numbers, as Python's `range` gives them: `ops.range(0, 1, 0.25)`."""
    bounds = (0, start, delta) if limit is None else (start, limit, delta)
    return run("Range", *bounds) if dtype is None else run("Range", *bounds, Tidx=dtype)


def one_hot(
    indices: TensorLike,
    depth: TensorLike,
    *,
    on_value: TensorLike | None = None,
    off_value: TensorLike | None = None,
    axis: int | None = None,
    dtype: object = None,
) -> Tensor:
    """A row for each index, with a one at that place: `ops.one_hot(labels, 10)`."""
    given = [as_tensor(value).dtype for value in (on_value, off_value) if value is not None]
    dtype = dtype or (given[0] if given else "float32")
    on = _scalar(1, dtype) if on_value is None else constant(on_value, dtype)
    off = _scalar(0, dtype) if off_value is None else constant(off_value, dtype)
    return run("OneHot", indices, depth, on, off, axis=-1 if axis is None else axis)


def identity(input: TensorLike) -> Tensor:
    """The same values, as a tensor on the current device: `ops.identity(variable)`."""
    return run("Identity", input)


def stop_gradient(input: TensorLike) -> Tensor:
    """The same values, which derivatives treat as constant: `ops.stop_gradient(target)`."""
    return run("StopGradient", input)


def shape(input: TensorLike, out_type: object = "int32") -> Tensor:
    """The shape as a tensor, which a traced function learns as it runs: `ops.shape(x)[0]`."""
    return run("Shape", input, out_type=out_type)


def size(input: TensorLike, out_type: object = "int32") -> Tensor:
    """The number of elements: `ops.size(x)`."""
    return run("Size", input, out_type=out_type)


def rank(input: TensorLike) -> Tensor:
    """The number of dimensions: `ops.rank(x)`."""
    return run("Rank", input)


def reshape(tensor: TensorLike, shape: TensorLike) -> Tensor:
    """The same elements in another shape, with -1 for the rest: `ops.reshape(x, [-1, 4])`."""
    return run("Reshape", tensor, shape)


def expand_dims(input: TensorLike, axis: TensorLike) -> Tensor:
    """With a new dimension of 1: `ops.expand_dims(x, -1)`."""
    return run("ExpandDims", input, axis)


def squeeze(input: TensorLike, axis: int | Sequence[int] | None = None) -> Tensor:
    """Without some dimensions of 1, or all: `ops.squeeze(x, 0)`."""
    return run("Squeeze", input, squeeze_dims=[axis] if isinstance(axis, int) else axis or [])


def transpose(a: TensorLike, perm: TensorLike | None = None) -> Tensor:
    """With the axes in another order, by default reversed: `ops.transpose(x, [0, 2, 1])`."""
    a = as_tensor(a)
    if perm is None:
        perm = range(rank(a) - 1, -1, -1) if a.shape is None else np.arange(len(a.shape))[::-1]
    return run("Transpose", a, perm)


def broadcast_to(input: TensorLike, shape: TensorLike) -> Tensor:
    """Stretched to a shape: `ops.broadcast_to(row, [8, 3])`."""
    return run("BroadcastTo", input, shape)


def tile(input: TensorLike, multiples: TensorLike) -> Tensor:
    """Repeated along each axis: `ops.tile(x, [2, 1])`."""
    return run("Tile", input, multiples)


def pad(
    tensor: TensorLike, paddings: TensorLike, mode: str = "CONSTANT", *, constant_values: Any = 0
) -> Tensor:
    """With a margin that is constant, REFLECT or SYMMETRIC: `ops.pad(x, [[1, 1], [0, 2]])`."""
    if mode.upper() != "CONSTANT":
        return run("MirrorPad", tensor, paddings, mode=mode.upper())
    if isinstance(constant_values, int) and constant_values == 0:
        return run("Pad", tensor, paddings)
    return run("PadV2", tensor, paddings, constant_values)


def reverse(tensor: TensorLike, axis: TensorLike) -> Tensor:
    """Backwards along some axes: `ops.reverse(x, [0])`."""
    return run("ReverseV2", tensor, axis)


def roll(input: TensorLike, shift: TensorLike, axis: TensorLike) -> Tensor:
    """Shifted, with what falls off one end at the other: `ops.roll(x, 1, 0)`."""
    return run("Roll", input, shift, axis)


def concat(values: Sequence[TensorLike], axis: TensorLike) -> Tensor:
    """Joined along an axis that they have: `ops.concat([a, b], -1)`."""
    return run("ConcatV2", values, axis) if len(values) != 1 else identity(values[0])


def stack(values: Sequence[TensorLike], axis: int = 0) -> Tensor:
    """Joined along a new axis: `ops.stack([a, b])`."""
    return run("Pack", values, axis=axis)


def unstack(value: TensorLike, num: int | None = None, axis: int = 0) -> list[Tensor]:
    """The slices along an axis: `first, second = ops.unstack(x)`."""
    value = as_tensor(value)
    if num is None and value.shape and -len(value.shape) <= axis < len(value.shape):
        num = value.shape[axis]
    if num is None:
        raise OpError(f"unstack cannot tell the size of axis {axis} of {value.shape}; give num")
    return list(execute("Unpack", value, num=num, axis=axis))


def split(value: TensorLike, num_or_size_splits: Any, axis: TensorLike = 0) -> list[Tensor]:
    """So many equal parts, or parts of these sizes: `q, k, v = ops.split(x, 3, -1)`."""
    if isinstance(num_or_size_splits, int | np.integer):
        return list(execute("Split", axis, value, num_split=num_or_size_splits))
    count = len(num_or_size_splits)
    return list(execute("SplitV", value, num_or_size_splits, axis, num_split=count))


def slice(input_: TensorLike, begin: TensorLike, size: TensorLike) -> Tensor:
    """A box, where a size of -1 runs to the end: `ops.slice(x, [1, 0], [2, -1])`."""
    return run("Slice", input_, begin, size)


def strided_slice(
    input_: TensorLike,
    begin: TensorLike,
    end: TensorLike,
    strides: TensorLike | None = None,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """What `x[0:4:2]` runs: `ops.strided_slice(x, [0], [4], [2])`."""
    return run(
        "StridedSlice",
        *(input_, begin, end, ones_like(begin) if strides is None else strides),
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )


def gather(
    params: TensorLike, indices: TensorLike, *, axis: int | None = None, batch_dims: int = 0
) -> Tensor:
    """The slices at some indices, by default rows: `ops.gather(embedding, ids)`."""
    if isinstance(params, Variable) and not axis and not batch_dims:
        return params.sparse_read(indices)
    return run("GatherV2", params, indices, axis or 0, batch_dims=batch_dims)


def gather_nd(params: TensorLike, indices: TensorLike) -> Tensor:
    """The slices at rows of coordinates: `ops.gather_nd(x, [[0, 1], [2, 0]])`."""
    return run("GatherNd", params, indices)


def scatter_nd(indices: TensorLike, updates: TensorLike, shape: TensorLike) -> Tensor:
    """Zeros with updates added at coordinates: `ops.scatter_nd([[1], [3]], [5, 6], [4])`."""
    return run("ScatterNd", indices, updates, shape)


def tensor_scatter_nd_update(
    tensor: TensorLike, indices: TensorLike, updates: TensorLike
) -> Tensor:
    """A copy with some slices replaced: `ops.tensor_scatter_nd_update(x, [[1]], [row])`."""
    return run("TensorScatterUpdate", tensor, indices, updates)


def tensor_scatter_nd_add(tensor: TensorLike, indices: TensorLike, updates: TensorLike) -> Tensor:
    """A copy with some slices added to: `ops.tensor_scatter_nd_add(x, [[1]], [row])`."""
    return run("TensorScatterAdd", tensor, indices, updates)


class Unique(NamedTuple):
    y: Tensor
    idx: Tensor


def unique(x: TensorLike, out_idx: object = "int32") -> Unique:
    """The distinct elements, and each element's place among them: `y, idx = ops.unique(x)`."""
    return Unique(*execute("Unique", x, out_idx=out_idx))
