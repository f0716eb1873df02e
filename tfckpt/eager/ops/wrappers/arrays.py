"""Making, reshaping, slicing, joining and indexing tensors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfckpt.eager.core.as_tensor import as_tensor
from tfckpt.eager.core.constant import constant
from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.tensor import Tensor, wrap
from tfckpt.eager.core.variables import Variable
from tfckpt.eager.errors import OpError
from tfckpt.eager.ops.common.derivatives import run
from tfckpt.eager.ops.wrappers import TensorLike
from tfckpt.eager.ops.wrappers.docstrings import SAME_AS_INPUT, documented
from tfckpt_formats.dtypes import as_dtype


@documented("A tensor of the value's dtype.", dims="The size of each axis.", value="A scalar.")
def fill(dims: TensorLike, value: TensorLike) -> Tensor:
    """A tensor of one value.

    >>> ops.fill([2], 0.5)
    <Tensor float32[2] on CPU:0: [0.5, 0.5]>
    """
    return run("Fill", dims, value)


@documented("A tensor of that shape and dtype.")
def zeros(shape: TensorLike, dtype: object = "float32") -> Tensor:
    """A tensor of zeros.

    >>> ops.zeros([2])
    <Tensor float32[2] on CPU:0: [0., 0.]>
    """
    return fill(shape, b"" if as_dtype(dtype) == "string" else _scalar(0, dtype))


@documented("A tensor of that shape and dtype.")
def ones(shape: TensorLike, dtype: object = "float32") -> Tensor:
    """A tensor of ones.

    >>> ops.ones([2], "int32")
    <Tensor int32[2] on CPU:0: [1, 1]>
    """
    return fill(shape, _scalar(1, dtype))


def _scalar(value: int, dtype: object) -> Tensor:
    return wrap(np.array(value, as_dtype(dtype).numpy), as_dtype(dtype))


@documented("A tensor of the input's shape, and by default of its dtype.")
def zeros_like(input: TensorLike, dtype: object = None) -> Tensor:
    """Zeros in the shape of a tensor.

    >>> ops.zeros_like([4, 5])
    <Tensor int32[2] on CPU:0: [0, 0]>
    """
    return run("ZerosLike", input) if dtype is None else zeros(shape(input), dtype)


@documented("A tensor of the input's shape, and by default of its dtype.")
def ones_like(input: TensorLike, dtype: object = None) -> Tensor:
    """Ones in the shape of a tensor.

    >>> ops.ones_like([4, 5])
    <Tensor int32[2] on CPU:0: [1, 1]>
    """
    return run("OnesLike", input) if dtype is None else ones(shape(input), dtype)


@documented(
    "A matrix with ones on its diagonal.",
    num_rows="The number of rows.",
    num_columns="The number of columns. None makes it square.",
)
def eye(num_rows: int, num_columns: int | None = None, *, dtype: object = "float32") -> Tensor:
    """The identity matrix.

    >>> ops.eye(2)
    <Tensor float32[2, 2] on CPU:0: [[1., 0.], [0., 1.]]>
    """
    columns = num_rows if num_columns is None else num_columns
    return run("MatrixBandPart", ones([num_rows, columns], dtype), 0, 0)


@documented(
    "A vector, by default of the arguments' dtype.",
    start="The first number. Alone, it is the limit, and the first is 0.",
    limit="The number to stop before.",
    delta="The step.",
)
def range(
    start: TensorLike,
    limit: TensorLike | None = None,
    delta: TensorLike = 1,
    *,
    dtype: object = None,
) -> Tensor:
    """Evenly spaced numbers, as Python's `range` gives them.

    >>> ops.range(1, 8, 3)
    <Tensor int32[3] on CPU:0: [1, 4, 7]>
    """
    bounds = (0, start, delta) if limit is None else (start, limit, delta)
    return run("Range", *bounds) if dtype is None else run("Range", *bounds, Tidx=dtype)


@documented(
    "A tensor with one more axis, by default of float32.",
    indices="Integers. One outside the depth gives a row of `off_value`.",
    depth="The length of a row.",
    on_value="What to put in place of 1.",
    off_value="What to put in place of 0.",
    axis="Where the new axis goes. None is last.",
)
def one_hot(
    indices: TensorLike,
    depth: TensorLike,
    *,
    on_value: TensorLike | None = None,
    off_value: TensorLike | None = None,
    axis: int | None = None,
    dtype: object = None,
) -> Tensor:
    """A row for each index, with a one at that place.

    >>> ops.one_hot([2, 0], 3)
    <Tensor float32[2, 3] on CPU:0: [[0., 0., 1.], [1., 0., 0.]]>
    """
    given = [as_tensor(value).dtype for value in (on_value, off_value) if value is not None]
    dtype = dtype or (given[0] if given else "float32")
    on = _scalar(1, dtype) if on_value is None else constant(on_value, dtype)
    off = _scalar(0, dtype) if off_value is None else constant(off_value, dtype)
    return run("OneHot", indices, depth, on, off, axis=-1 if axis is None else axis)


@documented(SAME_AS_INPUT)
def identity(input: TensorLike) -> Tensor:
    """The same values, as a tensor on the current device.

    >>> ops.identity(eager.Variable([1, 2]))
    <Tensor int32[2] on CPU:0: [1, 2]>
    """
    return run("Identity", input)


@documented(SAME_AS_INPUT)
def stop_gradient(input: TensorLike) -> Tensor:
    """The same values, which derivatives treat as constant.

    >>> x = eager.Variable(3.0)
    >>> with eager.GradientTape() as tape:
    ...     y = x * ops.stop_gradient(x)
    >>> tape.gradient(y, x)
    <Tensor float32[] on CPU:0: 3.>
    """
    return run("StopGradient", input)


@documented("A vector with the size of each axis.")
def shape(input: TensorLike, out_type: object = "int32") -> Tensor:
    """The shape as a tensor, which a traced function learns as it runs.

    >>> ops.shape([[1, 2, 3]])
    <Tensor int32[2] on CPU:0: [1, 3]>
    """
    return run("Shape", input, out_type=out_type)


@documented("A scalar.")
def size(input: TensorLike, out_type: object = "int32") -> Tensor:
    """The number of elements.

    >>> ops.size([[1, 2, 3]])
    <Tensor int32[] on CPU:0: 3>
    """
    return run("Size", input, out_type=out_type)


@documented("An int32 scalar.")
def rank(input: TensorLike) -> Tensor:
    """The number of dimensions.

    >>> ops.rank([[1, 2, 3]])
    <Tensor int32[] on CPU:0: 2>
    """
    return run("Rank", input)


@documented("A tensor of that shape.")
def reshape(tensor: TensorLike, shape: TensorLike) -> Tensor:
    """The same elements in another shape, with -1 for the rest.

    >>> ops.reshape([1, 2, 3, 4], [-1, 2])
    <Tensor int32[2, 2] on CPU:0: [[1, 2], [3, 4]]>
    """
    return run("Reshape", tensor, shape)


@documented("A tensor with one more axis.", axis="Where the new axis goes. -1 is last.")
def expand_dims(input: TensorLike, axis: TensorLike) -> Tensor:
    """With a new dimension of 1.

    >>> ops.expand_dims([1, 2], -1)
    <Tensor int32[2, 1] on CPU:0: [[1], [2]]>
    """
    return run("ExpandDims", input, axis)


@documented(
    "A tensor with the same elements.",
    axis="An axis of size 1, or a list of them. None drops all such.",
)
def squeeze(input: TensorLike, axis: int | Sequence[int] | None = None) -> Tensor:
    """Without some dimensions of 1, or all.

    >>> ops.squeeze([[1, 2]], 0)
    <Tensor int32[2] on CPU:0: [1, 2]>
    """
    return run("Squeeze", input, squeeze_dims=[axis] if isinstance(axis, int) else axis or [])


@documented(
    "A tensor whose axis `i` is the input's axis `perm[i]`.",
    a="A tensor, variable, array or Python value.",
    perm="The axes in their new order.",
)
def transpose(a: TensorLike, perm: TensorLike | None = None) -> Tensor:
    """With the axes in another order, by default reversed.

    >>> ops.transpose([[1, 2, 3]])
    <Tensor int32[3, 1] on CPU:0: [[1], [2], [3]]>
    """
    a = as_tensor(a)
    if perm is None:
        perm = range(rank(a) - 1, -1, -1) if a.shape is None else np.arange(len(a.shape))[::-1]
    return run("Transpose", a, perm)


@documented("A tensor of that shape.")
def broadcast_to(input: TensorLike, shape: TensorLike) -> Tensor:
    """Stretched to a shape.

    >>> ops.broadcast_to([1, 2], [2, 2])
    <Tensor int32[2, 2] on CPU:0: [[1, 2], [1, 2]]>
    """
    return run("BroadcastTo", input, shape)


@documented(
    "A tensor with each size multiplied.", multiples="How many copies to make along each axis."
)
def tile(input: TensorLike, multiples: TensorLike) -> Tensor:
    """Repeated along each axis.

    >>> ops.tile([1, 2], [2])
    <Tensor int32[4] on CPU:0: [1, 2, 1, 2]>
    """
    return run("Tile", input, multiples)


@documented(
    "A tensor that is larger by the margins.",
    paddings="For each axis, the margins before and after.",
    mode='"CONSTANT"; "REFLECT", a mirror; or "SYMMETRIC", a mirror that repeats the edge.',
    constant_values="The scalar that fills a constant margin.",
)
def pad(
    tensor: TensorLike, paddings: TensorLike, mode: str = "CONSTANT", *, constant_values: Any = 0
) -> Tensor:
    """With a margin that is constant, REFLECT or SYMMETRIC.

    >>> ops.pad([1, 2], [[1, 2]])
    <Tensor int32[5] on CPU:0: [0, 1, 2, 0, 0]>
    """
    if mode.upper() != "CONSTANT":
        return run("MirrorPad", tensor, paddings, mode=mode.upper())
    if isinstance(constant_values, int) and constant_values == 0:
        return run("Pad", tensor, paddings)
    return run("PadV2", tensor, paddings, constant_values)


@documented(SAME_AS_INPUT, axis="A list of axes.")
def reverse(tensor: TensorLike, axis: TensorLike) -> Tensor:
    """Backwards along some axes.

    >>> ops.reverse([1, 2, 3], [0])
    <Tensor int32[3] on CPU:0: [3, 2, 1]>
    """
    return run("ReverseV2", tensor, axis)


@documented(
    SAME_AS_INPUT,
    shift="How far to move towards the end, or a list of such distances.",
    axis="The axis, or one for each shift.",
)
def roll(input: TensorLike, shift: TensorLike, axis: TensorLike) -> Tensor:
    """Shifted, with what falls off one end at the other.

    >>> ops.roll([1, 2, 3], 1, 0)
    <Tensor int32[3] on CPU:0: [3, 1, 2]>
    """
    return run("Roll", input, shift, axis)


@documented("A tensor of the same rank.", values="Tensors whose shapes differ only along the axis.")
def concat(values: Sequence[TensorLike], axis: TensorLike) -> Tensor:
    """Joined along an axis that they have.

    >>> ops.concat([[1, 2], [3]], 0)
    <Tensor int32[3] on CPU:0: [1, 2, 3]>
    """
    return run("ConcatV2", values, axis) if len(values) != 1 else identity(values[0])


@documented(
    "A tensor with one more axis.", values="Tensors of one shape.", axis="Where the new axis goes."
)
def stack(values: Sequence[TensorLike], axis: int = 0) -> Tensor:
    """Joined along a new axis.

    >>> ops.stack([[1, 2], [3, 4]])
    <Tensor int32[2, 2] on CPU:0: [[1, 2], [3, 4]]>
    """
    return run("Pack", values, axis=axis)


@documented(
    "A list of tensors without that axis.",
    num="The size of the axis, where the shape does not tell it.",
)
def unstack(value: TensorLike, num: int | None = None, axis: int = 0) -> list[Tensor]:
    """The slices along an axis.

    >>> first, second = ops.unstack([[1, 2], [3, 4]])
    >>> second
    <Tensor int32[2] on CPU:0: [3, 4]>
    """
    value = as_tensor(value)
    if num is None and value.shape and -len(value.shape) <= axis < len(value.shape):
        num = value.shape[axis]
    if num is None:
        raise OpError(f"unstack cannot tell the size of axis {axis} of {value.shape}; give num")
    return list(execute("Unpack", value, num=num, axis=axis))


@documented(
    "A list of tensors of the same rank.",
    num_or_size_splits="A count, or a list of sizes. One size may be -1, for the rest.",
)
def split(value: TensorLike, num_or_size_splits: Any, axis: TensorLike = 0) -> list[Tensor]:
    """So many equal parts, or parts of these sizes.

    >>> head, tail = ops.split([1, 2, 3], [1, -1])
    >>> tail
    <Tensor int32[2] on CPU:0: [2, 3]>
    """
    if isinstance(num_or_size_splits, int | np.integer):
        return list(execute("Split", axis, value, num_split=num_or_size_splits))
    count = len(num_or_size_splits)
    return list(execute("SplitV", value, num_or_size_splits, axis, num_split=count))


@documented("A tensor of the same rank.", size="How many elements to take along each axis.")
def slice(input_: TensorLike, begin: TensorLike, size: TensorLike) -> Tensor:
    """A box, where a size of -1 runs to the end.

    >>> ops.slice([[1, 2, 3], [4, 5, 6]], [1, 1], [1, -1])
    <Tensor int32[1, 2] on CPU:0: [[5, 6]]>
    """
    return run("Slice", input_, begin, size)


@documented(
    "The chosen elements, as a tensor.",
    end="The index to stop before, along each axis.",
    strides="The step along each axis. None is 1.",
    begin_mask="Where bit i is set, entry i has no start, as in `x[:4]`.",
    end_mask="Where bit i is set, entry i has no end, as in `x[1:]`.",
    ellipsis_mask="Where bit i is set, entry i is `...`.",
    new_axis_mask="Where bit i is set, entry i is a new axis of size 1.",
    shrink_axis_mask="Where bit i is set, entry i is one index, and its axis is dropped.",
)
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
    """What `x[0:4:2]` runs.

    >>> ops.strided_slice([1, 2, 3, 4], [0], [4], [2])
    <Tensor int32[2] on CPU:0: [1, 3]>
    """
    return run(
        "StridedSlice",
        *(input_, begin, end, ones_like(begin) if strides is None else strides),
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )


@documented(
    "A tensor with the shape of `indices` in place of that axis.",
    indices="Integers, from 0 to below the size of the axis.",
    batch_dims="How many leading axes `params` and `indices` share.",
)
def gather(
    params: TensorLike, indices: TensorLike, *, axis: int | None = None, batch_dims: int = 0
) -> Tensor:
    """The slices at some indices, by default rows.

    >>> ops.gather([10, 20, 30], [2, 0])
    <Tensor int32[2] on CPU:0: [30, 10]>
    """
    if isinstance(params, Variable) and not axis and not batch_dims:
        return params.sparse_read(indices)
    return run("GatherV2", params, indices, axis or 0, batch_dims=batch_dims)


@documented("An element or a slice for each row of `indices`.")
def gather_nd(params: TensorLike, indices: TensorLike) -> Tensor:
    """The slices at rows of coordinates.

    >>> ops.gather_nd([[1, 2], [3, 4]], [[0, 1], [1, 0]])
    <Tensor int32[2] on CPU:0: [2, 3]>
    """
    return run("GatherNd", params, indices)


@documented("A tensor of that shape.")
def scatter_nd(indices: TensorLike, updates: TensorLike, shape: TensorLike) -> Tensor:
    """Zeros with updates added at coordinates.

    >>> ops.scatter_nd([[1], [3]], [5, 6], [4])
    <Tensor int32[4] on CPU:0: [0, 5, 0, 6]>
    """
    return run("ScatterNd", indices, updates, shape)


@documented(SAME_AS_INPUT)
def tensor_scatter_nd_update(
    tensor: TensorLike, indices: TensorLike, updates: TensorLike
) -> Tensor:
    """A copy with some slices replaced.

    >>> ops.tensor_scatter_nd_update([1, 2, 3], [[1]], [9])
    <Tensor int32[3] on CPU:0: [1, 9, 3]>
    """
    return run("TensorScatterUpdate", tensor, indices, updates)


@documented(SAME_AS_INPUT)
def tensor_scatter_nd_add(tensor: TensorLike, indices: TensorLike, updates: TensorLike) -> Tensor:
    """A copy with some slices added to.

    >>> ops.tensor_scatter_nd_add([1, 2, 3], [[1]], [9])
    <Tensor int32[3] on CPU:0: [ 1, 11, 3]>
    """
    return run("TensorScatterAdd", tensor, indices, updates)


class Unique(NamedTuple):
    """What `unique` gives.

    Attributes:
        y: The distinct elements, in the order of their first appearance.
        idx: For each element of the input, its place in `y`.

    Example:
        >>> y, idx = ops.unique([7, 5, 7])
        >>> idx
        <Tensor int32[3] on CPU:0: [0, 1, 0]>
    """

    y: Tensor
    idx: Tensor


@documented(
    "A `Unique` of `y` and `idx`.", x="A vector.", out_idx='The dtype of `idx`, "int32" or "int64".'
)
def unique(x: TensorLike, out_idx: object = "int32") -> Unique:
    """The distinct elements, and each element's place among them.

    >>> ops.unique([7, 5, 7]).y
    <Tensor int32[2] on CPU:0: [7, 5]>
    """
    return Unique(*execute("Unique", x, out_idx=out_idx))
