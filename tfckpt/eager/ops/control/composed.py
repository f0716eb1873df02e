"""Ops that exporters and graph optimizers leave in models, each a few other ops or none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.infer_shapes import infer_shapes
from tfckpt.eager.core.limits import check_size
from tfckpt.eager.core.tensor import Tensor, spec_of
from tfckpt.eager.core.variable_buffer import Buffer
from tfckpt.eager.opdef.registry import FLOAT, INDEX, REAL, Array, define, find, pass_through
from tfckpt.eager.opdef.specs import Shape, TensorSpec, same_shape, scalar_shape
from tfckpt.eager.ops.control.sequences import Element
from tfckpt_formats.dtypes import DType

Mirroring = Literal["REFLECT", "SYMMETRIC"]
Padding = Literal["SAME", "VALID"]

define(
    "XlaSharding(input: T) -> output: T",
    lambda x: x,
    shape=same_shape,
    grad=pass_through,
    ignore="sharding unspecified_dims",
)
define(
    "ToBool(input: T) -> output: bool",
    lambda x: bool(x.size if x.ndim else x),
    shape=scalar_shape,
    grad=None,
)


@define("DeviceIndex() -> index: int32", shape=scalar_shape, grad=None)
def _device_index(*, device_names: Sequence[str]) -> int:
    return [*device_names, "CPU"].index("CPU")


@define("FakeParam() -> output: dtype", composite=True)
def _fake_parameter(*, dtype: DType, shape: Shape) -> Tensor:
    """It fills the place of a value that only the other branch of a conditional has."""
    return Element(dtype, tuple(size or 0 for size in shape or ())).zeros()


def _top_k_shapes(x: TensorSpec, *, k: int) -> list[Shape]:
    return [None if x.shape is None else (*x.shape[:-1], k)] * 2


@define("TopK(input: T) -> values: T, indices: int32", T=REAL, shape=_top_k_shapes, composite=True)
def _top_k(x: Tensor, *, k: int, sorted: bool = True) -> Any:
    return execute("TopKV2", x, k, sorted=sorted)


@define(
    "BoostedTreesBucketize(float_values: num_features*float32, "
    "bucket_boundaries: num_features*float32) -> buckets: num_features*int32",
    shape=lambda values, _: [spec.shape and spec.shape[:1] for spec in values],
    grad=None,
)
def _bucketize(values: list[Array], boundaries: list[Array]) -> list[Array]:
    """Each boundary closes a bucket, and the last bucket takes what is beyond."""
    return [
        np.minimum(ends.searchsorted(each.reshape(len(each))), max(len(ends) - 1, 0))
        for each, ends in zip(values, boundaries, strict=True)
    ]


@define(
    "FusedPadConv2D(input: T, paddings: int32, filter: T) -> output: T", T=FLOAT, composite=True
)
def _pad_and_convolve(
    x: Tensor,
    paddings: Tensor,
    kernel: Tensor,
    *,
    mode: Mirroring,
    strides: Sequence[int],
    padding: Padding,
) -> Any:
    padded = _within_limits("MirrorPad", x, paddings, mode=mode)
    return _within_limits("Conv2D", padded, kernel, strides=strides, padding=padding)


@define(
    "FusedResizeAndPadConv2D(input: T, size: int32, paddings: int32, filter: T) -> output: T",
    T=FLOAT,
    composite=True,
)
def _resize_pad_and_convolve(
    x: Tensor,
    size: Tensor,
    *rest: Tensor,
    mode: Mirroring,
    strides: Sequence[int],
    padding: Padding,
    resize_align_corners: bool = False,
) -> Any:
    resized = _within_limits("ResizeBilinear", x, size, align_corners=resize_align_corners)
    resized = execute("Cast", resized, DstT=x.dtype)
    return _pad_and_convolve(resized, *rest, mode=mode, strides=strides, padding=padding)


def _within_limits(op: str, *inputs: Tensor, **attrs: Any) -> Any:
    """The runner of graphs cannot check the sizes of what a composite op makes."""
    [shape] = infer_shapes(op, *map(spec_of, inputs), **attrs)
    check_size([size or 0 for size in shape or ()], inputs[0].dtype)
    return execute(op, *inputs, **attrs)


@define(
    "ResourceStridedSliceAssign(ref: resource, begin: Index, end: Index, strides: Index, value: T)",
    Index=INDEX,
    grad=None,
    stateful=True,
)
def _assign_slice(
    variable: Buffer,
    *bounds_and_value: Array,
    T: DType,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> None:
    if not isinstance(variable, Buffer):
        raise ValueError("the resource is not a variable")
    with variable.lock:
        updated = find("TensorStridedSliceUpdate").kernel(
            variable.borrow(T),
            *bounds_and_value,
            begin_mask=begin_mask,
            end_mask=end_mask,
            ellipsis_mask=ellipsis_mask,
            new_axis_mask=new_axis_mask,
            shrink_axis_mask=shrink_axis_mask,
        )
        variable.replace(updated)
