"""Sparse gradients: gathering a few rows of an embedding gives a gradient for only those rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tfckpt.eager.core.constant import constant
from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.operators import Operators
from tfckpt.eager.core.tensor import Tensor, static_value
from tfckpt.eager.errors import OpError
from tfckpt.eager.opdef.specs import Shape, as_shape
from tfckpt_formats.dtypes import DType


@dataclass(frozen=True, eq=False)
class IndexedSlices(Operators):
    """A sparse gradient: a tensor of zeros with `values[i]` added to row `indices[i]`.

    `variable.assign_sub(0.1 * gradient)` touches only those rows. Any op takes it as dense.

    Attributes:
        values: The rows.
        indices: Where each belongs. An index may repeat.
        dense_shape: The whole shape: a tuple, or an integer tensor while it is unknown.
        shape: `dense_shape` as a tuple, or None.
        dtype: The `DType` of the elements.

    Example:
        >>> eager.IndexedSlices([5.0, 1.0], [2, 2], (3,)).to_dense()
        <Tensor float32[3] on CPU:0: [0., 0., 6.]>
    """

    values: Tensor
    indices: Tensor
    dense_shape: Any = None  # A tuple, or an integer tensor where the shape is not known yet.

    def __post_init__(self) -> None:
        for name in ("values", "indices"):
            if not isinstance(given := getattr(self, name), Tensor):
                object.__setattr__(self, name, constant(given))

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def shape(self) -> Shape:
        if not isinstance(self.dense_shape, Tensor):
            return as_shape(self.dense_shape)
        sizes = static_value(self.dense_shape)
        return None if sizes is None else tuple(sizes.tolist())

    def to_dense(self) -> Tensor:
        """Add the rows into a tensor of zeros.

        Returns:
            A tensor of `dense_shape`.

        Raises:
            OpError: There is no `dense_shape`.
        """
        if self.dense_shape is None:
            raise OpError("these IndexedSlices have no dense_shape, so they can only be scattered")
        rows = self.dense_shape[0]
        dense: Tensor = execute("UnsortedSegmentSum", self.values, self.indices, rows)
        return dense

    def _resolve(self) -> Any:
        return self.to_dense()._resolve()

    def _as_tensor(self, dtype: DType | None) -> Tensor:
        return self.to_dense()

    def _scaled(self, op_name: str, factor: Any) -> Any:
        if getattr(factor, "shape", ()) != () or isinstance(factor, list | tuple):
            return execute(op_name, self, factor)
        values = execute(op_name, self.values, factor)
        return IndexedSlices(values, self.indices, self.dense_shape)

    def __mul__(self, factor: Any) -> Any:
        return self._scaled("Mul", factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> Any:
        return self._scaled("RealDiv", divisor)

    def __neg__(self) -> Any:
        return self * -1

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, IndexedSlices):
            return self.to_dense() + other
        indices = other.indices
        if indices.dtype is not self.indices.dtype:
            indices = execute("Cast", indices, DstT=self.indices.dtype)
        return IndexedSlices(
            execute("ConcatV2", [self.values, other.values], 0),
            execute("ConcatV2", [self.indices, indices], 0),
            self.dense_shape,
        )

    __radd__ = __add__


Gradient = Tensor | IndexedSlices


def densified(gradient: Any) -> Any:
    return gradient.to_dense() if isinstance(gradient, IndexedSlices) else gradient
