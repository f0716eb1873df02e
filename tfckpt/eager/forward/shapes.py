"""The dtypes and shapes in a plan, from the ops' own rules and from what the graph recorded.

Graphs compute sizes as they run, as in `reshape(x, [shape(x)[0], 7, 7, 64])`. Such small tensors
are followed too, as floats with NaN for an unknown size.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tfckpt.eager.core.dispatch import prepare
from tfckpt.eager.core.operation import KERNEL_FAULTS, QUIET, Operation
from tfckpt.eager.graph.flatten import Work
from tfckpt.eager.graph.node_outputs import output_dtype
from tfckpt.eager.opdef.signature import grouped
from tfckpt.eager.opdef.specs import Array, Shape, TensorSpec, is_known
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import CheckpointError
from tfckpt_formats.graphs.structure import Node

_MOST_SIZES = 16
# Ops that NaN passes through, and which of their arguments may hold it.
_ON_SIZES = {
    **dict.fromkeys(("StridedSlice", "Slice", "Gather", "GatherV2", "Unpack", "Prod"), (0,)),
    **dict.fromkeys(("Pack", "ConcatV2", "Reshape", "Squeeze", "ExpandDims"), (0,)),
    **dict.fromkeys(("Add", "AddV2", "Sub", "Mul", "FloorDiv", "Maximum", "Minimum"), (0, 1)),
    "Concat": (1,),
}
_SHAPED_BY = {"Reshape": 1, "BroadcastTo": 1, "Fill": 0, "RandomUniform": 0}  # By which input.


class Known(NamedTuple):
    dtype: DType | None = None
    shape: Shape = None
    elements: Array | None = None  # Those of a constant, or of a tensor of sizes.


def recorded(work: Work, position: int) -> Known:
    """What a node says of one of its outputs."""
    dtype = output_dtype(Node(work.name, work.op, (), (), work.attrs), position)
    shape: Shape = None
    for name in ("output_shapes", "_output_shapes"):
        shapes = work.attrs.get(name)
        if isinstance(shapes, tuple) and position < len(shapes):
            shape = merged(shape, shapes[position] if isinstance(shapes[position], tuple) else None)
    return Known(dtype, shape)


def merged(first: Shape, second: Shape) -> Shape:
    if first is None or second is None or len(first) != len(second):
        return second if first is None else first
    return tuple(b if a is None else a for a, b in zip(first, second, strict=True))


def known_outputs(work: Work, inputs: Sequence[Known], positions: Sequence[int]) -> list[Known]:
    inferred: list[Known] = []
    with suppress(CheckpointError, *KERNEL_FAULTS):  # The op is unknown, or would fail too.
        inferred = _inferred(work, inputs)
    found = []
    for position in positions:
        stated = recorded(work, position)
        known = inferred[position] if position < len(inferred) else stated
        found.append(known._replace(shape=merged(known.shape, stated.shape)))
    return found


def _inferred(work: Work, inputs: Sequence[Known]) -> list[Known]:
    op = work.op.replace("ResourceGather", "Gather")  # A variable is described by its value.
    specs = [TensorSpec(each.shape, each.dtype, _whole(each)) for each in inputs if each.dtype]
    if len(specs) < len(inputs):
        return []
    operation = prepare(op, work.attrs).bind([spec.dtype for spec in specs])
    shapes = operation.infer(specs)
    if op in _SHAPED_BY and (sizes := inputs[_SHAPED_BY[op]].elements) is not None:
        shapes = [merged(shapes[0], tuple(int(n) if n >= 0 else None for n in sizes.flat))]
    elements = _sizes(operation, inputs, shapes) or [None] * len(shapes)
    return list(map(Known, operation.output_dtypes, shapes, elements))


def _whole(known: Known) -> Array | None:
    """The elements in their real dtype, if all are known."""
    elements, dtype = known.elements, known.dtype
    if elements is None or dtype is None or not dtype.is_integer:
        return elements
    return None if np.isnan(elements).any() else elements.astype(dtype.numpy)


def _sizes(
    operation: Operation, inputs: Sequence[Known], shapes: list[Shape]
) -> Sequence[Array | None] | None:
    small = all(map(_is_small, shapes))
    if not small or not all(dtype.is_integer for dtype in operation.output_dtypes):
        return None
    if operation.name == "Shape":
        return [np.array(inputs[0].shape, float)]
    if operation.name == "Cast" and inputs[0].dtype and inputs[0].dtype.is_integer:
        return [inputs[0].elements]
    if operation.name not in _ON_SIZES or any(each.elements is None for each in inputs):
        return None
    values = []
    for place, given in enumerate(grouped(inputs, operation.input_sizes)):
        for each in given if isinstance(given, list) else [given]:
            takes_nan = place in _ON_SIZES[operation.name]
            values.append(each.elements.astype(float) if takes_nan else _whole(each))
    if any(value is None for value in values):
        return None
    result = QUIET.copy().run(operation.kernel, *values)
    results = result if operation.name == "Unpack" else [result]
    return [np.asarray(each, float) for each in results]


def _is_small(shape: Shape) -> bool:
    return shape is not None and is_known(shape) and math.prod(filter(None, shape)) <= _MOST_SIZES
