"""A tensor list or TensorArray in ONNX: a log of what was written, and each element's place in it.

The log is an ONNX sequence, whose tensors may differ in shape. Sequences are slow, so where the log
is also at hand as the rows of one tensor those are read instead, and the sequence goes unused.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfckpt.eager.core.tensor import Tensor, static_value, wrap
from tfckpt.eager.export.onnx.layouts import node
from tfckpt.eager.export.onnx.nodes import element_type
from tfckpt.eager.export.onnx.shorthand import (
    arange,
    dim,
    dims,
    filled,
    joined,
    long,
    maker_of,
    take,
)
from tfckpt.eager.export.onnx.symbols import Compound, common_shape
from tfckpt.eager.opdef.specs import Shape, are_compatible
from tfckpt.eager.ops.common.derivatives import run
from tfckpt.eager.ops.common.shape_rules import merge
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType

UNWRITTEN = -1  # As an index, this picks the row of zeros that ends `rows`.


class TensorList(Compound):
    """It is never changed once it is in use: each write gives a new one."""

    def __init__(self, dtype: DType, declared: Shape, length: Tensor) -> None:
        self._dtype = dtypes.variant
        self.element_dtype, self.declared = dtype, declared
        self.written: tuple[Shape, ...] = ()  # The shape of the writes, if there were any.
        self.log = node("SequenceEmpty", dtype=element_type(dtype))
        self.count: Tensor = wrap(np.array(0, np.int64))
        self.places = filled(joined(length), UNWRITTEN, dtypes.int64)
        self.first = self
        self._forget()

    def _forget(self) -> None:
        self.rows: Tensor | None = None
        self.is_from_tensor = False  # If not, `rows` is valid only if the shapes are all equal.
        self.previous: TensorList | None = None  # What it was before `latest` was written.
        self.latest: Any = None  # An index and an item.

    @property
    def shape(self) -> Any:
        return ()

    @property
    def element_shape(self) -> Shape:
        if self.written and are_compatible(self.declared, self.written[0]):
            return merge(self.declared, self.written[0])
        return self.declared

    @property
    def length(self) -> Tensor:
        return dim(self.places, 0)

    @property
    def is_blank(self) -> bool:
        count = static_value(self.count)
        return count is not None and not count

    @property
    def parts(self) -> list[Tensor]:
        return [self.log, self.count, self.places]

    def rebuilt(self, parts: Sequence[Tensor], *alternatives: Any) -> TensorList:
        result = copy.copy(self)
        result._forget()
        result.log, result.count, result.places = parts
        for other in alternatives:
            result.declared = common_shape(result.declared, other.declared)
            for shape in other.written:
                result._note(shape)
        return result

    def _note(self, shape: Shape) -> None:
        self.written = (common_shape(self.written[0], shape) if self.written else shape,)

    def as_flow(self) -> TensorList:
        """A TensorArray's contents travel as its `flow`, which graphs take for a float."""
        self._dtype = dtypes.float32
        return self

    def set_rows(self, rows: Tensor) -> None:
        self.rows = with_zero_row(rows)

    def resized(self, length: Tensor) -> TensorList:
        missing = run("Maximum", long(length) - self.length, 0)
        longer = run("ConcatV2", [self.places, filled(joined(missing), UNWRITTEN, dtypes.int64)], 0)
        result = copy.copy(self)
        result.places = longer[: long(length)]
        return result

    def with_item(self, index: Tensor, item: Tensor, grows: bool) -> TensorList:
        places = self.places
        if grows:
            places = self.resized(run("Maximum", self.length, long(index) + 1)).places
        places = node("ScatterElements", places, joined(index), joined(self.count))
        result = self.rebuilt([node("SequenceInsert", self.log, item), self.count + 1, places])
        result._note(item.shape)
        result.previous, result.latest = self, (index, item)
        return result

    def of_rows(self, rows: Tensor, indices: Tensor | None = None) -> TensorList:
        """A blank list with the rows of a tensor written to it, in order or at the indices."""
        count = dim(rows, 0)
        places = arange(count)
        if indices is not None:
            places = run("TensorScatterUpdate", self.places, long(indices)[:, None], places)
        result = self.rebuilt([node("SplitToSequence", rows, keepdims=0), count, places])
        result._note(rows.shape and rows.shape[1:])
        result.set_rows(rows)
        result.is_from_tensor = True
        return result


def rows_at(rows: Tensor, places: Tensor) -> Tensor:
    """Rows from `with_zero_row`. Mostly all are wanted in order, and then nothing is copied."""
    if (padding := maker_of(rows, "ConcatV2")) and (wanted := static_value(places)) is not None:
        whole = padding[1][0]
        if whole.shape and np.array_equal(wanted, np.arange(whole.shape[0] or 0)) and wanted.size:
            return whole
    return take(rows, places)


def with_zero_row(rows: Tensor) -> Tensor:
    return run("ConcatV2", [rows, filled(joined(1, dims(rows)[1:]), 0, rows.dtype)], 0)
